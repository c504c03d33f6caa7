"""What the memory test saves of each GPU, its metrics, and its panel on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.entries import total_of
from ..._core.info import is_amd
from ..._core.metric import Method, Metric, Platform, Series, floors, warning_first
from ..._core.panel import MemoryPanel, Panel
from ..._core.record import Bounds, LoadedGpu, View, loaded_entries
from ..._core.threshold import Limits, Threshold, floor_percentage
from ..._core.units import MIB


class Flip(TypedDict):
    """A bit that the option `inject` flips on purpose."""

    offset: int
    bit: int


class MemtestParameters(TypedDict):
    size_bytes: int | None  # If both sizes are None, all free memory is tested.
    size_percent: float | None
    tests: list[str]
    iterations: int | None
    duration_s: float | None
    fade_time_s: float
    hot: bool
    seed: int
    backend: str
    platform: str | None
    device: str | None
    allow_cpu: bool
    inject: list[Flip]
    drill: bool


class WordError(TypedDict):
    test: str
    offset: int  # in bytes
    expected: int  # a little-endian 32-bit word
    actual: int


class ResultOfTest(TypedDict):
    name: str
    bit_errors: int
    failed_iterations: int
    duration_s: float
    bandwidth_gbs: float | None


class MemtestMeasurements(TypedDict, total=False):
    backend: str | None  # whether CUDA or OpenCL ran the test
    device_type: str | None  # Under OpenCL, `node.opencl_devices` lists all the devices on offer.
    shares_host_memory: bool | None  # The device has no memory of its own, as on an integrated GPU.
    lends_memory_to_host: bool | None  # The host's kernel also uses the GPU's memory, as on a GH200.
    cache_bytes: int | None
    total_bytes: int | None
    partitions: int | None  # AMD: how many compute partitions were tested together
    card_bytes: int | None  # AMD: the card's memory, with any that lies in no partition
    least_margin_c: int | None  # AMD: how near the core or the memory came to its temperature limit
    asked_bytes: int | None
    tested_bytes: int | None
    nominal_bandwidth_gbs: float | None  # the theoretical rate, from the bus width and the clock
    bandwidth_gbs: float | None  # bytes read plus bytes written, in the streaming passes only
    self_check: bool | None  # whether the test found a bit that it flipped on purpose
    iterations: int | None  # how often the whole list of tests was completed
    failed_iterations: int | None
    test_time_s: float | None
    bit_errors: int | None
    word_errors: int | None
    bit_histogram: list[int] | None  # the wrong bits at each position in a word
    errors: list[WordError] | None  # up to 64 wrong words
    tests: list[ResultOfTest] | None


class MemtestGpu(LoadedGpu, MemtestMeasurements):
    pass


MemtestView = View[MemtestParameters, MemtestGpu]


# The tested memory must be this many times the size of the GPU's cache, or reads may be served from the cache.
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
    """Return whether all of `tested_bytes` was really tested: the test ran to its end, and its self-check passed."""
    return gpu["tested"] and not any(missed_a_planted_flip(each, view.parameters) for each in loaded_entries([gpu]))


def _bandwidth_is_meaningful(gpu: MemtestGpu) -> bool:
    """Return whether the measured rate reflects the GPU's memory. Bit errors spoil it, as counting them is slow."""
    disturbed = gpu["bit_errors"] or gpu["shared"] or gpu["device_type"] == "cpu"
    return gpu["tested"] and not disturbed and not fits_the_cache(gpu)


def _bandwidth_bounds(gpu: MemtestGpu, _view: MemtestView, limits: Limits) -> Bounds | None:
    nominal = gpu["nominal_bandwidth_gbs"]
    if not (nominal and _bandwidth_is_meaningful(gpu)):
        return None
    warn, fail = (nominal * limits[share] / 100 for share in (BANDWIDTH_WARN, BANDWIDTH_FAIL))
    bounds = floors(warn=warn, fail=fail, nominal=nominal)
    return warning_first(bounds) if "instance" in gpu or is_amd(gpu) else bounds


def _bandwidth_conditions(gpu: MemtestGpu, view: MemtestView, platform: Platform) -> tuple[object, ...] | None:
    """Return the conditions that two GPUs must share for their bandwidths to be compared, or None to compare none."""
    if not _bandwidth_is_meaningful(gpu):
        return None
    tests, size = view.parameters["tests"], view.parameters["size_bytes"]
    return (
        "ECC off" if platform.gpu and platform.gpu["ecc_enabled"] is False else None,
        platform.gpu.get("partition_mode") if platform.gpu else None,
        Method(gpu["backend"], gpu["backend"]) if gpu["backend"] else None,
        # A run of one test is compared only with runs of that test. Any mix of several tests has about the same rate.
        Method(tests[0], tests[0]) if len(tests) == 1 else Method(f"{len(tests)} tests", "tests"),
        Method(f"{size / MIB:g} MiB") if size else None,
    )


MEMORY_BANDWIDTH: Metric[MemtestParameters, MemtestGpu] = Metric(
    "bandwidth_gbs",
    "Memory bandwidth",
    "GB/s",
    comparable_when=_bandwidth_conditions,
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
    # Errors are reported even if the test was cut short. Zero is reported only if the whole region was tested.
    value=lambda gpu, view: gpu["bit_errors"] if gpu["bit_errors"] or covered_its_region(gpu, view) else None,
    series=Series("gpu_memory_errors", "Wrong bits that the memory test found."),
    adds_up=True,
)
METRICS = (MEMORY_BANDWIDTH, TESTED_BYTES, TOTAL_BYTES, BIT_ERRORS)


def of_the_parent(instances: list[MemtestGpu]) -> dict[str, object]:
    """Return the totals over a GPU's MIG instances. They run at once, so their rates add up too."""
    totals = {key: total_of(instances, key) for key in ("tested_bytes", "bit_errors", "word_errors", "bandwidth_gbs")}
    first = instances[0]["instance"]
    return totals | {"total_bytes": round(first["memory_bytes"] / first["memory_share"])}


_MAX_ERRORS_SHOWN = 8


def panels(gpu: MemtestGpu, view: MemtestView) -> Iterator[Panel]:
    if gpu["tested_bytes"] is None:
        return
    # Under MIG the GPU's entry has only totals, so the details are those of the instance with the most errors.
    worst = max(loaded_entries([gpu]), key=lambda entry: entry["bit_errors"] or 0)
    tests, errors = worst["tests"] or [], (worst["errors"] or [])[:_MAX_ERRORS_SHOWN]
    yield MemoryPanel(
        covered_its_region(gpu, view),
        gpu["tested_bytes"],
        gpu["total_bytes"],
        gpu["bit_errors"],
        gpu["word_errors"],
        worst["iterations"],
        tests=len(tests),
        failed_tests=sum(bool(test["bit_errors"]) for test in tests) if errors else 0,
        bad_bits=tuple(bit for bit, count in enumerate(worst["bit_histogram"] or ()) if count) if errors else (),
        first_errors=tuple(
            (error["test"], f"{error['offset']:#x}", f"{error['expected']:#010x}", f"{error['actual']:#010x}")
            for error in errors
        ),
    )
