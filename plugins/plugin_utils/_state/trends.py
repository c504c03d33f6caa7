"""Each part's usual value of each metric, and how much the value scatters from run to run.

A loss is a value that is clearly worse than the usual one. A part's first runs fix its usual value, which afterwards
can only improve, so a slow decline still ends as a loss. Scatter is learnt from the changes (steps) between one run and
the next, because a slow decline hardly widens those.

Each trend notes under which versions its last value was measured. So the first value after an upgrade is compared with
the last one before it, and a loss that begins there names the upgrade.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ...module_utils._core.units import unix_time
from ...module_utils._probes.declarations import METRICS
from .._runs.past import Comparison, Loss, Sample
from .._runs.versions import RateChange, Upgrade
from .samples import GroupKey, MeasurementKey, Samples, group_key
from .versions import changes_of, describe_changes, upgrades_since, version_mark

# Why a value was not compared. The report shows these texts.
NO_EARLIER = "there is no earlier value"
OTHER_OPTIONS = "the earlier value was measured with other options"
SPOILED = "the GPU was shared, a finding spoils the value, or its path is hidden"

_FIRST_RUNS = 5  # The usual value is the mean of this many runs.
_STEPS_REMEMBERED = 16  # The scatter is a moving average over about this many run-to-run changes.
# A value must be this many standard deviations worse than usual to be reported. A large fleet has 200,000 values, and
# none should be reported by chance.
_DEVIATIONS = 5
# The next three constants are shares of the usual value.
_MAX_NOISE = 0.35  # A value that is worse by more than this is always reported, however much it scatters.
_MAX_STEP = 0.15  # A larger run-to-run change counts as this much, so that a repair does not inflate the scatter.
_OTHER_METHOD_NOISE = 0.3  # A test of another duration or size moves a rate by less than this.
_MAX_FIRST_SCATTER = _MAX_NOISE / _DEVIATIONS
_OTHER_METHOD_VARIANCE = (_OTHER_METHOD_NOISE / _DEVIATIONS) ** 2


class Trend(NamedTuple):
    """What is known of one part's values of one metric. It is stored as a list, so keep the fields' order."""

    usual: float
    variance: float  # of the run-to-run scatter, relative to `usual`: 0.0004 for a standard deviation of 2%
    values: int  # how many values have been learnt
    last: float
    began: int  # the Unix time of the first value
    mark: str = ""  # the host's `version_mark` when `last` was measured
    last_is_comparable: bool = True  # False if `last` was measured under other conditions than the trend's key has
    was_upgraded: bool = False  # An upgrade has come since the first value.
    cause: str = ""  # While the values are losses: the change of versions with which they began, if any.


class _Reference(NamedTuple):
    """The trend that a new value is compared with."""

    key: MeasurementKey
    trend: Trend
    variance: float  # the variance to use in this comparison, which may be wider than the trend's own
    same_method: bool  # The trend was measured with the same test options as the new value.


def _noise(variance: float) -> float:
    """Return how much worse than usual a value can be by chance, as a share of the usual value."""
    return min(_DEVIATIONS * math.sqrt(variance), _MAX_NOISE)


def _has_method(platform: str, method: str) -> bool:
    """Return whether `platform` lists every test option in `method`. Both are texts such as "64 MiB, Gen5 x16"."""
    return set(method.split(", ")) <= {"", *platform.split(", ")}


def _likely_cause(trend: Trend, value: float, upgrades: Sequence[Upgrade]) -> str:
    """Return the change of versions with which a loss began, or "". A part that was slow before does not blame it."""
    since_last_value = upgrades_since(trend.mark, upgrades)
    most_of_the_loss_is_new = abs(trend.last - trend.usual) < abs(trend.last - value)
    if since_last_value and most_of_the_loss_is_new:
        return describe_changes(changes_of(since_last_value))
    return trend.cause


def _rate_changes(
    key: MeasurementKey, pairs: list[tuple[Sample, _Reference | str]], upgrades: Sequence[Upgrade]
) -> Iterator[RateChange]:
    """Yield the mean before and after, over the parts that were last measured in the same way before an upgrade."""
    by_mark: dict[str, list[tuple[float, _Reference]]] = defaultdict(list)
    for sample, reference in pairs:
        if isinstance(reference, _Reference) and reference.key == key:
            trend = reference.trend
            if trend.last_is_comparable and trend.last > 0:
                by_mark[trend.mark].append((sample.value, reference))
    for mark, parts in by_mark.items():
        if upgrades_since(mark, upgrades):
            yield RateChange(
                kind=key.kind,
                model=key.model,
                metric=key.metric,
                platform=key.platform,
                since=mark,
                before=round(fmean(reference.trend.last for _, reference in parts), 3),
                now=round(fmean(value for value, _ in parts), 3),
                noise=round(fmean(_noise(reference.variance) for _, reference in parts), 3),
            )


class Trends:
    """The trends of one host's parts, or of a baseline's. A GPU is named by its UUID, and other parts by their ids."""

    def __init__(self, saved: Collection[list[Any]] = (), is_of_one_host: bool = True) -> None:
        self._trends: dict[MeasurementKey, dict[str, Trend]] = defaultdict(dict)  # The inner key is the part's name.
        self._is_of_one_host = is_of_one_host
        for key, by_part in saved:
            self._trends[MeasurementKey(*key)].update({part: Trend(*trend) for part, trend in by_part.items()})

    @classmethod
    def from_baseline(cls, samples: list[Sample], noise_of: Callable[[Sample], float]) -> Trends:
        """Take each baseline sample as its part's usual value. `noise_of` gives how far chance can move a sample."""
        trends = cls(is_of_one_host=False)
        for sample in reversed(samples):  # If a part has two samples, the later one counts.
            if sample.lasting_id and sample.value:
                key = MeasurementKey(*group_key(sample), sample.method, sample.sort)
                variance = (noise_of(sample) / sample.value / _DEVIATIONS) ** 2
                trends._trends[key].setdefault(sample.lasting_id, Trend(sample.value, variance, 1, sample.value, 0))
        return trends

    def saved(self, owner_of: Callable[[str], str]) -> dict[str, list[list[Any]]]:
        """Return the trends in their stored form, grouped under the key that `owner_of` gives for each part's name."""
        by_owner: dict[str, dict[MeasurementKey, dict[str, Trend]]] = defaultdict(lambda: defaultdict(dict))
        for key, by_part in self._trends.items():
            for part, trend in by_part.items():
                by_owner[owner_of(part)][key][part] = trend
        return {owner: [[key, by_part] for key, by_part in trends.items()] for owner, trends in by_owner.items()}

    def forget_before(self, at: str) -> None:
        """Drop the trends that began before this date, so that the usual values are learnt again."""
        since = unix_time(at)
        for by_part in self._trends.values():
            for part in [part for part, trend in by_part.items() if trend.began < since]:
                del by_part[part]

    def compare(self, samples: Samples, upgrades: Sequence[Upgrade] = ()) -> Comparison:
        """Compare each of a host's values with its part's usual value. `upgrades` are the host's, oldest first."""
        reasons, losses, rates = Counter[str](), list[Loss](), list[RateChange]()
        for key, key_samples in samples.by_key.items():
            metric = METRICS[key.kind, key.metric]
            pairs = self._with_references(key, key_samples)
            if upgrades:
                rates += _rate_changes(key, pairs, upgrades)
            for sample, reference in pairs:
                if isinstance(reference, str):
                    reasons[reference] += 1
                    continue
                usual = round(reference.trend.usual, 3)
                noise = _noise(reference.variance) * usual
                if metric.is_worse(sample.value, metric.worsened(usual, noise)):
                    loss = Loss(sample=list(sample), before=usual, noise=noise, platform=reference.key.platform)
                    if cause := _likely_cause(reference.trend, sample.value, upgrades):
                        loss["after_upgrade"] = cause
                    losses.append(loss)
        not_compared = dict(reasons)
        if spoiled := samples.spoiled:
            not_compared[SPOILED] = spoiled
        result = Comparison(compared=samples.count - sum(reasons.values()), not_compared=not_compared, losses=losses)
        if rates:
            result["rates"] = rates
        return result

    def learn(
        self,
        samples: Samples,
        at: str,
        is_guest: bool,
        percent_of: Callable[[str], float],
        scatter: Mapping[GroupKey, float],
        upgrades: Sequence[Upgrade],
    ) -> None:
        """Update the trends with a host's new values.

        `percent_of` gives the threshold regression_percent for a model. A new trend has no run-to-run scatter yet, so
        it starts with `scatter`, which is how much like parts differ from each other.
        """
        now, mark = unix_time(at), version_mark(samples.host, upgrades)
        for key, key_samples in samples.by_key.items():
            metric = METRICS[key.kind, key.metric]
            sign = 1 if metric.better == "higher" else -1
            min_loss = max(percent_of(key.model), metric.noise_percent) / 100
            guest_scatter = metric.guest_noise_percent / 100 if is_guest else 0
            first_variance = min(max(scatter.get(key.group, 0), guest_scatter), _MAX_FIRST_SCATTER) ** 2
            for sample, reference in self._with_references(key, key_samples):
                part, value = self._part_name(sample), sample.value
                if isinstance(reference, _Reference):
                    trend = reference.trend
                    follows_an_upgrade = trend.mark != mark and bool(upgrades_since(trend.mark, upgrades))
                    margin, gain = min_loss * trend.usual, sign * (value - trend.usual)
                    # Note the cause even of a loss within the noise. It may be reported once more runs are known.
                    cause = _likely_cause(trend, value, upgrades) if gain < -margin else ""
                    if (mark, cause) != (trend.mark, trend.cause):
                        trend = trend._replace(
                            mark=mark, cause=cause, was_upgraded=trend.was_upgraded or follows_an_upgrade
                        )
                    if abs(gain) > margin:
                        margin = max(margin, _noise(reference.variance) * trend.usual)
                    if gain < -margin:  # The value is clearly worse than usual. It must not become the usual value.
                        if reference.same_method:
                            self._trends[reference.key][part] = trend._replace(
                                last=value, last_is_comparable=reference.key == key
                            )
                        continue
                    if reference.same_method:
                        # The test is the same, so the trend goes on. Its key changes if the hardware conditions have,
                        # as when a GPU is moved to another server.
                        del self._trends[reference.key][part]
                        self._trends[key][part] = _updated_trend(trend, value, sign, margin, follows_an_upgrade)
                        continue
                if value > 0:
                    self._trends[key][part] = Trend(value, first_variance, 1, value, now, mark)

    def _part_name(self, sample: Sample) -> str:
        if sample.kind == "gpu" or not self._is_of_one_host:
            return sample.lasting_id or sample.id or ""
        return sample.id or ""

    def _with_references(self, key: MeasurementKey, samples: list[Sample]) -> list[tuple[Sample, _Reference | str]]:
        """Pair each sample with the trend to compare it with, or with the reason why there is no such trend."""
        by_part = self._trends.get(key, {})
        # One host's parts are about equally noisy, and after few runs their mean variance is a better estimate than one
        # part's. So no part is compared with less than that mean.
        host_variance: float = 0
        if by_part and self._is_of_one_host:
            host_variance = sum(trend.variance for trend in by_part.values()) / len(by_part)
        pairs: list[tuple[Sample, _Reference | str]] = []
        for sample in samples:
            part = self._part_name(sample)
            if trend := by_part.get(part):
                pairs.append((sample, _Reference(key, trend, max(trend.variance, host_variance), same_method=True)))
            else:
                pairs.append((sample, self._reference_under_other_conditions(key, part)))
        return pairs

    def _reference_under_other_conditions(self, key: MeasurementKey, part: str) -> _Reference | str:
        """Return the part's trend of this metric with the most similar conditions, or else why none can be used."""
        same_metric = [
            other
            for other, by_part in self._trends.items()
            if part in by_part and (other.kind, other.metric) == (key.kind, key.metric)
        ]
        comparable = [other for other in same_metric if all(word in other.platform for word in key.sort.split(", "))]
        if not comparable:
            return OTHER_OPTIONS if same_metric else NO_EARLIER
        best = max(
            comparable, key=lambda other: (other.platform == key.platform, _has_method(other.platform, key.method))
        )
        trend, same_method = self._trends[best][part], _has_method(best.platform, key.method)
        variance = trend.variance if same_method else max(trend.variance, _OTHER_METHOD_VARIANCE)
        return _Reference(best, trend, variance, same_method)


def _updated_trend(trend: Trend, value: float, sign: int, margin: float, follows_an_upgrade: bool) -> Trend:
    """Return the trend after a value that is not clearly worse than usual. `sign` is 1 if higher is better, else -1.

    What an upgrade does to a value is no scatter, and does not lower the usual value. Either could hide a loss.
    """
    usual, variance, count, last = trend.usual, trend.variance, trend.values, trend.last
    step = abs(value - last) / usual
    if step < _MAX_NOISE and not follows_an_upgrade:
        # The square of a step between two values is, on average, twice their variance.
        variance += (min(step, _MAX_STEP) ** 2 / 2 - variance) / min(count + 1, _STEPS_REMEMBERED)
    if sign * (value - usual) <= margin:
        if count < _FIRST_RUNS and not trend.was_upgraded:
            usual += (value - usual) / (count + 1)
    elif sign * (last - usual) > margin and value > 0 and last > 0:  # Two clearly better runs in a row are no fluke.
        usual = min(value, last) if sign > 0 else max(value, last)
    return Trend(usual, variance, count + 1, value, trend.began, trend.mark, True, trend.was_upgraded, trend.cause)
