"""The rounds on simulated NVLink racks: the real planner and rules, with each trial's result worked out in-process."""

import json
from dataclasses import dataclass, field, replace

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.probe import INTERNODE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.schedule import OVER_NVLINK
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.trials import with_the_path_taken
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.internode.planner import InternodePlanner
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.protocol import (
    STAGES,
    NodeResults,
    RoundJobResult,
    in_batches,
    record_of_the_rounds,
)
from benchmarks.network_model import Network
from tests.support.nvl72 import TRAYS, chassis_of, domain_of
from tests.support.simulated import without_order

LINKS_GBS, RING_GBS = 717.0, 680.0


@dataclass
class Racks(Network):
    """The hosts are a0, a1 and so on, where the letter is the rack.

    A fault over NVLink is a share of the sound rate, or "corrupts", "hangs", "refuses", "falls back" or "unlogged".
    """

    trays: dict = field(default_factory=dict)  # faults by host, or by a frozenset of two hosts
    whole_domain: object = 1.0  # a fault that shows only when all trays run together
    obstacles: dict = field(default_factory=dict)  # by host: changes to what it reports of its NVLink domain

    def _node(self, name):
        node = super()._node(name)
        nvlink = {"domain": domain_of(name[0]), "turned_off_by": [], "lacks_imex": None} | self.obstacles.get(name, {})
        discovery = node.discovery | {"rack": chassis_of(name[0]), "nvlink": nvlink}
        return replace(node, model="NVIDIA GB200", discovery=discovery)

    def _faults(self, hosts, assignment):
        if assignment["kind"] not in OVER_NVLINK:
            return super()._faults(hosts, assignment)
        assert len({host[0] for host in hosts}) == 1, "NVLink does not join different racks"
        together = self.whole_domain if assignment["kind"] == "domain" else 1.0
        return [1.0, together, *(self.trays.get(part, 1.0) for part in (*hosts, frozenset(hosts)))]

    def _result(self, hosts, assignment, phase):
        if assignment["kind"] not in OVER_NVLINK:
            return self._run_trial(hosts, assignment, phase, True)[0]
        faults = self._faults(hosts, assignment)
        result = self._run_trial(hosts[:0], assignment | {"kind": "together"}, phase, True)[0]
        share = min(fault for fault in faults if isinstance(fault, float)) * self._chance.gauss(1, 0.01)
        result |= {"gbs": RING_GBS * share, "in_node_gbs": LINKS_GBS, "wrong_elements": int("corrupts" in faults)}
        if {"hangs", "refuses"}.intersection(faults):
            trouble = {"kind": "hung", "message": "The ranks did not finish."}
            result |= {"gbs": None, "trouble": trouble, "connected": "refuses" not in faults}
        if {"unlogged", "refuses"}.intersection(faults):
            return with_the_path_taken(result, None)
        return with_the_path_taken(result, "NET/Socket" if "falls back" in faults else "P2P/MNNVL")

    def play(self, batch_size=0):
        nodes, self.pairings = {name: NodeResults(self.record(name), []) for name in self.racks}, []
        for stage in range(1, STAGES + 1):
            planner = InternodePlanner(nodes, self.pairings)
            pairings = planner.next_pairings(stage, batch_size)
            self.pairings += pairings
            hosts_of = {pairing["id"]: pairing["hosts"] for pairing in pairings}
            for batch in in_batches(pairings, batch_size):
                for name, work in planner.assignments(batch, 0).items():
                    trials = {
                        assignment["trial"]: self._result(hosts_of[phase["pairing"]], assignment, phase)
                        for phase in work.options["agenda"]
                        for assignment in phase["assignments"]
                    }
                    job = self.record(name, schedule_results={"trials": trials, "ecc": {}})
                    nodes[name].jobs.append(RoundJobResult(job, None))
        measured = InternodePlanner(nodes, self.pairings).measurements()
        records = {name: record_of_the_rounds(INTERNODE, node, measured[name], None) for name, node in nodes.items()}
        return json.loads(json.dumps({name: without_order(record) for name, record in records.items()}))


def racks(names="a", count=TRAYS, **faults):
    return Racks({f"{name}{index}": None for name in names for index in range(count)}, rails=2, **faults)
