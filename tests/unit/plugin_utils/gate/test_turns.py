"""Which nodes a run loads and reserves."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import unix_time
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.prior import Prior
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reconcile import SCHEDULERS, SchedulerOutcome
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.turns import (
    Candidate,
    end_reservation,
    initial_turn,
    patrol_candidate,
    patrol_timing,
    take_turns,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.steps.job import deferred_if_busy
from tests.support.gate import gated, settings
from tests.support.simulated_repairs import Scontrol

SLURM, KUBERNETES = SCHEDULERS["slurm"], SCHEDULERS["kubernetes"]
DAY = 86400


class Controller:
    """A stand-in for scontrol. It refuses the commands whose first word is in `refuses`."""

    def __init__(self, states, refuses=(), reservations=""):
        self.states, self.refuses, self.reservations, self.sent = states, refuses, reservations, []

    def __call__(self, commands):
        return list(map(self._answer, commands))

    def _answer(self, command):
        if command[0] in self.refuses:
            return {"output": "", "error": "Access denied"}
        if command == list(SLURM.listing):
            listing = "".join(f"NodeName={name} A=1\n   State={state}\n" for name, state in self.states.items())
            return {"output": listing, "error": None}
        if command != list(SLURM.usage_listing):
            self.sent.append(command)
            if command[0] == "create":
                self.reservations += "ReservationName=fleetcheck-gpu-token A=1\n"
        return {"output": self.reservations, "error": None}


def turns(run, purpose="patrol", tried=None, names=None, allow_busy=False, **variables):
    variables = {"gpu_gate_scheduler": "slurm", "gpu_patrol_max_nodes": "all"} | variables
    hosts = [replace(settings(name, **variables), load_s=60, allow_busy=allow_busy) for name in names or run.states]
    candidates = [Candidate(host, initial_turn(purpose), (tried or {}).get(host.host, "")) for host in hosts]
    taken = take_turns(SLURM, run, candidates, "token", False)
    return SimpleNamespace(
        reserved=[host for host, turn in taken.by_host.items() if turn["reserved_until"]],
        deferred={host: turn["obstacle"] for host, turn in taken.by_host.items() if turn["deferred"]},
        trouble=taken.trouble,
    )


@pytest.mark.parametrize("purpose", ["onboard", "patrol"])
def test_a_node_that_the_health_check_may_resume_is_reserved_though_it_is_closed(purpose):
    reasons = {"a": "healthcheck: site.mounts", "b": "prolog: memtest.errors", "c": "fail: site.mounts"}
    run = Controller({name: f"IDLE+DRAIN\n   Reason={for_slurm(reason)}" for name, reason in reasons.items()})
    assert turns(run, purpose).reserved == ["a"]


def test_the_longest_untested_go_first_and_another_patrols_nodes_count():
    other = "ReservationName=fleetcheck-gpu-other Nodes=x NodeCnt=1 CoreCnt=1 State=ACTIVE\n"
    run = Controller(dict.fromkeys("abcd", "IDLE"), reservations=other + other.replace("ACTIVE", "INACTIVE"))
    taken = turns(run, tried={"a": "2026-03-03", "b": "2026-03-02", "c": "2026-03-01"}, gpu_patrol_max_nodes=3)
    assert (taken.reserved, taken.deferred.keys()) == (["c", "d"], {"a", "b"})


@pytest.mark.parametrize(
    ("state", "by_a_patrol", "by_onboard"),
    [
        ("IDLE", True, True),
        ("MIXED", False, False),
        ("IDLE+COMPLETING", False, False),
        ("ALLOCATED+DRAIN", False, False),
        ("IDLE+PLANNED", False, True),
        ("IDLE+RESERVED", False, True),
        ("IDLE+CLOUD+POWERED_DOWN", False, True),
        ("IDLE+DRAIN\n   Reason=fan", False, True),
        ("IDLE+DRAIN\n   Reason=fleetcheck.gpu error: host.unreachable", True, True),
    ],
)
def test_which_nodes_are_loaded(state, by_a_patrol, by_onboard):
    loads = [not turns(Controller({"a": state}), purpose).deferred for purpose in ("patrol", "onboard")]
    assert loads == [by_a_patrol, by_onboard]


@pytest.mark.parametrize("refused", ["--all", "--oneliner"])
@pytest.mark.parametrize("purpose", ["patrol", "onboard", "validate"])
def test_nothing_is_loaded_if_the_scheduler_cannot_be_read(refused, purpose):
    taken = turns(Controller({"a": "IDLE"}, [refused]), purpose)
    assert taken.deferred == {"a": "unreserved"}
    assert "Access denied" in taken.trouble


def test_allow_busy_overrides_that_for_onboard_but_not_for_a_patrol():
    deferred = [
        turns(Controller({"a": "IDLE"}, ["--all"]), each, allow_busy=True).deferred for each in ("onboard", "patrol")
    ]
    assert deferred == [{}, {"a": "unreserved"}]


def test_validate_only_reads():
    run = Controller({"a": "IDLE", "b": "MIXED"})
    taken = turns(run, "validate", names=["a", "b", "unknown"])
    assert (taken.deferred.keys(), taken.trouble, run.sent) == ({"b"}, None, [])


def test_a_patrol_loads_nothing_that_it_could_not_reserve_but_onboard_goes_on():
    patrol, onboard = (turns(Controller({"a": "IDLE"}, ["create"]), purpose) for purpose in ("patrol", "onboard"))
    assert (patrol.deferred, onboard.deferred) == ({"a": "unreserved"}, {})
    assert "Access denied" in patrol.trouble
    assert "Access denied" in onboard.trouble


def test_onboard_spares_an_allocated_node_though_the_reservations_cannot_be_read():
    run = Controller({"a": "IDLE", "b": "MIXED"}, ["--oneliner"])
    assert turns(run, "onboard", allow_busy=True).deferred.keys() == {"b"}


def test_a_name_that_slurm_did_not_list_is_not_reserved():
    run = Controller({"a": "IDLE"})
    assert turns(run, names=["ALL", "a"]).deferred.keys() == {"ALL"}
    assert "nodes=a" in run.sent[0]


def test_a_node_that_could_not_be_held_or_that_another_run_is_loading_stays_reserved():
    run = Controller(dict.fromkeys("abc", "IDLE"), reservations="ReservationName=fleetcheck-gpu-token A=1\n")
    turn = initial_turn("patrol") | {"reserved_until": 1}
    hosts = [gated("a", turn=turn), gated("b", "fail: gpu.lost", turn), gated("c", turn=turn | {"obstacle": "locked"})]
    outcomes = {"a": SchedulerOutcome(), "b": SchedulerOutcome(trouble="Access denied"), "c": SchedulerOutcome()}
    assert end_reservation(SLURM, run, hosts, outcomes, "token") is None
    assert run.sent == [["update", "reservationname=fleetcheck-gpu-token", "nodes=b,c"]]


@pytest.mark.parametrize(
    ("limits", "claims", "is_busy"),
    [
        ({"nvidia.com/gpu": "10"}, "", True),
        ({"amd.com/gpu": "8"}, "", True),
        ({"amd.com/cpx_nps4": "1"}, "", True),
        ({"nvidia.com/gpu.shared": "1"}, "", True),
        ({"nvidia.com/mig-1g.10gb": "1"}, "", True),
        ({}, '[{"name":"gpu"}]', True),
        ({"nvidia.com/gpu": "0", "cpu": "1"}, "", False),
    ],
)
def test_which_pods_hold_a_gpu(limits, claims, is_busy):
    resources = json.dumps({"limits": limits}, separators=(",", ":"))
    assert bool(KUBERNETES.usage({}, f"a\t{resources}\t{claims}\tJob\tusers/train\n", time.time()).busy) == is_busy


@pytest.mark.parametrize(
    ("tried_days_ago", "loaded_days_ago", "has_come", "is_due"),
    [(None, None, True, True), (6, 6, False, False), (8, 8, True, True), (0.5, 9, False, True), (2, None, True, True)],
)
def test_whose_turn_it_is(tried_days_ago, loaded_days_ago, has_come, is_due):
    now = unix_time("2026-03-20T00:00:00Z")
    tried, loaded = (
        time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - days * DAY)) if days else ""
        for days in (tried_days_ago, loaded_days_ago)
    )
    assert patrol_timing(tried, loaded, 7 * DAY, now) == (has_come, is_due)


def test_a_busy_gpu_does_not_hide_anothers_failure():
    def record(check, status, tested=False):
        finding = {"check": check, "status": status, "message": "In use."}
        return {"event": "record", "record": {"probe": "memtest", "findings": [finding], "gpus": [{"tested": tested}]}}

    busy, failed, turn = record("gpu.busy", "error"), record("memtest.errors", "fail"), initial_turn("patrol")
    assert [event["turn"] for event in deferred_if_busy([busy], turn)] == [turn | {"deferred": "in use"}]
    assert deferred_if_busy([record("gpu.busy", "error", True)], turn)[0]["turn"]["obstacle"] == "interrupted"
    assert deferred_if_busy([busy], initial_turn("validate")) == [busy]
    assert deferred_if_busy([record("node.locked", "error")], turn)[0]["turn"]["obstacle"] == "locked"
    assert deferred_if_busy([busy, failed], turn) == [busy, failed]
    assert deferred_if_busy([busy], None) == [busy]


def test_newly_upgraded_nodes_go_first_within_the_limit_and_one_that_was_tried_does_not():
    priors = {
        "oldest": Prior(True, tried="2026-01-01T00:00:00Z"),
        "older": Prior(True, tried="2026-01-02T00:00:00Z"),
        "tried": Prior(True, tried="2026-02-20T00:00:00Z", upgrade="driver 1 -> 2"),
        "upgraded": Prior(True, False, *["2026-02-28T23:00:00Z"] * 2, upgrade="driver 1 -> 2", upgrade_is_untried=True),
    }
    variables, now = {"gpu_gate_scheduler": "slurm", "gpu_patrol_max_nodes": 2}, unix_time("2026-03-01T00:00:00Z")
    candidates = [patrol_candidate(settings(name, **variables), prior, "", now) for name, prior in priors.items()]
    taken = take_turns(SLURM, Controller(dict.fromkeys(priors, "IDLE")), candidates, "token", False)
    assert [host for host, turn in taken.by_host.items() if not turn["deferred"]] == ["oldest", "upgraded"]


def test_a_patrol_does_not_load_a_held_node_that_a_repair_has_handed_over_for_service():
    scontrol = Scontrol()
    scontrol.reasons = dict.fromkeys(("n0", "n1"), "fleetcheck.gpu fail: xid.fatal")
    priors = {"n0": Prior(True, needs_service=True), "n1": Prior(True), "n2": Prior(True, needs_service=True)}
    variables = {"gpu_gate_scheduler": "slurm", "gpu_patrol_max_nodes": "all"}
    candidates = [patrol_candidate(settings(name, **variables), prior, "", 0) for name, prior in priors.items()]
    taken = take_turns(SLURM, scontrol, candidates, "token", False)
    assert {host: turn["deferred"] for host, turn in taken.by_host.items() if turn["deferred"]} == {
        "n0": "it awaits service; run onboard after that"
    }
