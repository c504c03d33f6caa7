"""The CUDA source of the vote, in which all SMs do the same work and their checksums (signatures) are compared.

FRAME is the kernel's common part, and each unit (kind of work) inserts its own step. reference.py repeats the work on
the CPU.

No wrong bit can be lost. Operands come from each thread's random generator and never from earlier results, so no later
step rounds an error away. Every operand and result is mixed into the signature by a reversible operation.
"""

from __future__ import annotations

from .numbers import REGIMES

NAME = "vote"
THREADS = 1024
REGISTERS = 50  # Registers filled with test data. The kernel needs the rest of the 64 that each thread can have.
EVERY_STEP = NO_SM = (1 << 32) - 1
COLUMNS = ("signature", "sm", "nanoseconds", "sites", "l2_errors")  # what each block writes back to the host

FRAME = (
    f"#define THREADS {THREADS}u\n#define REGIMES {REGIMES}u\n#define EVERY_STEP {EVERY_STEP}u\n"
    + r"""
typedef unsigned int u32;
typedef unsigned long long u64;
#define WARP 0xffffffffu
#define LANE (threadIdx.x & 31u)
extern __shared__ __align__(128) u32 shared[];

__forceinline__ u32 scramble(u32 x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    return x ^ (x >> 13);
}

struct Thread {
    u32 state, signature, seed, step, shared_words;
    const u64 *masks;
    /* Each call of plant() in a step is a "site". A planted fault changes the values at the sites in `spoiled`. */
    u32 site;
    u64 spoiled, fault_keep, fault_flip;
    /* For the caches: this block's slice of global memory, and the wrong words that the L2 cache gave this thread. */
    u32 *slice, slice_words, l2_errors;

    __forceinline__ u32 draw() { return scramble(state = state * 0x2c9277b5u + 0xac564b05u); }
    __forceinline__ void fold(u32 bits) { signature = __funnelshift_l(signature, signature, 13) * 0x9e3779b1u + bits; }
    template <typename Word> __forceinline__ Word plant(Word value) {
        return spoiled >> site++ & 1 ? (value & (Word)fault_keep) ^ (Word)fault_flip : value;
    }
    __forceinline__ u32 keep(u32 value) {
        value = plant(value);
        fold(value);
        return value;
    }
    __forceinline__ u64 keep(u64 value) {
        value = plant(value);
        fold((u32)value);
        fold((u32)(value >> 32));
        return value;
    }
    __forceinline__ void operand(u32 &value, int which) {
        value = keep((draw() & (u32)masks[2 * which]) | (u32)masks[2 * which + 1]);
    }
    __forceinline__ void operand(u64 &value, int which) {
        u64 low = draw(), high = draw();
        value = keep(((high << 32 | low) & masks[2 * which]) | masks[2 * which + 1]);
    }
};

#define OPERANDS(Word) Word a, b, c; t.operand(a, 0); t.operand(b, 1); t.operand(c, 2)
UNIT

__forceinline__ u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) :: "memory");
    return now;
}

/* Only the first `counted` threads add to the block's signature, so the host's reference needs only one warp. */
extern "C" __global__ void __launch_bounds__(THREADS, 1)
vote(const u64 *masks, u64 *columns, u64 seed, u64 first_regime, u64 steps, u64 counted, u64 shared_words,
     u32 *slices, u64 slice_count, u64 slice_words,
     u64 fault_sm, u64 fault_thread, u64 fault_step, u64 fault_sites, u64 fault_keep, u64 fault_flip) {
    u32 sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    bool faulty = sm == (u32)fault_sm && threadIdx.x == (u32)fault_thread;
    u32 start = scramble(scramble((u32)seed + threadIdx.x * 0x9e3779b1u) * 0xc2b2ae35u);
    u32 *slice = slices + ((u32)seed % (u32)slice_count + blockIdx.x) % (u32)slice_count * slice_words;
    Thread t = {start, 0, (u32)seed, 0, (u32)shared_words, masks, 0, 0, fault_keep, fault_flip,
                slice, (u32)slice_words, 0};
    Unit unit(t);
    u64 *row = columns + blockIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) row[gridDim.x] = sm, row[2 * gridDim.x] = nanoseconds();
#pragma unroll 1
    for (; t.step < (u32)steps; t.step++) {
        t.masks = masks + 6 * (((u32)first_regime + t.step) % REGIMES);
        t.spoiled = faulty && (t.step == (u32)fault_step || (u32)fault_step == EVERY_STEP) ? fault_sites : 0;
        t.site = 0;
        unit.step(t);
    }
    __syncthreads();
    if (threadIdx.x == 0) row[2 * gridDim.x] = nanoseconds() - row[2 * gridDim.x], row[3 * gridDim.x] = t.site;
    if (t.l2_errors) atomicAdd(row + 4 * gridDim.x, (u64)t.l2_errors);
    t.fold(t.state);
    /* Add up the threads' signatures in the L2 cache, outside the SM under test. Any wrong bit changes the sum. */
    u64 term = ((u64)threadIdx.x << 32 | t.signature) * 0xbf58476d1ce4e5b9ull;
    if (threadIdx.x < (u32)counted) atomicAdd(row, (term ^ (term >> 31)) * 0x94d049bb133111ebull);
}
"""
)


def unit(step: str, members: str = "", start: str = "") -> str:
    """Return the kernel for one kind of work: FRAME, plus a `struct Unit` with this step, members and constructor."""
    declaration = f"""
struct Unit {{
    {members}
    __forceinline__ Unit(Thread &t) {{ {start} }}
    __forceinline__ void step(Thread &t) {{ {step} }}
}};"""
    return FRAME.replace("UNIT", declaration)


INTEGER = unit(r"""
    OPERANDS(u32);
    u64 wide = (u64)a * b + ((u64)c << 32 | a);
    t.keep(a + b); t.keep(a - c); t.keep(b * c); t.keep((u32)wide); t.keep((u32)(wide >> 32));
    t.keep((u32)__mulhi(a, c)); t.keep((a & b) ^ ~c); t.keep(__funnelshift_r(a, b, c));
    t.keep((u32)((int)a >> (b & 31u))); t.keep(__byte_perm(a, b, c & 0x7777u));
    t.keep(min(a, b)); t.keep((u32)max((int)b, (int)c));
    t.keep((u32)__popc(a)); t.keep((u32)__clz(b)); t.keep(__brev(c));
""")


def floating(kind: str, bits: int, signs: int, low_bits: int) -> str:
    """Return the kernel that tests one float format. It uses PTX, so the compiler cannot fuse or reorder operations."""
    word, letter = ("u64", "l") if bits == 64 else ("u32", "r")

    def function(name: str, *inputs: str) -> str:
        placeholders = ", ".join(f"%{place}" for place in range(len(inputs) + 1))
        parameters = ", ".join(f"{word} {operand}" for operand in inputs)
        constraints = ", ".join(f'"{letter}"({operand})' for operand in inputs)
        return f"""__forceinline__ {word} {name}_({parameters}) {{
        {word} r; asm("{name}.rn.{kind} {placeholders};" : "={letter}"(r) : {constraints}); return r; }}"""

    return unit(
        f"""
    OPERANDS({word});
    const {word} SIGN = {signs}ull, LOW = {low_bits}ull;
    {word} product = t.keep(mul_(a, b));
    t.keep(fma_(a, b, c)); t.keep(fma_(a ^ SIGN, b, c));
    t.keep(fma_(a, b, product ^ SIGN)); /* This leaves only the product's rounding error. */
    t.keep(add_(product, c)); t.keep(add_(a, b));
    t.keep(add_(c, c ^ SIGN ^ (a & LOW))); /* This cancels all but the last few digits. */
    t.keep(mul_(b, c)); t.keep(fma_(a, a, b)); t.keep(fma_(b, c, a));
""",
        members="\n    ".join([function("add", "x", "y"), function("mul", "x", "y"), function("fma", "x", "y", "z")]),
    )


# ex2, sin and tanh give trivial results for very large or very small inputs, so their inputs are from 2^-7 to 2^9.
SPECIAL = unit(r"""
#define APPLY(instruction, x) { u32 r; asm(instruction " %0, %1;" : "=r"(r) : "r"(x)); t.keep(r); }
    OPERANDS(u32);
    u32 small = (b & 0x83ffffffu) | 0x3c000000u, large = (c & 0x83ffffffu) | 0x40000000u;
    APPLY("rcp.approx.ftz.f32", a) APPLY("rsqrt.approx.ftz.f32", b & 0x7fffffffu)
    APPLY("sqrt.approx.ftz.f32", c & 0x7fffffffu) APPLY("lg2.approx.ftz.f32", a & 0x7fffffffu)
    APPLY("ex2.approx.ftz.f32", small) APPLY("ex2.approx.ftz.f32", large)
    APPLY("sin.approx.ftz.f32", small) APPLY("cos.approx.ftz.f32", large)
    APPLY("cvt.rn.f32.s32", a) APPLY("cvt.rzi.s32.f32", large + 0x0a000000u)
#if __CUDA_ARCH__ >= 750
    APPLY("tanh.approx.f32", small)
#endif
""")

SHUFFLE = unit(r"""
    OPERANDS(u32);
    u32 distance = t.step % 31u + 1u;
    t.keep(__shfl_sync(WARP, a, t.draw() & 31u)); t.keep(__shfl_xor_sync(WARP, b, distance));
    t.keep(__shfl_up_sync(WARP, c, distance)); t.keep(__shfl_down_sync(WARP, a, distance));
    t.keep(__ballot_sync(WARP, t.draw() & 1u));
""")

# Several threads may update the same word in any order, so only the word's final value goes into the checksum.
ATOMIC = unit(r"""
#define THEN_READ(work) { work; __syncwarp(); t.keep(*(volatile u32 *)(words + LANE)); __syncwarp(); }
    OPERANDS(u32);
    u32 *words = shared + (threadIdx.x - LANE), *contested = words + (t.draw() & 31u);
    u32 *own = words + (LANE ^ t.step % 32u);
    THEN_READ(t.keep(atomicExch(own, a)))
    THEN_READ(atomicAdd(contested, b))
    THEN_READ(atomicMax(contested, c))
    THEN_READ(atomicXor(contested, a))
    THEN_READ(u32 seen = *(volatile u32 *)own; t.keep(atomicCAS(own, seen ^ (b & 1u), c)))
""", start="shared[threadIdx.x] = 0;")  # fmt: skip

_EACH_REGISTER = f'_Pragma("unroll") for (int i = 0; i < {REGISTERS}; i++)'
REGISTER_FILE = unit(
    f"u32 addend = t.draw(); {_EACH_REGISTER} held[i] = t.keep(held[i]) * 0x2c9277b5u + addend;",
    members=f"u32 held[{REGISTERS}];",
    start=f"{_EACH_REGISTER} held[i] = t.draw();",
)

# Every second step writes the complement of the previous step's data. One warp writes a word and another reads it.
SHARED_MEMORY = unit(r"""
    u32 key = scramble(t.seed + t.step / 2u) * 0xc2b2ae35u, flip = 0u - (t.step & 1u);
    for (u32 word = threadIdx.x; word < t.shared_words; word += THREADS)
        shared[word] = scramble(word * 0x9e3779b1u + key) ^ flip;
    __syncthreads();
    for (u32 word = THREADS - 1u - threadIdx.x; word < t.shared_words; word += THREADS) t.keep(shared[word]);
    __syncthreads();
""")
