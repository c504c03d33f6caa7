"""Rules for the memory test: wrong bits, too little memory tested, and low bandwidth."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding
from ..._core.info import is_amd
from ..._core.repair import NO_REPAIR, RESET, SERVICE
from ..._core.threshold import Limits, Threshold, floor_percentage
from ..._core.units import format_bytes, plural
from ..._rules.amd_partitions import NO_PARTITION
from .record import (
    BANDWIDTH_FAIL,
    BANDWIDTH_WARN,
    CACHES_PER_REGION,
    MEMORY_BANDWIDTH,
    MemtestGpu,
    MemtestParameters,
    MemtestView,
    fits_the_cache,
    missed_a_planted_flip,
)

MIN_SIZE: Threshold[float] = Threshold(
    "min_memtest_size_percent", floor_percentage, 90, "Memory tested, as a share of the size asked for."
)
MIN_COVERAGE: Threshold[float] = Threshold(
    "min_memtest_coverage_percent", floor_percentage, 80, "Memory tested with size max, as a share of the card."
)
THRESHOLDS = (BANDWIDTH_WARN, BANDWIDTH_FAIL, MIN_SIZE, MIN_COVERAGE)

_LEAST_IN_PARTITIONS = 0.98  # The driver keeps a little of the card for itself.
_DROP_CACHES = "To test more, drop the page cache (sysctl vm.drop_caches=3) and retest."

ERRORS = Check(
    "memtest.errors",
    "fail: a word read back differs from the word written",
    "Jobs on this GPU get wrong results without notice.",
    "Take the GPU out of service and retest with the same seed. If the errors repeat, it is a candidate for return.",
    repair=SERVICE,
    stops_jobs=True,
)
SELF_CHECK = Check(
    "memtest.self_check",
    "error: the kernels did not report a planted bit flip exactly",
    "A test that cannot see a fault proves nothing.",
    "Retest with the other back end. If that fails too, suspect the GPU or its driver.",
    repair=NO_REPAIR,
    waivable=False,
)
COVERAGE = Check(
    "memtest.coverage",
    "error: much less memory was tested than was asked for",
    "A sliver that passes says nothing about the rest.",
    "Find what holds the memory and stop it, or ask for a smaller size, then retest.",
    repair=NO_REPAIR,
    thresholds=(MIN_SIZE, MIN_COVERAGE),
    waivable=False,
)
HELD_BY_HOST = Check(
    "memtest.held_by_host",
    "skip: the host uses some of a GH200's or GB200's memory; under half the usual coverage is still an error",
    "The kernel keeps files and programs there, as in any NUMA node. Only what is free can be tested.",
    _DROP_CACHES,
    repair=NO_REPAIR,
    thresholds=(MIN_COVERAGE,),
)
CACHED = Check(
    "memtest.cached",
    f"warn: the region is under {CACHES_PER_REGION} times the size of the GPU's cache",
    "The cache may answer in place of the memory.",
    "Use a larger size, or max.",
    repair=NO_REPAIR,
)
CPU_ONLY = Check(
    "memtest.cpu_only",
    "warn: the device tested is a CPU",
    "Host memory must never pass as GPU memory.",
    "Run on a node with a GPU for a verdict on one.",
    repair=NO_REPAIR,
    waivable=False,
)
BANDWIDTH = Check(
    "memtest.bandwidth",
    "warn, then fail: streaming passes are far below the card's nominal rate; skip on a partitioned AMD card",
    "Memory stuck at a low clock, or retrying transfers, slows every job.",
    "Check the memory clock, the power limit and cooling; reset the GPU and retest.",
    repair=RESET,
    thresholds=(BANDWIDTH_WARN, BANDWIDTH_FAIL),
    may_follow_heat=True,
)
TEMPERATURE = Check(
    "memtest.temperature",
    "fail: an AMD card's core or memory reached its own limit during the test; skip: the card gives no temperature",
    "A card with poor cooling looks well when idle, and the stress test cannot run on it.",
    "Check cooling: fans, airflow, coolant flow and the heat sink's seating.",
    repair=SERVICE,
    of_heat=True,
    in_place_of=("gpu.temperature",),
)


def _wrong_bits(gpu: MemtestGpu, parameters: MemtestParameters) -> Finding | None:
    if not (count := gpu["bit_errors"]):
        return None
    tests = [test["name"] for test in gpu["tests"] or () if test["bit_errors"]]
    message = f"{plural(count, 'wrong bit')} in {tests[0] if len(tests) == 1 else plural(len(tests), 'test')}"
    # The details of errors are logged in the GPU's own memory, so a bad card may count errors but lose the details.
    if gpu["errors"]:
        first = gpu["errors"][0]
        message += f"; at offset {first['offset']:#x}, {first['expected']:#010x} read back as {first['actual']:#010x}"
    if parameters["drill"] and count <= len(parameters["inject"]):
        return ERRORS.fail(
            f"Drill: {message}.", measured=count, limit=0, action="None: inject planted these errors.", repair=NO_REPAIR
        )
    return ERRORS.fail(f"{message}.", measured=count, limit=0)


def _held_by_host(gpu: MemtestGpu, tested: int, limits: Limits) -> Finding | None:
    """Judge how much memory was tested on a GPU whose memory Linux also uses, such as a GH200.

    Half of min_memtest_coverage_percent is enough for such a GPU.
    """
    total = gpu["total_bytes"] or 0
    usual = int(total * limits[MIN_COVERAGE] / 100)
    message = f"Only {format_bytes(tested)} of the {format_bytes(total)} on the card was free; it also serves the host."
    if tested < usual // 2:
        return COVERAGE.error(message, measured=tested, limit=usual // 2, action=_DROP_CACHES)
    return HELD_BY_HOST.skip(message) if tested < usual else None


def _too_little_tested(gpu: MemtestGpu, tested: int, parameters: MemtestParameters, limits: Limits) -> Finding | None:
    """Compare the bytes tested with the size that was asked for, or for size "max" with the card's memory."""
    whole_card = parameters["size_bytes"] is None and parameters["size_percent"] is None
    # Accept that Linux holds some GPU memory only if no other process uses the GPU. If one does, it may be the holder.
    host_holds_some = whole_card and gpu["lends_memory_to_host"] and not gpu["shared"]
    if whole_card and not (gpu["shares_host_memory"] or host_holds_some):
        wanted, what, percent = gpu["card_bytes"] or gpu["total_bytes"] or 0, "on the card", limits[MIN_COVERAGE]
    else:
        wanted, what, percent = gpu["asked_bytes"] or 0, "asked for", limits[MIN_SIZE]
    if tested >= wanted * percent / 100:
        return _held_by_host(gpu, tested, limits) if host_holds_some else None
    message = f"Only {format_bytes(tested)} of the {format_bytes(wanted)} {what} could be tested."
    action = NO_PARTITION.action if _outside_the_partitions(gpu) else None
    return COVERAGE.error(message, measured=tested, limit=int(wanted * percent / 100), action=action)


def _outside_the_partitions(gpu: MemtestGpu) -> Finding | None:
    card, reachable = gpu["card_bytes"] or 0, gpu["total_bytes"] or 0
    if reachable >= card * _LEAST_IN_PARTITIONS:
        return None
    message = f"{format_bytes(card - reachable)} of the card's {format_bytes(card)} lies in no partition."
    return NO_PARTITION.skip(message, measured=reachable, limit=card)


def _slow_memory(gpu: MemtestGpu, view: MemtestView) -> Finding | None:
    if (gpu["partitions"] or 0) > 1:
        action = "To judge it, set the compute partition mode to SPX and retest."
        return BANDWIDTH.skip("The memory's rate has no floor while the card is partitioned.", action=action)
    rate = MEMORY_BANDWIDTH.read(gpu, view)
    if not (rate and rate.crossed and rate.nominal):
        return None
    status, floor = rate.crossed
    message = (
        f"Memory moves {rate.value:,.0f} GB/s, {rate.value / rate.nominal:.0%} of its nominal {rate.nominal:,.0f}."
    )
    return BANDWIDTH.finding(status, message, measured=rate.value, limit=round(floor, 1))


def _too_hot(gpu: MemtestGpu) -> Finding | None:
    if not is_amd(gpu):
        return None
    if (margin_c := gpu["least_margin_c"]) is None:
        return TEMPERATURE.skip("The GPU gives no temperature.", action="In a guest, ask the provider to read it.")
    message = "The GPU reached its temperature limit during the memory test."
    return TEMPERATURE.fail(message, measured=margin_c, limit=0) if margin_c <= 0 else None


def judge(gpu: MemtestGpu, view: MemtestView, limits: Limits) -> Iterator[Finding | None]:
    tested, cache = gpu["tested_bytes"], gpu["cache_bytes"] or 0
    if tested is None:
        return
    yield _wrong_bits(gpu, view.parameters)
    if missed_a_planted_flip(gpu, view.parameters):
        yield SELF_CHECK.error("A bit that was flipped on purpose was not reported exactly.")
    yield _too_little_tested(gpu, tested, view.parameters, limits)
    yield _outside_the_partitions(gpu)
    yield _slow_memory(gpu, view)
    yield _too_hot(gpu)
    if gpu["device_type"] == "cpu":
        yield CPU_ONLY.warn(
            f"No GPU was found, so {format_bytes(tested)} of host memory was tested on an OpenCL CPU device."
        )
    elif fits_the_cache(gpu):
        message = f"The {format_bytes(tested)} tested is small beside the GPU's cache of {format_bytes(cache)}."
        yield CACHED.warn(message, measured=tested, limit=CACHES_PER_REGION * cache)
