"""The kernels that write each rank's part of a collective, and check every element of its result.

Times collectives on one rank, and checks the result of each on the device, between the timed stretches.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import math
import statistics
import struct
import time
from collections.abc import Callable
from typing import Any, TypedDict

from .._core.units import MIB
from .._hardware.cuda.device import Cuda
from .definitions import ELEMENT_BYTES, Collective, CollectiveShape

GROUP_SIZE = 256
NAMES = ("contribute", "inspect", "spoil")

SOURCE = r"""
typedef unsigned long long u64;
typedef unsigned int u32;
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u32 word(u64 seed, u64 rank, u64 element) {
    u64 x = seed + (rank << 40) + element;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return (u32)(x ^ (x >> 31));
}

/* A whole number that is small enough for every partial sum of a float to be exact. */
__device__ int term(u64 seed, u64 rank, u64 element, u64 bits) {
    return (int)(word(seed, rank, element) >> (32 - bits));
}

/* With no bits the data is only moved, so all 32 may vary. Otherwise it is summed. Each rank then gives its own term
   less the next rank's, so the sum is known without visiting every rank, and no rank's part can be left out. */
extern "C" __global__ void contribute(u32 *data, u64 count, u64 seed, u64 rank, u64 ranks, u64 bits) {
    if (THREAD >= count) return;
    if (!bits) {
        data[THREAD] = word(seed, rank, THREAD);
        return;
    }
    int value = term(seed, rank, THREAD, bits) - term(seed, (rank + 1) % ranks, THREAD, bits);
    data[THREAD] = __float_as_uint((float)(rank ? value : value + term(seed, ranks, THREAD, bits)));
}

/* The result holds a part of the sum, or a part from each rank in turn; `first` is where that part began.
   Adds the wrong elements to tally[0] and this launch to tally[1].
   It leaves every element wrong, so that the next collective cannot pass unless it really writes. */
extern "C" __global__ void inspect(u32 *data, u64 count, u64 seed, u64 ranks, u64 bits, u64 first, u64 part,
                                   u64 *tally) {
    if (THREAD >= count) return;
    u32 expected = bits ? __float_as_uint((float)term(seed, ranks, first + THREAD, bits))
                        : word(seed, (u32)THREAD / (u32)part, first + (u32)THREAD % (u32)part);
    if (data[THREAD] != expected) atomicAdd(tally, 1ull);
    if (THREAD == 0) atomicAdd(tally + 1, 1ull);
    data[THREAD] = ~expected;
}

extern "C" __global__ void spoil(u32 *element) {
    *element ^= 1u;
}
"""


def bits_for_a_sum(ranks: int) -> int:
    """A float holds whole numbers of 24 bits."""
    return 24 - ranks.bit_length()


_TALLY, _FLOAT = struct.Struct("<QQ"), struct.Struct("<f")
_NOT_READY = 600
_POLL_S = 0.0005
_SMALL_CALLS = 32
_PILOT_BYTES = 16 * MIB
_LONGEST_CALL_S = 0.25  # A slower path has reached its plateau long before the full size.

_Timer = Callable[[], float]


class CollectiveResult(TypedDict):
    """One rank's result for one collective."""

    size_bytes: int
    gbs: float  # bus bandwidth
    latency_us: float
    wrong: int  # elements
    self_check: bool


class CheckedCollectives:
    """All ranks must make the same calls in the same order."""

    def __init__(self, cuda: Cuda, nccl: Any, rank: int, ranks: int, size_bytes: int, seed: int) -> None:
        """It allocates and compiles, which needs no other rank."""
        self._cuda, self._runtime, self._nccl = cuda, cuda.runtime, nccl
        self._rank, self._ranks, self._seed = rank, ranks, seed
        self._kernels = cuda.kernels(SOURCE, NAMES)
        self._size_bytes = CollectiveShape.of_size("all_reduce", ranks, size_bytes).size_bytes
        small_bytes = CollectiveShape.of_size("all_reduce", ranks, 0).size_bytes
        self._given, self._received, self._small_given, self._small_received, self._tally, self._vote = map(
            self._runtime.malloc,
            (self._size_bytes, self._size_bytes, small_bytes, _SMALL_CALLS * small_bytes, _TALLY.size, _FLOAT.size),
        )
        self._inspections = self.sent_bytes = 0
        self._runtime.memset(self._tally, 0, _TALLY.size)

    def join(self, unique_id: object) -> None:
        self.communicator = self._nccl.NcclCommunicator(self._ranks, unique_id, self._rank)

    def _launch(self, name: str, threads: int, *arguments: int) -> None:
        group = min(threads, GROUP_SIZE)
        self._kernels[name]((-(-threads // group),), (group,), arguments)

    def _bits(self, shape: CollectiveShape) -> int:
        return bits_for_a_sum(self._ranks) if shape.sums else 0

    def _contribute(self, shape: CollectiveShape, given: int) -> None:
        self._launch(
            "contribute", shape.given, given, shape.given, self._seed, self._rank, self._ranks, self._bits(shape)
        )

    def _inspect(self, shape: CollectiveShape, received: int) -> None:
        layout = self._ranks, self._bits(shape), shape.first(self._rank), shape.part
        self._launch("inspect", shape.received, received, shape.received, self._seed, *layout, self._tally)
        self._inspections += 1

    def _call(self, shape: CollectiveShape, given: int, received: int) -> None:
        nccl, communicator, real = self._nccl, self.communicator, self._nccl.NCCL_FLOAT32
        if shape.collective == "all_reduce":
            communicator.allReduce(given, received, shape.whole, real, nccl.NCCL_SUM, 0)
        elif shape.collective == "reduce_scatter":
            communicator.reduceScatter(given, received, shape.part, real, nccl.NCCL_SUM, 0)
        elif shape.collective == "all_gather":
            communicator.allGather(given, received, shape.part, real, 0)
        else:
            nccl.groupStart()
            for peer in range(self._ranks):
                offset = peer * shape.part * ELEMENT_BYTES
                communicator.send(given + offset, shape.part, real, peer, 0)
                communicator.recv(received + offset, shape.part, real, peer, 0)
            nccl.groupEnd()
        self.sent_bytes += shape.bus_bytes

    def _start(self, shape: CollectiveShape) -> _Timer:
        return self._cuda.start_timer(lambda: self._call(shape, self._given, self._received))

    def _start_checked(self, shape: CollectiveShape) -> _Timer:
        timer = self._start(shape)
        self._inspect(shape, self._received)
        return timer

    def _wait(self, limit_s: float = math.inf) -> None:
        """It polls, because NCCL tells of a dead peer only when it is asked."""
        event, deadline = self._runtime.eventCreate(), time.monotonic() + limit_s
        self._runtime.eventRecord(event, 0)
        while self._runtime.eventQuery(event) == _NOT_READY:
            self.communicator.check_async_error()
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_S)
        self._runtime.eventSynchronize(event)  # It raises if the work ended in a fault.
        self._runtime.eventDestroy(event)
        self.communicator.check_async_error()

    def _wrong(self) -> tuple[int, bool]:
        """The wrong elements so far, and whether every inspection has run."""
        self._wait()
        wrong, inspections = _TALLY.unpack(self._cuda.read(self._tally, _TALLY.size))
        return wrong, inspections == self._inspections

    def _start_vote(self, value: float) -> None:
        self._cuda.write(self._vote, _FLOAT.pack(value))
        self.communicator.allReduce(self._vote, self._vote, 1, self._nccl.NCCL_FLOAT32, self._nccl.NCCL_MAX, 0)

    def _highest(self, value: float) -> float:
        """Of all ranks' values."""
        self._start_vote(value)
        self._wait()
        return float(_FLOAT.unpack(self._cuda.read(self._vote, _FLOAT.size))[0])

    def _fitting_size(self, pilot: CollectiveShape, seconds: float) -> int:
        """The rank that came last waited for no other, so the shortest time is the path's own."""
        size_bytes, pilot_s = self._size_bytes, -self._highest(-seconds)
        while size_bytes >= 2 * pilot.size_bytes and pilot_s * size_bytes / pilot.size_bytes > _LONGEST_CALL_S:
            size_bytes //= 2
        return size_bytes

    def _start_small_calls(self, shape: CollectiveShape) -> _Timer:
        places = [self._small_received + call * shape.size_bytes for call in range(_SMALL_CALLS)]

        def call_all() -> None:
            for place in places:
                self._call(shape, self._small_given, place)

        timer = self._cuda.start_timer(call_all)
        for place in places:
            self._inspect(shape, place)
        return timer

    def measure(self, collective: Collective, repeats: int) -> CollectiveResult:
        small, pilot = (
            CollectiveShape.of_size(collective, self._ranks, size) for size in (0, min(self._size_bytes, _PILOT_BYTES))
        )
        self._seed += 1 << 56  # What an earlier collective left behind must not pass for this one's.
        before, _ = self._wrong()
        self._contribute(small, self._small_given)
        self._contribute(pilot, self._given)
        self._call(pilot, self._given, self._received)  # The first call makes the connections.
        self._launch("spoil", 1, self._received + (pilot.received - 1) * ELEMENT_BYTES)
        self._inspect(pilot, self._received)
        noticed = self._wrong()[0] > before
        pilot_timer = self._start_checked(pilot)
        self._wait()

        large = CollectiveShape.of_size(collective, self._ranks, self._fitting_size(pilot, pilot_timer()))
        self._contribute(large, self._given)
        # Another size may take another algorithm, with connections of its own.
        warm_up = [self._start_small_calls(small), self._start_checked(large)]
        timers = [self._start_checked(large) for _ in range(repeats)]
        # The GPU is still busy while these are queued, so Python's own time is not in their latency.
        small_timer = self._start_small_calls(small)
        wrong, all_inspected = self._wrong()
        for timer in warm_up:
            timer()
        return {
            "size_bytes": large.size_bytes,
            "gbs": large.bus_bytes / statistics.median(timer() for timer in timers) / 1e9,
            "latency_us": small_timer() / _SMALL_CALLS * 1e6,
            "wrong": wrong - before - noticed,
            "self_check": noticed and all_inspected,
        }

    def take_leave(self, limit_s: float) -> None:
        """A rank's call can end while its data is still on the way, so it waits until the others have got this far."""
        self._start_vote(0)
        self._wait(limit_s)
