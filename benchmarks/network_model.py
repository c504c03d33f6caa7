"""A simulated fleet's network. It answers the real planner's schedules, and keeps each node's clock."""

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
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.trials import would_hang_again
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.probe_run import ProbeRun
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.survey import survey_without_the_driver
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.measurements import measurements_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.network_test import (
    NetworkPairing,
    NetworkTest,
    RoundsNode,
    number_the_rails,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.next_pairings import next_pairings
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.schedules import schedules_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.protocol import (
    DISCOVERY,
    STAGES,
    NodeResults,
    in_batches,
    record_of_the_rounds,
)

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
        self.test = NetworkTest(number_the_rails([self._node(name) for name in self.racks]))

    def _node(self, name: str) -> RoundsNode:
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
        discovery: NetworkDiscovery = {
            "address": name,
            "rails": rails,
            "ports_left_out": [],
            "plugin": None,
            "gpus": gpus,
            "memory_bytes": 80 * GIB,
            "rack": None,
            "nvlink": None,
        }
        self.alter(name, rails)
        return RoundsNode(name, "NVIDIA H100 80GB HBM3", parameters, discovery, Limits({}))

    def _faults(self, hosts: list[str], assignment: RankAssignment) -> list[Fault]:
        rails = [int(port.partition("/")[0].removeprefix("mlx5_")) for port in assignment["ports"]]
        faults = [self.nodes.get(host, 1.0) for host in hosts] + [self.paths.get(frozenset(hosts), 1.0)]
        faults += [self.ports.get((host, rail), 1.0) for host in hosts for rail in rails]
        if len(racks := {self.racks[host] or "" for host in hosts}) > 1:
            faults += [self.uplinks.get((rack, rail), 1.0) for rack in racks for rail in rails]
        return [*faults, {"group": self.congestion, "crossing": self.between_rails}.get(assignment["kind"], 1.0)]

    def _as_seen_by(self, host: str, assignment: RankAssignment, result: TrialResult) -> TrialResult:
        if assignment["ports"]:
            return {**result, "gpu_direct": host not in self.without_gpu_direct}
        if host in self.plugins and not assignment["force_sockets"]:
            return {**result, "transport": f"NET/{self.plugins[host]}", "gpu_direct": True}
        return result

    def _run_trial(
        self, hosts: list[str], assignment: RankAssignment, phase: SchedulePhase, all_came: bool
    ) -> tuple[TrialResult, float]:
        faults = self._faults(hosts, assignment)
        # With RDMA only the rendezvous port is taken to be closed. Over sockets NCCL's are too.
        listener = assignment["rendezvous"]["address"]
        behind = [listener] if assignment["ports"] else hosts
        met = all_came and all(self.nodes.get(host) != "closed" for host in behind)
        sound_gbs = RAIL_GBS * len(assignment["ports"]) or SOCKET_GBS
        gbs = sound_gbs * min(each for each in faults if isinstance(each, float)) * self._chance.gauss(1, self.noise)
        trouble: Trouble | None = None
        seconds = RANK_S + CONNECT_S[assignment["kind"]] + CONNECT_S_PER_NODE * len(hosts)
        if not met:
            trouble, seconds = {"kind": "error", "message": f"No meeting at {listener}."}, 0
        elif {"hangs", "stalls", "refuses"}.intersection(faults):
            trouble = {"kind": "hung", "message": "The ranks did not finish."}
            seconds += phase["step_timeout_s"] + ALARM_S * ("stalls" in faults)
        else:  # An all-reduce and an all-gather, each warmed up and repeated.
            seconds += 2 * (phase["repeats"] + 1) * min(2 * phase["size_bytes"] / gbs / 1e9, 0.25)
        result: TrialResult = {
            "gbs": None if trouble else gbs,
            "latency_us": None if trouble else 20.0,
            "wrong_elements": int("corrupts" in faults and not trouble),
            "self_check": True,
            "transport": "NET/IB" if assignment["ports"] else "NET/Socket",
            "gpu_direct": None,
            "met": met,
            "connected": met and "refuses" not in faults,
            "trouble": trouble,
            "shared": False,
            "over_nvswitches": self.nvswitches and len(assignment["gpus"]) > 1,
            "in_node_gbs": None,
            "sent_bytes": GIB,
            "loads": {port: {"sent_bytes": GIB, "new_errors": {}, "watched_s": 5.0} for port in assignment["ports"]},
        }
        return result, seconds

    def _run_pairing(
        self, pairing: NetworkPairing, schedules: dict[str, list[SchedulePhase]], clocks: dict[str, float]
    ) -> None:
        hosts, lost = pairing["hosts"], self.test.lost
        lost |= {host: problem(UNREACHABLE, "It lost power.") for host in hosts if self.nodes.get(host) == "dies"}
        present = [host for host in hosts if host not in lost]
        if not present:
            return
        failed_ports: set[tuple[str, str]] = set()
        for phase in schedules[hosts[0]]:
            if phase["pairing"] != pairing["id"] or would_hang_again(phase, failed_ports):
                continue
            assignments = phase["assignments"]
            results, durations_s = zip(*(self._run_trial(hosts, each, phase, present == hosts) for each in assignments))
            now_s = max(clocks[host] for host in present)
            if not all(result["met"] for result in results):
                now_s = max(JOB_S + phase["wait_until_s"], now_s + phase["step_timeout_s"]) + RANK_S
            clocks |= dict.fromkeys(present, now_s + max(durations_s))
            for assignment, result in zip(assignments, results):
                for host in present:
                    self.test.results[host][assignment["trial"]] = self._as_seen_by(host, assignment, result)
                if result["trouble"] and assignment["kind"] != "crossing":
                    failed_ports.update((pairing["id"], port) for port in assignment["ports"])
            if present == hosts:
                lost |= {host: problem(HUNG, "A rank stalled.") for host in hosts if self.nodes.get(host) == "stalls"}
            if not any(result["met"] for result in results) or lost.keys() & hosts:
                break

    def play(self, batch_size: int = 0) -> dict[str, Record]:
        """Run all stages, and return each node's judged record."""
        test = self.test
        for stage in range(1, STAGES + 1):
            pairings = next_pairings(test, stage, batch_size)
            test.pairings += pairings
            for batch in in_batches(pairings, batch_size):
                schedules = schedules_by_host(batch, test.nodes, "secret")
                clocks = dict.fromkeys(schedules, JOB_S)
                for pairing in batch:
                    self._run_pairing(pairing, schedules, clocks)
                self.modelled_s += max(clocks.values())
                self.most_under_load = max(self.most_under_load, len(schedules))
        return {
            name: record_of_the_rounds(INTERNODE, NodeResults(self.record(name), []), measured, test.lost.get(name))
            for name, measured in measurements_by_host(test).items()
        }

    def record(self, name: str, **about_the_node: object) -> Record:
        """Return the record that the node's first job would give."""
        node = self.test.nodes[name]
        found = Measurements({}, {"model": node.model, DISCOVERY: node.discovery, **about_the_node})
        return ProbeRun(INTERNODE, node.parameters, parse_settings({})).measured(self._survey, [], found, None)

    @property
    def rounds(self) -> int:
        return len({pairing["round"] for pairing in self.test.pairings})
