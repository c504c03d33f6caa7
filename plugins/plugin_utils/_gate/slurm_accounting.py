"""Asks Slurm's accounting whether a person had taken our drain over before Slurm replaced the node's reason.

Slurm overwrites the reason's time and user along with its text, so only the accounting's events still show that.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from .scheduler import RunCommands, SchedulerUnreadable
from .settings import SACCTMGR
from .slurm_reason import from_slurm, is_from_slurm_itself, without_slurms_notes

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


def was_taken_over(events: list[DownEvent], our_reason: str, present_reason: str) -> bool:
    """Return whether a person gave the node a reason after we gave it `our_reason`.

    Our drain has no event if a job ran on the node all the while. A person's reason then counts only if the node has
    been out of service ever since, because an earlier one belongs to an outage that is over.
    """
    is_present_outage, has_later_persons_reason = True, False
    next_start = None
    for event in sorted(events, key=lambda event: event.start, reverse=True):
        if event.end != next_start:
            is_present_outage = False
        next_start = event.start
        if _is_stored_form(event.reason, our_reason):
            return has_later_persons_reason
        # An earlier drain of ours makes all older events irrelevant.
        if from_slurm(event.reason) is not None:
            return False
        if is_from_slurm_itself(event.reason) or _is_stored_form(event.reason, present_reason):
            continue
        if is_present_outage:
            return True
        has_later_persons_reason = True
    return False
