"""Computes on the CPU the exact results of one warp of the vote. This reveals a fault that all SMs share.

Each function here repeats the kernel of the same name in kernels.py, caches.py or tensor_cores.py, step by step.
"""

from __future__ import annotations

import ctypes
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterable
from typing import Any

from . import caches, tensor_cores
from .kernels import REGISTERS, THREADS
from .numbers import FP16, FP32, FP64, Float, Regime
from .tensor_cores import Instruction

LANES = range(32)
_WORD, _DOUBLE_WORD = (1 << 32) - 1, (1 << 64) - 1
_STRUCT_FORMATS = {FP16: "<2e", FP32: "<f", FP64: "<d"}

Value = list[int]  # a register's content in each of the warp's 32 lanes


def _scramble(x: int) -> int:
    x &= _WORD
    x = (x ^ x >> 16) * 0x85EBCA6B & _WORD
    return x ^ x >> 13


def _signed(x: int) -> int:
    return x - (x >> 31 << 32)


class Warp:
    """Simulates the kernel's `struct Thread` for all 32 threads (lanes) of a warp at once."""

    def __init__(self, seed: int, shared_words: int) -> None:
        self.seed, self.shared_words, self.step = seed, shared_words, 0
        self.regime: Regime
        self.held: list[Value] = []  # the values that the kernel carries from one step to the next
        self._states = [_scramble(_scramble(seed + lane * 0x9E3779B1) * 0xC2B2AE35) for lane in LANES]
        self._signatures = [0] * len(LANES)

    def draw(self) -> Value:
        """Return each lane's next random word."""
        self._states = [state * 0x2C9277B5 + 0xAC564B05 & _WORD for state in self._states]
        return list(map(_scramble, self._states))

    def keep(self, lanes: Iterable[int], bits: int = 32) -> Value:
        """Mix each thread's value into that thread's checksum, and return the values cut to `bits`."""
        value = [word & (1 << bits) - 1 for word in lanes]
        for shift in range(0, bits, 32):
            self._signatures = [
                (old << 13 | old >> 19) * 0x9E3779B1 + (new >> shift) & _WORD
                for old, new in zip(self._signatures, value)
            ]
        return value

    def operand(self, which: int, bits: int = 32) -> Value:
        """Return a random operand, shaped by this step's masks, and add it to the checksum.

        `which` is 0 for a, 1 for b and 2 for c.
        """
        drawn, (keep, force) = self.draw(), self.regime[which]
        if bits == 64:
            drawn = [high << 32 | low for low, high in zip(drawn, self.draw())]
        return self.keep((word & keep | force for word in drawn), bits)

    def operands(self, bits: int = 32) -> list[Value]:
        return [self.operand(which, bits) for which in range(3)]

    def finish(self) -> int:
        """Return the checksum of the whole warp."""
        self.keep(self._states)
        terms = (
            (lane << 32 | signature) * 0xBF58476D1CE4E5B9 & _DOUBLE_WORD
            for lane, signature in enumerate(self._signatures)
        )
        return sum((term ^ term >> 31) * 0x94D049BB133111EB for term in terms) & _DOUBLE_WORD


ReferenceStep = Callable[[Warp], None]


def signature(step: ReferenceStep, regimes: list[Regime], seed: int, shared_words: int) -> int:
    """Return the checksum that a block's first warp should give after one step with each of these operand masks."""
    warp = Warp(seed, shared_words)
    for warp.step, warp.regime in enumerate(regimes):
        step(warp)
    return warp.finish()


def _integer_results(a: int, b: int, c: int) -> tuple[int, ...]:
    wide, both = a * b + (c << 32 | a), b << 32 | a
    picked = sum((both >> 8 * (c >> 4 * place & 7) & 255) << 8 * place for place in range(4))
    return (
        a + b, a - c, b * c, wide, wide >> 32,
        _signed(a) * _signed(c) >> 32, a & b ^ ~c, both >> (c & 31),
        _signed(a) >> (b & 31), picked,
        min(a, b), max(_signed(b), _signed(c)),
        bin(a).count("1"), 32 - b.bit_length(), int(f"{c:032b}"[::-1], 2),
    )  # fmt: skip


def integer(warp: Warp) -> None:
    for result in zip(*map(_integer_results, *warp.operands())):
        warp.keep(result)


@functools.cache
def _fused_multiply_add(form: Float) -> Any:
    """Return the C library's fused multiply-add, as Python has none before 3.13.

    FP16 uses the double version, and so is rounded twice. That is safe: the double result is either exact, or too far
    from halfway between two FP16 values for the first rounding to matter.
    """
    name, number = ("fmaf", ctypes.c_float) if form == FP32 else ("fma", ctypes.c_double)
    return ctypes.CFUNCTYPE(number, number, number, number)((name, ctypes.CDLL("libm.so.6")))


def _packed(form: Float, numbers: Iterable[float]) -> int:
    """Return the numbers packed into one register, each rounded to the nearest value, or to infinity if too large."""
    too_large = math.inf if form == FP64 else math.ldexp(2 - 2 ** -(form.fraction_bits + 1), form.bias)
    bounded = (math.copysign(math.inf, number) if abs(number) >= too_large else number for number in numbers)
    return int.from_bytes(struct.pack(_STRUCT_FORMATS[form], *bounded), "little")


def floating(form: Float, low_bits: int, warp: Warp) -> None:
    bits, fused = max(form.bits, 32), _fused_multiply_add(form)

    def keep(function: Callable[..., float], *inputs: Value) -> Value:
        numbers = (
            [struct.unpack(_STRUCT_FORMATS[form], lane.to_bytes(bits // 8, "little")) for lane in x] for x in inputs
        )
        return warp.keep((_packed(form, map(function, *lane)) for lane in zip(*numbers)), bits)

    def negated(value: Value) -> Value:
        return [lane ^ signs for lane in value]

    (a, b, c), signs = warp.operands(bits), form.signs
    product = keep(operator.mul, a, b)
    keep(fused, a, b, c)
    keep(fused, negated(a), b, c)
    keep(fused, a, b, negated(product))
    keep(operator.add, product, c)
    keep(operator.add, a, b)
    keep(operator.add, c, [near ^ digits & low_bits for near, digits in zip(negated(c), a)])
    keep(operator.mul, b, c)
    keep(fused, a, a, b)
    keep(fused, b, c, a)


def shuffle(warp: Warp) -> None:
    (a, b, c), distance = warp.operands(), warp.step % 31 + 1
    warp.keep(a[source & 31] for source in warp.draw())
    warp.keep(b[lane ^ distance] for lane in LANES)
    warp.keep(c[lane - distance if lane >= distance else lane] for lane in LANES)
    warp.keep(a[lane + distance if lane + distance < 32 else lane] for lane in LANES)
    warp.keep([sum((drawn & 1) << lane for lane, drawn in enumerate(warp.draw()))] * 32)


def atomic(warp: Warp) -> None:
    (a, b, c), contested = warp.operands(), [drawn & 31 for drawn in warp.draw()]
    own = [lane ^ warp.step % 32 for lane in LANES]
    previous_words = warp.held[0] if warp.held else [0] * 32
    warp.keep(previous_words[word] for word in own)
    words = warp.keep(a[lane] for lane in own)
    combinations: list[tuple[Callable[[int, int], int], Value]] = [(operator.add, b), (max, c), (operator.xor, a)]
    for combine, value in combinations:
        for word, given in zip(contested, value):
            words[word] = combine(words[word], given)
        words = warp.keep(words)
    warp.keep(words[word] for word in own)
    warp.held = [warp.keep(words[word] if b[lane] & 1 else c[lane] for word, lane in enumerate(own))]


def register_file(warp: Warp) -> None:
    held = warp.held or [warp.draw() for _ in range(REGISTERS)]
    addend = warp.draw()
    warp.held = [[old * 0x2C9277B5 + more for old, more in zip(warp.keep(register), addend)] for register in held]


def shared_memory(warp: Warp) -> None:
    key, flip = _scramble(warp.seed + warp.step // 2) * 0xC2B2AE35, -(warp.step & 1)
    for last in range(THREADS - 1, warp.shared_words, THREADS):
        warp.keep(_scramble((last - lane) * 0x9E3779B1 + key) ^ flip for lane in LANES)


def l1_cache(warp: Warp) -> None:
    key, flip = _scramble(warp.seed) * 0xC2B2AE35, -(warp.step // caches.L1_READS_PER_WRITE & 1)
    for last in range(THREADS - 1, caches.l1_slice_bytes(4 * warp.shared_words) // 4, THREADS):
        warp.keep(_scramble((last - lane) * 0x9E3779B1 + key) ^ flip for lane in LANES)


def _signed_bytes(register: int) -> list[float]:
    return list(struct.unpack("4b", register.to_bytes(4, "little")))


def tensor(instruction: Instruction, factor: Float | None, signs: int, warp: Warp) -> None:
    """Repeat one step of a tensor-core kernel. `factor` is the format of A and B, or None for 8-bit integers."""
    bits, total = instruction.bits, FP64 if factor == FP64 else FP32
    a = [warp.operand(0, bits) for _ in range(instruction.a)]
    b = [warp.operand(1, bits) for _ in range(instruction.b)]
    d = [warp.operand(2, bits) for _ in range(instruction.c)]
    read = factor.values if factor else _signed_bytes
    right = [list(map(read, register)) for register in b]

    def added(term: float, old: int) -> int:
        return _packed(total, [term + total.values(old)[0]]) if factor else int(term) + old

    for flip in (0, signs):
        terms = tensor_cores.product(instruction, [[read(lane ^ flip) for lane in register] for register in a], right)
        d = [warp.keep(map(added, new, old), bits) for new, old in zip(terms, d)]
