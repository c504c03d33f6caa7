"""From meetings to what each node is told, and when."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from ...module_utils._collectives.options import size_that_fits
from ...module_utils._core.units import GIB
from ...module_utils._probes.internode.agenda import Phase, Seat
from .entrant import Entrant
from .meeting import Bout, Meeting, bouts_of

_GROUP_SIZE, _LARGEST_BYTES = 8, 8 * GIB  # Many ranks need a larger array to reach their plateau.
_GROUP_PATIENCE = 4  # They also take longer to connect.
_START_S = 5.0


def waves_of(meetings: Sequence[Meeting], batch_size: int) -> list[list[Meeting]]:
    """Each wave is one job on each of its nodes, and has at most `batch_size` of them. 0 is no limit."""
    if not batch_size:
        return [list(meetings)] if meetings else []
    waves: list[tuple[set[str], list[Meeting]]] = []
    for meeting in meetings:
        if not waves or len(waves[-1][0].union(meeting["hosts"])) > batch_size:
            waves.append((set(), []))
        waves[-1][0].update(meeting["hosts"])
        waves[-1][1].append(meeting)
    return [wave for _hosts, wave in waves]


def _gpus(entrant: Entrant, bout: Bout, members: Sequence[Entrant]) -> list[str]:
    if bout.rail is not None:
        return [entrant.rails[bout.rail]["gpu"]]
    return entrant.roll_call["gpus"][: min(len(each.roll_call["gpus"]) for each in members)]


def _at_once(bouts: list[Bout], members: Sequence[Entrant]) -> list[list[Bout]]:
    """Rails run at the same time unless they share a GPU or a card, or the listener has too few ports."""
    *alone, together = bouts
    first, last = members[0].parameters["ports"]
    phases: list[tuple[set[tuple[str, str]], list[Bout]]] = []
    for bout in alone:
        rails = [(each.name, each.rails[bout.rails[0]]) for each in members]
        needs = {
            (name, part) for name, rail in rails for part in (rail["gpu"], rail["slot"].rpartition(".")[0] + "card")
        }
        free = next((phase for phase in phases if not phase[0] & needs and len(phase[1]) <= last - first), None)
        if free is None:
            phases.append(free := (set(), []))
        free[0].update(needs)
        free[1].append(bout)
    return [*(phase for _needs, phase in phases), [together]]


def _seats(bout: Bout, place: int, members: Sequence[Entrant], is_group: bool, secret: str) -> dict[str, Seat]:
    host = members[bout.listener]
    in_order, count = [host, *(each for each in members if each is not host)], len(_gpus(host, bout, members))
    token = hashlib.sha256(f"{secret} {bout.trial}".encode()).hexdigest()
    where = host.roll_call["address"], host.parameters["ports"][0] + place
    return {
        each.name: {
            "trial": bout.trial,
            "kind": "group" if is_group else "together" if bout.rail is None else "rail",
            "gpus": each.roll_call["gpus"][:count] if bout.rail is None else _gpus(each, bout, members),
            "ports": [each.rails[number]["port"] for number in bout.rails],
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


def agendas_of(wave: Sequence[Meeting], entrants: Mapping[str, Entrant], secret: str) -> dict[str, list[Phase]]:
    """By host. All take their meetings in the wave's order, so none waits for a node that waits for it.

    `by_s` counts from when all jobs have begun. It leaves each node the time to sit out a hang in an earlier meeting.
    """
    agendas: dict[str, list[Phase]] = {}
    free_by_s: dict[str, float] = {}
    for meeting in wave:
        members, is_group = [entrants[name] for name in meeting["hosts"]], bool(meeting["label"])
        size = min(each.parameters["size_bytes"] for each in members)
        step_s = max(each.parameters["step_timeout_s"] for each in members)
        by_s = max(free_by_s.get(each.name, _START_S + step_s) for each in members)
        if is_group:
            size, step_s = min(_GROUP_SIZE * size, _LARGEST_BYTES), _GROUP_PATIENCE * step_s
        size = size_that_fits(size, [each.roll_call["memory_bytes"] for each in members])
        phases = _at_once(bouts_of(meeting, entrants), members)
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
        free_by_s |= dict.fromkeys(meeting["hosts"], by_s + len(phases) * _START_S + step_s)
    return agendas
