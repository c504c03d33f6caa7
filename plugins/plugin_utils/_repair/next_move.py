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
from ...module_utils._core.repair import BOOTING_STEPS, STEPS, RepairStatus, Step, common_ladder
from ...module_utils._core.subject import subject_label
from ...module_utils._core.units import unix_time
from .._runs.repairs import Attempt, Need, Repair, RepairFault, cure_of, taken_attempts
from .._state.repairs import open_repair
from .faults import Diagnosis, name_the_faults, unique_faults
from .held_nodes import HeldNode, describe_need

_MAX_CURES, _MAX_CURES_DAYS = 2, 30  # A fault that was cured this often within this time is not repaired again.
_MAX_RETESTS = 3  # After this many retests that could not run, a person must look.
# A node that is this long overdue from a step is not power-cycled, as a person may be working on it by now.
_MAX_SILENCE_S = 6 * 3600


class Stamp(NamedTuple):
    """What a new repair or a new step takes from the run."""

    id: str  # new for each decision
    run: str
    at: str
    began: Moment  # when the node's latest validation began
    reservation: str


@dataclass(frozen=True)
class Situation:
    """All that is known of a held node when its next move is chosen."""

    node: HeldNode
    diagnosis: Diagnosis
    status: RepairStatus | str  # a message if the node gave no answer
    was_retested: bool  # The diagnosis comes from the retest after the last step.
    is_wrong_machine: bool = False  # Another host's machine answered to this host's name.
    must_stay_up: bool = False  # The node is the controller or the gate's host.


class Move(NamedTuple):
    # take: begin the repair's last step. resume: wait for that step if it is under way, and then retest.
    action: Literal["take", "resume"] | None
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


def _new_repair(diagnosis: Diagnosis, stamp: Stamp) -> Repair:
    return {
        "id": stamp.id,
        "revision": 0,
        "began": stamp.began,
        "at": stamp.at,
        "faults": [],
        "found_at": diagnosis.found_at,
        "attempts": [],
        "evidence": None,
        "needs": None,
        "why": "",
        "held_for": "",
        "allowed": [],
        "back_at": None,
    }


def steps_tried(node: HeldNode, repair: Repair | None) -> tuple[Step, ...]:
    """Return the steps that the node has had. Its reason tells of those that this history has no record of."""
    recorded = {attempt["step"] for attempt in repair["attempts"]} if repair else set()
    taken = {attempt["step"] for attempt in taken_attempts(repair)} if repair else set()
    return tuple(step for step in STEPS if step in taken or (step in node.reason.repair_steps and step not in recorded))


def with_retest_result(repair: Repair, diagnosis: Diagnosis, was_put_off: bool) -> Repair:
    """Note what the retest after the last step has shown. A retest that was put off, as for a job, does not count."""
    if diagnosis.is_conclusive:
        return with_last_attempt(repair, cured=not diagnosis.faults)
    if was_put_off:
        return repair
    return with_last_attempt(repair, retests=last_attempt(repair)["retests"] + 1)


def next_move(situation: Situation, stamp: Stamp) -> Move:
    repair = open_repair(situation.node.repairs)
    if situation.is_wrong_machine:
        return Move(None, None, "left alone: another host name leads to the same machine")
    if repair and taken_attempts(repair) and (move := _move_to_finish_last_step(situation, repair, stamp)):
        return move
    if isinstance(situation.status, str):
        if repair and _silent_since(repair):
            return _move_for_faults(situation, repair, repair["faults"], stamp)
        return Move(None, None, f"left alone, as it gave no answer: {situation.status}")
    if not situation.diagnosis.faults:
        return Move(None, None, "still held, but it has no fault that a repair could cure")
    return _move_for_faults(situation, repair, situation.diagnosis.faults, stamp)


def _silent_since(repair: Repair) -> str | None:
    """Return when the step began from which the node did not come back, unless a later step has brought it back."""
    ended = [attempt for attempt in repair["attempts"] if attempt["outcome"] in ("silent", "done")]
    return ended[-1]["at"] if ended and ended[-1]["outcome"] == "silent" else None


def _move_to_finish_last_step(situation: Situation, repair: Repair, stamp: Stamp) -> Move | None:
    """Return the move for a node whose last step still lacks its outcome or its retest. Otherwise return None."""
    last, status = last_attempt(repair), situation.status
    step = last["step"]
    has_come_back = last["outcome"] == "silent" and not (isinstance(status, str) or status["is_booting"])
    if last["outcome"] == "begun" or has_come_back:
        resumed = with_last_attempt(repair, outcome="begun", reservation=stamp.reservation)
        return Move("resume", {**resumed, "needs": None, "why": ""}, f"going on with its {step}")
    if last["outcome"] != "done" or last["cured"] is not None:
        return None
    if last["retests"] >= _MAX_RETESTS:
        return _hand_over(situation, repair, "retest", f"After its {step}, {_MAX_RETESTS} retests could not run.")
    if situation.was_retested:
        return Move(None, None, f"its retest after the {step} did not run in full, and is left for the next run")
    if why := _why_not_ready(status):
        return Move(None, None, f"its retest after the {step} is left for the next run: {why}")
    return Move("resume", with_last_attempt(repair, reservation=stamp.reservation), f"retest after its {step}")


def _is_same_fault(fault: RepairFault, other: RepairFault) -> bool:
    if fault["check"] != other["check"]:
        return False
    if fault["part"] and other["part"]:
        return fault["part"] == other["part"]
    return subject_label(fault["subject"]) == subject_label(other["subject"])


def _faults_that_keep_coming_back(faults: list[RepairFault], repairs: list[Repair], now: str) -> list[RepairFault]:
    since = unix_time(now) - _MAX_CURES_DAYS * 86400
    cures = [each for each in repairs if each["back_at"] and cure_of(each) and unix_time(each["back_at"]) >= since]

    def times_cured(fault: RepairFault) -> int:
        return sum(any(_is_same_fault(fault, other) for other in cure["faults"]) for cure in cures)

    return [fault for fault in faults if times_cured(fault) >= _MAX_CURES]


def _why_not_allowed(situation: Situation, step: Step, repair: Repair, stamp: Stamp) -> str | None:
    """Return why the node may never get this step. The text follows the step's name."""
    if step not in situation.node.settings.steps:
        return "is not in gpu_repair_steps"
    if step in BOOTING_STEPS and situation.must_stay_up:
        return "would take down the controller or the gate's host"
    if step == "power_cycle" and not situation.node.settings.power_cycle_command:
        return "lacks gpu_repair_power_cycle_command"
    if isinstance(situation.status, str):
        if step != "power_cycle":
            return "needs a node that answers"
        silent_s = unix_time(stamp.at) - unix_time(_silent_since(repair) or stamp.at)
        if silent_s > situation.node.settings.timeout_s + _MAX_SILENCE_S:
            return "is too late, as a person may be working on the node"
    return None


def _move_for_faults(situation: Situation, opened: Repair | None, faults: list[RepairFault], stamp: Stamp) -> Move:
    node = situation.node
    repair = opened or _new_repair(situation.diagnosis, stamp)
    if (all_faults := unique_faults([*repair["faults"], *faults])) != repair["faults"]:
        repair = _revised(repair, faults=all_faults)

    if for_service := [fault for fault in faults if fault["ladder"] == ["service"]]:
        return _hand_over(situation, repair, "service", f"No step cures {name_the_faults(for_service)}.")
    if settings := [fault for fault in faults if "configure" in fault["ladder"]]:
        return _hand_over(situation, repair, "configure", f"A setting must be corrected: {name_the_faults(settings)}.")
    if repeats := _faults_that_keep_coming_back(faults, node.repairs, stamp.at):
        comeback = f"{name_the_faults(repeats)} has come back after {_MAX_CURES} repairs in {_MAX_CURES_DAYS} days."
        return _hand_over(situation, repair, "service", comeback)

    tried = steps_tried(node, repair)
    ladder = common_ladder(fault["ladder"] for fault in faults)
    untried = [step for step in STEPS if step in ladder and step not in tried]
    refusals = {step: why for step in untried if (why := _why_not_allowed(situation, step, repair, stamp))}
    if not (steps := [step for step in untried if step not in refusals]):
        return _hand_over(situation, repair, "service", _why_spent(situation, faults, tried, refusals))
    if why := _why_not_now(situation, steps[0]):
        return Move(None, None, f"its {steps[0]} is left for the next run: {why}")
    return _take(situation, repair, faults, steps, stamp)


def _why_spent(
    situation: Situation, faults: list[RepairFault], tried: tuple[Step, ...], refusals: dict[Step, str]
) -> str:
    if isinstance(situation.status, str):
        sentences = [f"It did not come back. Tried: {', '.join(tried)}."]
    elif tried:
        sentences = [f"{name_the_faults(faults)} remains after {', '.join(tried)}."]
    else:
        sentences = [f"No step is left for {name_the_faults(faults)}."]
    return " ".join(sentences + [f"The step {step} {why}." for step, why in refusals.items()])


def _why_not_ready(status: RepairStatus | str) -> str | None:
    if isinstance(status, str):
        return f"it gave no answer: {status}"
    return "it is still booting" if status["is_booting"] else status["obstacle"]


def _why_not_now(situation: Situation, step: Step) -> str | None:
    if step in BOOTING_STEPS and situation.node.other_work:
        return situation.node.other_work
    if isinstance(situation.status, str):  # The step is a power cycle, for a node that has not come back.
        return None
    return _why_not_ready(situation.status)


def _take(situation: Situation, repair: Repair, faults: list[RepairFault], steps: list[Step], stamp: Stamp) -> Move:
    step, status = steps[0], situation.status
    attempt: Attempt = {
        "id": stamp.id,
        "step": step,
        "run": stamp.run,
        "at": stamp.at,
        "ended_at": None,
        "boot": last_attempt(repair)["boot"] if isinstance(status, str) else status["boot"],
        "reservation": stamp.reservation,
        "outcome": "begun",
        "detail": "",
        "retests": 0,
        "cured": None,
    }
    # An earlier try at this step was not taken. Drop it, so that a node that is often busy gets no long list.
    others = [other for other in repair["attempts"] if other["step"] != step]
    text = f"{step} for {name_the_faults(faults)}"
    if steps[1:]:
        text += f"; if that does not help, {', then '.join(steps[1:])}"
    return Move("take", _revised(repair, attempts=[*others, attempt], needs=None, why=""), text)


def _hand_over(situation: Situation, repair: Repair, need: Need, why: str) -> Move:
    node = situation.node
    ending = {"needs": need, "why": why, "held_for": node.reason.faults, "allowed": list(node.settings.steps)}
    is_known = {**repair, **ending} == open_repair(node.repairs)
    return Move(None, None if is_known else _revised(repair, **ending), describe_need(need, why))
