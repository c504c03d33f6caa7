"""The precisions of the stress test's products."""

from __future__ import annotations

from typing import NamedTuple

from ..._vote.numbers import BF16, E4M3, FP16, FP32, FP64, Float


class Precision(NamedTuple):
    factors: Float
    result: Float
    tolerance_bits: int  # how many leading bits of a typical element must survive rounding
    weight: int  # its share of the time; tensor cores draw the most power
    since: int = 0  # the first architecture that has it


PRECISIONS = {
    "fp16": Precision(FP16, FP16, 5, weight=4),
    "bf16": Precision(BF16, BF16, 4, weight=2, since=80),
    "tf32": Precision(FP32, FP32, 6, weight=1, since=80),
    "fp8": Precision(E4M3, BF16, 4, weight=2, since=89),
    "fp32": Precision(FP32, FP32, 10, weight=1),
    "fp64": Precision(FP64, FP64, 30, weight=1),
}


def share(names: list[str], name: str) -> float:
    """One precision's part of the time of a test that runs all of `names`."""
    return PRECISIONS[name].weight / sum(PRECISIONS[each].weight for each in names)
