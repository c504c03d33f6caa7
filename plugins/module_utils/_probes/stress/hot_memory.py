"""Patterns in the memory that the products leave free, checked a little at a time while the card is hot."""

from __future__ import annotations

import itertools
from random import Random

from ..._patterns.passes import Pass, noise
from ..._patterns.region import Region
from .record import HotMemoryResult, WrongWord

_CHUNKS_AT_A_TIME = 2  # about a twentieth of the time, so that the products keep the card at its power limit


class HotMemory:
    def __init__(self, region: Region, seed: int) -> None:
        self._region, self._rng = region, Random(f"{seed}/memory")
        self._holds = [noise(self._rng)] * len(region.chunks)
        self._turns = itertools.count()
        self._checked_bytes = self._bit_errors = 0
        self._first_error: WrongWord | None = None
        region.sweep(Pass("fill", new=self._holds[0]))
        self._self_check = self._sees_a_planted_flip()

    def _sees_a_planted_flip(self) -> bool:
        region, counts = self._region, []
        for _ in range(2):  # The second flip mends the first.
            region.flip(region.size_bytes - 1, 0)
            region.sweep(Pass("check", self._holds[-1]), region.chunks[-1:])
            counts.append(region.collect().bits)
        return counts[0] > counts[1]

    def run(self, everything: bool = False) -> bool:
        """Checks the next chunks, and gives them the complement or new data, in turn. False if a bit was wrong."""
        chunks = self._region.chunks
        for turn in itertools.islice(self._turns, len(chunks) if everything else _CHUNKS_AT_A_TIME):
            lap, place = divmod(turn, len(chunks))
            old = self._holds[place]
            self._holds[place] = noise(self._rng) if lap % 2 else ~old
            self._region.sweep(Pass("rewrite", old, self._holds[place]), [chunks[place]])
            self._checked_bytes += chunks[place].size_bytes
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
