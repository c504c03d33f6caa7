"""What it means when a GPU's memory and NVLink counters grow from one run to the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import cast

from ..._core.comparison import CounterReading, Counters
from ..._core.finding import Finding
from ..._core.record import Record
from ..._core.subject import gpu_subject
from ..._core.threshold import Limits
from ..._core.units import format_duration, plural
from ..._judging.history_checks import GROWTH, MAX_CORRECTED, MAX_NEW_ROWS
from . import nvlink_rules
from .record import HealthGpu

_DAY_S = 86400
_WARNING_SHARE = 0.01  # of the rate that fails
_CORRECTED = ("corrected", "lifetime_corrected")
_ROWS = ("corrected_rows", "uncorrected_rows", "retired_pages")
_LINK_ERRORS = ("replays", "crc_errors", "integrity_errors", "receive_errors")
_COUNTED = (*_CORRECTED, *_ROWS, "lifetime_uncorrected", *_LINK_ERRORS, "recoveries")
_WATCH_THE_MEMORY = "Retest with the full memory suite. If the count keeps growing, the GPU is a candidate for return."


def _counted(record: Record) -> Iterator[CounterReading]:
    for gpu in cast("list[HealthGpu]", record["gpus"]):
        read: dict[str, object] = {**(gpu["ecc"] or {}), **(gpu["nvlink"] or {})}
        counts = {name: count for name in _COUNTED if isinstance(count := read.get(name), int)}
        if gpu["uuid"] and counts:
            yield CounterReading(gpu_subject(gpu["pci_address"]), gpu["name"], gpu["uuid"], counts)


def _growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    days, since = max(seconds / _DAY_S, 1), f"in the {format_duration(seconds)} since it was last read."

    def found(what: str, count: int, warns: float, fails: float | None, action: str) -> Iterator[Finding]:
        if fails is not None and count > fails:
            yield GROWTH.fail(f"{what} {since}", measured=count, limit=int(fails), action=action)
        elif count > warns:
            yield GROWTH.warn(f"{what} {since}", measured=count, limit=int(warns), action=action)

    count, most = max(grown.get(name, 0) for name in _CORRECTED), limits[MAX_CORRECTED] * days
    yield from found(plural(count, "new corrected ECC error"), count, most * _WARNING_SHARE, most, _WATCH_THE_MEMORY)
    count = sum(grown.get(name, 0) for name in _ROWS)
    what = plural(count, "newly retired page" if "retired_pages" in grown else "newly remapped row")
    yield from found(what, count, 0, limits[MAX_NEW_ROWS], _WATCH_THE_MEMORY)
    count = grown.get("lifetime_uncorrected", 0)
    yield from found(plural(count, "new uncorrectable ECC error"), count, 0, None, _WATCH_THE_MEMORY)
    count, most = max(grown.get(name, 0) for name in _LINK_ERRORS), limits[nvlink_rules.MAX_ERRORS] * days
    yield from found(plural(count, "new NVLink error"), count, most, None, nvlink_rules.ERRORS.action)
    count = grown.get("recoveries", 0)
    yield from found(f"An NVLink had to recover {plural(count, 'time')}", count, 0, None, nvlink_rules.ERRORS.action)


COUNTERS = Counters(_counted, _growth, lasting=("lifetime_corrected", "lifetime_uncorrected", *_ROWS))
