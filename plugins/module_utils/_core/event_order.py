"""Tells which of two events happened first, without trusting the wall clock, which may be set wrongly.

A `Moment` is a reading of counters that only go up: a machine's uptime within one boot, the number of the last entry in
a node's journal of results, or the sequence number of the controller's history. An example is {"boot 598d...": 5450.2,
"journal 3fa1...": 17}. Two moments can be compared if they have a counter in common.
"""

from __future__ import annotations

import time
from typing import TypedDict

Moment = dict[str, float]  # each counter's value, by the counter's name
BOOT, JOURNAL = "boot ", "journal "  # A counter's name is one of these prefixes, followed by an id.


class RunOrder(TypedDict):
    """When a probe ran."""

    id: str  # identifies this run of the probe in every copy of its record
    began: Moment
    ended: Moment


def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""


def uptime_moment() -> Moment:
    """Return the present time as {"boot <id>": uptime in seconds}. On systems other than Linux, return {}."""
    boot = boot_id()
    return {BOOT + boot: round(time.clock_gettime(time.CLOCK_BOOTTIME), 4)} if boot else {}


def is_after(later: Moment, earlier: Moment) -> bool | None:
    """Whether `later` really came after `earlier`. None if the two moments have no counter in common.

    It is enough that one counter is higher in `later`. Its other counters may have been out of date when it was taken.
    """
    common = later.keys() & earlier.keys()
    return any(later[name] > earlier[name] for name in common) if common else None


def share_a_boot(one: Moment, other: Moment) -> bool:
    return any(name.startswith(BOOT) for name in one.keys() & other.keys())
