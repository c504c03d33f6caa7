"""The tensor cores' instructions by architecture: the kernel that runs one, and how it lays its matrices out."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from . import kernels

Fragments = Sequence[Sequence[Sequence[float]]]  # by register, then by lane, then the numbers within the register


class Instruction(NamedTuple):
    """D = A x B + C. The counts are of the registers that each lane gives."""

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
    """On Hopper, mma would convert FP8 to FP16 first, and leave the FP8 multipliers untested."""
    if by_warpgroup:
        return Instruction(f"wgmma.mma_async.sync.aligned.m64n8k32.f32.{kind}.{kind}", 4, 2, 4)
    return _mma("m16n8k32", f"f32.{kind}.{kind}.f32", 4, 2, 4)


# Four warps share the B of their first, in shared memory. The descriptor says that its halves lie 128 bytes apart.
_SHARE_B = r"""
    u32 *tile = shared + threadIdx.x / 128u * 64u;
    __syncthreads();
    if (threadIdx.x % 128u < 32u) tile[LANE] = b[0], tile[32u + LANE] = b[1];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    u64 descriptor = (u64)(__cvta_generic_to_shared(tile) >> 4 & 0x3fffu) | 8ull << 16 | 8ull << 32;
"""


def source(instruction: Instruction, signs: int) -> str:
    word, letter = ("u64", "l") if instruction.bits == 64 else ("u32", "r")
    counts = {"d": instruction.c, "a": instruction.a, "b": instruction.b}
    places = iter(range(sum(counts.values())))
    d, a, b = ("{" + ", ".join(f"%{next(places)}" for _ in range(count)) + "}" for count in counts.values())

    def registers(name: str, mode: str = "") -> str:
        return ", ".join(f'"{mode}{letter}"({name}[{place}])' for place in range(counts[name]))

    def each(name: str, work: str) -> str:
        return f'_Pragma("unroll") for (int i = 0; i < {counts[name]}; i++) {work};'

    if instruction.by_warpgroup:
        text = (
            f"wgmma.fence.sync.aligned; {instruction.ptx} {d}, {a}, %{instruction.c + instruction.a}, 1, 1, 1; "
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        )
        multiply = f'asm volatile("{text}" : {registers("d", "+")} : {registers("a")}, "l"(descriptor) : "memory");'
    else:
        given = f"{registers('a')}, {registers('b')}"
        multiply = f'asm volatile("{instruction.ptx} {d}, {a}, {b}, {d};" : {registers("d", "+")} : {given});'
    return kernels.unit(f"""
    {word} a[{instruction.a}], b[{instruction.b}], d[{instruction.c}];
    {each("a", "t.operand(a[i], 0)")} {each("b", "t.operand(b[i], 1)")} {each("d", "t.operand(d[i], 2)")}
    {_SHARE_B * instruction.by_warpgroup}
    {multiply} {each("d", "d[i] = t.keep(d[i])")}
    /* The same product with the other sign cancels the first. */
    {each("a", f"a[i] ^= {signs}ull")}
    {multiply} {each("d", "t.keep(d[i])")}
""")


def _volta_product(a: Fragments, b: Fragments) -> list[list[float]]:
    """Each eight lanes work out a product of their own. A lane holds one row of its A, and one column of its B."""

    def element(register: int, lane: int) -> float:
        row, column = (lane & 1) + (register & 2) + (lane >> 4) * 4, (register & 5) + (lane & 2)
        left, right = (lane & 12 | place & 3 | (place & 4) << 2 for place in (row, column))
        return sum(sum(map(operator.mul, a[half][left], b[half][right])) for half in range(2))

    return [[element(register, lane) for lane in range(32)] for register in range(8)]


def product(instruction: Instruction, a: Fragments, b: Fragments) -> list[list[float]]:
    """A x B, by register and lane."""
    if instruction == VOLTA_FP16:
        return _volta_product(a, b)

    def line(registers: Fragments, place: int) -> list[float]:
        """Four lanes share a row of A or a column of B."""
        return [number for register in registers for lane in register[4 * place : 4 * place + 4] for number in lane]

    blocks = instruction.c // 2  # of eight rows
    rows = [[line(a[block::blocks], row) for row in range(8)] for block in range(blocks)]
    columns = [line(b, column) for column in range(8)]
    return [
        [sum(map(operator.mul, rows[place // 2][lane // 4], columns[lane % 4 * 2 + place % 2])) for lane in range(32)]
        for place in range(instruction.c)
    ]
