"""Each part's usual value of each metric, and how much it scatters.

The usual value is fixed by a part's first runs, and afterwards only gets better. So a slow slide adds up against it.
Scatter is learnt from the steps between one run and the next, which a slide hardly widens.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from ...module_utils._core.units import unix_time
from ...module_utils._probes.declarations import METRICS
from .._runs.past import Comparison, Loss, Sample
from .samples import GroupKey, MeasurementKey, Samples

NO_EARLIER = "there is no earlier value"
OTHER_OPTIONS = "the earlier value was measured with other options"
SPOILED = "the GPU was shared, a finding spoils the value, or its path is hidden"


class Trend(NamedTuple):
    usual: float
    variance: float  # as a share of the usual value
    values: int
    last: float
    began: int


_MOST_NOISE = 0.35  # of the value. No scatter may hide a larger loss.
_OTHER_METHOD = 0.3  # Another duration or size moves a rate by less than this share.
_FIRST_RUNS = 5
_STEPS_REMEMBERED = 16
_DEVIATIONS = 5  # A large fleet has 200,000 values, and none should be flagged by chance.
_LARGEST_STEP = 0.15  # A larger one is counted as this, so that one repair does not blind the trend.
_MOST_AT_FIRST = _MOST_NOISE / _DEVIATIONS
_ACROSS_METHODS = (_OTHER_METHOD / _DEVIATIONS) ** 2  # as a variance


def _noise(variance: float) -> float:
    return min(_DEVIATIONS * math.sqrt(variance), _MOST_NOISE)


def _words_are_in(words: str, platform: str) -> bool:
    return set(words.split(", ")) <= {"", *platform.split(", ")}


class _Earlier(NamedTuple):
    """The trend that a value is compared with."""

    alike: MeasurementKey
    trend: Trend
    variance: float
    same_method: bool


class Trends:
    """Those of some parts. A GPU's go by its UUID, and the others by their ids."""

    def __init__(self, saved: Collection[list[Any]] = (), is_of_one_host: bool = True) -> None:
        self._all: dict[MeasurementKey, dict[str, Trend]] = defaultdict(dict)
        self._is_of_one_host = is_of_one_host
        for alike, own in saved:
            self._all[MeasurementKey(*alike)].update({name: Trend(*trend) for name, trend in own.items()})

    @classmethod
    def of_a_baseline(cls, samples: list[Sample], noise_of: Callable[[Sample], float]) -> Trends:
        """Each value is its part's usual one. `noise_of` gives the loss that scatter can explain."""
        trends = cls(is_of_one_host=False)
        for sample in reversed(samples):  # Of two values of a part, the later is found first.
            if sample.lasting_id and sample.value:
                alike = MeasurementKey(
                    sample.kind, sample.model, sample.metric, sample.platform, sample.method, sample.sort
                )
                variance = (noise_of(sample) / sample.value / _DEVIATIONS) ** 2
                trends._all[alike].setdefault(sample.lasting_id, Trend(sample.value, variance, 1, sample.value, 0))
        return trends

    def _name(self, sample: Sample) -> str:
        if sample.kind == "gpu" or not self._is_of_one_host:
            return sample.lasting_id or sample.id or ""
        return sample.id or ""

    def saved(self, owner_of: Callable[[str], str]) -> dict[str, list[list[Any]]]:
        """By owner. `owner_of` gives that for a part's name."""
        by_owner: dict[str, dict[MeasurementKey, dict[str, Trend]]] = defaultdict(lambda: defaultdict(dict))
        for alike, own in self._all.items():
            for name, trend in own.items():
                by_owner[owner_of(name)][alike][name] = trend
        return {owner: [[alike, trends] for alike, trends in own.items()] for owner, own in by_owner.items()}

    def forget_before(self, at: str) -> None:
        since = unix_time(at)
        for own in self._all.values():
            for name in [name for name, trend in own.items() if trend.began < since]:
                del own[name]

    def _under_other_conditions(self, alike: MeasurementKey, name: str) -> _Earlier | str:
        """Or why there is none that will do."""
        own = [
            each
            for each, trends in self._all.items()
            if name in trends and (each.kind, each.metric) == (alike.kind, alike.metric)
        ]
        if not (same_sort := [each for each in own if all(word in each.platform for word in alike.sort.split(", "))]):
            return OTHER_OPTIONS if own else NO_EARLIER
        best = max(
            same_sort, key=lambda each: (each.platform == alike.platform, _words_are_in(alike.method, each.platform))
        )
        trend, same_method = self._all[best][name], _words_are_in(alike.method, best.platform)
        return _Earlier(
            best, trend, trend.variance if same_method else max(trend.variance, _ACROSS_METHODS), same_method
        )

    def _paired(self, alike: MeasurementKey, samples: list[Sample]) -> Iterator[tuple[Sample, _Earlier | str]]:
        own = self._all.get(alike, {})
        # The parts of one host share its noise, and together know it much sooner.
        shared = sum(trend.variance for trend in own.values()) / len(own) if own and self._is_of_one_host else 0
        for sample in samples:
            if trend := own.get(self._name(sample)):
                yield sample, _Earlier(alike, trend, max(trend.variance, shared), True)
            else:
                yield sample, self._under_other_conditions(alike, self._name(sample))

    def compare(self, samples: Samples) -> Comparison:
        reasons, losses = Counter[str](), list[Loss]()
        for alike, own in samples.by_key.items():
            metric = METRICS[alike.kind, alike.metric]
            for sample, earlier in self._paired(alike, own):
                if isinstance(earlier, str):
                    reasons[earlier] += 1
                    continue
                usual = round(earlier.trend.usual, 3)
                noise = _noise(earlier.variance) * usual
                if metric.is_worse(sample.value, metric.worsened(usual, noise)):
                    losses.append(Loss(sample=list(sample), before=usual, noise=noise, platform=earlier.alike.platform))
        not_compared = +(reasons + Counter({SPOILED: samples.spoiled}))
        return {"compared": samples.count - sum(reasons.values()), "not_compared": dict(not_compared), "losses": losses}

    def learn(
        self,
        samples: Samples,
        at: str,
        guest: bool,
        percent_of: Callable[[str], float],
        scatter: Mapping[GroupKey, float],
    ) -> None:
        """`percent_of` gives regression_percent by model. `scatter` is that of like parts, as a share of the median."""
        now = unix_time(at)
        for alike, own in samples.by_key.items():
            metric = METRICS[alike.kind, alike.metric]
            sign = 1 if metric.better == "higher" else -1
            least_loss = max(percent_of(alike.model), metric.noise_percent) / 100
            first_scatter = max(scatter.get(alike.group, 0), metric.guest_noise_percent / 100 if guest else 0)
            for sample, earlier in list(self._paired(alike, own)):
                name, value = self._name(sample), sample.value
                if not isinstance(earlier, str):
                    trend = earlier.trend
                    margin, gain = least_loss * trend.usual, sign * (value - trend.usual)
                    if abs(gain) > margin:
                        margin = max(margin, _noise(earlier.variance) * trend.usual)
                    if gain < -margin:  # A loss never becomes usual.
                        if earlier.same_method:
                            self._all[earlier.alike][name] = trend._replace(last=value)
                        continue
                    if earlier.same_method:
                        del self._all[earlier.alike][name]
                        self._all[alike][name] = _followed(trend, value, sign, margin)
                        continue
                if value > 0:
                    self._all[alike][name] = Trend(value, min(first_scatter, _MOST_AT_FIRST) ** 2, 1, value, now)


def _followed(trend: Trend, value: float, sign: int, margin: float) -> Trend:
    """For a value that is no loss."""
    usual, variance, count, last, began = trend
    if (step := abs(value - last) / usual) < _MOST_NOISE:
        variance += (min(step, _LARGEST_STEP) ** 2 / 2 - variance) / min(count + 1, _STEPS_REMEMBERED)
    if sign * (value - usual) <= margin:
        if count < _FIRST_RUNS:
            usual += (value - usual) / (count + 1)
    elif sign * (last - usual) > margin and value > 0 and last > 0:  # Clearly better twice, so it is no fluke.
        usual = min(value, last) if sign > 0 else max(value, last)
    return Trend(usual, variance, count + 1, value, began)
