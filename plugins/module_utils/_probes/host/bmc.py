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
# The cache must expire: once the event log is full, it no longer changes when a fan or a power supply fails.
_CACHED_FOR_S = 3600
_RETRIED_AFTER_S = 240  # A failed reading is cached only briefly, so that the next periodic health check tries again.
_MAX_EVENTS = 200
_MAX_AHEAD_S = 86400  # An entry may be dated ahead: BMC clocks are often moved between local time and UTC.
_DEVICE_FILES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")
_SIGNS_OF_A_BMC = ("sys/firmware/dmi/entries/38-0", "sys/bus/acpi/devices/IPI0001:00", "sys/class/ipmi/ipmi0")
_SENSOR_TYPES = ("Fan", "Power Supply", "Power Unit")
# These two commands are sent raw, because each version of ipmitool prints their times in another way.
_GET_SEL_INFO, _GET_SEL_TIME = ("raw", "0x0a", "0x40"), ("raw", "0x0a", "0x48")
# IPMI's special times. A time below _CLOCK_IS_SET_FROM counts seconds since the BMC started, before its clock was set.
_CLOCK_IS_SET_FROM, _NO_TIME = 0x20000000, 0xFFFFFFFF
_OVERFLOW, _ENTRY_BYTES = 0x80, 16
_SENSOR_LINE = re.compile(r"^(.+?) *\| [0-9A-F]{2}h \| (\w+) *\| *[\d.]+ \| ?(.*)$", re.MULTILINE)
_EVENT_LINE = re.compile(r"^ *[0-9a-f]+ \|([^|\n]+)\|([^|\n]+)\| ([^|\n]+) \| (.*) \| Asserted", re.MULTILINE)


class _SelInfo(NamedTuple):
    """The answer to IPMI's Get SEL Info, which changes whenever the event log does."""

    version: int
    entries: int
    free_bytes: int
    last_added: int
    last_erased: int
    flags: int


_LogEntry = tuple[int, str, str]  # the time by the BMC's clock, the sensor and the text


class _BmcReading(TypedDict):
    sensors: list[BmcSensor]
    sensors_unread: str | None
    entries: list[_LogEntry]
    log_unread: str | None


def _why_it_failed(result: CommandResult) -> str:
    last_line = result.output.strip().rpartition("\n")[2][:200].rstrip(".")
    return f"ipmitool {result.how_it_ended}: {last_line}." if last_line else f"ipmitool {result.how_it_ended}."


def _run_ipmitool(ipmitool: list[str], questions: list[tuple[str, ...]], timeout_s: float) -> list[CommandResult]:
    environment = {**os.environ, "LC_ALL": "C", "TZ": "UTC"}
    commands = [[*ipmitool, *question] for question in questions]
    return run_commands(commands, timeout_s, kept_bytes=8 * MIB, environments=[environment] * len(commands))


def _raw_answer(result: CommandResult, layout: str) -> tuple[int, ...]:
    """Unpack the bytes that `ipmitool raw` printed. Raises ProgramUnavailable if there is no whole answer."""
    answer = bytes.fromhex("".join(re.findall(r"^(?: [0-9a-f]{2})+$", result.output, re.MULTILINE)))
    if result.exit_code != 0 or len(answer) < struct.calcsize(layout):
        raise ProgramUnavailable(_why_it_failed(result))
    return struct.unpack_from(layout, answer)


def parse_sensors(sensor_type: str, text: str) -> list[BmcSensor]:
    return [
        BmcSensor(type=sensor_type, name=name, status=status, reading=reading.strip())
        for name, status, reading in _SENSOR_LINE.findall(text)
    ]


def _timestamp(date: str, clock: str) -> int | None:
    """Parse an entry's time. ipmitool 1.8.18 prints a four-digit year; 1.8.19 prints two digits and a zone."""
    if date.strip() == "Pre-Init" and clock.strip().isdecimal():
        return int(clock)
    match = re.match(r" *(0[1-9]|1[0-2])/(\d\d)/(?:\d\d)?(\d\d) +(\d\d):(\d\d):(\d\d)", f"{date} {clock}")
    if not match:
        return None
    month, day, year, hour, minute, second = map(int, match.groups())
    return calendar.timegm((2000 + year, month, day, hour, minute, second))


def parse_entries(text: str) -> list[_LogEntry]:
    """Return the BMC log's "Asserted" entries, which mark the start of a condition, oldest first.

    An entry from before the BMC's clock was set, as in a cold start, gets the time of the next dated entry.
    """
    entries: list[_LogEntry] = []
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


def _full_reading(ipmitool: list[str], with_the_log: bool, timeout_s: float) -> _BmcReading:
    deadline = time.monotonic() + timeout_s

    def ask(*questions: tuple[str, ...]) -> list[CommandResult]:
        return _run_ipmitool(ipmitool, list(questions), max(deadline - time.monotonic(), 0))

    with tempfile.TemporaryDirectory(prefix="fleetcheck-bmc-") as folder:
        # Save the sensor list once. Otherwise each command would fetch it again, which takes most of the time.
        (dumped,) = ask(("sdr", "dump", f"{folder}/sdr"))
        if dumped.exit_code == 0:
            ipmitool = [*ipmitool, "-S", f"{folder}/sdr"]
        answers = ask(*(("sdr", "type", name) for name in _SENSOR_TYPES))
        log = ask(("sel", "elist"))[0] if with_the_log else CommandResult(0, None, "")
    failed = next((result for result in answers if result.exit_code != 0), None)
    sensors = [sensor for name, result in zip(_SENSOR_TYPES, answers) for sensor in parse_sensors(name, result.output)]
    return {
        "sensors": sensors,
        "sensors_unread": _why_it_failed(failed) if failed else None,
        "entries": parse_entries(log.output),
        "log_unread": None if log.exit_code == 0 else _why_it_failed(log),
    }


def _cached_reading(root: Path, state: list[object]) -> _BmcReading | None:
    """Return the cached BMC reading, unless it has expired or `state` has changed, as after a new log entry."""
    if not (saved := read_cache("bmc", str(root))):
        return None
    saved_state, read_at_s, reading = json.loads(saved)
    lasts_s = _RETRIED_AFTER_S if reading["sensors_unread"] or reading["log_unread"] else _CACHED_FOR_S
    if saved_state != state or not 0 <= (uptime_s(root) or 0) - read_at_s <= lasts_s:
        return None
    return cast(_BmcReading, reading)


def new_events(entries: list[_LogEntry], now: int, lookback_s: float) -> list[BmcEvent]:
    """Return the recent entries, grouped by sensor and text so that a flood of one entry does not hide another."""
    events: dict[tuple[str, str], BmcEvent] = {}
    for at, sensor, text in entries:
        if -_MAX_AHEAD_S <= now - at <= lookback_s:
            count = events.pop((sensor, text))["count"] if (sensor, text) in events else 0
            events[sensor, text] = BmcEvent(sensor=sensor, text=text, count=count + 1, age_s=now - at)
    return list(events.values())[-_MAX_EVENTS:]


def _read(root: Path, mode: BmcMode, lookback_s: float, timeout_s: float) -> Bmc:
    """Read the BMC, or take the cached reading where `mode` allows. Raises ProgramUnavailable."""
    files = [root / name for name in _DEVICE_FILES if (root / name).exists()]
    if not files:
        raise ProgramUnavailable("There is no /dev/ipmi0: load the modules ipmi_si or ipmi_ssif, and ipmi_devintf.")
    if not os.access(files[0], os.R_OK | os.W_OK):
        raise ProgramUnavailable("It needs root.")
    ipmitool = [find_program("ipmitool", str(root)), "-I", "open"]
    info_answer, time_answer = _run_ipmitool(ipmitool, [_GET_SEL_INFO, _GET_SEL_TIME], _FIRST_ANSWER_S)
    info, (now,) = _SelInfo(*_raw_answer(info_answer, "<BHHIIB")), _raw_answer(time_answer, "<I")

    state: list[object] = [boot_id(root), lookback_s, *info]
    cached = _cached_reading(root, state) if mode == "if_changed" else None
    if cached:
        reading = cached
    else:
        reading = _full_reading(ipmitool, _may_have_new_entries(info, now, lookback_s), timeout_s)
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
    """Return what the BMC reports, or None if the node has no BMC or `mode` is "never"."""
    if mode == "never" or not any((root / name).exists() for name in (*_DEVICE_FILES, *_SIGNS_OF_A_BMC)):
        return None
    try:
        return _read(root, mode, lookback_s, min(timeout_s or TIMEOUT_S, TIMEOUT_S))
    except (ProgramUnavailable, OSError) as why:
        return Bmc(unread=str(why), sensors=[], events=[], log_unread=None, log_is_full=False, from_cache=False)
