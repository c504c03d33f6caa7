"""Brings one scheduler in line with the decisions: read, change in batches, and read back.

Exit codes cannot say which nodes changed, as both schedulers fail a command over one name and change the others.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from .decision import Decision, GatedHost, SchedulerReading
from .kubernetes import Kubernetes
from .limit import NodePlan, OtherNodes, plan_for, shared_faults, unless_shared, within_the_limit
from .node_plan import ObservationOf
from .scheduler import Change, NodeState, RunCommands, Scheduler, SchedulerUnreadable, read_nodes, unknown_node_message
from .settings import GateSettings
from .slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "kubernetes": Kubernetes()}


@dataclass(frozen=True)
class SchedulerOutcome:
    """What a scheduler made of one host's decision."""

    changes: list[str] = field(default_factory=list)
    closed: str | None = None  # what keeps jobs off the node that the gate may not lift
    trouble: str | None = None
    left: str | None = None  # why the node stays as it was
    is_open: bool = True  # It was open to jobs, and was left so.
    over_limit: bool = False
    shared_fault: str | None = None
    decision: Decision | None = None  # after weighing the node's reason, which can hold one that this run found fit
    reading: SchedulerReading | None = field(default=None, compare=False)  # after the changes


def _carry_out(scheduler: Scheduler, run: RunCommands, changes: dict[str, list[Change]]) -> dict[str, str]:
    """The first error that each node's commands gave."""
    sharing: dict[Change, list[str]] = {}
    for node, own in changes.items():
        for change in own:
            sharing.setdefault(change, []).append(node)
    batches = [
        (change, nodes[first : first + scheduler.nodes_per_command])
        for change, nodes in sorted(sharing.items())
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
    """By node. Only names that the scheduler itself listed reach a command: never ALL, a range or an option."""
    known = {host.settings.node: host for host in hosts if host.settings.node in nodes}
    plans = {node: plan_for(scheduler, host, nodes[node], observation_of) for node, host in known.items()}
    shared: set[str] = set()
    if any(plan.in_a_patrol and plan.leaves_service for plan in plans.values()):
        # A node that was closed before it was held is new or under repair, so it says nothing of those in service.
        never_open = {node for node, plan in plans.items() if plan.decision.hold and plan.decision.hold.was_closed}
        shared = shared_faults([host for node, host in known.items() if node not in never_open], observation_of)
    others = _other_nodes(scheduler, hosts[0].settings, [state for node, state in nodes.items() if node not in known])
    limited = within_the_limit([unless_shared(plan, shared) for plan in plans.values()], others, shared)
    return {plan.settings.node: plan for plan in limited}


def reconcile(
    scheduler: Scheduler,
    run: RunCommands,
    hosts: list[GatedHost],
    check_mode: bool,
    observation_of: ObservationOf = lambda _host: None,
) -> dict[str, SchedulerOutcome]:
    """By host."""

    def needed(plan: NodePlan, state: NodeState) -> list[Change]:
        return [] if plan.left else scheduler.changes(plan.settings, plan.decision, state)

    try:
        before = after = read_nodes(scheduler, run)
        plans = _plans(scheduler, hosts, before, observation_of)
        changes = {node: needed(plan, before[node]) for node, plan in plans.items()}
        errors: dict[str, str] = {}
        if any(changes.values()) and not check_mode:
            errors = _carry_out(scheduler, run, changes)
            after = read_nodes(scheduler, run)
    except SchedulerUnreadable as error:
        return {host.settings.host: SchedulerOutcome(trouble=str(error)) for host in hosts}
    upkeep = {node: scheduler.upkeep(state) for node, state in after.items() if node in plans}
    if any(upkeep.values()) and not check_mode:
        _carry_out(scheduler, run, upkeep)

    def outcome(node: str) -> SchedulerOutcome:
        if node not in before or node not in after:
            return SchedulerOutcome(trouble=unknown_node_message(scheduler, node))
        plan, state = plans[node], after[node]
        if plan.over_limit:
            return SchedulerOutcome(trouble=plan.left, over_limit=True, shared_fault=plan.shared_fault)
        closed = scheduler.closed_by_others(plan.settings, state)
        reading = SchedulerReading(scheduler.our_reason(plan.settings, state))
        if plan.left:
            return SchedulerOutcome(closed=closed, left=plan.left, is_open=not plan.was_closed, reading=reading)
        undone = [] if check_mode else needed(plan, state)
        why = errors.get(node, "The command succeeded, but the node does not show it.")
        return SchedulerOutcome(
            changes=[change.summary for change in changes[node] if change not in undone],
            closed=closed,
            trouble=f"{scheduler.title} did not {undone[0].summary} {node}: {why}" if undone else None,
            decision=plan.decision,
            reading=reading,
        )

    return {host.settings.host: outcome(host.settings.node) for host in hosts}
