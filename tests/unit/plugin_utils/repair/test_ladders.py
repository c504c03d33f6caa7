"""What a repair does with one kind of node after another, on a simulated cluster."""

import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import STEPS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.take_step import why_stop
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.repair_wording import REMEDY_WORDS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.repairs import cure_of
from tests.support.simulated_repairs import Killed


def hold(cluster, node="n0", **faults):
    cluster.hardware[node].faults |= faults
    cluster.patrol()
    assert node in cluster.scontrol.reasons
    return cluster.hardware[node]


def steps(cluster):
    return [step for _node, step in cluster.taken]


def kill_at(stage, occurrence=1):
    seen = []

    def on_stage(name):
        seen.append(name)
        if name == stage and seen.count(stage) == occurrence:
            raise Killed

    return on_stage


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({"health": "reset"}, ["reset"]),
        ({"health": "power_cycle"}, ["reset", "reboot", "power_cycle"]),
        ({"health": "reset", "pcie": "reboot"}, ["reboot"]),
    ],
)
def test_a_node_gets_the_lowest_step_that_all_its_faults_allow_until_it_is_cured(cluster, faults, expected):
    hold(cluster, **faults)
    said = cluster.repair()
    assert steps(cluster) == expected
    assert said["n0"].startswith(f"back in service after {REMEDY_WORDS[expected[-1]]}")
    assert (cluster.scontrol.reasons, cluster.scontrol.reservations) == ({}, {})
    (repair,) = cluster.state.repairs["n0"]
    assert repair["back_at"]
    assert cure_of(repair) == expected[-1]
    assert [attempt["cured"] for attempt in repair["attempts"]] == [False] * (len(expected) - 1) + [True]


def test_wrong_data_gets_no_step_even_beside_a_fault_that_has_one(cluster):
    hold(cluster, health="reset", memtest=None)
    assert cluster.repair()["n0"].startswith("it needs service. No step cures memtest.errors")
    assert not cluster.taken


def test_a_spent_ladder_stays_spent_until_another_step_is_allowed(cluster):
    cluster.steps = STEPS[:-1]
    hold(cluster, health="power_cycle")
    said = cluster.repair()["n0"]
    assert "remains after reset, reboot. The step power_cycle is not in gpu_repair_steps." in said
    assert cluster.scontrol.reasons["n0"].endswith("; repair: reset+reboot")
    cluster.patrol()
    assert cluster.repair()["n0"] == said
    cluster.lose_the_history()
    assert cluster.repair()["n0"] == said
    cluster.steps = STEPS
    assert cluster.repair()["n0"].startswith("back in service")
    assert steps(cluster) == ["reset", "reboot", "power_cycle"]


def test_a_fault_that_comes_back_after_two_repairs_goes_to_service_but_another_fault_does_not(cluster):
    for _ in range(2):
        hold(cluster, health="reset")
        assert cluster.repair()["n0"].startswith("back in service")
    hold(cluster, pcie="reboot")
    assert cluster.repair()["n0"].startswith("back in service")
    hardware = hold(cluster, health="reset")
    assert "has come back after 2 repairs" in cluster.repair()["n0"]
    assert steps(cluster) == ["reset", "reset", "reboot"]

    hardware.faults = {}
    cluster.patrol()
    by_a_person = cluster.state.repairs["n0"][-1]
    assert by_a_person["back_at"]
    assert cure_of(by_a_person) is None


def test_a_failed_reset_is_followed_by_a_reboot_and_by_no_load(cluster):
    hold(cluster, health="reset").reset_fails = True
    cluster.repair()
    attempts = cluster.state.repairs["n0"][0]["attempts"]
    assert [(each["step"], each["outcome"], each["cured"]) for each in attempts] == [
        ("reset", "failed", None),
        ("reboot", "done", True),
    ]


def test_a_node_that_does_not_come_back_is_power_cycled_if_that_is_allowed(cluster):
    hold(cluster, pcie="reboot").hangs_in_a_reboot = True
    assert cluster.repair()["n0"].startswith("back in service after a power cycle")


def test_a_node_that_comes_back_late_is_retested(cluster):
    cluster.steps = STEPS[:-1]
    hardware = hold(cluster, pcie="reboot")
    hardware.hangs_in_a_reboot = True
    for _ in range(2):
        assert cluster.repair()["n0"].startswith("it needs service. It did not come back.")
        assert "n0" in cluster.scontrol.reasons
    hardware.is_up = True
    assert cluster.repair()["n0"].startswith("back in service after a reboot")
    assert steps(cluster) == ["reboot"]


def test_a_node_that_is_merely_unreachable_is_not_power_cycled(cluster):
    hold(cluster, health="reset").is_up = False
    assert cluster.repair()["n0"].startswith("left alone, as it gave no answer")
    assert not cluster.taken


@pytest.mark.parametrize("keeps_notes", [True, False])
@pytest.mark.parametrize(
    ("stage", "occurrence"),
    [(stage, number) for stage in ("chosen", "claimed", "saved", "begun", "gated") for number in (1, 2)]
    + [(stage, number) for stage in ("stepped", "tested") for number in (1, 2, 3)],
)
def test_the_next_run_goes_on_where_a_killed_one_stopped(cluster, stage, occurrence, keeps_notes):
    hold(cluster, health="reboot").keeps_notes = keeps_notes
    assert cluster.repair(kill_at(stage, occurrence)) is None
    assert "n0" in cluster.scontrol.reasons or (stage, occurrence) == ("gated", 2)
    cluster.repair()
    assert steps(cluster) == ["reset", "reboot"]
    assert (cluster.scontrol.reasons, cluster.scontrol.reservations) == ({}, {})


def test_busy_nodes_and_other_peoples_nodes_are_left_alone(cluster):
    hold(cluster, "n0", health="reset").has_a_process = True
    hold(cluster, "n1", health="reset")
    hold(cluster, "n2", health="reset")
    cluster.scontrol.jobs.add("n1")
    cluster.scontrol.reasons["n2"] += "; until reviewed"
    assert cluster.repair() == {
        "n0": "its reset is left for the next run: process 42 uses a GPU",
        "n1": "Slurm has given it to a job",
        "n2": "it awaits a review",
    }
    cluster.scontrol.reasons["n2"] = "fan swap"
    assert "n2" not in cluster.repair()
    assert not cluster.taken


def test_only_as_many_nodes_are_repaired_as_the_limit_allows(cluster):
    cluster.max_nodes = "5%"
    for node in ("n1", "n2"):
        hold(cluster, node, health="reset")
    assert "gpu_repair_max_nodes" in cluster.repair()["n2"]
    assert cluster.taken == [("n1", "reset")]
    cluster.repair()
    assert cluster.scontrol.reasons == {}


def test_a_retest_that_began_before_a_step_does_not_release_the_node(cluster):
    """The patrol has passed the node, and a repair claims it before the patrol reaches its gate."""
    hardware = hold(cluster, health="reset")
    hardware.faults = {}
    reason, gate = cluster.scontrol.reasons["n0"], cluster._gate

    def claim_first(*arguments):
        cluster.scontrol.reasons["n0"] = f"{reason}; repair: reset"
        gate(*arguments)

    cluster._gate = claim_first
    cluster.patrol()
    assert cluster.scontrol.reasons["n0"].endswith("; repair: reset")


def test_a_node_that_was_resumed_after_the_controller_died_is_held_again_and_retested(cluster):
    hardware = hold(cluster, health="reboot")
    cluster.repair(kill_at("begun"))
    del cluster.scontrol.reasons["n0"]
    cluster.repair(kill_at("stepped"))
    assert (cluster.scontrol.reservations, "repair: reset" in cluster.scontrol.reasons["n0"]) == ({}, True)
    assert cluster.repair()["n0"].startswith("back in service after a reboot")
    assert (steps(cluster), hardware.is_untested) == (["reset", "reboot"], False)


@pytest.mark.parametrize("stage", ["chosen", "claimed", "saved"])
def test_a_node_that_goes_down_before_its_step_was_sent_is_not_power_cycled(cluster, stage):
    hardware = hold(cluster, health="reset")
    cluster.repair(kill_at(stage))
    hardware.is_up = False
    assert "no step of ours is known to have taken the node down" in cluster.repair()["n0"]
    hardware.is_up = True
    for _ in range(2):
        cluster.repair()
    assert (steps(cluster), cluster.scontrol.reasons) == (["reset"], {})


def test_a_node_that_refuses_the_login_after_its_reboot_is_not_power_cycled(cluster):
    hardware = hold(cluster, pcie="reboot")
    hardware.hangs_in_a_reboot = hardware.refuses_the_login = True
    assert "as the node is running" in cluster.repair()["n0"]
    assert steps(cluster) == ["reboot"]


def test_a_power_cycle_that_a_killed_run_never_began_is_still_taken(cluster):
    hold(cluster, pcie="reboot").hangs_in_a_reboot = True
    cluster.repair(kill_at("saved", 2))
    assert cluster.repair()["n0"].startswith("back in service after a power cycle")
    assert steps(cluster) == ["reboot", "power_cycle"]


def test_a_node_that_comes_back_after_the_power_command_has_failed_is_retested(cluster):
    hardware = hold(cluster, pcie="reboot")
    hardware.hangs_in_a_reboot = cluster.power_command_fails = True
    assert cluster.repair()["n0"].startswith("it needs service. It did not come back.")
    hardware.is_up = True
    assert cluster.repair()["n0"].startswith("back in service after a reboot")


def test_a_repair_goes_on_once_the_power_cycle_command_is_set(cluster):
    cluster.can_cycle = False
    hold(cluster, pcie="power_cycle")
    assert "lacks gpu_repair_power_cycle_command" in cluster.repair()["n0"]
    cluster.can_cycle = True
    assert cluster.repair()["n0"].startswith("back in service after a power cycle")


def test_a_node_that_always_refuses_its_step_keeps_no_other_waiting(cluster):
    cluster.max_nodes = "1"
    hold(cluster, "n0", health="reset").refuses_steps = True
    hold(cluster, "n1", health="reset")
    for _ in range(2):
        cluster.repair()
    assert cluster.taken == [("n1", "reset")]


def test_a_node_that_awaits_the_vendor_in_a_persons_reservation_takes_no_slot(cluster):
    cluster.max_nodes = "1"
    hold(cluster, "n0", health=None)
    cluster.repair()
    cluster.scontrol.reservations["vendor"] = ["n0"]
    hold(cluster, "n1", health="reset")
    assert cluster.repair()["n1"].startswith("back in service")


def test_a_step_that_failed_is_not_credited_with_a_persons_repair(cluster):
    hardware = hold(cluster, health="reset")
    hardware.reset_fails = True
    cluster.repair(kill_at("tested", 2))
    hardware.faults = {}
    cluster.scontrol.reservations.clear()
    cluster.patrol()
    (repair,) = cluster.state.repairs["n0"]
    assert (bool(repair["back_at"]), cure_of(repair)) == (True, None)


def test_reboots_from_which_most_nodes_are_not_back_stop_the_next_runs_for_a_day(cluster):
    cluster.steps = STEPS[:-1]

    def why(hours_later=0):
        return why_stop([], [own[-1] for own in cluster.state.repairs.values()], time.time() + 3600 * hours_later)

    for node in ("n0", "n1"):
        assert not why()
        hold(cluster, node, pcie="reboot").hangs_in_a_reboot = True
        cluster.repair()
    assert (why().startswith("The step reboot failed on 2 of 2 nodes."), why(hours_later=25)) == (True, None)
    cluster.hardware["n0"].is_up = True
    cluster.repair()
    assert not why()


@pytest.mark.parametrize(
    ("outcomes", "stops"),
    [("failed no_answer done", True), ("failed failed done done", False), ("not_possible not_possible failed", False)],
)
def test_a_run_stops_if_a_step_fails_on_most_nodes_on_which_it_is_possible(outcomes, stops):
    assert bool(why_stop([{"step": "reset", "outcome": each} for each in outcomes.split()], [], 0)) is stops


def test_a_node_that_is_resumed_during_its_step_and_gets_no_retest_is_held_again(cluster):
    hardware = hold(cluster, health="reset")

    def interfere(stage):
        if stage == "begun":
            del cluster.scontrol.reasons["n0"]
            hardware.has_a_process = True

    cluster.repair(interfere)
    assert cluster.scontrol.reasons["n0"].endswith("; repair: reset")
    hardware.has_a_process = False
    assert cluster.repair()["n0"].startswith("back in service after a GPU reset")


def test_a_step_that_is_not_allowed_is_asked_of_a_person_and_not_of_the_vendor(cluster):
    cluster.steps = ()
    hold(cluster, health="reset")
    assert cluster.repair()["n0"].startswith("it needs a person.")
    assert cluster.state.repairs["n0"][0]["needs"] == "step_by_hand"


def test_a_new_fault_of_a_cured_node_that_a_person_had_resumed_starts_a_new_repair(cluster):
    hold(cluster, health="reset")

    def take_over(stage):
        if stage == "begun":
            cluster.scontrol.reasons["n0"] = "fan swap"

    assert cluster.repair(take_over)["n0"].startswith("no longer ours")
    del cluster.scontrol.reasons["n0"]
    hold(cluster, health="reset")
    cluster.repair()
    assert (steps(cluster), len(cluster.state.repairs["n0"])) == (["reset", "reset"], 2)


@pytest.mark.parametrize("has_a_job", [False, True])
def test_a_node_that_was_resumed_after_its_reservation_had_expired_is_held_until_its_retest(cluster, has_a_job):
    hardware = hold(cluster, health="reset")
    cluster.repair(kill_at("stepped", 2))
    cluster.scontrol.reservations.clear()
    del cluster.scontrol.reasons["n0"]
    if has_a_job:
        cluster.scontrol.start_a_job("n0")
        cluster.patrol()  # Its passive probes pass.
        assert cluster.repair()["n0"] == "Slurm has given it to a job"
        assert cluster.scontrol.reasons["n0"].endswith("; repair: reset")
        cluster.scontrol.jobs.clear()
    assert cluster.repair()["n0"].startswith("back in service after a GPU reset")
    assert (steps(cluster), hardware.is_untested) == (["reset"], False)


def test_a_resumed_node_that_has_passed_a_patrols_load_since_its_step_stays_in_service(cluster):
    hold(cluster, health="reset")
    cluster.repair(kill_at("stepped", 2))
    cluster.scontrol.reservations.clear()
    del cluster.scontrol.reasons["n0"]
    cluster.patrol()
    assert (cluster.repair(), cluster.scontrol.reasons) == ({}, {})
