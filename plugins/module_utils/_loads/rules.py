"""Turns the results of the shared loads into findings. Each probe passes in its own checks."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding
from .._core.telemetry import SLOWDOWNS
from .._core.threshold import Limits, Threshold, percentage
from .._core.units import plural
from .record import HotMemoryResult, PrecisionResult, SensorSummary

_NEVER_TOLERATED = ("hardware_thermal", "power_brake")
_CHECK_POWER = "Check the node's power supplies and the GPU's power cables, then retest."

MAX_SLOWDOWN: Threshold[float] = Threshold(
    "max_slowdown_percent",
    percentage,
    5,
    "Share of a test at full heat spent slowed down; less only warns.",
)


def wrong_products(precision: str, result: PrecisionResult, check: Check, self_check: Check) -> Iterator[Finding]:
    label = precision.upper()
    if wrong := result["wrong_in_reference"]:
        message = f"The {label} reference product is wrong in {plural(wrong, 'checked element')}."
        yield check.fail(message, measured=wrong, limit=0)
    elif wrong := result["wrong_words"]:
        message = f"{plural(wrong, 'wrong word')} in {plural(result['products'], label + ' product')}."
        yield check.fail(message, measured=wrong, limit=0)
    if result["self_check"] is False:
        yield self_check.error(f"A bit flipped on purpose in an {label} result was not noticed.")


def wrong_memory(memory: HotMemoryResult, check: Check, self_check: Check) -> Finding | None:
    if count := memory["bit_errors"]:
        message = f"{plural(count, 'wrong bit')} in memory at full heat"
        if first := memory["first_error"]:
            message += f"; {first['expected']:#010x} read back as {first['actual']:#010x}"
        return check.fail(f"{message}.", measured=count, limit=0)
    return None if memory["self_check"] else self_check.error("A bit flipped on purpose in memory was not noticed.")


def overheated(gpu: SensorSummary, check: Check) -> Finding:
    peak = gpu["temperature_c"]["peak"] if gpu["temperature_c"] else None
    # The GPU reports its own margin to thermal slowdown. That can reach zero while the core is still below its
    # listed limit, so the message gives the margin as the reason.
    message = f"The GPU's own margin to slowdown ran out, with the core at {peak} C; the test stopped."
    return check.fail(message, measured=peak)


def slowdowns(gpu: SensorSummary, check: Check, limits: Limits) -> Iterator[Finding]:
    shares = gpu["throttled_percent"] or {}
    for reason in SLOWDOWNS:
        if percent := shares.get(reason):
            limit = 0 if reason in _NEVER_TOLERATED else limits[MAX_SLOWDOWN]
            yield check.finding(
                "fail" if percent > limit else "warn",
                f"The GPU was slowed for {percent:g}% of the test: {reason.replace('_', ' ')}.",
                measured=percent,
                limit=limit,
                action=None if "thermal" in reason else _CHECK_POWER,
            )
