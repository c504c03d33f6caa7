"""What a resting GPU's readings mean."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding
from ..._core.info import GpuInfo, Info
from ..._core.telemetry import SLOWDOWNS
from ..._core.threshold import Limits, Threshold, floor_percentage, in_unit
from ..._judging.expectations import EXPECTED_POWER_LIMIT, not_as_ordered, power_limit_in_force_w, unexpected_settings
from . import access_rules, fabric_rules, memory_rules, nvlink_rules
from .memory_rules import RECOVERY, RESET
from .record import HealthGpu, HealthView

_COOLING = "Check cooling: fans, airflow, coolant flow and the heat sink's seating."
_POWER = "Check the node's power supplies and the GPU's power cables."
# Calls with one of these words in their names are one reading, since one bad sensor or counter fails them all.
_READINGS = (
    "Temperature",
    "Power",
    "Ecc",
    "Retired",
    "Clock",
    "NvLink",
    "Fabric",
    "Pcie",
    "Inforom",
    "Mig",
    "Processes",
)
_MOST_UNANSWERED = 2

MIN_MARGIN: Threshold[float] = Threshold(
    "min_temperature_margin_c", in_unit("°?c"), 5, "Degrees to spare below the slowdown temperature."
)
MIN_POWER_LIMIT: Threshold[float] = Threshold(
    "min_power_limit_percent", floor_percentage, 100, "The power limit, as a share of the card's default."
)
THRESHOLDS = (*memory_rules.THRESHOLDS, MIN_MARGIN, MIN_POWER_LIMIT)

INFOROM = Check(
    "gpu.inforom",
    "fail: the InfoROM is corrupt",
    "It holds the record of bad memory, which the GPU may now use again.",
    "Ask the vendor to reflash it; failing that, the GPU is a candidate for return.",
)
UNANSWERED = Check(
    "gpu.unanswered",
    "warn: NVML calls end in an unknown error or time out; fail if three different readings do",
    "Unlike 'not supported', this is how a failing GPU answers, and those readings went unjudged.",
    RESET,
)
SLOWDOWN = Check(
    "gpu.slowdown",
    "fail: hardware slowdown, thermal slowdown or the power brake is on",
    "The GPU runs at a fraction of its clock. The idle state and the power cap are normal.",
    _COOLING,
    of_heat=True,
)
TEMPERATURE = Check(
    "gpu.temperature",
    "warn: the core or the memory is near the card's own limit; fail at it",
    "Any more load will slow it down.",
    _COOLING,
    (MIN_MARGIN,),
    of_heat=True,
)
POWER_LIMIT = Check(
    "gpu.power_limit",
    "warn: the power limit, as set or as enforced, is below the card's default, or the power source is too small",
    "The GPU is slower than its twins.",
    "Restore the limit with nvidia-smi, or state expected_power_limit_w if it is meant.",
    (MIN_POWER_LIMIT,),
)


def recovery(action: str | None) -> Finding | None:
    if action in (None, "none"):
        return None
    cure = "Reboot the node, then retest." if "reboot" in str(action) else None
    if action == "recover_imex_domain":
        cure = "Stop the jobs of this NVLink domain, restart nvidia-imex on its nodes, and retest."
    return RECOVERY.fail(f"The driver asks for this recovery: {action}.", measured=action, action=cure)


def unanswered(calls: list[str] | None) -> Finding | None:
    if not calls:
        return None
    readings = {next((word for word in _READINGS if word in call), call) for call in calls}
    message = f"NVML gave an unknown error for {', '.join(calls[:5])}."
    return UNANSWERED.finding("fail" if len(readings) > _MOST_UNANSWERED else "warn", message)


def slowdown(events: list[str] | None) -> Finding | None:
    reasons = [reason.replace("_", " ") for reason in SLOWDOWNS if reason in (events or ())]
    if not reasons:
        return None
    cure = None if "thermal" in str(reasons) else _POWER
    return SLOWDOWN.fail(f"The GPU is slowed down: {', '.join(reasons)}.", action=cure)


def too_hot(part: str, temperature_c: int | None, margin_c: int | None, limits: Limits) -> Finding | None:
    least = limits[MIN_MARGIN]
    if margin_c is None or (margin_c > 0 and margin_c >= least):
        return None
    where = f"{margin_c} C short of" if margin_c > 0 else "at or past"
    message = f"The {part} is at {temperature_c} C, {where} its limit."
    return TEMPERATURE.finding("warn" if margin_c > 0 else "fail", message, measured=margin_c, limit=least)


def lowered_power_limit(gpu: HealthGpu, limits: Limits) -> Finding | None:
    watts, default = power_limit_in_force_w(gpu), gpu["default_power_limit_w"]
    if not (watts and default) or limits[EXPECTED_POWER_LIMIT]:
        return None
    floor = default * limits[MIN_POWER_LIMIT] / 100
    if watts >= floor:
        return None
    if watts == gpu["power_limit_w"]:
        message, cure = f"The power limit is {watts:g} W; the default is {default:g}.", None
    else:
        message = f"The enforced power limit is {watts:g} W; the default is {default:g}."
        cure = "Check the BMC's power cap and the power supplies, or state expected_power_limit_w if the cap is meant."
    return POWER_LIMIT.warn(message, measured=watts, limit=floor, action=cure)


def judge_info(gpu: GpuInfo, info: Info, limits: Limits, tested: bool) -> Iterator[Finding]:
    yield from not_as_ordered(gpu, limits)
    if not tested:
        yield from unexpected_settings(gpu, info["driver_version"], limits)


def judge(gpu: HealthGpu, view: HealthView, limits: Limits) -> Iterator[Finding | None]:
    if not (gpu["tested"] and gpu["ecc"]):
        return
    yield from memory_rules.judge(gpu, gpu["ecc"], limits)
    yield recovery(gpu["recovery_action"])
    if gpu["inforom_valid"] is False:
        yield INFOROM.fail("The InfoROM is corrupt.")
    yield unanswered(gpu["failed_calls"])
    yield slowdown(gpu["clock_events"])
    yield too_hot("GPU", gpu["temperature_c"], gpu["slowdown_margin_c"], limits)
    if (memory_c := gpu["memory_temperature_c"]) and gpu["max_memory_temperature_c"]:
        yield too_hot("memory", memory_c, gpu["max_memory_temperature_c"] - memory_c, limits)
    yield lowered_power_limit(gpu, limits)
    if gpu["power_source"] == "undersized":
        yield POWER_LIMIT.warn("The driver reports that the GPU's power source is too small.", action=_POWER)
    yield from unexpected_settings(gpu, view.node["driver_version"], limits)
    yield from not_as_ordered(gpu, limits)
    yield from nvlink_rules.judge(gpu, view, limits)
    yield from fabric_rules.judge(gpu, view)
    yield from access_rules.judge(gpu, limits)
