"""Finds the held nodes that a repair may touch, and reserves a node in its scheduler before each step.

The reservation keeps jobs off the node even if someone resumes it. The step is also added to the node's reason, which
keeps Slurm's health check from resuming the node, and survives the loss of the history.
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
from .._gate.scheduler import Change, NodeState, NodeUsage, RunCommands, Scheduler, read_nodes, read_usage
from .._gate.settings import GateSettings, node_count
from .._gate.turns import reservation_for, reserve_idle_nodes
from .._runs.repair_wording import faults_text, need_text
from .._runs.repairs import Repair, awaits_a_retest, cure_of, step_without_return, taken_attempts
from .._state.repairs import open_repair
from .._state.state import State, open_failures
from .settings import RepairSettings


class KnownHost(NamedTuple):
    """A host with its settings and with what the history knows of its repairs."""

    repair_settings: RepairSettings
    repairs: list[Repair]
    has_a_ladder: bool  # One of its open failures has a ladder. A finding can have one even if its check has none.

    @property
    def settings(self) -> GateSettings:
        return self.repair_settings.gate


def known_host(settings: RepairSettings, state: State) -> KnownHost:
    host = settings.gate.host
    machine = state.host(host)["machine"]
    failures = open_failures(state, host, machine)
    return KnownHost(settings, state.repairs.get(host) or [], any(each["finding"]["repair"] for each in failures))


class HeldNode(NamedTuple):
    """A node that we hold and that has no job."""

    settings: RepairSettings
    repairs: list[Repair]
    reason: Reason
    other_work: str | None  # work that uses no GPU, but that a reboot would end


class HeldNodes(NamedTuple):
    idle: list[HeldNode]
    left_alone: dict[str, str]  # by host: why a node that we hold is not touched
    free_slots: int  # how many nodes may be repaired at once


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
        is_unchanged = (repair["held_for"], repair["allowed"]) == (reason.faults, host.repair_settings.possible_steps)
        if repair["needs"] and is_unchanged and not step_without_return(repair):
            return need_text(repair["needs"], repair["why"])
        return None
    names = [*(name for name, _place in reason.named_faults), *demanded]
    if not (host.has_a_ladder or any(check.repair for check in map(check_named, names) if check)):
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


def _holds_for_resumed_nodes(
    scheduler: Scheduler, hosts: list[KnownHost], nodes: dict[str, NodeState], reserved: set[str]
) -> dict[str, list[Change]]:
    """Return the changes that hold each node again that someone has resumed in the middle of its repair.

    `reserved` are the nodes that a killed repair's reservation still keeps from jobs.
    """
    changes = {}
    for host in hosts:
        settings, repair = host.settings, open_repair(host.repairs)
        if not repair or repair["needs"] or cure_of(repair) or scheduler.is_closed(settings, nodes[settings.node]):
            continue
        if settings.node in reserved or awaits_a_retest(repair):
            steps = tuple(attempt["step"] for attempt in taken_attempts(repair))
            reason = Reason("fail", faults_text(repair["faults"][:1]), repair_steps=steps)
            changes[settings.node] = scheduler.changes(settings, Decision("fail", reason), nodes[settings.node])
    return changes


def _end_reservations(scheduler: Scheduler, run: RunCommands, stale: dict[str, list[str]], kept: set[str]) -> None:
    for token, names in stale.items():
        if free := [name for name in names if name not in kept]:
            run(scheduler.unreserve(free, [name for name in names if name in kept], token))


def find_held_nodes(scheduler: Scheduler, run: RunCommands, hosts: list[KnownHost], check_mode: bool) -> HeldNodes:
    """Sort the nodes that we hold into the idle ones and those to leave alone. Raises SchedulerUnreadable."""
    nodes = read_nodes(scheduler, run)
    usage, listing = read_usage(scheduler, run, nodes)
    known = [host for host in hosts if host.settings.node in nodes]
    stale = _stale_reservations(scheduler, known, nodes, listing)
    reserved = {node for names in stale.values() for node in names if node in usage.set_aside}
    holds = _holds_for_resumed_nodes(scheduler, known, nodes, reserved)
    if check_mode:
        usage = usage._replace(set_aside={node: why for node, why in usage.set_aside.items() if node not in reserved})
    elif stale or holds:
        if holds:
            carry_out(scheduler, run, holds)
            holds = _holds_for_resumed_nodes(scheduler, known, read_nodes(scheduler, run), reserved)
        _end_reservations(scheduler, run, stale, kept=set(holds))  # A node that could not be held stays reserved.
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
    return HeldNodes(idle, left_alone, _free_slots(scheduler, hosts, nodes, usage))


def _free_slots(scheduler: Scheduler, hosts: list[KnownHost], nodes: dict[str, NodeState], usage: NodeUsage) -> int:
    """Return gpu_repair_max_nodes as a count, less the nodes that another controller is repairing now."""
    size = sum(state.has_gpus for state in nodes.values()) or len(hosts)
    limits = [node_count(host.repair_settings.max_nodes, size) for host in hosts]
    limits += [host.repair_settings.batch_size for host in hosts if host.repair_settings.batch_size]
    reasons = (scheduler.our_reason(hosts[0].settings, nodes[node]) for node in usage.set_aside if node in nodes)
    # A node that has had a step may also be in a person's reservation, as while it awaits the vendor.
    under_repair = min(sum(bool(reason and reason.repair_steps) for reason in reasons), usage.reserved)
    return max(min(limits) - under_repair, 0)


class ReserveRequest(NamedTuple):
    """Asks for a node to be reserved for a step."""

    settings: GateSettings  # `load_s` is how long the step and the retest may take
    reason: Reason  # the node's reason when the step was chosen
    steps: tuple[Step, ...]  # the steps to note in the reason: those tried so far, and the next
    reboots: bool


class ReserveResult(NamedTuple):
    why_not: str | None  # None if the node is reserved
    reserved_until: int | None = None
    reason: Reason | None = None  # the node's reason now


def _why_not_reservable(
    scheduler: Scheduler, request: ReserveRequest, nodes: dict[str, NodeState], usage: NodeUsage
) -> str | None:
    settings = request.settings
    if not (state := nodes.get(settings.node)):
        return f"{scheduler.title} no longer knows it"
    if why := _why_unavailable(scheduler, settings, state, usage):
        return why
    reason = scheduler.our_reason(settings, state)
    if reason and reason.with_demands != request.reason.with_demands:
        return "another run has changed its reason"
    return usage.other_work.get(settings.node) if request.reboots else None


def _add_steps_to_reasons(
    scheduler: Scheduler, run: RunCommands, requests: list[ReserveRequest], nodes: dict[str, NodeState]
) -> None:
    changes = {}
    for request in requests:
        state = nodes[request.settings.node]
        reason = replace(scheduler.our_reason(request.settings, state) or request.reason, repair_steps=request.steps)
        decision = Decision(cast(Status, state.label or "fail"), reason)
        changes[request.settings.node] = scheduler.changes(request.settings, decision, state)
    if any(changes.values()):
        carry_out(scheduler, run, changes)


def reserve_for_steps(
    scheduler: Scheduler, run: RunCommands, requests: list[ReserveRequest], token: str
) -> dict[str, ReserveResult]:
    """Reserve the nodes that we still hold and that are still idle. Raises SchedulerUnreadable."""
    nodes = read_nodes(scheduler, run)
    usage, _ = read_usage(scheduler, run, nodes)
    results, free = {}, []
    for request in requests:
        if why := _why_not_reservable(scheduler, request, nodes, usage) or usage.set_aside.get(request.settings.node):
            results[request.settings.host] = ReserveResult(why)
        else:
            free.append(request)
    if not free:
        return results

    _add_steps_to_reasons(scheduler, run, free, nodes)
    hosts = [request.settings for request in free]
    reservation = reservation_for(len(hosts), hosts, token)
    _, reserved, trouble = reserve_idle_nodes(scheduler, run, hosts, reservation)
    nodes = read_nodes(scheduler, run)
    usage, _ = read_usage(scheduler, run, nodes)
    for request in free:
        settings, why = request.settings, _why_not_reservable(scheduler, request, nodes, usage)
        reason = scheduler.our_reason(settings, nodes[settings.node]) if settings.node in nodes else None
        if not why and settings.host not in reserved:
            why = trouble or "it could not be reserved"
        if not why and not (reason and reason.repair_steps == request.steps):
            why = f"{scheduler.title} did not take the note of the step"
        results[settings.host] = ReserveResult(why, reservation.until if settings.host in reserved else None, reason)
    return results
