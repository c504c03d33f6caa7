"""Judges each port that is in use: its rate, bond, PCIe link, firmware and error counters.

The rules run on the node alone, and again on the controller once the node's twins are known. Whether any port is
missing is judged in presence_rules.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from ..._core.approved import format_approved, matches_version
from ..._core.comparison import NO_TWINS, CounterReading, Counters, Majority, TwinRules, Twins
from ..._core.finding import Finding, Status, with_subject
from ..._core.record import Record
from ..._core.repair import CONFIGURE
from ..._core.threshold import Limits, limits_for_part
from ..._core.units import format_duration, plural
from ..._hardware.pci.links import line_rate_gbs, link_in_words
from ..._hardware.rdma.counters import saturated
from ..._hardware.rdma.ports import device_of_port
from ..._rules.ports import EXPECTED_RATE, allowed_drops, drops_in, port_errors
from . import checks, presence_rules
from .checks import BOND, EXPECTED_FIRMWARE, FIRMWARE, FLAPS, NO_VERBS, PCIE, RATE, SATURATED
from .comparison import (
    MEMBERS_DOWN,
    PCIE_GBS,
    PORT_COUNT,
    RATE_GBIT,
    is_in_use,
    lowest_rate_feature,
    pcie_gbs,
    port_features,
    ports_of,
    siblings,
    usual_number,
)
from .record import NetworkNode, NetworkPort, NodeView, PortView, card_address, planes_of, port_subject, position_of

_OLD_EFA_GBIT = 100  # Old EFA drivers report this rate for every card.
_UPDATE_EFA = "Update the EFA driver: old ones tell 100 Gb/s whatever the card can do."
_MOVE_THE_CARD = "Move the card to a slot that matches it, or waive port.pcie if the machine is built this way."


def _lowest_rate_on_twins(
    port: NetworkPort, ports: Sequence[NetworkPort], twins: Twins
) -> tuple[float, Majority] | None:
    """Return the lowest port rate that like nodes have on this type of card, and how many of them agree.

    Return None if this node has more ports than they do, because an extra port may lead to a slower network.
    """
    count = usual_number(twins, PORT_COUNT)
    has_no_more = count and sum(bool(other["carries_jobs"]) for other in ports) <= count[0]
    return usual_number(twins, lowest_rate_feature(port)) if has_no_more else None


def slow_port(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> Finding | None:
    """Report a port that is slower than expected_port_rate_gbit, or else than its match on like nodes.

    With neither to go by, compare it with this node's other ports of the same type.
    """
    rate, stated = port["port_rate_gbit"], limits[EXPECTED_RATE]
    if rate is None:
        return RATE.warn(f"The port tells no rate; {stated:g} Gb/s is expected.", limit=stated) if stated else None
    status: Status = "fail"
    if stated is not None:
        expected, reason = stated, f"{stated:g} is expected"
    elif usual := usual_number(twins, RATE_GBIT + position_of(port)):
        expected, reason = usual[0], f"on {usual[1]} it runs at {usual[0]:g}"
    elif (lowest := _lowest_rate_on_twins(port, ports, twins)) and rate < lowest[0]:
        expected, reason = lowest[0], f"on {lowest[1]} none of its type runs below {lowest[0]:g}"
    else:  # Only warn: the port may be cabled to a slower network on purpose, as for storage.
        expected = max((other["port_rate_gbit"] or 0 for other in siblings(port, ports, limits)), default=0)
        status, reason = "warn", f"others of its type in this node run at {expected:g}"
    if rate >= expected:
        return None
    message = f"The port runs at {rate:g} Gb/s; {reason}."
    if port["fabric"] == "EFA" and rate == _OLD_EFA_GBIT:
        return RATE.warn(message, measured=rate, limit=expected, action=_UPDATE_EFA)
    return RATE.finding(status, message, measured=rate, limit=expected)


def broken_bond(port: NetworkPort, twins: Twins) -> Finding | None:
    """Report a bond's members that are down, unless as many are down on the twins."""
    down, usual = port["bond_members_down"] or [], twins.agreed(MEMBERS_DOWN + position_of(port))
    if not down or (usual and usual.value == len(down)):
        return None
    message = f"In the bond {port['netdev']}, {' and '.join(down)} {'is' if len(down) == 1 else 'are'} down"
    if usual and usual.value is None and usual_number(twins, RATE_GBIT + position_of(port)):
        return BOND.fail(f"{message}; {usual} have all members up.", measured=len(down), limit=0)
    return BOND.warn(f"{message}.", measured=len(down), limit=0)


def _rate_through_pcie_gbit(port: NetworkPort, ports: Sequence[NetworkPort]) -> float:
    """Return the network rate that the card's PCIe link must carry. On a multi-plane card it is the sum of all ports.

    It is 0 for a card with Data Direct, which reaches the GPU over a separate PCIe path.
    """
    if port["has_data_direct"]:
        return 0
    return sum(other["port_rate_gbit"] or 0 for other in planes_of(port, ports) or [port])


def narrow_pcie_link(port: NetworkPort, ports: Sequence[NetworkPort], twins: Twins) -> Finding | None:
    """Report a PCIe link that has trained down, or whose slot is too slow for the port's rate."""
    link, link_gbs = port["pcie"], pcie_gbs(port)
    if not (link and link_gbs):
        return None
    trained_down = link_gbs < (line_rate_gbs(**link["capable"]) or 0)
    needed_gbit = _rate_through_pcie_gbit(port, ports)
    too_slow = 8 * link_gbs < needed_gbit and link_gbs < (line_rate_gbs(**link["device"]) or 0)
    if not (trained_down or too_slow):
        return None
    best = link["capable"] if trained_down else link["device"]
    message = f"The PCIe link of {link['downstream']} runs at {link_in_words(link)}; "
    message += f"{'both ends' if trained_down else 'the card'} can do {link_in_words(best)}."
    if too_slow:
        message += f" That is too slow for {needed_gbit:g} Gb/s."
    details = {"measured": link_in_words(link), "limit": link_in_words(best)}
    usual = usual_number(twins, PCIE_GBS + position_of(port))
    if trained_down and too_slow:
        return PCIE.fail(message, **details)
    if usual:
        return PCIE.fail(f"{message} On {usual[1]} it is faster.", **details) if link_gbs < usual[0] else None
    return PCIE.warn(
        message, **details, action=None if trained_down else _MOVE_THE_CARD, repair=None if trained_down else CONFIGURE
    )


def is_fastest_on_its_card(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> bool:
    """Whether this is the card's fastest port in use. A fault of the whole card is reported on that port only."""
    on_the_card = (
        other for other in ports if card_address(other) == card_address(port) and is_in_use(other, ports, limits, twins)
    )
    return max(on_the_card, key=lambda other: other["port_rate_gbit"] or 0, default=None) is port


def judge_link(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> Iterator[Finding]:
    if not is_in_use(port, ports, limits, twins):
        return
    findings = [slow_port(port, ports, limits, twins), broken_bond(port, twins)]
    if (narrow := narrow_pcie_link(port, ports, twins)) and is_fastest_on_its_card(port, ports, limits, twins):
        findings.append(narrow)
    yield from (with_subject(port_subject(port), finding) for finding in findings if finding)


# This many extra link drops are allowed per boot, because setting an MTU or joining a bond takes a link down.
_DROPS_WHILE_BOOTING = 4


def wrong_firmware(port: NetworkPort, limits: Limits) -> Finding | None:
    firmware, approved = port["firmware"], limits[EXPECTED_FIRMWARE]
    if approved is None or matches_version(firmware, approved):
        return None
    if firmware is None:
        return FIRMWARE.warn(
            f"The card tells no firmware version; {format_approved(approved)} is expected.", limit=approved
        )
    message = f"The card's firmware is {firmware}; {format_approved(approved)} is expected."
    return FIRMWARE.fail(message, measured=firmware, limit=approved)


def saturated_or_flapping(counters: Mapping[str, int], uptime_s: float | None, limits: Limits) -> Finding | None:
    """Warn if an error counter is stuck at its maximum, or the link has gone down too often for the node's uptime."""
    if full := saturated(counters):
        listed = " and ".join(f"{name} ({counters[name]:,})" for name in full)
        return SATURATED.warn(f"Saturated, so that new errors cannot be seen: {listed}.", measured=counters[full[0]])
    drops, allowed = drops_in(counters) or 0, allowed_drops(uptime_s or 0, limits) + _DROPS_WHILE_BOOTING
    if uptime_s is None or drops <= allowed:
        return None
    message = f"The link has gone down {plural(drops, 'time')}; the node has been up for {format_duration(uptime_s)}."
    return FLAPS.warn(message, measured=drops, limit=allowed)


def _first_without_a_verbs_device(
    port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits
) -> NetworkPort | None:
    """If the port's RDMA device has no uverbs device, return its first port in use. Only that port gets the finding."""
    for other in ports:
        is_lacking = other["has_verbs_device"] is False and other["has_gid"] is not False
        on_same_device = device_of_port(other["id"]) == device_of_port(port["id"])
        if is_lacking and on_same_device and is_in_use(other, ports, limits, NO_TWINS):
            return other
    return None


def judge_port(port: NetworkPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if not is_in_use(port, view.peers, limits, NO_TWINS):
        return
    yield from judge_link(port, view.peers, limits, NO_TWINS)
    if _first_without_a_verbs_device(port, view.peers, limits) is port:
        yield NO_VERBS.fail("The port is active, but has no device in /sys/class/infiniband_verbs; other ports have.")
    yield saturated_or_flapping(port["counters"] or {}, cast(NetworkNode, view.node)["uptime_s"], limits)
    if (wrong := wrong_firmware(port, limits)) and is_fastest_on_its_card(port, view.peers, limits, NO_TWINS):
        yield wrong


def judge_node(node: NetworkNode, view: NodeView, limits: Limits) -> Iterator[Finding]:
    return presence_rules.judge(node, ports_of(view.record), limits, NO_TWINS)


def _limits(record: Record, model: str | None) -> Limits:
    return limits_for_part(record["thresholds"], record["model_thresholds"], record["node"]["model"], model)


def _judge_among_twins(record: Record, twins: Twins) -> Iterator[Finding]:
    ports = ports_of(record)
    yield from presence_rules.judge(cast(NetworkNode, record["node"]), ports, _limits(record, None), twins)
    for port in ports:
        yield from judge_link(port, ports, _limits(record, port["name"]), twins)


def _counter_readings(record: Record) -> Iterator[CounterReading]:
    """Yield the counters of each port in use. They are compared only within a boot, as a reboot drops every link."""
    ports, boot = ports_of(record), cast(NetworkNode, record["node"])["boot_id"]
    limits = {model: _limits(record, model) for model in {port["name"] for port in ports}}
    for port in ports:
        if port["counters"] and is_in_use(port, ports, limits[port["name"]], NO_TWINS):
            yield CounterReading(
                port_subject(port), port["name"], f"{position_of(port)} {port['guid']} {boot}", port["counters"]
            )


def _judge_counter_growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    return port_errors(grown, seconds, limits, "since it was last read", attended=False)


def _judge_daily_drops(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    return port_errors({"link_downed": drops_in(grown) or 0}, seconds, limits, "up to this run", attended=False)


TWIN_RULES = TwinRules(
    port_features,
    _judge_among_twins,
    (*presence_rules.CHECKS, checks.RATE, checks.BOND, checks.PCIE),
)
COUNTERS = Counters(_counter_readings, _judge_counter_growth, in_place_of=(FLAPS,), judge_daily=_judge_daily_drops)
