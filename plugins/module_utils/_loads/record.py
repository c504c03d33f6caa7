"""What the shared loads save in a probe's record."""

from __future__ import annotations

from typing import Literal, TypedDict, get_args

from .._core.telemetry import ReadingSummary, Sampled

Direction = Literal["h2d", "d2h"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


class PrecisionResult(TypedDict):
    tflops: float | None
    matrix_order: int
    matrix_depth: int | None
    products: int
    input_sets: int | None
    duration_s: float
    sm_mhz: float | None  # the mean SM clock while this precision ran; None if there were too few samples
    wrong_words: int  # 32-bit words in which a matrix product differed from the first product of the same inputs
    wrong_in_reference: int  # elements of such a first product that a recomputation without cuBLAS found wrong
    self_check: bool | None  # whether a bit that was flipped on purpose was noticed; None if the precision never ran


class HotWordError(TypedDict):
    offset: int
    expected: int
    actual: int


class HotMemoryResult(TypedDict):
    tested_bytes: int
    passes: float  # how many times the whole of `tested_bytes` was checked
    bit_errors: int
    first_error: HotWordError | None
    self_check: bool


class SensorSummary(Sampled, total=False):
    sm_mhz: ReadingSummary | None
    memory_temperature_c: ReadingSummary | None
    least_margin_c: float | None  # the closest that the GPU came to its slowdown temperature
    # For each reason for a lower clock, the share of the samples that had it.
    throttled_percent: dict[str, float] | None
