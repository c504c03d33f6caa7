"""What the memory test's measurements mean."""

from __future__ import annotations

from collections.abc import Iterator

from .._findings import Check, Finding, Json
from .._input import format_bytes, plural
from .._thresholds import Limits

_CACHES_PER_REGION = 4

ERRORS = Check(
    "memtest.errors",
    "fail: a word read back differs from the word written",
    "Jobs on this GPU get wrong results without notice.",
    "Take the GPU out of service and retest with the same seed. If the errors repeat, it is a candidate for return.",
)
SELF_CHECK = Check(
    "memtest.self_check",
    "error: the kernels did not report a planted bit flip exactly",
    "A test that cannot see a fault proves nothing.",
    "Retest with the other back end. If that fails too, suspect the GPU or its driver.",
    waivable=False,
)
COVERAGE = Check(
    "memtest.coverage",
    "error: much less memory was tested than was asked for",
    "A sliver that passes says nothing about the rest.",
    "Find what holds the memory and stop it, or ask for a smaller size, then retest.",
    ("min_memtest_size_percent", "min_memtest_coverage_percent"),
    waivable=False,
)
CACHED = Check(
    "memtest.cached",
    f"warn: the region is under {_CACHES_PER_REGION} times the size of the GPU's cache",
    "The cache may answer in place of the memory.",
    "Use a larger size, or max.",
)
CPU_ONLY = Check(
    "memtest.cpu_only",
    "warn: the device tested is a CPU",
    "Host memory must never pass as GPU memory.",
    "Run on a node with a GPU for a verdict on one.",
    waivable=False,
)
BANDWIDTH = Check(
    "memtest.bandwidth",
    "warn, then fail: streaming passes are far below the card's nominal rate",
    "Memory stuck at a low clock, or retrying transfers, slows every job.",
    "Check the memory clock, the power limit and cooling; reset the GPU and retest.",
    ("memory_bandwidth_warn_percent", "memory_bandwidth_fail_percent"),
)


def wrong_bits(gpu: Json, parameters: Json) -> Finding | None:
    if not gpu["bit_errors"]:
        return None
    tests = [test["name"] for test in gpu["tests"] if test["bit_errors"]]
    # The tally lies in the memory under test, so even the list of errors may be spoiled.
    first = [
        "; at offset {offset:#x}, {expected:#010x} read back as {actual:#010x}".format(**e) for e in gpu["errors"][:1]
    ]
    where = tests[0] if len(tests) == 1 else plural(len(tests), "test")
    message = f"{plural(gpu['bit_errors'], 'wrong bit')} in {where}{''.join(first)}."
    if parameters["drill"] and gpu["bit_errors"] <= len(parameters["inject"]):
        return ERRORS.fail(
            f"Drill: {message}", measured=gpu["bit_errors"], limit=0, action="None: inject planted these errors."
        )
    return ERRORS.fail(message, measured=gpu["bit_errors"], limit=0)


def blind(gpu: Json, parameters: Json) -> Finding | None:
    missed_drill = gpu["tested"] and gpu["bit_errors"] < len(parameters["inject"])
    if gpu["self_check"] is False or missed_drill:
        return SELF_CHECK.error("A bit that was flipped on purpose was not reported exactly.")
    return None


def short_allocation(gpu: Json, parameters: Json, limits: Limits) -> Finding | None:
    whole_card = parameters["size_bytes"] is None and parameters["size_percent"] is None
    if whole_card and not gpu["shares_host_memory"]:
        of, what, percent = gpu["total_bytes"], "on the card", limits["min_memtest_coverage_percent"]
    else:
        of, what, percent = gpu["asked_bytes"], "asked for", limits["min_memtest_size_percent"]
    if gpu["tested_bytes"] >= of * percent / 100:
        return None
    message = f"Only {format_bytes(gpu['tested_bytes'])} of the {format_bytes(of)} {what} could be tested."
    return COVERAGE.error(message, measured=gpu["tested_bytes"], limit=int(of * percent / 100))


def fits_the_cache(gpu: Json) -> bool:
    return bool(gpu["tested_bytes"] < _CACHES_PER_REGION * gpu["cache_bytes"])


def bandwidth_counts(gpu: Json) -> bool:
    """Whether the figure says something about the GPU's memory. Counting errors slows the kernels."""
    spoiled = gpu["bit_errors"] or gpu["shared"] or gpu["device_type"] == "cpu"
    return bool(gpu["tested"] and gpu["bandwidth_gbs"] and not spoiled and not fits_the_cache(gpu))


def slow_memory(gpu: Json, limits: Limits) -> Finding | None:
    nominal, rate = gpu["nominal_bandwidth_gbs"], gpu["bandwidth_gbs"]
    if not (nominal and bandwidth_counts(gpu)):
        return None
    for status in ("fail", "warn"):
        floor = nominal * limits[f"memory_bandwidth_{status}_percent"] / 100
        if rate < floor:
            message = f"Memory moves {rate:,.0f} GB/s, {rate / nominal:.0%} of its nominal {nominal:,.0f}."
            return BANDWIDTH.finding(status, message, measured=rate, limit=round(floor, 1))
    return None


def judge(gpu: Json, record: Json, limits: Limits) -> Iterator[Finding | None]:
    if gpu["tested_bytes"] is None:
        return
    parameters, tested = record["parameters"], format_bytes(gpu["tested_bytes"])
    yield wrong_bits(gpu, parameters)
    yield blind(gpu, parameters)
    yield short_allocation(gpu, parameters, limits)
    yield slow_memory(gpu, limits)
    if gpu["device_type"] == "cpu":
        yield CPU_ONLY.warn(f"No GPU was found, so {tested} of host memory was tested on an OpenCL CPU device.")
    elif fits_the_cache(gpu):
        yield CACHED.warn(
            f"The {tested} tested is small beside the GPU's cache of {format_bytes(gpu['cache_bytes'])}.",
            measured=gpu["tested_bytes"],
            limit=_CACHES_PER_REGION * gpu["cache_bytes"],
        )
