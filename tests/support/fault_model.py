"""A faulty memory, over which the suites' real pass lists run.

Each trial has one fault, between an aggressor cell and a victim cell, so only these two cells are modelled. All
trials run side by side in NumPy. As on a GPU, a pass moves through the memory in waves. Within a wave every vector is
read before any is written, and the order is shuffled anew on each pass. A third of the pairs share a vector, a third
lie within a few vectors of each other and so mostly in one wave, and a third lie anywhere.

The model is harsher than hardware in two ways: block moves and the reads of modulo-20's overwrite passes find nothing.
"""

import numpy as np

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.suites import SUITES, TESTS
from tests.support.fakes._patterns import pattern_word

WORDS = 20 << 30  # 80 GiB
WAVE_WORDS = 1 << 20
COUPLINGS = ("inversion coupling", "idempotent coupling", "state coupling")
FAULTS = ("stuck bit", "transition fault", "address alias", *COUPLINGS)


class _Trials:
    """Many trials of one kind of fault. Side 0 of each array is the aggressor cell, and side 1 the victim."""

    def __init__(self, fault, count, rng):
        self.fault, self.rng = fault, rng
        victim = rng.integers(64, WORDS - 64, count)
        nearby = victim + rng.integers(-64, 65, count)
        aggressor = np.choose(
            np.arange(count) % 3, [victim ^ rng.integers(0, 4, count), nearby, rng.permutation(victim)]
        )
        victim_bit, aggressor_bit = rng.integers(0, 32, (2, count))
        aggressor_bit = np.where(victim == aggressor, (victim_bit + rng.integers(1, 32, count)) % 32, aggressor_bit)
        if fault == "address alias":  # One address line is dead, so two addresses lead to the same word.
            aggressor = victim ^ 1 << rng.integers(0, 35, count)
        self.words = np.array([aggressor, victim], np.uint64)
        self.bits = np.array([aggressor_bit, victim_bit], np.uint64)
        self.trigger, self.forced = rng.integers(0, 2, (2, count)).astype(np.uint64)
        self.cells = rng.integers(0, 2, (2, count)).astype(np.uint64)
        self.found = np.zeros(count, bool)

    def values(self, pattern):
        words = pattern_word(*pattern, self.words)
        return words if self.fault == "address alias" else words >> self.bits & 1

    def read(self, side, expected, now):
        self.found |= now & (self.cells[side] != expected[side])

    def write(self, side, values, now):
        before, new = self.cells[side].copy(), values[side]
        if side == 1 and self.fault == "stuck bit":
            new = self.forced
        elif side == 1 and self.fault == "transition fault":
            new = np.where(before == self.forced, before, new)
        self.cells[side] = np.where(now, new, before)
        fired = now & (side == 0) & (before != new) & (new == self.trigger)
        if self.fault == "address alias":
            self.cells[1 - side] = np.where(now, new, self.cells[1 - side])
        elif self.fault == "inversion coupling":
            self.cells[1] ^= fired
        elif self.fault == "idempotent coupling":
            self.cells[1] = np.where(fired, self.forced, self.cells[1])
        elif self.fault == "state coupling":
            self.cells[1] = np.where(self.cells[0] == self.trigger, self.forced, self.cells[1])

    def sweep(self, step):
        reads, writes = step.kernel in ("check", "rewrite", "scatter"), step.kernel not in ("check", "swap_halves")
        expected = self.values(step.old)
        if step.kernel == "overwrite":
            written = expected
        elif "logic" in step.kernel:
            written = self.values((0, 0, 0))
        else:
            written = self.values(step.new)
        skipped = (self.words % 20 == step.old.b) & (step.kernel == "overwrite")
        unit = self.words // (32 if step.kernel == "scatter" else WAVE_WORDS)
        same_wave, coin = unit[0] == unit[1], self.rng.random(len(self.found)) < 0.5
        victim_first = coin if step.kernel == "scatter" else np.where(same_wave, coin, unit[1] < unit[0])
        if reads:
            self.read(0, expected, same_wave)
            self.read(1, expected, same_wave)
        for side, turn in ((1, victim_first), (0, True), (1, ~victim_first)):
            if reads:
                self.read(side, expected, turn & ~same_wave)
            if writes:
                self.write(side, written, turn & ~skipped[side])


def share_found(suite, fault, trials, seed=1):
    """Return the share of the trials in which a suite, or a single test, finds the fault."""
    memory = _Trials(fault, trials, np.random.default_rng(seed))
    for name in SUITES.get(suite, (suite,)):
        for step in TESTS[name].plan(seed):
            memory.sweep(step)
    return float(memory.found.mean())


if __name__ == "__main__":
    for each in FAULTS:
        print(each, *(f"{share_found(suite, each, 30000):.2%}" for suite in SUITES), sep=" | ")
