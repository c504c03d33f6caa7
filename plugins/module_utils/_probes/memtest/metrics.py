"""The memory test's metrics, and when each of them means something."""

from __future__ import annotations

from ..._core.metric import Method, Metric, Platform, Series, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits, Threshold, floor_percentage
from ..._core.units import MIB
from .record import MemtestGpu, MemtestParameters, MemtestView

CACHES_PER_REGION = 4

BANDWIDTH_WARN: Threshold[float] = Threshold(
    "memory_bandwidth_warn_percent", floor_percentage, 60, "Memory bandwidth that warns, as a share of nominal."
)
BANDWIDTH_FAIL: Threshold[float] = Threshold(
    "memory_bandwidth_fail_percent", floor_percentage, 40, "Memory bandwidth that fails, as a share of nominal."
)


def fits_the_cache(gpu: MemtestGpu) -> bool:
    return (gpu["tested_bytes"] or 0) < CACHES_PER_REGION * (gpu["cache_bytes"] or 0)


def missed_a_planted_flip(gpu: MemtestGpu, parameters: MemtestParameters) -> bool:
    return gpu["self_check"] is False or (gpu["tested"] and (gpu["bit_errors"] or 0) < len(parameters["inject"]))


def covered_its_region(gpu: MemtestGpu, view: MemtestView) -> bool:
    """`tested_bytes` is reported before the first pass, so it counts only if the test ended and could see errors."""
    return gpu["tested"] and not missed_a_planted_flip(gpu, view.parameters)


def _bandwidth_counts(gpu: MemtestGpu) -> bool:
    """Whether the figure says something about the GPU's memory. Counting errors slows the kernels."""
    spoiled = gpu["bit_errors"] or gpu["shared"] or gpu["device_type"] == "cpu"
    return gpu["tested"] and not spoiled and not fits_the_cache(gpu)


def _bandwidth_bounds(gpu: MemtestGpu, _view: MemtestView, limits: Limits) -> Bounds | None:
    nominal = gpu["nominal_bandwidth_gbs"]
    if not (nominal and _bandwidth_counts(gpu)):
        return None
    return floors(
        warn=nominal * limits[BANDWIDTH_WARN] / 100, fail=nominal * limits[BANDWIDTH_FAIL] / 100, nominal=nominal
    )


def _same_tests(gpu: MemtestGpu, view: MemtestView, platform: Platform) -> tuple[object, ...] | None:
    if not _bandwidth_counts(gpu):
        return None
    tests, size = view.parameters["tests"], view.parameters["size_bytes"]
    return (
        platform.gpu and platform.gpu["ecc_enabled"] is False and "ECC off",
        gpu["backend"] and Method(gpu["backend"], gpu["backend"]),
        # Each test has a rate of its own, but the rates of whole suites are alike.
        Method(tests[0], tests[0]) if len(tests) == 1 else Method(f"{len(tests)} tests", "tests"),
        size and Method(f"{size / MIB:g} MiB"),
    )


MEMORY_BANDWIDTH: Metric[MemtestParameters, MemtestGpu] = Metric(
    "bandwidth_gbs",
    "Memory bandwidth",
    "GB/s",
    comparable_when=_same_tests,
    bounds=_bandwidth_bounds,
    series=Series("gpu_memory_bytes_per_second", "Memory bandwidth."),
    column="Memory",
)
TESTED_BYTES: Metric[MemtestParameters, MemtestGpu] = Metric(
    "tested_bytes",
    "Memory tested",
    "bytes",
    comparable_when=None,
    value=lambda gpu, view: gpu["tested_bytes"] if covered_its_region(gpu, view) else None,
    series=Series("gpu_memory_tested_bytes", "Memory that the memory test covered."),
)
TOTAL_BYTES: Metric[MemtestParameters, MemtestGpu] = Metric(
    "total_bytes", "Memory", "bytes", comparable_when=None, series=Series("gpu_memory_size_bytes", "The GPU's memory.")
)
BIT_ERRORS: Metric[MemtestParameters, MemtestGpu] = Metric(
    "bit_errors",
    "Wrong bits",
    "",
    better="lower",
    comparable_when=None,
    # Errors count however the test ended. A count of 0 needs a whole test behind it.
    value=lambda gpu, view: gpu["bit_errors"] if gpu["bit_errors"] or covered_its_region(gpu, view) else None,
    series=Series("gpu_memory_errors", "Wrong bits that the memory test found."),
    adds_up=True,
)
METRICS = (MEMORY_BANDWIDTH, TESTED_BYTES, TOTAL_BYTES, BIT_ERRORS)
