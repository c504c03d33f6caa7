"""Decides what happens next to a held node: a step, a retest, or nothing. It reads no file and no clock.

The rules, in order:

1. A step that has begun is waited for, and a step that is done is followed by a retest.
2. A node that still has faults gets the lightest step that all of their ladders allow, and that it has not had since it
   was held. So a repair has at most one step of each kind.
3. If there is no such step, or a fault has come back after two repairs, the node is handed over to a person.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from ...module_utils._core.event_order import Moment
from ...module_utils._core.repair import BOOTING_STEPS, STEPS, NoAnswer, RepairStatus, Step, common_ladder
from ...module_utils._core.units import unix_time
from .._runs.repair_wording import faults_text, need_text
from .._runs.repairs import (
    Attempt,
    Need,
    Repair,
    RepairFault,
    cure_of,
    is_same_fault,
    step_without_return,
    taken_attempts,
)
from .._state.repairs import open_repair
from .faults import Diagnosis, unique_faults
from .held_nodes import HeldNode

_MAX_CURES, _MAX_CURES_DAYS = 2, 30  # A fault that was cured this often within this time is not repaired again.
_MAX_RETESTS = 3  # After this many retests that could not run, a person must look.
# A node that is this long overdue from a step is not power-cycled, as a person may be working on it by now.
_MAX_SILENCE_S = 6 * 3600
_NO_FAULT = "no step applies to what still holds it. The patrol or onboard resumes it once it passes"


class RunContext(NamedTuple):
    """What a new repair or a new step takes from the run."""

    id: str  # new for each decision
    run: str
    at: str
    began: Moment  # when the node's latest validation began
    reservation: str


@dataclass(frozen=True)
class HeldNodeFacts:
    """All that is known of a held node when its next action is chosen."""

    node: HeldNode
    diagnosis: Diagnosis
    status: RepairStatus | NoAnswer
    was_retested: bool  # The diagnosis comes from the retest after the last step.
    is_wrong_machine: bool = False  # Another host's machine answered to this host's name.
    must_stay_up: bool = False  # The node is the controller or the gate's host.


class NextAction(NamedTuple):
    # take: begin the repair's last step. continue: wait for that step if it is under way, and then retest.
    kind: Literal["take", "continue"] | None
    repair: Repair | None  # the record to save before the action; None if it has not changed
    text: str  # for the user


def _revised(repair: Repair, **changes: object) -> Repair:
    return cast(Repair, {**repair, **changes, "revision": repair["revision"] + 1})


def last_attempt(repair: Repair) -> Attempt:
    """Return the latest step that was taken, or may have been."""
    return taken_attempts(repair)[-1]


def with_last_attempt(repair: Repair, **changes: object) -> Repair:
    last = last_attempt(repair)
    return _revised(repair, attempts=[{**each, **changes} if each is last else each for each in repair["attempts"]])


def with_evidence(repair: Repair, archive: str) -> Repair:
    return _revised(repair, evidence=archive)


def with_deferral(repair: Repair, now: str) -> Repair:
    return _revised(repair, deferred_at=now)


def _new_repair(diagnosis: Diagnosis, context: RunContext) -> Repair:
    return {
        "id": context.id,
        "revision": 0,
        "began": context.began,
        "at": context.at,
        "faults": [],
        "found_at": diagnosis.found_at,
        "attempts": [],
        "evidence": None,
        "deferred_at": None,
        "needs": None,
        "why": "",
        "held_for": "",
        "allowed": [],
        "back_at": None,
    }


def steps_tried(node: HeldNode, repair: Repair | None) -> tuple[Step, ...]:
    """Return the steps that the node has had. The history wins: the reason adds only steps that the history lacks."""
    recorded = {attempt["step"] for attempt in repair["attempts"]} if repair else set()
    taken = {attempt["step"] for attempt in taken_attempts(repair)} if repair else set()
    return tuple(step for step in STEPS if step in taken or (step in node.reason.repair_steps and step not in recorded))


def with_retest_result(repair: Repair, diagnosis: Diagnosis, was_deferred: bool) -> Repair:
    """Note what the retest after the last step has shown. A retest that was deferred, as for a job, does not count."""
    if diagnosis.is_conclusive:
        return with_last_attempt(repair, cured=not diagnosis.faults)
    if was_deferred:
        return repair
    return with_last_attempt(repair, retests=last_attempt(repair)["retests"] + 1)


def next_action(facts: HeldNodeFacts, context: RunContext) -> NextAction:
    repair = open_repair(facts.node.repairs)
    if facts.is_wrong_machine:
        return NextAction(None, None, "left alone: another host name leads to the same machine")
    if repair and taken_attempts(repair) and (action := _action_to_finish_last_step(facts, repair, context)):
        return action
    if isinstance(facts.status, NoAnswer):
        if repair and step_without_return(repair):
            return _action_for_faults(facts, repair, repair["faults"], context)
        return NextAction(None, None, f"left alone, as it gave no answer: {facts.status.message}")
    if not facts.diagnosis.faults:
        return NextAction(None, None, _NO_FAULT)
    return _action_for_faults(facts, repair, facts.diagnosis.faults, context)


def _action_to_finish_last_step(facts: HeldNodeFacts, repair: Repair, context: RunContext) -> NextAction | None:
    """Return the action for a node whose last step still lacks its outcome or its retest. Otherwise return None."""
    status, lost = facts.status, step_without_return(repair)
    has_come_back = bool(lost) and not (isinstance(status, NoAnswer) or status["is_booting"])
    if has_come_back and last_attempt(repair)["outcome"] == "failed":
        # The power cycle's command failed, so the node has come back from the step before.
        repair = with_last_attempt(repair, outcome="not_taken")
    last = last_attempt(repair)
    step = last["step"]
    if last["outcome"] == "begun" or has_come_back:
        continued = with_last_attempt(repair, outcome="begun", reservation=context.reservation)
        return NextAction("continue", {**continued, "needs": None, "why": ""}, f"going on with its {step}")
    if last["outcome"] != "done" or last["cured"] is not None:
        return None
    if last["retests"] >= _MAX_RETESTS:
        return _hand_over(facts, repair, "retest", f"After its {step}, {_MAX_RETESTS} retests could not run.")
    if facts.was_retested:
        return NextAction(None, None, f"its retest after the {step} did not run in full, and is left for the next run")
    if why := _why_not_ready(status):
        return NextAction(None, None, f"its retest after the {step} is left for the next run: {why}")
    return NextAction(
        "continue", with_last_attempt(repair, reservation=context.reservation), f"retest after its {step}"
    )


def _faults_that_keep_coming_back(faults: list[RepairFault], repairs: list[Repair], now: str) -> list[RepairFault]:
    since = unix_time(now) - _MAX_CURES_DAYS * 86400
    cures = [each for each in repairs if each["back_at"] and cure_of(each) and unix_time(each["back_at"]) >= since]

    def times_cured(fault: RepairFault) -> int:
        return sum(any(is_same_fault(fault, other) for other in cure["faults"]) for cure in cures)

    return [fault for fault in faults if times_cured(fault) >= _MAX_CURES]


def _why_not_allowed(facts: HeldNodeFacts, step: Step, repair: Repair, context: RunContext) -> str | None:
    """Return why the node may never get this step. The text follows the step's name."""
    if step not in facts.node.settings.steps:
        return "is not in gpu_repair_steps"
    if step in BOOTING_STEPS and facts.must_stay_up:
        return "would take down the controller or the gate's host"
    if step == "power_cycle" and not facts.node.settings.has_power_cycle_command:
        return "lacks gpu_repair_power_cycle_command"
    if not isinstance(facts.status, NoAnswer):
        return None
    if step != "power_cycle":
        return "needs a node that answers"
    if not facts.status.is_unreachable:
        return f"is not safe, as the node is running. {facts.status.message.rstrip('.')}"
    lost = step_without_return(repair)
    if not (lost and lost["was_sent"]):
        return "is not safe, as no step of ours is known to have taken the node down"
    if unix_time(context.at) - unix_time(lost["at"]) > facts.node.settings.timeout_s + _MAX_SILENCE_S:
        return "is too late, as a person may be working on the node"
    return None


def _action_for_faults(
    facts: HeldNodeFacts, opened: Repair | None, faults: list[RepairFault], context: RunContext
) -> NextAction:
    node = facts.node
    repair = opened or _new_repair(facts.diagnosis, context)
    if (all_faults := unique_faults([*repair["faults"], *faults])) != repair["faults"]:
        repair = _revised(repair, faults=all_faults)

    if for_service := [fault for fault in faults if fault["ladder"] == ["service"]]:
        return _hand_over(facts, repair, "service", f"No step cures {faults_text(for_service)}.")
    if settings := [fault for fault in faults if "configure" in fault["ladder"]]:
        return _hand_over(facts, repair, "configure", f"A setting must be corrected: {faults_text(settings)}.")
    if repeats := _faults_that_keep_coming_back(faults, node.repairs, context.at):
        comeback = f"{faults_text(repeats)} has come back after {_MAX_CURES} repairs in {_MAX_CURES_DAYS} days."
        return _hand_over(facts, repair, "service", comeback)

    tried = steps_tried(node, repair)
    ladder = common_ladder(fault["ladder"] for fault in faults)
    untried = [step for step in STEPS if step in ladder and step not in tried]
    refusals = {step: why for step in untried if (why := _why_not_allowed(facts, step, repair, context))}
    if not (steps := [step for step in untried if step not in refusals]):
        need = _need_once_no_step_is_left(facts, tried, refusals)
        return _hand_over(facts, repair, need, _why_no_step_is_left(facts, faults, tried, refusals))
    if why := _why_not_now(facts, steps[0]):
        return NextAction(None, None, f"its {steps[0]} is left for the next run: {why}")
    return _take(facts, repair, faults, steps, context)


def _need_once_no_step_is_left(facts: HeldNodeFacts, tried: tuple[Step, ...], refusals: dict[Step, str]) -> Need:
    """Few sites allow a power cycle, so a node on which all other steps were tried needs service."""
    if isinstance(facts.status, NoAnswer) or not refusals or (tried and list(refusals) == ["power_cycle"]):
        return "service"
    return "step_by_hand"


def _why_no_step_is_left(
    facts: HeldNodeFacts, faults: list[RepairFault], tried: tuple[Step, ...], refusals: dict[Step, str]
) -> str:
    if isinstance(facts.status, NoAnswer):
        sentences = [f"It did not come back. Tried: {', '.join(tried)}."]
    elif tried:
        sentences = [f"{faults_text(faults)} remains after {', '.join(tried)}."]
    else:
        sentences = [f"No step is left for {faults_text(faults)}."]
    return " ".join(sentences + [f"The step {step} {why}." for step, why in refusals.items()])


def _why_not_ready(status: RepairStatus | NoAnswer) -> str | None:
    if isinstance(status, NoAnswer):
        return f"it gave no answer: {status.message}"
    return "it is still booting" if status["is_booting"] else status["obstacle"]


def _why_not_now(facts: HeldNodeFacts, step: Step) -> str | None:
    if step in BOOTING_STEPS and facts.node.other_work:
        return facts.node.other_work
    if isinstance(facts.status, NoAnswer):  # The step is a power cycle, for a node that has not come back.
        return None
    return _why_not_ready(facts.status)


def _take(
    facts: HeldNodeFacts, repair: Repair, faults: list[RepairFault], steps: list[Step], context: RunContext
) -> NextAction:
    step, status = steps[0], facts.status
    attempt: Attempt = {
        "id": context.id,
        "step": step,
        "run": context.run,
        "at": context.at,
        "ended_at": None,
        "boot": last_attempt(repair)["boot"] if isinstance(status, NoAnswer) else status["boot"],
        "reservation": context.reservation,
        "was_sent": False,
        "outcome": "begun",
        "detail": "",
        "retests": 0,
        "cured": None,
    }
    # An earlier try at this step was not taken. Drop it, so that a node that is often busy gets no long list.
    others = [other for other in repair["attempts"] if other["step"] != step]
    text = f"{step} for {faults_text(faults)}"
    if steps[1:]:
        text += f"; if that does not help, {', then '.join(steps[1:])}"
    return NextAction("take", _revised(repair, attempts=[*others, attempt], needs=None, why=""), text)


def _hand_over(facts: HeldNodeFacts, repair: Repair, need: Need, why: str) -> NextAction:
    node = facts.node
    ending = {"needs": need, "why": why, "held_for": node.reason.faults, "allowed": node.settings.possible_steps}
    is_known = {**repair, **ending} == open_repair(node.repairs)
    return NextAction(None, None if is_known else _revised(repair, **ending), need_text(need, why))
