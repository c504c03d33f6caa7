"""Chooses the nodes that a run may load, and keeps jobs off them meanwhile: read, reserve, and read again."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.units import unix_time
from .._runs.run import Purpose, Turn
from .decision import GatedHost, SchedulerReading
from .demands import demands_a_load
from .reconcile import SchedulerOutcome
from .scheduler import (
    NodeState,
    Reservation,
    RunCommands,
    Scheduler,
    SchedulerUnreadable,
    Uses,
    read_driver_listing,
    read_nodes,
    read_uses,
    unknown_node_message,
)
from .settings import GateSettings, node_count

_RETRY_S = 86400
_JUDGING_A_HOST_S = 2  # The reservation must last until the gate has held what failed.


class Candidate(NamedTuple):
    """A host that the run would like to load."""

    settings: GateSettings
    turn: Turn  # so far
    last_tried: str = ""  # Only a patrol looks these two up.
    turn_has_come: bool = True


class Turns(NamedTuple):
    by_host: dict[str, Turn]
    readings: dict[str, SchedulerReading]  # by host
    asleep: list[str]
    trouble: str | None


def initial_turn(purpose: Purpose, deferred: str | None = None, last_load: str = "", is_due: bool = False) -> Turn:
    """Before the scheduler has been asked."""
    return Turn(
        purpose=purpose,
        deferred=deferred,
        obstacle=None,
        reserved_until=None,
        last_load=last_load or None,
        is_due=is_due,
    )


def scheduler_readings(
    scheduler: Scheduler, hosts: list[GateSettings], nodes: dict[str, NodeState]
) -> dict[str, SchedulerReading]:
    return {
        each.host: SchedulerReading(scheduler.our_reason(each, nodes[each.node]))
        for each in hosts
        if each.node in nodes
    }


def whose_turn(tried: str, loaded: str, every_s: float, now: float) -> tuple[bool, bool]:
    """Whether its turn has come, and whether a load is due. A turn that came to nothing is had again in a day."""
    since_tried, since_loaded = (now - unix_time(at) if at else math.inf for at in (tried, loaded))
    is_due = since_loaded >= every_s
    return is_due and since_tried >= min(every_s, _RETRY_S), is_due


def _waits_for_any_load(scheduler: Scheduler, settings: GateSettings, state: NodeState) -> bool:
    """The gate holds it for a fault that has perhaps been mended. One that failed under load waits for its turn."""
    reason = scheduler.our_reason(settings, state)
    return reason is not None and settings.release and not (demands_a_load(reason) or reason.until_reviewed)


def _could_get_a_job(scheduler: Scheduler, settings: GateSettings, state: NodeState) -> bool:
    """It is open, or the health check may open it at any time."""
    reason = scheduler.our_reason(settings, state)
    return not scheduler.is_closed(settings, state) or bool(reason and reason.resumes_by_itself)


def _left_by_a_patrol(
    scheduler: Scheduler, candidates: list[Candidate], nodes: dict[str, NodeState], uses: Uses, limit: int
) -> Iterator[tuple[str, str]]:
    room = limit - uses.reserved
    for candidate in sorted(candidates, key=lambda each: ("to_retest" not in each.turn, each.last_tried)):
        settings = candidate.settings
        state = nodes[settings.node]
        if why := uses.spoken_for.get(settings.node):
            yield settings.host, why
        elif scheduler.is_closed(settings, state) and scheduler.our_reason(settings, state) is None:
            yield settings.host, "someone else has closed it"
        elif not (candidate.turn_has_come or _waits_for_any_load(scheduler, settings, state)):
            yield settings.host, "it is not its turn"
        elif (room := room - 1) < 0:
            yield settings.host, "others have waited longer (gpu_patrol_max_nodes)"


def _busy(hosts: list[GateSettings], uses: Uses) -> dict[str, str]:
    return {each.host: uses.busy[each.node] for each in hosts if each.node in uses.busy}


def _deferred_by_a_patrol(
    scheduler: Scheduler, candidates: list[Candidate], nodes: dict[str, NodeState], uses: Uses
) -> dict[str, str]:
    hosts = [candidate.settings for candidate in candidates]
    deferred = _busy(hosts, uses)
    for each in hosts:
        if each.node not in nodes:
            deferred[each.host] = f"{scheduler.title} does not know it"
        elif each.node in uses.asleep:
            deferred[each.host] = "it is powered down"
    limit = min(node_count(each.max_nodes, len(hosts)) for each in hosts)
    idle = [candidate for candidate in candidates if candidate.settings.host not in deferred]
    return deferred | dict(_left_by_a_patrol(scheduler, idle, nodes, uses, limit))


def _reservation(host_count: int, chosen: list[GateSettings], token: str) -> Reservation:
    needed_s = (each.reserve_for_s or each.load_s + _JUDGING_A_HOST_S * host_count for each in chosen)
    seconds = round(max(needed_s, default=0))
    return Reservation(token, seconds, int(time.time()) + seconds)


def _reserve(
    scheduler: Scheduler, run: RunCommands, chosen: list[GateSettings], reservation: Reservation
) -> tuple[dict[str, str], set[str], str | None]:
    """The hosts that a job reached first, those that are now ours, and what went wrong."""
    answers = run(scheduler.reserve([each.node for each in chosen], reservation))
    time.sleep(scheduler.settle_s)
    nodes = read_nodes(scheduler, run)
    uses, listing = read_uses(scheduler, run, nodes)
    lost = _busy(chosen, uses)
    known = (each for each in chosen if each.node in nodes)
    taken = [each for each in known if scheduler.has_reserved(nodes[each.node], listing, reservation.token)]
    ours = [each for each in taken if each.host not in lost]
    if given_back := [each.node for each in taken if each.host in lost]:
        run(scheduler.unreserve(given_back, [each.node for each in ours], reservation.token))
    error = next((answer["error"] for answer in answers if answer["error"]), None)
    return lost, {each.host for each in ours}, error and f"{scheduler.title} did not reserve the nodes: {error}"


def _taints_in_the_way(
    scheduler: Scheduler, run: RunCommands, hosts: list[GateSettings], nodes: dict[str, NodeState]
) -> dict[str, str]:
    """By host: how the gate's hold keeps the driver off a node, in case the node turns out to have none."""
    held = [each for each in hosts if each.node in nodes and scheduler.our_reason(each, nodes[each.node])]
    if not (held and scheduler.driver_listing):
        return {}
    listing = read_driver_listing(scheduler, run)
    return {each.host: why for each in held if (why := scheduler.keeps_the_driver_off(each, listing))}


def take_turns(
    scheduler: Scheduler, run: RunCommands, candidates: list[Candidate], token: str, check_mode: bool
) -> Turns:
    """A patrol loads only what it has reserved or holds. The others load what the scheduler shows to be idle.

    The playbook validate only reads.
    """
    hosts = chosen = [candidate.settings for candidate in candidates]
    is_a_patrol, only_reads = (candidates[0].turn["purpose"] == purpose for purpose in ("patrol", "validate"))
    deferred: dict[str, str] = {}
    reserved: set[str] = set()
    unread: set[str] = set()
    readings, in_the_way, asleep, until, trouble = {}, {}, [], 0, None
    try:
        nodes = read_nodes(scheduler, run)
        readings = scheduler_readings(scheduler, hosts, nodes)
        in_the_way = _taints_in_the_way(scheduler, run, hosts, nodes)
        if not (check_mode or only_reads) and (lifts := scheduler.lift_the_expired(nodes, time.time())):
            run(lifts)
        # What the nodes alone show must count even if the rest cannot be read.
        deferred = _busy(hosts, scheduler.uses(nodes, "", time.time()))
        uses, _ = read_uses(scheduler, run, nodes)
        deferred = _deferred_by_a_patrol(scheduler, candidates, nodes, uses) if is_a_patrol else _busy(hosts, uses)
        if is_a_patrol:
            asleep = [each.host for each in hosts if each.node in uses.asleep]
        unknown = [each.node for each in hosts if each.node not in nodes]
        # Only names that the scheduler itself listed reach a command.
        free = (each for each in hosts if each.node in nodes and each.host not in deferred)
        chosen = [] if only_reads else [each for each in free if _could_get_a_job(scheduler, each, nodes[each.node])]
        reservation = _reservation(len(hosts), chosen, token)
        until = reservation.until
        if check_mode:
            reserved = {each.host for each in chosen}
        elif chosen:
            lost, reserved, trouble = _reserve(scheduler, run, chosen, reservation)
            deferred |= lost
        if unknown and not (trouble or only_reads):
            trouble = (
                f"The gate will fail for {len(unknown)} of the hosts. {unknown_node_message(scheduler, unknown[0])}"
            )
    except SchedulerUnreadable as error:
        trouble = str(error)
        unread = {each.host for each in chosen if is_a_patrol or not each.allow_busy}.difference(deferred)
    unsure = {each.host for each in chosen}.difference(reserved, deferred) if is_a_patrol else set()

    def turn_of(candidate: Candidate) -> Turn:
        host, turn = candidate.settings.host, candidate.turn.copy()
        if host in in_the_way:
            turn["driver_kept_off"] = in_the_way[host]
        if host in unread:
            return {
                **turn,
                "deferred": f"{scheduler.title} cannot be read, so it may have a job",
                "obstacle": "unreserved",
            }
        if host in unsure and trouble:
            return {**turn, "deferred": "it could not be reserved", "obstacle": "unreserved"}
        why = "another run has reserved it" if host in unsure else deferred.get(host)
        return {**turn, "deferred": why, "reserved_until": until if host in reserved else None}

    return Turns({candidate.settings.host: turn_of(candidate) for candidate in candidates}, readings, asleep, trouble)


def stays_reserved(host: GatedHost, outcome: SchedulerOutcome) -> bool:
    if not (host.turn and host.turn["reserved_until"]):
        return False
    should_be_held = bool(host.decision.hold and outcome.trouble and not outcome.over_limit)
    # Another run is loading a locked node. In Kubernetes our taint has replaced its own, so ours must stay.
    return should_be_held or host.may_be_loaded or host.turn["obstacle"] == "locked"


def end_reservation(
    scheduler: Scheduler, run: RunCommands, hosts: list[GatedHost], outcomes: dict[str, SchedulerOutcome], token: str
) -> str | None:
    """Ends this run's reservation of all nodes that may be opened. Gives what went wrong."""
    kept = {host.settings.node for host in hosts if stays_reserved(host, outcomes[host.settings.host])}
    try:
        nodes = read_nodes(scheduler, run)
        _, listing = read_uses(scheduler, run, nodes)
    except SchedulerUnreadable as error:
        return str(error)
    names = [host.settings.node for host in hosts if host.settings.node in nodes]
    ours = [name for name in names if scheduler.has_reserved(nodes[name], listing, token)]
    if free := [name for name in ours if name not in kept]:
        answers = run(scheduler.unreserve(free, [name for name in ours if name in kept], token))
        return next((str(answer["error"]) for answer in answers if answer["error"]), None)
    return None
