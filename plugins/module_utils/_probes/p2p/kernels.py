"""The kernels that move data between GPUs. They are appended to the shared kernels that write and verify patterns."""

from __future__ import annotations

from ..._hardware import copy_kernels as checking

NAMES = (*checking.NAMES, "prefill", "push", "peek", "chase")
PUSH_BYTES = 16  # the bytes that each thread of `push` stores

_MOVING = r"""
/* Makes every byte wrong, so that a copy cannot pass unless it really arrives. */
extern "C" __global__ void prefill(u64 *words, u64 bytes, u64 seed, u64 period) {
    if (8 * THREAD < bytes) words[THREAD] = ~pattern(THREAD, seed, period);
}

extern "C" __global__ void push(uint4 *target, const uint4 *source, u64 bytes) {
    if (16 * THREAD < bytes) target[THREAD] = source[THREAD];
}

/* Saves the buffer's first word in the tally. That word shows which GPU sent the data. */
extern "C" __global__ void peek(const u64 *words, u64 *tally) {
    tally[2] = words[0];
}

/* Measures latency with one thread: each load gives the next load's address, so loads cannot overlap. `count` is a
   power of two. Like verify, this kernel adds the wrong bytes to tally[0] and counts the launch in tally[1]. */
extern "C" __global__ void chase(const volatile u64 *words, u64 count, u64 seed, u64 loads, u64 *tally) {
    u64 word = 0, wrong = 0;
    for (u64 load = 0; load < loads; load++) {
        u64 value = words[word], difference = value ^ pattern(word, seed, count);
        for (; difference; difference >>= 8) wrong += (difference & 255) != 0;
        word = (value + load) & (count - 1);
    }
    tally[0] += wrong;
    tally[1] += 1;
}
"""
SOURCE = checking.SOURCE + _MOVING
