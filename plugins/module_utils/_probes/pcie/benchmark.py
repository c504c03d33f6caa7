"""Measures the rates and latencies of checked copies between the host and one GPU."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.units import KIB, MIB
from ..._hardware.compute import Copying
from ..._loads.copier import CopyBatch, VerifiedCopier
from .record import PcieMeasurements

_LATENCY = CopyBatch(64 * KIB, copies=100)
# Small copies are timed in batches, so that the timer's own overhead does not lower the rate.
_BYTES_PER_SAMPLE, _MAX_COPIES_PER_SAMPLE = 64 * MIB, 16
_WARM_UP_S, _MEASURE_S = 0.04, 0.4
_MIN_SAMPLES, _MAX_SAMPLES = 5, 80
# Sampling can stop after this many samples, if the median's standard error is at most this percentage.
_STEADY_SAMPLES, _STEADY_PERCENT = 12, 0.5
# The untimed copies with which `sustain` keeps the link busy are this many times smaller than a timed batch.
_FILLERS_PER_BATCH = 8


class OneWay(NamedTuple):
    """The measurements of one direction."""

    gbs: float
    spread_percent: float
    bulk_us: float
    latency_us: float


class _RoundTrip(NamedTuple):
    d2h_s: float
    h2d_s: float


def _bulk_batch(size_bytes: int) -> CopyBatch:
    return CopyBatch(size_bytes, min(max(_BYTES_PER_SAMPLE // size_bytes, 1), _MAX_COPIES_PER_SAMPLE))


def buffer_bytes(size_bytes: int) -> int:
    """Return the size of each buffer. The benchmark needs two buffers on the host, and two on the GPU."""
    return max(_bulk_batch(size_bytes).total_bytes, _LATENCY.total_bytes)


def _spread_percent(times: Sequence[float]) -> float:
    """Return the interquartile range as a percentage of the median."""
    lower, median, upper = statistics.quantiles(times, n=4, method="inclusive")
    return (upper - lower) / median * 100


def _has_enough_samples(trips: list[_RoundTrip]) -> bool:
    if len(trips) < _MIN_SAMPLES:
        return False
    if len(trips) >= _MAX_SAMPLES or sum(map(sum, trips)) >= _MEASURE_S:
        return True
    error_percent = max(map(_spread_percent, zip(*trips))) / math.sqrt(len(trips))
    return len(trips) >= _STEADY_SAMPLES and error_percent <= _STEADY_PERCENT


class CopyBenchmark:
    def __init__(self, compute: Copying, size_bytes: int, pinned: bool) -> None:
        self._bulk = _bulk_batch(size_bytes)
        self.copier = VerifiedCopier(compute, buffer_bytes(size_bytes), pinned)

    def _gbs(self, seconds: float) -> float:
        return round(self._bulk.total_bytes / seconds / 1e9, 2)

    def _round_trip(self, batch: CopyBatch) -> _RoundTrip:
        return _RoundTrip(self.copier.to_host(batch), self.copier.to_gpu(batch))

    def _one_way(self, times: list[float], latency_s: float) -> OneWay:
        median = statistics.median(times)
        return OneWay(
            gbs=self._gbs(median),
            spread_percent=round(_spread_percent(times), 2),
            bulk_us=round(median / self._bulk.copies * 1e6, 1),
            latency_us=round(latency_s / _LATENCY.copies * 1e6, 2),
        )

    def each_way(self) -> tuple[OneWay, OneWay]:
        """Measure one direction at a time. Return the results to the GPU, and the results to the host."""
        self.sustain(_WARM_UP_S)
        trips: list[_RoundTrip] = []
        while not _has_enough_samples(trips):
            trips.append(self._round_trip(self._bulk))
        latency = self._round_trip(_LATENCY)
        return (
            self._one_way([trip.h2d_s for trip in trips], latency.h2d_s),
            self._one_way([trip.d2h_s for trip in trips], latency.d2h_s),
        )

    def both_ways(self) -> PcieMeasurements:
        self.copier.to_host(self._bulk)
        rounds = [self.copier.both_ways(self._bulk) for _ in range(3)]
        self.copier.to_gpu(self._bulk)
        return {
            "bidirectional_h2d_gbs": self._gbs(statistics.median(h2d_s for h2d_s, _d2h_s in rounds)),
            "bidirectional_d2h_gbs": self._gbs(statistics.median(d2h_s for _h2d_s, d2h_s in rounds)),
            # The total rate goes by the slower copy's time. The sum of both rates would be too high, because the slower
            # copy has the link to itself once the faster one ends.
            "bidirectional_gbs": self._gbs(statistics.median(map(max, rounds)) / 2),
        }

    def sustain(self, seconds: float) -> tuple[float, float]:
        """Keep the link busy this long, for at least one round trip. Return the GB/s to the GPU and to the host.

        GPUs that share a PCIe uplink compete only while they copy in the same direction, so their workers must keep in
        step. Each starts its round trips on a tick of the host's clock, such as every 1/64 s, and fills the waits with
        short copies. Ticks are a power of two seconds apart, so each tick of a slow GPU is also a tick of a fast one.
        """
        filler = CopyBatch(self._bulk.total_bytes // _FILLERS_PER_BATCH)
        trips: list[_RoundTrip] = []
        deadline = time.monotonic() + seconds
        while (started := time.monotonic()) < deadline or not trips:
            trips.append(self._round_trip(self._bulk))
            now = time.monotonic()
            period_s = 2.0 ** math.ceil(math.log2(now - started))
            while time.monotonic() < min(math.ceil(now / period_s) * period_s, deadline):
                self.copier.to_gpu(filler)
        d2h_s, h2d_s = map(statistics.fmean, zip(*trips))
        return self._gbs(h2d_s), self._gbs(d2h_s)
