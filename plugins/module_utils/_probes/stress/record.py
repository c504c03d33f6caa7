"""What the stress test saves of each GPU, and its panels on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypedDict

from ..._core.entries import total_of
from ..._core.panel import Fact, Panel
from ..._core.record import LoadedGpu, View
from ..._core.telemetry import SLOWDOWNS
from ..._core.units import format_bytes, plural, with_unit
from ..._loads.precisions import PRECISIONS
from ..._loads.record import HotMemoryResult, PrecisionResult, SensorSummary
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


class StressMeasurements(SensorSummary, total=False):
    fp16_tflops: float | None  # Each rate includes the time to check the products. None if the precision did not run.
    bf16_tflops: float | None
    tf32_tflops: float | None
    fp8_tflops: float | None
    fp32_tflops: float | None
    fp64_tflops: float | None
    precisions: dict[str, PrecisionResult] | None
    compute_capability: str | None
    sm_count: int | None
    power_limit_w: float | None
    max_sm_mhz: int | None
    overheated: bool | None  # whether the test stopped on reaching the slowdown temperature
    rests: int | None  # how often the load paused
    hot_replay: ReplayResult | None  # the training steps that run between products
    hot_memory: HotMemoryResult | None  # the memory test that runs between products
    hot_vote: VoteResult | None  # the vote that runs between products


class StressGpu(LoadedGpu, StressMeasurements):
    pass


StressView = View[StressParameters, StressGpu]


def _heat(instance: StressGpu) -> tuple[bool, list[float], bool]:
    shares = instance.get("throttled_percent") or {}
    slowdowns = [shares.get(reason, 0) for reason in reversed(SLOWDOWNS)]
    return bool(instance.get("overheated")), slowdowns, instance["tested"]


def of_the_parent(instances: list[StressGpu]) -> dict[str, Any]:
    """All instances have read the parent's sensors. Move the worst readings to the parent, and add up the rates."""
    hottest = max(instances, key=_heat)
    keys = (*SensorSummary.__annotations__, "overheated", "power_limit_w", "max_sm_mhz", "compute_capability", "rests")
    parent = {key: hottest.get(key) for key in keys}
    for instance in instances:
        instance.update(dict.fromkeys(SensorSummary.__annotations__))  # type: ignore[typeddict-item]
    return parent | {f"{name}_tflops": total_of(instances, f"{name}_tflops") for name in PRECISIONS}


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
