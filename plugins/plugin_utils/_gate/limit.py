"""Finds the faults that all nodes show under load. Their cause is likely a threshold or a driver, and not the nodes.

A patrol may load one node at a time, so the nodes of earlier runs count too, back to the last one that passed.

What keeps the gate from doing all that the verdicts ask: a deferral, a person's say, and the limit on holds.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...module_utils._core.finding import check_named
from ...module_utils._probes.catalog import PROBES
from .._state.faults import open_failures_here
from .._state.lifecycle import faults_after
from .decision import Decision, GatedHost
from .node_plan import ObservationOf, with_demands
from .reason import Reason
from .scheduler import NodeState, Scheduler
from .settings import NO_LIMIT, GateSettings, node_count

_LEAST_NODES = 3  # Two nodes in a row may well be bad.
_IN_THIS_RUN = "9999-12-31"  # a date after every failure


def _probe_of(check: str) -> str | None:
    """None unless it is a load probe's. A passive probe sees all nodes at once, so the limit guards against it."""
    probe = PROBES.get(check.partition(".")[0])
    return probe.name if probe and probe.loads else None


def _last_passed(host: GatedHost, check: str, observation_of: ObservationOf) -> str:
    """For a host that does not fail the check. Empty if it was never under load."""
    if not host.turn:
        return ""
    observation = None if host.turn["deferred"] else observation_of(host.settings.host)
    if observation and _probe_of(check) in observation.verdict["tested"]:
        return _IN_THIS_RUN
    return host.turn["last_load"] or ""


def _first_failed(host: GatedHost, check: str, observation_of: ObservationOf) -> str:
    """The first time counts, because a bad node that is retested shows nothing of the others."""
    if not (observation := observation_of(host.settings.host)):
        return ""
    failures = open_failures_here(faults_after(observation), observation)
    return min((each["first"]["at"] for each in failures if each["finding"]["check"] == check), default="")


def shared_faults(hosts: list[GatedHost], observation_of: ObservationOf) -> set[str]:
    """Of one cluster's hosts. Gives the checks."""
    shared = set()
    for check in {check for host in hosts if host.decision.status == "fail" for check in host.decision.checks}:
        failing = [host for host in hosts if check in host.decision.checks]
        if len(failing) < _LEAST_NODES or not _probe_of(check):
            continue
        others = (host for host in hosts if check not in host.decision.checks)
        last_pass = max((_last_passed(host, check, observation_of) for host in others), default="")
        if sum(_first_failed(host, check, observation_of) > last_pass for host in failing) >= _LEAST_NODES:
            shared.add(check)
    return shared


USUAL_LIMIT = "10%"
_REVIEW = "it is held until a person has looked. Release it by hand, or set gpu_gate_reviewed"
_AWAITS_A_RETEST = "it failed under a threshold that has been changed since, and is first in line for a retest"


@dataclass(frozen=True)
class NodePlan:
    """What the gate will do with a node, now that it knows the node's state."""

    settings: GateSettings
    decision: Decision
    in_a_patrol: bool
    was_closed: bool
    reason: Reason | None = None  # for which the gate or a hook held it before this run
    left: str | None = None  # why the node stays as it is
    over_limit: bool = False
    shared_fault: str | None = None

    @property
    def leaves_service(self) -> bool:
        return bool(self.decision.hold and not self.was_closed and not self.left)

    @property
    def stays_out_of_service(self) -> bool:
        return bool(self.reason and self.reason.counts_towards_the_limit and (self.decision.hold or self.left))


class OtherNodes(NamedTuple):
    """The cluster's GPU nodes that are not in this run, as those that are powered down."""

    total: int
    held: int  # those that count towards the limit


def needs_review(settings: GateSettings, decision: Decision) -> bool:
    names = {"all", *decision.checks, *(check.partition(".")[0] for check in decision.checks)}
    return not names.isdisjoint(settings.review)


def _awaits_a_retest(host: GatedHost) -> bool:
    """Otherwise the nodes that a wrong threshold had failed would be drained once it was corrected."""
    turn, checks = host.turn, host.decision.checks
    return bool(turn and turn["deferred"] and checks and set(checks) <= set(turn.get("to_retest", ())))


def _hook_has_found_the_same(reason: Reason, settings: GateSettings, decision: Decision) -> bool:
    """Its reason then stays, so that the node still resumes by itself."""
    named = {check for check, _place in reason.named_faults}
    is_the_same = decision.status == "fail" and set(decision.checks) <= named
    return reason.resumes_by_itself and is_the_same and not needs_review(settings, decision)


def plan_for(scheduler: Scheduler, host: GatedHost, state: NodeState, observation_of: ObservationOf) -> NodePlan:
    settings, decision = host.settings, host.decision
    reason = scheduler.our_reason(settings, state)
    was_closed = reason is not None or scheduler.is_closed(settings, state)
    plan = NodePlan(settings, decision, bool(host.turn and host.turn["purpose"] == "patrol"), was_closed, reason)
    if decision.deferred and not decision.hold:
        return replace(plan, left=decision.deferred + (f"; still held for {reason.with_demands}" if reason else ""))
    if not was_closed and _awaits_a_retest(host):
        return replace(plan, left=_AWAITS_A_RETEST)
    if reason and decision.hold and _hook_has_found_the_same(reason, settings, decision):
        return replace(plan, decision=replace(decision, hold=reason))
    is_new = host.is_new(reason)
    # A review that was done before the run cannot be of a fault that was found since.
    waits = bool(reason and reason.until_reviewed and (is_new or not settings.reviewed))
    decision = with_demands(settings.host, decision, reason, observation_of, is_new)
    if decision.hold:
        hold = replace(
            decision.hold,
            until_reviewed=waits or needs_review(settings, decision),
            at_the_limit=bool(reason and reason.at_the_limit),
            was_closed=not reason.counts_towards_the_limit if reason else was_closed,
        )
        return replace(plan, decision=replace(decision, hold=hold))
    would_open = any(change.opens for change in scheduler.changes(settings, decision, state))
    if would_open and (waits or not settings.release):
        return replace(plan, left=f"fit, but {_REVIEW if waits else 'gpu_gate_release is off'}")
    return plan


def _checks_that_stop_jobs(plan: NodePlan) -> set[str]:
    """Wrong data, or a GPU that cannot work. No threshold can be the cause of those."""
    return {name for name in plan.decision.checks if (check := check_named(name)) and check.stops_jobs}


def unless_shared(plan: NodePlan, shared: Collection[str]) -> NodePlan:
    """Leaves a node open whose only faults are among the checks that all loaded nodes fail."""
    checks = plan.decision.checks
    if not (plan.leaves_service and checks and set(checks) <= set(shared)) or _checks_that_stop_jobs(plan):
        return plan
    why = f"all nodes that were loaded of late fail {checks[0]}. Check its threshold, and what changed on all of them."
    return replace(plan, left=why, over_limit=True, shared_fault=checks[0])


def _most_held(plans: list[NodePlan], others: OtherNodes) -> int:
    shares = {plan.settings.max_held or (USUAL_LIMIT if plan.in_a_patrol else NO_LIMIT) for plan in plans}
    return min((node_count(share, len(plans) + others.total) for share in shares), default=0)


def within_the_limit(plans: list[NodePlan], others: OtherNodes, shared: Collection[str] = ()) -> list[NodePlan]:
    """The worst are held first.

    Nodes that wait for their repair must not keep a node with wrong data in service. So only this run's holds count
    against such a node, unless its fault is `shared`.
    """

    def is_urgent(plan: NodePlan) -> bool:
        return bool(_checks_that_stop_jobs(plan).difference(shared))

    most, held = _most_held(plans, others), others.held + sum(plan.stays_out_of_service for plan in plans)
    taken: list[NodePlan] = []
    spared: list[NodePlan] = []
    new = (plan for plan in plans if plan.leaves_service)
    for plan in sorted(new, key=lambda plan: (not is_urgent(plan), plan.decision.rank)):
        room = most if is_urgent(plan) else most - held
        (taken if len(taken) < room else spared).append(plan)
    if not spared:
        return plans
    why = f"gpu_gate_max_held allows {most}, and that is reached. Look for a cause that the unfit nodes share."
    limited = {plan.settings.host: replace(plan, left=why, over_limit=True) for plan in spared}
    for plan in taken:
        if hold := plan.decision.hold:
            decision = replace(plan.decision, hold=replace(hold, at_the_limit=True))
            limited[plan.settings.host] = replace(plan, decision=decision)
    return [limited.get(plan.settings.host, plan) for plan in plans]
