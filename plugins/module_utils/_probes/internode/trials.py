"""Runs this node's share of the NCCL tests between nodes.

A *pairing* is a set of nodes that are tested together, and a *trial* is one NCCL run among them. A *phase* is the
trials of one pairing that run at the same time.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from ..._collectives.definitions import PORT_COLLECTIVES, Trouble
from ..._collectives.teams import Team, TeamResult, TeamRunner
from ..._core.probe_context import ProbeContext
from ..._core.problem import CANCELLED, Problem, SavedProblem
from ..._hardware.interfaces import ipv4_addresses
from ..._hardware.nccl.log import is_a_network, path_between_nodes
from ..._hardware.nccl.settings import ONLY_THE_NETWORK, settings_for_ports
from ..._hardware.rdma.counters import PortLoad, PortWatch
from ..._hardware.rdma.ports import RdmaPort, rdma_ports
from .record import InternodeParameters
from .schedule import OVER_NVLINK, RankAssignment, SchedulePhase, ScheduleResults, TrialResult

RANK_START_UP_S = 60.0
# A phase has four steps, each with its own step_timeout: meeting the other nodes, connecting, and two collectives.
STEPS_PER_PHASE = 4
# The share of the line rate between a node's GPUs that NCCL's ring algorithm reaches on healthy hardware.
_RING_SHARE = {"nvswitch": 0.75, "nvlink": 0.75, "pcie": 0.125}


def _network_settings(assignment: RankAssignment, ports: list[RdmaPort], site: Mapping[str, str]) -> dict[str, str]:
    if ports:
        return settings_for_ports(ports)
    if assignment["force_sockets"]:
        return {"NCCL_NET": "Socket"}
    # The trial has no RDMA port. Use the network that the site set in NCCL_NET, or else keep NCCL off any RDMA port.
    return {} if site.get("NCCL_NET") else {"NCCL_IB_DISABLE": "1"}


def _trial_settings(assignment: RankAssignment, ports: list[RdmaPort], site: Mapping[str, str]) -> dict[str, str]:
    if assignment["kind"] in OVER_NVLINK:
        # NCCL chooses NVLink itself, as it would for a job. It gets only sockets to fall back to, so that a bad RDMA
        # port cannot spoil the trial. A pair's rate is compared with its links', which takes the ring algorithm.
        return {"NCCL_NET": "Socket", **({"NCCL_ALGO": "Ring"} if assignment["kind"] == "trays" else {})}
    # Turn multi-node NVLink off. Where it exists, as in a GB200 rack, NCCL would use it and bypass the network.
    settings = {"NCCL_MNNVL_ENABLE": "0", **_network_settings(assignment, ports, site)}
    if assignment["kind"] in ("rail", "crossing"):
        return settings | ONLY_THE_NETWORK
    # All ports at once. NCCL's bus bandwidth equals the network's rate only with the ring algorithm.
    if assignment["kind"] == "together":
        return settings | {"NCCL_ALGO": "Ring", "NCCL_CROSS_NIC": "0"}
    # For a large group of nodes NCCL chooses the algorithm, as a ring is slow to start. By default each card talks only
    # to the same card of the other nodes (its rail), because the fabric may have no route between rails.
    return settings | {"NCCL_CROSS_NIC": site.get("NCCL_CROSS_NIC", "0")}


def _trial_result(runner: TeamRunner, result: TeamResult, loads: dict[str, PortLoad]) -> TrialResult:
    gpus = result.team.gpus
    route = runner.weakest_route(gpus) if len(gpus) > 1 else None
    return {
        "gbs": result.mean("all_reduce", "gbs"),
        "latency_us": result.mean("all_reduce", "latency_us"),
        "wrong_elements": result.wrong_elements,
        "self_check": result.self_check,
        "transport": result.logs[0].network,
        "gpu_direct": result.gpu_direct,
        "met": result.met,
        "connected": result.connected,
        "trouble": result.trouble,
        "shared": runner.any_is_shared(gpus),
        "over_nvswitches": bool(route and route.medium == "nvswitch"),
        "in_node_gbs": route.line_rate_gbs * _RING_SHARE[route.medium] if route and route.line_rate_gbs else None,
        "sent_bytes": result.reports[0].get("sent_bytes", 0),
        "loads": loads,
    }


def with_the_path_taken(result: TrialResult, transport: str | None) -> TrialResult:
    """Return the result of a trial over NVLink. It has failed if its data went over the network."""
    if not is_a_network(transport):
        return {**result, "transport": transport}
    trouble: Trouble = {"kind": "error", "message": "NCCL fell back to the network."}
    return {**result, "transport": transport, "gbs": None, "latency_us": None, "trouble": trouble}


def _interface_settings(address: str | None, site: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that makes NCCL's TCP connections use the interface with this address.

    The other nodes are known to reach this node at `address`. The site's own NCCL_SOCKET_IFNAME takes precedence.
    """
    interfaces = [name for name, interface_address in ipv4_addresses().items() if interface_address == address]
    if not interfaces or "NCCL_SOCKET_IFNAME" in site:
        return {}
    return {"NCCL_SOCKET_IFNAME": f"={interfaces[0]}"}


class _PhaseRunner:
    def __init__(self, context: ProbeContext[InternodeParameters], site: Mapping[str, str]) -> None:
        self.teams = TeamRunner(context)
        self._context, self._site, self._started = context, site, time.monotonic()
        self._ports = {port.id: port for port in rdma_ports(context.settings.host_root)}
        self._interface = _interface_settings(context.parameters["address"], site)

    def _team(self, assignment: RankAssignment, wait_s: float) -> Team:
        usable = {gpu["pci_address"]: gpu for gpu in self.teams.usable_gpus}
        for part in (*assignment["gpus"], *assignment["ports"]):
            if part not in usable and part not in self._ports:
                raise Problem(CANCELLED, f"{part} was there when the rounds began, and no longer answers.")
        gpus = [usable[address] for address in assignment["gpus"]]
        ports = [self._ports[port_id] for port_id in assignment["ports"]]
        settings = self._interface | _trial_settings(assignment, ports, self._site)
        collectives = PORT_COLLECTIVES[:1] if assignment["kind"] == "group" else PORT_COLLECTIVES
        return Team(gpus, collectives, settings, multi_node=assignment, wait_s=wait_s)

    def run(self, phase: SchedulePhase) -> dict[str, TrialResult]:
        """Run a phase's trials at the same time, and return their results by trial id."""
        context, step_s, assignments = self._context, phase["step_timeout_s"], phase["assignments"]
        # Even if this node is behind schedule, wait at least one step_timeout for the others: they may be late too.
        wait_s = max(self._started + phase["wait_until_s"] - time.monotonic(), step_s)
        parameters: InternodeParameters = {
            **context.parameters,
            "size_bytes": phase["size_bytes"],
            "repeats": phase["repeats"],
            "step_timeout_s": step_s,
        }
        settings = replace(context.settings, timeout_s=RANK_START_UP_S + wait_s + STEPS_PER_PHASE * step_s)
        self.teams.context = replace(context, settings=settings, parameters=parameters)
        teams = [self._team(assignment, wait_s) for assignment in assignments]
        watch = PortWatch([self._ports[port] for assignment in assignments for port in assignment["ports"]])
        results = self.teams.run(teams)
        loads = watch.result()
        by_trial = {}
        for assignment, result in zip(assignments, results):
            trial = _trial_result(self.teams, result, {port: loads[port] for port in assignment["ports"]})
            if assignment["kind"] in OVER_NVLINK:
                own_ranks = range(assignment["first_rank"], assignment["first_rank"] + len(assignment["gpus"]))
                trial = with_the_path_taken(trial, path_between_nodes(result.logs, own_ranks, assignment["ranks"]))
            by_trial[assignment["trial"]] = trial
        return by_trial


def _first_gpu_problem(runner: TeamRunner) -> SavedProblem | None:
    if not runner.problems:
        return None
    (address, problem), *others = runner.problems.items()
    where = f"{len(runner.problems)} GPUs, first {address}" if others else f"GPU {address}"
    return {**problem, "message": f"In a round between nodes, on {where}: {problem['message']}"}


def would_hang_again(phase: SchedulePhase, failed_ports: set[tuple[str, str]]) -> bool:
    """Return whether to skip a phase because one of its ports has already failed with the same partner nodes.

    `failed_ports` holds (pairing id, port id).
    """
    first = phase["assignments"][0]
    ports = {port for pairing, port in failed_ports if pairing == phase["pairing"]}
    # A crossing joins different ports of the two nodes. Both nodes must skip the same phases, so any failure skips it.
    if first["kind"] == "crossing":
        return bool(ports)
    return not ports.isdisjoint(first["ports"])


def run_schedule(
    context: ProbeContext[InternodeParameters], site: Mapping[str, str]
) -> tuple[ScheduleResults, SavedProblem | None]:
    """Return the trials' results. Stop as soon as one of this node's GPUs has a problem, and return that too."""
    phases = _PhaseRunner(context, site)
    results: dict[str, TrialResult] = {}
    failed_ports: set[tuple[str, str]] = set()
    unreachable_pairings: set[str] = set()
    for phase in context.parameters["agenda"]:
        pairing = phase["pairing"]
        if pairing in unreachable_pairings or would_hang_again(phase, failed_ports):
            continue
        phase_results = phases.run(phase)
        results |= phase_results
        for assignment in phase["assignments"]:
            if phase_results[assignment["trial"]]["trouble"] and assignment["kind"] != "crossing":
                failed_ports.update((pairing, port) for port in assignment["ports"])
        if not any(result["met"] for result in phase_results.values()):
            unreachable_pairings.add(pairing)
        if phases.teams.problems:
            break
    return {"trials": results, "ecc": phases.teams.memory_errors()}, _first_gpu_problem(phases.teams)
