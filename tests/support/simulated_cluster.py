"""A small cluster whose runs go through the real journals, recording, history and gate, but start no process.

Each record is measured once on a stand-in node, and then handed to whichever node a test says has that result.
"""

import copy
import itertools
import json
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner import journal_entries
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal import read_excerpt
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import GatedHost, decide
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.results import gate_result
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.unmet_demands import apply_demands
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, observation_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.pasts import attach_pasts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.samples import samples_by_host
from tests.support import gate, nccl, rdma
from tests.support.host import EDAC
from tests.support.network import simulated
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.simulated import without_order

NAMES = ("n0", "n1", "n2")
# For each probe, parameters that make its test harder than the brief default.
HARDER = {"stress": {"duration_s": 900.0}, "memtest": {"iterations": 9}, "pcie": {"window_ms": 900}}
_FAULTS = {
    "health": lambda node, _nics: node.gpus[1].nvlinks(11),
    "host": lambda node, _nics: node.files.update({f"{EDAC}/ue_count": "1"}),
    "network": lambda _node, nics: nics[1].down(),
    "pcie": lambda node, _nics: node.gpus[1].trained_at(5, 8),
    "uvm": lambda node, _nics: setattr(node.gpus[1], "corrupts_managed", True),
    "memtest": lambda node, _nics: node.gpus[1].stuck_at_zero.append((1 << 20, 3)),
    "compute": lambda node, _nics: node.gpus[1].wrong_sms.append({"sm": 7, "units": ["integer"]}),
    "replay": lambda node, _nics: node.gpus[1].wrong_operations.append({"operation": 9, "steps": [1]}),
    "p2p": lambda node, _nics: node.gpus[0].peer_faults.update({node.gpus[1].address: {"fault": "drop"}}),
    "nccl": lambda node, _nics: nccl.plant_on_gpu(node, node.gpus[1], corrupts=True),
    "stress": lambda node, _nics: setattr(node.gpus[1], "wrong_words_per_product", 1),
    "mixed": lambda node, _nics: setattr(node.gpus[1], "wrong_words_per_product", 1),
}


def _with_copies(record, wrong_blocks):
    """Add a made-up result to a host_memory record, since a stand-in node has no memory of its own to copy."""
    numa = {"id": 0, "socket": 0, "threads": 56, "copy_gbs": 240.0, "buffer_bytes": 1 << 26}
    numa |= {"wrong_blocks": wrong_blocks, "unmeasured": None, "disturbed": None}
    node = record["node"] | {"numa_nodes": [numa], "not_applicable": None}
    return judge_record(PROBES["host_memory"], record | {"node": node}, {}, {})


def measure(folder, probes):
    """Return gpu_info, and the records keyed by (probe, whether it fails, host). `probes` must include health."""
    records = {}
    for probe, fails in itertools.product(probes, (False, True)):
        node = Node(folder / f"{probe}-{fails}" / "node", 2, "switches")
        nics = rdma.fit_nics(node)
        if fails:
            _FAULTS[probe](node, nics)
        options = {"thresholds": {"expected_ports": 2}} if probe == "network" else {}
        facts = run_module(probe, node, fail_on="never", **options)["ansible_facts"]
        records |= {(probe, fails, name): without_order(facts[f"gpu_{probe}"]) for name in NAMES}
        if (probe, fails) == ("health", False):
            info = facts["gpu_info"]
    return info, records


def measure_every_probe(folder):
    info, records = measure(folder, _FAULTS)
    idle = run_module("host_memory", Node(folder / "host_memory" / "node", 2, "switches"))["ansible_facts"]
    for name, fails in itertools.product(NAMES, (False, True)):
        records["host_memory", fails, name] = _with_copies(without_order(idle["gpu_host_memory"]), int(fails))
        played = simulated(4, ports={(name, 1): "corrupts"} if fails else {}).play()
        records["internode", fails, name] = json.loads(json.dumps(without_order(played[name])))
    assert all((record["status"] == "fail") == fails for (_, fails, _), record in records.items())
    return info, records


@dataclass(frozen=True)
class Trial:
    """One run of one probe on one node."""

    probe: str
    fails: bool = False
    is_hard: bool = False


class Machine:
    """A node's or the controller's two clocks: the date, which may be wrong, and the uptime."""

    def __init__(self):
        self.clock_ahead_s = 0
        self.reboot()

    def reboot(self):
        self._boot, self._uptime = f"boot {secrets.token_hex(4)}", itertools.count()

    def moment(self):
        return {self._boot: next(self._uptime)}

    def date(self, true_time):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(true_time + self.clock_ahead_s))


@dataclass
class SimulatedNode:
    name: str
    root: Path  # For a node without a journal, this is a file and not a folder.
    gpus: list[str]
    machine: Machine = field(default_factory=Machine)
    reason: object = None  # Why the gate holds the node, if it does.

    @property
    def keeps_a_journal(self):
        return self.root.is_dir()


class Cluster:
    def __init__(self, folder, measured, without_a_journal=()):
        self.info, self.records = measured
        self.folder, self.controller, self.time = folder / "reports", Machine(), time.time() - 4 * 3600
        self.nodes = {name: SimulatedNode(name, folder / name, [f"GPU-{name}a", f"GPU-{name}b"]) for name in NAMES}
        for node in self.nodes.values():
            if node.name in without_a_journal:
                node.root.touch()
            else:
                node.root.mkdir()
        self.warnings = []

    def _as_on(self, node, fact):
        """Return a copy of a fact that has this node's GPU UUIDs, serials and port GUIDs."""
        text = json.dumps(fact)
        for gpu, uuid in zip(self.info["gpus"], node.gpus):
            text = text.replace(gpu["uuid"], uuid).replace(gpu["serial"], uuid.replace("GPU-", "S"))
        fact = json.loads(text)
        for port in (each for each in fact.get("ports", ()) if each.get("guid")):
            port["guid"] += node.name
        return fact

    def _record(self, node, trial):
        record = self._as_on(node, self.records[trial.probe, trial.fails, node.name])
        if trial.is_hard:
            record["parameters"] |= HARDER[trial.probe]
        return record | {"started_at": node.machine.date(self.time)}

    def probe(self, node, trials, validation, run_id, dies_in_the_last=False):
        """Do on the node what a job or the command would do, and return the events."""
        root, info = str(node.root), self._as_on(node, self.info)
        events = [{"event": "journal", "journal": read_excerpt(root, validation)}, {"event": "info", "info": info}]
        source = {"validation": validation, "run": run_id, "level": "standard"}
        with mock.patch.multiple(
            journal_entries, uptime_moment=node.machine.moment, utc_now=lambda: node.machine.date(self.time)
        ):
            for trial in trials:
                record = self._record(node, trial)
                with journal_entries.JournaledRun(PROBES[trial.probe], record["parameters"], root, source) as run:
                    if dies_in_the_last and trial is trials[-1]:
                        run.note_the_start(info["gpus"], info)
                        starts = {path: path.read_bytes() for path in node.root.rglob(f"*.{trial.probe}.json")}
                        break
                    events.append({"event": "record", "record": run.finish(record, info)})
        if dies_in_the_last:  # A process that dies leaves its note of the load's start in the journal.
            for path, content in starts.items():
                path.write_bytes(content)
                path.chmod(0o644)
            node.machine.reboot()
        return events

    def start_a_run(self, trials_by_host):
        """Plan a run, but contact no node yet. Return the recording, and each host's validation id."""
        self.time += 60
        now = self.controller.date(self.time)
        variables = Variables({"gpu_report_dir": str(self.folder)}, lambda value: value)
        with mock.patch(f"{Recording.__module__}.uptime_moment", self.controller.moment):
            recording = Recording(variables, self.warnings.append, check_mode=False, started_at=now)
        validations = {name: secrets.token_hex(8) for name in trials_by_host}
        for name, trials in trials_by_host.items():
            plan = {"level": "standard", "probes": [trial.probe for trial in trials], "at": now}
            plan |= {"validation": validations[name], "began": recording.began | self.controller.moment()}
            recording.add([{"event": "plan", "host": name, "plan": plan}])
        return recording, validations

    def collect(self, recording, name, events):
        arrived = {"host": name, "at": self.controller.date(self.time), "moment": self.controller.moment()}
        recording.add(copy.deepcopy([event | arrived for event in events]))

    def conclude(self, recording, gates):
        """Judge the run as a play does, and return the report's hosts."""
        run = recording.run
        with recording.history.state() as state:
            attach_pasts(state, run, samples_by_host(run), NAMES)
        fleet = judge_fleet(run)
        recording.add([{"event": "peers", "peers": run.peers}])
        for name, host in run.hosts.items():
            verdict = fleet.verdicts[name]
            recording.add([{"event": "past", "host": name, "past": host.past}])
            recording.add([{"event": "verdict", "host": name, "verdict": verdict}])
            if gates:
                self._gate(recording, self.nodes[name], observation_of(run, host, verdict, fleet.peers[name]))
        document, _summary = recording.finish(partial=False)
        assert recording.failure is None
        return document["hosts"]

    @staticmethod
    def _gate(recording, node, observation):
        settings = gate.settings(node.name, lambda _warning: None, gpu_gate_require_probes=[])
        evidence = {**observation.verdict, "probes": [], "check_mode": False, "turn": None, "sets_up": False}
        decision = apply_demands(node.name, decide(evidence, settings), node.reason, lambda _host: observation)
        node.reason = decision.hold and type(decision.hold).parse(str(decision.hold))
        recording.add([{"event": "gate", "host": node.name, "gate": gate_result(GatedHost(settings, decision), None)}])

    def folders(self):
        return [str(path) for path in self.folder.iterdir() if path.is_dir() and not path.is_symlink()]
