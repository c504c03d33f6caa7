"""The kernels that make the input matrices and check the products. cuBLAS does the multiplying."""

from __future__ import annotations

GROUP_SIZE = 256
# One element in every 32 x 32 block of a product is recomputed. cuBLAS works in larger blocks, so none goes unchecked.
SPOT_SPACING = 32
NAMES = ("randomize", "compare", "spot_check")

SOURCE = (
    f"#define SPACING {SPOT_SPACING}u\n"
    + r"""
typedef unsigned int u32;
typedef unsigned long long u64;
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u64 scramble(u64 x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

/* Fills a matrix with random numbers. They are built bit by bit, which suits every format and needs no CUDA header.
   Exponents are the `spread` values from `top` downwards. If `spread` is 0, the numbers are uniformly distributed. */
extern "C" __global__ void randomize(void *matrix, u64 bits, u64 fraction_bits, u64 top, u64 spread, u64 seed) {
    u64 first = scramble(scramble(seed) + THREAD), second = scramble(first);
    u32 below = spread ? (u32)second % (u32)spread : __clzll(second);
    u64 exponent = top > below ? top - below : 0;
    u64 number = first >> 63 << (bits - 1) | exponent << fraction_bits | (first & ((1ull << fraction_bits) - 1));
    if (bits == 64) ((u64 *)matrix)[THREAD] = number;
    else if (bits == 32) ((u32 *)matrix)[THREAD] = number;
    else if (bits == 16) ((unsigned short *)matrix)[THREAD] = number;
    else ((unsigned char *)matrix)[THREAD] = number;
}

/* Counts wrong 32-bit words. Then it corrupts part of the result, so the next product cannot pass unless it runs. */
extern "C" __global__ void compare(uint4 *result, const uint4 *reference, u64 *wrong) {
    uint4 a = result[THREAD], b = reference[THREAD];
    u32 count = (a.x != b.x) + (a.y != b.y) + (a.z != b.z) + (a.w != b.w);
    if (count) atomicAdd(wrong, (u64)count);
    if (threadIdx.x < 2) result[THREAD] = make_uint4(~b.x, ~b.y, ~b.z, ~b.w);
}

/* Returns a matrix element as a double, scaled so that a number whose exponent field is `top` lies from 1 to 2. */
__device__ double element(const void *matrix, u64 index, u64 bits, u64 fraction_bits, u64 top) {
    u64 number = bits == 64 ? ((const u64 *)matrix)[index] : bits == 32 ? ((const u32 *)matrix)[index]
        : bits == 16 ? ((const unsigned short *)matrix)[index] : ((const unsigned char *)matrix)[index];
    u64 sign = number >> (bits - 1), size = number ^ sign << (bits - 1);
    return __longlong_as_double(sign << 63 | size << (52 - fraction_bits)) * __longlong_as_double((2046 - top) << 52);
}

/* Recomputes one element of each 32 x 32 block in double precision, without cuBLAS or tensor cores. */
extern "C" __global__ void spot_check(const void *a, const void *b, const void *product, u64 order, u64 depth,
                                      u64 a_is_transposed, u64 bits, u64 fraction_bits, u64 a_top, u64 b_top,
                                      u64 product_bits, u64 product_fraction_bits, u64 product_top,
                                      u64 tolerance_bits, u64 seed, u64 *wrong) {
    /* Neighbouring threads share a row, so that they read the same words of the matrix a. */
    u64 blocks = order / SPACING;
    u64 row = THREAD / blocks * SPACING + scramble(seed + THREAD / 32) % SPACING;
    u64 column = THREAD % blocks * SPACING + scramble(seed - THREAD) % SPACING;
    u64 first = a_is_transposed ? row * depth : row, stride = a_is_transposed ? 1 : order;
    double sum = 0, squares = 0;
    for (u64 k = 0; k < depth; k++) {
        double term = element(a, first + k * stride, bits, fraction_bits, a_top)
            * element(b, column * depth + k, bits, fraction_bits, b_top);
        sum += term;
        squares += term * term;
    }
    double found = element(product, column * order + row, product_bits, product_fraction_bits, product_top);
    if (!(fabs(found - sum) <= sqrt(squares) / (1ull << tolerance_bits))) atomicAdd(wrong, 1ull);
}
"""
)
