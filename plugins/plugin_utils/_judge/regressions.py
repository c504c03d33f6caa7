"""Values that are worse than the same part's were, in the history or in a baseline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import TypedDict

from ...module_utils._core.subject import Subject
from ...module_utils._judging.fleet_checks import OUTLIER_DEVIATIONS, REGRESSION, REGRESSION_PERCENT
from ...module_utils._probes.vocabulary import METRICS
from .._runs.baseline import Sample
from .._runs.past import Comparison, Loss
from .._state.samples import Samples, group_key
from .._state.sheets import GroupKey
from .link_blame import Found
from .outliers import LimitsOf, spread_of

MOST_NOISE = 0.35  # of the value. No scatter may hide a larger loss.
OTHER_METHOD = 0.3  # Another duration or size moves a rate by less than this share.
NO_EARLIER = "there is no earlier value"
OTHER_OPTIONS = "the earlier value was measured with other options"
SPOILED = "the GPU was shared, a finding spoils the value, or its path is hidden"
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


def comparison_of(samples: Samples, reasons: Counter[str], losses: list[Loss]) -> Comparison:
    not_compared = +(reasons + Counter({SPOILED: samples.spoiled}))
    return {"compared": samples.count - reasons.total(), "not_compared": dict(not_compared), "losses": losses}


class NamedBaseline:
    """The samples of the runs in gpu_validate_baseline."""

    def __init__(self, earlier: list[Sample], limits_of: LimitsOf) -> None:
        self._limits_of = limits_of
        self._earlier: dict[Hashable, list[Sample]] = defaultdict(list)
        twins: dict[GroupKey, list[float]] = defaultdict(list)
        for sample in earlier:
            twins[group_key(sample)].append(sample.value)
            if sample.lasting_id and sample.value:
                self._earlier[sample.kind, sample.lasting_id, sample.metric].insert(0, sample)
        # That of the earlier run: a fault on half the GPUs widens the scatter of this one until it hides itself.
        self._scatter = {key: spread_of(values).deviation for key, values in twins.items()}

    def compare(self, samples: Samples) -> Comparison:
        reasons, losses = Counter[str](), list[Loss]()
        for sample in samples.values:
            own = self._earlier.get((sample.kind, sample.lasting_id, sample.metric), [])
            # By the words, as the samples of release 1.1.0 have no method of their own.
            alike = [each for each in own if all(word in each.platform for word in sample.sort.split(", "))]
            if not alike:
                reasons[OTHER_OPTIONS if own else NO_EARLIER] += 1
                continue
            was = next((each for each in alike if each.platform == sample.platform), alike[0])
            same_method = set(sample.method.split(", ")) <= {"", *was.platform.split(", ")}
            scatter = self._limits_of(sample.host, sample.model)[OUTLIER_DEVIATIONS] * self._scatter[group_key(was)]
            noise = max(min(scatter, MOST_NOISE * was.value), 0 if same_method else OTHER_METHOD * was.value)
            metric = METRICS[sample.kind, sample.metric]
            if metric.is_worse(sample.value, metric.worsened(was.value, noise)):
                losses.append({"sample": list(sample), "before": was.value, "noise": noise, "platform": was.platform})
        return comparison_of(samples, reasons, losses)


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
        f"{metric.label} {moved} {change}." + f" What changed: {changed}." * bool(changed),
        measured=sample.value,
        limit=round(limit, 2),
        subject=sample.subject,
        action=None if named else f"{REGRESSION.action} {_ACCEPT}",
    )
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
