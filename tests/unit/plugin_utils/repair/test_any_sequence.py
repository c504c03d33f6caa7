"""No sequence of faults, jobs, people, kills and lost histories makes a repair do harm, or go on without end."""

import random

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import STEPS
from tests.support.simulated_cluster import NAMES
from tests.support.simulated_repairs import Killed

A_PERSONS_REASON = "fan swap, ask the site team"
CURES = {"health": ["reset", "reboot", "power_cycle", None], "pcie": ["reboot", "power_cycle", None], "memtest": [None]}


class Story:
    """Does random things to a cluster, and checks each step and each release as it happens."""

    def __init__(self, cluster, seed):
        self.cluster, self.chance, self.scontrol = cluster, random.Random(seed), cluster.scontrol
        self.steps_in_this_hold = {name: [] for name in NAMES}
        self.stepped_in_this_run, self.held_when_claimed = set(), set()
        self.stage, self.resumed_unreserved = None, set()  # The second has the nodes that no gate could stop opening.
        cluster.on_step, self.scontrol.on_resume = self.check_step, self.check_release
        cluster.steps = self.chance.choice([STEPS, STEPS[:-1]])
        cluster.max_nodes = self.chance.choice(["1", "2", "100%"])
        for hardware in cluster.hardware.values():
            hardware.keeps_notes, hardware.reset_fails = self.chance.random() < 0.5, self.chance.random() < 0.2
            hardware.hangs_in_a_reboot = self.chance.random() < 0.2

    def check_step(self, node, step):
        hardware = self.cluster.hardware[node]
        assert node not in self.scontrol.jobs
        assert not hardware.has_a_process
        assert node in self.held_when_claimed
        assert self.scontrol.is_reserved(node)
        assert step in self.cluster.steps
        assert step not in self.steps_in_this_hold[node]
        self.steps_in_this_hold[node].append(step)
        self.stepped_in_this_run.add(node)
        assert self.cluster.max_nodes == "100%" or len(self.stepped_in_this_run) <= int(self.cluster.max_nodes)

    def check_release(self, node):
        hardware = self.cluster.hardware[node]
        assert self.scontrol.reasons[node] != A_PERSONS_REASON
        assert hardware.is_up
        assert not hardware.is_untested
        assert not hardware.faults
        self.steps_in_this_hold[node] = []

    def break_a_node(self):
        """A patrol finds the fault at once, so that every fault is one that the gate could know of."""
        node, probe = self.chance.choice(NAMES), self.chance.choice(["health"] * 5 + ["pcie"] * 3 + ["memtest"])
        hardware = self.cluster.hardware[node]
        if hardware.is_up and not (hardware.has_a_process or node in self.scontrol.jobs):
            self.scontrol.reservations.clear()  # They have expired.
            hardware.faults[probe] = self.chance.choice(CURES[probe])
            self.cluster.patrol()

    def interfere(self):
        node, dice = self.chance.choice(NAMES), self.chance.random()
        hardware = self.cluster.hardware[node]
        if dice < 0.2:
            self.scontrol.jobs.discard(node)
        elif dice < 0.5:
            hardware.has_a_process = hardware.is_up and self.chance.random() < 0.4
        elif dice < 0.75:  # A person resumes the node, and a job starts if it can.
            self.scontrol.reasons.pop(node, None)
            if self.stage == "gated" or not self.scontrol.is_reserved(node):
                self.resumed_unreserved.add(node)
            self.scontrol.start_a_job(node)
            self.steps_in_this_hold[node] = []
        elif dice < 0.85:
            self.scontrol.reasons[node] = A_PERSONS_REASON
        else:
            hardware.is_up = True

    def repair(self, is_disturbed=True):
        self.stepped_in_this_run, self.resumed_unreserved = set(), set()

        def stage(name):
            self.stage = name
            if name == "claimed":
                self.held_when_claimed = {node for node, why in self.scontrol.reasons.items() if "fleetcheck" in why}
            if is_disturbed and self.chance.random() < 0.08:
                raise Killed
            if is_disturbed and self.chance.random() < 0.08:
                self.interfere()

        said = self.cluster.repair(stage)
        if said is not None:  # A node that has had a step is tested or closed, even if a person resumed it meanwhile.
            for node in self.stepped_in_this_run:
                is_untested = self.cluster.hardware[node].is_untested
                assert not is_untested or node in self.scontrol.reasons or node in self.resumed_unreserved
        return said

    def play(self):
        actions = [self.break_a_node] * 4 + [self.repair] * 6 + [self.interfere] * 2
        for _ in range(16):
            self.chance.choice([*actions, self.cluster.patrol, self.cluster.lose_the_history])()


@pytest.mark.parametrize("seed", range(40))
def test_no_sequence_opens_an_unfit_node_touches_a_busy_one_or_repeats_a_step(cluster, seed):
    story = Story(cluster, seed)
    story.play()

    # Left in peace, the repairs come to an end, and leave no reservation behind.
    for _ in range(2 * len(NAMES)):
        story.repair(is_disturbed=False)
    cluster.on_step = lambda node, step: pytest.fail(f"{node} still gets a {step}")
    before = dict(cluster.state.repairs), dict(cluster.scontrol.reasons)
    story.repair(is_disturbed=False)
    assert (cluster.state.repairs, cluster.scontrol.reasons) == before
