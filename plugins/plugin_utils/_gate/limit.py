"""Two guards against draining much of a cluster for a wrong threshold or a bad driver.

A *shared fault* is a check that every recently loaded node fails. A patrol stops holding nodes for such a check. The
*limit* is gpu_gate_max_held: the most nodes that may be out of service at a time.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ...module_utils._core.finding import check_named
from ...module_utils._probes.catalog import PROBES
from .._state.faults import open_failures_here
from .._state.lifecycle import faults_after
from .decision import GatedHost
from .node_plan import NodePlan
from .settings import NO_LIMIT, node_count
from .unmet_demands import ObservationOf

USUAL_LIMIT = "10%"  # the default of gpu_gate_max_held in a patrol and in the Slurm hooks
_MIN_SHARING_NODES = 3  # Two nodes can really have the same fault, so it takes three to suspect a common cause.
_IN_THIS_RUN = (
    "9999-12-31"  # The date given to a load that passed in this run. It sorts after the date of every failure.
)


class OtherNodes(NamedTuple):
    """Counts of the cluster's GPU nodes that are not in this run, such as nodes that are powered down."""

    total: int
    held: int  # how many of them are held, and count towards gpu_gate_max_held


def _load_probe_of(check: str) -> str | None:
    """Return the name of the load probe that makes this check, or None for any other check.

    Only a load probe's check can be a shared fault. A passive probe runs on all nodes in every patrol, so
    gpu_gate_max_held alone guards against its wrong thresholds.
    """
    probe = PROBES.get(check.partition(".")[0])
    return probe.name if probe and probe.loads else None


def _last_passed_at(host: GatedHost, check: str, observation_of: ObservationOf) -> str:
    """Return when a host that does not fail the check was last loaded, or an empty string if it never was."""
    if not host.turn:
        return ""
    observation = None if host.turn["deferred"] else observation_of(host.settings.host)
    if observation and _load_probe_of(check) in observation.verdict["tested"]:
        return _IN_THIS_RUN
    return host.turn["last_load"] or ""


def _first_failed_at(host: GatedHost, check: str, observation_of: ObservationOf) -> str:
    """Return when the host first failed the check, or an empty string.

    Later failures are ignored, because retesting a bad node says nothing about the other nodes.
    """
    if not (observation := observation_of(host.settings.host)):
        return ""
    failures = open_failures_here(faults_after(observation), observation)
    return min((each["first"]["at"] for each in failures if each["finding"]["check"] == check), default="")


def shared_faults(hosts: list[GatedHost], observation_of: ObservationOf) -> set[str]:
    """Return the checks that several of a cluster's hosts have failed under load since any host last passed.

    A patrol may load only one node at a time, so the loads of earlier runs count too.
    """

    def failed_checks(host: GatedHost) -> tuple[str, ...]:
        """A host that only warns of a check is fit, and so shows that not all hosts fail the check."""
        return host.decision.checks if host.decision.status == "fail" else ()

    shared = set()
    for check in {check for host in hosts for check in failed_checks(host)}:
        failing = [host for host in hosts if check in failed_checks(host)]
        if len(failing) < _MIN_SHARING_NODES or not _load_probe_of(check):
            continue
        others = (host for host in hosts if check not in failed_checks(host))
        last_pass = max((_last_passed_at(host, check, observation_of) for host in others), default="")
        if sum(_first_failed_at(host, check, observation_of) > last_pass for host in failing) >= _MIN_SHARING_NODES:
            shared.add(check)
    return shared


def _checks_that_stop_jobs(plan: NodePlan) -> set[str]:
    """Return the node's failed checks that mean wrong data or a dead GPU. A wrong threshold cannot cause these."""
    return {name for name in plan.decision.all_checks if (check := check_named(name)) and check.stops_jobs}


def spare_if_shared(plan: NodePlan, shared: Collection[str]) -> NodePlan:
    """Return the plan, changed to leave the node open if it fails only checks that all loaded nodes fail.

    `shared` names those checks. A node with wrong data or a dead GPU is never spared.
    """
    checks = plan.decision.checks
    if not (plan.leaves_service and checks and plan.decision.all_checks <= set(shared)) or _checks_that_stop_jobs(plan):
        return plan
    why = f"all nodes that were loaded of late fail {checks[0]}. Check its threshold, and what changed on all of them."
    return replace(plan, why_unchanged=why, over_limit=True, shared_fault=checks[0])


def _max_held(plans: list[NodePlan], others: OtherNodes) -> int:
    shares = {plan.settings.max_held or (USUAL_LIMIT if plan.in_a_patrol else NO_LIMIT) for plan in plans}
    return min((node_count(share, len(plans) + others.total) for share in shares), default=0)


def within_the_limit(plans: list[NodePlan], others: OtherNodes, shared: Collection[str] = ()) -> list[NodePlan]:
    """Return the plans, changed to hold no more nodes than gpu_gate_max_held allows. The worst nodes are held first.

    A node with wrong data or a dead GPU is urgent, unless all loaded nodes fail the same check (`shared`). For an
    urgent node, only this run's holds count towards the limit. Nodes held earlier thus cannot force it to stay in
    service.
    """

    def is_urgent(plan: NodePlan) -> bool:
        return bool(_checks_that_stop_jobs(plan).difference(shared))

    max_held = _max_held(plans, others)
    held = others.held + sum(plan.stays_out_of_service for plan in plans)
    to_hold: list[NodePlan] = []
    left_open: list[NodePlan] = []
    new = (plan for plan in plans if plan.leaves_service)
    for plan in sorted(new, key=lambda plan: (not is_urgent(plan), plan.decision.rank)):
        room = max_held if is_urgent(plan) else max_held - held
        if len(to_hold) < room:
            to_hold.append(plan)
        else:
            left_open.append(plan)
    if not left_open:
        return plans
    why = f"gpu_gate_max_held allows {max_held}, and that is reached. Look for a cause that the unfit nodes share."
    limited = {plan.settings.host: replace(plan, why_unchanged=why, over_limit=True) for plan in left_open}
    for plan in to_hold:
        if hold := plan.decision.hold:
            decision = replace(plan.decision, hold=replace(hold, at_the_limit=True))
            limited[plan.settings.host] = replace(plan, decision=decision)
    return [limited.get(plan.settings.host, plan) for plan in plans]
