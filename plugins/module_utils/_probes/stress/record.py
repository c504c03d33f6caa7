"""What the stress test saves of each GPU, and its panels on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.panel import Fact, Panel
from ..._core.record import LoadedGpu, View
from ..._core.telemetry import ReadingSummary, Sampled
from ..._core.units import format_bytes, plural, with_unit
from ..._replay.record import ReplayResult
from ..._rules.peaks import chart_panel
from ..._vote.record import VoteResult


class StressParameters(TypedDict):
    duration_s: float
    precisions: list[str]
    rest_s: float | None
    rest_every_s: float | None
    seed: int | None  # None in an old record, which did not save the seed
    replay_seed: int | None  # None in an old record, which had no replay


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
    hot_replay: ReplayResult | None
    hot_memory: HotMemoryResult | None
    hot_vote: VoteResult | None


class StressGpu(LoadedGpu, StressMeasurements):
    pass


StressView = View[StressParameters, StressGpu]


_NOT_A_SLOWDOWN = ("idle", "application_clocks", "display_clocks")


def panels(gpu: StressGpu, _view: StressView) -> Iterator[Panel]:
    yield Fact("Least thermal margin", with_unit(gpu["least_margin_c"], "°C"))
    if shares := gpu["throttled_percent"]:
        held = [
            f"{reason.replace('_', ' ')} {share:.0f}%"
            for reason, share in shares.items()
            if share and reason not in _NOT_A_SLOWDOWN
        ]
        yield Fact("Clocks held by", ", ".join(held) or "nothing")
    if (memory := gpu["hot_memory"]) and (vote := gpu["hot_vote"]):
        tested = f"{format_bytes(memory['tested_bytes'])} {memory['passes']:.0f} times"
        yield Fact(
            "Checked while hot", f"{tested}; {vote['sms_reached']} SMs in {plural(vote['rounds'] or 0, 'round')}"
        )
    if replay := gpu["hot_replay"]:
        yield Fact("Replayed while hot", plural(replay["steps"] or 0, "training step"))
    yield from chart_panel(gpu, gpu["power_limit_w"])
