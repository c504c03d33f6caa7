"""Subjects whose value of a metric is worse than their twins'."""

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

_MAD_TO_DEVIATION = 1.4826
_FOR_OTHER_KINDS = "Retest with this run as the baseline. If it repeats, look for what sets it apart from its twins."

LimitsOf = Callable[[str, str], Limits]  # (host, model)
HostFinding = tuple[str, Finding]
# By host, and by comparison_key: among how many it was judged. Each comparison enters its own.
PeerCounts = defaultdict[str, dict[str, int]]


class Outlier(TypedDict):
    host: str
    subject: Subject
    gpu: str | None
    value: float


class MetricGroup(TypedDict):
    """One metric among like subjects."""

    kind: Kind
    model: str
    metric: str
    platform: str
    label: str
    unit: str
    better: str
    median: float
    deviation: float
    baseline_gpus: int  # the subjects, of any kind, that only the baseline has
    values: list[float]
    outliers: list[Outlier]


class GroupStatistics(NamedTuple):
    size: int
    median: float
    deviation: float


def spread_of(values: list[float]) -> GroupStatistics:
    median = statistics.median(values)
    distances = [abs(value - median) for value in values]
    return GroupStatistics(len(values), median, _MAD_TO_DEVIATION * statistics.median(distances))


def outlier_limit(metric: Metric[Any, Any], spread: GroupStatistics, limits: Limits) -> float | None:
    """A value that is worse than this is an outlier. None if the group cannot tell."""
    size, median, deviation = spread
    # Where the median is 0, as for an error counter, a share of it says nothing.
    if not median or size < limits[OUTLIER_MIN_PEERS]:
        return None
    percent = max(limits[OUTLIER_PERCENT], metric.noise_percent)
    return metric.worsened(median, max(median * percent / 100, limits[OUTLIER_DEVIATIONS] * deviation))


def _finding(
    sample: Sample, metric: Metric[Any, Any], spread: GroupStatistics, limit: float, limits: Limits
) -> Finding:
    size, median, _deviation = spread
    share = f"{abs(1 - sample.value / median):.0%} "
    finding = OUTLIER.finding(
        "fail" if limits[FAIL_ON_OUTLIERS] else "warn",
        f"{metric.label} is {metric.worded(sample.value)}, {share}{'below' if sample.value < median else 'above'} "
        f"the median of {size:,} like {kind_noun(sample.kind)}s ({median:,.1f}).",
        measured=sample.value,
        limit=round(limit, 2),
        action=None if sample.kind == "gpu" else _FOR_OTHER_KINDS,
        subject=sample.subject,
    )
    finding["bars"] = [{"subject": sample.subject, "metric": sample.metric, "limit": round(limit, 2)}]
    return finding


_Member = tuple[str, ColumnTable, Batch]  # with its host


def _outliers(
    members: list[_Member], metric: Metric[Any, Any], spread: GroupStatistics, limits_of: LimitsOf, peers: PeerCounts
) -> Iterator[SampleFinding]:
    limit_under = functools.cache(functools.partial(outlier_limit, metric, spread))
    for host, sheet, batch in members:
        limits = limits_of(host, batch.key.model)
        if (limit := limit_under(limits)) is None:
            continue
        peers[host][f"{OUTLIER.name} {metric.key}"] = spread.size
        if metric.is_worse(metric.worst_of(batch.values), limit):
            for sample in samples_in(host, sheet, batch):
                if metric.is_worse(sample.value, limit):
                    yield sample, _finding(sample, metric, spread, limit, limits)


def judge_outliers(
    measured: dict[str, Samples], earlier: list[Sample], limits_of: LimitsOf, peers: PeerCounts
) -> tuple[list[MetricGroup], list[HostFinding]]:
    """The `earlier` samples shape the groups but are not judged."""
    members: dict[GroupKey, list[_Member]] = defaultdict(list)
    others: dict[GroupKey, list[float]] = defaultdict(list)
    for host, samples in measured.items():
        for sheet, batch in samples.batches:
            members[batch.key.group].append((host, sheet, batch))
    for sample in earlier:
        others[group_key(sample)].append(sample.value)
    groups: list[MetricGroup] = []
    findings: list[SampleFinding] = []
    order = list(METRICS)
    for key in sorted(members, key=lambda key: (KINDS.index(key[0]), key[1], order.index((key[0], key[2])), key[3])):
        kind, model, metric_key, platform = key
        metric = METRICS[kind, metric_key]
        values = list(itertools.chain.from_iterable(batch.values for _host, _sheet, batch in members[key]))
        spread = spread_of(values + others[key])
        found = list(_outliers(members[key], metric, spread, limits_of, peers))
        findings += found
        groups.append(
            {
                "kind": kind,
                "model": model,
                "metric": metric_key,
                "platform": platform,
                "label": metric.label,
                "unit": metric.unit,
                "better": metric.better,
                "median": round(spread.median, 3),
                "deviation": round(spread.deviation, 3),
                "baseline_gpus": len(others[key]),
                "values": values,
                "outliers": [
                    {"host": sample.host, "subject": sample.subject, "gpu": finding["gpu"], "value": sample.value}
                    for sample, finding in found
                ],
            }
        )
    return groups, blame_common_parts(findings, measured)


def key_of_group(group: MetricGroup) -> GroupKey:
    return group["kind"], group["model"], group["metric"], group["platform"]
