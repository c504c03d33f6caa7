"""Follows one held node through a run of the playbook repair: move, claim, step, retest, and the next move."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...module_utils._core.repair import BOOTING_STEPS, RepairStatus, StepRequest, StepResult
from ...module_utils._core.units import format_duration
from ...module_utils._core.untyped import Json
from .._gate.reason import Reason
from .._gate.turns import initial_turn
from .._report.text import sentence
from .._runs.repairs import Attempt, Repair, cure_of, seconds_out_of_service
from .._runs.run import Turn
from .._state.observation import Observation
from .._state.repairs import open_repair, repairs_after
from .faults import Diagnosis, diagnose, faulty_gpus, name_the_faults
from .held_nodes import Claim, ClaimResult, HeldNode
from .next_move import (
    Move,
    Situation,
    Stamp,
    last_attempt,
    next_move,
    steps_tried,
    with_last_attempt,
    with_retest_result,
)

_NO_MOVE = Move(None, None, "")
_NO_ANSWER = "It was not asked."
_ONLY_A_LOOK = "a repair first looks at the node"
_NO_ROOM = "left for the next run, as others have waited longer (gpu_repair_max_nodes)"


@dataclass(frozen=True)
class Progress:
    node: HeldNode  # Its `repairs` and its `reason` are kept up to date.
    must_stay_up: bool = False
    status: RepairStatus | str = _NO_ANSWER
    diagnosis: Diagnosis | None = None
    move: Move = _NO_MOVE
    retests: dict[str, Json] = field(default_factory=dict)  # as in a `Turn`
    load_s: float = 0  # the longest that the retest should take
    claim: ClaimResult | None = None
    # Why the node's next validation runs only the passive probes. None once a step is done and awaits its retest.
    no_retest: str | None = _ONLY_A_LOOK
    step_has_ended: bool = False  # in this round
    attempts: tuple[Attempt, ...] = ()  # the steps that have ended in this run
    was_worked_on: bool = False  # This run has changed the node's repair.
    is_back: bool = False
    has_trouble: bool = False  # The scheduler or the settings kept the run from doing its work.

    @property
    def host(self) -> str:
        return self.node.settings.gate.host

    @property
    def repair(self) -> Repair:
        return self.node.repairs[-1]

    @property
    def is_claimed(self) -> bool:
        return bool(self.claim and not self.claim.why_not)

    @property
    def why_put_off(self) -> str | None:
        """Why this round's step or retest was not begun, as when the node has got a job since it was chosen."""
        if self.move.action == "take" and self.step_has_ended and self.attempts[-1]["outcome"] == "not_taken":
            return self.attempts[-1]["detail"]
        return self.claim.why_not if self.claim else None

    def with_repair(self, repair: Repair) -> Progress:
        earlier = [other for other in self.node.repairs if other["id"] != repair["id"]]
        return replace(self, node=self.node._replace(repairs=[*earlier, repair]), was_worked_on=True)

    def stopped(self, text: str) -> Progress:
        return replace(self, move=Move(None, None, text))

    def turn(self) -> Turn:
        """Return what the node's next validation may do."""
        turn = initial_turn("repair", self.no_retest)
        return {**turn, "retests": self.retests, "reserved_until": self.claim.reserved_until if self.claim else None}


def propose(progress: Progress, observation: Observation, reason: Reason | None, stamp: Stamp) -> Progress:
    """Take in the node's latest validation, and return the node with its next move. `accept` then commits to it.

    `reason` is why the node is held now. The observation has the gate's result, if the gate has run since.
    """
    diagnosis, turn = diagnose(observation, reason), observation.host.plan["turn"]
    was_retested, put_off = progress.no_retest is None, progress.why_put_off
    if was_retested:
        was_put_off = bool(turn and turn["deferred"])
        progress = progress.with_repair(with_retest_result(progress.repair, diagnosis, was_put_off))
    node = progress.node._replace(repairs=repairs_after(observation, progress.node.repairs))
    progress = replace(progress, node=node, diagnosis=diagnosis, claim=None, no_retest=_ONLY_A_LOOK)
    progress = replace(progress, step_has_ended=False)
    if (gate := observation.host.gate) and gate["admitted"]:
        return replace(progress.stopped(_describe_return(progress.repair)), is_back=True)
    if not reason:
        return progress.stopped(f"left alone: {gate['reason'] if gate else 'we no longer hold it'}")
    if reason.until_reviewed:
        return progress.stopped("left alone: it awaits a review")
    if put_off:
        return progress.stopped(f"left for the next run. {sentence(put_off)}")
    repair = open_repair(node.repairs)
    if was_retested and gate and repair and (step := cure_of(repair)):
        return progress.stopped(f"cured by the {step}, but still held ({gate['reason']})")

    node, past = node._replace(reason=reason), observation.host.past
    is_wrong_machine = bool(past and past["identity"])
    situation = Situation(node, diagnosis, progress.status, was_retested, is_wrong_machine, progress.must_stay_up)
    return replace(progress, node=node, move=next_move(situation, stamp))


def _describe_return(repair: Repair) -> str:
    step, seconds = cure_of(repair), seconds_out_of_service(repair)
    text = f"back in service after the {step}" if step else "back in service"
    return text if seconds is None else f"{text}, {format_duration(seconds)} after its fault"


def within_the_room(nodes: list[Progress], room: int) -> list[Progress]:
    """Cancel the moves that exceed `room`. Unfinished steps go first, and then the oldest faults."""

    def rank(progress: Progress) -> tuple[bool, str]:
        return progress.move.action != "resume", progress.move.repair["found_at"] if progress.move.repair else ""

    waiting = {each.host for each in sorted((each for each in nodes if each.move.action), key=rank)[room:]}
    return [each.stopped(_NO_ROOM) if each.host in waiting else each for each in nodes]


def accept(progress: Progress) -> Progress:
    return progress.with_repair(progress.move.repair) if progress.move.repair else progress


def claim_for(progress: Progress) -> Claim:
    node, attempt = progress.node, last_attempt(progress.repair)
    gate = replace(node.settings.gate, load_s=node.settings.timeout_s + progress.load_s, reserve_for_s=None)
    reboots = progress.move.action == "take" and attempt["step"] in BOOTING_STEPS
    return Claim(gate, node.reason, steps_tried(node, progress.repair), reboots)


def after_claim(progress: Progress, claim: ClaimResult, now: str) -> Progress:
    progress = replace(progress, claim=claim, no_retest=claim.why_not or "its step has not ended")
    if progress.move.action != "take":
        return progress
    if claim.why_not:
        return after_step(progress, {"outcome": "not_taken", "detail": f"Not begun: {claim.why_not}."}, now)
    # The step's time limit starts here, as collecting the evidence may have taken minutes.
    return progress.with_repair(with_last_attempt(progress.repair, at=now))


def request_for(progress: Progress) -> StepRequest:
    attempt = last_attempt(progress.repair)
    faults = (progress.diagnosis and progress.diagnosis.faults) or progress.repair["faults"]
    return {
        "id": attempt["id"],
        "step": attempt["step"],
        "host_root": progress.node.settings.host_root,
        "gpus": faulty_gpus(faults),
        "cause": name_the_faults(faults),
        "boot": attempt["boot"],
    }


def after_step(progress: Progress, result: StepResult, now: str) -> Progress:
    """Note how the step has ended. Only a step that is done is followed by a load."""
    attempt: Attempt = {**last_attempt(progress.repair), **result, "ended_at": now}
    progress = progress.with_repair(with_last_attempt(progress.repair, **attempt))
    no_retest = None if result["outcome"] == "done" else f"its {attempt['step']} was not completed"
    return replace(progress, no_retest=no_retest, step_has_ended=True, attempts=(*progress.attempts, attempt))


def ready_for_retest(progress: Progress) -> Progress:
    """Return a claimed node whose step was done in an earlier run."""
    return replace(progress, no_retest=None)
