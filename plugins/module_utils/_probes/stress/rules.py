"""Rules for the stress test: wrong results, low rates and clocks, heat, and errors in memory or SMs at full heat."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding
from ..._core.repair import NO_REPAIR, RESET, SERVICE
from ..._core.threshold import Limits
from ..._loads import rules as loads
from ..._loads.record import PrecisionResult
from ..._loads.rules import MAX_SLOWDOWN
from ..._replay import rules as replay
from ..._vote import rules as vote
from .metrics import (
    CLOCK,
    CLOCK_FAIL,
    CLOCK_WARN,
    FLOORS,
    RATES,
    mean_power_w,
    operations_per_clock,
    peak_tflops,
    power_share,
)
from .record import StressGpu, StressView

_CHECK_COOLING = "Check cooling, then retest. If it happens again, the GPU is a candidate for return."
_AT_FULL_HEAT = "at full heat, "

WRONG = Check(
    "stress.wrong_results",
    "fail: a product differs from the reference, or the reference from a recomputation",
    "The GPU corrupts results without notice.",
    "Take the GPU out of service and retest. If it happens again, it is a candidate for return.",
    repair=SERVICE,
    stops_jobs=True,
)
SELF_CHECK = Check(
    "stress.self_check",
    "error: a result that was spoiled on purpose was not noticed",
    "A test that cannot see a fault proves nothing.",
    "Retest. If it happens again, suspect the GPU or its driver.",
    repair=NO_REPAIR,
    waivable=False,
)
NO_WORK = Check(
    "stress.no_work",
    "error: no product was finished in a requested precision, or an SM took no part in the vote",
    "A run that did no work is not a pass.",
    "Retest, after mending any other finding on this GPU.",
    repair=NO_REPAIR,
    waivable=False,
)
OVERHEATED = Check(
    "stress.overheated",
    "fail: the GPU reached its own slowdown temperature, and the test stopped",
    "It cannot hold a full load.",
    "Check cooling: fans, airflow, coolant flow and the heat sink's seating. Then retest.",
    repair=SERVICE,
    of_heat=True,
)
SLOWDOWN = Check(
    "stress.slowdown",
    "fail: hardware thermal slowdown or the power brake at all, or another slowdown past the threshold; else warn",
    "One slowed GPU holds back a whole job. The power cap is normal and does not count.",
    "Check cooling: fans, airflow, coolant flow and the heat sink's seating. Then retest.",
    repair=SERVICE,
    thresholds=(MAX_SLOWDOWN,),
    of_heat=True,
)
RATE = Check(
    "stress.rate",
    "warn, then fail: the rate is far below what the SMs can do at their clock; or fail, below a stated floor",
    "One slow GPU holds back a whole job.",
    "Check the power limit, the clocks and cooling, then retest.",
    repair=NO_REPAIR,
    thresholds=tuple(FLOORS.values()),
    may_follow_heat=True,
)
LOW_CLOCK = Check(
    "stress.clock",
    "warn, then fail: the SM clock stays far below its highest, though the GPU is well under its power limit",
    "Every job runs slower by as much.",
    "Look for a locked clock (nvidia-smi -q -d CLOCK). If there is none, reset the GPU and retest.",
    repair=RESET,
    thresholds=(CLOCK_WARN, CLOCK_FAIL),
    may_follow_heat=True,
)
NO_FLOOR = Check(
    "stress.no_floor",
    "skip: no peak rate is known for this GPU; or a floor is stated for a precision that it lacks",
    "A guess could fail a sound card. Twins and stated floors still judge the rate.",
    "State a floor, such as min_fp16_tflops.",
    repair=NO_REPAIR,
)
NO_CLOCK = Check(
    "stress.no_clock",
    "skip: the SM clock, or what holds it down, was read too few times to judge it or to derive a floor",
    "A card at half speed would not be noticed.",
    "Give each precision a second or more. If the driver gives no clock, state floors such as min_fp16_tflops.",
    repair=NO_REPAIR,
    in_place_of=(RATE.name, LOW_CLOCK.name),
)
NOT_JUDGED = Check(
    "stress.not_judged",
    "skip: the GPU is shared, so its rates and its clock are not judged",
    "Other work takes part of a sound GPU's rate. The results are still checked.",
    "To judge the rate, retest on the idle GPU.",
    repair=NO_REPAIR,
    in_place_of=(RATE.name, LOW_CLOCK.name),
)
HOT_MEMORY = Check(
    "stress.hot_memory",
    "fail: a word of memory read back differs from the word written, while the card is hot",
    "A weak cell may hold its charge only while it is cool.",
    _CHECK_COOLING,
    repair=SERVICE,
    may_follow_heat=True,
    stops_jobs=True,
)
HOT_SM = Check(
    "stress.hot_sm",
    "fail: a multiprocessor's results differ from the others', while the card is hot",
    "A marginal circuit may fail only at the heat and voltage of a real job.",
    _CHECK_COOLING,
    repair=SERVICE,
    may_follow_heat=True,
    stops_jobs=True,
)
HOT_L2 = Check(
    "stress.hot_l2",
    "fail: a word that was written to the L2 cache reads back wrong, while the card is hot",
    "A marginal cell may fail only at the heat and voltage of a real job.",
    _CHECK_COOLING,
    repair=SERVICE,
    may_follow_heat=True,
    stops_jobs=True,
)
HOT_REPLAY = Check(
    "stress.hot_replay",
    "fail: a training step gives other bits when the GPU runs it again, while the card is hot",
    "A marginal circuit may fail only at the heat and voltage of a real job.",
    _CHECK_COOLING,
    repair=SERVICE,
    may_follow_heat=True,
    stops_jobs=True,
)
UNLIKE_TWINS = Check(
    "stress.unlike_twins",
    "fail: the hot GPU repeats its training steps, but most like GPUs of the run give other results",
    "The GPU corrupts training without notice.",
    replay.RETEST_BESIDE_OTHERS,
    repair=SERVICE,
    stops_jobs=True,
)
UNDECIDED = Check(
    "stress.undecided",
    "error: like GPUs' training steps differ while they are hot, and no result has a majority",
    "One of them corrupts training without notice.",
    replay.ADD_LIKE_NODES,
    repair=NO_REPAIR,
    shows_breakage=True,
)
REPLAY_UNFINISHED = Check(
    "stress.replay_unfinished",
    "skip: the GPU was too slow to replay a training step for each second of the test",
    "The steps that it ran were compared only with their second passes.",
    "If the GPU was shared, retest it while it is idle.",
    repair=NO_REPAIR,
    in_place_of=(HOT_REPLAY.name,),
)
REPLAY_CHECKS = (HOT_REPLAY.name, UNLIKE_TWINS.name, UNDECIDED.name)
DIGEST_RULES = replay.digest_rules(
    lambda gpu: gpu["hot_replay"],
    lambda record: f"{_AT_FULL_HEAT}replay_seed {record['parameters']['replay_seed']}",
    UNLIKE_TWINS,
    UNDECIDED,
)


def _judge_precision(
    gpu: StressGpu, name: str, result: PrecisionResult, view: StressView, limits: Limits
) -> Iterator[Finding]:
    label = name.upper()
    yield from loads.wrong_products(name, result, WRONG, SELF_CHECK)
    if not gpu["tested"]:
        return
    if not result["products"]:
        yield NO_WORK.error(f"No {label} product was finished.", measured=0)
    elif name in RATES and (rate := RATES[name].read(gpu, view)) and rate.crossed:
        status, floor = rate.crossed
        message = f"{label} runs at {rate.value:.1f} TFLOP/s; the floor is {floor:g}."
        if rate.nominal and limits[FLOORS[name]] is None:
            can_do = f"the {rate.nominal:,.1f} that {gpu['sm_count']} SMs can do at {result['sm_mhz']:,.0f} MHz"
            message = f"{label} runs at {rate.value:,.1f} TFLOP/s, {rate.value / rate.nominal:.0%} of {can_do}."
        yield RATE.finding(status, message, measured=rate.value, limit=floor)


def _low_clock(gpu: StressGpu, view: StressView) -> Finding | None:
    clock = CLOCK.read(gpu, view)
    if not (clock and clock.crossed):
        return None
    (status, floor), watts = clock.crossed, mean_power_w(gpu)
    power = f", at only {watts:,.0f} of {gpu['power_limit_w']:,.0f} W" if watts and gpu["power_limit_w"] else ""
    message = f"Under load the SMs run at {clock.value:,.0f} of {clock.nominal:,.0f} MHz{power}."
    return LOW_CLOCK.finding(status, message, measured=clock.value, limit=round(floor))


def _unjudged_clock(gpu: StressGpu) -> Finding | None:
    if gpu["max_sm_mhz"] and (gpu["throttled_percent"] or power_share(gpu)):
        return None
    return NO_CLOCK.skip("The clock is unjudged: the driver does not give its highest, or what holds it down.")


def _unjudged_rates(gpu: StressGpu, view: StressView, limits: Limits) -> Finding | None:
    """Say why a rate or the clock has no floor, so that a figure that was not judged does not look like a pass."""
    ran = [name for name in gpu["precisions"] or () if name in FLOORS]
    derives_floors = gpu["sm_count"] and not gpu["overheated"]
    if gpu["shared"]:
        has_floors = derives_floors or any(limits[FLOORS[name]] for name in ran)
        message = "Rates are not held against their floors: the GPU is shared with others."
        return NOT_JUDGED.skip(message) if has_floors else None
    if not derives_floors:
        return None
    without_floor = [name for name in ran if limits[FLOORS[name]] is None and not peak_tflops(gpu, name)]
    if without_clock := [name for name in without_floor if operations_per_clock(gpu, name)]:
        return NO_CLOCK.skip(
            f"The {', '.join(without_clock).upper()} rate is unjudged: the clock was read too few times."
        )
    if "instance" not in gpu and (unjudged := _unjudged_clock(gpu)):
        return unjudged
    if without_floor:
        what = f"this model, of compute capability {gpu['compute_capability']}"
        return NO_FLOOR.skip(f"The {', '.join(without_floor).upper()} rate is unjudged: no peak is known for {what}.")
    unsupported = [name for name in view.parameters["precisions"] if name not in ran and limits[FLOORS[name]]]
    return (
        NO_FLOOR.skip(f"The GPU has no {', '.join(unsupported).upper()}, so that floor is not applied.")
        if unsupported
        else None
    )


def _judge_hot_tests(gpu: StressGpu) -> Iterator[Finding | None]:
    """Judge the tests that ran between the matrix products: the memory check, and the comparison of SMs' results."""
    if memory := gpu["hot_memory"]:
        yield loads.wrong_memory(memory, HOT_MEMORY, SELF_CHECK)
    if result := gpu["hot_vote"]:
        yield vote.wrong_sms(result, HOT_SM, _AT_FULL_HEAT)
        yield vote.wrong_l2(result, HOT_L2, HOT_SM, _AT_FULL_HEAT)
        if no_majority := vote.no_majority(result, HOT_SM, _AT_FULL_HEAT):
            yield no_majority
        else:
            yield vote.failed_self_check(result, SELF_CHECK)
        if gpu["tested"] and not gpu["overheated"]:
            yield vote.missing_sms(result, NO_WORK, gpu["shared"])


def _judge_hot_replay(gpu: StressGpu, view: StressView) -> Iterator[Finding | None]:
    if not (result := gpu["hot_replay"]):
        return
    yield replay.unlike_second_pass(gpu, result, HOT_REPLAY, DIGEST_RULES.work(view.record))
    yield replay.failed_self_check(result, SELF_CHECK)
    if gpu["tested"] and not (gpu["overheated"] or result["wrong_steps"] or result["step_digests"]):
        yield REPLAY_UNFINISHED.skip("The GPU did not finish its training steps, so they are compared with no other's.")


def judge_work(gpu: StressGpu, view: StressView, limits: Limits) -> Iterator[Finding | None]:
    for name, result in (gpu["precisions"] or {}).items():
        yield from _judge_precision(gpu, name, result, view, limits)
    yield from _judge_hot_tests(gpu)
    yield from _judge_hot_replay(gpu, view)
    if gpu["tested"]:
        yield _unjudged_rates(gpu, view, limits)


def judge_heat(gpu: StressGpu, view: StressView, limits: Limits) -> Iterator[Finding | None]:
    """Judge what belongs to the whole GPU, even under MIG: its clock, its power and its temperature."""
    if gpu["tested"]:
        yield _unjudged_clock(gpu) if "mig" in gpu else None
        yield _low_clock(gpu, view)
    if gpu["overheated"]:
        yield loads.overheated(gpu, OVERHEATED)
    yield from loads.slowdowns(gpu, SLOWDOWN, limits)


def judge(gpu: StressGpu, view: StressView, limits: Limits) -> Iterator[Finding | None]:
    yield from judge_work(gpu, view, limits)
    yield from judge_heat(gpu, view, limits)
