"""Puts one block on each multiprocessor, and reads back what each one answers."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import NamedTuple

from .._hardware.compute import Compute
from . import kernels
from .numbers import REGIMES
from .units import units_of

MOST_AT_ONCE = 1024
_TABLE = struct.Struct(f"<{6 * REGIMES}Q")
_ALL_BITS = -1  # It reaches the kernel as 64 ones.


def as_argument(bits: int) -> int:
    """CuPy passes a Python integer as a signed one."""
    return bits - (bits >> 63 << 64)


class InjectedFault(NamedTuple):
    """One thread's values at some sites become (value & keep) ^ flip."""

    sm: int = kernels.NO_SM
    thread: int = 0
    step: int = 0
    sites: int = 0
    keep: int = _ALL_BITS
    flip: int = 0


class VoteLaunch(NamedTuple):
    unit: str
    seed: int
    first_regime: int
    steps: int
    counted_threads: int = kernels.THREADS
    fault: InjectedFault = InjectedFault()


class BlockResults(NamedTuple):
    """One item for each block."""

    signatures: list[int]
    sms: list[int]
    nanoseconds: list[int]
    sites: list[int]

    def _all_say(self, signature: int) -> bool:
        return self.signatures.count(signature) == len(self.signatures)

    def majority(self) -> int | None:
        if self._all_say(self.signatures[0]):
            return self.signatures[0]
        signature, count = Counter(self.signatures).most_common(1)[0]
        return signature if 2 * count > len(self.signatures) else None

    def dissenters(self, majority: int | None) -> set[int]:
        if majority is None or self._all_say(majority):
            return set()
        return {sm for sm, signature in zip(self.sms, self.signatures) if signature != majority}


class VoteLauncher:
    def __init__(self, compute: Compute, wanted: Collection[str], seed: int) -> None:
        self._compute, self.seed, self.sm_count = compute, seed, compute.sm_count
        self.units = {name: unit for name, unit in units_of(compute.compile_target).items() if name in wanted}
        # With all the shared memory that a block may have, no second one fits beside it.
        self.shared_bytes = compute.max_shared_bytes
        sources = [unit.source for unit in self.units.values()]
        self._kernels = dict(zip(self.units, compute.kernel_from_each(sources, kernels.NAME)))
        self.regimes = {name: unit.regimes(Random(f"{seed}/{name}")) for name, unit in self.units.items()}
        self._answer_bytes = 8 * len(kernels.COLUMNS) * self.sm_count
        self._answers = compute.allocate(MOST_AT_ONCE * self._answer_bytes + len(self.units) * _TABLE.size)
        self._tables: dict[str, int] = {}
        for place, (name, regimes) in enumerate(self.regimes.items()):
            self._kernels[name].allow_shared_memory(self.shared_bytes)
            self._tables[name] = self._answers + MOST_AT_ONCE * self._answer_bytes + place * _TABLE.size
            compute.write(
                self._tables[name], _TABLE.pack(*(bits for each in regimes for mask in each for bits in mask))
            )
        self.seconds = 0.0

    def start(self, questions: Sequence[VoteLaunch]) -> Callable[[], list[BlockResults]]:
        """At most MOST_AT_ONCE. The function that is returned waits for the answers, and must come before the next."""
        compute, size = self._compute, len(questions) * self._answer_bytes

        def queue() -> None:
            for place, (unit, *work, fault) in enumerate(questions):
                places = self._tables[unit], self._answers + place * self._answer_bytes
                arguments = (*places, *work, self.shared_bytes // 4, *fault)
                self._kernels[unit].launch(self.sm_count, kernels.THREADS, arguments, self.shared_bytes)

        compute.zero(self._answers, size)
        finish = compute.start_timer(queue)

        def answers() -> list[BlockResults]:
            self.seconds += finish()
            words = memoryview(compute.read(self._answers, size)).cast("Q")
            columns = (words[start : start + self.sm_count].tolist() for start in range(0, len(words), self.sm_count))
            return [BlockResults(*own) for own in zip(*[columns] * len(kernels.COLUMNS))]

        return answers

    def ask(self, questions: Sequence[VoteLaunch]) -> list[BlockResults]:
        return self.start(questions)()
