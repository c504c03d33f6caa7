"""The stress test's thresholds and metrics, and the floors of its rates and its clock.

A rate's floor is a share of the GPU's peak rate: SMs x operations per SM and clock cycle x the clock during the run.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._core.metric import Method, Metric, Platform, Series, floors, warning_first
from ..._core.record import Bounds, loaded_entries
from ..._core.telemetry import SLOWDOWNS
from ..._core.threshold import Limits, Threshold, floor_percentage, in_unit, names_model
from ..._loads.precisions import PRECISIONS
from ..._rules.peaks import PEAK_POWER, PEAK_TEMPERATURE
from .record import StressGpu, StressParameters, StressView


def _operations(tensor_fp16: int | None, fp32: int, fp64: int | None) -> dict[str, int | None]:
    """Return one SM's operations per clock cycle in each precision, for dense matrices with sums in FP32.

    The tensor cores' other rates follow from their FP16 rate.
    """
    half, double = (tensor_fp16 // 2, tensor_fp16 * 2) if tensor_fp16 else (None, None)
    return {"fp16": tensor_fp16, "bf16": tensor_fp16, "tf32": half, "fp8": double, "fp32": fp32, "fp64": fp64}


# Operations per SM and clock cycle, by compute capability. Where models differ, the row is for the slower one, so that
# no healthy card fails. From 8.6 on, graphics chips are rated at 256 FP32 operations. The table has 128, because the
# other half runs on units that also do integer work.
_BY_ARCHITECTURE = {
    "7.0": _operations(1024, 128, 64),
    "7.5": _operations(None, 128, 4),  # Some of these GPUs have no tensor cores.
    "8.0": _operations(2048, 128, 128),
    "8.6": _operations(512, 128, 4),
    "8.9": _operations(512, 128, 4),
    "9.0": _operations(4096, 256, 256),
    "10.0": _operations(8192, 256, 128),
    "10.3": _operations(8192, 256, None),
    "12.0": _operations(512, 128, 4),
}
# Models that differ from their architecture's row.
_BY_MODEL = {
    **dict.fromkeys(("T4", "A10", "A40", "L4", "L40S"), _operations(1024, 128, 4)),
    # Export models, whose rates are cut on purpose.
    "H800": _operations(4096, 256, None),
    "H20": _operations(1024, 256, None),
}


class _FloorShares(NamedTuple):
    """The shares of the peak rate below which a GPU warns and fails."""

    warn: float
    fail: float


# Real rates have been measured only on compute capability 9.0 (Hopper), so other GPUs get more lenient floors.
_MEASURED_ARCHITECTURE = "9.0"
# A healthy card reaches 0.76 to 0.98 of its peak rate, and a card at half speed at most 0.49.
_MEASURED = _FloorShares(0.62, 0.55)
_NEVER_MEASURED = _FloorShares(0.5, 0.3)


def _model_operations(gpu: StressGpu) -> dict[str, int | None] | None:
    return next((operations for model, operations in _BY_MODEL.items() if names_model(model, gpu["name"])), None)


def operations_per_clock(gpu: StressGpu, precision: str) -> int | None:
    by_architecture = _BY_ARCHITECTURE.get(gpu["compute_capability"] or "")
    if not by_architecture:
        return None
    return (_model_operations(gpu) or by_architecture).get(precision)


def peak_tflops(gpu: StressGpu, precision: str) -> float | None:
    result, operations = (gpu["precisions"] or {}).get(precision), operations_per_clock(gpu, precision)
    mhz, sms = result["sm_mhz"] if result else None, gpu["sm_count"]
    return sms * operations * mhz / 1e6 if sms and operations and mhz else None


def _floor_shares(gpu: StressGpu) -> _FloorShares:
    measured = gpu["compute_capability"] == _MEASURED_ARCHITECTURE and not _model_operations(gpu)
    return _MEASURED if measured and "instance" not in gpu else _NEVER_MEASURED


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
_AT_THE_POWER_LIMIT = 0.85  # A GPU that draws this share of its power limit may have had to lower its clock.


def _rate_conditions(gpu: StressGpu, view: StressView, platform: Platform) -> tuple[object, ...] | None:
    """Return the conditions that two GPUs must share before their rates are compared, or None for no comparison."""
    if gpu["overheated"]:
        return None
    watts = gpu["power_limit_w"]
    return platform.server, f"{watts:g} W" if watts else None, Method(f"{view.parameters['duration_s']:g} s")


def _clock_conditions(gpu: StressGpu, view: StressView, platform: Platform) -> tuple[object, ...] | None:
    """Return the conditions that two GPUs must share before their clocks are compared, or None for no comparison.

    They include the list of precisions, because a GPU settles at a different clock in each.
    """
    conditions, precisions = _rate_conditions(gpu, view, platform), " ".join(view.parameters["precisions"])
    return (*conditions, Method(precisions, precisions)) if conditions else None


def _rate_metric(name: str) -> Metric[StressParameters, StressGpu]:
    def bounds(gpu: StressGpu, _view: StressView, limits: Limits) -> Bounds | None:
        if not gpu["tested"] or gpu["shared"] or "mig" in gpu:
            return None
        stated, peak = limits[FLOORS[name]], peak_tflops(gpu, name)
        if stated and "instance" in gpu:
            share = gpu["instance"]["sm_share"]
            return warning_first(floors(fail=round(stated * share, 2), nominal=round(peak, 2) if peak else None))
        if stated is not None:
            return floors(fail=stated, nominal=round(peak, 2) if peak else None) if stated else None
        if not peak or gpu["overheated"]:
            return None
        warn, fail = (round(peak * share, 3) for share in _floor_shares(gpu))
        return floors(warn=warn, fail=fail, nominal=round(peak, 2))

    return Metric(
        f"{name}_tflops",
        f"{name.upper()} rate",
        "TFLOP/s",
        comparable_when=_rate_conditions,
        bounds=bounds,
        series=Series("gpu_flops", "Floating-point operations a second.", (("precision", name),)),
        column="FP16" if name == "fp16" else None,
    )


def _sustained_mhz(gpu: StressGpu, _view: StressView) -> float | None:
    """Return the mean clock under load, or None if the test was so short that the card may still have been idling."""
    settled = any(result["sm_mhz"] for each in loaded_entries([gpu]) for result in (each["precisions"] or {}).values())
    return gpu["sm_mhz"]["mean"] if settled and gpu["sm_mhz"] else None


def mean_power_w(gpu: StressGpu) -> float | None:
    return gpu["power_w"]["mean"] if gpu["power_w"] else None


def power_share(gpu: StressGpu) -> float | None:
    """Return the mean power under load as a share of the power limit."""
    watts, limit_w = mean_power_w(gpu), gpu["power_limit_w"]
    return watts / limit_w if watts and limit_w else None


def _clock_bounds(gpu: StressGpu, _view: StressView, limits: Limits) -> Bounds | None:
    """Return floors for the SM clock, or None if the power limit or throttling explains a low clock.

    The TFLOP/s floors scale with the measured clock, so only these floors catch a GPU whose clock is too low.
    """
    highest, throttled, share = gpu["max_sm_mhz"], gpu["throttled_percent"] or {}, power_share(gpu)
    if not gpu["tested"] or gpu["shared"] or gpu["overheated"] or not highest or not (throttled or share):
        return None
    is_capped = throttled.get("power_cap", 0) > 50
    is_at_power_limit = share >= _AT_THE_POWER_LIMIT if share else is_capped
    if is_at_power_limit or any(throttled.get(reason, 0) > 50 for reason in SLOWDOWNS):
        return None
    # If the GPU says that it is power-capped while it draws well under its limit, only warn. The cap may be a power
    # budget that it shares with a CPU, or come from a broken sensor.
    fail = None if is_capped else highest * limits[CLOCK_FAIL] / 100
    return floors(warn=highest * limits[CLOCK_WARN] / 100, fail=fail, nominal=highest)


RATES = {name: _rate_metric(name) for name in FLOORS}
CLOCK: Metric[StressParameters, StressGpu] = Metric(
    "sustained_sm_mhz",
    "Sustained SM clock",
    "MHz",
    comparable_when=_clock_conditions,
    bounds=_clock_bounds,
    value=_sustained_mhz,
    series=Series("gpu_sustained_sm_clock_hertz", "The mean SM clock under full load."),
    noise_percent=10,  # Healthy chips differ in efficiency, so they reach different clocks at the same power limit.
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
