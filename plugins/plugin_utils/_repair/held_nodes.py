"""Finds the held nodes that a repair may touch, and *claims* a node in its scheduler before each step.

A claim does two things. It notes the step in the node's reason, which keeps Slurm's health check from resuming the node
and survives the loss of the history. And it reserves the node, so that no job starts even if someone opens it.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, cast

from ...module_utils._core.finding import Status, check_named
from ...module_utils._core.repair import Step
from .._gate.decision import Decision
from .._gate.demands import IllegibleDemands, demanded_faults
from .._gate.reason import Reason
from .._gate.reconcile import carry_out
from .._gate.scheduler import NodeState, NodeUsage, RunCommands, Scheduler, read_nodes, read_usage
from .._gate.settings import GateSettings, node_count
from .._gate.turns import reservation_for, reserve_idle_nodes
from .._runs.repairs import Need, Repair, taken_attempts
from .._state.repairs import open_repair
from .settings import RepairSettings


class KnownHost(NamedTuple):
    """A host with its settings and with what the history knows of its repairs."""

    repair_settings: RepairSettings
    repairs: list[Repair]

    @property
    def settings(self) -> GateSettings:
        return self.repair_settings.gate


class HeldNode(NamedTuple):
    """A node that we hold and that has no job."""

    settings: RepairSettings
    repairs: list[Repair]
    reason: Reason
    other_work: str | None  # work that uses no GPU, but that a reboot would end


class HeldNodes(NamedTuple):
    idle: list[HeldNode]
    left_alone: dict[str, str]  # by host: why a node that we hold is not touched
    room: int  # how many nodes may be repaired at once


def describe_need(need: Need, why: str) -> str:
    return f"it needs {'service' if need == 'service' else 'a person'}. {why}"


def _why_unavailable(scheduler: Scheduler, settings: GateSettings, state: NodeState, usage: NodeUsage) -> str | None:
    """Return why the scheduler's state forbids a step on a node that we hold, or None."""
    reason = scheduler.our_reason(settings, state)
    if not reason:
        return "we no longer hold it"
    if reason.until_reviewed:
        return "it awaits a review"
    if scheduler.is_also_closed_by_others(state):
        return "someone else has closed it too"
    if settings.node in usage.asleep:
        return "the scheduler has powered it down, or is rebooting it"
    return usage.busy.get(settings.node)


def _why_no_repair(host: KnownHost, reason: Reason) -> str | None:
    """Return why there is nothing to try, if that is known without contacting the node."""
    try:
        demanded = [fault["finding"]["check"] for fault in demanded_faults(reason, host.settings.host)]
    except IllegibleDemands:
        return "this release cannot read its reason"
    if repair := open_repair(host.repairs):
        attempts = taken_attempts(repair)
        may_still_come_back = bool(attempts) and attempts[-1]["outcome"] == "silent"
        is_unchanged = (repair["held_for"], tuple(repair["allowed"])) == (reason.faults, host.repair_settings.steps)
        if repair["needs"] and is_unchanged and not may_still_come_back:
            return describe_need(repair["needs"], repair["why"])
        return None
    names = [*(name for name, _place in reason.named_faults), *demanded]
    if not any(check.repair for check in map(check_named, names) if check):
        return f"no repair applies to {reason.faults}" if reason.faults else "it has not been onboarded"
    return None


def _stale_reservations(
    scheduler: Scheduler, hosts: list[KnownHost], nodes: dict[str, NodeState], usage_listing: str
) -> dict[str, list[str]]:
    """Return the nodes that killed repairs have left reserved, by the reservation's token.

    Only one repair runs at a time, so any reservation that the history names belongs to a run that has ended.
    """
    stale = defaultdict(list)
    for host in hosts:
        for token in {attempt["reservation"] for repair in host.repairs[-1:] for attempt in repair["attempts"]}:
            if scheduler.has_reserved(nodes[host.settings.node], usage_listing, token):
                stale[token].append(host.settings.node)
    return stale


def find_held_nodes(scheduler: Scheduler, run: RunCommands, hosts: list[KnownHost], check_mode: bool) -> HeldNodes:
    """Sort the nodes that we hold into the idle ones and those to leave alone. Raises SchedulerUnreadable."""
    nodes = read_nodes(scheduler, run)
    usage, listing = read_usage(scheduler, run, nodes)
    known = [host for host in hosts if host.settings.node in nodes]
    if stale := _stale_reservations(scheduler, known, nodes, listing):
        if check_mode:
            freed = {node for names in stale.values() for node in names}
            usage = usage._replace(set_aside={node: why for node, why in usage.set_aside.items() if node not in freed})
        else:
            run([command for token, names in stale.items() for command in scheduler.unreserve(names, [], token)])
            nodes = read_nodes(scheduler, run)
            usage, _ = read_usage(scheduler, run, nodes)

    idle, left_alone = [], {}
    for host in known:
        settings, state = host.settings, nodes.get(host.settings.node)
        if not (state and (reason := scheduler.our_reason(settings, state))):
            continue
        why = _why_unavailable(scheduler, settings, state, usage) or usage.set_aside.get(settings.node)
        if why := why or _why_no_repair(host, reason):
            left_alone[settings.host] = why
        else:
            idle.append(HeldNode(host.repair_settings, host.repairs, reason, usage.other_work.get(settings.node)))
    return HeldNodes(idle, left_alone, _room(scheduler, hosts, nodes, usage))


def _room(scheduler: Scheduler, hosts: list[KnownHost], nodes: dict[str, NodeState], usage: NodeUsage) -> int:
    """Return gpu_repair_max_nodes as a count, less the nodes that another controller is repairing now."""
    size = sum(state.has_gpus for state in nodes.values()) or len(hosts)
    limits = [node_count(host.repair_settings.max_nodes, size) for host in hosts]
    limits += [host.repair_settings.batch_size for host in hosts if host.repair_settings.batch_size]
    reasons = (scheduler.our_reason(hosts[0].settings, nodes[node]) for node in usage.set_aside if node in nodes)
    return max(min(limits) - sum(bool(reason and reason.repair_steps) for reason in reasons), 0)


class Claim(NamedTuple):
    """Asks for a node to be claimed."""

    settings: GateSettings  # `load_s` is how long the step and the retest may take
    reason: Reason  # the node's reason when the step was chosen
    steps: tuple[Step, ...]  # the steps to note in the reason: those tried so far, and the next
    reboots: bool


class ClaimResult(NamedTuple):
    why_not: str | None  # None if the node is claimed
    reserved_until: int | None = None
    reason: Reason | None = None  # the node's reason now


def _why_claim_fails(scheduler: Scheduler, claim: Claim, nodes: dict[str, NodeState], usage: NodeUsage) -> str | None:
    settings = claim.settings
    if not (state := nodes.get(settings.node)):
        return f"{scheduler.title} no longer knows it"
    if why := _why_unavailable(scheduler, settings, state, usage):
        return why
    reason = scheduler.our_reason(settings, state)
    if reason and reason.with_demands != claim.reason.with_demands:
        return "another run has changed its reason"
    return usage.other_work.get(settings.node) if claim.reboots else None


def _note_steps(scheduler: Scheduler, run: RunCommands, claims: list[Claim], nodes: dict[str, NodeState]) -> None:
    changes = {}
    for claim in claims:
        state = nodes[claim.settings.node]
        reason = replace(scheduler.our_reason(claim.settings, state) or claim.reason, repair_steps=claim.steps)
        decision = Decision(cast(Status, state.label or "fail"), reason)
        changes[claim.settings.node] = scheduler.changes(claim.settings, decision, state)
    if any(changes.values()):
        carry_out(scheduler, run, changes)


def claim_nodes(scheduler: Scheduler, run: RunCommands, claims: list[Claim], token: str) -> dict[str, ClaimResult]:
    """Claim the nodes that we still hold and that are still idle. Raises SchedulerUnreadable."""
    nodes = read_nodes(scheduler, run)
    usage, _ = read_usage(scheduler, run, nodes)
    results, free = {}, []
    for claim in claims:
        if why := _why_claim_fails(scheduler, claim, nodes, usage) or usage.set_aside.get(claim.settings.node):
            results[claim.settings.host] = ClaimResult(why)
        else:
            free.append(claim)
    if not free:
        return results

    _note_steps(scheduler, run, free, nodes)
    hosts = [claim.settings for claim in free]
    reservation = reservation_for(len(hosts), hosts, token)
    _, reserved, trouble = reserve_idle_nodes(scheduler, run, hosts, reservation)
    nodes = read_nodes(scheduler, run)
    usage, _ = read_usage(scheduler, run, nodes)
    for claim in free:
        settings, why = claim.settings, _why_claim_fails(scheduler, claim, nodes, usage)
        reason = scheduler.our_reason(settings, nodes[settings.node]) if settings.node in nodes else None
        if not why and settings.host not in reserved:
            why = trouble or "it could not be reserved"
        if not why and not (reason and reason.repair_steps == claim.steps):
            why = f"{scheduler.title} did not take the note of the step"
        results[settings.host] = ClaimResult(why, reservation.until if settings.host in reserved else None, reason)
    return results
