"""Chooses the nodes that a run may load, and keeps jobs off them meanwhile: read, reserve, and read again."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.units import unix_time
from ...module_utils._core.untyped import Json
from ...module_utils._worker.lock import HOLDS_THE_NODE
from .._runs.turn import Purpose
from .demands import MARK
from .reading import RunCommands, Unreadable, read_nodes, read_uses, unknown_node
from .restraint import waits_for_a_person
from .scheduler import Reservation, Scheduler, Uses
from .shares import nodes_in

UNRESERVED = "it could not be reserved"
_RETRY_S = 86400
_JUDGING_A_HOST_S = 2  # The reservation must last until the gate has held what failed.


class Turns(NamedTuple):
    deferred: dict[str, str]  # why, by host. All others are loaded.
    reserved: list[str]  # hosts
    until: int
    asleep: list[str]
    trouble: str | None


def whose_turn(tried: str, loaded: str, every_s: float, now: float) -> tuple[bool, bool]:
    """Whether its turn has come, and whether a load is due. A turn that came to nothing is had again in a day."""
    since_tried, since_loaded = (now - unix_time(at) if at else math.inf for at in (tried, loaded))
    is_due = since_loaded >= every_s
    return is_due and since_tried >= min(every_s, _RETRY_S), is_due


def _waits_for_any_load(scheduler: Scheduler, wanted: Json, state: Json) -> bool:
    """The gate holds it for a fault that has perhaps been mended. One that failed under load waits for its turn."""
    reason = scheduler.our_reason(wanted, state)
    return reason is not None and wanted["release"] and MARK not in reason and not waits_for_a_person(reason)


def _left_by_a_patrol(
    scheduler: Scheduler, hosts: list[Json], nodes: dict[str, Json], uses: Uses, limit: int
) -> Iterator[tuple[str, str]]:
    room = limit - uses.reserved
    for wanted in sorted(hosts, key=lambda wanted: wanted["last_tried"]):
        state = nodes[wanted["node"]]
        if why := uses.spoken_for.get(wanted["node"]):
            yield wanted["host"], why
        elif scheduler.is_closed(wanted, state) and scheduler.our_reason(wanted, state) is None:
            yield wanted["host"], "someone else has closed it"
        elif not (wanted["turn_has_come"] or _waits_for_any_load(scheduler, wanted, state)):
            yield wanted["host"], "it is not its turn"
        elif (room := room - 1) < 0:
            yield wanted["host"], "others have waited longer (gpu_patrol_max_nodes)"


def _deferred(
    scheduler: Scheduler, hosts: list[Json], nodes: dict[str, Json], uses: Uses, purpose: Purpose
) -> dict[str, str]:
    deferred = {wanted["host"]: uses.busy[wanted["node"]] for wanted in hosts if wanted["node"] in uses.busy}
    if purpose == "patrol":
        for wanted in hosts:
            if wanted["node"] not in nodes:
                deferred[wanted["host"]] = f"{scheduler.title} does not know it"
            elif wanted["node"] in uses.asleep:
                deferred[wanted["host"]] = "it is powered down"
        limit = min(nodes_in(wanted["max_nodes"], len(hosts)) for wanted in hosts)
        idle = [wanted for wanted in hosts if wanted["host"] not in deferred]
        deferred.update(_left_by_a_patrol(scheduler, idle, nodes, uses, limit))
    return deferred


def _reservation(hosts: list[Json], chosen: list[Json], token: str) -> Reservation:
    needed_s = (wanted["reserve_for_s"] or wanted["load_s"] + _JUDGING_A_HOST_S * len(hosts) for wanted in chosen)
    seconds = round(max(needed_s, default=0))
    return Reservation(token, seconds, int(time.time()) + seconds)


def _reserve(
    scheduler: Scheduler, run: RunCommands, chosen: list[Json], reservation: Reservation
) -> tuple[dict[str, str], list[str], str | None]:
    """The hosts that a job reached first, those that are now ours, and what went wrong."""
    answers = run(scheduler.reserve([wanted["node"] for wanted in chosen], reservation))
    time.sleep(scheduler.settle_s)
    nodes = read_nodes(scheduler, run)
    uses, listing = read_uses(scheduler, run, nodes)
    lost = {wanted["host"]: uses.busy[wanted["node"]] for wanted in chosen if wanted["node"] in uses.busy}
    known = (wanted for wanted in chosen if wanted["node"] in nodes)
    taken = [wanted for wanted in known if scheduler.has_reserved(nodes[wanted["node"]], listing, reservation.token)]
    ours = [wanted for wanted in taken if wanted["host"] not in lost]
    if given_back := [wanted["node"] for wanted in taken if wanted["host"] in lost]:
        run(scheduler.unreserve(given_back, [wanted["node"] for wanted in ours], reservation.token))
    error = next((answer["error"] for answer in answers if answer["error"]), None)
    return lost, [wanted["host"] for wanted in ours], error and f"{scheduler.title} did not reserve the nodes: {error}"


def take_turns(
    scheduler: Scheduler, run: RunCommands, hosts: list[Json], purpose: Purpose, token: str, check_mode: bool
) -> Turns:
    """A patrol loads only what it has reserved or holds. Onboarding goes on where the scheduler cannot be used."""
    deferred: dict[str, str] = {}
    reserved: list[str] = []
    chosen, asleep, until = hosts, [], 0
    try:
        nodes = read_nodes(scheduler, run)
        if not check_mode and (lifts := scheduler.lift_the_expired(nodes, time.time())):
            run(lifts)
        # What the nodes alone show must count even if the rest cannot be read.
        deferred = _deferred(scheduler, hosts, nodes, scheduler.uses(nodes, "", time.time()), "onboard")
        uses, _ = read_uses(scheduler, run, nodes)
        deferred = _deferred(scheduler, hosts, nodes, uses, purpose)
        asleep = [wanted["host"] for wanted in hosts if purpose == "patrol" and wanted["node"] in uses.asleep]
        unknown = [wanted["node"] for wanted in hosts if wanted["node"] not in nodes]
        trouble = None
        # Only names that the scheduler itself listed reach a command. No job can start on a node that is closed.
        free = (wanted for wanted in hosts if wanted["node"] in nodes and wanted["host"] not in deferred)
        chosen = [wanted for wanted in free if not scheduler.is_closed(wanted, nodes[wanted["node"]])]
        reservation = _reservation(hosts, chosen, token)
        until = reservation.until
        if check_mode:
            reserved = [wanted["host"] for wanted in chosen]
        elif chosen:
            lost, reserved, trouble = _reserve(scheduler, run, chosen, reservation)
            deferred |= lost
        if unknown and not trouble:
            trouble = f"The gate will fail for {len(unknown)} of the hosts. {unknown_node(scheduler, unknown[0])}"
    except Unreadable as error:
        trouble = str(error)
    if purpose == "patrol":
        unsure = {wanted["host"] for wanted in chosen}.difference(reserved)
        deferred = dict.fromkeys(unsure, UNRESERVED if trouble else "another run has reserved it") | deferred
    return Turns(deferred, reserved, until, asleep, trouble)


def give_back(scheduler: Scheduler, run: RunCommands, hosts: list[Json], token: str, but_for: list[str]) -> str | None:
    """Ends this run's reservation. `but_for` are nodes that should be held and are not. Gives what went wrong."""
    # Another run is loading these. In Kubernetes our taint has replaced its own, so ours must stay.
    locked = (wanted for wanted in hosts if HOLDS_THE_NODE in ((wanted["turn"] or {}).get("deferred") or ""))
    but_for = [*but_for, *(wanted["node"] for wanted in locked)]
    with contextlib.suppress(Unreadable):  # The gate has met the same, and said so.
        nodes = read_nodes(scheduler, run)
        _, listing = read_uses(scheduler, run, nodes)
        names = [wanted["node"] for wanted in hosts if wanted["turn"] and wanted["turn"]["reserved_until"]]
        ours = [name for name in names if name in nodes and scheduler.has_reserved(nodes[name], listing, token)]
        if free := [name for name in ours if name not in but_for]:
            answers = run(scheduler.unreserve(free, [name for name in ours if name in but_for], token))
            return next((str(answer["error"]) for answer in answers if answer["error"]), None)
    return None
