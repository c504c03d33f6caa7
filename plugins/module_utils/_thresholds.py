"""The one vocabulary of thresholds that every module, role and fleet rule shares."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._findings import Json
from ._input import BadInput, is_unset, parse_boolean, parse_choice, parse_integer, parse_number, shown

Parser = Callable[[object, str], object]


def _without(pattern: str, value: object) -> str:
    return re.sub(pattern, "", str(value).strip(), flags=re.IGNORECASE).strip()


def _in_unit(unit: str) -> Parser:
    return lambda value, name: parse_number(_without(f"{unit}$", value), name)


def _gigabytes_a_second(value: object, name: str) -> float:
    if str(value).strip().endswith(("Gb/s", "Gbps")):
        raise BadInput(f"{name} is {shown(value)}, which is gigabits. Give gigabytes a second (GB/s).")
    return parse_number(_without("(gb/s|gbs)$", value), name)


def _percent(value: object, name: str) -> float:
    return parse_number(_without("%$", value), name, most=100)


def _floor_percent(value: object, name: str) -> float:
    """A floor of 0.5 was meant as a half, and would let everything pass."""
    percent = _percent(value, name)
    if 0 < percent < 1:
        raise BadInput(f"{name} is {shown(value)}, but is a percentage: write {percent * 100:g}, or 0 for no floor.")
    return percent


def _generation(value: object, name: str) -> int:
    return parse_integer(_without(r"^(pcie)?\s*(gen)?", value), name, 1, 7)


def _width(value: object, name: str) -> int:
    lanes = parse_integer(_without("^x|x$", value), name, 1, 32)
    if lanes not in (1, 2, 4, 8, 12, 16, 32):
        raise BadInput(f"{name} is {shown(value)}; a link has 1, 2, 4, 8, 12, 16 or 32 lanes.")
    return lanes


def _version(value: object, name: str) -> str:
    if isinstance(value, float):
        raise BadInput(f"{name} was read as the number {value}, which drops trailing zeros. Put it in quotes.")
    if not re.fullmatch(r"[0-9A-Za-z]+(\.[0-9A-Za-z]+)*", str(value).strip()):
        raise BadInput(f"{name} is {shown(value)}; write one version, or its first parts, such as 580 or 580.65.06.")
    return str(value).strip()


@dataclass(frozen=True)
class Threshold:
    parse: Parser
    default: object
    meaning: str


THRESHOLDS = {
    "expected_gpu_count": Threshold(parse_integer, None, "GPUs that the node must have."),
    "expected_pcie_gen": Threshold(_generation, None, "PCIe generation that each GPU's path must reach."),
    "expected_pcie_width": Threshold(_width, None, "Lanes that each GPU's path must have."),
    "expected_nvlinks": Threshold(parse_integer, None, "NVLinks that must be up on each GPU."),
    "expected_driver_version": Threshold(_version, None, "The driver's version, or its first parts."),
    "expected_vbios_version": Threshold(_version, None, "Each GPU's VBIOS version, or its first parts."),
    "expected_ecc": Threshold(parse_boolean, None, "Whether ECC must be on or off."),
    "expected_power_limit_w": Threshold(_in_unit("w"), None, "Each GPU's power limit."),
    "require_kernel_log": Threshold(parse_boolean, False, "An unreadable kernel log is an error, not a warning."),
    "max_remapped_rows": Threshold(parse_integer, 511, "Rows remapped for uncorrectable errors."),
    "max_retired_pages": Threshold(parse_integer, 62, "Retired memory pages."),
    "min_temperature_margin_c": Threshold(_in_unit("°?c"), 5, "Degrees to spare below the slowdown temperature."),
    "min_power_limit_percent": Threshold(_floor_percent, 100, "The power limit, as a share of the card's default."),
    "max_nvlink_errors": Threshold(parse_integer, 100, "NVLink replays and CRC errors since the driver loaded."),
    "min_h2d_gbs": Threshold(_gigabytes_a_second, None, "Host-to-device copy rate."),
    "min_d2h_gbs": Threshold(_gigabytes_a_second, None, "Device-to-host copy rate."),
    "pcie_warn_percent": Threshold(_floor_percent, 60, "Copy rate that warns, as a share of the expected line rate."),
    "pcie_fail_percent": Threshold(_floor_percent, 50, "Copy rate that fails, as a share of the expected line rate."),
    "pcie_concurrent_warn_percent": Threshold(
        _floor_percent, 50, "Copy rate with all GPUs copying that warns, as a share of the best-served GPU's."
    ),
    "pcie_errors_warn_per_min": Threshold(
        parse_number, None, "Replays or correctable errors that warn. Unset: what a bit error rate of 1e-12 allows."
    ),
    "pcie_errors_fail_per_min": Threshold(parse_number, 80, "Replays or correctable errors that fail."),
    "max_pcie_uncorrectable": Threshold(parse_integer, 0, "New fatal and non-fatal PCIe errors."),
    "memory_bandwidth_warn_percent": Threshold(
        _floor_percent, 60, "Memory bandwidth that warns, as a share of nominal."
    ),
    "memory_bandwidth_fail_percent": Threshold(
        _floor_percent, 40, "Memory bandwidth that fails, as a share of nominal."
    ),
    "min_memtest_size_percent": Threshold(_floor_percent, 90, "Memory tested, as a share of the size asked for."),
    "min_memtest_coverage_percent": Threshold(
        _floor_percent, 80, "Memory tested with size max, as a share of the card."
    ),
    "max_new_corrected_ecc": Threshold(parse_integer, 100, "Corrected ECC errors in one probe; fewer only warn."),
    "max_slowdown_percent": Threshold(_percent, 5, "Share of the stress test spent slowed down; less only warns."),
    "min_fp16_tflops": Threshold(_in_unit("tflop/?s"), None, "FP16 rate."),
    "min_fp32_tflops": Threshold(_in_unit("tflop/?s"), None, "FP32 rate."),
    "min_fp64_tflops": Threshold(_in_unit("tflop/?s"), None, "FP64 rate."),
    "outlier_percent": Threshold(_percent, 5, "How far below its peers' median an outlier is."),
    "outlier_deviations": Threshold(parse_number, 3.5, "The same in standard deviations, estimated from the MAD."),
    "outlier_min_gpus": Threshold(parse_integer, 8, "The smallest group in which outliers are judged."),
    "fail_on_outliers": Threshold(parse_boolean, False, "An outlier fails, not warns."),
    "drift_min_nodes": Threshold(parse_integer, 5, "The fewest nodes of one model among which drift is judged."),
    "drift_agree_percent": Threshold(_floor_percent, 75, "Share of those nodes that must agree."),
    "regression_percent": Threshold(_percent, 5, "Loss against the baseline that is reported."),
}
_DEFAULTS = {name: threshold.default for name, threshold in THRESHOLDS.items()}

Limits = Mapping[str, Any]


def parse_thresholds(given: Mapping[str, object] | None) -> Json:
    """The given thresholds under their proper names and types. One left empty is None: back to its default."""
    parsed: Json = {}
    for key, value in (given or {}).items():
        name = parse_choice(key, "threshold", THRESHOLDS)
        if name in parsed:
            raise BadInput(f"The threshold {name} is given twice.")
        parsed[name] = None if is_unset(value) else THRESHOLDS[name].parse(value, name)
    return parsed


def model_words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def names_model(key: str, model: str | None) -> bool:
    """By whole words, so that A10 is not taken for A100."""
    return set(model_words(key)) <= set(model_words(model or ""))


def limits_for(thresholds: Json, model_thresholds: Json, model: str | None) -> Limits:
    """Defaults, then the given thresholds, then those for this model, the most specific last."""
    matching = [key for key in model_thresholds if names_model(key, model)]
    given = dict(thresholds)
    for key in sorted(matching, key=lambda key: len(model_words(key))):
        given.update(model_thresholds[key])
    return _DEFAULTS | {name: value for name, value in given.items() if value is not None}
