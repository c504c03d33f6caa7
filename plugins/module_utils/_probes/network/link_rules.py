"""Whether an active port is as fast as it should be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._core.comparison import Majority, Twins
from ..._core.finding import Finding, Status, with_subject
from ..._core.threshold import Limits
from ..._hardware.pci.paths import line_rate_gbs, link_in_words
from ..._judging.ports import EXPECTED_RATE
from .checks import BOND, PCIE, RATE
from .record import NetworkPort, card, place, planes_of, subject
from .twins import MEMBERS_DOWN, PCIE_GBS, PORT_COUNT, RATE_GBIT, least_rate_of_its_type, pcie_gbs, usual_number
from .use import is_in_use, siblings

_OLD_EFA_GBIT = 100  # Old EFA drivers tell this rate for every card.
_UPDATE_EFA = "Update the EFA driver: old ones tell 100 Gb/s whatever the card can do."
_MOVE_THE_CARD = "Move the card to a slot that matches it, or waive port.pcie if the machine is built this way."


def _least_on_like_nodes(
    port: NetworkPort, ports: Sequence[NetworkPort], twins: Twins
) -> tuple[float, Majority] | None:
    """None if the node has more ports than they have, as one of those may lead to a slower network."""
    count = usual_number(twins, PORT_COUNT)
    has_no_more = count and sum(bool(each["carries_jobs"]) for each in ports) <= count[0]
    return usual_number(twins, least_rate_of_its_type(port)) if has_no_more else None


def slow_port(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> Finding | None:
    rate, stated = port["port_rate_gbit"], limits[EXPECTED_RATE]
    if rate is None:
        return RATE.warn(f"The port tells no rate; {stated:g} Gb/s is expected.", limit=stated) if stated else None
    status: Status = "fail"
    if stated is not None:
        should, reason = stated, f"{stated:g} is expected"
    elif usual := usual_number(twins, RATE_GBIT + place(port)):
        should, reason = usual[0], f"on {usual[1]} it runs at {usual[0]:g}"
    elif (least := _least_on_like_nodes(port, ports, twins)) and rate < least[0]:
        should, reason = least[0], f"on {least[1]} none of its type runs below {least[0]:g}"
    else:  # It may be cabled to a slower network on purpose, as for storage.
        should = max((other["port_rate_gbit"] or 0 for other in siblings(port, ports, limits)), default=0)
        status, reason = "warn", f"others of its type in this node run at {should:g}"
    if rate >= should:
        return None
    message = f"The port runs at {rate:g} Gb/s; {reason}."
    if port["fabric"] == "EFA" and rate == _OLD_EFA_GBIT:
        return RATE.warn(message, measured=rate, limit=should, action=_UPDATE_EFA)
    return RATE.finding(status, message, measured=rate, limit=should)


def broken_bond(port: NetworkPort, twins: Twins) -> Finding | None:
    down, usual = port["bond_members_down"] or [], twins.agreed(MEMBERS_DOWN + place(port))
    if not down or (usual and usual.value == len(down)):
        return None
    message = f"In the bond {port['netdev']}, {' and '.join(down)} {'is' if len(down) == 1 else 'are'} down"
    if usual and usual.value is None and usual_number(twins, RATE_GBIT + place(port)):
        return BOND.fail(f"{message}; {usual} have all members up.", measured=len(down), limit=0)
    return BOND.warn(f"{message}.", measured=len(down), limit=0)


def _rate_through_pcie_gbit(port: NetworkPort, ports: Sequence[NetworkPort]) -> float:
    """Jobs use all of a card's planes at once. With Data Direct, their traffic takes another link."""
    if port["has_data_direct"]:
        return 0
    return sum(each["port_rate_gbit"] or 0 for each in planes_of(port, ports) or [port])


def narrow_pcie_link(port: NetworkPort, ports: Sequence[NetworkPort], twins: Twins) -> Finding | None:
    link, carries = port["pcie"], pcie_gbs(port)
    if not (link and carries):
        return None
    trained_down = carries < (line_rate_gbs(**link["capable"]) or 0)
    needed_gbit = _rate_through_pcie_gbit(port, ports)
    too_slow = 8 * carries < needed_gbit and carries < (line_rate_gbs(**link["device"]) or 0)
    if not (trained_down or too_slow):
        return None
    best = link["capable"] if trained_down else link["device"]
    message = f"The PCIe link of {link['downstream']} runs at {link_in_words(link)}; "
    message += f"{'both ends' if trained_down else 'the card'} can do {link_in_words(best)}."
    message += f" That is too slow for {needed_gbit:g} Gb/s." if too_slow else ""
    details = {"measured": link_in_words(link), "limit": link_in_words(best)}
    usual = usual_number(twins, PCIE_GBS + place(port))
    if trained_down and too_slow:
        return PCIE.fail(message, **details)
    if usual:
        return PCIE.fail(f"{message} On {usual[1]} it is faster.", **details) if carries < usual[0] else None
    return PCIE.warn(message, **details, action=None if trained_down else _MOVE_THE_CARD)


def speaks_for_its_card(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> bool:
    """What is wrong with a card is said once, of its fastest port."""
    on_the_card = (each for each in ports if card(each) == card(port) and is_in_use(each, ports, limits, twins))
    return max(on_the_card, key=lambda each: each["port_rate_gbit"] or 0, default=None) is port


def judge(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> Iterator[Finding]:
    if not is_in_use(port, ports, limits, twins):
        return
    found = [slow_port(port, ports, limits, twins), broken_bond(port, twins)]
    if (narrow := narrow_pcie_link(port, ports, twins)) and speaks_for_its_card(port, ports, limits, twins):
        found.append(narrow)
    yield from (with_subject(subject(port), finding) for finding in found if finding)
