"""The vote's units for the L1 and L2 caches: their kernels, and how much memory fills each cache.

Each block works on a *slice* of global memory of its own. The L2 cache belongs to no SM, so a wrong word from it stays
out of the SM's signature, and is counted apart.
"""

from __future__ import annotations

from .._core.units import KIB
from .kernels import THREADS, unit

# There are this many slices for each SM, and a launch's seed chooses which are used. New addresses push the old ones
# out of the L2 cache, so the data does not always sit in the same cells.
SLICES_PER_SM = 4
# An SM's shared memory comes in steps, of which the smallest is 8 KiB. That has room for only one block of this size.
L1_BLOCK_SHARED_BYTES = 6 * KIB
L1_READS_PER_WRITE = 8
_MOST_SITES = 63  # A planted fault names its sites in a 64-bit mask.


def _whole_rows(size_bytes: int, word_bytes: int) -> int:
    """Round the size down, so that each thread gets the same number of words."""
    row_bytes = THREADS * word_bytes
    return min(max(size_bytes // row_bytes, 1), _MOST_SITES) * row_bytes


def l1_slice_bytes(max_shared_bytes: int) -> int:
    """CUDA does not report the L1 cache's size. It is the same SRAM as shared memory, and at least as large."""
    return _whole_rows(max_shared_bytes, 4)


def l2_slice_bytes(l2_bytes: int, sm_count: int) -> int:
    """All slices of a launch are half the cache's size, because large GPUs keep a line in both halves of the cache."""
    return _whole_rows(l2_bytes // 2 // sm_count, 8)


# `ld.global.ca` reads through the L1 cache, and `.cg` goes past it to the L2 cache. The slice is written, read many
# times, and then gets the complement. A word that is wrong in the L2 cache too is not the SM's fault.
L1_CACHE = unit(rf"""
    u32 key = scramble(t.seed) * 0xc2b2ae35u, flip = 0u - (t.step / {L1_READS_PER_WRITE}u & 1u);
    if (t.step % {L1_READS_PER_WRITE}u == 0) {{
        __syncthreads();
        for (u32 word = threadIdx.x; word < t.slice_words; word += THREADS)
            t.slice[word] = scramble(word * 0x9e3779b1u + key) ^ flip;
        __syncthreads();
    }}
    for (u32 word = THREADS - 1u - threadIdx.x; word < t.slice_words; word += THREADS) {{
        u32 written = scramble(word * 0x9e3779b1u + key) ^ flip, in_l1, in_l2;
        asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(in_l1) : "l"(t.slice + word) : "memory");
        in_l1 = t.plant(in_l1);
        if (in_l1 != written) {{
            asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(in_l2) : "l"(t.slice + word) : "memory");
            if (in_l2 != written) t.l2_errors++, in_l1 = written;
        }}
        t.fold(in_l1);
    }}
""")

# The data depends on the address, so a word from another place does not match. Every second step writes the complement
# of the previous step's data. A planted fault is really stored, and another warp has to find it.
L2_CACHE = unit(
    r"""
    u64 *words = (u64 *)t.slice;
    for (u32 word = threadIdx.x; word < t.slice_words / 2u; word += THREADS)
        asm volatile("st.global.cg.u64 [%0], %1;" :: "l"(words + word), "l"(t.plant(data(t, words + word))) : "memory");
    __syncthreads();
    for (u32 word = THREADS - 1u - threadIdx.x; word < t.slice_words / 2u; word += THREADS) {
        u64 in_l2;
        asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(in_l2) : "l"(words + word) : "memory");
        t.l2_errors += in_l2 != data(t, words + word);
    }
    __syncthreads();
""",
    members=r"""__forceinline__ u64 data(Thread &t, u64 *address) {
        u32 low = scramble((u32)(u64)address * 0x9e3779b1u + scramble(t.seed + t.step / 2u) * 0xc2b2ae35u);
        return ((u64)scramble(low + 0x9e3779b1u) << 32 | low) ^ (0ull - (t.step & 1u));
    }""",
)
