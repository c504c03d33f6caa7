"""The rates and latencies of copies between the host and one GPU."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.units import KIB, MIB
from ..._hardware.cuda.device import Cuda
from .record import PcieMeasurements
from .shuttle import Run, Shuttle

_LATENCY = Run(64 * KIB, copies=100)
_BYTES_PER_SAMPLE, _MOST_COPIES_PER_SAMPLE = 64 * MIB, 16  # Small copies are timed in runs, to hide the events' cost.
_WARM_UP_S, _MEASURE_S = 0.04, 0.4
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 80
_STEADY_SAMPLES, _STEADY_PERCENT = 12, 0.5  # The rate is steady once its median's standard error is this small.
_FILLERS_PER_RUN = 8


class OneWay(NamedTuple):
    gbs: float
    spread_percent: float
    bulk_us: float
    latency_us: float


class _Trip(NamedTuple):
    down_s: float
    up_s: float


def _bulk_run(size_bytes: int) -> Run:
    return Run(size_bytes, min(max(_BYTES_PER_SAMPLE // size_bytes, 1), _MOST_COPIES_PER_SAMPLE))


def buffer_bytes(size_bytes: int) -> int:
    """Of each of the two buffers on the host, and of the two on the GPU."""
    return max(_bulk_run(size_bytes).total_bytes, _LATENCY.total_bytes)


def _spread_percent(times: Sequence[float]) -> float:
    lower, median, upper = statistics.quantiles(times, n=4, method="inclusive")
    return (upper - lower) / median * 100


def _enough(trips: list[_Trip]) -> bool:
    if len(trips) < _FEWEST_SAMPLES:
        return False
    if len(trips) >= _MOST_SAMPLES or sum(map(sum, trips)) >= _MEASURE_S:
        return True
    error_percent = max(map(_spread_percent, zip(*trips))) / math.sqrt(len(trips))
    return len(trips) >= _STEADY_SAMPLES and error_percent <= _STEADY_PERCENT


class Copier:
    def __init__(self, cuda: Cuda, size_bytes: int, pinned: bool) -> None:
        self._bulk = _bulk_run(size_bytes)
        self.shuttle = Shuttle(cuda, buffer_bytes(size_bytes), pinned)

    def _gbs(self, seconds: float) -> float:
        return round(self._bulk.total_bytes / seconds / 1e9, 2)

    def _round_trip(self, run: Run) -> _Trip:
        return _Trip(self.shuttle.down(run), self.shuttle.up(run))

    def _one_way(self, times: list[float], latency_s: float) -> OneWay:
        median = statistics.median(times)
        return OneWay(
            gbs=self._gbs(median),
            spread_percent=round(_spread_percent(times), 2),
            bulk_us=round(median / self._bulk.copies * 1e6, 1),
            latency_us=round(latency_s / _LATENCY.copies * 1e6, 2),
        )

    def each_way(self) -> tuple[OneWay, OneWay]:
        """To the GPU and from it, one at a time."""
        self.sustain(_WARM_UP_S)
        trips: list[_Trip] = []
        while not _enough(trips):
            trips.append(self._round_trip(self._bulk))
        latency = self._round_trip(_LATENCY)
        return (
            self._one_way([trip.up_s for trip in trips], latency.up_s),
            self._one_way([trip.down_s for trip in trips], latency.down_s),
        )

    def both_ways(self) -> PcieMeasurements:
        self.shuttle.down(self._bulk)
        rounds = [self.shuttle.up_and_down(self._bulk) for _ in range(3)]
        self.shuttle.up(self._bulk)
        return {
            "bidirectional_h2d_gbs": self._gbs(statistics.median(up for up, _down in rounds)),
            "bidirectional_d2h_gbs": self._gbs(statistics.median(down for _up, down in rounds)),
            # Not the sum of the two, because the slower direction has the link to itself once the faster has ended.
            "bidirectional_gbs": self._gbs(statistics.median(map(max, rounds)) / 2),
        }

    def sustain(self, seconds: float) -> tuple[float, float]:
        """Keep the link busy for this long, with one round trip at least. Gives the GB/s to the GPU and from it.

        GPUs that share an uplink compete only while they copy the same way. So a trip starts on a tick of the clock
        that all workers share, and short copies fill the time until then. Ticks are a power of two seconds apart,
        which makes those of a slow GPU fall on those of a fast one.
        """
        filler = Run(self._bulk.total_bytes // _FILLERS_PER_RUN)
        trips: list[_Trip] = []
        deadline = time.monotonic() + seconds
        while (started := time.monotonic()) < deadline or not trips:
            trips.append(self._round_trip(self._bulk))
            now = time.monotonic()
            tick_s = 2.0 ** math.ceil(math.log2(now - started))
            while time.monotonic() < min(math.ceil(now / tick_s) * tick_s, deadline):
                self.shuttle.up(filler)
        down_s, up_s = map(statistics.fmean, zip(*trips))
        return self._gbs(up_s), self._gbs(down_s)
