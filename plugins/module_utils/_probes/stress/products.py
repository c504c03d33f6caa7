"""Matrix products in one precision, each compared on the device with a checked reference."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

from ..._hardware.compute import Compute
from ..._vote.numbers import Float
from . import kernels
from .kernels import GROUP_SIZE, SPOT_SPACING
from .record import PrecisionResult
from .schedule import PRECISIONS

_FULL_ORDER, _SMALL_ORDER = 8192, 2048
_BATCH_S = 0.1
_INPUTS_LAST_S = 1.5
# How many powers of two the sizes in a matrix span; 0 is a uniform draw. They move the rate, so their order is fixed.
_SPREADS = (0, 12, 1, 5)
_SUM_BITS = 13  # An element of the result is at most this much larger than the largest factors' product.
# A fast product is given more terms in each sum. Otherwise checking its result would take a tenth of the time.
_DEPTH_OVER_ORDER = {"fp16": 2, "bf16": 2, "tf32": 2, "fp8": 4}


class MatrixShape(NamedTuple):
    order: int  # of the result
    depth: int
    factor_bytes: int
    result_bytes: int


def shape_of(compute: Compute, name: str) -> MatrixShape:
    """It is the same for all cards of a model, so that their rates can be compared.

    Cards with few FP64 units get small matrices, because a long kernel trips a display's watchdog.
    """
    precision = PRECISIONS[name]

    def of_order(order: int) -> MatrixShape:
        depth = order * _DEPTH_OVER_ORDER.get(name, 1)
        return MatrixShape(
            order, depth, order * depth * precision.factors.bits // 8, order**2 * precision.result.bits // 8
        )

    full = of_order(_FULL_ORDER)
    weak = precision.factors.bits == 64 and compute.fp32_over_fp64_rate > 4
    fits = 4 * (full.factor_bytes + full.result_bytes) <= compute.total_bytes()
    return full if fits and not weak else of_order(_SMALL_ORDER)


class MatrixBuffers:
    """What the precisions use in turn."""

    def __init__(self, compute: Compute, names: list[str]) -> None:
        self.compute, self.library = compute, compute.matrix_library()
        self.kernels = compute.kernels(kernels.SOURCE, kernels.NAMES)
        self.shapes = {name: shape_of(compute, name) for name in names}
        *_, factor_bytes, result_bytes = map(max, zip(*self.shapes.values()))
        self.a, self.b = compute.allocate(factor_bytes), compute.allocate(factor_bytes)
        self.reference, self.result = compute.allocate(result_bytes), compute.allocate(result_bytes)
        self.counter = compute.allocate(8)
        self.take_count()
        self.user: Products | None = None  # whose inputs the matrices hold

    def launch(self, kernel: str, threads: int, *arguments: int) -> None:
        self.kernels[kernel].launch(threads // GROUP_SIZE, GROUP_SIZE, arguments)

    def take_count(self) -> int:
        count = int.from_bytes(self.compute.read(self.counter, 8), "little")
        self.compute.write(self.counter, bytes(8))
        return count


def exponents(rng: Random, factors: Float, result: Float) -> tuple[int, int]:
    """Of the largest elements of a and b: anywhere in the range, but so that the result keeps all its digits."""
    lowest, lowest_product = (min(form.bias // 2, 40) - form.bias for form in (factors, result))
    product = rng.randint(max(lowest_product, 2 * lowest), min(result.bias - _SUM_BITS, 2 * factors.bias - 2))
    first = rng.randint(max(lowest, product - factors.bias + 1), min(factors.bias - 1, product - lowest))
    return first, product - first


class Products:
    def __init__(self, shop: MatrixBuffers, name: str, seed: int) -> None:
        self._shop, self._precision, self._shape = shop, PRECISIONS[name], shop.shapes[name]
        self._rng = Random(f"{seed}/{name}")
        self._product = shop.library.product(name, self._shape.order, self._shape.depth)
        self._batch, self._products, self._seconds, self._inputs_end_s = 1, 0, 0.0, 0.0
        self._input_sets = self._wrong_in_reference = self._wrong_words = 0
        self._self_check: bool | None = None

    def _new_inputs(self) -> None:
        shop, (factors, result, tolerance_bits, *_), (order, depth, *_) = self._shop, self._precision, self._shape
        first, second = exponents(self._rng, factors, result)
        form, tops = (factors.bits, factors.fraction_bits), (first + factors.bias, second + factors.bias)
        spread = _SPREADS[self._input_sets % len(_SPREADS)]
        for matrix, top in zip((shop.a, shop.b), tops):
            shop.launch("randomize", order * depth, matrix, *form, top, spread, self._rng.getrandbits(62))
        self._product.queue(shop.a, shop.b, shop.reference)
        shop.launch(
            "spot_check",
            (order // SPOT_SPACING) ** 2,
            *(shop.a, shop.b, shop.reference, order, depth, int(self._product.transposes_a), *form, *tops),
            *(result.bits, result.fraction_bits, first + second + result.bias),
            *(tolerance_bits, self._rng.getrandbits(62), shop.counter),
        )
        self._wrong_in_reference += shop.take_count()
        self._input_sets, self._inputs_end_s, shop.user = self._input_sets + 1, self._seconds + _INPUTS_LAST_S, self

    def _see_a_planted_flip(self) -> None:
        shop = self._shop
        self.multiply()
        last_word = shop.result + self._shape.result_bytes - 4
        shop.compute.write(last_word, bytes([shop.compute.read(last_word, 1)[0] ^ 1]))
        self.compare()
        seen = shop.take_count()
        self._self_check, self._wrong_words = seen >= 1, max(seen - 1, 0)

    def multiply(self) -> None:
        self._product.queue(self._shop.a, self._shop.b, self._shop.result)

    def compare(self) -> None:
        shop = self._shop
        shop.launch("compare", self._shape.result_bytes // 16, shop.result, shop.reference, shop.counter)

    def run_batch(self) -> bool:
        """About a tenth of a second of work. False if a result was wrong."""
        wrong_before = self._wrong_words + self._wrong_in_reference
        if self._shop.user is not self or self._seconds >= self._inputs_end_s:
            self._new_inputs()
        if self._self_check is None:
            self._see_a_planted_flip()

        def queue() -> None:
            for _ in range(self._batch):
                self.multiply()
                self.compare()

        seconds = self._shop.compute.timed(queue)
        self._products, self._seconds = self._products + self._batch, self._seconds + seconds
        self._batch = min(max(round(self._batch * _BATCH_S / seconds), 1), 500)
        self._wrong_words += self._shop.take_count()
        return self._wrong_words + self._wrong_in_reference == wrong_before

    def result(self, sm_mhz: float | None = None) -> PrecisionResult:
        operations = 2 * self._shape.order**2 * self._shape.depth * self._products
        return {
            "tflops": round(operations / self._seconds / 1e12, 3) if operations else None,
            "matrix_order": self._shape.order,
            "matrix_depth": self._shape.depth,
            "products": self._products,
            "input_sets": self._input_sets,
            "duration_s": round(self._seconds, 2),
            "sm_mhz": sm_mhz,
            "wrong_words": self._wrong_words,
            "wrong_in_reference": self._wrong_in_reference,
            "self_check": self._self_check,
        }
