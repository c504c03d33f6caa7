"""The precisions in which matrices are multiplied."""

from __future__ import annotations

from typing import NamedTuple

from .._vote.numbers import BF16, E4M3, FP16, FP32, FP64, Float


class Precision(NamedTuple):
    factors: Float  # the format of the two input matrices
    result: Float
    tolerance_bits: int  # how many leading bits of a typical element must match when it is recomputed without cuBLAS
    weight: int  # Its share of the stress test's time. Tensor cores get the most, as they draw the most power.
    since: int = 0  # the first compute capability that supports it, times ten


PRECISIONS = {
    "fp16": Precision(FP16, FP16, 5, weight=4),
    "bf16": Precision(BF16, BF16, 4, weight=2, since=80),
    "tf32": Precision(FP32, FP32, 6, weight=1, since=80),
    "fp8": Precision(E4M3, BF16, 4, weight=2, since=89),
    "fp32": Precision(FP32, FP32, 10, weight=1),
    "fp64": Precision(FP64, FP64, 30, weight=1),
}
