"""Turns a batch of pairings into each node's schedule: which trials it runs, with which ranks, and when."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....module_utils._collectives.options import size_that_fits
from ....module_utils._core.address import card_of
from ....module_utils._core.units import GIB
from ....module_utils._probes.internode.schedule import RankAssignment, SchedulePhase, TrialKind
from .network_test import NetworkPairing, PlannedTrial, RoundsNode, planned_crossings, planned_trials

# A group of many nodes needs a larger array than a pair does to reach its full rate, and more time to connect.
_GROUP_SIZE_FACTOR, _GROUP_TIMEOUT_FACTOR = 8, 4
_LARGEST_BYTES = 8 * GIB
_PHASE_START_S = 5.0


class _Phase(NamedTuple):
    trials: list[PlannedTrial]
    busy: set[tuple[str, str]]  # (host, PCI address) of the GPUs and network cards that the trials use


def _in_phases(trials: list[PlannedTrial], members: Sequence[RoundsNode]) -> list[list[PlannedTrial]]:
    """Pack one-rail trials into phases, whose trials run at the same time.

    Trials in one phase share no GPU and no network card, and each needs a TCP port of its own.
    """
    first_port, last_port = members[0].parameters["ports"]
    tcp_ports = last_port - first_port + 1
    phases: list[_Phase] = []
    for trial in trials:
        needed = set()
        for index, node in enumerate(members):
            rail = node.rails[trial.rails_of(index)[0]]
            needed |= {(node.name, rail["gpu"]), (node.name, card_of(rail["slot"]))}
        phase = next((open_ for open_ in phases if len(open_.trials) < tcp_ports and not open_.busy & needed), None)
        if phase is None:
            phase = _Phase([], set())
            phases.append(phase)
        phase.trials.append(trial)
        phase.busy.update(needed)
    return [phase.trials for phase in phases]


def _kind(trial: PlannedTrial, is_group: bool) -> TrialKind:
    if trial.over_nvlink:
        return "domain" if is_group else "trays"
    if trial.rail is None:
        return "group" if is_group else "together"
    return "rail" if trial.crosses_to is None else "crossing"


def _rank_assignments(
    trial: PlannedTrial, index_in_phase: int, members: Sequence[RoundsNode], is_group: bool, secret: str
) -> dict[str, RankAssignment]:
    """Return each node's NCCL ranks in one trial, by host name. The node that listens for the others has the first."""
    listener = members[trial.listener]
    rank_order = [listener, *(node for node in members if node is not listener)]
    ranks_per_node = min(node.gpu_count for node in members) if trial.rail is None else 1
    rails = {node.name: [node.rails[number] for number in trial.rails_of(index)] for index, node in enumerate(members)}
    digest = hashlib.sha256(f"{secret} {trial.id}".encode()).hexdigest()
    # With no rail in common, force sockets. Otherwise NCCL would choose RDMA on a node that has RDMA ports, and sockets
    # on a node that has none.
    force_sockets = not trial.rails and any(node.rails or node.discovery["ports_left_out"] for node in members)
    return {
        node.name: {
            "trial": trial.id,
            "kind": _kind(trial, is_group),
            "gpus": node.discovery["gpus"][:ranks_per_node] if trial.rail is None else [rails[node.name][0]["gpu"]],
            "ports": [rail["port"] for rail in rails[node.name]],
            "force_sockets": force_sockets,
            "first_rank": node_index * ranks_per_node,
            "ranks": len(members) * ranks_per_node,
            "seed": int(digest[32:42], 16),
            "rendezvous": {
                "address": listener.discovery["address"],
                "port": listener.parameters["ports"][0] + index_in_phase,
                "token": digest[:32],
                "clients": len(members) - 1,
                "node_index": node_index,
            },
        }
        for node_index, node in enumerate(rank_order)
    }


def schedules_by_host(
    batch: Sequence[NetworkPairing], nodes: Mapping[str, RoundsNode], secret: str
) -> dict[str, list[SchedulePhase]]:
    """Return each host's phases. All hosts run their pairings in the batch's order, so that none can deadlock.

    A node waits for its partner long enough to allow for that partner hanging in each of its earlier pairings.
    """
    schedules: dict[str, list[SchedulePhase]] = {}
    free_by_s: dict[str, float] = {}  # by host: when its pairings so far will have ended, at the latest
    for pairing in batch:
        members, is_group = [nodes[name] for name in pairing["hosts"]], bool(pairing["group_label"])
        size_bytes = min(node.parameters["size_bytes"] for node in members)
        step_s = max(node.parameters["step_timeout_s"] for node in members)
        start_by_s = max(free_by_s.get(node.name, _PHASE_START_S + step_s) for node in members)
        if is_group:
            size_bytes, step_s = min(_GROUP_SIZE_FACTOR * size_bytes, _LARGEST_BYTES), _GROUP_TIMEOUT_FACTOR * step_s
        size_bytes = size_that_fits(size_bytes, [node.discovery["memory_bytes"] for node in members])
        *single_rails, all_rails = planned_trials(pairing, nodes)
        crossing_phases = _in_phases(planned_crossings(pairing, nodes), members)
        phases = [*_in_phases(single_rails, members), [all_rails], *crossing_phases]
        for number, trials in enumerate(phases):
            by_trial = [
                _rank_assignments(trial, index, members, is_group, secret) for index, trial in enumerate(trials)
            ]
            for node in members:
                phase: SchedulePhase = {
                    "pairing": pairing["id"],
                    "assignments": [by_host[node.name] for by_host in by_trial],
                    "wait_until_s": start_by_s if number == 0 else 0,  # Only the first phase waits for a late partner.
                    "size_bytes": size_bytes,
                    "repeats": members[0].parameters["repeats"],
                    "step_timeout_s": step_s,
                }
                schedules.setdefault(node.name, []).append(phase)
        # Allow for one timeout, since after a hang on a rail the pair skips its later trials of that rail. Crossings
        # (trials from one rail to another) go on after one of them hangs, so each phase of them may time out.
        most_hangs = max(len(crossing_phases), 1)
        free_by_s |= dict.fromkeys(pairing["hosts"], start_by_s + len(phases) * _PHASE_START_S + most_hangs * step_s)
    return schedules
