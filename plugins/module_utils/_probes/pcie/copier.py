"""The rates and latencies of copies between the host and one GPU.

Moves data between one GPU and the host so that no copy goes unchecked.

A CPU cannot compare data as fast as a link delivers it, so the GPU does all the checking. It writes a fresh pattern,
which goes down to the host and up again, and then counts the wrong bytes. A copy that was corrupt or never happened
shows in that count, whichever way it went. The kernels run between the copies, and are not timed.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import random
import statistics
import struct
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._core.units import KIB, MIB
from ..._hardware import copy_kernels as kernels
from ..._hardware.compute import Compute
from .record import DIRECTIONS, Direction, PcieMeasurements

_CPU_PERIOD = 1021  # A prime, so that data which lands at a wrong, aligned offset does not match.
_TILE_PERIODS = 128
_TALLY = struct.Struct("<QQ")


class CopyBatch(NamedTuple):
    """Copies that are timed as one. They lie side by side in a buffer, so that none overwrites another."""

    size_bytes: int
    copies: int = 1

    @property
    def total_bytes(self) -> int:
        return self.size_bytes * self.copies


class _Cargo(NamedTuple):
    """A host buffer, and the pattern that it should hold."""

    address: int
    seed: int
    period: int = kernels.NEVER_REPEATS


class VerifiedCopier:
    """What `down` brings to the host must go `up` before the next `down`, because that is what checks it."""

    def __init__(self, compute: Compute, capacity_bytes: int, pinned: bool) -> None:
        self._compute = compute
        self._kernels = compute.kernels(kernels.SOURCE, kernels.NAMES)
        self._pageable: list[mmap.mmap] = []
        self._on_host, self._spare = (_Cargo(self._host_buffer(capacity_bytes, pinned), 0) for _ in range(2))
        whole_words = capacity_bytes + -capacity_bytes % kernels.WORD_BYTES
        self._outgoing, self._incoming = compute.allocate(whole_words), compute.allocate(whole_words)
        self._tally = compute.allocate(_TALLY.size)
        compute.zero(self._tally, _TALLY.size)
        self._streams = {name: compute.new_stream() for name in DIRECTIONS}
        self._checks = self._wrong_bytes = self._misread_bytes = 0

    def _host_buffer(self, size_bytes: int, pinned: bool) -> int:
        if pinned:
            return self._compute.allocate_pinned(size_bytes)
        self._pageable.append(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
        return ctypes.addressof(ctypes.c_char.from_buffer(self._pageable[-1]))

    def _launch(self, name: str, buffer: int, run: CopyBatch, cargo: _Cargo, *more: int) -> None:
        arguments = (buffer, run.total_bytes, cargo.seed, cargo.period, *more)
        self._kernels[name].launch(kernels.groups_for(run.total_bytes), kernels.GROUP_SIZE, arguments)
        self._compute.synchronize()  # The copies' streams do not wait for kernels by themselves.

    def _start(self, direction: Direction, run: CopyBatch, cargo: _Cargo) -> Callable[[], float]:
        stream = self._streams[direction]
        to, source = (self._incoming, cargo.address) if direction == "h2d" else (cargo.address, self._outgoing)

        def queue() -> None:
            for offset in range(0, run.total_bytes, run.size_bytes):
                self._compute.queue_copy(direction, to + offset, source + offset, run.size_bytes, stream)

        return self._compute.start_timer(queue, stream)

    def _stamp(self, run: CopyBatch) -> _Cargo:
        cargo = _Cargo(self._spare.address, random.getrandbits(kernels.SEED_BITS))
        self._launch("stamp", self._outgoing, run, cargo)
        return cargo

    def _verify(self, run: CopyBatch) -> None:
        self._launch("verify", self._incoming, run, self._on_host, self._tally)
        self._checks += 1

    def _arrived(self, cargo: _Cargo) -> None:
        self._on_host, self._spare = cargo, self._on_host

    def send_from_cpu(self, size_bytes: int) -> None:
        """Send up what the CPU wrote into each buffer. A fault that the way back undoes would hide in round trips."""
        for _ in range(2):
            cargo = _Cargo(self._spare.address, random.getrandbits(kernels.SEED_BITS), _CPU_PERIOD)
            tile = kernels.one_period(cargo.seed, cargo.period) * _TILE_PERIODS
            for offset in range(0, size_bytes, len(tile)):
                ctypes.memmove(cargo.address + offset, tile, min(len(tile), size_bytes - offset))
            self._arrived(cargo)
            self.up(CopyBatch(size_bytes))

    def down(self, run: CopyBatch) -> float:
        """Copy a fresh pattern to the host, and give the copies' seconds."""
        self._arrived(self._stamp(run))
        return self._start("d2h", run, self._on_host)()

    def up(self, run: CopyBatch) -> float:
        """Copy what last came down to the GPU, check it, and give the copies' seconds."""
        seconds = self._start("h2d", run, self._on_host)()
        self._verify(run)
        return seconds

    def up_and_down(self, run: CopyBatch) -> tuple[float, float]:
        """Both at the same time."""
        fresh = self._stamp(run)
        up, down = self._start("h2d", run, self._on_host), self._start("d2h", run, fresh)
        seconds = up(), down()
        self._verify(run)
        self._arrived(fresh)
        return seconds

    def corrupt_bytes(self) -> int:
        """Of all copies so far. The tally comes by a copy too, which is checked by the number of launches in it."""
        wrong, checks = _TALLY.unpack(self._compute.read(self._tally, _TALLY.size))
        self._misread_bytes += sum(map(bool, (checks ^ self._checks).to_bytes(kernels.WORD_BYTES, "little")))
        self._wrong_bytes = max(self._wrong_bytes, wrong)
        return self._wrong_bytes + self._misread_bytes


_LATENCY = CopyBatch(64 * KIB, copies=100)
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


def _bulk_run(size_bytes: int) -> CopyBatch:
    return CopyBatch(size_bytes, min(max(_BYTES_PER_SAMPLE // size_bytes, 1), _MOST_COPIES_PER_SAMPLE))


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


class CopyBenchmark:
    def __init__(self, compute: Compute, size_bytes: int, pinned: bool) -> None:
        self._bulk = _bulk_run(size_bytes)
        self.shuttle = VerifiedCopier(compute, buffer_bytes(size_bytes), pinned)

    def _gbs(self, seconds: float) -> float:
        return round(self._bulk.total_bytes / seconds / 1e9, 2)

    def _round_trip(self, run: CopyBatch) -> _Trip:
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
        filler = CopyBatch(self._bulk.total_bytes // _FILLERS_PER_RUN)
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
