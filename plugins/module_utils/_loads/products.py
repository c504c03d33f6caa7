"""Matrix products, which are all checked on the GPU.

For each set of random inputs, the first product becomes the *reference*, and is spot-checked without cuBLAS. Every
later product of those inputs must equal the reference bit for bit.
"""

from __future__ import annotations

from random import Random
from typing import NamedTuple

from .._hardware.compute import Compute, ProductLayout
from .._vote.numbers import Float
from . import product_kernels as kernels
from .precisions import PRECISIONS
from .product_kernels import GROUP_SIZE, SPOT_SPACING
from .record import PrecisionResult

_FULL_ORDER, _SMALL_ORDER = 8192, 2048
_BATCH_S = 0.1  # A batch of products should take about this long.
_MAX_BATCH_SIZE = 500
_INPUTS_LAST_S = 1.5  # The inputs are replaced after this much time on the GPU.
# Each new set of inputs takes the next of these spreads. With a spread of 12, a matrix's numbers span 12 powers of two;
# with 0 they are uniformly distributed. The spread affects the speed, so all GPUs use the same sequence.
_SPREADS = (0, 12, 1, 5)
# Headroom against overflow: an element of the result is at most 2**13 times the product of the largest inputs.
_SUM_BITS = 13
# Fast precisions multiply an N x 2N matrix by a 2N x N one (4N for FP8). With square matrices the product would be so
# quick that checking it took a tenth of the time.
_DEPTH_OVER_ORDER = {"fp16": 2, "bf16": 2, "tf32": 2, "fp8": 4}


class MatrixShape(NamedTuple):
    order: int  # the result's number of rows, and of columns
    depth: int  # the number of terms in each element's sum
    factor_bytes: int  # the size of each of the two input matrices
    result_bytes: int


def shape_of(compute: Compute, name: str) -> MatrixShape:
    """Return a precision's matrix shape. All cards of a model get the same shape, so their rates can be compared.

    Cards that are slow at FP64 get small matrices. If the GPU drives a display, the driver kills a long kernel.
    """
    precision = PRECISIONS[name]

    def of_order(order: int) -> MatrixShape:
        depth = order * _DEPTH_OVER_ORDER.get(name, 1)
        return MatrixShape(
            order, depth, order * depth * precision.factors.bits // 8, order**2 * precision.result.bits // 8
        )

    full = of_order(_FULL_ORDER)
    slow_at_fp64 = precision.factors.bits == 64 and compute.fp32_over_fp64_rate > 4
    fits = 4 * (full.factor_bytes + full.result_bytes) <= compute.total_bytes()
    return full if fits and not slow_at_fp64 else of_order(_SMALL_ORDER)


class MatrixBuffers:
    """The matrices and kernels on the GPU. All precisions share them, so they are sized for the largest."""

    def __init__(self, compute: Compute, names: list[str]) -> None:
        self.compute, self.library = compute, compute.matrix_library()
        self.kernels = compute.kernels(kernels.SOURCE, kernels.NAMES)
        self.shapes = {name: shape_of(compute, name) for name in names}
        factor_bytes = max(shape.factor_bytes for shape in self.shapes.values())
        result_bytes = max(shape.result_bytes for shape in self.shapes.values())
        self.a, self.b = compute.allocate(factor_bytes), compute.allocate(factor_bytes)
        self.reference, self.result = compute.allocate(result_bytes), compute.allocate(result_bytes)
        self.counter = compute.allocate(8)
        self.take_count()
        self.user: Products | None = None  # the precision whose inputs are in the matrices now

    def launch(self, kernel: str, threads: int, *arguments: int) -> None:
        self.kernels[kernel].launch(threads // GROUP_SIZE, GROUP_SIZE, arguments)

    def take_count(self) -> int:
        """Return the number of errors that the kernels have counted, and reset the counter."""
        count = int.from_bytes(self.compute.read(self.counter, 8), "little")
        self.compute.write(self.counter, bytes(8))
        return count


def exponents(rng: Random, factors: Float, result: Float) -> tuple[int, int]:
    """Choose the exponents of the largest elements of the two input matrices.

    They are random over the format's whole range, except that the result must neither overflow nor underflow.
    """
    lowest, lowest_product = (min(form.bias // 2, 40) - form.bias for form in (factors, result))
    product = rng.randint(max(lowest_product, 2 * lowest), min(result.bias - _SUM_BITS, 2 * factors.bias - 2))
    first = rng.randint(max(lowest, product - factors.bias + 1), min(factors.bias - 1, product - lowest))
    return first, product - first


class Products:
    """Runs and checks the products of one precision, and counts their time and their errors."""

    def __init__(self, buffers: MatrixBuffers, name: str, seed: int) -> None:
        self._buffers, self._precision, self._shape = buffers, PRECISIONS[name], buffers.shapes[name]
        self._rng = Random(f"{seed}/{name}")
        self._layout = ProductLayout(
            self._shape.order, self._shape.order, self._shape.depth, transposes_a=name == "fp8"
        )
        self._product = buffers.library.product(name, self._layout)
        self._batch_size = 1
        self._product_count = 0
        self._seconds = 0.0
        self._inputs_end_s = 0.0  # The inputs are replaced when `_seconds` reaches this value.
        self._input_sets = self._wrong_in_reference = self._wrong_words = 0
        self._self_check: bool | None = None

    def _new_inputs(self) -> None:
        """Fill both input matrices with random numbers, and compute and spot-check their reference product."""
        buffers, order, depth = self._buffers, self._shape.order, self._shape.depth
        factors, result = self._precision.factors, self._precision.result
        a_exponent, b_exponent = exponents(self._rng, factors, result)
        factor_format = factors.bits, factors.fraction_bits
        # Each matrix's largest exponent, with the bias added as the floating-point format stores it.
        tops = a_exponent + factors.bias, b_exponent + factors.bias
        spread = _SPREADS[self._input_sets % len(_SPREADS)]
        for matrix, top in zip((buffers.a, buffers.b), tops):
            buffers.launch("randomize", order * depth, matrix, *factor_format, top, spread, self._rng.getrandbits(62))
        self._product.queue(buffers.a, buffers.b, buffers.reference)
        buffers.launch(
            "spot_check",
            (order // SPOT_SPACING) ** 2,
            *(buffers.a, buffers.b, buffers.reference, order, depth, int(self._layout.transposes_a)),
            *(*factor_format, *tops),
            *(result.bits, result.fraction_bits, a_exponent + b_exponent + result.bias),
            *(self._precision.tolerance_bits, self._rng.getrandbits(62), buffers.counter),
        )
        self._wrong_in_reference += buffers.take_count()
        self._input_sets += 1
        self._inputs_end_s = self._seconds + _INPUTS_LAST_S
        buffers.user = self

    def _run_self_check(self) -> None:
        """Flip one bit of a product on purpose, to prove that the comparison notices. Further errors count as real."""
        buffers = self._buffers
        self.multiply()
        last_word = buffers.result + self._shape.result_bytes - 4
        buffers.compute.write(last_word, bytes([buffers.compute.read(last_word, 1)[0] ^ 1]))
        self.compare()
        counted = buffers.take_count()
        self._self_check = counted >= 1
        self._wrong_words = max(counted - 1, 0)

    def multiply(self) -> None:
        self._product.queue(self._buffers.a, self._buffers.b, self._buffers.result)

    def compare(self) -> None:
        buffers = self._buffers
        buffers.launch("compare", self._shape.result_bytes // 16, buffers.result, buffers.reference, buffers.counter)

    def run_batch(self) -> bool:
        """Multiply and compare for about a tenth of a second. Return False if a result was wrong."""
        wrong_before = self._wrong_words + self._wrong_in_reference
        if self._buffers.user is not self or self._seconds >= self._inputs_end_s:
            self._new_inputs()
        if self._self_check is None:
            self._run_self_check()

        def queue() -> None:
            for _ in range(self._batch_size):
                self.multiply()
                self.compare()

        seconds = self._buffers.compute.timed(queue)
        self._product_count += self._batch_size
        self._seconds += seconds
        self._batch_size = min(max(round(self._batch_size * _BATCH_S / seconds), 1), _MAX_BATCH_SIZE)
        self._wrong_words += self._buffers.take_count()
        return self._wrong_words + self._wrong_in_reference == wrong_before

    def result(self, sm_mhz: float | None = None) -> PrecisionResult:
        operations = 2 * self._shape.order**2 * self._shape.depth * self._product_count
        return {
            "tflops": round(operations / self._seconds / 1e12, 3) if operations else None,
            "matrix_order": self._shape.order,
            "matrix_depth": self._shape.depth,
            "products": self._product_count,
            "input_sets": self._input_sets,
            "duration_s": round(self._seconds, 2),
            "sm_mhz": sm_mhz,
            "wrong_words": self._wrong_words,
            "wrong_in_reference": self._wrong_in_reference,
            "self_check": self._self_check,
        }
