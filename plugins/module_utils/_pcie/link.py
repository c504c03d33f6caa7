"""The arithmetic of PCIe links."""

from __future__ import annotations

import math

from .._findings import Json
from .._node.sysfs import GIGATRANSFERS
from .._thresholds import Limits

_LANE_GBS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.4, 7: 14.8}


def line_rate_gbs(gen: int | None, width: int | None) -> float | None:
    return round(_LANE_GBS[gen] * width, 2) if gen in _LANE_GBS and gen and width else None


def errors_allowed_per_min(gen: int | None, width: int | None) -> int:
    """What a bit error rate of 1e-12 gives. An unknown link is taken for Gen5 x16."""
    return math.ceil(GIGATRANSFERS.get(gen or 5, 32.0) * 0.06 * (width or 16))


def hop_name(hop: Json) -> str:
    return f"{hop['upstream'] or 'host'} -> {hop['downstream']}"


def expected_rate_gbs(hops: list[Json], path_hidden: bool, limits: Limits) -> float | None:
    """The slowest hop's capability, unless an expectation is stated. A guest is held to the link it was given."""

    def expected(hop: Json, what: str) -> int | None:
        value: int | None = limits[f"expected_pcie_{what}"] or (path_hidden and hop[what]) or hop[f"capable_{what}"]
        return value

    rates = [line_rate_gbs(expected(hop, "gen"), expected(hop, "width")) for hop in hops]
    return min(filter(None, rates), default=None)


def floor_gbs(direction: str, status: str, expected_gbs: float | None, limits: Limits) -> float:
    share = (expected_gbs or 0) * limits[f"pcie_{status}_percent"] / 100
    return float(max(share, limits[f"min_{direction}_gbs"] or 0))
