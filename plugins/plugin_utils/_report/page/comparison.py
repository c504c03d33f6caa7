"""Compares each value in report.html with its limits and its peers, and makes a histogram of each group of peers.

A subject is a thing that was measured, such as a GPU or a port. Peers are subjects of one model that were measured in
the same way.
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
Marks = dict[int, str]  # by the value's index: "fail", "warn" or "outlier". A good value has no mark.
# For these kinds the page shows every metric, even one that has no limit and is not compared.
_KINDS_SHOWN_IN_FULL = ("link", "port")
_NO_LIMITS = (None, None, None)
_MOST_TICKS = 6


class Straggler(NamedTuple):
    """A subject whose value is an outlier or is past a limit."""

    value: float
    host: str
    label: str | None
    status: str


@dataclass
class PeerGroup:
    group: MetricGroup
    median: float | None  # None for a subject that is alone in its group
    outliers: dict[str, set[tuple[str | None, float]]]  # pairs of subject id and value, by host
    # How many values had each pair of warn limit and fail limit.
    bounds: Counter[tuple[float | None, float | None]] = field(default_factory=Counter)
    stragglers: list[Straggler] = field(default_factory=list)


def _peer_group(group: MetricGroup) -> PeerGroup:
    peers = PeerGroup(group, group["median"] if len(group["values"]) + group["baseline_gpus"] > 1 else None, {})
    for each in group["outliers"]:
        peers.outliers.setdefault(each["host"], set()).add((each["subject"]["id"], each["value"]))
    return peers


def marks_past_limits(metric: Metric[Any, Any], column: list[Any], limits: list[Limits]) -> Marks:
    """Mark the values that are past a limit. `limits` has one item for each value, or a single item for all."""
    if len(limits) == 1:
        if limits[0][:2] == (None, None):
            return {}
        worst = metric.worst_known(column)  # If the worst value passes, so do all the others.
        if worst is None or Reading(metric, worst, *limits[0]).status == "pass":
            return {}
        limits = limits * len(column)
    readings = (
        (index, Reading(metric, value, *limits[index])) for index, value in enumerate(column) if value is not None
    )
    return {index: status for index, reading in readings if (status := reading.status) in ("fail", "warn")}


class PeerGroups:
    """Collects each peer group's limits and stragglers while node_details reads the values, to avoid a second loop."""

    def __init__(self, groups: list[MetricGroup]) -> None:
        self.groups = {key_of_group(group): _peer_group(group) for group in groups}

    def add_batch(
        self, host: str, table: ColumnTable, batch: Batch, limits: list[Limits], marks: Marks
    ) -> float | None:
        """Add one record's comparable values to their peer group, mark the outliers, and return the group's median."""
        peers = self.groups[batch.key.group]
        if len(limits) == 1:
            peers.bounds[limits[0][:2]] += len(batch.indexes)
        else:
            peers.bounds.update([limits[index][:2] for index in batch.indexes])
        outliers = peers.outliers.get(host, ())
        if not (marks or outliers):
            return peers.median
        for index, value in zip(batch.indexes, batch.values):
            if (table.ids[index], value) in outliers:
                marks.setdefault(index, "outlier")
            if index in marks:
                label = subject_label({"kind": table.scope.kind, "id": table.ids[index]})
                peers.stragglers.append(Straggler(value, host, label, "fail" if marks[index] == "fail" else "warn"))
        return peers.median


class RatedColumn(NamedTuple):
    """One metric's values in one record. `limits` and `medians` have one item for each value, or one for all."""

    metric: Metric[Any, Any]
    values: Column
    limits: list[Limits]
    medians: list[float | None]
    marks: Marks


def limits_of(metric: Metric[Any, Any], table: ColumnTable) -> list[Limits]:
    """Return each entry's limits, or a single item if all entries have the same limits."""
    key, bounds = metric.key, table.bounds
    limits = [(own["warn"], own["fail"], own["nominal"]) if (own := each.get(key)) else _NO_LIMITS for each in bounds]
    return limits[:1] if limits.count(limits[0]) == len(limits) else limits


def rated_columns(host: str, table: ColumnTable, peer_groups: PeerGroups) -> Iterator[RatedColumn]:
    shows_all = table.scope.kind in _KINDS_SHOWN_IN_FULL
    shown = [metric for metric in table.columns if shows_all or metric.comparable_when or metric.bounds]
    for metric in shown:
        column, limits = table.columns[metric], limits_of(metric, table)
        marks, batches = marks_past_limits(metric, column, limits), table.batches.get(metric, ())
        added = [(batch.indexes, peer_groups.add_batch(host, table, batch, limits, marks)) for batch in batches]
        medians: list[float | None]
        if not added:
            medians = [None]
        elif len(added[0][0]) == len(column):  # All values of the column are in the same peer group.
            medians = [added[0][1]]
        else:
            by_index = {index: median for indexes, median in added for index in indexes}
            medians = list(map(by_index.get, range(len(column))))
        yield RatedColumn(metric, column, limits, medians, marks)


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        """Return the value's position as a percentage of the axis's width."""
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
    bars: list[tuple[int, int, float]]  # position in percent, number of subjects, and height from 0 to 1
    warn: float | None
    fail: float | None
    bounds_differ: bool
    stragglers: list[Straggler]  # the worst first


def _axis(values: list[float], better: str) -> Axis:
    # The axis spans at least 20% of the largest value, so that noise does not look like a wide spread. The margin is
    # wider on the side of the bad values, to leave room for the limits' labels.
    span = max(max(values) - min(values), 0.2 * max(values)) or 1
    if better == "higher":
        return Axis(max(max(values) - 1.22 * span, 0), max(values) + 0.08 * span)
    return Axis(max(min(values) - 0.08 * span, 0), min(values) + 1.22 * span)


def _stragglers(peers: PeerGroup) -> list[Straggler]:
    """Return the stragglers, worst first. Of links, keep each node's worst only, as one slow GPU slows many links."""
    worst_first = sorted(peers.stragglers, key=lambda each: each.value, reverse=peers.group["better"] == "lower")
    if peers.group["kind"] != "link":
        return worst_first
    by_host: dict[str, Straggler] = {}
    for straggler in worst_first:
        by_host.setdefault(straggler.host, straggler)
    return list(by_host.values())


def _histogram(peers: PeerGroup) -> Histogram:
    group = peers.group
    warn, fail = peers.bounds.most_common(1)[0][0]
    counts = Counter(group["values"])  # Values are rounded, so there are few distinct ones to loop over.
    lowest, highest = min(counts), max(counts)
    axis = _axis([lowest, highest, *filter(None, (peers.median, warn, fail))], group["better"])
    low, scale = axis.low, 100 / (axis.high - axis.low)
    heights = Counter[int]()
    for value, count in counts.items():
        heights[int((value - low) * scale)] += count
    tallest = max(heights.values())
    # Heights follow the square root of the count, so a bar of one GPU stays visible beside a bar of thousands.
    bars = [(index, count, math.sqrt(count / tallest)) for index, count in sorted(heights.items())]
    return Histogram(group, lowest, highest, axis, bars, warn, fail, len(peers.bounds) > 1, _stragglers(peers))


def _small_groups_last(histograms: list[Histogram]) -> list[Histogram]:
    """Sort small peer groups last: those with under a quarter of the values of the largest group of the same kind."""

    def is_small(histogram: Histogram) -> bool:
        alike = (other.group for other in histograms if other.group["kind"] == histogram.group["kind"])
        return len(histogram.group["values"]) < max(len(group["values"]) for group in alike) / 4

    return sorted(histograms, key=is_small)


def histograms_by_model(groups: Iterable[PeerGroup]) -> dict[str, list[Histogram]]:
    histograms = defaultdict(list)
    for peers in groups:
        histograms[peers.group["model"]].append(_histogram(peers))
    return {model: _small_groups_last(own) for model, own in histograms.items()}
