"""Rules for the mixed load: wrong data, heat and power, and collectives that hang or are left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.finding import Check, Finding, JointFinding
from ..._core.record import Record
from ..._core.repair import NO_REPAIR, RESET, SERVICE
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._loads import rules as loads
from .record import MixedGpu, MixedView

_ONLY_TOGETHER = "A marginal part may fail only when all of the node draws power and moves data at once."
_RETURN = "Check power and cooling, then retest. If it happens again, the GPU is a candidate for return."
_CHECK_COOLING = "Check cooling: fans, airflow, coolant flow and the heat sink's seating. Then retest."

WRONG_PRODUCTS = Check(
    "mixed.wrong_products",
    "fail: a product differs from the reference, or the reference from a recomputation",
    _ONLY_TOGETHER,
    _RETURN,
    repair=SERVICE,
    may_follow_heat=True,
    stops_jobs=True,
)
WRONG_MEMORY = Check(
    "mixed.wrong_memory",
    "fail: a word of memory read back differs from the word written",
    _ONLY_TOGETHER,
    _RETURN,
    repair=SERVICE,
    may_follow_heat=True,
    stops_jobs=True,
)
WRONG_COPIES = Check(
    "mixed.wrong_copies",
    "fail: data that was copied to the host and back has changed",
    _ONLY_TOGETHER,
    "Reseat the GPU and its riser, and check the host's memory. Then retest.",
    repair=SERVICE,
    stops_jobs=True,
)
WRONG_COLLECTIVES = Check(
    "mixed.wrong_collectives",
    "fail: an element of a collective's result is wrong",
    "Jobs that span GPUs get wrong data without notice. Any of the GPUs, or a link between them, may be the cause.",
    "Mend any GPU that has a finding of its own. Otherwise run this probe on some of the GPUs at a time to find it.",
    repair=SERVICE,
    stops_jobs=True,
)
UNFINISHED = Check(
    "mixed.unfinished",
    "fail: the collectives began, and then hung or failed under the load, and no single GPU is to blame",
    "Jobs that span GPUs hang or crash in the same way.",
    "Read the kernel log for Xids, and check the power supplies and the fabric manager. Reset the GPUs and retest.",
    repair=RESET,
)
NO_COLLECTIVES = Check(
    "mixed.no_collectives",
    "skip: the node has several GPUs, but no NCCL; warn: NCCL does not start. The other loads still run",
    "The load is lighter, so it clears no failure that was found with collectives.",
    "Mend what the probe nccl finds, and retest.",
    repair=NO_REPAIR,
    lightens_the_load=True,
)
SELF_CHECK = Check(
    "mixed.self_check",
    "error: a result that was spoiled on purpose was not noticed",
    "A test that cannot see a fault proves nothing.",
    "Retest. If it happens again, suspect the GPU or its driver.",
    repair=NO_REPAIR,
    waivable=False,
)
OVERHEATED = Check(
    "mixed.overheated",
    "fail: the GPU reached its own slowdown temperature, and its products and copies stopped",
    "It cannot hold a job's load.",
    _CHECK_COOLING,
    repair=SERVICE,
    of_heat=True,
)
SLOWDOWN = Check(
    "mixed.slowdown",
    "fail: hardware thermal slowdown or the power brake at all, or another slowdown past the threshold; else warn",
    "The links and the switches add to the node's power and heat. The power cap is normal and does not count.",
    _CHECK_COOLING,
    repair=SERVICE,
    thresholds=(loads.MAX_SLOWDOWN,),
    of_heat=True,
)


def judge(gpu: MixedGpu, _view: MixedView, limits: Limits) -> Iterator[Finding | None]:
    if products := gpu["products"]:
        yield from loads.wrong_products(str(gpu["precision"]), products, WRONG_PRODUCTS, SELF_CHECK)
    if memory := gpu["hot_memory"]:
        yield loads.wrong_memory(memory, WRONG_MEMORY, SELF_CHECK)
    if copies := gpu["copies"]:
        if count := copies["corrupt_bytes"]:
            yield WRONG_COPIES.fail(
                f"{plural(count, 'wrong byte')} in copies to the host and back.", measured=count, limit=0
            )
        elif not copies["self_check"]:
            yield SELF_CHECK.error("A host copy that was left out on purpose was not noticed.")
    if gpu["collectives"] and not gpu["collectives"]["self_check"]:
        yield SELF_CHECK.error("A bit flipped on purpose in a collective's result was not noticed.")
    if gpu["overheated"]:
        yield loads.overheated(gpu, OVERHEATED)
    yield from loads.slowdowns(gpu, SLOWDOWN, limits)


def judge_collectives(record: Record) -> Iterator[JointFinding]:
    """Blame the node for what goes wrong in collectives. The rank that sees a fault is often not its cause."""
    gpus = cast("list[MixedGpu]", record["gpus"])
    results = [gpu["collectives"] for gpu in gpus if gpu["collectives"]]
    if count := sum(result["wrong_elements"] for result in results):
        message = f"{plural(count, 'wrong element')} in collectives among {len(results)} GPUs."
        yield JointFinding(WRONG_COLLECTIVES.fail(message, measured=count, limit=0))
    if trouble := next((gpu["trouble"] for gpu in gpus if gpu["trouble"]), None):
        yield JointFinding(UNFINISHED.fail(trouble["message"]))
    if why := next((gpu["no_collectives"] for gpu in gpus if gpu["no_collectives"]), None):
        message = f"The load ran without collectives. {why['message']}"
        yield JointFinding(NO_COLLECTIVES.finding("skip" if why["kind"] == "not_installed" else "warn", message))
