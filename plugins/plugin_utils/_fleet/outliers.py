"""GPUs that are slower than their twins."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ...module_utils._findings import Finding, Json
from ...module_utils._thresholds import Limits
from .checks import OUTLIER
from .samples import METRICS, Sample

_MAD_TO_DEVIATION = 1.4826

LimitsOf = Callable[[str, str], Limits]  # (host, GPU model)
HostFinding = tuple[str, Finding]


class _Group(NamedTuple):
    size: int
    median: float
    deviation: float


def _group(values: list[float]) -> _Group:
    median = statistics.median(values)
    return _Group(len(values), median, _MAD_TO_DEVIATION * statistics.median(abs(value - median) for value in values))


def outlier(sample: Sample, group: _Group, limits: Limits) -> Finding | None:
    allowed = max(group.median * limits["outlier_percent"] / 100, limits["outlier_deviations"] * group.deviation)
    if group.size < limits["outlier_min_gpus"] or sample.value >= group.median - allowed:
        return None
    label, unit = METRICS[sample.metric]
    return OUTLIER.finding(
        "fail" if limits["fail_on_outliers"] else "warn",
        f"{label} is {sample.value:,.1f} {unit}, {1 - sample.value / group.median:.0%} below the median of "
        f"{group.size:,} like GPUs ({group.median:,.1f}).",
        measured=sample.value,
        limit=round(group.median - allowed, 2),
        gpu=sample.gpu,
    )


def judge_outliers(
    samples: list[Sample], peers: list[Sample], limits_of: LimitsOf
) -> tuple[list[Json], list[HostFinding]]:
    """The groups of like GPUs, and the findings. `peers` shape the groups but are not judged."""
    members: dict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    others: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for sample in samples:
        members[sample.model, sample.metric, sample.platform].append(sample)
    for sample in peers:
        others[sample.model, sample.metric, sample.platform].append(sample.value)
    groups, findings = [], []
    for key in sorted(members, key=lambda key: (key[0], list(METRICS).index(key[1]), key[2])):
        values = [sample.value for sample in members[key]]
        group = _group(values + others[key])
        judged = [(sample, outlier(sample, group, limits_of(sample.host, sample.model))) for sample in members[key]]
        findings += [(sample.host, finding) for sample, finding in judged if finding]
        groups.append(
            {
                **dict(zip(("model", "metric", "platform"), key)),
                **METRICS[key[1]]._asdict(),
                "median": round(group.median, 3),
                "deviation": round(group.deviation, 3),
                "baseline_gpus": len(others[key]),
                "values": values,
                "outliers": [{"host": s.host, "gpu": s.gpu, "value": s.value} for s, finding in judged if finding],
            }
        )
    return groups, findings
