"""Asks Slurm's accounting whether a person had taken our drain over before Slurm replaced the node's reason.

Slurm overwrites the reason's time and user along with its text, so only the accounting's events still show that.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from .scheduler import RunCommands, SchedulerUnreadable
from .settings import SACCTMGR
from .slurm_reason import is_from_slurm_itself, parse_our_reason, without_slurms_notes

_STORED_CHARACTERS = 255  # The database cuts a longer reason short.
_NODES_PER_COMMAND = 1000
_EVENT = re.compile(r"^([^|\s]+)\|(\d+)\|(\w*)\|(.*)", re.MULTILINE)  # Only a reason's first line is read.


class DownEvent(NamedTuple):
    """A period during which a node was out of service with the same state and reason."""

    start: int
    end: int | None  # None while the event lasts
    reason: str


def _output_of(run: RunCommands, arguments: list[str]) -> str:
    (answer,) = run([arguments])
    if answer["error"]:
        raise SchedulerUnreadable(answer["error"])
    return str(answer["output"])


def read_events(run: RunCommands, nodes: list[str]) -> dict[str, list[DownEvent]]:
    """Return each node's events. A cluster without accounting has none. Raises SchedulerUnreadable."""
    config = dict(re.findall(r"^(\w+) += (\S+)", _output_of(run, ["show", "config"]), re.MULTILINE))
    events: dict[str, list[DownEvent]] = defaultdict(list)
    if "slurmdbd" not in config.get("AccountingStorageType", ""):
        return events
    query = [SACCTMGR, "--noheader", "--parsable2", "show", "event", "All_Time", "Format=NodeName,Start,End,Reason"]
    for first in range(0, len(nodes), _NODES_PER_COMMAND):
        names = ",".join(nodes[first : first + _NODES_PER_COMMAND])
        listing = _output_of(run, [*query, f"Clusters={config['ClusterName']}", f"Nodes={names}"])
        for node, start, end, reason in _EVENT.findall(listing):
            events[node].append(DownEvent(int(start), int(end) if end.isdigit() else None, reason))
    return events


def _is_stored_form(stored: str, reason: str) -> bool:
    """Return whether an event's reason is `reason`, as far as the database has kept its text."""
    return without_slurms_notes(stored)[:_STORED_CHARACTERS] == without_slurms_notes(reason)[:_STORED_CHARACTERS]


def _events_after_our_drain(events: list[DownEvent], our_reason: str) -> tuple[list[DownEvent], bool]:
    """Return the events since our latest drain, newest first, and whether that drain has `our_reason`."""
    later: list[DownEvent] = []
    for event in sorted(events, key=lambda event: event.start, reverse=True):
        if _is_stored_form(event.reason, our_reason):
            return later, True
        if parse_our_reason(event.reason) is not None:
            break
        later.append(event)
    return later, False


def _present_outage(newest_first: list[DownEvent]) -> list[DownEvent]:
    """Return the events that follow each other without a gap, up to the one that still lasts."""
    outage: list[DownEvent] = []
    for event in newest_first:
        if event.end != (outage[-1].start if outage else None):
            break
        outage.append(event)
    return outage


def was_taken_over(events: list[DownEvent], our_reason: str, present_reason: str) -> bool:
    """Return whether a person gave the node a reason after we gave it `our_reason`."""
    later, has_our_event = _events_after_our_drain(events, our_reason)
    if not has_our_event:
        # Accounting has no event for a drain during which a job ran all the time, so we cannot tell when ours began.
        # Only the present outage counts then, because a person's reason in an earlier outage is over.
        later = _present_outage(later)
    return any(
        not (is_from_slurm_itself(event.reason) or _is_stored_form(event.reason, present_reason)) for event in later
    )
