"""Judges the new errors on a PCIe link, for every probe that loads such a link."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .._core.finding import Check, Finding
from .._core.input import parse_integer, parse_number
from .._core.threshold import Limits, Threshold
from .._core.units import plural
from .._hardware.pci.links import HopErrors, hop_name
from .._hardware.pci.sysfs import GIGATRANSFERS

RESEAT = "Reboot the node, so that the link trains again, and retest. If it stays, reseat the GPU and its riser."
RESEAT_UPLINK = (
    "Reboot the node and retest. If it stays, reseat the cables and risers of this link, which is above the GPU's own."
)

ERRORS_WARN: Threshold[float | None] = Threshold(
    "pcie_errors_warn_per_min",
    parse_number,
    None,
    "Replays or correctable errors that warn. Unset: what a bit error rate of 1e-12 allows.",
)
ERRORS_FAIL: Threshold[float] = Threshold(
    "pcie_errors_fail_per_min", parse_number, 80, "Replays or correctable errors that fail."
)
MAX_UNCORRECTABLE = Threshold("max_pcie_uncorrectable", parse_integer, 0, "New fatal and non-fatal PCIe errors.")


def errors_allowed_per_min(gen: int | None, width: int | None) -> int:
    """Return how many errors a minute PCIe's bit error rate of 1e-12 allows. An unknown link counts as Gen5 x16."""
    return math.ceil(GIGATRANSFERS.get(gen or 5, 32.0) * 0.06 * (width or 16))


class PcieErrorChecks(NamedTuple):
    """The two checks under which a probe reports PCIe errors."""

    uncorrectable: Check
    correctable: Check

    def judge(
        self, hop: HopErrors, gpu: str | None, counters: Mapping[str, int | None], watched_s: float, limits: Limits
    ) -> Iterator[Finding]:
        """Yield the findings for one PCIe link on a GPU's path to its root port.

        `gpu` is that GPU's PCI address, and `counters` says how much the GPU's own error counters grew.
        """
        # The GPU's counters apply only to the link at the GPU. The kernel (AER) may count the same errors, so take the
        # larger count and not the sum.
        gpu_counts, action = (counters, RESEAT) if hop["downstream"] == gpu else ({}, RESEAT_UPLINK)
        name, aer = hop_name(hop), hop["aer"]
        uncorrectable = max(
            (aer["fatal"] or 0) + (aer["nonfatal"] or 0),
            (gpu_counts.get("fatal") or 0) + (gpu_counts.get("nonfatal") or 0),
        )
        if uncorrectable > (limit := limits[MAX_UNCORRECTABLE]):
            message = f"Link {name} had {plural(uncorrectable, 'uncorrectable error')}."
            yield self.uncorrectable.fail(message, measured=uncorrectable, limit=limit, action=action)
        counts = {
            "replay": gpu_counts.get("replays") or 0,
            "correctable error": max(aer["correctable"] or 0, gpu_counts.get("correctable") or 0),
        }
        kind = max(counts, key=lambda key: counts[key])
        per_min = round(counts[kind] * 60 / max(watched_s, 60), 1)
        allowed = limits[ERRORS_WARN]
        if allowed is None:
            allowed = errors_allowed_per_min(hop["gen"], hop["width"])
        message = f"Link {name} had {plural(counts[kind], kind)} in {watched_s:.0f} s."
        if per_min > limits[ERRORS_FAIL]:
            yield self.correctable.fail(message, measured=per_min, limit=limits[ERRORS_FAIL], action=action)
        elif per_min > allowed:
            yield self.correctable.warn(message, measured=per_min, limit=allowed, action=action)
