"""Parses the timestamps of dmesg, syslog and the journal, and reads the node's clock to compare them with."""

from __future__ import annotations

import re
import struct
import time
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..files import read_text

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = r"(\d\d):(\d\d):(\d\d)(?:[.,]\d{1,9})?"
_ISO = re.compile(rf"(\d\d\d\d)-(\d\d)-(\d\d)[T ]{_TIME}(?: ?(Z\b|UTC|GMT|[+-]\d\d(?::?\d\d)?))?", re.ASCII)
_NAMED_MONTH = re.compile(rf"({'|'.join(_MONTHS)}) +(\d\d?) {_TIME}(?: (\d\d\d\d)\])?", re.ASCII)
_UNIX = re.compile(r"(\d{10}\.\d{1,9}) ", re.ASCII)
_KMSG = re.compile(r"\d{1,4},\d{1,20},(\d{1,20}),[^;]*;", re.ASCII)
_SINCE_BOOT = re.compile(r"\[ *(\d{1,10}\.\d{1,9}) *[\]<]", re.ASCII)
_LONGEST_PREFIX = 200
# Syslog gives no year or time zone. Time zones differ by up to 26 hours, so a date may seem that far in the future. A
# date that is further ahead must be from an earlier year.
_ZONE_SPREAD_S = 26 * 3600
# How far the kernel log's clock may be from the uptime, as a share of the uptime. NTP does not correct that clock.
DRIFT = 0.001


class Timestamp(NamedTuple):
    """When a line was logged. Both times are None if the line does not say."""

    unix_s: float | None = None
    since_boot_s: float | None = None
    boot_id: str | None = None


@dataclass(frozen=True)
class Clock:
    """The node's current time and boot, against which timestamps are compared."""

    now: float
    uptime_s: float | None = None
    booted_at: float | None = None
    boot_id: str | None = None
    zone: tzinfo | None = None  # None means this process's local zone.


def read_clock(host_root: str) -> Clock:
    root, now = Path(host_root), time.time()
    match = re.match(r"[0-9]{1,10}(\.[0-9]+)?", read_text(root / "proc/uptime") or "")
    uptime_s = float(match[0]) if match else None
    booted_at = _boot_time(root / "proc/stat")
    if booted_at is None and uptime_s is not None:
        booted_at = now - uptime_s
    if uptime_s is None and booted_at is not None:
        uptime_s = now - booted_at
    boot_id = (read_text(root / "proc/sys/kernel/random/boot_id") or "").replace("-", "")
    return Clock(now, uptime_s, booted_at, boot_id or None, None if root == Path("/") else _host_time_zone(root))


def _boot_time(path: Path) -> float | None:
    # Read the whole file: on a large machine, long lines of interrupt counts come before btime.
    try:
        match = re.search(rb"^btime ([0-9]{1,10})$", path.read_bytes(), flags=re.MULTILINE)
    except OSError:
        return None
    return float(match[1]) if match else None


def _host_time_zone(root: Path) -> tzinfo | None:
    """The host's time zone, which its syslog uses. If we run in a container, our own zone may differ."""
    try:
        with (root / "etc/localtime").open("rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError, struct.error):
        return None


def parse_timestamp(prefix: str, clock: Clock) -> Timestamp:
    """Return the time in a line's prefix. A calendar time is preferred, as seconds since boot do not say which boot."""
    prefix = prefix[:_LONGEST_PREFIX]
    match = _NAMED_MONTH.search(prefix)
    if match:
        return Timestamp(_named_month_time(match.groups(), clock.now, clock.zone))
    match = _ISO.search(prefix)
    if match:
        return Timestamp(_iso_time(match.groups(), clock.zone))
    match = _UNIX.match(prefix)
    if match:
        return Timestamp(float(match[1]))
    match = _KMSG.match(prefix)
    if match:
        return Timestamp(since_boot_s=int(match[1]) / 1e6)
    match = _SINCE_BOOT.search(prefix)
    return Timestamp(since_boot_s=float(match[1])) if match else Timestamp()


@lru_cache(maxsize=16)
def _iso_time(fields: tuple[str, ...], zone: tzinfo | None) -> float | None:
    *numbers, offset = fields
    if offset:
        digits = re.sub(r"\D", "", offset).ljust(4, "0")
        shift = timedelta(hours=int(digits[:2]), minutes=int(digits[2:]))
        if shift >= timedelta(days=1):
            return None
        zone = timezone(-shift if offset[0] == "-" else shift)
    return _unix_time([int(number) for number in numbers], zone)


@lru_cache(maxsize=16)
def _named_month_time(fields: tuple[str, ...], now: float, zone: tzinfo | None) -> float | None:
    """Return the Unix time of a date such as "Mar 3 09:30:00". With no year, take the latest such date in the past."""
    month, *numbers, year = fields
    rest = [_MONTHS.index(month) + 1, *(int(number) for number in numbers)]
    if year:
        return _unix_time([int(year), *rest], zone)
    latest = now + _ZONE_SPREAD_S
    this_year = time.gmtime(latest).tm_year
    # Try up to eight years back, so that 29 February finds a leap year.
    moments = (_unix_time([this_year - back, *rest], zone) for back in range(9))
    return next((moment for moment in moments if moment is not None and moment <= latest), None)


def _unix_time(numbers: list[int], zone: tzinfo | None) -> float | None:
    year, month, day, hour, minute, second = numbers
    if not 2001 <= year < 3000:  # The clock had not been set.
        return None
    try:
        # An hour repeats when summer time ends. Take the later time, so that a recent Xid is not dropped as old.
        return datetime(year, month, day, hour, minute, second, tzinfo=zone, fold=1).timestamp()
    except (ValueError, OverflowError):
        return None


def journal_timestamp(realtime_us: object, boot_id: object) -> Timestamp:
    """Return the timestamp of a journal entry, from its fields __REALTIME_TIMESTAMP and _BOOT_ID."""
    match = re.fullmatch(r"[0-9]{16}", str(realtime_us))
    return Timestamp(int(match[0]) / 1e6 if match else None, boot_id=boot_id if isinstance(boot_id, str) else None)
