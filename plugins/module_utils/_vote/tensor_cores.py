"""The tensor cores' matrix instructions, the CUDA source that runs each, and the same matrix product on the CPU."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from . import kernels

Fragments = Sequence[Sequence[Sequence[float]]]  # a matrix as a warp holds it: [register][lane][number in register]


class Instruction(NamedTuple):
    """A PTX instruction for D = A x B + C. `a`, `b` and `c` are how many registers each lane holds of that matrix."""

    ptx: str
    a: int
    b: int
    c: int
    bits: int = 32

    @property
    def by_warpgroup(self) -> bool:
        return self.ptx.startswith("wgmma")


def _mma(shape: str, types: str, a: int, b: int, c: int, bits: int = 32) -> Instruction:
    return Instruction(f"mma.sync.aligned.{shape}.row.col.{types}", a, b, c, bits)


VOLTA_FP16 = _mma("m8n8k4", "f32.f16.f16.f32", 2, 2, 8)
TURING_FP16, TURING_INT8 = _mma("m16n8k8", "f32.f16.f16.f32", 2, 1, 4), _mma("m8n8k16", "s32.s8.s8.s32", 1, 1, 2)
FP16, BF16 = (_mma("m16n8k16", f"f32.{kind}.{kind}.f32", 4, 2, 4) for kind in ("f16", "bf16"))
TF32, INT8 = _mma("m16n8k8", "f32.tf32.tf32.f32", 4, 2, 4), _mma("m16n8k32", "s32.s8.s8.s32", 4, 2, 4)
FP64 = _mma("m8n8k4", "f64.f64.f64.f64", 1, 1, 2, bits=64)


def fp8(kind: str, by_warpgroup: bool) -> Instruction:
    """Return the FP8 instruction. Hopper needs wgmma, as its mma converts to FP16 and skips the FP8 multipliers."""
    if by_warpgroup:
        return Instruction(f"wgmma.mma_async.sync.aligned.m64n8k32.f32.{kind}.{kind}", 4, 2, 4)
    return _mma("m16n8k32", f"f32.{kind}.{kind}.f32", 4, 2, 4)


# wgmma reads the matrix B from shared memory. In each group of four warps, the first warp writes B there, as two halves
# that start 128 bytes apart.
_SHARE_B = r"""
    u32 *tile = shared + threadIdx.x / 128u * 64u;
    __syncthreads();
    if (threadIdx.x % 128u < 32u) tile[LANE] = b[0], tile[32u + LANE] = b[1];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    u64 descriptor = (u64)(__cvta_generic_to_shared(tile) >> 4 & 0x3fffu) | 8ull << 16 | 8ull << 32;
"""


def source(instruction: Instruction, signs: int) -> str:
    """Return the CUDA kernel that runs this instruction. `signs` is a mask of the sign bits in a register of A."""
    word, letter = ("u64", "l") if instruction.bits == 64 else ("u32", "r")
    counts = {"d": instruction.c, "a": instruction.a, "b": instruction.b}
    placeholders = iter(range(sum(counts.values())))
    d, a, b = ("{" + ", ".join(f"%{next(placeholders)}" for _ in range(count)) + "}" for count in counts.values())

    def registers(name: str, mode: str = "") -> str:
        return ", ".join(f'"{mode}{letter}"({name}[{place}])' for place in range(counts[name]))

    def for_each(name: str, work: str) -> str:
        return f'_Pragma("unroll") for (int i = 0; i < {counts[name]}; i++) {work};'

    share_b = _SHARE_B if instruction.by_warpgroup else ""
    if instruction.by_warpgroup:
        text = (
            f"wgmma.fence.sync.aligned; {instruction.ptx} {d}, {a}, %{instruction.c + instruction.a}, 1, 1, 1; "
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        )
        multiply = f'asm volatile("{text}" : {registers("d", "+")} : {registers("a")}, "l"(descriptor) : "memory");'
    else:
        inputs = f"{registers('a')}, {registers('b')}"
        multiply = f'asm volatile("{instruction.ptx} {d}, {a}, {b}, {d};" : {registers("d", "+")} : {inputs});'
    return kernels.unit(f"""
    {word} a[{instruction.a}], b[{instruction.b}], d[{instruction.c}];
    {for_each("a", "t.operand(a[i], 0)")} {for_each("b", "t.operand(b[i], 1)")} {for_each("d", "t.operand(d[i], 2)")}
    {share_b}
    {multiply} {for_each("d", "d[i] = t.keep(d[i])")}
    /* The same product with the other sign cancels the first. */
    {for_each("a", f"a[i] ^= {signs}ull")}
    {multiply} {for_each("d", "t.keep(d[i])")}
""")


def _volta_product(a: Fragments, b: Fragments) -> list[list[float]]:
    """Return A x B as Volta lays it out. A warp computes four products, each in eight of its threads (lanes).

    Each thread holds one row of A and one column of B.
    """

    def element(register: int, lane: int) -> float:
        row, column = (lane & 1) + (register & 2) + (lane >> 4) * 4, (register & 5) + (lane & 2)
        left, right = (lane & 12 | place & 3 | (place & 4) << 2 for place in (row, column))
        return sum(sum(map(operator.mul, a[half][left], b[half][right])) for half in range(2))

    return [[element(register, lane) for lane in range(32)] for register in range(8)]


def product(instruction: Instruction, a: Fragments, b: Fragments) -> list[list[float]]:
    """Return A x B, laid out by register and lane as the instruction leaves it."""
    if instruction == VOLTA_FP16:
        return _volta_product(a, b)

    def line(registers: Fragments, place: int) -> list[float]:
        """Return one row of A or one column of B, which is spread over four lanes."""
        return [number for register in registers for lane in register[4 * place : 4 * place + 4] for number in lane]

    blocks = instruction.c // 2  # A block is eight rows of the result.
    rows = [[line(a[block::blocks], row) for row in range(8)] for block in range(blocks)]
    columns = [line(b, column) for column in range(8)]
    return [
        [sum(map(operator.mul, rows[place // 2][lane // 4], columns[lane % 4 * 2 + place % 2])) for lane in range(32)]
        for place in range(instruction.c)
    ]
