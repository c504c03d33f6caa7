"""The memory test's kernels on a stand-in GPU.

Only the words that can differ from the pattern are kept: those with a planted fault and those that the host touched.
So a stand-in can have 80 GB. The real kernels are tested on PoCL and on hardware.
"""

import ctypes

from _patterns import pattern_word
from _world import ROOT, Misuse

VECTORS_PER_THREAD = dict.fromkeys(("fill", "check", "rewrite", "scatter", "overwrite"), 1)
VECTORS_PER_THREAD |= {"swap_halves": 2, "logic_registers": 64, "logic_local": 64}
_SAMPLES_AT, _MOST_SAMPLES, _COUNTERS_AT = 4, 64, 260
_TIMES_MOVED = {"fill": 1, "check": 1, "logic_registers": 1, "logic_local": 1}
_TALLY_WORDS = _COUNTERS_AT + 66
_heated = []


class _Chunk:
    def __init__(self, allocation, first_word):
        self.first_word, self.pattern, self.kept = first_word, (0, 0, 0), set()
        self.words = (ctypes.c_uint32 * (allocation.size // 4)).from_address(allocation.address)
        stuck_at_zero = allocation.device.spec["stuck_at_zero"]
        places = ((offset // 4 - first_word, offset % 4 * 8 + bit) for offset, bit in stuck_at_zero)
        self.stuck = {word: 1 << bit for word, bit in places if 0 <= word < len(self.words)}
        self.kept |= set(self.stuck)

    def keep(self, offset, size):
        for word in range(offset // 4, (offset + size + 3) // 4):
            if word not in self.kept:
                self.kept.add(word)
                self.store(word)

    def store(self, word):
        self.words[word] = pattern_word(*self.pattern, self.first_word + word) & ~self.stuck.get(word, 0)

    def write(self, pattern):
        self.pattern = pattern
        for word in self.kept:
            self.store(word)

    def check(self, pattern, tally_address):
        tally = (ctypes.c_uint32 * _TALLY_WORDS).from_address(tally_address)
        for word in self.kept:
            index = self.first_word + word
            expected, actual = pattern_word(*pattern, index), self.words[word]
            if expected != actual:
                for counter in [bit for bit in range(32) if (expected ^ actual) >> bit & 1] + [32]:
                    tally[_COUNTERS_AT + 2 * counter] += 1
                if tally[0] < _MOST_SAMPLES:
                    start = _SAMPLES_AT + 4 * tally[0]
                    tally[start : start + 4] = [index & 0xFFFFFFFF, index >> 32, expected, actual]
                    tally[0] += 1


def run(launch, memory, tally, first, count, old_kind, old_a, old_b, new_kind, new_a, new_b, heat):
    name, allocation = launch.name, launch.allocation(memory, 16 * count)
    if launch.threads * VECTORS_PER_THREAD[name] != count:
        raise Misuse(f"{launch.threads} threads of {name} do not cover {count} vectors")
    if (memory, 16 * count) != (allocation.pointer, allocation.size):
        raise Misuse(f"The stand-in of {name} works only on a whole allocation")
    chunk = allocation.contents = allocation.contents or _Chunk(allocation, first * 4)
    if name in ("check", "rewrite", "scatter") and not launch.spec["blind"]:
        chunk.check((old_kind, old_a, old_b), launch.address(tally, 4 * _TALLY_WORDS))
    if name in ("fill", "rewrite", "scatter") or name.startswith("logic"):
        chunk.write((0, 0, 0) if name.startswith("logic") else (new_kind, new_a, new_b))
    if heat and name not in _heated:
        _heated.append(name)
        (ROOT / "heated").write_text(" ".join(_heated))
    slowdown = 1.25 if heat else 1
    launch.device.spend(_TIMES_MOVED.get(name, 2) * slowdown * count * 16 / launch.spec["rates"]["memory_gbs"] / 1e9)
