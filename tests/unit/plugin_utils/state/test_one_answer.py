"""After any sequence of runs, the live verdict, the gate, a merge, the history and fleet.prom agree, and are right."""

import random
import secrets
from typing import NamedTuple

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import CHOOSABLE_PROBES
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged, run_from_state
from tests.support import alerts
from tests.support.simulated_cluster import HARDER, NAMES, Cluster, Trial

ON_ONE_NODE = [name for name, probe in CHOOSABLE_PROBES.items() if not probe.spans_nodes]
LOADS = [name for name in ON_ONE_NODE if CHOOSABLE_PROBES[name].loads]
EIGHT_HOURS_S = 8 * 3600


class Open(NamedTuple):
    """A failure that no test has cleared, of a host's slot or of a GPU."""

    owner: str
    slot: int | None  # None for a failure of the whole node, and for a failure that moves with the GPU
    probe: str
    is_hard: bool
    died: bool = False


class Story:
    """Does random things to a cluster, and keeps its own simple list of open failures to check against."""

    def __init__(self, cluster, seed):
        self.cluster, self.chance, self.open, self.steps = cluster, random.Random(seed), set(), []
        self.slots = [gpu["pci_address"] for gpu in cluster.info["gpus"]]

    def trials(self, probes):
        chosen = {"health", *self.chance.sample(probes, self.chance.randint(1, 4))}
        # Most failures are retested soon, so that failures are cleared about as often as they stand.
        chosen |= {
            each.probe for each in sorted(self.open, key=str) if each.probe in probes and self.chance.random() < 0.6
        }
        if self.chance.random() < 0.3 and not chosen.isdisjoint({"pcie", "memtest", "stress"}):
            chosen.remove("health")
        return [
            Trial(probe, self.chance.random() < 0.1, probe in HARDER and self.chance.random() < 0.5)
            for probe in CHOOSABLE_PROBES
            if probe in chosen
        ]

    def account_for(self, node, trials):
        for trial in trials:
            findings = self.cluster.records[trial.probe, trial.fails, node.name]["findings"]
            failed = {
                self.slots.index(each["gpu"]) if each["gpu"] else None for each in findings if each["status"] == "fail"
            }
            for each in [each for each in self.open if each.probe == trial.probe and each.is_hard <= trial.is_hard]:
                slot = node.gpus.index(each.owner) if each.owner in node.gpus else each.slot
                if each.owner in (node.name, *node.gpus) and (each.died or slot not in failed):
                    self.open.remove(each)
            for slot in failed:
                self.open.add(Open(node.name, slot, trial.probe, trial.is_hard))
                if slot is not None:
                    self.open.add(Open(node.gpus[slot], None, trial.probe, trial.is_hard))

    def is_unfit(self, node):
        return any(each.owner in (node.name, *node.gpus) for each in self.open)

    def begin(self, names, probes=tuple(CHOOSABLE_PROBES)):
        trials = {name: self.trials(probes) for name in names}
        recording, validations = self.cluster.start_a_run(trials)
        self.steps.append((recording.folder.path.name, trials))
        return recording, validations, trials

    def complete_run(self, names=None):
        names = names or self.chance.sample(NAMES, self.chance.randint(1, len(NAMES)))
        recording, validations, trials = self.begin(names)
        for name in names:
            node = self.cluster.nodes[name]
            events = self.cluster.probe(node, trials[name], validations[name], recording.folder.path.name)
            self.cluster.collect(recording, name, events)
            self.account_for(node, trials[name])
        gates = self.chance.random() < 0.7
        self.check(self.cluster.conclude(recording, gates), recording, gates)

    def killed_run(self):
        """Kill a run. The results are saved, or reach only the node's journal, or the node dies under the last load."""
        node = self.cluster.nodes[self.chance.choice(NAMES)]
        fate = self.chance.choice(["saved", "not collected", "node died"]) if node.keeps_a_journal else "saved"
        recording, validations, trials = self.begin([node.name], LOADS)
        self.steps.append(fate)
        own, dies = trials[node.name], fate == "node died"
        events = self.cluster.probe(node, own, validations[node.name], recording.folder.path.name, dies)
        if fate == "saved":
            self.cluster.collect(recording, node.name, events)
            self.account_for(node, own)
        else:
            self.account_for(node, own[:-1] if dies else own)
        if dies:
            self.open.add(Open(node.name, None, own[-1].probe, own[-1].is_hard, died=True))

    def overlapping_runs(self):
        """Start a run, and complete a second run. Then let the first run find a fault, and kill it."""
        node = self.cluster.nodes[self.chance.choice(NAMES)]
        recording, validations, trials = self.begin([node.name])
        self.complete_run([node.name])
        failing = [Trial(trial.probe, True, trial.is_hard) for trial in trials[node.name][-1:]]
        self.steps.append(("the earlier run goes on, and is killed", failing))
        events = self.cluster.probe(node, failing, validations[node.name], recording.folder.path.name)
        self.cluster.collect(recording, node.name, events)
        self.account_for(node, failing)

    def hook(self):
        """Run the node command on a node. The controller learns the results only when it next reads the journal."""
        node = self.cluster.nodes[self.chance.choice(NAMES)]
        if node.keeps_a_journal:
            trials = self.trials(ON_ONE_NODE)
            self.steps.append(("hook", node.name, trials))
            self.cluster.probe(node, trials, secrets.token_hex(8), "node-command")
            self.account_for(node, trials)

    def replace_a_gpu(self):
        node = self.cluster.nodes[self.chance.choice(NAMES)]
        node.gpus[self.chance.randrange(2)] = f"GPU-new{len(self.steps)}"
        self.steps.append(("replaced", node.name, list(node.gpus)))
        self.complete_run([node.name])

    def exchange_two_gpus(self):
        one, other = (self.cluster.nodes[name] for name in self.chance.sample(NAMES, 2))
        # Read both journals first. A fault that is only in a node's journal cannot follow its GPU to another node.
        self.complete_run([one.name, other.name])
        slot = self.chance.randrange(2)
        one.gpus[1], other.gpus[slot] = other.gpus[slot], one.gpus[1]
        self.steps.append(("exchanged", one.name, other.name, slot))
        self.complete_run([one.name, other.name])

    def upset_a_machine(self):
        name = self.chance.choice([*NAMES, "controller", "controller"])
        machine = self.cluster.nodes[name].machine if name in NAMES else self.cluster.controller
        machine.clock_ahead_s = self.chance.choice([-EIGHT_HOURS_S, 0, EIGHT_HOURS_S])
        if reboots := self.chance.random() < 0.6:
            machine.reboot()
        self.steps.append((name, machine.clock_ahead_s, "rebooted" if reboots else ""))

    def lose_the_history(self):
        (self.cluster.folder / "history.sqlite").unlink(missing_ok=True)
        self.steps.append("history lost")

    def step(self):
        steps = (self.complete_run, self.killed_run, self.hook, self.upset_a_machine)
        steps += (self.replace_a_gpu, self.exchange_two_gpus, self.lose_the_history, self.overlapping_runs)
        self.chance.choices(steps, weights=(6, 3, 3, 4, 1, 1, 1, 2))[0]()

    def check(self, live, recording, gated):
        with recording.history.state() as state:
            history = judge_fleet(run_from_state(state, None, NAMES)).verdicts
        merged = judge_fleet(load_merged(self.cluster.folders())).verdicts
        in_the_metrics = alerts.verdicts(self.cluster.folder)
        for name in (name for name, verdict in history.items() if verdict["status"] == "fail"):
            assert in_the_metrics[name] == "fail", self.steps
        for name, verdict in live.items():
            node, story = self.cluster.nodes[name], "\n".join(map(str, [name, self.open, *self.steps]))
            assert failures(history[name]) == failures(verdict), story
            assert in_the_metrics[name] == verdict["status"], story
            assert failures(merged[name]) == failures(verdict), story
            assert (verdict["status"] in ("fail", "error")) == self.is_unfit(node), story
            if gated:
                assert bool(node.reason) == self.is_unfit(node), f"{node.reason}\n{story}"


def failures(verdict):
    """Return each failure's original check and subject. A live run calls it history.standing, and a merge may not."""
    unfit = (each for each in verdict["findings"] if each["status"] in ("fail", "error"))
    return {(each.get("earlier", each)["check"], each["subject"]["id"]) for each in unfit}


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_the_verdict_the_gate_a_merge_and_the_history_agree(measured, tmp_path, seed):
    story = Story(Cluster(tmp_path, measured, without_a_journal=["n2"]), seed)
    for _ in range(16):
        story.step()
    story.complete_run(NAMES)
    assert story.cluster.warnings == []
