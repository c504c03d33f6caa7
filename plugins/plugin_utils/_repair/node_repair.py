"""Follows one held node through a run of the playbook repair: reservation, step, retest, and what comes next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...module_utils._core.repair import BOOTING_STEPS, NoAnswer, RepairStatus, StepRequest, StepResult
from ...module_utils._core.units import format_duration
from ...module_utils._core.untyped import Json
from .._gate.reason import Reason
from .._gate.turns import initial_turn
from .._report.text import sentence
from .._runs.repair_wording import REMEDY_WORDS, faults_text
from .._runs.repairs import Attempt, Repair, cure_of, seconds_out_of_service
from .._runs.run import Turn
from .._state.observation import Observation
from .._state.repairs import open_repair, repairs_after
from .faults import Diagnosis, diagnose, faulty_gpus
from .held_nodes import HeldNode, ReserveRequest, ReserveResult
from .next_action import (
    HeldNodeFacts,
    NextAction,
    RunContext,
    last_attempt,
    next_action,
    steps_tried,
    with_deferral,
    with_last_attempt,
    with_retest_result,
)

_NO_ACTION = NextAction(None, None, "")
_NOT_ASKED = NoAnswer("It was not asked.")
_PASSIVE_FIRST = "a repair first looks at the node"
_AT_MAX_NODES = "left for a later run, as gpu_repair_max_nodes is reached"


@dataclass(frozen=True)
class NodeRepair:
    node: HeldNode  # Its `repairs` and its `reason` are kept up to date.
    must_stay_up: bool = False
    status: RepairStatus | NoAnswer = _NOT_ASKED
    diagnosis: Diagnosis | None = None
    next: NextAction = _NO_ACTION
    retests: dict[str, Json] = field(default_factory=dict)  # as in a `Turn`
    load_s: float = 0  # the longest that the retest should take
    reservation: ReserveResult | None = None
    # Why the node's next validation runs only the passive probes. None once a step is done and awaits its retest.
    why_passive_only: str | None = _PASSIVE_FIRST
    step_has_ended: bool = False  # in this round
    attempts: tuple[Attempt, ...] = ()  # the steps that have ended in this run
    was_worked_on: bool = False  # This run has changed the node's repair.
    is_back: bool = False
    is_still_ours: bool = True  # False once someone else has resumed the node, or has taken its drain over
    has_trouble: bool = False  # The scheduler or the settings kept the run from doing its work.

    @property
    def host(self) -> str:
        return self.node.settings.gate.host

    @property
    def repair(self) -> Repair:
        return self.node.repairs[-1]

    @property
    def is_reserved(self) -> bool:
        return bool(self.reservation and not self.reservation.why_not)

    @property
    def why_not_begun(self) -> str | None:
        """Why this round's step or retest was not begun, as when the node has got a job since it was chosen."""
        if self.next.kind == "take" and self.step_has_ended and self.attempts[-1]["outcome"] == "not_taken":
            return self.attempts[-1]["detail"]
        return self.reservation.why_not if self.reservation else None

    def with_repair(self, repair: Repair) -> NodeRepair:
        earlier = [other for other in self.node.repairs if other["id"] != repair["id"]]
        return replace(self, node=self.node._replace(repairs=[*earlier, repair]), was_worked_on=True)

    def stopped(self, text: str) -> NodeRepair:
        return replace(self, next=NextAction(None, None, text))

    def turn(self) -> Turn:
        """Return what the node's next validation may do."""
        turn = initial_turn("repair", self.why_passive_only)
        return {
            **turn,
            "retests": self.retests,
            "reserved_until": self.reservation.reserved_until if self.reservation else None,
        }


def propose(
    node_repair: NodeRepair, observation: Observation, reason: Reason | None, context: RunContext
) -> NodeRepair:
    """Take in the node's latest validation, and return the node with its next action. `accept` then commits to it.

    `reason` is why the node is held now. The observation has the gate's result, if the gate has run since.
    """
    diagnosis, turn = diagnose(observation, reason), observation.host.plan["turn"]
    was_retested, why_not_begun = node_repair.why_passive_only is None, node_repair.why_not_begun
    retest_was_deferred = was_retested and bool(turn and turn["deferred"])
    if was_retested:
        node_repair = node_repair.with_repair(with_retest_result(node_repair.repair, diagnosis, retest_was_deferred))
    if why_not_begun or retest_was_deferred:
        node_repair = node_repair.with_repair(with_deferral(node_repair.repair, context.at))
    node = node_repair.node._replace(repairs=repairs_after(observation, node_repair.node.repairs))
    node_repair = replace(node_repair, node=node, diagnosis=diagnosis)
    node_repair = replace(node_repair, reservation=None, why_passive_only=_PASSIVE_FIRST, step_has_ended=False)
    if (gate := observation.host.gate) and gate["admitted"]:
        return replace(node_repair.stopped(_describe_return(node_repair.repair)), is_back=True)
    if not reason:
        why = gate["reason"] if gate else "we no longer hold it"
        return replace(node_repair.stopped(f"no longer ours to repair: {why}"), is_still_ours=False)
    if reason.until_reviewed:
        return node_repair.stopped("left alone: it awaits a review")
    if why_not_begun:
        return node_repair.stopped(f"left for the next run. {sentence(why_not_begun)}")
    repair = open_repair(node.repairs)
    if was_retested and gate and repair and (step := cure_of(repair)):
        return node_repair.stopped(f"cured by {REMEDY_WORDS[step]}, but still held ({gate['reason']})")

    node, past = node._replace(reason=reason), observation.host.past
    is_wrong_machine = bool(past and past["identity"])  # The history has seen this machine under another host name.
    facts = HeldNodeFacts(node, diagnosis, node_repair.status, was_retested, is_wrong_machine, node_repair.must_stay_up)
    return replace(node_repair, node=node, next=next_action(facts, context))


def _describe_return(repair: Repair) -> str:
    step, seconds = cure_of(repair), seconds_out_of_service(repair)
    text = f"back in service after {REMEDY_WORDS[step]}" if step else "back in service"
    return text if seconds is None else f"{text}, {format_duration(seconds)} after its fault"


def limit_to_max_nodes(nodes: list[NodeRepair], free_slots: int) -> list[NodeRepair]:
    """Cancel the actions that exceed `free_slots`. Unfinished steps go first, and then the oldest faults.

    A node whose step or retest could not be begun last time goes last. It could keep the others waiting for ever.
    """

    def rank(node_repair: NodeRepair) -> tuple[str, bool, str]:
        if not (repair := node_repair.next.repair):
            return "", True, ""
        is_under_way = node_repair.next.kind == "continue" and last_attempt(repair)["outcome"] == "begun"
        deferred_at = "" if is_under_way else repair["deferred_at"] or ""
        return deferred_at, node_repair.next.kind != "continue", repair["found_at"]

    waiting = {each.host for each in sorted((each for each in nodes if each.next.kind), key=rank)[free_slots:]}
    return [each.stopped(_AT_MAX_NODES) if each.host in waiting else each for each in nodes]


def accept(node_repair: NodeRepair) -> NodeRepair:
    return node_repair.with_repair(node_repair.next.repair) if node_repair.next.repair else node_repair


def reserve_request_for(node_repair: NodeRepair) -> ReserveRequest:
    node, attempt = node_repair.node, last_attempt(node_repair.repair)
    gate = replace(node.settings.gate, load_s=node.settings.timeout_s + node_repair.load_s, reserve_for_s=None)
    reboots = node_repair.next.kind == "take" and attempt["step"] in BOOTING_STEPS
    return ReserveRequest(gate, node.reason, steps_tried(node, node_repair.repair), reboots)


def after_reserving(node_repair: NodeRepair, reservation: ReserveResult, now: str) -> NodeRepair:
    node_repair = replace(
        node_repair, reservation=reservation, why_passive_only=reservation.why_not or "its step has not ended"
    )
    if node_repair.next.kind != "take":
        return node_repair
    if reservation.why_not:
        return after_step(node_repair, {"outcome": "not_taken", "detail": f"Not begun: {reservation.why_not}."}, now)
    # The step's time limit starts here, as collecting the evidence may have taken minutes.
    return node_repair.with_repair(with_last_attempt(node_repair.repair, at=now))


def request_for(node_repair: NodeRepair) -> StepRequest:
    attempt = last_attempt(node_repair.repair)
    faults = (node_repair.diagnosis and node_repair.diagnosis.faults) or node_repair.repair["faults"]
    return {
        "id": attempt["id"],
        "step": attempt["step"],
        "host_root": node_repair.node.settings.host_root,
        "gpus": faulty_gpus(faults),
        "cause": faults_text(faults),
        "boot": attempt["boot"],
    }


def after_sending(node_repair: NodeRepair) -> NodeRepair:
    return node_repair.with_repair(with_last_attempt(node_repair.repair, was_sent=True))


def after_step(node_repair: NodeRepair, result: StepResult, now: str) -> NodeRepair:
    """Note how the step has ended. Only a step that is done is followed by a load."""
    attempt: Attempt = {**last_attempt(node_repair.repair), **result, "ended_at": now}
    node_repair = node_repair.with_repair(with_last_attempt(node_repair.repair, **attempt))
    why_passive_only = None if result["outcome"] == "done" else f"its {attempt['step']} was not completed"
    return replace(
        node_repair, why_passive_only=why_passive_only, step_has_ended=True, attempts=(*node_repair.attempts, attempt)
    )


def ready_for_retest(node_repair: NodeRepair) -> NodeRepair:
    """Return a reserved node whose step was done in an earlier run."""
    return replace(node_repair, why_passive_only=None)
