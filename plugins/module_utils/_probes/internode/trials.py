"""Takes this node through the meetings of its agenda."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from ..._collectives.definitions import OVER_A_PORT
from ..._collectives.teams import Team, TeamResult, TeamRunner
from ..._core.probe_context import ProbeContext
from ..._core.problem import CANCELLED, Problem, SavedProblem
from ..._hardware.interfaces import ipv4_addresses
from ..._hardware.nccl.settings import ONLY_THE_NETWORK, through
from ..._hardware.rdma.counters import PortLoad, PortWatch
from ..._hardware.rdma.ports import RdmaPort, rdma_ports
from .record import InternodeParameters
from .schedule import RankAssignment, SchedulePhase, ScheduleResults, TrialResult

START_UP_S = 60.0  # for a rank to get ready
STEPS_OF_A_PHASE = 4
# What a sound ring gets out of NVLinks, and at the least out of PCIe.
_RING_SHARE = {"nvswitch": 0.75, "nvlink": 0.75, "pcie": 0.125}


def _network(seat: RankAssignment, ports: list[RdmaPort], site: Mapping[str, str]) -> dict[str, str]:
    if ports:
        return through(ports)
    if seat["force_sockets"]:
        return {"NCCL_NET": "Socket"}
    # The site's plugin may carry the network. Any RDMA port here is not meant for jobs, unless the site says so.
    return {} if site.get("NCCL_NET") else {"NCCL_IB_DISABLE": "1"}


def _settings(seat: RankAssignment, ports: list[RdmaPort], site: Mapping[str, str]) -> dict[str, str]:
    # Where NVLink joins nodes too, as in a GB200 rack, NCCL would leave the network out.
    settings = {"NCCL_MNNVL_ENABLE": "0", **_network(seat, ports, site)}
    if seat["kind"] in ("rail", "crossing"):
        return settings | ONLY_THE_NETWORK
    if seat["kind"] == "together":  # Only a ring's bus bandwidth is the network's rate.
        return settings | {"NCCL_ALGO": "Ring", "NCCL_CROSS_NIC": "0"}
    # Among many nodes a ring is too slow to start. And the fabric may have no route from one rail to another.
    return settings | {"NCCL_CROSS_NIC": site.get("NCCL_CROSS_NIC", "0")}


def _sitting(roster: TeamRunner, result: TeamResult, loads: dict[str, PortLoad]) -> TrialResult:
    gpus = result.team.gpus
    inner = roster.weakest_route(gpus) if len(gpus) > 1 else None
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
        "shared": roster.is_shared(gpus),
        "over_nvswitches": bool(inner and inner.medium == "nvswitch"),
        "inner_gbs": inner.line_rate_gbs * _RING_SHARE[inner.medium] if inner and inner.line_rate_gbs else None,
        "sent_bytes": result.reports[0].get("sent_bytes", 0),
        "loads": loads,
    }


class _Visit:
    def __init__(self, context: ProbeContext[InternodeParameters], site: Mapping[str, str]) -> None:
        self._context, self._started, self.roster = context, time.monotonic(), TeamRunner(context)
        self._site = site
        self._ports = {port.id: port for port in rdma_ports(context.settings.host_root)}
        # NCCL's own choice may be an interface that other nodes cannot reach. They are to reach this one anyway.
        own = [name for name, address in ipv4_addresses().items() if address == context.parameters["address"]]
        self._interface = {"NCCL_SOCKET_IFNAME": f"={own[0]}"} if own and "NCCL_SOCKET_IFNAME" not in site else {}

    def _team(self, seat: RankAssignment, wait_s: float) -> Team:
        gpus = {gpu["pci_address"]: gpu for gpu in self.roster.usable}
        if gone := [name for name in (*seat["gpus"], *seat["ports"]) if name not in gpus and name not in self._ports]:
            raise Problem(CANCELLED, f"{gone[0]} was there when the rounds began, and no longer answers.")
        settings = self._interface | _settings(seat, [self._ports[port] for port in seat["ports"]], self._site)
        collectives = OVER_A_PORT[:1] if seat["kind"] == "group" else OVER_A_PORT
        return Team([gpus[address] for address in seat["gpus"]], collectives, settings, abroad=seat, wait_s=wait_s)

    def sit(self, phase: SchedulePhase) -> dict[str, TrialResult]:
        """A node that comes late still waits a while, as what kept it may have kept the others."""
        context, step_s = self._context, phase["step_timeout_s"]
        wait_s = max(self._started + phase["by_s"] - time.monotonic(), step_s)
        agreed: InternodeParameters = {
            **context.parameters,
            "size_bytes": phase["size_bytes"],
            "repeats": phase["repeats"],
            "step_timeout_s": step_s,
        }
        settings = replace(context.settings, timeout_s=START_UP_S + wait_s + STEPS_OF_A_PHASE * step_s)
        self.roster.context = replace(context, settings=settings, parameters=agreed)
        teams = [self._team(seat, wait_s) for seat in phase["seats"]]
        watch = PortWatch([self._ports[port] for seat in phase["seats"] for port in seat["ports"]])
        results = self.roster.run(teams)
        loads = watch.result()
        return {
            seat["trial"]: _sitting(self.roster, result, {port: loads[port] for port in seat["ports"]})
            for seat, result in zip(phase["seats"], results)
        }


def _own_problem(roster: TeamRunner) -> SavedProblem | None:
    if not roster.problems:
        return None
    (address, problem), *others = roster.problems.items()
    which = f"{len(roster.problems)} GPUs, first {address}" if others else f"GPU {address}"
    return {**problem, "message": f"In a round between nodes, on {which}: {problem['message']}"}


def is_ruled_out(phase: SchedulePhase, troubled: set[tuple[str, str]]) -> bool:
    """It would only hang again where a rail did. Crossings take other ports on each node, so any rail stops them."""
    first = phase["seats"][0]
    ports = {port for meeting, port in troubled if meeting == phase["meeting"]}
    return bool(ports) if first["kind"] == "crossing" else not ports.isdisjoint(first["ports"])


def attend(
    context: ProbeContext[InternodeParameters], site: Mapping[str, str]
) -> tuple[ScheduleResults, SavedProblem | None]:
    """It leaves at the first problem of its own, and gives that."""
    visit, sittings = _Visit(context, site), dict[str, TrialResult]()
    troubled: set[tuple[str, str]] = set()  # by meeting and port
    unmet: set[str] = set()
    for phase in context.parameters["agenda"]:
        meeting, seats = phase["meeting"], phase["seats"]
        if meeting in unmet or is_ruled_out(phase, troubled):
            continue
        sat = visit.sit(phase)
        sittings |= sat
        for seat in seats:
            if sat[seat["trial"]]["trouble"] and seat["kind"] != "crossing":
                troubled.update((meeting, port) for port in seat["ports"])
        if not any(sitting["met"] for sitting in sat.values()):
            unmet.add(meeting)
        if visit.roster.problems:
            break
    return {"sittings": sittings, "ecc": visit.roster.memory_errors()}, _own_problem(visit.roster)
