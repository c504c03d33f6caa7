"""Reads the errors of the GPUs and of the host from the kernel's ring buffer or a log file, in one pass."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..._core.log_events import KernelLog
from .amd_lines import without_display_adapters
from .driver_lines import assign_pcie_errors_to_gpus
from .event_counter import EventCounter
from .nic_lines import add_ports_to_nic_events
from .resets import read_resets
from .scanner import OtherLines, Scanner, has_entries, looks_like_a_log
from .sources import KMSG, FileMark, RingMark, UnreadableLog, file_chunks, open_file, read_ring, ring_with_lost_lines
from .timestamps import Clock, read_clock
from .xid_lines import SWITCH_CODES

RING = "ring buffer"
_NOT_A_LOG = "no line in it is in the form of dmesg, syslog or journalctl"
# A kernel always logs something, so an empty file is no proof of health. It comes from a failed `dmesg > FILE`, or from
# log rotation.
_EMPTY = "it is empty"


def read_log(path: str | None, host_root: str, lookback_s: float) -> KernelLog:
    """Return the errors of the last `lookback_s` seconds, and undated errors. With no path, read the ring buffer."""
    path = file_or_none(path)
    if path is None:
        counter = ring_counter(host_root, lookback_s)
        return scan(RING, ring_chunks(counter.clock, host_root, lookback_s), counter, host_root)
    counter = EventCounter(read_clock(host_root), lookback_s, resets=read_resets(host_root))
    return scan(path, file_chunks_at(path), counter, host_root, check_form=True)


class LogWatch:
    """Create a watch before a load test, and call new_errors() afterwards for what was logged during the test."""

    def __init__(self, path: str | None, host_root: str) -> None:
        self._path, self._host_root = file_or_none(path), host_root
        self._mark: FileMark | RingMark | None = None
        self._cause, self._was_empty = "", False
        try:
            if self._path is None:
                self._mark = RingMark()
            else:
                self._was_empty = _is_empty_log(self._path)
                self._mark = FileMark(self._path)
        except UnreadableLog as error:
            self._cause = str(error)

    def new_errors(self) -> KernelLog:
        """Return the errors added since the watch was created, whatever their timestamps say."""
        source = self._path or RING
        if self._mark is None:
            return _unreadable(source, self._cause)
        counter = EventCounter(read_clock(self._host_root), None, one_boot=True)
        return scan(source, self._mark.since(), counter, self._host_root, may_be_empty=not self._was_empty)


def file_or_none(path: str | None) -> str | None:
    return None if not path or path == KMSG else path


def ring_counter(host_root: str, lookback_s: float) -> EventCounter:
    clock = read_clock(host_root)
    if clock.uptime_s is not None:
        # The uptime includes time spent suspended, but the log's clock does not. Use the shorter time, or new lines
        # would look old.
        clock = replace(clock, uptime_s=min(clock.uptime_s, time.monotonic()))
    return EventCounter(clock, lookback_s, one_boot=True, resets=read_resets(host_root))


def ring_chunks(clock: Clock, host_root: str, lookback_s: float) -> Iterator[bytes]:
    """Yield the ring buffer's bytes. As a generator, it raises UnreadableLog inside `scan`, which handles it."""
    yield from ring_with_lost_lines(read_ring(), clock, host_root, lookback_s)


def file_chunks_at(path: str) -> Iterator[bytes]:
    with open_file(path) as file:
        yield from file_chunks(file)


def _is_empty_log(path: str) -> bool:
    """Whether the file has no log lines yet. Raises UnreadableLog if it holds something other than a log."""
    with open_file(path) as file:
        # Skip chunks with no text: a log starts with NULs if it was truncated while open.
        start = next(filter(has_entries, file_chunks(file)), None)
    if start and not looks_like_a_log(start):
        raise UnreadableLog(_NOT_A_LOG)
    return start is None


def scan(
    source: str,
    chunks: Iterable[bytes],
    counter: EventCounter,
    host_root: str,
    *,
    check_form: bool = False,
    may_be_empty: bool = False,
    other: OtherLines | None = None,
) -> KernelLog:
    """Scan a log's chunks of bytes, and return the errors found.

    An empty log counts as unreadable, unless `may_be_empty`. With `check_form`, so does text that has no errors in it
    and does not look like a log.
    """
    started = has_text = is_log = False

    def inspected_chunks() -> Iterator[bytes]:
        nonlocal started, has_text, is_log
        for chunk in chunks:
            started = True
            if not is_log and has_entries(chunk):
                has_text, is_log = True, not check_form or looks_like_a_log(chunk)
            yield chunk

    gap = None
    try:
        Scanner(counter, other).scan(inspected_chunks())
    except UnreadableLog as error:
        if not started:
            return _unreadable(source, str(error))
        gap = str(error)
    if not (has_text or may_be_empty):
        return _unreadable(source, gap or _EMPTY)
    events, notices, host_events = counter.events(), counter.notices(), counter.host_events()
    if has_text and not is_log and not (events or notices or host_events):
        return _unreadable(source, _NOT_A_LOG)
    notices = without_display_adapters(notices, host_root)
    switch_events = [event for event in events if (event["code"] or 0) in SWITCH_CODES]
    return {
        "source": source,
        "unreadable": None,
        "gap": gap,
        "events": [event for event in events if (event["code"] or 0) not in SWITCH_CODES],
        "switch_events": [event for event in switch_events if event["fatal"]],
        "other_switch_events": [event for event in switch_events if not event["fatal"]],
        "notices": add_ports_to_nic_events(assign_pcie_errors_to_gpus(notices, host_root), host_root),
        "exception_sites": counter.sites.commonest(),
        "host_events": host_events,
    }


def _unreadable(source: str, cause: str) -> KernelLog:
    return {
        "source": source,
        "unreadable": cause,
        "gap": None,
        "events": None,
        "switch_events": None,
        "other_switch_events": None,
        "notices": None,
        "exception_sites": None,
        "host_events": None,
    }
