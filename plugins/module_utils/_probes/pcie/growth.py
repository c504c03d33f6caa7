"""What it means when the error counters of a GPU's own link grow from one run to the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import cast

from ..._core.comparison import CounterReading, Counters
from ..._core.finding import Finding
from ..._core.record import Record
from ..._core.subject import gpu_subject
from ..._core.threshold import Limits
from ..._core.units import format_duration, plural
from ..._judging.history_checks import GROWTH
from ..._judging.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE, RESEAT, errors_allowed_per_min
from .record import PcieGpu


def _counted(record: Record) -> Iterator[CounterReading]:
    for gpu in cast("list[PcieGpu]", record["gpus"]):
        if gpu["uuid"] and (totals := gpu["counter_totals"]):
            # The errors are as much the slot's as the card's, so a card that moves starts anew.
            yield CounterReading(
                gpu_subject(gpu["pci_address"]), gpu["name"], f"{gpu['uuid']} {gpu['pci_address']}", totals
            )


def _growth(grown: Mapping[str, int], seconds: float, limits: Limits) -> Iterator[Finding]:
    since = f"in the {format_duration(seconds)} since it was last read."
    # The GPU's own counters and AER can count the same errors, so the larger counts, and not the sum.
    count = max(grown.get(name, 0) for name in ("replays", "correctable", "aer_correctable"))
    minutes, warns = max(seconds / 60, 1), limits[ERRORS_WARN]
    fails, warns = limits[ERRORS_FAIL], errors_allowed_per_min(None, None) if warns is None else warns
    message = f"The PCIe link had {count:,} replays or correctable errors {since}"
    if count > fails * minutes:
        yield GROWTH.fail(message, measured=count, limit=int(fails * minutes), action=RESEAT)
    elif count > warns * minutes:
        yield GROWTH.warn(message, measured=count, limit=int(warns * minutes), action=RESEAT)
    # A reset of the GPU can raise these too, so between runs they only warn.
    count = max(grown.get(f"{by}fatal", 0) + grown.get(f"{by}nonfatal", 0) for by in ("", "aer_"))
    if count > limits[MAX_UNCORRECTABLE]:
        message = f"The PCIe link had {plural(count, 'uncorrectable error')} {since}"
        yield GROWTH.warn(message, measured=count, limit=limits[MAX_UNCORRECTABLE], action=RESEAT)


COUNTERS = Counters(_counted, _growth)
