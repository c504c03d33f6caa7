"""GPU kernels that write a test pattern and verify it after a copy, and the same pattern computed on the CPU."""

from __future__ import annotations

import struct

GROUP_SIZE = 256
WORD_BYTES = 8
NAMES = ("stamp", "verify")
SEED_BITS = 62
NEVER_REPEATS = 1 << 62  # Use this as `period` for a pattern that does not repeat within any buffer.
_WORD_MASK = (1 << 64) - 1

SOURCE = r"""
typedef unsigned long long u64;
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u64 pattern(u64 word, u64 seed, u64 period) {
    u64 x = seed + (word < period ? word : word % period);
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

extern "C" __global__ void stamp(u64 *words, u64 bytes, u64 seed, u64 period) {
    if (8 * THREAD < bytes) words[THREAD] = pattern(THREAD, seed, period);
}

/* Adds the wrong bytes to tally[0] and this launch to tally[1].
   It then inverts every byte, so that the next check passes only if a new copy really arrives. */
extern "C" __global__ void verify(u64 *words, u64 bytes, u64 seed, u64 period, u64 *tally) {
    if (8 * THREAD >= bytes) return;
    u64 expected = pattern(THREAD, seed, period), difference = words[THREAD] ^ expected, wrong = 0;
    for (u64 byte = 8 * THREAD; difference && byte < bytes; byte++, difference >>= 8) wrong += (difference & 255) != 0;
    if (wrong) atomicAdd(tally, wrong);
    if (THREAD == 0) atomicAdd(tally + 1, 1ull);
    words[THREAD] = ~expected;
}
"""


def groups_for(size_bytes: int) -> int:
    """Return how many thread blocks a kernel needs to have one thread for each 8-byte word of the buffer."""
    return -(-size_bytes // (WORD_BYTES * GROUP_SIZE))


def one_period(seed: int, period: int) -> bytes:
    """Return the first `period` words of the pattern that the kernel `stamp` writes."""
    words = []
    for x in range(seed, seed + period):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _WORD_MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & _WORD_MASK
        words.append(x ^ x >> 31)
    return struct.pack(f"<{period}Q", *words)
