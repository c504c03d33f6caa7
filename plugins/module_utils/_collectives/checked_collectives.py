"""Times collectives on one rank, and checks every element of each result on the GPU, outside the timed calls."""

from __future__ import annotations

import math
import statistics
import struct
import time
from collections.abc import Callable
from random import Random
from typing import TypedDict

from .._core.units import MIB
from .._hardware.compute import DEFAULT_STREAM, Compute
from .._hardware.nccl.library import Nccl
from .definitions import ELEMENT_BYTES, Collective, CollectiveShape

_BLOCK_THREADS = 256
_KERNEL_NAMES = ("contribute", "inspect", "spoil")
_KERNEL_SOURCE = r"""
typedef unsigned long long u64;
typedef unsigned int u32;
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u32 word(u64 seed, u64 rank, u64 element) {
    u64 x = seed + (rank << 40) + element;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return (u32)(x ^ (x >> 31));
}

/* A random whole number of `bits` bits, small enough for every partial sum to be exact as a float. */
__device__ int term(u64 seed, u64 rank, u64 element, u64 bits) {
    return (int)(word(seed, rank, element) >> (32 - bits));
}

/* Writes a rank's input. `bits` is 0 if the collective only moves data, and then all 32 bits are random.
   For a sum, each rank gives its own term minus the next rank's, and rank 0 adds one extra term. The sum is then
   that extra term, which is quick to check, and it is wrong if any rank's input is left out. */
extern "C" __global__ void contribute(u32 *data, u64 count, u64 seed, u64 rank, u64 ranks, u64 bits) {
    if (THREAD >= count) return;
    if (!bits) {
        data[THREAD] = word(seed, rank, THREAD);
        return;
    }
    int value = term(seed, rank, THREAD, bits) - term(seed, (rank + 1) % ranks, THREAD, bits);
    data[THREAD] = __float_as_uint((float)(rank ? value : value + term(seed, ranks, THREAD, bits)));
}

/* Checks a rank's output, which holds either sums, or `part` elements from each rank in turn. `first` is the index in
   the inputs at which those elements begin. Adds the wrong elements to tally[0], and counts the launch in tally[1].
   It then makes every element wrong, so that the next collective cannot pass unless it really writes. */
extern "C" __global__ void inspect(u32 *data, u64 count, u64 seed, u64 ranks, u64 bits, u64 first, u64 part,
                                   u64 *tally) {
    if (THREAD >= count) return;
    u32 expected = bits ? __float_as_uint((float)term(seed, ranks, first + THREAD, bits))
                        : word(seed, (u32)THREAD / (u32)part, first + (u32)THREAD % (u32)part);
    if (data[THREAD] != expected) atomicAdd(tally, 1ull);
    if (THREAD == 0) atomicAdd(tally + 1, 1ull);
    data[THREAD] = ~expected;
}

/* Flips one bit, to prove that `inspect` notices a wrong element. */
extern "C" __global__ void spoil(u32 *element) {
    *element ^= 1u;
}
"""

_TALLY, _FLOAT = struct.Struct("<QQ"), struct.Struct("<f")
_EXACT_FLOAT_BITS = 24  # A 32-bit float holds whole numbers of this many bits exactly.
_POLL_S = 0.0005
_SMALL_CALLS = 32  # Latency is the mean time of this many calls at the smallest size.
_PILOT_BYTES = 16 * MIB  # A trial call of this size is timed first, to choose the size of the measured calls.
# On a slow link, the array is shrunk until one call fits in this time. That is still long enough to reach the link's
# full rate.
_LONGEST_CALL_S = 0.25

_Timer = Callable[[], float]  # returns the seconds that the GPU took


class CollectiveResult(TypedDict):
    """One rank's result for one collective."""

    size_bytes: int
    gbs: float  # bus bandwidth
    latency_us: float
    wrong_elements: int
    # True if every verification ran, and an element that was corrupted on purpose was found to be wrong.
    self_check: bool


class CheckedCollectives:
    """One rank's buffers and collectives. All ranks of a team must make the same calls in the same order."""

    def __init__(
        self, compute: Compute, rank: int, ranks: int, size_bytes: int, seed: int, stream: int = DEFAULT_STREAM
    ) -> None:
        """Allocate the buffers and compile the kernels. This does not wait for any other rank."""
        self._compute, self._stream = compute, stream
        self._rank, self._ranks, self._seed = rank, ranks, seed
        self._kernels = compute.kernels(_KERNEL_SOURCE, _KERNEL_NAMES)
        self._size_bytes = CollectiveShape.of_size("all_reduce", ranks, size_bytes).size_bytes
        small_bytes = CollectiveShape.of_size("all_reduce", ranks, 0).size_bytes
        self._input = compute.allocate(self._size_bytes)
        self._output = compute.allocate(self._size_bytes)
        self._small_input = compute.allocate(small_bytes)
        self._small_outputs = compute.allocate(_SMALL_CALLS * small_bytes)
        self._tally = compute.allocate(_TALLY.size)
        self._scalar = compute.allocate(_FLOAT.size)
        self._inspections = self.sent_bytes = 0
        self._spoiled_and_noticed = 0
        compute.zero(self._tally, _TALLY.size)
        compute.synchronize()  # Another stream would not wait for that.

    def connect(self, nccl: Nccl, unique_id: bytes) -> None:
        self._communicator = nccl.connect(unique_id, self._rank, self._ranks, self._stream)

    def measure(self, collective: Collective, repeats: int) -> CollectiveResult:
        small = CollectiveShape.of_size(collective, self._ranks, 0)
        pilot = CollectiveShape.of_size(collective, self._ranks, min(self._size_bytes, _PILOT_BYTES))
        # Use new test data, so that the output left by an earlier collective cannot look correct.
        self._seed += 1 << 56
        wrong_before, _ = self.read_tally()
        self._write_input(small, self._small_input)
        noticed_spoiled = self.passes_self_check(pilot)  # The first call makes NCCL's connections, so it is not timed.
        pilot_timer = self._start_checked_call(pilot)
        self._wait()

        large = CollectiveShape.of_size(collective, self._ranks, self._size_for_timing(pilot, pilot_timer()))
        self._write_input(large, self._input)
        # At another size NCCL may choose another algorithm, which must first make connections of its own.
        warm_up_timers = [self._start_small_calls(small), self._start_checked_call(large)]
        timers = [self._start_checked_call(large) for _ in range(repeats)]
        # The small calls are queued while the GPU is still busy with the large ones. They then run back to back, so
        # Python's overhead is not counted as latency.
        small_timer = self._start_small_calls(small)
        wrong_after, all_inspected = self.read_tally()
        for timer in warm_up_timers:
            timer()
        return {
            "size_bytes": large.size_bytes,
            "gbs": large.bus_bytes / statistics.median(timer() for timer in timers) / 1e9,
            "latency_us": small_timer() / _SMALL_CALLS * 1e6,
            "wrong_elements": wrong_after - wrong_before,
            "self_check": noticed_spoiled and all_inspected,
        }

    def full_shape(self, collective: Collective) -> CollectiveShape:
        return CollectiveShape.of_size(collective, self._ranks, self._size_bytes)

    def passes_self_check(self, shape: CollectiveShape) -> bool:
        """Make one call, spoil an element of its output on purpose, and return whether the check notices."""
        wrong_before, _ = self.read_tally()
        self._write_input(shape, self._input)
        self._call(shape, self._input, self._output)
        self._launch("spoil", 1, self._output + (shape.output_elements - 1) * ELEMENT_BYTES)
        self._inspect(shape, self._output)
        noticed = self.read_tally()[0] > wrong_before
        self._spoiled_and_noticed += noticed
        return noticed

    def repeat(self, shape: CollectiveShape, repeats: int) -> None:
        """Make checked calls on new data, without timing them, and wait for them to end."""
        self._seed = Random(self._seed).getrandbits(62)
        self._write_input(shape, self._input)
        for _ in range(repeats):
            self._call(shape, self._input, self._output)
            self._inspect(shape, self._output)
        self._wait()

    def wait_for_other_ranks(self, limit_s: float) -> None:
        """Call this before exiting: a rank's last collective can end while its data is still on the way to others."""
        self._start_max_over_ranks(0)
        self._wait(limit_s)

    def _launch(self, kernel: str, threads: int, *arguments: int) -> None:
        block_threads = min(threads, _BLOCK_THREADS)
        self._kernels[kernel].launch(math.ceil(threads / block_threads), block_threads, arguments, stream=self._stream)

    def _term_bits(self, shape: CollectiveShape) -> int:
        """Return how many bits each term of a sum may have for the sum to be exact, or 0 if nothing is summed."""
        return _EXACT_FLOAT_BITS - self._ranks.bit_length() if shape.is_a_sum else 0

    def _write_input(self, shape: CollectiveShape, address: int) -> None:
        count = shape.input_elements
        self._launch("contribute", count, address, count, self._seed, self._rank, self._ranks, self._term_bits(shape))

    def _inspect(self, shape: CollectiveShape, address: int) -> None:
        count = shape.output_elements
        layout = self._ranks, self._term_bits(shape), shape.first_element(self._rank), shape.part_elements
        self._launch("inspect", count, address, count, self._seed, *layout, self._tally)
        self._inspections += 1

    def _call(self, shape: CollectiveShape, source: int, target: int) -> None:
        if shape.collective == "all_reduce":
            self._communicator.all_reduce_sum(source, target, shape.total_elements)
        elif shape.collective == "reduce_scatter":
            self._communicator.reduce_scatter_sum(source, target, shape.part_elements)
        elif shape.collective == "all_gather":
            self._communicator.all_gather(source, target, shape.part_elements)
        else:
            self._communicator.all_to_all(source, target, shape.part_elements)
        self.sent_bytes += shape.bus_bytes

    def _start_checked_call(self, shape: CollectiveShape) -> _Timer:
        timer = self._compute.start_timer(lambda: self._call(shape, self._input, self._output), self._stream)
        self._inspect(shape, self._output)
        return timer

    def _start_small_calls(self, shape: CollectiveShape) -> _Timer:
        """Queue the calls that measure latency. Each has an output of its own, so all can be checked afterwards."""
        outputs = [self._small_outputs + call * shape.size_bytes for call in range(_SMALL_CALLS)]

        def call_all() -> None:
            for output in outputs:
                self._call(shape, self._small_input, output)

        timer = self._compute.start_timer(call_all, self._stream)
        for output in outputs:
            self._inspect(shape, output)
        return timer

    def _wait(self, limit_s: float = math.inf) -> None:
        """Wait for the GPU's queued work. Poll meanwhile, because NCCL reports a dead rank only when it is asked."""
        has_ended, deadline = self._compute.mark_queue(self._stream), time.monotonic() + limit_s
        while not has_ended():
            self._communicator.raise_if_failed()
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_S)
        self._communicator.raise_if_failed()

    def read_tally(self) -> tuple[int, bool]:
        """Return the number of wrong elements so far, and whether every queued `inspect` kernel has run."""
        self._wait()
        wrong, inspections = _TALLY.unpack(self._compute.read(self._tally, _TALLY.size))
        return wrong - self._spoiled_and_noticed, inspections == self._inspections

    def _start_max_over_ranks(self, value: float) -> None:
        self._compute.write(self._scalar, _FLOAT.pack(value))
        self._communicator.all_reduce_max(self._scalar, self._scalar, 1)

    def _min_over_ranks(self, value: float) -> float:
        self._start_max_over_ranks(-value)
        self._wait()
        return -float(_FLOAT.unpack(self._compute.read(self._scalar, _FLOAT.size))[0])

    def _size_for_timing(self, pilot: CollectiveShape, own_pilot_s: float) -> int:
        """Return the size for the timed calls: the full size, halved until a call would not take too long."""
        # A rank's time includes its wait for ranks that started later, so use the shortest time of any rank.
        size_bytes, pilot_s = self._size_bytes, self._min_over_ranks(own_pilot_s)
        while size_bytes >= 2 * pilot.size_bytes and pilot_s * size_bytes / pilot.size_bytes > _LONGEST_CALL_S:
            size_bytes //= 2
        return size_bytes
