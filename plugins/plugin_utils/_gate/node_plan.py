"""Plans what to do with one node, from the host's decision and the node's present state in the scheduler."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...module_utils._core.finding import check_named
from .decision import Decision, GatedHost
from .reason import Reason
from .scheduler import NodeState, Scheduler
from .settings import GateSettings
from .unmet_demands import ObservationOf, apply_demands

_REVIEW = "it is held until a person has looked. Release it by hand, or set gpu_gate_reviewed"
_AWAITS_A_RETEST = "it failed under a threshold that has been changed since, and is first in line for a retest"


@dataclass(frozen=True)
class NodePlan:
    """What the gate will do with a node."""

    settings: GateSettings
    decision: Decision
    in_a_patrol: bool
    was_closed: bool  # The node took no new jobs before this run.
    reason: Reason | None = None  # what the gate or a hook held the node for before this run
    why_unchanged: str | None = None  # If this is set, the gate neither opens nor closes the node.
    over_limit: bool = False  # The node is unfit, but stays open because draining has stopped.
    shared_fault: str | None = None  # the check that stopped the draining, because all loaded nodes fail it

    @property
    def leaves_service(self) -> bool:
        return bool(self.decision.hold and not self.was_closed and not self.why_unchanged)

    @property
    def stays_out_of_service(self) -> bool:
        return bool(self.reason and self.reason.counts_towards_the_limit and (self.decision.hold or self.why_unchanged))


def needs_review(settings: GateSettings, decision: Decision) -> bool:
    """Return whether gpu_gate_review names one of the decision's checks, or a check's family."""
    names = {"all", *decision.all_checks, *(check.partition(".")[0] for check in decision.all_checks)}
    return not names.isdisjoint(settings.review)


def _awaits_a_retest(host: GatedHost) -> bool:
    """Return whether the node's only failures came from a threshold that has changed since, and it was not loaded.

    Such a node stays open. Otherwise, correcting a wrong threshold would drain all the nodes that had failed it.
    """
    turn, decision = host.turn, host.decision
    if not (turn and turn["deferred"] and decision.checks) or decision.found_now:
        return False
    return decision.all_checks <= set(turn.get("to_retest", ()))


def _hook_has_found_the_same(reason: Reason, settings: GateSettings, decision: Decision) -> bool:
    """Return whether a hook already holds the node for every check that failed in this run.

    The gate then keeps the hook's reason, so that Slurm's health check can still resume the node. It does not matter
    if this run found a check failing on another GPU, because the health check looks at all GPUs.
    """
    named = {check for check, _place in reason.named_faults}
    is_the_same = decision.status == "fail" and set(decision.checks) <= named
    if not all(check and check.is_transient for check in map(check_named, decision.errors)):
        return False  # An error such as a crashed worker needs a retest, which the health check cannot give.
    return reason.resumes_by_itself and is_the_same and not needs_review(settings, decision)


def _reason_lifted_during_a_repair(scheduler: Scheduler, host: GatedHost, state: NodeState) -> Reason | None:
    """Return the node's earlier reason if someone has resumed it while the playbook repair had it reserved."""
    is_under_repair = host.turn and host.turn["purpose"] == "repair" and host.turn["reserved_until"]
    if is_under_repair and host.before_the_load and not scheduler.is_closed(host.settings, state):
        return host.before_the_load.reason
    return None


def plan_for(scheduler: Scheduler, host: GatedHost, state: NodeState, observation_of: ObservationOf) -> NodePlan:
    settings, decision = host.settings, host.decision
    lifted = _reason_lifted_during_a_repair(scheduler, host, state)
    reason = scheduler.our_reason(settings, state) or lifted
    was_closed = reason is not None or scheduler.is_closed(settings, state)
    plan = NodePlan(settings, decision, bool(host.turn and host.turn["purpose"] == "patrol"), was_closed, reason)
    if decision.deferred and not decision.hold:
        if lifted:  # Its reservation is about to end, and it has had no retest.
            return replace(plan, decision=replace(decision, status="fail", hold=lifted))
        why = decision.deferred
        if reason:
            why += f"; still held for {reason.with_demands}"
        return replace(plan, why_unchanged=why)
    if not was_closed and _awaits_a_retest(host):
        return replace(plan, why_unchanged=_AWAITS_A_RETEST)
    if reason and decision.hold and _hook_has_found_the_same(reason, settings, decision):
        return replace(plan, decision=replace(decision, hold=reason))
    is_new = host.is_new(reason)
    # gpu_gate_reviewed does not cover a fault that another run found after this run had begun.
    awaits_review = bool(reason and reason.until_reviewed and (is_new or not settings.reviewed))
    decision = apply_demands(settings.host, decision, reason, observation_of, is_new)
    if decision.hold:
        # Remember whether the node was closed before we first held it. If we already hold it, our reason says so.
        closed_before_we_held_it = not reason.counts_towards_the_limit if reason else was_closed
        hold = replace(
            decision.hold,
            until_reviewed=awaits_review or needs_review(settings, decision),
            at_the_limit=bool(reason and reason.at_the_limit),
            was_closed=closed_before_we_held_it,
            repair_steps=reason.repair_steps if reason else (),
        )
        return replace(plan, decision=replace(decision, hold=hold))
    would_open = any(change.opens for change in scheduler.changes(settings, decision, state))
    if would_open and (awaits_review or not settings.release):
        return replace(plan, why_unchanged=f"fit, but {_REVIEW if awaits_review else 'gpu_gate_release is off'}")
    return plan
