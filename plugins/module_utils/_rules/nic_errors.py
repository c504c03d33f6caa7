"""Rules for what the kernel log says of a network card. Its port can read as active after its firmware has died."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._core.address import card_of
from .._core.finding import Check, Finding, Status
from .._core.log_events import CABLE_KINDS, CARD_STOPPED, CONFIRM_A_LOST_HEARTBEAT, NicEvent
from .._core.subject import NODE, Subject
from .._core.threshold import Limits
from .._core.units import unix_time
from .ports import EXPECTED_RATE, IGNORE_PORTS, is_ignored

_REBOOT = "Reboot the node, then retest. If it happens again, update the card's firmware, or else replace the card."
_RESEAT = "Power-cycle the node, then retest. If it happens again, check the card's cooling, and reseat or replace it."
_ONE_INCIDENT_S = 600

CARD = Check(
    "kernel_log.nic",
    "fail: the driver logged that a card has stopped, and it has not started again; warn: it has, or "
    "the card carries no jobs, or it logged a firmware error, a timeout or heat",
    "A port can read as active while its card's firmware is dead, and jobs then hang.",
    _REBOOT,
    (IGNORE_PORTS, EXPECTED_RATE),
)
CABLE = Check(
    "kernel_log.cable",
    "warn: a card reported a fault of a cable or a transceiver, or turned a port off for want of power",
    "The link stays down, or drops under load.",
    "Reseat the cable, then retest. If it happens again, replace it with one that the card supports.",
    (IGNORE_PORTS,),
)


class _Meaning(NamedTuple):
    words: str
    action: str = _REBOOT
    of_the_hardware: bool = False  # A reboot does not mend its cause.


_OF_THE_CARD = {  # worst first
    "nic_hardware_error": _Meaning("had a fatal hardware error", _RESEAT, of_the_hardware=True),
    "nic_unreachable": _Meaning("stopped answering on the PCIe bus", _RESEAT, of_the_hardware=True),
    "nic_fatal_error": _Meaning("had a fatal error"),
    "nic_heartbeat_lost": _Meaning("lost its firmware's heartbeat"),
    "nic_start_failed": _Meaning("failed to start"),
    "nic_overheated": _Meaning(
        "or its transceiver overheated", "Check the fans and the airflow over the card.", of_the_hardware=True
    ),
    "nic_firmware_error": _Meaning("had a firmware error"),
    "nic_command_timeout": _Meaning("did not answer a command in time"),
    "nic_queue_timeout": _Meaning(
        "stalled a send or receive queue", "Look for pause frames on its switch port, and update the card's firmware."
    ),
}
_OF_THE_CABLE = {
    "nic_no_power": _Meaning(
        "turned a port off for want of power", "Connect the card's power cable, or change its slot."
    ),
    "nic_cable_error": _Meaning("reported a fault of its cable or transceiver", CABLE.action),
}
_MEANINGS = _OF_THE_CARD | _OF_THE_CABLE


def nic_findings(events: list[NicEvent], limits: Limits) -> Iterator[Finding]:
    """One fault logs many lines, on each function of the card. So each card and each cable gets one finding."""
    cards: dict[str, list[NicEvent]] = {}
    cables: dict[str, list[NicEvent]] = {}
    for event in events:
        if _is_over(event) or (event["rdma_ports"] and not _judged_port(event, limits)):
            continue
        function = event["pci_address"] or ""
        if event["kind"] in CABLE_KINDS:
            cables.setdefault(function, []).append(event)
        else:
            cards.setdefault(card_of(function), []).append(event)
    for own in cards.values():
        if _has_stopped(own):
            yield _finding(CARD, "fail" if _is_needed(own[0], limits) else "warn", own, limits)
        elif recent := [event for event in own if not event["before_lookback"]]:
            yield _finding(CARD, "warn", recent, limits)
    yield from (_finding(CABLE, "warn", own, limits) for own in cables.values())


def _judged_port(event: NicEvent, limits: Limits) -> str | None:
    return next((port for port in event["rdma_ports"] if not is_ignored(port, limits)), None)


def _is_needed(event: NicEvent, limits: Limits) -> bool:
    """A slow Ethernet card is for jobs if its rate is the stated one."""
    stated = limits[EXPECTED_RATE]
    return event["carries_jobs"] or bool(stated and (event["port_rate_gbit"] or 0) >= stated)


def _is_over(event: NicEvent) -> bool:
    if event["kind"] in CABLE_KINDS or event["kind"] == "nic_start_failed":
        return event["before_boot"] or event["before_reload"]
    return event["before_boot"] and not _MEANINGS[event["kind"]].of_the_hardware


def _came_together(one: NicEvent, other: NicEvent) -> bool:
    """Over a long uptime a sound card may log each of them once."""
    if not (one["before_lookback"] or other["before_lookback"]):
        return True
    firsts, lasts = [one["first_seen"], other["first_seen"]], [one["last_seen"], other["last_seen"]]
    if not all((*firsts, *lasts)):
        return True
    return max(map(unix_time, filter(None, firsts))) - min(map(unix_time, filter(None, lasts))) <= _ONE_INCIDENT_S


def _has_stopped(events: list[NicEvent]) -> bool:
    standing = [event for event in events if not (event["before_boot"] or event["before_reload"])]
    heartbeats = [event for event in standing if event["kind"] == "nic_heartbeat_lost"]
    signs = [event for event in standing if event["kind"] in CONFIRM_A_LOST_HEARTBEAT]
    if any(_came_together(heartbeat, sign) for heartbeat in heartbeats for sign in signs):
        return True
    return any(event["kind"] in CARD_STOPPED for event in standing)


def _finding(check: Check, status: Status, events: list[NicEvent], limits: Limits) -> Finding:
    def rank(event: NicEvent) -> tuple[bool, bool, int, str]:
        place = list(_MEANINGS).index(event["kind"])
        return event["before_boot"], event["before_reload"], place, event["pci_address"] or ""

    worst = min(events, key=rank)
    meaning, port = _MEANINGS[worst["kind"]], _judged_port(worst, limits)
    card = f"The network card at {worst['pci_address']}" if worst["pci_address"] else "A network card"
    when = " before this boot" if worst["before_boot"] else ", and has started again" if worst["before_reload"] else ""
    subject: Subject = {"kind": "port", "id": port} if port else NODE
    message = f"{card} {meaning.words}{when}. The last: {worst['message']}"
    return check.finding(status, message, measured=worst["count"], action=meaning.action, subject=subject)
