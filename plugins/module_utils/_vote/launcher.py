"""Launches the vote's kernels with one block on each SM, and reads back every block's results."""

from __future__ import annotations

import itertools
import struct
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import NamedTuple

from .._hardware.compute import Compute
from . import caches, kernels
from .numbers import REGIMES
from .record import L1_CACHE, L2_CACHE
from .units import units_of

MAX_LAUNCHES = 1024  # The results buffer has room for this many launches.
# The table of operand masks: each entry has a `keep` and a `force` word for each of a, b and c.
_REGIME_TABLE = struct.Struct(f"<{6 * REGIMES}Q")
_ALL_BITS = -1  # As an unsigned 64-bit kernel argument, -1 has every bit set.


def as_argument(bits: int) -> int:
    """Return a 64-bit mask as a signed integer, because CuPy passes kernel arguments as signed."""
    return bits - (bits >> 63 << 64)


class InjectedFault(NamedTuple):
    """A fault to plant in one thread of one SM. By default there is no fault.

    A *site* is one operand or result within a step. The value at each chosen site becomes (value & keep) ^ flip.
    """

    sm: int = kernels.NO_SM
    thread: int = 0
    step: int = 0
    sites: int = 0  # a mask of the operands and results to corrupt: bit 0 is the step's first value
    keep: int = _ALL_BITS
    flip: int = 0


class VoteLaunch(NamedTuple):
    """The arguments of one kernel launch, which runs one unit (kind of work) on every SM."""

    unit: str
    seed: int
    first_regime: int
    steps: int
    counted_threads: int = kernels.THREADS  # how many of a block's threads contribute to its checksum
    fault: InjectedFault = InjectedFault()


class BlockResults(NamedTuple):
    """The results of one launch. Each list has one item for each block."""

    signatures: list[int]
    sms: list[int]
    nanoseconds: list[int]
    sites: list[int]  # how many operands and results one step adds to the checksum
    l2_errors: list[int]  # how many wrong words the block read from the L2 cache

    def _all_equal(self, signature: int) -> bool:
        return self.signatures.count(signature) == len(self.signatures)

    def majority(self) -> int | None:
        """Return the checksum that more than half of the SMs gave, or None if there is no such checksum."""
        if self._all_equal(self.signatures[0]):
            return self.signatures[0]
        signature, count = Counter(self.signatures).most_common(1)[0]
        return signature if 2 * count > len(self.signatures) else None

    def outvoted_sms(self, majority: int | None) -> set[int]:
        if majority is None or self._all_equal(majority):
            return set()
        return {sm for sm, signature in zip(self.sms, self.signatures) if signature != majority}

    def readers_of_l2_errors(self) -> set[int]:
        return set(itertools.compress(self.sms, self.l2_errors))

    def sms_that_show_a_fault(self, unit: str) -> set[int]:
        """Return the SMs in whose results a fault of this unit shows."""
        return self.readers_of_l2_errors() if unit == L2_CACHE else self.outvoted_sms(self.majority())


class VoteLauncher:
    """Compiles and launches the vote's kernels: one for each wanted unit (kind of work) that this GPU supports."""

    def __init__(self, compute: Compute, wanted: Collection[str], seed: int) -> None:
        self._compute, self.seed, self.sm_count = compute, seed, compute.sm_count
        self.units = {name: unit for name, unit in units_of(compute.compile_target).items() if name in wanted}
        # Each block takes all the shared memory that it may have, so that two blocks cannot run on one SM at once.
        self.shared_bytes = compute.max_shared_bytes
        sources = [unit.source for unit in self.units.values()]
        self._kernels = dict(zip(self.units, compute.kernel_from_each(sources, kernels.NAME)))
        self.regimes = {name: unit.regimes(Random(f"{seed}/{name}")) for name, unit in self.units.items()}
        self._bytes_per_launch = 8 * len(kernels.COLUMNS) * self.sm_count
        self.slice_bytes = {
            L1_CACHE: caches.l1_slice_bytes(self.shared_bytes),
            L2_CACHE: caches.l2_slice_bytes(compute.cache_bytes, self.sm_count),
        }
        self._slice_count = caches.SLICES_PER_SM * self.sm_count
        # One allocation holds the caches' slices, the results of all launches, and each kernel's operand masks.
        slices_bytes = self._slice_count * max((self.slice_bytes.get(name, 0) for name in self.units), default=0)
        results_bytes = MAX_LAUNCHES * self._bytes_per_launch
        self._slices = compute.allocate(slices_bytes + results_bytes + len(self.units) * _REGIME_TABLE.size)
        self._results = self._slices + slices_bytes
        self._tables: dict[str, int] = {}
        for index, (name, regimes) in enumerate(self.regimes.items()):
            if name == L1_CACHE:
                self._kernels[name].prefer_l1_cache()
            else:
                self._kernels[name].allow_shared_memory(self.shared_bytes)
            self._tables[name] = self._results + results_bytes + index * _REGIME_TABLE.size
            words = [word for regime in regimes for mask in regime for word in mask]
            compute.write(self._tables[name], _REGIME_TABLE.pack(*words))
        self.seconds = 0.0  # the GPU's time for all launches so far

    def start(self, launches: Sequence[VoteLaunch]) -> Callable[[], list[BlockResults]]:
        """Queue up to MAX_LAUNCHES launches, and return a function that waits for their results.

        Call that function before the next `start`, which reuses the results buffer.
        """
        compute, size = self._compute, len(launches) * self._bytes_per_launch

        def queue() -> None:
            for index, launch in enumerate(launches):
                arguments = (
                    self._tables[launch.unit],
                    self._results + index * self._bytes_per_launch,
                    launch.seed,
                    launch.first_regime,
                    launch.steps,
                    launch.counted_threads,
                    self.shared_bytes // 4,
                    self._slices,
                    self._slice_count,
                    self.slice_bytes.get(launch.unit, 0) // 4,
                    *launch.fault,
                )
                shared_bytes = caches.L1_BLOCK_SHARED_BYTES if launch.unit == L1_CACHE else self.shared_bytes
                self._kernels[launch.unit].launch(self.sm_count, kernels.THREADS, arguments, shared_bytes)

        compute.zero(self._results, size)
        wait_for_seconds = compute.start_timer(queue)

        def wait_for_results() -> list[BlockResults]:
            self.seconds += wait_for_seconds()
            words = memoryview(compute.read(self._results, size)).cast("Q")
            columns = [words[start : start + self.sm_count].tolist() for start in range(0, len(words), self.sm_count)]
            per_launch = len(kernels.COLUMNS)
            return [BlockResults(*columns[start : start + per_launch]) for start in range(0, len(columns), per_launch)]

        return wait_for_results

    def run(self, launches: Sequence[VoteLaunch]) -> list[BlockResults]:
        return self.start(launches)()
