"""The spread of each metric among like subjects, as a histogram. Positions are percentages of its width."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..._judge.outliers import MetricGroup
from .peers import Peers, Straggler

_MOST_TICKS = 6


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[float]:
        least = (self.high - self.low) / _MOST_TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        every = (round(count * step, 9) for count in range(math.ceil(self.low / step), int(self.high / step) + 1))
        return [tick for tick in every if 3 < self.at(tick) < 97]


class Spread(NamedTuple):
    group: MetricGroup
    lowest: float
    highest: float
    axis: Axis
    bars: list[tuple[int, int, float]]  # position, subjects, height from 0 to 1
    warn: float | None
    fail: float | None
    bounds_differ: bool
    stragglers: list[Straggler]  # outliers, and subjects past a bound; the worst first


def _axis(values: list[float], better: str) -> Axis:
    # A least span keeps noise from looking like a spread. The wider margin holds the bounds' labels.
    span = max(max(values) - min(values), 0.2 * max(values)) or 1
    if better == "higher":
        return Axis(max(max(values) - 1.22 * span, 0), max(values) + 0.08 * span)
    return Axis(max(min(values) - 0.08 * span, 0), min(values) + 1.22 * span)


def _stragglers(peers: Peers) -> list[Straggler]:
    """One slow GPU slows many links, so only the worst link of each node is named."""
    worst_first = sorted(peers.stragglers, key=lambda each: each.value, reverse=peers.group["better"] == "lower")
    if peers.group["kind"] != "link":
        return worst_first
    by_host: dict[str, Straggler] = {}
    for straggler in worst_first:
        by_host.setdefault(straggler.host, straggler)
    return list(by_host.values())


def _spread(peers: Peers) -> Spread:
    group = peers.group
    warn, fail = peers.bounds.most_common(1)[0][0]
    counts = Counter(group["values"])  # Far fewer than the values, as they are rounded.
    lowest, highest = min(counts), max(counts)
    axis = _axis([lowest, highest, *filter(None, (peers.median, warn, fail))], group["better"])
    low, scale = axis.low, 100 / (axis.high - axis.low)
    heights = Counter[int]()
    for value, count in counts.items():
        heights[int((value - low) * scale)] += count
    tallest = max(heights.values())
    # A square root keeps a lone GPU visible beside thousands.
    bars = [(place, count, math.sqrt(count / tallest)) for place, count in sorted(heights.items())]
    return Spread(group, lowest, highest, axis, bars, warn, fail, len(peers.bounds) > 1, _stragglers(peers))


def _small_groups_last(spreads: list[Spread]) -> list[Spread]:
    """Each is held against its own kind, as a node has far more links than GPUs."""

    def is_small(spread: Spread) -> bool:
        alike = (other.group for other in spreads if other.group["kind"] == spread.group["kind"])
        return len(spread.group["values"]) < max(len(group["values"]) for group in alike) / 4

    return sorted(spreads, key=is_small)


def spreads_by_model(groups: Iterable[Peers]) -> dict[str, list[Spread]]:
    spreads = defaultdict(list)
    for peers in groups:
        spreads[peers.group["model"]].append(_spread(peers))
    return {model: _small_groups_last(own) for model, own in spreads.items()}
