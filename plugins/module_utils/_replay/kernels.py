"""The replay's kernels: every operation of the training step that is not a matrix product.

Each kernel writes one tensor, and hashes it as it writes. No result depends on the order in which threads run: floats
are summed only within a warp, in a fixed order, and the hash is a sum of integers.
"""

from __future__ import annotations

import re

GROUP_SIZE = 256
WARP_SIZE = 32
VECTOR_SIZE = 8  # A thread loads and stores this many 16-bit numbers at a time.
EXPERTS = VECTOR_SIZE  # So a token's gates are one vector.
NOTHING_PLANTED = -1
UNHASHED = "#define UNHASHED\n"  # Put before SOURCE, this leaves the hashing out, to measure what it costs.

_NUMBERS = r"""
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// A "half" is BF16 from Ampere on, and FP16 before. Arithmetic is in FP32.
u32 to_halves(float low, float high) {
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(pair) : "f"(low), "f"(high));
#endif
    return pair;
}

float from_half(unsigned short bits) {
#if __CUDA_ARCH__ >= 800
    return __uint_as_float((u32)bits << 16);
#else
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
    return number;
#endif
}

u64 to_fp8_pair(float low, float high) {
    unsigned short pair = 0;  // The model has no FP8 on an older GPU.
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
#endif
    return pair;
}
"""

_TOOLS = r"""
struct __align__(16) Words { u64 low, high; };
struct __align__(16) Halves { u32 pair[4]; };
struct __align__(16) Floats { float at[4]; };
struct Vector { float at[8]; };

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define THREAD (blockIdx.x * (i64)blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * (i64)blockDim.x)
#define LANE (threadIdx.x % 32)
// A kernel shares its work out either by element, or with one warp for each row. Unrolled, these loops would take
// twice as long to compile.
#define EACH_INDEX(i, count) _Pragma("unroll 1") for (i64 i = THREAD; i < (count); i += THREADS)
#define EACH_ROW(row, count) for (i64 row = THREAD / 32; row < (count); row += THREADS / 32)
#define EACH_COLUMN(column, count) _Pragma("unroll 1") for (int column = LANE; column < (count); column += 32)

Vector load(const Halves* address) {
    Halves halves = *address;
    Vector v;
    EACH(i, 8) v.at[i] = from_half(halves.pair[i / 2] >> 16 * (i % 2));
    return v;
}

Vector load(const Floats* address) {
    Floats low = address[0], high = address[1];
    Vector v;
    EACH(i, 4) { v.at[i] = low.at[i]; v.at[i + 4] = high.at[i]; }
    return v;
}

Vector operator*(Vector v, float factor) { EACH(i, 8) v.at[i] *= factor; return v; }
Vector operator+(Vector v, Vector other) { EACH(i, 8) v.at[i] += other.at[i]; return v; }
float dot(Vector a, Vector b) { float sum = 0; EACH(i, 8) sum += a.at[i] * b.at[i]; return sum; }

template <typename Number> Number warp_sum(Number x) {
    EACH(i, 5) x += __shfl_xor_sync(~0u, x, 1 << i);
    return x;
}

float warp_max(float x) {
    EACH(i, 5) x = fmaxf(x, __shfl_xor_sync(~0u, x, 1 << i));
    return x;
}

// No two inputs give the same result, so a change in any one word of a tensor changes the tensor's hash.
u64 mix(u64 x) {
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ull;
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ull;
    return x ^ x >> 32;
}

u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }

// Every kernel's first arguments. `planted` is the number of a bit of the output that is flipped on purpose, or -1.
#define OUTPUT u64* output, u64* hash, i64 planted, u64 seed
#define KERNEL extern "C" __global__ void __launch_bounds__(256)

// Stores a kernel's results, and adds them to the tensor's hash when the kernel ends.
struct Output {
    u64 *words, *hash;
    i64 planted;
    u64 sum = 0;

    u64 hashed(i64 index, u64 word) {
#ifndef UNHASHED
        if (index == planted >> 6) word ^= 1ull << (planted & 63);
        sum += mix(word + index * 0x9E3779B97F4A7C15ull);
#endif
        return word;
    }
    void store_word(i64 index, u64 word) { words[index] = hashed(index, word); }
    void store(i64 index, Words both) {
        ((Words*)words)[index] = Words{hashed(2 * index, both.low), hashed(2 * index + 1, both.high)};
    }
    void store(i64 index, Floats f) {
        u32 bits[4];
        EACH(i, 4) bits[i] = __float_as_uint(f.at[i]);
        store(index, Words{join(bits[0], bits[1]), join(bits[2], bits[3])});
    }
    void store(i64 index, Vector v) {
        u32 pairs[4];
        EACH(i, 4) pairs[i] = to_halves(v.at[2 * i], v.at[2 * i + 1]);
        store(index, Words{join(pairs[0], pairs[1]), join(pairs[2], pairs[3])});
    }
    void store_fp8(i64 index, Vector v) {
        u64 word = 0;
        EACH(i, 4) word |= to_fp8_pair(v.at[2 * i], v.at[2 * i + 1]) << 16 * i;
        store_word(index, word);
    }
    ~Output() {
#ifndef UNHASHED
        __shared__ u64 of_warp[8];
        sum = warp_sum(sum);
        if (LANE == 0) of_warp[threadIdx.x / 32] = sum;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int warp = 1; warp < 8; warp++) sum += of_warp[warp];
            atomicAdd(hash, sum);
        }
#endif
    }
};

// Hashes what cuBLAS wrote.
KERNEL hash_product(OUTPUT, i64 vectors) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) {
        Words both = ((const Words*)output)[i];
        if (i == planted >> 7) {
            out.store(i, both);
        } else {
            out.hashed(2 * i, both.low);
            out.hashed(2 * i + 1, both.high);
        }
    }
}
"""

# In the kernels below, a `width` counts vectors, and not numbers.
_WEIGHTS = r"""
// Four random numbers with a variance of 1. Small ones are the commonest, as in a real model.
Floats random_floats(u64 seed, i64 index) {
    u64 bits = mix(mix(seed) + index);
    Floats f;
    EACH(i, 4) {
        float uniform = (short)(bits >> 16 * i) / 32768.0f;
        f.at[i] = 2.236068f * uniform * fabsf(uniform);
    }
    return f;
}

KERNEL seeded_tokens(OUTPUT, i64 vectors) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) {
        Floats parts[2] = {random_floats(seed, 2 * i), random_floats(seed, 2 * i + 1)};
        out.store(i, load(parts));
    }
}

// A checkpoint has three parts of `quads` x 4 numbers: the weights, and Adam's first and second moments.
KERNEL seeded_checkpoint(OUTPUT, i64 quads, i64 inputs_per_row) {
    Output out{output, hash, planted};
    float scale = rsqrtf(inputs_per_row);
    EACH_INDEX(i, quads) {
        Floats weight = random_floats(seed, 2 * i), first = random_floats(seed, 2 * i + 1), second;
        EACH(j, 4) {
            weight.at[j] *= scale;
            second.at[j] = first.at[j] * first.at[j] + 0.01f;
        }
        out.store(i, weight);
        out.store(quads + i, first);
        out.store(2 * quads + i, second);
    }
}

// AdamW, in place. It has no correction of bias, which matters only in a job's first steps.
KERNEL adam(OUTPUT, const u64* __restrict__ gradient, i64 quads) {
    Output out{output, hash, planted};
    const Floats* checkpoint = (const Floats*)output;
    EACH_INDEX(i, quads) {
        Floats weight = checkpoint[i], first = checkpoint[quads + i], second = checkpoint[2 * quads + i];
        u64 halves = gradient[i];
        EACH(j, 4) {
            float g = from_half(halves >> 16 * j);
            first.at[j] = 0.9f * first.at[j] + 0.1f * g;
            second.at[j] = 0.95f * second.at[j] + 0.05f * g * g;
            weight.at[j] -= 1e-3f * (first.at[j] * rsqrtf(second.at[j] + 1e-16f) + 0.1f * weight.at[j]);
        }
        out.store(i, weight);
        out.store(quads + i, first);
        out.store(2 * quads + i, second);
    }
}

KERNEL to_half(OUTPUT, const Floats* __restrict__ x, i64 vectors) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) out.store(i, load(x + 2 * i));
}

KERNEL to_fp8(OUTPUT, const Halves* __restrict__ x, i64 vectors, i64 scale) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) out.store_fp8(i, load(x + i) * scale);
}
"""

_LAYERS = r"""
#define INPUT const Halves* __restrict__

KERNEL add(OUTPUT, INPUT a, INPUT b, i64 vectors) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) out.store(i, load(a + i) + load(b + i));
}

// From [outer, inner, width] to [inner, outer, width].
KERNEL swap_axes(OUTPUT, INPUT x, i64 outer, i64 inner, i64 width) {
    Output out{output, hash, planted};
    EACH_INDEX(i, outer * inner * width) {
        i64 row = i / width;
        out.store(i, load(x + (row % outer * inner + row / outer) * width + i % width));
    }
}

float row_dot(const Halves* a, const Halves* b, int width) {
    float sum = 0;
    EACH_COLUMN(c, width) sum += dot(load(a + c), load(b + c));
    return warp_sum(sum);
}

float inverse_rms(const Halves* x, int width) { return rsqrtf(row_dot(x, x, width) / (8 * width) + 1e-6f); }

KERNEL rms_norm(OUTPUT, INPUT x, i64 rows, i64 width) {
    Output out{output, hash, planted};
    EACH_ROW(row, rows) {
        i64 at = row * width;
        float scale = inverse_rms(x + at, width);
        EACH_COLUMN(c, width) out.store(at + c, load(x + at + c) * scale);
    }
}

KERNEL rms_norm_gradient(OUTPUT, INPUT x, INPUT dy, i64 rows, i64 width) {
    Output out{output, hash, planted};
    EACH_ROW(row, rows) {
        i64 at = row * width;
        float scale = inverse_rms(x + at, width);
        float along_x = -scale * scale * scale * row_dot(x + at, dy + at, width) / (8 * width);
        EACH_COLUMN(c, width) out.store(at + c, load(dy + at + c) * scale + load(x + at + c) * along_x);
    }
}

// The softmax of a row's first `count` numbers. The others get 0.
struct Softmax {
    const Halves* row;
    int count;
    float largest = -3e38f, scale = 1;

    Softmax(const Halves* row, int count) : row(row), count(count) {
        EACH_COLUMN(c, (count + 7) / 8) {
            Vector v = load(row + c);
            EACH(i, 8) if (8 * c + i < count) largest = fmaxf(largest, v.at[i]);
        }
        largest = warp_max(largest);
        float sum = 0;
        EACH_COLUMN(c, (count + 7) / 8) {
            Vector v = at(c);
            EACH(i, 8) sum += v.at[i];
        }
        scale = 1 / warp_sum(sum);
    }
    Vector at(int c) const {
        if (8 * c >= count) return Vector{};
        Vector v = load(row + c);
        EACH(i, 8) v.at[i] = 8 * c + i < count ? __expf(v.at[i] - largest) * scale : 0;
        return v;
    }
};

// The scores are square matrices. A token attends to itself and to the tokens before it.
KERNEL causal_softmax(OUTPUT, INPUT scores, i64 rows, i64 width) {
    Output out{output, hash, planted};
    EACH_ROW(row, rows) {
        Softmax softmax(scores + row * width, row % (8 * width) + 1);
        EACH_COLUMN(c, width) out.store(row * width + c, softmax.at(c));
    }
}

Vector through_softmax(Vector p, Vector dp, float p_dot_dp) {
    EACH(i, 8) p.at[i] *= dp.at[i] - p_dot_dp;
    return p;
}

KERNEL softmax_gradient(OUTPUT, INPUT p, INPUT dp, i64 rows, i64 width) {
    Output out{output, hash, planted};
    EACH_ROW(row, rows) {
        i64 at = row * width;
        float p_dot_dp = row_dot(p + at, dp + at, width);
        EACH_COLUMN(c, width) out.store(at + c, through_softmax(load(p + at + c), load(dp + at + c), p_dot_dp));
    }
}

// The loss is the sum over all tokens. Each token's label comes from the seed.
KERNEL cross_entropy_gradient(OUTPUT, INPUT logits, i64 rows, i64 width) {
    Output out{output, hash, planted};
    EACH_ROW(row, rows) {
        int label = mix(seed + row) % (8 * width);
        Softmax softmax(logits + row * width, 8 * width);
        EACH_COLUMN(c, width) {
            Vector v = softmax.at(c);
            EACH(i, 8) if (8 * c + i == label) v.at[i] -= 1;
            out.store(row * width + c, v);
        }
    }
}

float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

// A row of x has two parts, a and b, of `width` each. The result is a * sigmoid(a) * b.
KERNEL swiglu(OUTPUT, INPUT x, i64 vectors, i64 width) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) {
        i64 at = i + i / width * width;
        Vector a = load(x + at), b = load(x + at + width);
        EACH(j, 8) b.at[j] *= a.at[j] * sigmoid(a.at[j]);
        out.store(i, b);
    }
}

KERNEL swiglu_gradient(OUTPUT, INPUT x, INPUT dy, i64 vectors, i64 width) {
    Output out{output, hash, planted};
    EACH_INDEX(i, vectors) {
        i64 at = i + i / width * width;
        Vector a = load(x + at), b = load(x + at + width), d = load(dy + i), da, db;
        EACH(j, 8) {
            float s = sigmoid(a.at[j]);
            da.at[j] = d.at[j] * b.at[j] * s * (1 + a.at[j] * (1 - s));
            db.at[j] = d.at[j] * a.at[j] * s;
        }
        out.store(at, da);
        out.store(at + width, db);
    }
}
"""

_EXPERTS = r"""
// A token's gates are the softmax of its two largest logits, and 0 for the other six experts.
KERNEL top_two_gates(OUTPUT, INPUT logits, i64 tokens) {
    Output out{output, hash, planted};
    EACH_INDEX(token, tokens) {
        Vector logit = load(logits + token), gate;
        float largest = logit.at[0], sum = 0;
        EACH(e, 8) largest = fmaxf(largest, logit.at[e]);
        EACH(e, 8) {
            int ahead = 0;
            EACH(other, 8) ahead += logit.at[other] > logit.at[e] || (logit.at[other] == logit.at[e] && other < e);
            gate.at[e] = ahead < 2 ? __expf(logit.at[e] - largest) : 0;
            sum += gate.at[e];
        }
        out.store(token, gate * (1 / sum));
    }
}

// For each expert and token: how many tokens up to and including this one chose the expert.
KERNEL count_tokens(OUTPUT, const unsigned short* __restrict__ gates, i64 tokens) {
    Output out{output, hash, planted};
    EACH_ROW(expert, 8) {
        i64 count = 0;
        EACH_COLUMN(token, tokens) {
            u32 chosen = __ballot_sync(~0u, from_half(gates[8 * token + expert]) > 0);
            out.store_word(expert * tokens + token, count + __popc(chosen << (31 - LANE)));
            count += __popc(chosen);
        }
    }
}

// Each expert has `capacity` slots, which tokens take in order. A token that finds them full gets nothing from it.
#define ROUTES INPUT gates, const i64* __restrict__ counts, i64 tokens, i64 capacity, i64 width

// Returns the token's row in the experts' matrices, or -1. Even a corrupt count leads to no row outside them.
i64 slot_of(const i64* counts, i64 tokens, i64 capacity, int expert, i64 token, float gate) {
    i64 count = gate > 0 ? counts[expert * tokens + token] : 0;
    return count > 0 && count <= capacity ? expert * capacity + count - 1 : -1;
}

// Fills each slot with its token's row of x, times the gate if `gated`. An empty slot gets zeros.
KERNEL gather(OUTPUT, INPUT x, ROUTES, i64 gated) {
    Output out{output, hash, planted};
    EACH_ROW(slot, 8 * capacity) {
        i64 expert = slot / capacity, place = slot % capacity, token = 0, end = tokens;
        while (token < end) {  // Search for the first token whose count is above the slot's place.
            i64 middle = (token + end) / 2;
            if (counts[expert * tokens + middle] > place) end = middle; else token = middle + 1;
        }
        bool is_taken = token < tokens;
        float gate = is_taken && gated ? from_half(((const unsigned short*)gates)[8 * token + expert]) : 1;
        EACH_COLUMN(c, width) out.store(slot * width + c, is_taken ? load(x + token * width + c) * gate : Vector{});
    }
}

// Adds the slots' rows of y to their tokens' rows of `base`, times the gate if `gated`.
KERNEL scatter_add(OUTPUT, INPUT base, INPUT y, ROUTES, i64 gated) {
    Output out{output, hash, planted};
    EACH_INDEX(i, tokens * width) {
        i64 token = i / width;
        Vector gate = load(gates + token), sum = load(base + i);
        EACH(e, 8) {
            i64 slot = slot_of(counts, tokens, capacity, e, token, gate.at[e]);
            if (slot >= 0) sum = sum + load(y + slot * width + i % width) * (gated ? gate.at[e] : 1);
        }
        out.store(i, sum);
    }
}

// The gradient of the router's logits, from that of the tokens (dz) and the experts' outputs (y).
KERNEL gates_gradient(OUTPUT, INPUT dz, INPUT y, ROUTES) {
    Output out{output, hash, planted};
    EACH_ROW(token, tokens) {
        Vector gate = load(gates + token), d_gate;
        EACH(e, 8) {
            i64 slot = slot_of(counts, tokens, capacity, e, token, gate.at[e]);
            d_gate.at[e] = slot >= 0 ? row_dot(dz + token * width, y + slot * width, width) : 0;
        }
        if (LANE == 0) out.store(token, through_softmax(gate, d_gate, dot(gate, d_gate)));
    }
}
"""

SOURCE = _NUMBERS + _TOOLS + _WEIGHTS + _LAYERS + _EXPERTS
NAMES = tuple(re.findall(r"^KERNEL (\w+)", SOURCE, re.MULTILINE))
