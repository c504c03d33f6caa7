"""GPU kernels that write a test pattern and verify it after a copy, and the same pattern computed on the CPU."""

from __future__ import annotations

import struct

GROUP_SIZE = 256
WORD_BYTES = 8
NAMES = ("stamp", "verify")
SEED_BITS = 62
NEVER_REPEATS = 1 << 62  # Use this as `period` for a pattern that does not repeat within any buffer.
_WORD_MASK = (1 << 64) - 1

# The source compiles as CUDA and as OpenCL C.
SOURCE = r"""
#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
typedef ulong u64;
#define THREAD ((u64)get_global_id(0))
#define KERNEL __kernel void
#define FUNCTION
#define GLOBAL __global
#define atomicAdd atom_add
#else
typedef unsigned long long u64;
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)
#define KERNEL extern "C" __global__ void
#define FUNCTION __device__
#define GLOBAL
#endif

FUNCTION u64 pattern(u64 word, u64 seed, u64 period) {
    u64 x = seed + (word < period ? word : word % period);
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ul;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebul;
    return x ^ (x >> 31);
}

KERNEL stamp(GLOBAL u64 *words, u64 bytes, u64 seed, u64 period) {
    if (8 * THREAD < bytes) words[THREAD] = pattern(THREAD, seed, period);
}

/* Adds the wrong bytes to tally[0] and this launch to tally[1].
   It then inverts every byte, so that the next check passes only if a new copy really arrives. */
KERNEL verify(GLOBAL u64 *words, u64 bytes, u64 seed, u64 period, GLOBAL u64 *tally) {
    if (8 * THREAD >= bytes) return;
    u64 expected = pattern(THREAD, seed, period), difference = words[THREAD] ^ expected, wrong = 0;
    for (u64 byte = 8 * THREAD; difference && byte < bytes; byte++, difference >>= 8) wrong += (difference & 255) != 0;
    if (wrong) atomicAdd(tally, wrong);
    if (THREAD == 0) atomicAdd(tally + 1, (u64)1);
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
