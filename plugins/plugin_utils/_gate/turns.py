"""Chooses the nodes that a run may load, and reserves them so that no job starts during the load.

The scheduler is read, the idle nodes are reserved, and the scheduler is read again in case a job has just started. Each
host gets a `Turn`, which says whether it may be loaded and if not, why.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.units import unix_time
from .._runs.run import Purpose, Turn
from .decision import GatedHost, SchedulerReading
from .demands import demands_a_load
from .prior import Prior
from .reconcile import SchedulerOutcome
from .scheduler import (
    NodeState,
    NodeUsage,
    Reservation,
    RunCommands,
    Scheduler,
    SchedulerUnreadable,
    read_driver_listing,
    read_nodes,
    read_usage,
    unknown_node_message,
)
from .settings import GateSettings, node_count

_RETRY_S = 86400  # A patrol waits this long before it tries again to load a node that it could not load.
# A reservation lasts this much longer for each host, to cover judging the hosts and holding those that failed.
_JUDGING_A_HOST_S = 2


class Candidate(NamedTuple):
    """A host that the run would like to load."""

    settings: GateSettings
    turn: Turn  # whether the host may be loaded, as far as is known before the scheduler is asked
    last_tried: str = ""  # when a run last tried to load the host; set only in a patrol
    turn_has_come: bool = True  # False if a patrol need not load the host yet
    is_newly_upgraded: bool = False  # Its versions have changed, and no run has tried to load it since.
    needs_service: bool = False  # The playbook repair has handed the host over, so one pass would prove little.
    needs_a_turn: bool = True  # False if the run treats the host the same whether or not it has a job


class Turns(NamedTuple):
    by_host: dict[str, Turn]
    readings: dict[str, SchedulerReading]  # keyed by the host's name
    asleep: list[str]  # the hosts that are powered down, which a patrol leaves out
    trouble: str | None


def initial_turn(purpose: Purpose, deferred: str | None = None, last_load: str = "", is_due: bool = False) -> Turn:
    """Return a host's `Turn` (whether this run may load it) as it is before the scheduler has been asked."""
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
        each.host: SchedulerReading(
            scheduler.our_reason(each, nodes[each.node]), scheduler.is_closed(each, nodes[each.node])
        )
        for each in hosts
        if each.node in nodes
    }


def patrol_timing(tried: str, loaded: str, every_s: float, now: float) -> tuple[bool, bool]:
    """Return whether a patrol should load the host now, and whether a load is due.

    The two differ after a try that loaded nothing: the load is still due, but the next try waits for up to a day.
    """
    since_tried, since_loaded = (now - unix_time(at) if at else math.inf for at in (tried, loaded))
    is_due = since_loaded >= every_s
    return is_due and since_tried >= min(every_s, _RETRY_S), is_due


def patrol_candidate(settings: GateSettings, prior: Prior, deferred: str, now: float) -> Candidate:
    """Return a host as a patrol's candidate. It counts as `deferred` until its scheduler has shown it idle."""
    turn_has_come, is_due = patrol_timing(prior.tried, prior.loaded, settings.every_s, now)
    turn = initial_turn("patrol", deferred, prior.loaded, is_due)
    if prior.to_retest:
        turn["to_retest"] = list(prior.to_retest)
    if prior.upgrade:
        # After one try the host queues like a node that was never loaded, so that it cannot keep the others waiting.
        turn["upgrade"] = prior.upgrade
        turn_has_come = prior.upgrade_is_untried or patrol_timing(prior.tried, "", settings.every_s, now)[0]
    turn_has_come = turn_has_come or bool(prior.to_retest)
    return Candidate(settings, turn, prior.tried, turn_has_come, prior.upgrade_is_untried, prior.needs_service)


def _place_in_queue(candidate: Candidate) -> tuple[bool, bool, str]:
    """First come the nodes that await a retest, then the newly upgraded, and then those that have waited longest."""
    return "to_retest" not in candidate.turn, not candidate.is_newly_upgraded, candidate.last_tried


def _is_loaded_out_of_turn(scheduler: Scheduler, settings: GateSettings, state: NodeState) -> bool:
    """Return whether the gate holds the node for a passive probe's fault, which may have been repaired.

    A patrol loads such a node before its turn has come, to release it soon. A node that failed under load must wait for
    its turn.
    """
    reason = scheduler.our_reason(settings, state)
    return reason is not None and settings.release and not (demands_a_load(reason) or reason.until_reviewed)


def _could_get_a_job(scheduler: Scheduler, settings: GateSettings, state: NodeState) -> bool:
    """Return whether the node is open to jobs, or our Slurm health check may resume it at any time."""
    reason = scheduler.our_reason(settings, state)
    return not scheduler.is_closed(settings, state) or bool(reason and reason.resumes_by_itself)


def _idle_but_deferred(
    scheduler: Scheduler, candidates: list[Candidate], nodes: dict[str, NodeState], usage: NodeUsage, limit: int
) -> Iterator[tuple[str, str]]:
    """Yield each idle host that a patrol does not load, with the cause. It loads at most `limit` nodes."""
    room = limit - usage.reserved
    for candidate in sorted(candidates, key=_place_in_queue):
        settings = candidate.settings
        state = nodes[settings.node]
        if why := usage.set_aside.get(settings.node):
            yield settings.host, why
        elif scheduler.is_closed(settings, state) and scheduler.our_reason(settings, state) is None:
            yield settings.host, "someone else has closed it"
        elif candidate.needs_service and scheduler.our_reason(settings, state):
            yield settings.host, "it awaits service; run onboard after that"
        elif not (candidate.turn_has_come or _is_loaded_out_of_turn(scheduler, settings, state)):
            yield settings.host, "it is not its turn"
        elif room <= 0:
            yield settings.host, "others have waited longer (gpu_patrol_max_nodes)"
        else:
            room -= 1


def _busy_hosts(hosts: list[GateSettings], usage: NodeUsage) -> dict[str, str]:
    """Return the hosts that have a job, each with a phrase that says so."""
    return {each.host: usage.busy[each.node] for each in hosts if each.node in usage.busy}


def _deferred_by_a_patrol(
    scheduler: Scheduler, candidates: list[Candidate], nodes: dict[str, NodeState], usage: NodeUsage
) -> dict[str, str]:
    """Return every host that a patrol does not load, with the cause."""
    hosts = [candidate.settings for candidate in candidates]
    deferred = _busy_hosts(hosts, usage)
    for each in hosts:
        if each.node not in nodes:
            deferred[each.host] = f"{scheduler.title} does not know it"
        elif each.node in usage.asleep:
            deferred[each.host] = "it is powered down"
    limit = min(node_count(each.max_nodes, len(hosts)) for each in hosts)
    idle = [candidate for candidate in candidates if candidate.settings.host not in deferred]
    return deferred | dict(_idle_but_deferred(scheduler, idle, nodes, usage, limit))


def reservation_for(host_count: int, chosen: list[GateSettings], token: str) -> Reservation:
    needed_s = (each.reserve_for_s or each.load_s + _JUDGING_A_HOST_S * host_count for each in chosen)
    seconds = round(max(needed_s, default=0))
    return Reservation(token, seconds, int(time.time()) + seconds)


def reserve_idle_nodes(
    scheduler: Scheduler, run: RunCommands, chosen: list[GateSettings], reservation: Reservation
) -> tuple[dict[str, str], set[str], str | None]:
    """Reserve the nodes. Return the hosts that got a user's job meanwhile, the hosts now reserved, and any error."""
    answers = run(scheduler.reserve([each.node for each in chosen], reservation))
    time.sleep(scheduler.settle_s)
    nodes = read_nodes(scheduler, run)
    usage, listing = read_usage(scheduler, run, nodes)
    lost = _busy_hosts(chosen, usage)
    known = (each for each in chosen if each.node in nodes)
    taken = [each for each in known if scheduler.has_reserved(nodes[each.node], listing, reservation.token)]
    ours = [each for each in taken if each.host not in lost]
    if given_back := [each.node for each in taken if each.host in lost]:
        run(scheduler.unreserve(given_back, [each.node for each in ours], reservation.token))
    error = next((answer["error"] for answer in answers if answer["error"]), None)
    trouble = f"{scheduler.title} did not reserve the nodes: {error}" if error else None
    return lost, {each.host for each in ours}, trouble


def _taints_in_the_way(
    scheduler: Scheduler, run: RunCommands, hosts: list[GateSettings], nodes: dict[str, NodeState]
) -> dict[str, str]:
    """Return, by host, a message if the gate's taint keeps the pods that install the driver off the host.

    The finding driver.not_loaded quotes the message if the host turns out to have no driver.
    """
    held = [each for each in hosts if each.node in nodes and scheduler.our_reason(each, nodes[each.node])]
    if not (held and scheduler.driver_listing):
        return {}
    listing = read_driver_listing(scheduler, run)
    return {each.host: why for each in held if (why := scheduler.keeps_the_driver_off(each, listing))}


def take_turns(
    scheduler: Scheduler, run: RunCommands, candidates: list[Candidate], token: str, check_mode: bool
) -> Turns:
    """Decide which of one scheduler's hosts this run may load, and reserve them.

    A patrol loads only the nodes that it has reserved or that the gate holds. `onboard` loads every idle node, even if
    the reservation fails. `validate` loads every idle node, and reserves nothing.
    """
    hosts = chosen = [candidate.settings for candidate in candidates]
    is_a_patrol = candidates[0].turn["purpose"] == "patrol"
    only_reads = candidates[0].turn["purpose"] == "validate"
    deferred: dict[str, str] = {}
    reserved: set[str] = set()
    unread: set[str] = set()  # the hosts that may have a job, as the scheduler could not be read
    readings: dict[str, SchedulerReading] = {}
    in_the_way: dict[str, str] = {}
    asleep: list[str] = []
    until, trouble = 0, None
    try:
        nodes = read_nodes(scheduler, run)
        readings = scheduler_readings(scheduler, hosts, nodes)
        in_the_way = _taints_in_the_way(scheduler, run, hosts, nodes)
        if not (check_mode or only_reads) and (lifts := scheduler.lift_the_expired(nodes, time.time())):
            run(lifts)
        # Note the busy nodes that the first listing shows, in case the next read of the scheduler fails.
        deferred = _busy_hosts(hosts, scheduler.usage(nodes, "", time.time()))
        usage, _ = read_usage(scheduler, run, nodes)
        if is_a_patrol:
            deferred = _deferred_by_a_patrol(scheduler, candidates, nodes, usage)
            asleep = [each.host for each in hosts if each.node in usage.asleep]
        else:
            deferred = _busy_hosts(hosts, usage)
        unknown = [each.node for each in hosts if each.node not in nodes]
        # Reserve only nodes that the scheduler has listed. To scontrol, a name such as "ALL" means every node.
        free = (each for each in hosts if each.node in nodes and each.host not in deferred)
        chosen = [] if only_reads else [each for each in free if _could_get_a_job(scheduler, each, nodes[each.node])]
        reservation = reservation_for(len(hosts), chosen, token)
        until = reservation.until
        if check_mode:
            reserved = {each.host for each in chosen}
        elif chosen:
            lost, reserved, trouble = reserve_idle_nodes(scheduler, run, chosen, reservation)
            deferred |= lost
        if unknown and not (trouble or only_reads):
            trouble = (
                f"The gate will fail for {len(unknown)} of the hosts. {unknown_node_message(scheduler, unknown[0])}"
            )
    except SchedulerUnreadable as error:
        trouble = str(error)
        unread = {each.host for each in chosen if is_a_patrol or not each.allow_busy}.difference(deferred)
    not_reserved = {each.host for each in chosen}.difference(reserved, deferred) if is_a_patrol else set()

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
        if host in not_reserved and trouble:
            return {**turn, "deferred": "it could not be reserved", "obstacle": "unreserved"}
        why = "another run has reserved it" if host in not_reserved else deferred.get(host)
        return {**turn, "deferred": why, "reserved_until": until if host in reserved else None}

    return Turns({candidate.settings.host: turn_of(candidate) for candidate in candidates}, readings, asleep, trouble)


def stays_reserved(host: GatedHost, outcome: SchedulerOutcome) -> bool:
    """Return whether the node must stay reserved after the run: holding it failed, or a load may still be running."""
    if not (host.turn and host.turn["reserved_until"]):
        return False
    should_be_held = bool(host.decision.hold and outcome.trouble and not outcome.over_limit)
    # "locked" means that another run is loading the node. In Kubernetes, this run's reservation taint has overwritten
    # the other run's, so removing it would let jobs onto the node.
    return should_be_held or host.may_be_loaded or host.turn["obstacle"] == "locked"


def end_reservation(
    scheduler: Scheduler, run: RunCommands, hosts: list[GatedHost], outcomes: dict[str, SchedulerOutcome], token: str
) -> str | None:
    """End this run's reservation, except for the nodes that must stay reserved. Return an error message or None."""
    kept = {host.settings.node for host in hosts if stays_reserved(host, outcomes[host.settings.host])}
    try:
        nodes = read_nodes(scheduler, run)
        _, listing = read_usage(scheduler, run, nodes)
    except SchedulerUnreadable as error:
        return str(error)
    names = [host.settings.node for host in hosts if host.settings.node in nodes]
    ours = [name for name in names if scheduler.has_reserved(nodes[name], listing, token)]
    if free := [name for name in ours if name not in kept]:
        answers = run(scheduler.unreserve(free, [name for name in ours if name in kept], token))
        return next((str(answer["error"]) for answer in answers if answer["error"]), None)
    return None
