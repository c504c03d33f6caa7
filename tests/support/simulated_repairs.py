"""The playbook repair's rounds on a simulated cluster: real decisions, claims, gate and state, but no process.

Only Slurm's daemon and the nodes' hardware are models. `Stage` is called between any two actions of a run, so that a
test can change the cluster there, or kill the run by raising `Killed`.
"""

import copy
import dataclasses
import secrets
from dataclasses import dataclass, field, replace

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import (
    BOOTING_STEPS,
    REBOOT,
    RESET,
    SERVICE,
    STEPS,
    NoAnswer,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import utc_now
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import GatedHost, SchedulerReading, decide
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reconcile import reconcile
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.results import gate_result
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.scheduler import read_nodes
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm import Slurm
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.turns import (
    end_reservation,
    initial_turn,
    scheduler_readings,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, observation_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.observations import apply_all, observations_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.pasts import attach_pasts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.validations import failure_event
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair import node_repair as rounds
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.faults import probes_to_retest
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.held_nodes import (
    find_held_nodes,
    known_host,
    reserve_for_steps,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.next_action import RunContext, last_attempt
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.settings import RepairSettings
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.take_step import wait_for_the_end
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.samples import samples_by_host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.state import State
from tests.support import gate
from tests.support.simulated_cluster import NAMES, Cluster, Trial

PROBES = {"health": RESET, "pcie": REBOOT, "memtest": SERVICE}  # with the ladder that the tests give each one's fault
SLURM = Slurm()


class Killed(Exception):
    pass


@dataclass
class Hardware:
    faults: dict = field(default_factory=dict)  # by probe: the lightest step that cures its fault, or None
    boot: str = "first"
    is_up: bool = True
    hangs_in_a_reboot: bool = False
    refuses_the_login: bool = False  # while it is not up
    refuses_steps: bool = False
    reset_fails: bool = False
    has_a_process: bool = False
    keeps_notes: bool = True  # False for a node without a disk
    notes: dict = field(default_factory=dict)
    is_untested: bool = False  # No load has run since its last step.

    def status(self, step_id=None):
        if not self.is_up:
            return NoAnswer("No route to host.", not self.refuses_the_login)
        obstacle = "process 42 uses a GPU" if self.has_a_process else None
        return {"boot": self.boot, "is_booting": False, "obstacle": obstacle, "result": self.notes.get(step_id)}

    def take(self, step, step_id):
        self.is_untested = True
        if step == "reset" and self.reset_fails:
            self.notes[step_id] = {"outcome": "failed", "detail": "In use by another client."}
            return
        self.notes[step_id] = {"outcome": "begun" if step in BOOTING_STEPS else "done", "detail": ""}
        cured = STEPS[: STEPS.index(step) + 1]
        self.faults = {probe: cure for probe, cure in self.faults.items() if cure not in cured}
        if step in BOOTING_STEPS:
            self.boot, self.is_up = secrets.token_hex(4), not (step == "reboot" and self.hangs_in_a_reboot)
            if not self.keeps_notes:
                self.notes = {}


class Scontrol:
    """Answers the commands that the gate sends to Slurm, and refuses all others."""

    def __init__(self):
        self.reasons, self.comments, self.jobs, self.reservations = {}, {}, set(), {}
        self.on_resume = lambda _node: None

    def is_reserved(self, node):
        return any(node in nodes for nodes in self.reservations.values())

    def start_a_job(self, node):
        if node not in self.reasons and not self.is_reserved(node):
            self.jobs.add(node)

    def _describe(self, node):
        flags = ["ALLOCATED" if node in self.jobs else "IDLE"]
        lines = []
        if node in self.reasons:
            flags.append("DRAIN")
            lines.append(f"   Reason={self.reasons[node]} [root@2026-01-01T00:00:00]")
        if self.is_reserved(node):
            flags.append("MAINTENANCE")
        if self.comments.get(node):
            lines.append(f"   Comment={self.comments[node]}")
        return "\n".join([f"NodeName={node} Arch=x86_64", f"   State={'+'.join(flags)}", *lines]) + "\n\n"

    def _answer(self, words):
        if words[1:] == ["show", "nodes"]:
            return "".join(map(self._describe, NAMES))
        if words[1:] == ["show", "reservations"]:
            return "".join(f"ReservationName={name} NodeCnt=1 State=ACTIVE\n" for name in self.reservations)
        given = dict(word.split("=", 1) for word in words if "=" in word)
        if words[0] == "delete":
            del self.reservations[given["reservationname"]]
        elif "reservationname" in given:
            assert (words[0] == "create") != (given["reservationname"] in self.reservations)
            self.reservations[given["reservationname"]] = given["nodes"].split(",")
        else:
            for node in given["nodename"].split(","):
                self.comments[node] = given.get("comment", self.comments.get(node))
                if given.get("state") == "drain":
                    self.reasons[node] = given["reason"]
                elif "state" in given:
                    self.on_resume(node)
                    del self.reasons[node]
        return ""

    def __call__(self, commands):
        return [{"output": self._answer(words), "error": None} for words in commands]


class RepairedCluster:
    def __init__(self, folder, measured, steps=STEPS, max_nodes="100%"):
        self._cluster = Cluster(folder, measured, without_a_journal=NAMES)
        self.hardware = {name: Hardware() for name in NAMES}
        self.scontrol, self.steps, self.max_nodes = Scontrol(), tuple(steps), max_nodes
        self.can_cycle, self.power_command_fails = True, False
        self.on_step = lambda _node, _step: None
        self.lose_the_history()

    def lose_the_history(self):
        self.state = State(is_a_history=True, counter=f"history {secrets.token_hex(4)}")

    def _settings(self, name):
        variables = {"gpu_gate_scheduler": "slurm", "gpu_gate_require_probes": ["memtest"], "gpu_gate_max_held": "all"}
        return RepairSettings(gate.settings(name, **variables), self.steps, self.max_nodes, 0, 0, "/", self.can_cycle)

    def _new_run(self):
        return Run({"id": secrets.token_hex(4), "started_at": utc_now(), "check_mode": False})

    def _validate(self, run, turns):
        """Run the probes that each host's turn allows, and judge them. Return the observations."""
        listed = read_nodes(SLURM, self.scontrol)
        for name, turn in turns.items():
            hardware, controller = self.hardware[name], self._cluster.controller
            if hardware.has_a_process and not turn["deferred"]:
                turn = {**turn, "deferred": "a process uses a GPU"}
            probes = ["health"] if turn["deferred"] else ["health", "memtest", *turn["retests"]]
            trials = [Trial(probe, probe in hardware.faults) for probe in PROBES if probe in probes]
            plan = {"level": "standard", "probes": [trial.probe for trial in trials], "at": utc_now(), "turn": turn}
            plan |= {"validation": secrets.token_hex(8), "began": self.state.next_moment() | controller.moment()}
            if reason := SLURM.our_reason(self._settings(name).gate, listed[name]):
                plan |= {"held_for": reason.faults, "has_repair_steps": bool(reason.repair_steps)}
            elif name not in self.scontrol.reasons and not self.scontrol.is_reserved(name):
                plan["held_for"] = ""
            run.apply([{"event": "plan", "host": name, "plan": plan}])
            events = [failure_event(name, {"unreachable": True, "msg": "No route to host."})]
            if hardware.is_up:
                events = self._cluster.probe(self._cluster.nodes[name], trials, plan["validation"], run.header["id"])
                hardware.is_untested &= bool(turn["deferred"])
            run.apply(event | {"host": name, "at": utc_now(), "moment": controller.moment()} for event in events)
        mappings = {each.name: copy.copy(getattr(self.state, each.name)) for each in dataclasses.fields(State)}
        attach_pasts(State(**mappings), run, samples_by_host(run), NAMES)
        for name, verdict in judge_fleet(run).verdicts.items():
            run.hosts[name].verdict = verdict
        return {name: observation_of(run, run.hosts[name], run.hosts[name].verdict, {}) for name in turns}

    def _gate(self, observations, readings, token, stage):
        hosts = []
        for name, observation in observations.items():
            settings, turn = self._settings(name).gate, observation.host.plan["turn"]
            verdict = {**observation.verdict, "probes": [], "check_mode": False, "turn": turn, "sets_up": False}
            hosts.append(GatedHost(settings, decide(verdict, settings), turn, readings[name]))
        outcomes = reconcile(SLURM, self.scontrol, hosts, False, observations.get)
        stage("gated")
        end_reservation(SLURM, self.scontrol, hosts, outcomes, token)
        for host in hosts:
            name = host.settings.host
            observations[name].host.gate, readings[name] = gate_result(host, outcomes[name]), outcomes[name].reading

    def patrol(self):
        """Load every idle node, whether it is held or not, and gate them all."""
        run, settings = self._new_run(), [self._settings(name).gate for name in NAMES]
        readings = scheduler_readings(SLURM, settings, read_nodes(SLURM, self.scontrol))
        turns = {}
        for name in NAMES:
            is_busy = name in self.scontrol.jobs or self.scontrol.is_reserved(name)
            turns[name] = initial_turn("patrol", "it is busy" if is_busy else None) | {"retests": ["pcie"]}
        self._gate(self._validate(run, turns), readings, "patrol", lambda _name: None)
        apply_all(self.state, observations_of(run, judge_fleet(run)))

    def repair(self, stage=lambda _name: None):
        """Return what the run says of each held node, or None if it was killed."""
        run = self._new_run()
        try:
            return self._repair(run, stage)
        except Killed:
            return None
        finally:
            apply_all(self.state, observations_of(run, judge_fleet(run)))

    def _repair(self, run, stage):
        known = [known_host(self._settings(name), self.state) for name in NAMES]
        found, token = find_held_nodes(SLURM, self.scontrol, known, False), run.header["id"]
        nodes = {node.settings.gate.host: rounds.NodeRepair(node) for node in found.idle}
        readings = {name: SchedulerReading(each.node.reason, True) for name, each in nodes.items()}

        def save(node_repair):
            nodes[node_repair.host] = node_repair
            if node_repair.was_worked_on:
                run.apply([{"event": "repair", "host": node_repair.host, "repair": node_repair.repair}])

        moving = list(nodes)
        for number in range(len(STEPS) + 3):
            if not moving:
                return found.left_alone | {name: each.next.text for name, each in nodes.items()}
            if number:
                stage("chosen")
                claims = reserve_for_steps(
                    SLURM, self.scontrol, [rounds.reserve_request_for(nodes[name]) for name in moving], token
                )
                stage("claimed")
                for name, claim in claims.items():
                    save(rounds.after_reserving(nodes[name], claim, utc_now()))
                    if not claim.why_not:
                        readings[name] = SchedulerReading(claim.reason, True)
                        save(self._take_step(nodes[name], stage))
            stage("stepped")
            observations = self._validate(run, {name: nodes[name].turn() for name in moving})
            stage("tested")
            if number:
                self._gate(observations, readings, token, stage)
            proposed = [self._propose(nodes[name], observations[name], readings[name], token) for name in moving]
            for node_repair in proposed if number else rounds.limit_to_max_nodes(proposed, found.free_slots):
                save(rounds.accept(node_repair))
            moving = [name for name in moving if nodes[name].next.kind]
        raise AssertionError("The run needs more rounds than the playbook has.")

    def _propose(self, node_repair, observation, reading, token):
        node_repair = replace(node_repair, status=self.hardware[node_repair.host].status())
        context = RunContext(secrets.token_hex(8), token, utc_now(), observation.began, token)
        node_repair = rounds.propose(node_repair, observation, reading.reason, context)
        return replace(node_repair, retests={probe: {} for probe in probes_to_retest(node_repair.diagnosis.failures)})

    def _take_step(self, node_repair, stage):
        hardware, attempt = self.hardware[node_repair.host], last_attempt(node_repair.repair)
        if attempt["outcome"] == "done":
            return rounds.ready_for_retest(node_repair)
        if node_repair.next.kind == "take":
            stage("saved")
            if hardware.is_up and (hardware.has_a_process or hardware.refuses_steps):
                return rounds.after_step(node_repair, {"outcome": "not_taken", "detail": "A process."}, utc_now())
            if attempt["step"] == "power_cycle" and self.power_command_fails:
                return rounds.after_step(node_repair, {"outcome": "failed", "detail": "Status 1."}, utc_now())
            if hardware.is_up or attempt["step"] == "power_cycle":
                self.on_step(node_repair.host, attempt["step"])
                hardware.take(attempt["step"], attempt["id"])
            stage("begun")
            node_repair = rounds.after_sending(node_repair)
            attempt = last_attempt(node_repair.repair)
        return rounds.after_step(
            node_repair, wait_for_the_end(attempt, 0, lambda: hardware.status(attempt["id"])), utc_now()
        )
