"""A simulated fleet's network. It answers the real agendas of the real plan, and keeps each node's clock."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.definitions import Trouble
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe_context import Measurements
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import HUNG, UNREACHABLE, problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.record import Record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import Limits
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import GIB
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.probe import INTERNODE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.schedule import (
    NetworkDiscovery,
    Rail,
    RankAssignment,
    SchedulePhase,
    TrialResult,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.trials import is_ruled_out
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.probe_run import ProbeRun
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.survey import survey_without_the_driver
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.entries import entries_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.network_test import (
    NetworkPairing,
    NetworkTest,
    RoundsNode,
    line_up,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.next_pairings import (
    STAGES,
    next_meetings,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.planner import record_of_an_entrant
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.schedules import agendas_of, waves_of

RAIL_GBS, SOCKET_GBS = 46.0, 2.5
# A job's start and a rank's are as measured on one GPU; the times to connect many ranks are assumed.
JOB_S, RANK_S, ALARM_S = 1.5, 2.0, 8.0
CONNECT_S = {"rail": 1.5, "crossing": 1.5, "together": 4.0, "group": 8.0}
CONNECT_S_PER_NODE = 0.02
# A fault is a share of the sound rate, or "corrupts" or "hangs". A port's may also be "refuses" to connect, and a
# node's "dies", "stalls" or "closed".
Fault = float | str


@dataclass
class Network:
    racks: dict[str, str | None]  # by node
    rails: int = 8
    noise: float = 0.0
    seed: int = 1
    ports: dict[tuple[str, int], Fault] = field(default_factory=dict)
    nodes: dict[str, Fault] = field(default_factory=dict)
    uplinks: dict[tuple[str, int], Fault] = field(default_factory=dict)  # by rack and rail
    paths: dict[frozenset[str], Fault] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    congestion: Fault = 1.0  # when many nodes send at once
    alter: Callable[[str, list[Rail]], object] = lambda _name, _rails: None  # makes a node's rails differ
    without_gpu_direct: set[str] = field(default_factory=set)  # nodes. `nodes` has what that costs them.
    plugins: dict[str, str] = field(default_factory=dict)  # by node, the network of its NCCL plugin
    nvswitches: bool = False
    between_rails: Fault = 1.0
    cross_rails: bool = False
    modelled_s: float = 0.0
    most_under_load: int = 0

    def __post_init__(self) -> None:
        self._chance, self._survey = random.Random(self.seed), survey_without_the_driver(os.devnull)
        self.contest = NetworkTest(line_up([self._entrant(name) for name in self.racks]))

    def _entrant(self, name: str) -> RoundsNode:
        gpus = [f"0000:{0x10 + place:02x}:00.0" for place in range(max(self.rails, 1))]
        rails: list[Rail] = [
            {
                "port": f"mlx5_{number}/1",
                "slot": f"0000:{0x80 + number:02x}:00.0/1",
                "model": "MT_0000000838",
                "fabric": "InfiniBand",
                "rate_gbit": 400,
                "plane": None,
                "gpu": gpus[number],
                "distance": "switch",
                "gpu_link_gbs": 63.01,
            }
            for number in range(self.rails)
        ]
        options = {"rack": self.racks[name], "group": self.groups.get(name), "cross_rails": self.cross_rails}
        parameters = INTERNODE.parameters(options)
        roll_call: NetworkDiscovery = {
            "address": name,
            "rails": rails,
            "ports_left_out": [],
            "plugin": None,
            "gpus": gpus,
            "memory_bytes": 80 * GIB,
        }
        self.alter(name, rails)
        return RoundsNode(name, "NVIDIA H100 80GB HBM3", parameters, roll_call, Limits({}))

    def _faults(self, hosts: list[str], seat: RankAssignment) -> list[Fault]:
        rails = [int(port.partition("/")[0].removeprefix("mlx5_")) for port in seat["ports"]]
        faults = [self.nodes.get(host, 1.0) for host in hosts] + [self.paths.get(frozenset(hosts), 1.0)]
        faults += [self.ports.get((host, rail), 1.0) for host in hosts for rail in rails]
        if len(racks := {self.racks[host] or "" for host in hosts}) > 1:
            faults += [self.uplinks.get((rack, rail), 1.0) for rack in racks for rail in rails]
        return [*faults, {"group": self.congestion, "crossing": self.between_rails}.get(seat["kind"], 1.0)]

    def _as_seen_by(self, host: str, seat: RankAssignment, sitting: TrialResult) -> TrialResult:
        if seat["ports"]:
            return {**sitting, "gpu_direct": host not in self.without_gpu_direct}
        if host in self.plugins and not seat["force_sockets"]:
            return {**sitting, "transport": f"NET/{self.plugins[host]}", "gpu_direct": True}
        return sitting

    def _sit(
        self, hosts: list[str], seat: RankAssignment, phase: SchedulePhase, all_came: bool
    ) -> tuple[TrialResult, float]:
        faults = self._faults(hosts, seat)
        # With RDMA only the meeting's own port is taken to be closed. Over sockets NCCL's are too.
        behind = [seat["venue"]["address"]] if seat["ports"] else hosts
        met = all_came and all(self.nodes.get(host) != "closed" for host in behind)
        sound_gbs = RAIL_GBS * len(seat["ports"]) or SOCKET_GBS
        gbs = sound_gbs * min(each for each in faults if isinstance(each, float)) * self._chance.gauss(1, self.noise)
        trouble: Trouble | None = None
        seconds = RANK_S + CONNECT_S[seat["kind"]] + CONNECT_S_PER_NODE * len(hosts)
        if not met:
            trouble, seconds = {"kind": "error", "message": f"No meeting at {seat['venue']['address']}."}, 0
        elif {"hangs", "stalls", "refuses"}.intersection(faults):
            trouble = {"kind": "hung", "message": "The ranks did not finish."}
            seconds += phase["step_timeout_s"] + ALARM_S * ("stalls" in faults)
        else:  # An all-reduce and an all-gather, each warmed up and repeated.
            seconds += 2 * (phase["repeats"] + 1) * min(2 * phase["size_bytes"] / gbs / 1e9, 0.25)
        sitting: TrialResult = {
            "gbs": None if trouble else gbs,
            "latency_us": None if trouble else 20.0,
            "wrong_elements": int("corrupts" in faults and not trouble),
            "self_check": True,
            "transport": "NET/IB" if seat["ports"] else "NET/Socket",
            "gpu_direct": None,
            "met": met,
            "connected": met and "refuses" not in faults,
            "trouble": trouble,
            "shared": False,
            "over_nvswitches": self.nvswitches and len(seat["gpus"]) > 1,
            "inner_gbs": None,
            "sent_bytes": GIB,
            "loads": {port: {"sent_bytes": GIB, "new_errors": {}, "watched_s": 5.0} for port in seat["ports"]},
        }
        return sitting, seconds

    def _meet(self, meeting: NetworkPairing, agendas: dict[str, list[SchedulePhase]], clocks: dict[str, float]) -> None:
        hosts, lost = meeting["hosts"], self.contest.lost
        lost |= {host: problem(UNREACHABLE, "It lost power.") for host in hosts if self.nodes.get(host) == "dies"}
        present = [host for host in hosts if host not in lost]
        troubled: set[tuple[str, str]] = set()
        for phase in [phase for phase in agendas[hosts[0]] if phase["meeting"] == meeting["id"]] if present else ():
            if is_ruled_out(phase, troubled):
                continue
            sat = [self._sit(hosts, seat, phase, present == hosts) for seat in phase["seats"]]
            now_s = max(clocks[host] for host in present)
            if any(not sitting["met"] for sitting, _seconds in sat):
                now_s = max(JOB_S + phase["by_s"], now_s + phase["step_timeout_s"]) + RANK_S
            clocks |= dict.fromkeys(present, now_s + max(seconds for _sitting, seconds in sat))
            for host in present:
                own = self.contest.sittings.setdefault(host, {})
                for seat, (sitting, _seconds) in zip(phase["seats"], sat):
                    own[seat["trial"]] = self._as_seen_by(host, seat, sitting)
            if present == hosts:
                lost |= {host: problem(HUNG, "A rank stalled.") for host in hosts if self.nodes.get(host) == "stalls"}
            for seat, (sitting, _seconds) in zip(phase["seats"], sat):
                if sitting["trouble"] and seat["kind"] != "crossing":
                    troubled.update((meeting["id"], port) for port in seat["ports"])
            if not any(sitting["met"] for sitting, _seconds in sat) or lost.keys() & hosts:
                break

    def play(self, batch_size: int = 0) -> dict[str, Record]:
        """Each node's judged record."""
        contest = self.contest
        for stage in range(1, STAGES + 1):
            meetings = next_meetings(contest, stage, batch_size)
            contest.meetings += meetings
            for wave in waves_of(meetings, batch_size):
                agendas = agendas_of(wave, contest.entrants, "secret")
                clocks = dict.fromkeys(agendas, JOB_S)
                for meeting in wave:
                    self._meet(meeting, agendas, clocks)
                self.modelled_s += max(clocks.values())
                self.most_under_load = max(self.most_under_load, len(agendas))
        entries = entries_by_host(contest)
        return {
            name: record_of_an_entrant(self.record(name), node, entries[name], [], contest.lost.get(name))
            for name, node in contest.entrants.items()
        }

    def record(self, name: str, **about_the_node: object) -> Record:
        """As the node's job gives it."""
        node = self.contest.entrants[name]
        found = Measurements({}, {"model": node.model, "roll_call": node.roll_call, **about_the_node})
        return ProbeRun(INTERNODE, node.parameters, parse_settings({})).measured(self._survey, [], found, None)

    @property
    def rounds(self) -> int:
        return len({meeting["round"] for meeting in self.contest.meetings})
