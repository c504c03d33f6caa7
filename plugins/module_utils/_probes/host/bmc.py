"""Reads the BMC's fans, power supplies and event log (SEL), with ipmitool over the node's own interface.

A full reading takes seconds on most BMCs. But a BMC logs every change of a fan or a power supply, so a check that must
be quick asks only whether the log has changed, and otherwise takes the last reading from the cache.
"""

from __future__ import annotations

import calendar
import json
import os
import re
import struct
import tempfile
import time
from pathlib import Path
from typing import NamedTuple, TypedDict, cast

from ..._core.cache import read_cache, write_cache
from ..._core.commands import CommandResult, ProgramUnavailable, find_program, run_commands
from ..._core.units import MIB
from ..._hardware.host import boot_id, uptime_s
from .record import Bmc, BmcEvent, BmcMode, BmcSensor

_FIRST_ANSWER_S, TIMEOUT_S = 5.0, 120.0
_CACHED_FOR_S = 3600  # A log that is full shows no change.
_RETRIED_AFTER_S = 240  # A reading that failed is tried again by the next health check.
_MOST_EVENTS = 200
_MOST_AHEAD_S = 86400  # A BMC's clock is often moved between local time and UTC.
_DEVICE_FILES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")
_SIGNS_OF_A_BMC = ("sys/firmware/dmi/entries/38-0", "sys/bus/acpi/devices/IPI0001:00", "sys/class/ipmi/ipmi0")
_SENSOR_TYPES = ("Fan", "Power Supply", "Power Unit")
# These are sent raw, because each version of ipmitool prints their times in another way.
_GET_SEL_INFO, _GET_SEL_TIME = ("raw", "0x0a", "0x40"), ("raw", "0x0a", "0x48")
_CLOCK_IS_SET_FROM, _NO_TIME = 0x20000000, 0xFFFFFFFF  # An unset clock counts from the BMC's start.
_OVERFLOW, _ENTRY_BYTES = 0x80, 16
_SENSOR_LINE = re.compile(r"^(.+?) *\| [0-9A-F]{2}h \| (\w+) *\| *[\d.]+ \| ?(.*)$", re.MULTILINE)
_EVENT_LINE = re.compile(r"^ *[0-9a-f]+ \|([^|\n]+)\|([^|\n]+)\| ([^|\n]+) \| (.*) \| Asserted", re.MULTILINE)


class _SelInfo(NamedTuple):
    version: int
    entries: int
    free_bytes: int
    last_added: int
    last_erased: int
    flags: int


_Entry = tuple[int, str, str]  # its time by the BMC's clock, its sensor and its text


class _Reading(TypedDict):
    sensors: list[BmcSensor]
    sensors_unread: str | None
    entries: list[_Entry]
    log_unread: str | None


def _why_it_failed(ended: CommandResult) -> str:
    last_line = ended.output.strip().rpartition("\n")[2][:200].rstrip(".")
    return f"ipmitool {ended.how_it_ended}" + (f": {last_line}." if last_line else ".")


def _ask(ipmitool: list[str], questions: list[tuple[str, ...]], timeout_s: float) -> list[CommandResult]:
    environment = {**os.environ, "LC_ALL": "C", "TZ": "UTC"}
    commands = [[*ipmitool, *question] for question in questions]
    return run_commands(commands, timeout_s, kept_bytes=8 * MIB, environment=environment)


def _raw_answer(ended: CommandResult, layout: str) -> tuple[int, ...]:
    """Raises Unusable."""
    answer = bytes.fromhex("".join(re.findall(r"^(?: [0-9a-f]{2})+$", ended.output, re.MULTILINE)))
    if ended.exit_code != 0 or len(answer) < struct.calcsize(layout):
        raise ProgramUnavailable(_why_it_failed(ended))
    return struct.unpack_from(layout, answer)


def parse_sensors(sensor_type: str, text: str) -> list[BmcSensor]:
    return [
        BmcSensor(type=sensor_type, name=name, status=status, reading=reading.strip())
        for name, status, reading in _SENSOR_LINE.findall(text)
    ]


def _timestamp(date: str, clock: str) -> int | None:
    """ipmitool 1.8.18 gives the year in four digits. 1.8.19 gives it in two, and adds the zone to the time."""
    if date.strip() == "Pre-Init" and clock.strip().isdecimal():
        return int(clock)
    match = re.match(r" *(0[1-9]|1[0-2])/(\d\d)/(?:\d\d)?(\d\d) +(\d\d):(\d\d):(\d\d)", f"{date} {clock}")
    if not match:
        return None
    month, day, year, hour, minute, second = map(int, match.groups())
    return calendar.timegm((2000 + year, month, day, hour, minute, second))


def parse_entries(text: str) -> list[_Entry]:
    """Those that assert a condition. One from before the clock was set, as in a cold start, gets the next date."""
    entries: list[_Entry] = []
    next_dated = 0
    for date, clock, sensor, description in reversed(_EVENT_LINE.findall(text)):
        if (at := _timestamp(date, clock)) is None:
            continue
        if at >= _CLOCK_IS_SET_FROM:
            next_dated = at
        entries.append((next_dated or at, sensor.strip(), description.strip()))
    return entries[::-1]


def _may_have_new_entries(info: _SelInfo, now: int, lookback_s: float) -> bool:
    is_dated = _CLOCK_IS_SET_FROM <= info.last_added < _NO_TIME
    return info.entries > 0 and not (is_dated and now - info.last_added > lookback_s)


def _full_reading(ipmitool: list[str], with_the_log: bool, timeout_s: float) -> _Reading:
    deadline = time.monotonic() + timeout_s

    def ask(*questions: tuple[str, ...]) -> list[CommandResult]:
        return _ask(ipmitool, list(questions), max(deadline - time.monotonic(), 0))

    with tempfile.TemporaryDirectory(prefix="fleetcheck-bmc-") as folder:
        # Otherwise each question would fetch the list of all sensors again, which is most of the time.
        (dumped,) = ask(("sdr", "dump", f"{folder}/sdr"))
        if dumped.exit_code == 0:
            ipmitool = [*ipmitool, "-S", f"{folder}/sdr"]
        answers = ask(*(("sdr", "type", name) for name in _SENSOR_TYPES))
        log = ask(("sel", "elist"))[0] if with_the_log else CommandResult(0, None, "")
    failed = next((ended for ended in answers if ended.exit_code != 0), None)
    sensors = [sensor for name, ended in zip(_SENSOR_TYPES, answers) for sensor in parse_sensors(name, ended.output)]
    return {
        "sensors": sensors,
        "sensors_unread": _why_it_failed(failed) if failed else None,
        "entries": parse_entries(log.output),
        "log_unread": None if log.exit_code == 0 else _why_it_failed(log),
    }


def _cached_reading(root: Path, state: list[object]) -> _Reading | None:
    if not (saved := read_cache("bmc", str(root))):
        return None
    saved_state, read_at_s, reading = json.loads(saved)
    lasts_s = _RETRIED_AFTER_S if reading["sensors_unread"] or reading["log_unread"] else _CACHED_FOR_S
    if saved_state != state or not 0 <= (uptime_s(root) or 0) - read_at_s <= lasts_s:
        return None
    return cast(_Reading, reading)


def new_events(entries: list[_Entry], now: int, lookback_s: float) -> list[BmcEvent]:
    """One for each sensor and text, so that a flood of one entry does not hide another."""
    events: dict[tuple[str, str], BmcEvent] = {}
    for at, sensor, text in entries:
        if -_MOST_AHEAD_S <= now - at <= lookback_s:
            count = events.pop((sensor, text))["count"] if (sensor, text) in events else 0
            events[sensor, text] = BmcEvent(sensor=sensor, text=text, count=count + 1, age_s=now - at)
    return list(events.values())[-_MOST_EVENTS:]


def _read(root: Path, mode: BmcMode, lookback_s: float, timeout_s: float) -> Bmc:
    """Raises Unusable."""
    files = [root / name for name in _DEVICE_FILES if (root / name).exists()]
    if not files:
        raise ProgramUnavailable("There is no /dev/ipmi0: load the modules ipmi_si or ipmi_ssif, and ipmi_devintf.")
    if not os.access(files[0], os.R_OK | os.W_OK):
        raise ProgramUnavailable("It needs root.")
    ipmitool = [find_program("ipmitool", str(root)), "-I", "open"]
    info_answer, time_answer = _ask(ipmitool, [_GET_SEL_INFO, _GET_SEL_TIME], _FIRST_ANSWER_S)
    info, (now,) = _SelInfo(*_raw_answer(info_answer, "<BHHIIB")), _raw_answer(time_answer, "<I")

    state: list[object] = [boot_id(root), lookback_s, *info]
    cached = _cached_reading(root, state) if mode == "if_changed" else None
    reading = cached or _full_reading(ipmitool, _may_have_new_entries(info, now, lookback_s), timeout_s)
    if not cached:
        write_cache("bmc", str(root), json.dumps([state, uptime_s(root) or 0, reading]).encode())
    is_full = info.flags & _OVERFLOW or (info.entries and info.free_bytes < _ENTRY_BYTES)
    return {
        "unread": reading["sensors_unread"],
        "sensors": reading["sensors"],
        "events": new_events(reading["entries"], now, lookback_s),
        "log_unread": reading["log_unread"],
        "log_is_full": bool(is_full),
        "from_cache": bool(cached),
    }


def read_bmc(root: Path, mode: BmcMode, lookback_s: float, timeout_s: float | None) -> Bmc | None:
    """None if the node has none."""
    if mode == "never" or not any((root / name).exists() for name in (*_DEVICE_FILES, *_SIGNS_OF_A_BMC)):
        return None
    try:
        return _read(root, mode, lookback_s, min(timeout_s or TIMEOUT_S, TIMEOUT_S))
    except (ProgramUnavailable, OSError) as why:
        return Bmc(unread=str(why), sensors=[], events=[], log_unread=None, log_is_full=False, from_cache=False)
