"""The stress test's metrics, and the floors that a user can state for them."""

from __future__ import annotations

from ..._core.metric import Method, Metric, Platform, Series, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits, Threshold, in_unit
from ..._judging.peaks import PEAK_POWER, PEAK_TEMPERATURE
from .record import StressGpu, StressParameters, StressView

FLOORS: dict[str, Threshold[float | None]] = {
    name: Threshold(f"min_{name}_tflops", in_unit("tflop/?s"), None, f"{name.upper()} rate.")
    for name in ("fp16", "fp32", "fp64")
}


def _same_power_and_time(gpu: StressGpu, view: StressView, platform: Platform) -> tuple[object, ...] | None:
    if gpu["overheated"]:
        return None
    watts = gpu["power_limit_w"]
    return platform.server, watts and f"{watts:g} W", Method(f"{view.parameters['duration_s']:g} s")


def _rate(name: str) -> Metric[StressParameters, StressGpu]:
    def stated_floor(gpu: StressGpu, _view: StressView, limits: Limits) -> Bounds | None:
        applies = gpu["tested"] and not gpu["shared"] and limits[FLOORS[name]]
        return floors(fail=limits[FLOORS[name]]) if applies else None

    return Metric(
        f"{name}_tflops",
        f"{name.upper()} rate",
        "TFLOP/s",
        comparable_when=_same_power_and_time,
        bounds=stated_floor,
        series=Series("gpu_flops", "Floating-point operations a second.", (("precision", name),)),
        column="FP16" if name == "fp16" else None,
    )


RATES = {name: _rate(name) for name in FLOORS}
METRICS = (*RATES.values(), PEAK_POWER, PEAK_TEMPERATURE)
