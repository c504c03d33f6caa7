"""The kernels that write each rank's part of a collective, and check every element of its result."""

GROUP_SIZE = 256
NAMES = ("contribute", "inspect", "spoil")

SOURCE = r"""
typedef unsigned long long u64;
typedef unsigned int u32;
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u32 word(u64 seed, u64 rank, u64 element) {
    u64 x = seed + (rank << 40) + element;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return (u32)(x ^ (x >> 31));
}

/* A whole number that is small enough for every partial sum of a float to be exact. */
__device__ int term(u64 seed, u64 rank, u64 element, u64 bits) {
    return (int)(word(seed, rank, element) >> (32 - bits));
}

/* With no bits the data is only moved, so all 32 may vary. Otherwise it is summed. Each rank then gives its own term
   less the next rank's, so the sum is known without visiting every rank, and no rank's part can be left out. */
extern "C" __global__ void contribute(u32 *data, u64 count, u64 seed, u64 rank, u64 ranks, u64 bits) {
    if (THREAD >= count) return;
    if (!bits) {
        data[THREAD] = word(seed, rank, THREAD);
        return;
    }
    int value = term(seed, rank, THREAD, bits) - term(seed, (rank + 1) % ranks, THREAD, bits);
    data[THREAD] = __float_as_uint((float)(rank ? value : value + term(seed, ranks, THREAD, bits)));
}

/* The result holds a part of the sum, or a part from each rank in turn; `first` is where that part began.
   Adds the wrong elements to tally[0] and this launch to tally[1].
   It leaves every element wrong, so that the next collective cannot pass unless it really writes. */
extern "C" __global__ void inspect(u32 *data, u64 count, u64 seed, u64 ranks, u64 bits, u64 first, u64 part,
                                   u64 *tally) {
    if (THREAD >= count) return;
    u32 expected = bits ? __float_as_uint((float)term(seed, ranks, first + THREAD, bits))
                        : word(seed, (u32)THREAD / (u32)part, first + (u32)THREAD % (u32)part);
    if (data[THREAD] != expected) atomicAdd(tally, 1ull);
    if (THREAD == 0) atomicAdd(tally + 1, 1ull);
    data[THREAD] = ~expected;
}

extern "C" __global__ void spoil(u32 *element) {
    *element ^= 1u;
}
"""


def bits_for_a_sum(ranks: int) -> int:
    """A float holds whole numbers of 24 bits."""
    return 24 - ranks.bit_length()
