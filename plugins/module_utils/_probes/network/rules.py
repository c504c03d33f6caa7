"""What the network probe's measurements mean: on one node, among its twins, and from one run to the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from ..._core.approved import format_approved, matches_version
from ..._core.comparison import NO_TWINS, CounterReading, Counters, TwinRules, Twins
from ..._core.finding import Finding
from ..._core.record import Record
from ..._core.threshold import Limits, limits_for_part
from ..._core.units import format_duration, plural
from ..._hardware.rdma.counters import saturated
from ..._judging.ports import allowed_drops, drops_in, port_errors
from . import checks, link_rules, presence_rules
from .checks import EXPECTED_FIRMWARE, FIRMWARE, FLAPS, NO_VERBS, SATURATED
from .record import NetworkNode, NetworkPort, NodeView, PortView, place, subject
from .twins import features, ports_of
from .use import is_in_use

_DROPS_WHILE_BOOTING = 4  # Setting an MTU or joining a bond takes a link down.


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


def worn_counters(counters: Mapping[str, int], uptime_s: float | None, limits: Limits) -> Finding | None:
    if full := saturated(counters):
        named = " and ".join(f"{name} ({counters[name]:,})" for name in full)
        return SATURATED.warn(f"Saturated, so that new errors cannot be seen: {named}.", measured=counters[full[0]])
    drops, allowed = drops_in(counters) or 0, allowed_drops(uptime_s or 0, limits) + _DROPS_WHILE_BOOTING
    if uptime_s is None or drops <= allowed:
        return None
    message = f"The link has gone down {plural(drops, 'time')}; the node has been up for {format_duration(uptime_s)}."
    return FLAPS.warn(message, measured=drops, limit=allowed)


def _first_without_a_verbs_device(
    port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits
) -> NetworkPort | None:
    """Of its RDMA device, whose planes all have the same one."""
    device = port["id"].partition("/")[0]
    lacking = (each for each in ports if each["has_verbs_device"] is False and each["has_gid"] is not False)
    own = (each for each in lacking if each["id"].partition("/")[0] == device)
    return next((each for each in own if is_in_use(each, ports, limits, NO_TWINS)), None)


def judge_port(port: NetworkPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if not is_in_use(port, view.peers, limits, NO_TWINS):
        return
    yield from link_rules.judge(port, view.peers, limits, NO_TWINS)
    if _first_without_a_verbs_device(port, view.peers, limits) is port:
        yield NO_VERBS.fail("The port is active, but has no device in /sys/class/infiniband_verbs; other ports have.")
    yield worn_counters(port["counters"] or {}, cast(NetworkNode, view.node)["uptime_s"], limits)
    if (wrong := wrong_firmware(port, limits)) and link_rules.speaks_for_its_card(port, view.peers, limits, NO_TWINS):
        yield wrong


def judge_node(node: NetworkNode, view: NodeView, limits: Limits) -> Iterator[Finding]:
    return presence_rules.judge(node, ports_of(view.record), limits, NO_TWINS)


def _limits(record: Record, model: str | None) -> Limits:
    return limits_for_part(record["thresholds"], record["model_thresholds"], record["node"]["model"], model)


def _among_twins(record: Record, twins: Twins) -> Iterator[Finding]:
    ports = ports_of(record)
    yield from presence_rules.judge(cast(NetworkNode, record["node"]), ports, _limits(record, None), twins)
    for port in ports:
        yield from link_rules.judge(port, ports, _limits(record, port["name"]), twins)


def _counted(record: Record) -> Iterator[CounterReading]:
    """A reboot takes every link down, and may or may not reset the counters, so counts last for one boot."""
    ports, boot = ports_of(record), cast(NetworkNode, record["node"])["boot_id"]
    limits = {model: _limits(record, model) for model in {port["name"] for port in ports}}
    for port in ports:
        if port["counters"] and is_in_use(port, ports, limits[port["name"]], NO_TWINS):
            yield CounterReading(subject(port), port["name"], f"{place(port)} {port['guid']} {boot}", port["counters"])


def _growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    return port_errors(grown, seconds, limits, "since it was last read", attended=False)


TWIN_RULES = TwinRules(
    features,
    _among_twins,
    (*presence_rules.CHECKS, checks.RATE, checks.BOND, checks.PCIE),
)
COUNTERS = Counters(_counted, _growth, in_place_of=(FLAPS,))
