"""The memory test's kernels: one source that compiles as CUDA and as OpenCL C.

Each thread moves one 16-byte vector, and the grid is as large as the data. That layout reaches the memory's full rate.
"""

from __future__ import annotations

VECTOR_BYTES = 16
GROUP_SIZE = 256
LOGIC_PERIOD = 1024
MODULUS = 20

# The kinds of pattern: two alternating words, a walking bit, each word's own address, hashed data, and every 20th word.
PAIR, WALK, ADDRESS, RANDOM, MODULO = range(5)
INVERTED = 8  # a flag that is added to a kind, for the pattern's complement

# The kernels report errors in the tally, a buffer of 32-bit words on the device. It holds the number of samples, the
# samples (address, expected and actual value of a wrong word), and then 64-bit error counters as (low, high) pairs.
MAX_SAMPLES = 64
SAMPLES_AT = 4
COUNTERS_AT = SAMPLES_AT + 4 * MAX_SAMPLES
COUNTERS = 33  # one for each bit position, and one for wrong words
# The number of copies of the error counters. With one copy, on a card with many errors, all threads would queue to
# update the same address.
STRIPES = 32
TALLY_BYTES = 4 * (COUNTERS_AT + 2 * COUNTERS * STRIPES)

VECTORS_PER_THREAD = {
    "fill": 1,
    "check": 1,
    "rewrite": 1,
    "scatter": 1,
    "overwrite": 1,
    "swap_halves": 2,
    "logic_registers": 64,
    "logic_local": 64,
}

_CONSTANTS = {
    "PAIR": PAIR,
    "WALK": WALK,
    "ADDRESS": ADDRESS,
    "RANDOM": RANDOM,
    "INVERTED": INVERTED,
    "MODULUS": MODULUS,
    "GROUP_SIZE": GROUP_SIZE,
    "MAX_SAMPLES": MAX_SAMPLES,
    "SAMPLES_AT": SAMPLES_AT,
    "COUNTERS_AT": COUNTERS_AT,
    "COUNTERS": COUNTERS,
    "STRIPES": STRIPES,
    "LOGIC_VECTORS": VECTORS_PER_THREAD["logic_local"],
}

SOURCE = (
    "".join(f"#define {name} {value}u\n" for name, value in _CONSTANTS.items())
    + r"""
typedef unsigned int u32;
#ifdef __OPENCL_VERSION__
typedef ulong u64;
#define KERNEL __kernel void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_ARRAY __local
#define VECTOR(x, y, z, w) ((uint4)(x, y, z, w))
#define THREAD ((u64)get_global_id(0))
#define LANE ((u32)get_local_id(0))
#define LANES ((u32)get_local_size(0))
#define GROUP ((u32)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ATOMIC_ADD atomic_add
#else
typedef unsigned long long u64;
#define KERNEL extern "C" __global__ void
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define LOCAL_ARRAY __shared__
#define VECTOR(x, y, z, w) make_uint4(x, y, z, w)
#define THREAD ((u64)blockIdx.x * GROUP_SIZE + threadIdx.x)
#define LANE threadIdx.x
#define LANES GROUP_SIZE
#define GROUP blockIdx.x
#define BARRIER() __syncthreads()
#define ATOMIC_ADD atomicAdd
#endif

/* A kernel works on one chunk. `first` is its offset in the region and `count` its length, both in vectors. */
#define ARGUMENTS GLOBAL uint4 *memory, GLOBAL u32 *tally, u64 first, u64 count, \
    u64 old_kind, u64 old_a, u64 old_b, u64 new_kind, u64 new_a, u64 new_b, u64 heat
#define OLD(index) pattern((u32)old_kind, (u32)old_a, (u32)old_b, first + (index))
#define HEATED(vector) heated(vector, (u32)THREAD, (u32)heat)
#define NEW(index) pattern((u32)new_kind, (u32)new_a, (u32)new_b, first + (index))

FUNCTION u32 scramble(u32 x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

FUNCTION u32 fold(u32 x) {
    return x ^ (x >> 15);
}

/* The modulo test keeps every 20th word unchanged. Returns that word's index in this vector, or 4 or more if none. */
FUNCTION u32 kept_word(u32 offset, u64 vector) {
    return offset - 4u * (u32)(vector % (MODULUS / 4u));
}

FUNCTION uint4 pattern(u32 kind, u32 a, u32 b, u64 vector) {
    u32 x, y, z, w, shape = kind & ~INVERTED, flip = (kind & INVERTED) ? ~0u : 0u;
    if (shape == PAIR) {
        x = z = a;
        y = w = b;
    } else if (shape == WALK) {
        u32 bit = 4u * (u32)vector + a;
        x = 1u << (bit & 31u);
        y = 1u << ((bit + 1u) & 31u);
        z = 1u << ((bit + 2u) & 31u);
        w = 1u << ((bit + 3u) & 31u);
    } else if (shape == ADDRESS) {
        x = (u32)(vector << 4);
        z = x + 8u;
        y = w = (u32)(vector >> 28);
    } else if (shape == RANDOM) {
        u32 key = scramble((u32)vector ^ a) + b + (u32)(vector >> 32) * 0x632be5abu;
        x = fold(key * 0x9e3779b1u); /* Four calls of scramble() would be slower than the memory. */
        y = fold(key * 0x85ebca77u);
        z = fold(key * 0xc2b2ae3du);
        w = fold(key * 0x27d4eb2fu);
    } else {
        u32 kept = kept_word(b, vector);
        x = kept == 0u ? a : ~a;
        y = kept == 1u ? a : ~a;
        z = kept == 2u ? a : ~a;
        w = kept == 3u ? a : ~a;
    }
    return VECTOR(x ^ flip, y ^ flip, z ^ flip, w ^ flip);
}

/* Heats the GPU with multiplications while the thread waits for memory. The second loop undoes the first, so the
   vector comes back unchanged unless the arithmetic went wrong. */
FUNCTION uint4 heated(uint4 vector, u32 thread, u32 steps) {
    if (!steps) return vector;
    u32 start = thread * 0x9e3779b1u, x = start, y = ~start;
    for (u32 step = 0u; step < steps; step++) { x += y * y; y += x * x; x += y * y; y += x * x; }
    for (u32 step = 0u; step < steps; step++) { y -= x * x; x -= y * y; y -= x * x; x -= y * y; }
    vector.x ^= x ^ start;
    vector.y ^= y ^ ~start;
    return vector;
}

FUNCTION void keep_sample(GLOBAL u32 *tally, u64 word, u32 expected, u32 actual) {
    if (expected == actual || *(volatile GLOBAL u32 *)tally >= MAX_SAMPLES) return;
    u32 slot = ATOMIC_ADD(tally, 1u);
    if (slot >= MAX_SAMPLES) return;
    GLOBAL u32 *sample = tally + SAMPLES_AT + 4u * slot;
    sample[0] = (u32)word;
    sample[1] = (u32)(word >> 32);
    sample[2] = expected;
    sample[3] = actual;
}

/* Counts the wrong bits and words in local memory. Every thread of the group must call this, and then publish(). */
FUNCTION void compare(GLOBAL u32 *tally, LOCAL u32 *sums, u64 vector, uint4 expected, uint4 actual) {
    for (u32 i = LANE; i < COUNTERS; i += LANES) sums[i] = 0u;
    BARRIER();
    u32 x = expected.x ^ actual.x, y = expected.y ^ actual.y, z = expected.z ^ actual.z, w = expected.w ^ actual.w;
    if (x | y | z | w) {
        for (u32 step = 0u; step < 32u; step++) {
            u32 bit = (step + LANE) & 31u; /* Neighbouring threads start at different counters, to avoid waiting. */
            u32 wrong = ((x >> bit) & 1u) + ((y >> bit) & 1u) + ((z >> bit) & 1u) + ((w >> bit) & 1u);
            if (wrong) ATOMIC_ADD(sums + bit, wrong);
        }
        ATOMIC_ADD(sums + 32, (u32)((x != 0u) + (y != 0u) + (z != 0u) + (w != 0u)));
        if (*(volatile GLOBAL u32 *)tally < MAX_SAMPLES) {
            keep_sample(tally, 4u * vector, expected.x, actual.x);
            keep_sample(tally, 4u * vector + 1u, expected.y, actual.y);
            keep_sample(tally, 4u * vector + 2u, expected.z, actual.z);
            keep_sample(tally, 4u * vector + 3u, expected.w, actual.w);
        }
    }
}

FUNCTION void publish(GLOBAL u32 *tally, LOCAL u32 *sums) {
    BARRIER();
    for (u32 i = LANE; i < COUNTERS; i += LANES) {
        u32 sum = sums[i];
        if (sum) { /* 64-bit atomics are optional in OpenCL, so add the carry to the high word separately. */
            GLOBAL u32 *counter = tally + COUNTERS_AT + 2u * (COUNTERS * (GROUP % STRIPES) + i);
            if (ATOMIC_ADD(counter, sum) > ~sum) ATOMIC_ADD(counter + 1, 1u);
        }
    }
}

KERNEL fill(ARGUMENTS) {
    memory[THREAD] = HEATED(NEW(THREAD));
}

KERNEL check(ARGUMENTS) {
    LOCAL_ARRAY u32 sums[COUNTERS];
    uint4 actual = memory[THREAD];
    compare(tally, sums, first + THREAD, HEATED(OLD(THREAD)), actual);
    publish(tally, sums);
}

/* Checks the old pattern, then writes the new. The store comes after the comparison, because a store
   to a cache line that is still loading is three times slower. */
KERNEL rewrite(ARGUMENTS) {
    LOCAL_ARRAY u32 sums[COUNTERS];
    uint4 actual = memory[THREAD], next = NEW(THREAD);
    compare(tally, sums, first + THREAD, OLD(THREAD), actual);
    memory[THREAD] = next;
    publish(tally, sums);
}

/* As rewrite, but visits each 128-byte line once in a shuffled order: a Feistel permutation of (MiB, line). */
KERNEL scatter(ARGUMENTS) {
    LOCAL_ARRAY u32 sums[COUNTERS];
    u32 mebibytes = (u32)(count >> 16), turn = (u32)(THREAD >> 3), key = (u32)(old_a + new_b + new_kind);
    u32 line = (turn / mebibytes + scramble((turn % mebibytes) ^ key)) & 8191u;
    line = (line * 0x1e35u) & 8191u;
    u32 mebibyte = (turn % mebibytes + scramble(line ^ key) % mebibytes) % mebibytes;
    u64 index = ((u64)mebibyte << 16) + (line << 3) + (THREAD & 7u);
    uint4 actual = memory[index];
    compare(tally, sums, first + index, HEATED(OLD(index)), actual);
    memory[index] = NEW(index);
    publish(tally, sums);
}

/* Writes every word again except the modulo test's kept words. A vector with a kept word is read and checked first,
   because a partial store is slow unless its memory sector has just been read. */
KERNEL overwrite(ARGUMENTS) {
    LOCAL_ARRAY u32 sums[COUNTERS];
    uint4 expected = OLD(THREAD), actual = expected;
    u32 kept = kept_word((u32)old_b, first + THREAD);
    if (kept < 4u) actual = memory[THREAD];
    compare(tally, sums, first + THREAD, HEATED(expected), actual);
    if (kept < 4u) {
        GLOBAL u32 *words = (GLOBAL u32 *)(memory + THREAD);
        for (u32 i = 1u; i < 4u; i++) words[(kept + i) & 3u] = kept ? expected.x : expected.y;
    } else {
        memory[THREAD] = expected;
    }
    publish(tally, sums);
}

KERNEL swap_halves(ARGUMENTS) {
    uint4 low = memory[THREAD], high = memory[THREAD + count / 2u];
    memory[THREAD] = high;
    memory[THREAD + count / 2u] = low;
}

/* Tests the integer units. The generator x -> m*x + c returns to its start after exactly 1,024 steps, because
   m = 1 mod 4 and the first step adds an odd multiple of 2^22. Each step is one to one, so no error is lost. The seed
   (new_a) and the number of steps (new_b) arrive at run time, so the compiler cannot remove the loop. The kernel
   fills the memory with (end XOR start), and the next pass checks that all of it is zero. */
#define LOGIC(x) \
    u32 start = scramble((u32)(first + THREAD) ^ (u32)new_a), m = (scramble(start) << 2) | 1u; \
    u32 c = ((scramble(m) | 1u) << 22) - (m - 1u) * start; \
    x = start; \
    for (u32 step = 0u; step < (u32)new_b; step++) x = m * x + c; \
    u32 rest = x ^ start; \
    for (u32 i = 0u; i < LOGIC_VECTORS; i++) \
        memory[THREAD + i * (count / LOGIC_VECTORS)] = VECTOR(rest, rest, rest, rest);

KERNEL logic_registers(ARGUMENTS) {
    u32 value;
    LOGIC(value)
}

KERNEL logic_local(ARGUMENTS) {
    volatile LOCAL_ARRAY u32 values[GROUP_SIZE];
    LOGIC(values[LANE])
}
"""
)
