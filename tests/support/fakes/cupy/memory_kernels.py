"""The memory test's kernels on a stand-in GPU.

Only the words that can differ from the pattern are kept: those with a planted fault and those that the host touched.
So a stand-in can have 80 GB. The real kernels are tested on PoCL and on hardware.
"""

import ctypes

from _patterns import pattern_word

from . import runtime

_SAMPLES_AT, _MOST_SAMPLES, _COUNTERS_AT = 4, 64, 260
_TIMES_MOVED = {"fill": 1, "check": 1, "logic_registers": 1, "logic_local": 1}
_chunks = {}


class _Chunk:
    def __init__(self, buffer, first_word):
        self.first_word, self.pattern, self.kept = first_word, (0, 0, 0), set()
        self.words = (ctypes.c_uint32 * (buffer.size // 4)).from_address(buffer.pointer)
        places = ((offset // 4 - first_word, offset % 4 * 8 + bit) for offset, bit in runtime.gpu["stuck_at_zero"])
        self.stuck = {word: 1 << bit for word, bit in places if 0 <= word < len(self.words)}
        self.kept |= set(self.stuck)
        buffer.before_access = self.keep

    def keep(self, offset):
        if offset // 4 not in self.kept:
            self.kept.add(offset // 4)
            self.store(offset // 4)

    def store(self, word):
        self.words[word] = pattern_word(*self.pattern, self.first_word + word) & ~self.stuck.get(word, 0)

    def write(self, pattern):
        self.pattern = pattern
        for word in self.kept:
            self.store(word)

    def check(self, pattern, tally_pointer):
        tally = (ctypes.c_uint32 * (_COUNTERS_AT + 66)).from_address(tally_pointer)
        for word in () if runtime.gpu["blind"] else self.kept:
            index = self.first_word + word
            expected, actual = pattern_word(*pattern, index), self.words[word]
            if expected != actual:
                for counter in [bit for bit in range(32) if (expected ^ actual) >> bit & 1] + [32]:
                    tally[_COUNTERS_AT + 2 * counter] += 1
                if tally[0] < _MOST_SAMPLES:
                    start = _SAMPLES_AT + 4 * tally[0]
                    tally[start : start + 4] = [index & 0xFFFFFFFF, index >> 32, expected, actual]
                    tally[0] += 1


def run(name, memory, tally, first, count, *patterns):
    old, new = patterns[:3], patterns[3:]
    if memory not in _chunks:
        _chunks[memory] = _Chunk(runtime.buffers[memory], first * 4)
    if name in ("check", "rewrite", "scatter"):
        _chunks[memory].check(old, tally)
    if name in ("fill", "rewrite", "scatter") or name.startswith("logic"):
        _chunks[memory].write((0, 0, 0) if name.startswith("logic") else new)
    runtime.spend(_TIMES_MOVED.get(name, 2) * count * 16 / runtime.gpu["rates"]["memory_gbs"] / 1e9)
