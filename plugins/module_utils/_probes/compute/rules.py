"""The compute probe's rules: wrong SMs, slow SMs, a wrong L2 cache, and a whole GPU whose results are wrong.

All SMs do the same work, and the majority's result counts as right ("the vote"). That misses a fault that all SMs
share, so the results are also compared with the host CPU's, and with those of other GPUs of the same model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..._core.finding import Check, Finding, as_a_drill
from ..._core.repair import NO_REPAIR, RESET, SERVICE
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._vote import rules as vote
from ..._vote.record import L2_CACHE, label
from ..._vote.rules import in_words
from .record import SLOW_FAIL, SLOW_WARN, SLOWNESS, ComputeGpu, ComputeParameters, ComputeView

_RETURN = (
    "Take the GPU out of service and retest with the same seed. If it happens again, it is a candidate for return."
)

WRONG_SM = Check(
    "compute.wrong_sm",
    "fail: a multiprocessor's results differ from most others'",
    "Whatever a job runs on that SM may be wrong without notice.",
    _RETURN,
    repair=SERVICE,
    stops_jobs=True,
)
WRONG_L2 = Check(
    "compute.wrong_l2",
    "fail: a word that was written to the L2 cache reads back wrong",
    "All SMs reach the GPU's memory through that cache, so any job's data may be wrong without notice.",
    _RETURN,
    repair=SERVICE,
    stops_jobs=True,
)
WRONG_EVERYWHERE = Check(
    "compute.wrong_everywhere",
    "fail: most SMs differ from the host's exact results, or from each other",
    "The GPU corrupts results without notice, and no single SM is to blame.",
    "Take the GPU out of service and return it. If all GPUs of the node fail alike, suspect its driver or CPU.",
    repair=SERVICE,
    stops_jobs=True,
)
SELF_CHECK = Check(
    "compute.self_check",
    "error: a bit that was flipped on purpose was not traced to its SM or to the L2 cache",
    "A test that cannot see a fault proves nothing.",
    "Retest. If it happens again, suspect the GPU or its driver.",
    repair=NO_REPAIR,
    waivable=False,
)
COVERAGE = Check(
    "compute.coverage",
    "error: an SM never ran one of the units; warn on a shared GPU",
    "Nothing is known about an SM that did not vote.",
    "Retest on the idle GPU, with MPS off.",
    repair=NO_REPAIR,
    waivable=False,
)
EMULATED = Check(
    "compute.emulated",
    "skip: the vote cannot reach this architecture's FP8 multipliers",
    "Its FP8 units then test only the conversion to FP16, and the FP16 multipliers.",
    "None. The stress test runs FP8 products through cuBLAS, and checks them.",
    repair=NO_REPAIR,
)
SLOW_SM = Check(
    "compute.slow_sm",
    "warn, then fail: an SM takes much longer than the GPU's median one for the same work",
    "A kernel ends when its slowest SM does.",
    "Reset the GPU and retest. If it happens again, it is a candidate for return.",
    repair=RESET,
    thresholds=(SLOW_WARN, SLOW_FAIL),
)
NOT_JUDGED = Check(
    "compute.not_judged",
    "skip: the GPU is shared, so its SMs' speeds are not judged",
    "Other work interrupts a sound SM. The results are still checked.",
    "To judge the speeds, retest on the idle GPU.",
    repair=NO_REPAIR,
    in_place_of=(SLOW_SM.name,),
)


def _wrong_sms(gpu: ComputeGpu, parameters: ComputeParameters) -> Iterator[Finding | None]:
    """Report the SMs whose results differ from the majority's, and any fault planted by `inject` that was missed."""
    outvoted = {(wrong["sm"], wrong["unit"]) for wrong in gpu["wrong_sms"] or ()}
    planted = {(fault["sm"], fault["unit"]) for fault in parameters["inject"] if fault["unit"] != L2_CACHE}
    finding = vote.wrong_sms(gpu, WRONG_SM)
    if finding and outvoted == planted and gpu["wrong_sm_count"] == len({sm for sm, _unit in planted}):
        finding = as_a_drill(finding)
    yield finding
    if gpu["tested"] and outvoted < planted:
        yield SELF_CHECK.error("A fault that inject planted was not traced to its SM.")


def _wrong_l2(gpu: ComputeGpu, parameters: ComputeParameters) -> Finding | None:
    finding = vote.wrong_l2(gpu, WRONG_L2, WRONG_SM)
    if not any(fault["unit"] == L2_CACHE for fault in parameters["inject"]):
        return finding
    if gpu["tested"] and not gpu["wrong_l2"]:
        return SELF_CHECK.error("A fault that inject planted in the L2 cache was not noticed.")
    # A drill spoils one word in each round. Any more are a real fault.
    return as_a_drill(finding) if finding and finding["measured"] == gpu["rounds"] else finding


def _slow_sms(gpu: ComputeGpu, view: ComputeView) -> Finding | None:
    slowest = SLOWNESS.read(gpu, view)
    if not (slowest and slowest.crossed):
        return None
    status, limit = slowest.crossed
    phrases = (
        f"SM {slow['sm']} takes {slow['percent']:.0f}% longer than its peers for {label(slow['unit'])} work"
        for slow in gpu["slow_sms"] or ()
        if slow["percent"] > min(slowest.warn or limit, limit)
    )
    return SLOW_SM.finding(status, f"{'; '.join(phrases)}.", measured=slowest.value, limit=limit)


UNLIKE_TWINS = Check(
    "compute.unlike_twins",
    "fail: the GPU's SMs agree, but most of the node's GPUs of its model give other results",
    "The fault is common to all its SMs, so it corrupts every job without notice.",
    "Take the GPU out of service, and retest it beside the others. If it happens again, return it.",
    repair=SERVICE,
    stops_jobs=True,
)
UNDECIDED = Check(
    "compute.undecided",
    "error: the node's GPUs of one model give different results, and none has a majority",
    "One of them corrupts results without notice.",
    "Run gpu_compute with this seed on a sound node. The GPU whose digests differ from that node's is at fault.",
    repair=SERVICE,
    shows_breakage=True,
)
NO_TWIN = Check(
    "compute.no_twin",
    "skip: the node has other GPUs, but none of this model was tested",
    "Only the host's reference could find a fault that is common to all its SMs.",
    "To compare it, test the node's GPUs together.",
    repair=NO_REPAIR,
    in_place_of=(UNLIKE_TWINS.name, UNDECIDED.name),
)


def _trusted_digest(gpu: ComputeGpu, unit: str) -> str | None:
    """Return the hash of the GPU's results for one kind of work (`unit`), or None if they are known to be wrong."""
    is_wrong = unit in (gpu["unlike_the_host_in"] or ()) or unit in (gpu["rounds_without_majority"] or ())
    return None if is_wrong else (gpu["digests"] or {}).get(unit)


def _compare_with_twins(gpu: ComputeGpu, view: ComputeView) -> Iterator[Finding]:
    """Compare the GPU's results with those of the node's other GPUs of its model, which all did the same work."""
    twins = [peer for peer in view.peers if peer["tested"] and peer["name"] == gpu["name"] and "mig" not in peer]
    if len(twins) < 2 and (view.node["gpu_count"] or 0) > 1:
        yield NO_TWIN.skip("No other GPU of this model was tested, so its results are compared with none.")
    if all(peer["digests"] == gpu["digests"] for peer in twins):
        return
    outvoted, undecided = [], []
    for unit in gpu["units"] or ():
        if digest := _trusted_digest(gpu, unit):
            votes = Counter(filter(None, (_trusted_digest(peer, unit) for peer in twins)))
            commonest, count = votes.most_common(1)[0]
            if 2 * count <= sum(votes.values()):
                undecided.append(unit)
            elif digest != commonest:
                outvoted.append(unit)
    others, seed = plural(len(twins) - 1, "like GPU"), f"(seed {gpu['seed']})"
    if outvoted:
        yield UNLIKE_TWINS.fail(f"All SMs give other {in_words(outvoted)} results than most of {others} {seed}.")
    elif undecided:
        yield UNDECIDED.error(
            f"This GPU and {others} differ in {in_words(undecided)} results, with no majority {seed}."
        )


def judge(gpu: ComputeGpu, view: ComputeView, limits: Limits) -> Iterator[Finding | None]:
    if not gpu["rounds"]:
        return
    yield from _wrong_sms(gpu, view.parameters)
    yield _wrong_l2(gpu, view.parameters)
    if no_majority := vote.no_majority(gpu, WRONG_EVERYWHERE):
        yield no_majority
    elif units := gpu["unlike_the_host_in"]:
        message = f"Most SMs give other {in_words(units)} results than the host works out (seed {gpu['seed']})."
        yield WRONG_EVERYWHERE.fail(message)
    else:
        yield vote.failed_self_check(gpu, SELF_CHECK)
    if not gpu["tested"]:
        return
    yield vote.missing_sms(gpu, COVERAGE, gpu["shared"])
    if emulated := gpu["emulated_units"]:
        yield EMULATED.skip(f"The {in_words(emulated)} multipliers are untested: the vote runs them as FP16.")
    yield from _compare_with_twins(gpu, view)
    if gpu["shared"]:
        yield NOT_JUDGED.skip("The SMs' speeds are not judged: the GPU is shared.")
    yield _slow_sms(gpu, view)
