"""Each part's usual value of each metric, and how much it scatters.

The usual value is fixed by a part's first runs, and afterwards only gets better. So a slow slide adds up against it.
Scatter is learnt from the steps between one run and the next, which a slide hardly widens.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ...module_utils._probes.vocabulary import METRICS
from .._fleet.regressions import MOST_NOISE, NO_EARLIER, OTHER_METHOD, OTHER_OPTIONS, comparison_of
from .._fleet.samples import GroupKey, Samples, group_key
from .._saved.baseline import Sample
from .._saved.past import Comparison, Loss

# A track is saved as a list: the usual value, the variance as a share of it, the number of values, the last value,
# the day on which it began, and the conditions.
Track = list[Any]
_USUAL, _VARIANCE, _COUNT, _LAST, _BEGAN, _PLATFORM = range(6)
Tracks = dict[str, dict[str, Track]]  # by the subject and the metric, and then by the method

_FIRST_RUNS = 5
_STEPS_REMEMBERED = 16
_DEVIATIONS = 5  # A large fleet has 200,000 values, and none should be flagged by chance.
_LARGEST_STEP = 0.15  # A larger one is counted as this, so that one repair does not blind the track.
_MOST_AT_FIRST = MOST_NOISE / _DEVIATIONS


class Paired(NamedTuple):
    """A value with its part's tracks."""

    sample: Sample
    tracks: dict[str, Track]  # by method
    track: Track | None
    same_method: bool
    noise: float  # as a share of the usual value


def paired(samples: Samples, tracks_of: Callable[[Sample], Tracks], since: str | None) -> Iterator[Paired]:
    found, variances = [], defaultdict[tuple[str, str], list[float]](list)
    for sample in samples.values:
        name = (
            sample.metric
            if sample.kind == "gpu" and sample.lasting_id
            else f"{sample.kind} {sample.id} {sample.metric}"
        )
        tracks = tracks_of(sample).setdefault(name, {})
        for method in [method for method, each in tracks.items() if each[_BEGAN] < since] if since else ():
            del tracks[method]
        track = exact = tracks.get(f"{sample.sort}|{sample.method}")
        if exact:
            variances[sample.kind, sample.metric].append(exact[_VARIANCE])
        else:
            track = next((each for method, each in tracks.items() if method.startswith(f"{sample.sort}|")), None)
        found.append((sample, tracks, track, bool(exact)))
    # The parts of one host share its noise, and together know it much sooner.
    pooled = {key: sum(values) / len(values) for key, values in variances.items()}
    for sample, tracks, track, same_method in found:
        noise = OTHER_METHOD
        if track and same_method:
            noise = min(_DEVIATIONS * math.sqrt(max(track[_VARIANCE], pooled[sample.kind, sample.metric])), MOST_NOISE)
        yield Paired(sample, tracks, track, same_method, noise)


def compare(samples: Samples, values: Iterator[Paired]) -> Comparison:
    reasons, losses = Counter[str](), list[Loss]()
    for sample, tracks, track, _same_method, noise in values:
        if not track:
            reasons[OTHER_OPTIONS if tracks else NO_EARLIER] += 1
            continue
        metric, usual = METRICS[sample.kind, sample.metric], track[_USUAL]
        if metric.is_worse(sample.value, metric.worsened(usual, noise * usual)):
            losses.append(
                {"sample": list(sample), "before": usual, "noise": noise * usual, "platform": track[_PLATFORM]}
            )
    return comparison_of(samples, reasons, losses)


def learn(
    values: Iterator[Paired],
    day: str,
    guest: bool,
    percent_of: Callable[[str], float],
    scatter: Mapping[GroupKey, float],
) -> None:
    """`percent_of` gives a model's regression_percent, and `scatter` that among twins, as a share of their median."""
    for sample, tracks, track, same_method, noise in values:
        metric, value = METRICS[sample.kind, sample.metric], sample.value
        sign = 1 if metric.better == "higher" else -1
        if track:
            usual, variance, count, last, _began, _platform = track
            margin = usual * max(noise, percent_of(sample.model) / 100, metric.noise_percent / 100)
            gain = sign * (value - usual)
            if gain < -margin:  # A loss never becomes usual.
                track[_LAST] = value if same_method else last
                continue
        if not (track and same_method):
            first = min(
                max(scatter.get(group_key(sample), 0), guest * metric.guest_noise_percent / 100), _MOST_AT_FIRST
            )
            if value > 0:
                tracks[f"{sample.sort}|{sample.method}"] = [value, round(first**2, 7), 1, value, day, sample.platform]
            continue
        if (step := abs(value - last) / usual) < MOST_NOISE:
            variance += (min(step, _LARGEST_STEP) ** 2 / 2 - variance) / min(count + 1, _STEPS_REMEMBERED)
        if gain > margin and sign * (last - usual) > margin:  # twice, so no fluke
            usual = min(value, last) if sign > 0 else max(value, last)
        elif gain <= margin and count < _FIRST_RUNS:
            usual = round(usual + (value - usual) / (count + 1), 3)
        track[:] = usual, round(variance, 7), count + 1, value, track[_BEGAN], sample.platform
