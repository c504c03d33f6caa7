"""Formats sizes, durations, counts and times for messages."""

from __future__ import annotations

import calendar
import functools
import time

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


@functools.lru_cache(maxsize=256)  # A large report formats the same few sizes for thousands of links.
def format_bytes(size_bytes: float) -> str:
    for unit, factor in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size_bytes >= factor:
            return f"{round(size_bytes / factor, 1):g} {unit}"
    return f"{size_bytes:g} bytes"


def format_duration(seconds: float) -> str:
    for unit, factor in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * factor:
            return f"{round(seconds / factor, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def with_unit(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value:,.0f} {unit}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def utc_at(unix_s: float) -> str:
    return time.strftime(_TIME_FORMAT, time.gmtime(unix_s))


def utc_now() -> str:
    return time.strftime(_TIME_FORMAT, time.gmtime())


def unix_time(utc: str) -> int:
    return calendar.timegm(time.strptime(utc, _TIME_FORMAT))


def is_in_the_future(at: str) -> bool:
    """Whether a UTC time is more than a minute ahead of now, which means that some clock is or was wrong."""
    return at > utc_at(time.time() + 60)
