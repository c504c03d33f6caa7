"""Judges what the kernel log says of a network card. A port can read as active after its firmware has died."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._core.address import card_of
from .._core.finding import Check, Finding, Status
from .._core.log_events import CABLE_KINDS, CARD_STOPPED, CONFIRM_A_LOST_HEARTBEAT, NicEvent
from .._core.repair import NO_REPAIR, REBOOT, SERVICE, Ladder
from .._core.subject import NODE, Subject
from .._core.threshold import Limits
from .._core.units import unix_time
from .ports import EXPECTED_RATE, IGNORE_PORTS, is_ignored

_REBOOT = "Reboot the node, then retest. If it happens again, update the card's firmware, or else replace the card."
_RESEAT = "Reboot or power-cycle the node. If it happens again, check the card's cooling, and reseat or replace it."
_ONE_INCIDENT_S = 600

CARD = Check(
    "kernel_log.nic",
    "fail: the driver logged that a card has stopped, and it has not started again; warn: it has, or "
    "the card carries no jobs, or it logged a firmware error, a timeout or heat",
    "A port can read as active while its card's firmware is dead, and jobs then hang.",
    _REBOOT,
    repair=REBOOT,
    thresholds=(IGNORE_PORTS, EXPECTED_RATE),
)
CABLE = Check(
    "kernel_log.cable",
    "warn: a card reported a fault of a cable or a transceiver, or turned a port off for want of power",
    "The link stays down, or drops under load.",
    "Reseat the cable, then retest. If it happens again, replace it with one that the card supports.",
    repair=SERVICE,
    thresholds=(IGNORE_PORTS,),
)


class _Meaning(NamedTuple):
    words: str
    action: str = _REBOOT
    repair: Ladder = REBOOT
    survives_reboot: bool = False  # The cause is in the hardware, so the event still counts after a reboot.


_CARD_FAULTS = {  # worst first
    "nic_hardware_error": _Meaning("had a fatal hardware error", _RESEAT, survives_reboot=True),
    "nic_unreachable": _Meaning("stopped answering on the PCIe bus", _RESEAT, survives_reboot=True),
    "nic_fatal_error": _Meaning("had a fatal error"),
    "nic_heartbeat_lost": _Meaning("lost its firmware's heartbeat"),
    "nic_start_failed": _Meaning("failed to start"),
    "nic_overheated": _Meaning(
        "or its transceiver overheated", "Check the fans and the airflow over the card.", SERVICE, survives_reboot=True
    ),
    "nic_firmware_error": _Meaning("had a firmware error"),
    "nic_command_timeout": _Meaning("did not answer a command in time"),
    "nic_queue_timeout": _Meaning(
        "stalled a send or receive queue",
        "Look for pause frames on its switch port, and update the card's firmware.",
        NO_REPAIR,
    ),
}
_CABLE_FAULTS = {
    "nic_no_power": _Meaning(
        "turned a port off for want of power", "Connect the card's power cable, or change its slot.", SERVICE
    ),
    "nic_cable_error": _Meaning("reported a fault of its cable or transceiver", CABLE.action, SERVICE),
}
_MEANINGS = _CARD_FAULTS | _CABLE_FAULTS


def nic_findings(events: list[NicEvent], limits: Limits) -> Iterator[Finding]:
    """Yield at most one finding for each card and each cable. One fault logs many lines, on each PCI function."""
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
    for grouped in cards.values():
        if _has_stopped(grouped):
            yield _finding_for_worst(CARD, "fail" if _is_needed(grouped[0], limits) else "warn", grouped, limits)
        elif recent := [event for event in grouped if not event["before_lookback"]]:
            yield _finding_for_worst(CARD, "warn", recent, limits)
    yield from (_finding_for_worst(CABLE, "warn", grouped, limits) for grouped in cables.values())


def _judged_port(event: NicEvent, limits: Limits) -> str | None:
    """Return the first of the event's ports that is not in ignore_ports."""
    return next((port for port in event["rdma_ports"] if not is_ignored(port, limits)), None)


def _is_needed(event: NicEvent, limits: Limits) -> bool:
    """Whether users' jobs need the event's card. Any card counts if it reaches expected_port_rate_gbit."""
    stated = limits[EXPECTED_RATE]
    return event["carries_jobs"] or bool(stated and (event["port_rate_gbit"] or 0) >= stated)


def _is_over(event: NicEvent) -> bool:
    """Whether a reboot, or a restart of the card, has ended the fault."""
    if event["kind"] in CABLE_KINDS or event["kind"] == "nic_start_failed":
        return event["before_boot"] or event["before_reload"]
    return event["before_boot"] and not _MEANINGS[event["kind"]].survives_reboot


def _came_together(one: NicEvent, other: NicEvent) -> bool:
    """Whether two logged events are close enough in time to be one incident, and not two harmless ones weeks apart."""
    if not (one["before_lookback"] or other["before_lookback"]):
        return True
    firsts, lasts = [one["first_seen"], other["first_seen"]], [one["last_seen"], other["last_seen"]]
    if not all((*firsts, *lasts)):
        return True
    later_start, earlier_end = max(map(unix_time, filter(None, firsts))), min(map(unix_time, filter(None, lasts)))
    return later_start - earlier_end <= _ONE_INCIDENT_S


def _has_stopped(events: list[NicEvent]) -> bool:
    """Whether one card's events show that it has stopped and not started again."""
    current = [event for event in events if not (event["before_boot"] or event["before_reload"])]
    heartbeats = [event for event in current if event["kind"] == "nic_heartbeat_lost"]
    confirmations = [event for event in current if event["kind"] in CONFIRM_A_LOST_HEARTBEAT]
    if any(_came_together(heartbeat, confirmation) for heartbeat in heartbeats for confirmation in confirmations):
        return True
    return any(event["kind"] in CARD_STOPPED for event in current)


def _finding_for_worst(check: Check, status: Status, events: list[NicEvent], limits: Limits) -> Finding:
    """Return the finding for the worst of the events. Those since the last reboot or restart of the card come first."""

    def rank(event: NicEvent) -> tuple[bool, bool, int, str]:
        place = list(_MEANINGS).index(event["kind"])
        return event["before_boot"], event["before_reload"], place, event["pci_address"] or ""

    worst = min(events, key=rank)
    meaning, port = _MEANINGS[worst["kind"]], _judged_port(worst, limits)
    card = f"The network card at {worst['pci_address']}" if worst["pci_address"] else "A network card"
    when = ""
    if worst["before_boot"]:
        when = " before this boot"
    elif worst["before_reload"]:
        when = ", and has started again"
    subject: Subject = {"kind": "port", "id": port} if port else NODE
    message = f"{card} {meaning.words}{when}. The last: {worst['message']}"
    return check.finding(
        status, message, measured=worst["count"], action=meaning.action, repair=meaning.repair, subject=subject
    )
