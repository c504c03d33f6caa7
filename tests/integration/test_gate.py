"""The gate with no scheduler. tests/slow/gate tests it against real schedulers."""

import subprocess

import pytest
import yaml

from tests.support import gate
from tests.support.node import NODE_PYTHON
from tests.support.paths import CHECKOUT

EXAMPLES = CHECKOUT / "examples/gating"


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


@pytest.mark.slow
def test_a_bad_node_is_held_repaired_retested_and_admitted(fleet):
    fleet.add("good")
    bad = fleet.add("bad", layout="direct")
    bad.gpu.trained_at(5, 8)
    first = gate.play(fleet, example("onboard-then-announce.yml"))
    assert (first.stats["gpu_admitted"], first.stats["gpu_held"]) == (["good"], ["bad"]), first.stdout
    assert "pcie.width on 0000:3b:00.0" in first.stats["gpu_held_reasons"]["bad"]
    assert "good is in service" in first.stdout
    assert "bad is in service" not in first.stdout
    assert first.returncode == 2

    bad.gpu.trained_at(5, 16)
    retest = gate.play(fleet, "onboard", "--limit", f"@{fleet.latest}/retest.txt")
    assert (retest.returncode, retest.stats["gpu_admitted"], retest.stats["gpu_held"]) == (0, ["bad"], [])
    assert fleet.verdicts() == {"bad": "pass"}


@pytest.mark.slow
@pytest.mark.versions
def test_the_roles_in_an_own_play_hold_a_fleet_that_is_wholly_unreachable(fleet):
    fleet.add("off", **gate.unreachable())
    run = gate.play(fleet, example("roles-in-your-play.yml"))
    assert "Ticket for off: error: host.unreachable" in run.stdout
    assert run.returncode == 0


@pytest.mark.slow
def test_no_saved_pass_counts_and_a_scheduler_that_fails_is_told(fleet):
    saved = {"status": "pass", "tested": ["pcie", "memtest"], "gpu_count": 1, "findings": []}
    fleet.add("n1", gpu_validate_result=saved, gpu_verdict=saved)
    fleet.add("n2", gpu_gate_scheduler="Slurm", gpu_gate_scontrol=f"{fleet.root}/absent")
    run = gate.play(fleet, gate.own_play("gpu_gate", serial=1))
    assert (run.stats["gpu_admitted"], run.stats["gpu_held"]) == ([], ["n1", "n2"]), run.stdout
    assert "n1: would be held (error: no result from this run)" in run.stdout
    assert "n2: NOT GATED" in run.stdout
    assert "absent cannot be run" in run.stdout
    assert run.returncode == 2


def play_with_an_unfit_host(fleet):
    """Return a play that validates and gates its one host, and then has a task that an unfit host must not reach."""
    fleet.add("n1", gpu_validate_probes="health", gpu_validate_expected_gpu_count=8)
    (play,) = gate.own_play("gpu_validate", "gpu_gate")
    play["tasks"].append({"debug": {"msg": "Handed to users"}})
    return play


@pytest.mark.versions
@pytest.mark.parametrize("how", ["import_role", pytest.param("include_role", marks=pytest.mark.slow)])
def test_the_gate_runs_though_every_host_is_unfit_and_then_fails_them(fleet, how):
    play = play_with_an_unfit_host(fleet)
    play["tasks"][:2] = [{how: task["import_role"]} for task in play["tasks"][:2]]
    run = gate.play(fleet, [play])
    assert run.stats["gpu_held_reasons"] == {"n1": "fail: gpu.count"}, run.stdout
    assert (run.returncode, "Handed to users" in run.stdout) == (2, False)


@pytest.mark.slow
def test_a_play_that_ends_before_its_gate_says_so(fleet):
    play = play_with_an_unfit_host(fleet)
    play["tasks"].insert(1, {"debug": {"msg": "Between the roles"}})
    run = gate.play(fleet, [play])
    assert "no node is held" in " ".join(run.stdout.split()), run.stdout
    assert (run.returncode, "Between the roles" in run.stdout) == (2, False)


@pytest.mark.slow
def test_the_gate_runs_though_every_host_is_unfit_in_a_list_of_roles(fleet):
    play = play_with_an_unfit_host(fleet)
    play |= {"roles": ["fleetcheck.gpu.gpu_validate", "fleetcheck.gpu.gpu_gate"], "tasks": play["tasks"][2:]}
    run = gate.play(fleet, [play])
    assert run.stats["gpu_held"] == ["n1"], run.stdout
    assert (run.returncode, "Handed to users" in run.stdout) == (2, False)


@pytest.mark.slow
@pytest.mark.parametrize("skipped_by", [{"when": False}, {"tags": "never"}])
def test_an_unfit_host_fails_though_the_gate_after_it_is_skipped(fleet, skipped_by):
    play = play_with_an_unfit_host(fleet)
    play["tasks"][1] |= skipped_by
    run = gate.play(fleet, [play])
    assert (run.returncode, "Handed to users" in run.stdout) == (2, False), run.stdout


def test_one_hosts_bad_setting_is_refused_before_any_node_is_loaded(fleet):
    nodes = [fleet.add("n1"), fleet.add("n2", gpu_gate_scheduler="slrum")]
    run = gate.play(fleet, "onboard")
    assert "Did you mean slurm?" in run.stdout
    assert run.returncode != 0
    assert [node.loaded() for node in nodes] == [[], []]


@pytest.mark.slow
@pytest.mark.versions
def test_a_host_that_failed_earlier_is_held_once_even_if_its_settings_cannot_be_read(fleet):
    fleet.add("early")
    fleet.add("nameless", gpu_gate_scheduler="slurm", gpu_gate_node_name="{{ ansible_facts.hostname }}")
    for name in ("n1", "n2", "z1"):
        fleet.add(name)
    (play,) = gate.own_play("gpu_gate", serial=3)
    play["tasks"].insert(0, {"fail": {}, "when": "inventory_hostname in ['early', 'nameless']"})
    play["tasks"].append({"debug": {"msg": "The group is {{ groups.gpu_held | sort | join(',') }}."}})
    run = gate.play(fleet, [play])
    assert sorted(run.stats["gpu_held"]) == ["early", "n1", "n2", "nameless", "z1"], run.stdout
    assert "The group is early,n1,n2,nameless,z1." in run.stdout
    assert "nameless: NOT GATED" in run.stdout
    assert "no setting of" not in run.stdout


@pytest.mark.slow
def test_a_preview_of_a_real_validation_admits_nobody(fleet):
    fleet.add("n1")
    plays = gate.own_play("gpu_validate", "gpu_gate")
    plays[0]["tasks"][0]["check_mode"] = False
    run = gate.play(fleet, plays, "--check")
    assert run.stats["gpu_held_reasons"] == {"n1": "fit, but check mode admits nobody"}, run.stdout


@pytest.mark.slow
def test_a_preview_does_not_hold_a_new_node_for_lacking_what_the_real_run_installs(fleet):
    bare = fleet.root / "python"
    subprocess.run([NODE_PYTHON, "-m", "venv", "--without-pip", bare], check=True)
    fleet.vars["ansible_python_interpreter"] = str(bare / "bin/python")
    fleet.environment["HOME"] = str(fleet.root)
    for name, install in (("new", True), ("unmanaged", False)):
        options = {"all": {"host_root": str(fleet.add(name, gpu_runtime_install=install).root)}}
        fleet.host_vars[name]["gpu_validate_options"] = options
    run = gate.play(fleet, "onboard", "--check", gpu_validate_probes="health,pcie,memtest")
    reasons = run.stats["gpu_held_reasons"]
    assert reasons["new"] == "check mode ran no load probe; fit if they pass", run.stdout
    assert reasons["unmanaged"].startswith("error: runtime.library")


@pytest.mark.versions
def test_the_free_strategy_is_refused_before_the_scheduler_is_told(fleet):
    fleet.add("n1")
    run = gate.play(fleet, gate.own_play("gpu_gate", strategy="free"))
    assert "strategy: linear" in run.stdout
    assert "Tell the scheduler" not in run.stdout
    assert run.returncode != 0


@pytest.mark.slow
def test_a_patrol_with_no_scheduler_loads_nothing_and_says_that_nothing_was_changed(fleet):
    node = fleet.add("n1")
    run = gate.play(fleet, "patrol")
    assert (node.loaded(), run.returncode, run.stats["gpu_deferred"]) == ([], 0, ["n1"]), run.stdout
    assert "No scheduler is set (gpu_gate_scheduler), so nothing was changed." in run.stdout
    for name in ("report.txt", "report.html"):
        assert "No scheduler is set, so nothing was changed." in (fleet.latest / name).read_text()
    assert gate.decisions(fleet)["n1"]["changes"] == []
