"""Floating-point formats, and the regimes: masks that turn random bits into operands of a chosen kind."""

from __future__ import annotations

import math
from random import Random
from typing import NamedTuple

# A regime is a kind of operand, such as subnormal numbers. Each kernel has a table of this many regimes, and moves to
# the next one at every step.
REGIMES = 128
# In a tensor-core kernel, the first this many steps use operands whose sums need no rounding. The CPU can then compute
# exactly the same results.
EXACT_REGIMES = 4


class Mask(NamedTuple):
    """An operand is (random bits & keep) | force."""

    keep: int
    force: int


Regime = tuple[Mask, Mask, Mask]  # the masks of the operands a, b and c in a * b + c


class Float(NamedTuple):
    """A binary floating-point format."""

    exponent_bits: int
    fraction_bits: int

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def top(self) -> int:
        """The largest exponent field of a finite number."""
        return 2 * self.bias

    @property
    def fraction(self) -> int:
        """A mask of the fraction's bits."""
        return (1 << self.fraction_bits) - 1

    @property
    def signs(self) -> int:
        """A mask of the sign bits of all numbers in a register."""
        return self.mask(0, 0, 0, 0).keep

    def mask(self, exponent: int, free_exponent: int, free_fraction: int, fraction: int) -> Mask:
        """Return a mask that turns random bits into numbers with this exponent field and this fraction.

        The sign stays random, and so do the bits that are set in `free_exponent` and `free_fraction`. For a format
        narrower than 32 bits, the mask is repeated to fill a register.
        """
        exponent = min(max(exponent, 0), self.top) & ~free_exponent
        if exponent | free_exponent > self.top:  # Avoid infinity and NaN, which would hide errors in other operands.
            free_exponent &= ~1
        keep = 1 << self.bits - 1 | free_exponent << self.fraction_bits | free_fraction
        copies = sum(1 << shift for shift in range(0, 32, self.bits))
        return Mask(keep * copies, (exponent << self.fraction_bits | fraction) * copies)

    def values(self, register: int) -> list[float]:
        """Return the numbers that are packed in a register, starting at its lowest bits."""
        numbers = []
        for shift in range(0, 32, self.bits):
            bits = register >> shift
            exponent = bits >> self.fraction_bits & self.top + 1
            significand = bits & self.fraction
            if exponent:  # A normal number has an implicit leading 1.
                significand |= 1 << self.fraction_bits
            if exponent > self.top:
                magnitude = math.inf
            else:
                magnitude = math.ldexp(significand, max(exponent, 1) - self.bias - self.fraction_bits)
            is_negative = bits >> self.bits - 1 & 1
            numbers.append(-magnitude if is_negative else magnitude)
        return numbers


E4M3, E5M2, BF16, FP16, FP32, FP64 = Float(4, 3), Float(5, 2), Float(8, 7), Float(5, 10), Float(8, 23), Float(11, 52)


# The kinds of floating-point operands that the vote uses for a * b + c.
_ANY_PRODUCT, _SUBNORMAL_FACTOR, _SUBNORMAL_RESULT, _LARGEST_RESULT = range(4)
_EVERYDAY_SIZES, _MOSTLY_ONES, _MOSTLY_ZEROS, _ANY_SIZES = range(4, 8)
_KINDS = 8


def _sparse_bits(rng: Random, bits: int) -> int:
    """Return random bits, of which about one in eight is set."""
    return rng.getrandbits(bits) & rng.getrandbits(bits) & rng.getrandbits(bits)


def _float_regime(rng: Random, kind: int, factor: Float, total: Float) -> Regime:
    """Return masks for a, b and c that make c about as large as a * b, so that both affect the sum.

    `factor` is the format of a and b, and `total` the format of c and the result.
    """
    # Exponent steps left free below overflow. A tensor core adds up many products, so it needs more.
    headroom = 4 if factor == total else 10
    lowest, highest = 1 - total.bias, total.bias - headroom
    a_exponent = rng.randint(1, factor.top) - factor.bias
    product_exponent = rng.randint(lowest, highest)
    if kind == _SUBNORMAL_FACTOR:
        a_exponent = -factor.bias
    elif kind == _SUBNORMAL_RESULT:
        a_exponent, product_exponent = -rng.randint(1, factor.bias), lowest - rng.randint(0, total.fraction_bits // 2)
    elif kind == _LARGEST_RESULT:
        a_exponent, product_exponent = rng.randint(0, factor.bias), highest
    elif kind == _EVERYDAY_SIZES:
        a_exponent, product_exponent = rng.randint(-4, 4), rng.randint(-4, 4)
    b_exponent = min(max(product_exponent - a_exponent, -factor.bias), factor.bias)

    def mask(form: Float, exponent: int) -> Mask:
        if kind == _ANY_SIZES:
            fixed = 1 << rng.randrange(form.exponent_bits)
            return form.mask(0, form.top + 1 & ~fixed, form.fraction, 0)
        # Fractions of nearly all ones or nearly all zeros give the longest carries and the most ties in rounding.
        free = _sparse_bits(rng, form.fraction_bits) if kind in (_MOSTLY_ONES, _MOSTLY_ZEROS) else form.fraction
        return form.mask(exponent + form.bias, 1, free, form.fraction & ~free if kind == _MOSTLY_ONES else 0)

    return mask(factor, a_exponent), mask(factor, b_exponent), mask(total, a_exponent + b_exponent)


def float_regimes(rng: Random, form: Float) -> list[Regime]:
    return [_float_regime(rng, place % _KINDS, form, form) for place in range(REGIMES)]


def _exact_regime(rng: Random, factor: Float, total: Float, digits: int) -> Regime:
    """Return masks for a, b and c that leave so few binary digits that no sum is rounded.

    The addend c has one more digit than a product, so that no sum is zero: a tensor core may give a zero either sign.
    """
    a_exponent, b_exponent = (rng.randint(-4, 4) for _ in range(2))

    def mask(form: Float, exponent: int, digits: int, last: int = 0) -> Mask:
        unused = form.fraction_bits - digits
        return form.mask(exponent + form.bias, 0, form.fraction >> unused << unused, last << unused >> 1)

    return (
        mask(factor, a_exponent, digits),
        mask(factor, b_exponent, digits),
        mask(total, a_exponent + b_exponent, 2 * digits, last=1),
    )


def tensor_regimes(rng: Random, factor: Float, total: Float, exact_digits: int) -> list[Regime]:
    exact = [_exact_regime(rng, factor, total, exact_digits) for _ in range(EXACT_REGIMES)]
    return exact + [_float_regime(rng, place % _KINDS, factor, total) for place in range(EXACT_REGIMES, REGIMES)]


def integer_regimes(rng: Random) -> list[Regime]:
    """Return masks for 32-bit integer operands: any value, small, mostly zeros, mostly ones, or small and negative."""

    def mask(kind: int) -> Mask:
        everything, small, few = (1 << 32) - 1, (1 << rng.randint(1, 32)) - 1, _sparse_bits(rng, 32)
        masks = (
            Mask(everything, 0),
            Mask(small, 0),
            Mask(few, 0),
            Mask(few, everything & ~few),
            Mask(small, everything & ~small),
        )
        return masks[kind]

    regimes = []
    for place in range(REGIMES):
        a, b, c_kind = mask(place % 5), mask(rng.randrange(5)), rng.randrange(5)
        regimes.append((a, b, mask(c_kind if place % 2 else 0)))
    return regimes
