"""A pattern, and one pass of a kernel over memory."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

from .kernels import INVERTED, PAIR, RANDOM

_TIMES_MOVED = {"fill": 1, "check": 1, "rewrite": 2, "swap_halves": 2}
# About what a thread can work out in the time that it waits for the memory. That takes an H100 to its power limit.
_HEAT = {"fill": 4, "check": 4, "overwrite": 7, "scatter": 4}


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
    heat: int = 0  # steps of arithmetic that each thread adds

    @property
    def times_moved(self) -> int | None:
        """Bytes read plus written for each byte of the region; None if the pass does not stream."""
        return None if self.heat else _TIMES_MOVED.get(self.kernel)

    def at_full_heat(self) -> Pass:
        return self._replace(heat=_HEAT.get(self.kernel, 0))


def noise(rng: Random) -> Pattern:
    return Pattern(RANDOM, rng.getrandbits(32), rng.getrandbits(32))
