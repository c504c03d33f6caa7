"""Finds outliers: parts whose value of a metric is clearly worse than the median of like parts."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypedDict

from ...module_utils._core.finding import Finding
from ...module_utils._core.metric import Metric
from ...module_utils._core.subject import KINDS, Kind, Subject, kind_noun
from ...module_utils._core.threshold import Limits
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import (
    FAIL_ON_OUTLIERS,
    OUTLIER,
    OUTLIER_DEVIATIONS,
    OUTLIER_MIN_PEERS,
    OUTLIER_PERCENT,
)
from .._runs.past import Sample
from .._state.samples import Batch, ColumnTable, GroupKey, Samples, group_key, samples_in
from .link_blame import SampleFinding, blame_common_parts

_MAD_TO_DEVIATION = 1.4826  # A normal distribution's standard deviation is this many median absolute deviations.
_NON_GPU_ACTION = "Retest with this run as the baseline. If it repeats, look for what sets it apart from its twins."

LimitsOf = Callable[[str, str], Limits]  # takes a host's name and a part's model
HostFinding = tuple[str, Finding]  # a host's name, and a finding about that host
# How many like parts or nodes each host was compared with, by host and then by `comparison_key`. A retest can clear a
# fault that a comparison found only if it was compared with enough of them.
PeerCounts = defaultdict[str, dict[str, int]]
_HostBatch = tuple[str, ColumnTable, Batch]  # a host, a table of its values, and a batch of like values from it


class Outlier(TypedDict):
    host: str
    subject: Subject
    gpu: str | None
    value: float


class MetricGroup(TypedDict):
    """All the values of one metric among like parts, as the report shows them."""

    kind: Kind
    model: str
    metric: str
    platform: str
    label: str
    unit: str
    better: str
    median: float
    deviation: float
    baseline_gpus: int  # how many more values came from earlier runs; despite the name, links and ports count too
    values: list[float]
    outliers: list[Outlier]


class GroupStatistics(NamedTuple):
    size: int
    median: float
    # The standard deviation, estimated from the median absolute deviation so that outliers do not widen it.
    deviation: float
    earlier: int = 0  # how many of the parts only earlier runs measured


def key_of_group(group: MetricGroup) -> GroupKey:
    return group["kind"], group["model"], group["metric"], group["platform"]


def statistics_of(values: list[float]) -> GroupStatistics:
    median = statistics.median(values)
    distances = [abs(value - median) for value in values]
    return GroupStatistics(len(values), median, _MAD_TO_DEVIATION * statistics.median(distances))


def judge_outliers(
    measured: dict[str, Samples], earlier: list[Sample], limits_of: LimitsOf, peers: PeerCounts
) -> tuple[list[MetricGroup], list[HostFinding]]:
    """Return the groups of like parts, and the findings. `earlier` runs' values count towards the median only."""
    batches: dict[GroupKey, list[_HostBatch]] = defaultdict(list)
    for host, samples in measured.items():
        for table, batch in samples.batches:
            batches[batch.key.group].append((host, table, batch))
    earlier_values: dict[GroupKey, list[float]] = defaultdict(list)
    for sample in earlier:
        earlier_values[group_key(sample)].append(sample.value)
    groups: list[MetricGroup] = []
    findings: list[SampleFinding] = []
    for key in sorted(batches, key=_report_order):
        kind, model, metric_key, platform = key
        metric = METRICS[kind, metric_key]
        values = list(itertools.chain.from_iterable(batch.values for _host, _table, batch in batches[key]))
        earlier_count = len(earlier_values[key])
        stats = statistics_of(values + earlier_values[key])
        stats = stats._replace(size=_part_count(batches[key]) + earlier_count, earlier=earlier_count)
        outliers = list(_outliers_in(batches[key], metric, stats, limits_of, peers))
        findings += outliers
        groups.append(
            {
                "kind": kind,
                "model": model,
                "metric": metric_key,
                "platform": platform,
                "label": metric.label,
                "unit": metric.unit,
                "better": metric.better,
                "median": round(stats.median, 3),
                "deviation": round(stats.deviation, 3),
                "baseline_gpus": earlier_count,
                "values": values,
                "outliers": [
                    {"host": sample.host, "subject": sample.subject, "gpu": finding["gpu"], "value": sample.value}
                    for sample, finding in outliers
                ],
            }
        )
    return groups, blame_common_parts(findings, measured)


def _part_count(batches: list[_HostBatch]) -> int:
    """Count the parts behind the values. A part has two values if a merge has kept its harder test beside a retest."""
    if len({host for host, _table, _batch in batches}) == len(batches):
        return sum(len(batch.values) for _host, _table, batch in batches)
    return len({(host, table.ids[index]) for host, table, batch in batches for index in batch.indexes})


def _report_order(key: GroupKey) -> tuple[int, str, int, str]:
    kind, model, metric, platform = key
    return KINDS.index(kind), model, list(METRICS).index((kind, metric)), platform


def _outliers_in(
    batches: list[_HostBatch], metric: Metric[Any, Any], stats: GroupStatistics, limits_of: LimitsOf, peers: PeerCounts
) -> Iterator[SampleFinding]:
    limit_under = functools.cache(functools.partial(outlier_limit, metric, stats))
    for host, table, batch in batches:
        limits = limits_of(host, batch.key.model)
        if (limit := limit_under(limits)) is None:
            continue
        peers[host][f"{OUTLIER.name} {metric.key}"] = stats.size
        if metric.is_worse(metric.worst_of(batch.values), limit):
            # Build `Sample` objects, which is slow, only if the worst of these values is an outlier.
            for sample in samples_in(host, table, batch):
                if metric.is_worse(sample.value, limit):
                    yield sample, _outlier_finding(sample, metric, stats, limit, limits)


def outlier_limit(metric: Metric[Any, Any], stats: GroupStatistics, limits: Limits) -> float | None:
    """Return the limit beyond which a value is an outlier, or None if the group cannot show outliers."""
    size, median, deviation = stats.size, stats.median, stats.deviation
    # The limit is a share of the median, so a median of 0, as for an error counter, gives no limit.
    if not median or size < limits[OUTLIER_MIN_PEERS]:
        return None
    percent = max(limits[OUTLIER_PERCENT], metric.noise_percent)
    return metric.worsened(median, max(median * percent / 100, limits[OUTLIER_DEVIATIONS] * deviation))


def _outlier_finding(
    sample: Sample, metric: Metric[Any, Any], stats: GroupStatistics, limit: float, limits: Limits
) -> Finding:
    share, side = abs(1 - sample.value / stats.median), "below" if sample.value < stats.median else "above"
    earlier = f", {stats.earlier:,} of them from earlier runs" if stats.earlier else ""
    finding = OUTLIER.finding(
        "fail" if limits[FAIL_ON_OUTLIERS] else "warn",
        f"{metric.label} is {metric.worded(sample.value)}, {share:.0%} {side} "
        f"the median of {stats.size:,} like {kind_noun(sample.kind)}s ({stats.median:,.1f}){earlier}.",
        measured=sample.value,
        limit=round(limit, 2),
        action=None if sample.kind == "gpu" else _NON_GPU_ACTION,
        subject=sample.subject,
    )
    finding["bars"] = [{"subject": sample.subject, "metric": sample.metric, "limit": round(limit, 2)}]
    return finding
