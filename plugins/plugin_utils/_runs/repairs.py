"""The record of a repair: what was wrong with a node, what was tried, and how it ended.

A run saves the whole record each time that it changes. The keys of these types are part of the saved format.
"""

from __future__ import annotations

from typing import Literal, TypedDict

from ...module_utils._core.event_order import Moment
from ...module_utils._core.repair import Remedy, Step, StepOutcome
from ...module_utils._core.subject import Subject, subject_label
from ...module_utils._core.units import unix_time

# Why the playbook repair has handed a node over to a person.
Need = Literal[
    "service",  # No step is left that could cure the node.
    "configure",
    "step_by_hand",  # A step may cure the node, but the playbook is not allowed to take it.
    "retest",  # A step was taken, but the tests that must follow it could not run.
]


class RepairFault(TypedDict):
    check: str
    subject: Subject
    part: str | None  # the UUID or GUID of the part in that slot
    ladder: list[Remedy]


class Attempt(TypedDict):
    """One step of a repair. It is saved before the step begins, so that a killed run cannot forget it."""

    id: str
    step: Step
    run: str
    at: str
    ended_at: str | None
    boot: str  # the node's boot id before the step
    reservation: str  # the token of the reservation that keeps jobs off the node during the step
    was_sent: bool  # False until the request has gone to the node or, for a power cycle, the site's command has run
    outcome: StepOutcome
    detail: str
    retests: int  # how many retests after the step could not tell whether it had helped
    cured: bool | None  # whether the faults were gone in the retest; None until a retest has told


class Repair(TypedDict):
    """One node's way from a fault back into service."""

    id: str
    revision: int  # Of two copies with one id, the higher revision is the newer.
    began: Moment
    at: str  # when the repair began
    faults: list[RepairFault]  # all that the node has had during this repair
    found_at: str  # when the first of them was found
    attempts: list[Attempt]
    evidence: str | None  # the path of the archive that was collected before the first step
    deferred_at: str | None  # the last time that a step or a retest had to wait, as for a user's process
    needs: Need | None  # None while steps remain, and once the node is cured
    why: str  # one sentence that explains `needs`
    held_for: str  # the faults that the scheduler's reason named when the node was handed over
    allowed: list[Step]  # the steps that the settings made possible then
    back_at: str | None  # when the node returned to service; None while the repair is open


def taken_attempts(repair: Repair) -> list[Attempt]:
    return [attempt for attempt in repair["attempts"] if attempt["outcome"] != "not_taken"]


def step_without_return(repair: Repair) -> Attempt | None:
    """Return the step after which the node stopped answering, unless a later step has brought it back."""
    ended = [attempt for attempt in repair["attempts"] if attempt["outcome"] in ("no_answer", "done")]
    return ended[-1] if ended and ended[-1]["outcome"] == "no_answer" else None


def awaits_a_retest(repair: Repair) -> bool:
    """Return whether a step may have changed the node, and no test has shown since that it is fit for jobs."""
    attempts = taken_attempts(repair)
    if repair["needs"] or not attempts or attempts[-1]["cured"] is not None:
        return False
    return attempts[-1]["outcome"] == "done" or (attempts[-1]["outcome"] == "begun" and attempts[-1]["was_sent"])


def is_same_fault(fault: RepairFault, other: RepairFault) -> bool:
    """Return whether both are one check's on one part. A part is followed by its UUID or GUID, if both have that."""
    if fault["check"] != other["check"]:
        return False
    if fault["part"] and other["part"]:
        return fault["part"] == other["part"]
    return subject_label(fault["subject"]) == subject_label(other["subject"])


def cure_of(repair: Repair) -> Step | None:
    """Return the step that cured the node. None if none has, even if a person has since brought the node back."""
    attempts = taken_attempts(repair)
    if repair["needs"] or not attempts or attempts[-1]["cured"] is False:
        return None
    last = attempts[-1]
    if last["outcome"] in ("failed", "not_possible") or not (last["was_sent"] or last["outcome"] == "done"):
        return None
    # If the run was killed before its retest, the test that returned the node to service shows the cure.
    return last["step"] if last["cured"] or repair["back_at"] else None


def seconds_out_of_service(repair: Repair) -> float | None:
    """Return the time from the fault to the node's return, or None if it has not returned."""
    return max(unix_time(repair["back_at"]) - unix_time(repair["found_at"]), 0) if repair["back_at"] else None
