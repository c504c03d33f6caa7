"""From meetings to what each node is told, and when."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from ....module_utils._collectives.options import size_that_fits
from ....module_utils._core.address import card_of
from ....module_utils._core.units import GIB
from ....module_utils._probes.internode.schedule import RankAssignment, SchedulePhase, TrialKind
from .network_test import NetworkPairing, PlannedTrial, RoundsNode, bouts_of, crossings_of, forces_sockets

_GROUP_SIZE, _LARGEST_BYTES = 8, 8 * GIB  # Many ranks need a larger array to reach their plateau.
_GROUP_PATIENCE = 4  # They also take longer to connect.
_START_S = 5.0


def waves_of(meetings: Sequence[NetworkPairing], batch_size: int) -> list[list[NetworkPairing]]:
    """Each wave is one job on each of its nodes, and has at most `batch_size` of them. 0 is no limit."""
    if not batch_size:
        return [list(meetings)] if meetings else []
    waves: list[tuple[set[str], list[NetworkPairing]]] = []
    for meeting in meetings:
        if not waves or len(waves[-1][0].union(meeting["hosts"])) > batch_size:
            waves.append((set(), []))
        waves[-1][0].update(meeting["hosts"])
        waves[-1][1].append(meeting)
    return [wave for _hosts, wave in waves]


def _at_once(bouts: list[PlannedTrial], members: Sequence[RoundsNode]) -> list[list[PlannedTrial]]:
    """Single rails run at the same time unless they share a GPU or a card, or the listener has too few ports."""
    first, last = members[0].parameters["ports"]
    phases: list[tuple[set[tuple[str, str]], list[PlannedTrial]]] = []
    for bout in bouts:
        rails = [(each.name, each.rails[bout.rails_of(place)[0]]) for place, each in enumerate(members)]
        needs = {(name, part) for name, rail in rails for part in (rail["gpu"], card_of(rail["slot"]))}
        free = next((phase for phase in phases if not phase[0] & needs and len(phase[1]) <= last - first), None)
        if free is None:
            phases.append(free := (set(), []))
        free[0].update(needs)
        free[1].append(bout)
    return [phase for _needs, phase in phases]


def _kind(bout: PlannedTrial, is_group: bool) -> TrialKind:
    if bout.rail is None:
        return "group" if is_group else "together"
    return "rail" if bout.crosses_to is None else "crossing"


def _seats(
    bout: PlannedTrial, place: int, members: Sequence[RoundsNode], is_group: bool, secret: str
) -> dict[str, RankAssignment]:
    host = members[bout.listener]
    in_order = [host, *(each for each in members if each is not host)]
    count = min(len(each.roll_call["gpus"]) for each in members) if bout.rail is None else 1
    rails = {each.name: [each.rails[number] for number in bout.rails_of(at)] for at, each in enumerate(members)}
    token, force_sockets = hashlib.sha256(f"{secret} {bout.trial}".encode()).hexdigest(), forces_sockets(bout, members)
    where = host.roll_call["address"], host.parameters["ports"][0] + place
    return {
        each.name: {
            "trial": bout.trial,
            "kind": _kind(bout, is_group),
            "gpus": each.roll_call["gpus"][:count] if bout.rail is None else [rails[each.name][0]["gpu"]],
            "ports": [rail["port"] for rail in rails[each.name]],
            "force_sockets": force_sockets,
            "first_rank": seat * count,
            "ranks": len(members) * count,
            "seed": int(token[32:42], 16),
            "venue": {
                "address": where[0],
                "port": where[1],
                "token": token[:32],
                "guests": len(members) - 1,
                "seat": seat,
            },
        }
        for seat, each in enumerate(in_order)
    }


def agendas_of(
    wave: Sequence[NetworkPairing], entrants: Mapping[str, RoundsNode], secret: str
) -> dict[str, list[SchedulePhase]]:
    """By host. All take their meetings in the wave's order, so none waits for a node that waits for it.

    `by_s` counts from when all jobs have begun. It leaves each node the time to sit out a hang in an earlier meeting.
    """
    agendas: dict[str, list[SchedulePhase]] = {}
    free_by_s: dict[str, float] = {}
    for meeting in wave:
        members, is_group = [entrants[name] for name in meeting["hosts"]], bool(meeting["label"])
        size = min(each.parameters["size_bytes"] for each in members)
        step_s = max(each.parameters["step_timeout_s"] for each in members)
        by_s = max(free_by_s.get(each.name, _START_S + step_s) for each in members)
        if is_group:
            size, step_s = min(_GROUP_SIZE * size, _LARGEST_BYTES), _GROUP_PATIENCE * step_s
        size = size_that_fits(size, [each.roll_call["memory_bytes"] for each in members])
        *alone, together = bouts_of(meeting, entrants)
        crossings = _at_once(crossings_of(meeting, entrants), members)
        phases = [*_at_once(alone, members), [together], *crossings]
        for number, bouts in enumerate(phases):
            seats = [_seats(bout, place, members, is_group, secret) for place, bout in enumerate(bouts)]
            for each in members:
                agendas.setdefault(each.name, []).append(
                    {
                        "meeting": meeting["id"],
                        "seats": [by_host[each.name] for by_host in seats],
                        "by_s": 0 if number else by_s,  # Once they have met, they go on together.
                        "size_bytes": size,
                        "repeats": members[0].parameters["repeats"],
                        "step_timeout_s": step_s,
                    }
                )
        hangs = max(len(crossings), 1)  # One rail's hang ends a meeting, but the crossings may all hang.
        free_by_s |= dict.fromkeys(meeting["hosts"], by_s + len(phases) * _START_S + hangs * step_s)
    return agendas
