"""Tests the memory that the matrices leave free, a little at a time, while the GPU is hot."""

from __future__ import annotations

import itertools
from random import Random
from typing import Any

from .._core.task import LoadRequest
from .._core.units import GIB
from .._hardware.compute import Compute
from .._patterns.cuda_backend import CudaBackend
from .._patterns.region import Pass, Region, noise, room_bytes
from .record import HotMemoryResult, HotWordError

# How many chunks of memory are checked after each batch of matrix products. That takes only about 5% of the time, so
# the GPU stays at its power limit.
_CHUNKS_AT_A_TIME = 2
_LEFT_FOR_CUBLAS = GIB  # cuBLAS loads each kernel on first use, so it needs free memory during the test.
_MOST_WHEN_SHARED = GIB  # On a GPU that another process uses, test only this much memory.


def free_memory(compute: Compute, request: LoadRequest[Any], shared: bool) -> Region:
    """Allocate the memory to test. Call this after everything else has been allocated."""
    backend = CudaBackend(compute)
    room = room_bytes(backend, _LEFT_FOR_CUBLAS, request.host_root, request.worker_count)
    return Region(backend, min(room, _MOST_WHEN_SHARED) if shared or request.shares_its_memory else room)


class HotMemory:
    def __init__(self, region: Region, seed: int) -> None:
        self._region, self._rng = region, Random(f"{seed}/memory")
        self._patterns = [noise(self._rng)] * len(region.chunks)  # the pattern that each chunk should hold
        self._turns = itertools.count()
        self._checked_bytes = self._bit_errors = 0
        self._first_error: HotWordError | None = None
        region.sweep(Pass("fill", new=self._patterns[0]))
        self._self_check = self._passes_self_check()

    def _passes_self_check(self) -> bool:
        """Flip one bit on purpose, and return whether the check counts more errors than without the flip."""
        region, counts = self._region, []
        for _ in range(2):  # The second flip restores the bit.
            region.flip(region.size_bytes - 1, 0)
            region.sweep(Pass("check", self._patterns[-1]), region.chunks[-1:])
            counts.append(region.collect().bits)
        return counts[0] > counts[1]

    def run(self, everything: bool = False) -> bool:
        """Check and rewrite the next few chunks, or all chunks. Return False if a bit was wrong.

        A chunk gets the complement of its data and new random data in turn, so that every bit changes.
        """
        chunks = self._region.chunks
        for turn in itertools.islice(self._turns, len(chunks) if everything else _CHUNKS_AT_A_TIME):
            pass_number, index = divmod(turn, len(chunks))
            old = self._patterns[index]
            self._patterns[index] = noise(self._rng) if pass_number % 2 else ~old
            self._region.sweep(Pass("rewrite", old, self._patterns[index]), [chunks[index]])
            self._checked_bytes += chunks[index].size_bytes
        tally = self._region.collect()
        self._bit_errors += tally.bits
        if tally.samples and not self._first_error:
            offset, expected, actual = tally.samples[0]
            self._first_error = {"offset": offset, "expected": expected, "actual": actual}
        return not tally.bits

    def result(self) -> HotMemoryResult:
        return {
            "tested_bytes": self._region.size_bytes,
            "passes": round(self._checked_bytes / self._region.size_bytes, 1),
            "bit_errors": self._bit_errors,
            "first_error": self._first_error,
            "self_check": self._self_check,
        }
