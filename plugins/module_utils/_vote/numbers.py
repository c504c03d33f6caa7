"""Number formats, and the masks that turn random bits into operands of a chosen kind."""

from __future__ import annotations

import math
from random import Random
from typing import NamedTuple

REGIMES = 128  # The kernels go round a table of this many.
EXACT_REGIMES = 4  # A tensor-core table starts with these. Their sums need no rounding, so the host can check them.


class Mask(NamedTuple):
    """An operand is (random bits & keep) | force."""

    keep: int
    force: int


Regime = tuple[Mask, Mask, Mask]  # for a, b and c of a * b + c


class Float(NamedTuple):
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
        return (1 << self.fraction_bits) - 1

    @property
    def signs(self) -> int:
        return self.mask(0, 0, 0, 0).keep

    def mask(self, exponent: int, free_exponent: int, free_fraction: int, fraction: int) -> Mask:
        """The sign is always free. Formats narrower than a register fill it."""
        exponent = min(max(exponent, 0), self.top) & ~free_exponent
        if exponent | free_exponent > self.top:  # No operand is infinite or NaN, as those would swallow the others.
            free_exponent &= ~1
        keep = 1 << self.bits - 1 | free_exponent << self.fraction_bits | free_fraction
        copies = sum(1 << shift for shift in range(0, 32, self.bits))
        return Mask(keep * copies, (exponent << self.fraction_bits | fraction) * copies)

    def values(self, register: int) -> list[float]:
        """Lowest bits first."""
        found = []
        for shift in range(0, 32, self.bits):
            bits = register >> shift
            exponent = bits >> self.fraction_bits & self.top + 1
            whole = bits & self.fraction | bool(exponent) << self.fraction_bits
            size = (
                math.inf
                if exponent > self.top
                else math.ldexp(whole, max(exponent, 1) - self.bias - self.fraction_bits)
            )
            found.append(-size if bits >> self.bits - 1 & 1 else size)
        return found


E4M3, E5M2, BF16, FP16, FP32, FP64 = Float(4, 3), Float(5, 2), Float(8, 7), Float(5, 10), Float(8, 23), Float(11, 52)


def _sparse(rng: Random, bits: int) -> int:
    return rng.getrandbits(bits) & rng.getrandbits(bits) & rng.getrandbits(bits)


def _float_regime(rng: Random, kind: int, factor: Float, total: Float) -> Regime:
    """The addend is about as large as the product, so that both count in the sum."""
    headroom = 4 if factor == total else 10  # A tensor core adds up many products.
    lowest, highest = 1 - total.bias, total.bias - headroom
    first = rng.randint(1, factor.top) - factor.bias
    product = rng.randint(lowest, highest)
    if kind == 1:  # a subnormal factor
        first = -factor.bias
    elif kind == 2:  # a subnormal result
        first, product = -rng.randint(1, factor.bias), lowest - rng.randint(0, total.fraction_bits // 2)
    elif kind == 3:  # the largest results
        first, product = rng.randint(0, factor.bias), highest
    elif kind == 4:  # the sizes that programs mostly meet
        first, product = rng.randint(-4, 4), rng.randint(-4, 4)
    second = min(max(product - first, -factor.bias), factor.bias)

    def mask(form: Float, exponent: int) -> Mask:
        if kind == 7:  # any sizes at all
            fixed = 1 << rng.randrange(form.exponent_bits)
            return form.mask(0, form.top + 1 & ~fixed, form.fraction, 0)
        # Kinds 5 and 6 have nearly all ones and nearly all zeros, which give the longest carries and the most ties.
        free = _sparse(rng, form.fraction_bits) if kind in (5, 6) else form.fraction
        return form.mask(exponent + form.bias, 1, free, form.fraction & ~free if kind == 5 else 0)

    return mask(factor, first), mask(factor, second), mask(total, first + second)


def float_regimes(rng: Random, form: Float) -> list[Regime]:
    return [_float_regime(rng, place % 8, form, form) for place in range(REGIMES)]


def _exact_regime(rng: Random, factor: Float, total: Float, digits: int) -> Regime:
    """The addend has one more digit than a product. So no sum is zero, whose sign a tensor core may choose."""
    first, second = (rng.randint(-4, 4) for _ in range(2))

    def mask(form: Float, exponent: int, digits: int, last: int = 0) -> Mask:
        unused = form.fraction_bits - digits
        return form.mask(exponent + form.bias, 0, form.fraction >> unused << unused, last << unused >> 1)

    return mask(factor, first, digits), mask(factor, second, digits), mask(total, first + second, 2 * digits, last=1)


def tensor_regimes(rng: Random, factor: Float, total: Float, exact_digits: int) -> list[Regime]:
    exact = [_exact_regime(rng, factor, total, exact_digits) for _ in range(EXACT_REGIMES)]
    return exact + [_float_regime(rng, place % 8, factor, total) for place in range(EXACT_REGIMES, REGIMES)]


def integer_regimes(rng: Random) -> list[Regime]:
    def mask(kind: int) -> Mask:
        everything, small, few = (1 << 32) - 1, (1 << rng.randint(1, 32)) - 1, _sparse(rng, 32)
        keep = (everything, small, few, few, small)[kind]
        return Mask(keep, everything & ~keep if kind > 2 else 0)

    return [(mask(place % 5), mask(rng.randrange(5)), mask(rng.randrange(5) * (place % 2))) for place in range(REGIMES)]
