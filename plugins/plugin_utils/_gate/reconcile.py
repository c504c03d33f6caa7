"""Applies the gate's decisions to one scheduler: reads the nodes, changes them in batches, and reads them back.

Exit codes do not show which nodes changed. Given one bad name, scontrol and kubectl fail but change the other nodes.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from .decision import Decision, GatedHost, SchedulerReading
from .kubernetes import Kubernetes
from .limit import OtherNodes, shared_faults, spare_if_shared, within_the_limit
from .node_plan import NodePlan, plan_for
from .scheduler import Change, NodeState, RunCommands, Scheduler, SchedulerUnreadable, read_nodes, unknown_node_message
from .settings import GateSettings
from .slurm import Slurm
from .unmet_demands import ObservationOf

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "kubernetes": Kubernetes()}


@dataclass(frozen=True)
class SchedulerOutcome:
    """What happened in the scheduler to one host's node."""

    changes: list[str] = field(default_factory=list)
    closed: str | None = None  # why the node stays closed, if the gate may not open it
    trouble: str | None = None  # why the decision was not applied
    why_unchanged: str | None = None  # why the gate chose to neither open nor close the node
    is_open: bool = True  # whether a node that was left unchanged is open to jobs
    over_limit: bool = False
    shared_fault: str | None = None
    # The final decision. It holds even a fit node, if that node has not passed the retest of an earlier failure.
    decision: Decision | None = None
    reading: SchedulerReading | None = field(default=None, compare=False)  # what the scheduler said after the changes


def carry_out(scheduler: Scheduler, run: RunCommands, changes: dict[str, list[Change]]) -> dict[str, str]:
    """Make the changes, with one command for many nodes. Return the first error of each node that had any."""
    nodes_by_change: dict[Change, list[str]] = {}
    for node, nodes_changes in changes.items():
        for change in nodes_changes:
            nodes_by_change.setdefault(change, []).append(node)
    batches = [
        (change, nodes[first : first + scheduler.nodes_per_command])
        for change, nodes in sorted(nodes_by_change.items())
        for first in range(0, len(nodes), scheduler.nodes_per_command)
    ]
    answers = run([scheduler.arguments(change, nodes) for change, nodes in batches])
    errors: dict[str, str] = {}
    for (_change, nodes), answer in zip(batches, answers):
        if answer["error"]:
            errors = dict.fromkeys(nodes, str(answer["error"])) | errors
    return errors


def _other_nodes(scheduler: Scheduler, settings: GateSettings, states: list[NodeState]) -> OtherNodes:
    reasons = [scheduler.our_reason(settings, state) for state in states]
    return OtherNodes(
        total=sum(bool(state.has_gpus or reason) for state, reason in zip(states, reasons)),
        held=sum(reason.counts_towards_the_limit for reason in reasons if reason),
    )


def _plans(
    scheduler: Scheduler, hosts: list[GatedHost], nodes: dict[str, NodeState], observation_of: ObservationOf
) -> dict[str, NodePlan]:
    """Return what the gate plans to do with each node, keyed by the node's name.

    Only nodes that the scheduler has listed get a plan. So a name such as "ALL", "n[1-9]" or "--all" never reaches
    scontrol or kubectl, where it would affect other nodes.
    """
    known = {host.settings.node: host for host in hosts if host.settings.node in nodes}
    plans = {node: plan_for(scheduler, host, nodes[node], observation_of) for node, host in known.items()}
    shared: set[str] = set()
    if any(plan.in_a_patrol and plan.leaves_service for plan in plans.values()):
        # Leave out the nodes that are new or under repair. Their faults say nothing about the nodes in service.
        never_open = {node for node, plan in plans.items() if plan.decision.hold and plan.decision.hold.was_closed}
        shared = shared_faults([host for node, host in known.items() if node not in never_open], observation_of)
    others = _other_nodes(scheduler, hosts[0].settings, [state for node, state in nodes.items() if node not in known])
    limited = within_the_limit([spare_if_shared(plan, shared) for plan in plans.values()], others, shared)
    return {plan.settings.node: plan for plan in limited}


def reconcile(
    scheduler: Scheduler,
    run: RunCommands,
    hosts: list[GatedHost],
    check_mode: bool,
    observation_of: ObservationOf = lambda _host: None,
) -> dict[str, SchedulerOutcome]:
    """Hold and admit the hosts' nodes. Return each host's outcome, keyed by the host's name."""

    def changes_needed(plan: NodePlan, state: NodeState) -> list[Change]:
        return [] if plan.why_unchanged else scheduler.changes(plan.settings, plan.decision, state)

    try:
        before = after = read_nodes(scheduler, run)
        plans = _plans(scheduler, hosts, before, observation_of)
        changes = {node: changes_needed(plan, before[node]) for node, plan in plans.items()}
        errors: dict[str, str] = {}
        if any(changes.values()) and not check_mode:
            errors = carry_out(scheduler, run, changes)
            after = read_nodes(scheduler, run)
    except SchedulerUnreadable as error:
        return {host.settings.host: SchedulerOutcome(trouble=str(error)) for host in hosts}
    upkeep = {node: scheduler.upkeep(state) for node, state in after.items() if node in plans}
    if any(upkeep.values()) and not check_mode:
        carry_out(scheduler, run, upkeep)

    def outcome(node: str) -> SchedulerOutcome:
        if node not in before or node not in after:
            return SchedulerOutcome(trouble=unknown_node_message(scheduler, node))
        plan, state = plans[node], after[node]
        if plan.over_limit:
            return SchedulerOutcome(trouble=plan.why_unchanged, over_limit=True, shared_fault=plan.shared_fault)
        closed = scheduler.closed_by_others(plan.settings, state)
        reading = SchedulerReading(scheduler.our_reason(plan.settings, state))
        if plan.why_unchanged:
            return SchedulerOutcome(
                closed=closed, why_unchanged=plan.why_unchanged, is_open=not plan.was_closed, reading=reading
            )
        undone = [] if check_mode else changes_needed(plan, state)
        why = errors.get(node, "The command succeeded, but the node does not show it.")
        return SchedulerOutcome(
            changes=[change.summary for change in changes[node] if change not in undone],
            closed=closed,
            trouble=f"{scheduler.title} did not {undone[0].summary} {node}: {why}" if undone else None,
            decision=plan.decision,
            reading=reading,
        )

    return {host.settings.host: outcome(host.settings.node) for host in hosts}
