"""Values that are worse than the same part's were, in the history or in a baseline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import TypedDict

from ...module_utils._core.subject import Subject
from ...module_utils._judging.fleet_checks import OUTLIER_DEVIATIONS, REGRESSION, REGRESSION_PERCENT
from ...module_utils._probes.declarations import METRICS
from .._runs.baseline import Sample
from .._runs.past import Loss
from .._state.samples import group_key
from .._state.sheets import GroupKey
from .._state.trends import Trends
from .link_blame import Found
from .outliers import LimitsOf, spread_of

_ACCEPT = "If the change is meant, set baseline_since to this run's id."


class Slower(TypedDict):
    host: str
    subject: Subject
    gpu: str | None
    uuid: str | None
    metric: str
    label: str
    unit: str
    before: float
    now: float
    changed: str | None  # the conditions that differ, in words


def trends_of_a_baseline(earlier: list[Sample], limits_of: LimitsOf, hosts: Collection[str]) -> Trends:
    """`earlier` are the samples of the runs in gpu_validate_baseline, and `hosts` are those of the later run."""
    values: dict[GroupKey, list[float]] = defaultdict(list)
    for sample in earlier:
        values[group_key(sample)].append(sample.value)
    # That of the earlier run: a fault on half the GPUs widens the scatter of this one until it hides itself.
    scatter = {key: spread_of(own).deviation for key, own in values.items()}

    def noise_of(sample: Sample) -> float:
        host = sample.host if sample.host in hosts else next(iter(hosts))
        return limits_of(host, sample.model)[OUTLIER_DEVIATIONS] * scatter[group_key(sample)]

    return Trends.of_a_baseline(earlier, noise_of)


def _what_changed(before: str, now: str) -> str | None:
    old, new = before.split(", "), now.split(", ")
    went, came = ", ".join(each for each in old if each not in new), ", ".join(each for each in new if each not in old)
    if went and came:
        return f"{went} is now {came}"
    return f"no longer {went}" if went else f"now {came}" if came else None


def judge_loss(loss: Loss, limits_of: LimitsOf, *, named: bool) -> tuple[Slower, Found] | None:
    """`named` says that it is against a baseline that the user named, and not against the history."""
    sample, was = Sample(*loss["sample"][: len(Sample._fields)]), loss["before"]
    if not (metric := METRICS.get((sample.kind, sample.metric))):
        return None
    percent = max(limits_of(sample.host, sample.model)[REGRESSION_PERCENT], metric.noise_percent)
    if not metric.is_worse(sample.value, limit := metric.worsened(was, max(was * percent / 100, loss["noise"]))):
        return None
    moved, changed = "fell" if sample.value < was else "rose", _what_changed(loss["platform"], sample.platform)
    now = metric.worded(sample.value)
    change = f"from {was:,.1f} to {now} since the baseline" if named else f"from its usual {was:,.1f} to {now}"
    finding = REGRESSION.warn(
        f"{metric.label} {moved} {change}." + (f" What changed: {changed}." if changed else ""),
        measured=sample.value,
        limit=round(limit, 2),
        subject=sample.subject,
        action=None if named else f"{REGRESSION.action} {_ACCEPT}",
    )
    finding["bars"] = [{"subject": sample.subject, "metric": sample.metric, "limit": round(limit, 2)}]
    slower: Slower = {
        "host": sample.host,
        "subject": sample.subject,
        "gpu": finding["gpu"],
        "uuid": sample.lasting_id if sample.kind == "gpu" else None,
        "metric": metric.key,
        "label": metric.label,
        "unit": metric.unit,
        "before": was,
        "now": sample.value,
        "changed": changed,
    }
    return slower, (sample, finding)
