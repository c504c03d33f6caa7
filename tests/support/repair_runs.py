"""Records runs with the events that the playbook repair saves. No playbook runs, and no step is really taken."""

import copy
import secrets

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.event_order import uptime_moment
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import RESET
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import gpu_subject
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.validations import with_arrival_time
from tests.support.alerts import add_gate_result
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.simulated import host_events, measure, twin

CHECK, ADDRESS = "memory.remap_pending", "0000:00:06.0"
EVIDENCE = "/srv/gpu-reports/1/evidence/n.tar.gz"


def sound_and_awaiting_a_reset(folder):
    """Return a node's facts: sound, and with a GPU whose remapped row takes effect only after a reset."""
    node = Node(folder / "node")
    sound = measure(node, ["health", "pcie", "memtest", "stress"])
    node.gpu.answer("GetRemappedRows", [0, 0, 1, 0])
    return sound, sound | run_module("health", node, fail_on="never")["ansible_facts"]


class RepairedNode:
    """One host of a `Diary`. Each method adds to a recording what the playbook would."""

    def __init__(self, diary, facts, name="n"):
        self.diary, self.name = diary, name
        self.sound, self.faulty = (twin(each, name) for each in facts)
        self.repair = self.found_at = None
        self.check, self.address, self.ladder = CHECK, ADDRESS, RESET

    def validate(self, recording, facts, decision=None, held_for=CHECK, **gate):
        plan = {"validation": secrets.token_hex(8), "at": self.diary.now, "held_for": held_for}
        plan["has_repair_steps"] = bool(held_for and self.repair and self.repair["attempts"])
        events = host_events(self.name, copy.deepcopy(facts), began=recording.began | uptime_moment(), **plan)
        recording.add(with_arrival_time(event) | {"at": self.diary.now} for event in events)
        recording.give_verdicts()
        if decision:
            add_gate_result(recording, self.name, decision, **gate)

    def run(self, facts, decision, **more):
        """Record a whole run of another playbook, and return the host's part of report.json."""
        recording = self.diary.start({})
        self.validate(recording, facts, decision, **more)
        return recording.finish(partial=False)[0]["hosts"][self.name]

    def fail(self):
        host = self.run(self.faulty, "held", held_for="")
        self.found_at = self.diary.now
        return host

    def save(self, recording, **changes):
        self.repair = {**self.repair, **changes, "revision": self.repair["revision"] + 1}
        recording.add([{"event": "repair", "host": self.name, "repair": copy.deepcopy(self.repair)}])

    def begin(self, recording=None):
        """Look at the node and open a repair, in a new run unless one is given. Return the run's recording."""
        recording = recording or self.diary.start({})
        self.validate(recording, self.faulty)
        part = next(gpu["uuid"] for gpu in self.faulty["gpu_info"]["gpus"] if gpu["pci_address"] == self.address)
        fault = {"check": self.check, "subject": gpu_subject(self.address), "part": part, "ladder": list(self.ladder)}
        self.repair = {"id": secrets.token_hex(8), "revision": 0, "began": {}, "at": self.diary.now, "faults": [fault]}
        self.repair |= {"found_at": self.found_at or self.diary.now, "attempts": [], "evidence": EVIDENCE}
        self.repair["deferred_at"] = None
        self.save(recording, needs=None, why="", held_for="", allowed=[], back_at=None)
        return recording

    def _change_attempt(self, recording, **changes):
        *earlier, last = self.repair["attempts"]
        self.save(recording, attempts=[*earlier, last | changes])

    def step(self, recording, step, outcome="done", detail=""):
        """Take a step, which lasts five minutes. With the outcome "begun", the run hears no more of it."""
        attempt = {"id": secrets.token_hex(8), "step": step, "run": recording.run.header["id"], "at": self.diary.now}
        attempt |= {"ended_at": None, "boot": "b", "reservation": "r", "outcome": "begun", "detail": ""}
        others = [other for other in self.repair["attempts"] if other["step"] != step]
        self.save(recording, attempts=[*others, attempt | {"was_sent": True, "retests": 0, "cured": None}])
        self.diary.clock += 300
        if outcome != "begun":
            self._change_attempt(recording, outcome=outcome, detail=detail, ended_at=self.diary.now)

    def retest(self, recording, cured, decision=None, **gate):
        decision = decision or ("admitted" if cured else "held")
        self.validate(recording, self.sound if cured else self.faulty, decision, **gate)
        self._change_attempt(recording, cured=cured)

    def try_steps(self, recording, *steps, cured):
        """Take each step and retest. Only the last step can cure the node."""
        for step in steps:
            self.step(recording, step)
            self.retest(recording, cured and step == steps[-1])

    def hand_over(self, recording, why="No step is left."):
        self.save(recording, needs="service", why=why)
