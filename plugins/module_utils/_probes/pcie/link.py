"""The arithmetic of PCIe links."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.threshold import Limits
from ..._hardware.pci.hops import Hop
from ..._hardware.pci.paths import line_rate_gbs
from ..._judging.expectations import EXPECTED_PCIE_GEN, EXPECTED_PCIE_WIDTH
from .record import Direction
from .thresholds import FAIL_PERCENT, MIN_D2H, MIN_H2D, WARN_PERCENT


def expected_rate_gbs(hops: list[Hop], path_hidden: bool | None, limits: Limits) -> float | None:
    """What the slowest hop can carry, or what was stated. A guest is held to its link as trained."""

    def expected(stated: int | None, trained: int | None, capable: int | None) -> int | None:
        return stated or (trained if path_hidden else None) or capable

    rates = [
        line_rate_gbs(
            expected(limits[EXPECTED_PCIE_GEN], hop["gen"], hop["capable_gen"]),
            expected(limits[EXPECTED_PCIE_WIDTH], hop["width"], hop["capable_width"]),
        )
        for hop in hops
    ]
    return min(filter(None, rates), default=None)


class CopyFloors(NamedTuple):
    """In GB/s; 0 is no floor. The first two are shares of the expected rate, but never under the stated one."""

    warn: float
    fail: float
    stated: float


def copy_floors(direction: Direction, expected_gbs: float | None, limits: Limits) -> CopyFloors:
    stated = limits[MIN_H2D if direction == "h2d" else MIN_D2H] or 0.0
    warn, fail = (max((expected_gbs or 0) * limits[share] / 100, stated) for share in (WARN_PERCENT, FAIL_PERCENT))
    return CopyFloors(warn, fail, stated)
