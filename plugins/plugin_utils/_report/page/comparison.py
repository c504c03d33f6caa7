"""Where each value on the page stands among its peers, and what each of the document's groups shows.

A sheet's values, each against its limits and its peers.

The spread of each metric among like subjects, as a histogram. Positions are percentages of its width.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....module_utils._core.metric import Metric, Reading
from ....module_utils._core.subject import subject_label
from ..._judge.outliers import MetricGroup, key_of_group
from ..._state.samples import Batch, Column, ColumnTable

Limits = tuple["float | None", "float | None", "float | None"]  # warn, fail and nominal
Marks = dict[int, str]  # "fail", "warn" or "outlier", by the entry's place; a sound value has none


class Straggler(NamedTuple):
    value: float
    host: str
    label: str | None
    status: str


@dataclass
class Peers:
    group: MetricGroup
    median: float | None  # None for a subject that is alone in its group
    outliers: dict[str, set[tuple[str | None, float]]]  # by host: id and value
    bounds: Counter[tuple[float | None, float | None]] = field(default_factory=Counter)  # warn and fail
    stragglers: list[Straggler] = field(default_factory=list)  # outliers, and subjects past a bound


def _peers(group: MetricGroup) -> Peers:
    peers = Peers(group, group["median"] if len(group["values"]) + group["baseline_gpus"] > 1 else None, {})
    for each in group["outliers"]:
        peers.outliers.setdefault(each["host"], set()).add((each["subject"]["id"], each["value"]))
    return peers


def past_a_bound(metric: Metric[Any, Any], column: list[Any], limits: list[Limits]) -> Marks:
    """`limits` has those of each entry, or one for all."""
    if len(limits) == 1:
        worst = None if limits[0][:2] == (None, None) else metric.worst_known(column)
        if worst is None or Reading(metric, worst, *limits[0]).status == "pass":
            return {}
        limits = limits * len(column)
    readings = (
        (place, Reading(metric, value, *limits[place])) for place, value in enumerate(column) if value is not None
    )
    return {place: status for place, reading in readings if (status := reading.status) in ("fail", "warn")}


class Standings:
    """The groups are whole once every batch has been placed. That takes one pass over a fleet's values, not two."""

    def __init__(self, groups: list[MetricGroup]) -> None:
        self.groups = {key_of_group(group): _peers(group) for group in groups}

    def place(self, host: str, sheet: ColumnTable, batch: Batch, limits: list[Limits], marks: Marks) -> float | None:
        """Adds the batch's outliers to `marks`, and gives its peers' median."""
        peers = self.groups[batch.key.group]
        if len(limits) == 1:
            peers.bounds[limits[0][:2]] += len(batch.indexes)
        else:
            peers.bounds.update([limits[place][:2] for place in batch.indexes])
        outliers = peers.outliers.get(host, ())
        for place, value in zip(batch.indexes, batch.values) if marks or outliers else ():
            if (sheet.ids[place], value) in outliers:
                marks.setdefault(place, "outlier")
            if place in marks:
                label = subject_label({"kind": sheet.scope.kind, "id": sheet.ids[place]})
                peers.stragglers.append(Straggler(value, host, label, "fail" if marks[place] == "fail" else "warn"))
        return peers.median


_IN_BULK = ("link", "port")  # They make one heat map and one table, which show every figure.
_NO_LIMITS = (None, None, None)


class Rates(NamedTuple):
    """One column. The limits and the medians are those of each entry, or one for all."""

    metric: Metric[Any, Any]
    values: Column
    limits: list[Limits]
    medians: list[float | None]
    marks: Marks


def limits_of(metric: Metric[Any, Any], sheet: ColumnTable) -> list[Limits]:
    key, bounds = metric.key, sheet.bounds
    limits = [(own["warn"], own["fail"], own["nominal"]) if (own := each.get(key)) else _NO_LIMITS for each in bounds]
    return limits[:1] if limits.count(limits[0]) == len(limits) else limits


def rates_in(host: str, sheet: ColumnTable, standings: Standings) -> Iterator[Rates]:
    shows_all = sheet.scope.kind in _IN_BULK
    shown = [metric for metric in sheet.columns if shows_all or metric.comparable_when or metric.bounds]
    for metric in shown:
        column, limits = sheet.columns[metric], limits_of(metric, sheet)
        marks, batches = past_a_bound(metric, column, limits), sheet.batches.get(metric, ())
        placed = [(batch.indexes, standings.place(host, sheet, batch, limits, marks)) for batch in batches]
        if not placed or len(placed[0][0]) == len(column):
            medians = [placed[0][1] if placed else None]
        else:
            by_place = {place: median for places, median in placed for place in places}
            medians = list(map(by_place.get, range(len(column))))
        yield Rates(metric, column, limits, medians, marks)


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


class Histogram(NamedTuple):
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


def _spread(peers: Peers) -> Histogram:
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
    return Histogram(group, lowest, highest, axis, bars, warn, fail, len(peers.bounds) > 1, _stragglers(peers))


def _small_groups_last(spreads: list[Histogram]) -> list[Histogram]:
    """Each is held against its own kind, as a node has far more links than GPUs."""

    def is_small(spread: Histogram) -> bool:
        alike = (other.group for other in spreads if other.group["kind"] == spread.group["kind"])
        return len(spread.group["values"]) < max(len(group["values"]) for group in alike) / 4

    return sorted(spreads, key=is_small)


def spreads_by_model(groups: Iterable[Peers]) -> dict[str, list[Histogram]]:
    spreads = defaultdict(list)
    for peers in groups:
        spreads[peers.group["model"]].append(_spread(peers))
    return {model: _small_groups_last(own) for model, own in spreads.items()}
