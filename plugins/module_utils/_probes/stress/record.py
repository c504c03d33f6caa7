"""The stress test's part of a record."""

from __future__ import annotations

from typing import TypedDict

from ..._core.record import LoadedGpu, View
from ..._core.telemetry import ReadingSummary, Sampled
from ..._vote.record import Votes


class StressParameters(TypedDict):
    duration_s: float
    precisions: list[str]
    rest_s: float | None
    rest_every_s: float | None
    seed: int | None  # None if it was not saved


class PrecisionResult(TypedDict):
    tflops: float | None
    matrix_order: int
    matrix_depth: int | None
    products: int
    input_sets: int | None
    duration_s: float
    sm_mhz: float | None  # the mean while it ran; None with too few samples
    wrong_words: int
    wrong_in_reference: int
    self_check: bool | None  # None if the precision never ran


class WrongWord(TypedDict):
    offset: int
    expected: int
    actual: int


class HotMemoryResult(TypedDict):
    tested_bytes: int
    passes: float  # how often all of it was checked
    bit_errors: int
    first_error: WrongWord | None
    self_check: bool


class StressMeasurements(Sampled, total=False):
    fp16_tflops: float | None
    bf16_tflops: float | None
    tf32_tflops: float | None
    fp8_tflops: float | None
    fp32_tflops: float | None
    fp64_tflops: float | None
    precisions: dict[str, PrecisionResult] | None
    compute_capability: str | None
    sm_count: int | None
    power_limit_w: float | None
    sm_mhz: ReadingSummary | None
    max_sm_mhz: int | None
    memory_temperature_c: ReadingSummary | None
    least_margin_c: float | None
    overheated: bool | None
    throttled_percent: dict[str, float] | None
    rests: int | None
    hot_memory: HotMemoryResult | None
    hot_vote: Votes | None


class StressGpu(LoadedGpu, StressMeasurements):
    pass


StressView = View[StressParameters, StressGpu]
