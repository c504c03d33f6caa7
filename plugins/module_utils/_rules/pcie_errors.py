"""What new errors on a PCIe link mean, for every probe that loads one."""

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

RESEAT = "Reseat the GPU and its riser, then retest."
RESEAT_UPLINK = "Reseat the cables and risers of this link, which is above the GPU's own, then retest."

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
    """What a bit error rate of 1e-12 gives. An unknown link is taken for Gen5 x16."""
    return math.ceil(GIGATRANSFERS.get(gen or 5, 32.0) * 0.06 * (width or 16))


class PcieErrorChecks(NamedTuple):
    """The checks under which a probe reports them."""

    uncorrectable: Check
    correctable: Check

    def judge(
        self, hop: HopErrors, gpu: str | None, counters: Mapping[str, int | None], watched_s: float, limits: Limits
    ) -> Iterator[Finding]:
        """`gpu` is the address of the GPU below the hop, and `counters` the growth of that GPU's own."""
        # The GPU's own counters and AER can count the same errors, so the larger counts, and not the sum.
        own, action = (counters, RESEAT) if hop["downstream"] == gpu else ({}, RESEAT_UPLINK)
        name, aer = hop_name(hop), hop["aer"]
        lost = max((aer["fatal"] or 0) + (aer["nonfatal"] or 0), (own.get("fatal") or 0) + (own.get("nonfatal") or 0))
        if lost > (most := limits[MAX_UNCORRECTABLE]):
            message = f"Link {name} had {plural(lost, 'uncorrectable error')}."
            yield self.uncorrectable.fail(message, measured=lost, limit=most, action=action)
        seen = {
            "replay": own.get("replays") or 0,
            "correctable error": max(aer["correctable"] or 0, own.get("correctable") or 0),
        }
        kind = max(seen, key=lambda key: seen[key])
        per_min = round(seen[kind] * 60 / max(watched_s, 60), 1)
        allowed = limits[ERRORS_WARN]
        if allowed is None:
            allowed = errors_allowed_per_min(hop["gen"], hop["width"])
        message = f"Link {name} had {plural(seen[kind], kind)} in {watched_s:.0f} s."
        if per_min > limits[ERRORS_FAIL]:
            yield self.correctable.fail(message, measured=per_min, limit=limits[ERRORS_FAIL], action=action)
        elif per_min > allowed:
            yield self.correctable.warn(message, measured=per_min, limit=allowed, action=action)
