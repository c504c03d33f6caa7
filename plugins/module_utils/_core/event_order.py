"""Which of two things happened first, told without a clock that someone could have set wrongly.

A moment is a reading of some counters that only go up: a machine's uptime within one boot, the number of a journal's
last entry, or the history's sequence number. Two moments can be compared if they have a counter in common.
"""

from __future__ import annotations

import time
from typing import TypedDict

Moment = dict[str, float]  # by the counter's name
BOOT, JOURNAL = "boot ", "journal "  # A counter's name is one of these, and then an id.


class RunOrder(TypedDict):
    """When a probe ran."""

    id: str  # the same in every copy of its record
    began: Moment
    ended: Moment


def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""


def uptime_moment() -> Moment:
    """Now, on this machine. Empty where there is no Linux to ask."""
    boot = boot_id()
    return {BOOT + boot: round(time.clock_gettime(time.CLOCK_BOOTTIME), 4)} if boot else {}


def is_after(later: Moment, earlier: Moment) -> bool | None:
    """None if they have no counter in common. One counter is proof, as another may have heard of `earlier` late."""
    common = later.keys() & earlier.keys()
    return any(later[name] > earlier[name] for name in common) if common else None


def share_a_boot(one: Moment, other: Moment) -> bool:
    return any(name.startswith(BOOT) for name in one.keys() & other.keys())
