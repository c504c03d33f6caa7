"""The spread of each rate among like GPUs, laid out as a histogram. Positions are percentages of its width."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from ....module_utils._findings import Json
from ..._fleet.samples import Sample, samples_of
from ..._saved.run import Host
from ..gpus import Rate
from ..report import Report

_BINS = 100
_MOST_TICKS = 6

_Member = tuple[Sample, Rate]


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


class Straggler(NamedTuple):
    value: float
    host: str
    gpu: str | None
    status: str


class Spread(NamedTuple):
    group: Json
    axis: Axis
    bars: list[tuple[int, int, float]]  # position, GPUs, height from 0 to 1
    warn_below: float | None
    fail_below: float | None
    floors_differ: bool
    stragglers: list[Straggler]  # outliers, and GPUs below their floor; the slowest first


def _axis(values: list[float]) -> Axis:
    # The least span keeps noise from looking like a spread. The left margin holds the floor's label.
    span = max(max(values) - min(values), 0.2 * max(values))
    return Axis(max(max(values) - 1.22 * span, 0), max(values) + 0.08 * span)


def _spread(group: Json, members: list[_Member]) -> Spread:
    floors = Counter((rate.warn_below, rate.fail_below) for _, rate in members)
    warn_below, fail_below = floors.most_common(1)[0][0] if floors else (None, None)
    axis = _axis([*group["values"], group["median"], *filter(None, (warn_below, fail_below))])
    counts = Counter(int(axis.at(value) * _BINS / 100) for value in group["values"])
    tallest = max(counts.values())
    # A square root keeps a lone GPU visible beside thousands.
    bars = [(place, count, math.sqrt(count / tallest)) for place, count in sorted(counts.items())]
    outliers = {(outlier["host"], outlier["gpu"], outlier["value"]) for outlier in group["outliers"]}
    stragglers = [
        Straggler(sample.value, sample.host, sample.gpu, "fail" if rate.status == "fail" else "warn")
        for sample, rate in members
        if rate.status in ("fail", "warn") or (sample.host, sample.gpu, sample.value) in outliers
    ]
    stragglers.sort(key=lambda straggler: straggler.value)
    return Spread(group, axis, bars, warn_below, fail_below, len(floors) > 1, stragglers)


def _members(report: Report) -> dict[tuple[str, str, str], list[_Member]]:
    members = defaultdict(list)
    for name, host in report.hosts.items():
        rates = {
            (gpu.verdict["pci_address"], rate.metric, rate.value): rate
            for gpu in report.gpus[name]
            for result in gpu.results
            for rate in result.rates
        }
        for sample in samples_of(Host(name, info=host["info"], records=host["probes"])):
            if rate := rates.get((sample.gpu, sample.metric, sample.value)):
                members[sample.model, sample.metric, sample.platform].append((sample, rate))
    return members


def spreads_by_model(report: Report) -> dict[str, list[Spread]]:
    members, spreads = _members(report), defaultdict(list)
    for group in report.document["fleet"]["groups"]:
        spreads[group["model"]].append(_spread(group, members[group["model"], group["metric"], group["platform"]]))
    return dict(spreads)
