"""The stress test's metrics, and their floors.

The rate that a GPU is built for: SMs x operations per clock and SM x the clock during the run.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._core.metric import Method, Metric, Platform, Series, floors
from ..._core.record import Bounds
from ..._core.telemetry import SLOWDOWNS
from ..._core.threshold import Limits, Threshold, floor_percentage, in_unit, names_model
from ..._rules.peaks import PEAK_POWER, PEAK_TEMPERATURE
from .record import StressGpu, StressParameters, StressView
from .schedule import PRECISIONS


def _operations(tensor_fp16: int | None, fp32: int, fp64: int | None) -> dict[str, int | None]:
    """Dense, with sums in FP32. The other tensor-core rates follow from FP16's."""
    half, double = (tensor_fp16 // 2, tensor_fp16 * 2) if tensor_fp16 else (None, None)
    return {"fp16": tensor_fp16, "bf16": tensor_fp16, "tf32": half, "fp8": double, "fp32": fp32, "fp64": fp64}


# Where the models of an architecture differ, this is the slower kind, so that no sound card fails.
# From 8.6 on, half of a graphics chip's 256 FP32 operations share their unit with integers, and are not counted.
_BY_ARCHITECTURE = {
    "7.0": _operations(1024, 128, 64),
    "7.5": _operations(None, 128, 4),  # Some have no tensor cores.
    "8.0": _operations(2048, 128, 128),
    "8.6": _operations(512, 128, 4),
    "8.9": _operations(512, 128, 4),
    "9.0": _operations(4096, 256, 256),
    "10.0": _operations(8192, 256, 128),
    "10.3": _operations(8192, 256, None),
    "12.0": _operations(512, 128, 4),
}
_BY_MODEL = {
    **dict.fromkeys(("T4", "A10", "A40", "L4", "L40S"), _operations(1024, 128, 4)),
    # Export models, whose rates are cut on purpose.
    "H800": _operations(4096, 256, None),
    "H20": _operations(1024, 256, None),
}


class Shares(NamedTuple):
    warn: float
    fail: float


_MEASURED_ARCHITECTURE = "9.0"
_MEASURED = Shares(0.62, 0.55)  # A sound card gets 0.76 to 0.98, so one at half speed gets 0.49 at most.
_NEVER_MEASURED = Shares(0.5, 0.3)


def _cut_model(gpu: StressGpu) -> dict[str, int | None] | None:
    return next((each for model, each in _BY_MODEL.items() if names_model(model, gpu["name"])), None)


def operations_per_clock(gpu: StressGpu, precision: str) -> int | None:
    known = _BY_ARCHITECTURE.get(gpu["compute_capability"] or "")
    return (_cut_model(gpu) or known).get(precision) if known else None


def peak_tflops(gpu: StressGpu, precision: str) -> float | None:
    result, operations = (gpu["precisions"] or {}).get(precision), operations_per_clock(gpu, precision)
    mhz, sms = result and result["sm_mhz"], gpu["sm_count"]
    return sms * operations * mhz / 1e6 if sms and operations and mhz else None


def shares_for(gpu: StressGpu) -> Shares:
    measured = gpu["compute_capability"] == _MEASURED_ARCHITECTURE and not _cut_model(gpu)
    return _MEASURED if measured else _NEVER_MEASURED


FLOORS: dict[str, Threshold[float | None]] = {
    name: Threshold(
        f"min_{name}_tflops", in_unit("tflop/?s"), None, f"{name.upper()} rate, in place of the derived floor."
    )
    for name in PRECISIONS
}
CLOCK_WARN: Threshold[float] = Threshold(
    "sm_clock_warn_percent", floor_percentage, 65, "SM clock that warns with power to spare, as a share of the highest."
)
CLOCK_FAIL: Threshold[float] = Threshold("sm_clock_fail_percent", floor_percentage, 55, "The same that fails.")
_AT_THE_POWER_LIMIT = 0.85


def _same_power_and_time(gpu: StressGpu, view: StressView, platform: Platform) -> tuple[object, ...] | None:
    if gpu["overheated"]:
        return None
    watts = gpu["power_limit_w"]
    return platform.server, watts and f"{watts:g} W", Method(f"{view.parameters['duration_s']:g} s")


def _same_load(gpu: StressGpu, view: StressView, platform: Platform) -> tuple[object, ...] | None:
    """Each precision has a clock of its own at the power limit."""
    conditions, precisions = _same_power_and_time(gpu, view, platform), " ".join(view.parameters["precisions"])
    return conditions and (*conditions, Method(precisions, precisions))


def _rate(name: str) -> Metric[StressParameters, StressGpu]:
    def bounds(gpu: StressGpu, _view: StressView, limits: Limits) -> Bounds | None:
        if not gpu["tested"] or gpu["shared"]:
            return None
        stated, peak = limits[FLOORS[name]], peak_tflops(gpu, name)
        if stated is not None:
            return floors(fail=stated, nominal=peak and round(peak, 2)) if stated else None
        if not peak or gpu["overheated"]:
            return None
        warn, fail = (round(peak * share, 3) for share in shares_for(gpu))
        return floors(warn=warn, fail=fail, nominal=round(peak, 2))

    return Metric(
        f"{name}_tflops",
        f"{name.upper()} rate",
        "TFLOP/s",
        comparable_when=_same_power_and_time,
        bounds=bounds,
        series=Series("gpu_flops", "Floating-point operations a second.", (("precision", name),)),
        column="FP16" if name == "fp16" else None,
    )


def _sustained_mhz(gpu: StressGpu, _view: StressView) -> float | None:
    """A test too short to give any precision a clock may have met the card still asleep."""
    settled = any(result["sm_mhz"] for result in (gpu["precisions"] or {}).values())
    return gpu["sm_mhz"]["mean"] if settled and gpu["sm_mhz"] else None


def power_share(gpu: StressGpu) -> float | None:
    watts, limit_w = gpu["power_w"] and gpu["power_w"]["mean"], gpu["power_limit_w"]
    return watts / limit_w if watts and limit_w else None


def _clock_bounds(gpu: StressGpu, _view: StressView, limits: Limits) -> Bounds | None:
    """A rate is held against the clock, so a low clock needs a rule of its own. The power limit may explain one."""
    highest, held_by = gpu["max_sm_mhz"], gpu["throttled_percent"] or {}
    if not (gpu["tested"] and highest and (held_by or power_share(gpu))) or gpu["shared"] or gpu["overheated"]:
        return None
    is_capped = held_by.get("power_cap", 0) > 50
    if (power_share(gpu) or is_capped) >= _AT_THE_POWER_LIMIT or any(held_by.get(why, 0) > 50 for why in SLOWDOWNS):
        return None
    # A cap below the card's own limit may be its module's budget, or a broken sensor.
    fail = None if is_capped else highest * limits[CLOCK_FAIL] / 100
    return floors(warn=highest * limits[CLOCK_WARN] / 100, fail=fail, nominal=highest)


RATES = {name: _rate(name) for name in FLOORS}
CLOCK: Metric[StressParameters, StressGpu] = Metric(
    "sustained_sm_mhz",
    "Sustained SM clock",
    "MHz",
    comparable_when=_same_load,
    bounds=_clock_bounds,
    value=_sustained_mhz,
    series=Series("gpu_sustained_sm_clock_hertz", "The mean SM clock under full load."),
    noise_percent=10,  # At the power limit, each chip's leakage sets its clock.
)
PEAK_MEMORY_TEMPERATURE: Metric[StressParameters, StressGpu] = Metric(
    "peak_memory_temperature_c",
    "Peak memory temperature",
    "°C",
    better="lower",
    comparable_when=None,
    value=lambda gpu, _view: course["peak"] if (course := gpu["memory_temperature_c"]) else None,
    series=Series("gpu_peak_memory_temperature_celsius", "The memory's highest temperature under load."),
)
METRICS = (*RATES.values(), CLOCK, PEAK_POWER, PEAK_TEMPERATURE, PEAK_MEMORY_TEMPERATURE)
