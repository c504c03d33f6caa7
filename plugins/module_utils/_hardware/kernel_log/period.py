"""Reads the kernel log of a past period, across reboots, for the events around a job's end."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from typing import Literal, NamedTuple

from ..._core.log_events import KernelLog
from .event_counter import EventCounter
from .reader import RING, file_chunks_at, file_or_none, ring_chunks, ring_counter, scan
from .scanner import OtherLines
from .sources import journal_lines
from .timestamps import Timestamp, read_clock
from .xid_lines import is_logged_command

LineKind = Literal["boot", "link_down", "out_of_memory", "crash"]
_MOST_OF_A_KIND = 200
_KEYWORDS = ("Link down", "Link DOWN", "Link is Down", "Killed process", "segfault at")
# Each pattern's group is what the line is about: a port, an interface or a program.
_PATTERNS: dict[LineKind, re.Pattern[str]] = {
    "boot": re.compile(r"(?:^|0\.000000\] |kernel: |,0,-;)Linux version (\d\S{0,60})"),
    "link_down": re.compile(
        r"(?:\.\d:? |infiniband )([\w.-]{1,32}(?:: Port: \d{1,3})?):? (?:NIC )?Link (?:down|DOWN|is Down)"
    ),
    "out_of_memory": re.compile(r"[Oo]ut of memory.{0,40}: Killed process \d+ \(([^)]{1,16})\)"),
    "crash": re.compile(r"([^\s;\]]{1,16})\[\d+\]: segfault at "),
}
_ONE_BOOT_S = 300  # The first line of a boot is dated a little after the boot.


class PeriodLine(NamedTuple):
    """A line that is no error of the hardware by itself, but may explain the end of a job."""

    kind: LineKind
    about: str
    at: float  # a Unix time by the node's clock


class _LineFinder:
    def __init__(self, counter: EventCounter, lookback_s: float) -> None:
        self._counter, self._since = counter, counter.clock.now - lookback_s
        self._counts: Counter[LineKind] = Counter()
        self._with_a_date: list[PeriodLine] = []
        self._since_the_boot: list[PeriodLine] = []  # These lines' times are right only if the boot is the present one.

    @property
    def found(self) -> list[PeriodLine]:
        return [*self._with_a_date, *self._since_the_boot]

    def note(self, line: str, stamp: Timestamp) -> None:
        at = self._counter.time_of(stamp)
        for kind, pattern in _PATTERNS.items():
            match = pattern.search(line)
            if not match or is_logged_command(line[: match.start()]):
                continue
            if kind == "boot":
                self._since_the_boot.clear()
            if at is not None and at >= self._since and self._counts[kind] < _MOST_OF_A_KIND:
                self._counts[kind] += 1
                lines = self._since_the_boot if stamp.unix_s is None else self._with_a_date
                lines.append(PeriodLine(kind, match[1].replace(": Port: ", "/"), at))


def _journal_reaches_an_earlier_boot(query: list[str], booted_at: float) -> bool:
    with contextlib.closing(journal_lines([*query, f"--until=@{booted_at - 1:.0f}", "--lines=1"])) as lines:
        return bool(next(lines, None))


def read_period(path: str | None, host_root: str, lookback_s: float) -> tuple[KernelLog, list[PeriodLine]]:
    """Return the errors of the last `lookback_s` seconds, and the other lines of interest in that time.

    With no path this reads the ring buffer, or systemd's journal if the node has rebooted in that time.
    """
    clock, path = read_clock(host_root), file_or_none(path)
    counter, since = EventCounter(clock, lookback_s), clock.now - lookback_s
    rebooted_at = clock.booted_at if clock.booted_at and clock.booted_at > since else None
    query = [f"--root={host_root}", "_TRANSPORT=kernel", "--output=short-unix"]
    if path:
        source, chunks = path, file_chunks_at(path)
    elif rebooted_at and _journal_reaches_an_earlier_boot(query, rebooted_at):
        source, chunks = "journal", journal_lines([*query, f"--since=@{since:.0f}"])
    else:
        counter = ring_counter(host_root, lookback_s)
        source, chunks = RING, ring_chunks(counter.clock, host_root, lookback_s)
    counter.keeps_times = True  # A GPU may have logged the same error under the jobs before and after this one.
    finder = _LineFinder(counter, lookback_s)
    other = OtherLines(_KEYWORDS, finder.note)
    log = scan(source, chunks, counter, host_root, check_form=bool(path), other=other)
    if rebooted_at and source == RING:
        log["gap"] = "the node has rebooted since, and its journal has no earlier boot"
    if not rebooted_at:
        return log, finder.found
    # The present boot is known without the log, which may lack its first line.
    others = [line for line in finder.found if line.kind != "boot" or abs(line.at - rebooted_at) > _ONE_BOOT_S]
    return log, [*others, PeriodLine("boot", "", rebooted_at)]
