"""A pattern, and one pass of a kernel over memory."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

from .kernels import INVERTED, PAIR, RANDOM

_TIMES_MOVED = {"fill": 1, "check": 1, "rewrite": 2, "swap_halves": 2}


class Pattern(NamedTuple):
    kind: int = PAIR
    a: int = 0
    b: int = 0

    def __invert__(self) -> Pattern:
        return self._replace(kind=self.kind ^ INVERTED)


ZEROS = Pattern()


class Pass(NamedTuple):
    kernel: str
    old: Pattern = ZEROS  # what it expects to read
    new: Pattern = ZEROS  # what it writes
    after_wait: bool = False

    @property
    def times_moved(self) -> int | None:
        """Bytes read plus written for each byte of the region; None if the pass does not stream."""
        return _TIMES_MOVED.get(self.kernel)


def noise(rng: Random) -> Pattern:
    return Pattern(RANDOM, rng.getrandbits(32), rng.getrandbits(32))
