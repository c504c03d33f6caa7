"""Each part's usual value of each metric, and how much it scatters.

The usual value is fixed by a part's first runs, and afterwards only gets better. So a slow slide adds up against it.
Scatter is learnt from the steps between one run and the next, which a slide hardly widens.
"""

from __future__ import annotations

import base64
import itertools
import math
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Final

from ...module_utils._core.units import unix_time
from ...module_utils._probes.vocabulary import METRICS
from .._judge.regressions import MOST_NOISE, NO_EARLIER, OTHER_METHOD, OTHER_OPTIONS, comparison_of
from .._runs.baseline import Sample
from .._runs.past import Comparison, Loss
from .._state.samples import Samples
from .._state.sheets import Alike, GroupKey

# The usual value, the variance as a share of it, the number of values, the last value, and when it began.
Track = tuple[float, float, int, float, int]
_USUAL: Final = 0
_VARIANCE: Final = 1
_BEGAN: Final = 4
_SAVED = struct.Struct("<ffIfq")  # A node has over 200, and JSON's numbers would take most of the history's time.

_FIRST_RUNS = 5
_STEPS_REMEMBERED = 16
_DEVIATIONS = 5  # A large fleet has 200,000 values, and none should be flagged by chance.
_LARGEST_STEP = 0.15  # A larger one is counted as this, so that one repair does not blind the track.
_MOST_AT_FIRST = MOST_NOISE / _DEVIATIONS
_ACROSS_METHODS = (OTHER_METHOD / _DEVIATIONS) ** 2  # as a variance


def _noise(variance: float) -> float:
    return min(_DEVIATIONS * math.sqrt(variance), MOST_NOISE)


class Tracks:
    """Those of one host's parts. A GPU's go by its UUID, and the others by their ids."""

    def __init__(self, saved: Collection[list[Any]] = ()) -> None:
        self._all: dict[Alike, dict[str, Track]] = {
            Alike(*alike): dict(zip(names, _SAVED.iter_unpack(base64.b64decode(numbers))))
            for alike, names, numbers in saved
        }

    def saved(self) -> list[list[Any]]:
        return [
            [alike, list(own), base64.b64encode(b"".join(itertools.starmap(_SAVED.pack, own.values()))).decode()]
            for alike, own in self._all.items()
            if own
        ]

    def take_out(self, name: str) -> Tracks:
        taken = Tracks()
        taken._all = {alike: {name: own.pop(name)} for alike, own in self._all.items() if name in own}
        return taken

    def put_in(self, others: Tracks) -> None:
        for alike, own in others._all.items():
            self._all.setdefault(alike, {}).update(own)

    def forget_before(self, at: str) -> None:
        since = unix_time(at)
        self._all = {
            alike: {name: own[name] for name in own if own[name][_BEGAN] >= since} for alike, own in self._all.items()
        }

    def _nearest(self, alike: Alike, name: str) -> Alike | str:
        """The other conditions under which the part has a track, or why there are none that will do."""
        own = [
            each
            for each, tracks in self._all.items()
            if name in tracks and (each.kind, each.metric) == (alike.kind, alike.metric)
        ]
        same_sort = sorted(
            (each for each in own if each.sort == alike.sort), key=lambda each: each.method != alike.method
        )
        return same_sort[0] if same_sort else OTHER_OPTIONS if own else NO_EARLIER

    def _paired(
        self, alike: Alike, samples: list[Sample]
    ) -> Iterator[tuple[Sample, str, Alike | str, Track | None, float]]:
        """Each value with its part's name, its track's conditions, its track, and the variance to go by."""
        own = self._all.get(alike, {})
        # The parts of one host share its noise, and together know it much sooner.
        pooled = sum(track[_VARIANCE] for track in own.values()) / len(own) if own else 0
        by_uuid = alike.kind == "gpu"
        for sample in samples:
            name = (by_uuid and sample.lasting_id) or sample.id or ""
            if track := own.get(name):
                yield sample, name, alike, track, track[_VARIANCE] if track[_VARIANCE] > pooled else pooled
            elif isinstance(other := self._nearest(alike, name), str):
                yield sample, name, other, None, 0
            else:
                track = self._all[other][name]
                yield sample, name, other, track, track[_VARIANCE] if other.method == alike.method else _ACROSS_METHODS

    def compare(self, samples: Samples) -> Comparison:
        reasons, losses = Counter[str](), list[Loss]()
        for alike, own in samples.alike.items():
            sign = 1 if METRICS[alike.kind, alike.metric].better == "higher" else -1
            for sample, _, then, track, variance in self._paired(alike, own):
                if not track or isinstance(then, str):
                    reasons[str(then)] += 1
                elif (loss := sign * (track[_USUAL] - sample.value)) > 0 and loss > (
                    noise := _noise(variance) * track[_USUAL]
                ):
                    usual = round(track[_USUAL], 3)  # It was saved with fewer digits.
                    if usual != sample.value:
                        losses.append(Loss(sample=list(sample), before=usual, noise=noise, platform=then.platform))
        return comparison_of(samples, reasons, losses)

    def learn(
        self,
        samples: Samples,
        at: str,
        guest: bool,
        percent_of: Callable[[str], float],
        scatter: Mapping[GroupKey, float],
    ) -> None:
        """`percent_of` gives regression_percent by model. `scatter` is that of twins, as a share of their median."""
        now = unix_time(at)
        for alike, own in samples.alike.items():
            metric, tracks = METRICS[alike.kind, alike.metric], self._all.setdefault(alike, {})
            sign = 1 if metric.better == "higher" else -1
            least = max(percent_of(alike.model), metric.noise_percent) / 100
            for sample, name, then, track, variance in self._paired(alike, own):
                value = sample.value
                if track and not isinstance(then, str):
                    margin, gain = least * track[_USUAL], sign * (value - track[_USUAL])
                    if not -margin <= gain <= margin:
                        margin = max(margin, _noise(variance) * track[_USUAL])
                    if gain < -margin:  # A loss never becomes usual.
                        if then.method == alike.method:
                            self._all[then][name] = (*track[:3], value, track[_BEGAN])
                        continue
                    if then.method == alike.method:
                        if then is not alike:
                            del self._all[then][name]
                        tracks[name] = _followed(track, value, sign, margin)
                        continue
                if value > 0:
                    first = max(scatter.get(alike.group, 0), guest * metric.guest_noise_percent / 100)
                    tracks[name] = value, min(first, _MOST_AT_FIRST) ** 2, 1, value, now


def _followed(track: Track, value: float, sign: int, margin: float) -> Track:
    """For a value that is no loss."""
    usual, variance, count, last, began = track
    if (step := abs(value - last) / usual) < MOST_NOISE:
        step = step if step < _LARGEST_STEP else _LARGEST_STEP
        variance += (step * step / 2 - variance) / (count + 1 if count < _STEPS_REMEMBERED else _STEPS_REMEMBERED)
    if sign * (value - usual) <= margin:
        usual += (value - usual) / (count + 1) if count < _FIRST_RUNS else 0
    elif sign * (last - usual) > margin and value > 0 < last:  # Clearly better twice, so it is no fluke.
        usual = min(value, last) if sign > 0 else max(value, last)
    return usual, variance, count + 1, value, began
