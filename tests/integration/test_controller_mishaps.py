"""Commands that leave work out, slips in settings, and a controller that runs short."""

import json
import os
import subprocess
import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from tests.support import gate
from tests.support.paths import CHECKOUT

pytestmark = pytest.mark.slow
SAVED = CHECKOUT / "tests/saved_runs/format-1"


def said(ran):
    """Older releases of Ansible wrap their errors."""
    return " ".join(ran.stdout.split())


def runs(fleet):
    return sorted(path.name for path in fleet.latest.parent.glob("2*"))


def controller_with(fleet, line):
    wrapper = fleet.root / "controller"
    wrapper.write_text(f'#!/bin/sh\n{line}\nexec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    fleet.controller_python = str(wrapper)


@pytest.mark.parametrize(
    ("playbook", "arguments", "cause"),
    [
        ("validate", ["--limit", "a", "-e", "gpu_hosts=b"], "--limit leaves none"),
        ("onboard", ["--tags", "gpu"], "--tags left out every task"),
        ("validate", ["--start-at-task", "Wait for the probes"], "without --start-at-task"),
        ("validate", ["-e", "gpu_validate_probes=health, memtest"], "the space after 'health,'"),
    ],
    ids=["a limit that shares no host", "tags that select nothing", "a start after the plan", "a space in a list"],
)
@pytest.mark.versions
def test_a_command_that_would_leave_work_out_is_refused_and_leaves_no_run(fleet, playbook, arguments, cause):
    fleet.add("a")
    fleet.add("b", gpu_validate_level="quick")
    ran = fleet.play(playbook, "--limit", "a", *arguments)
    assert (ran.returncode != 0, said(ran).count(cause), runs(fleet)) == (True, 1, []), ran.stdout


def test_tags_that_select_only_a_sites_own_play_are_no_mistake(fleet):
    fleet.add("a")
    own = {"hosts": "all", "gather_facts": False, "tasks": [{"debug": {}, "tags": "web"}]}
    assert fleet.play([{"import_playbook": "fleetcheck.gpu.validate"}, own], "--tags", "web").returncode == 0


def test_a_start_after_the_plan_is_named_without_the_callback_too(fleet):
    fleet.add("a")
    ran = fleet.play(gate.own_play("gpu_validate"), "--start-at-task", "Give each host its verdict")
    assert (ran.returncode, "'Check the settings' did not run" in ran.stdout) == (2, True), ran.stdout


@pytest.mark.parametrize("how", ["tags", "a condition"])
@pytest.mark.versions
def test_a_gate_whose_validation_was_skipped_drains_nobody(fleet, how):
    fleet.add("a", gpu_gate_scheduler="slurm", gpu_gate_scontrol=f"{fleet.root}/absent")
    (play,) = gate.own_play("gpu_validate", "gpu_gate")
    play["tasks"][0]["when"], play["tasks"][1]["tags"] = how == "tags", "gate"
    arguments = ["--tags=gate"] if how == "tags" else []
    ran = fleet.play([play], *arguments)
    assert (ran.returncode, "Tell the scheduler" in ran.stdout) == (2, False), ran.stdout
    assert f"{how} left out the role gpu_validate" in ran.stdout


@pytest.mark.parametrize("how", [{"when": False}, {"tags": "never"}])
@pytest.mark.versions
def test_a_gate_whose_validation_was_never_included_drains_nobody(fleet, how):
    fleet.add("a", gpu_gate_scheduler="slurm", gpu_gate_scontrol=f"{fleet.root}/absent")
    (play,) = gate.own_play("gpu_validate", "gpu_gate")
    play["tasks"] = [{"include_role": task["import_role"]} for task in play["tasks"]]
    play["tasks"][0] |= how
    ran = fleet.play([play])
    assert (ran.returncode, "Tell the scheduler" in ran.stdout) == (2, False), ran.stdout
    assert "left out the role gpu_validate" in ran.stdout


def test_the_gate_holds_a_failed_host_though_the_rest_were_not_validated(fleet):
    fleet.vars["gpu_validate_probes"] = "health"
    fleet.add("a", gpu_validate_expected_gpu_count=8)
    fleet.add("b")
    (play,) = gate.own_play("gpu_validate", "gpu_gate")
    play["tasks"][0]["when"] = "inventory_hostname == 'a'"
    assert "a" in gate.play(fleet, [play]).stats["gpu_held"]


@pytest.mark.versions
def test_validate_and_report_under_a_limit_agree_on_thresholds_and_name_the_slips(fleet):
    fleet.vars["gpu_validate_model_thresholds"] = {"H100": {"min_h2d_gbs": 1}}
    fleet.add("a", gpu_validate_model_thresholds_rack7={"H100": {"min_d2h_gbs": 80}}, gpu_count=1)
    fleet.vars["motd"] = "{{ not_defined }}"
    given = {"gpu_validate_probes": "pcie", "gpu_validate_min_h2d_gbs": 70, "gpu_expected_gpu_count": 8}
    for playbook, code in (("validate", 2), ("report", 0)):
        ran = fleet.play(playbook, "--limit", "a", **given)
        before, _, summary = ran.stdout.partition("GPU validation:")
        limits = sorted(found["limit"] for found in fleet.report()["hosts"]["a"]["findings"])
        assert (ran.returncode, limits, len(fleet.report()["run"]["notes"])) == (code, [70, 80], 2), ran.stdout
        assert "min_h2d_gbs is 70.0, from -e, and not the 1.0 that was set for H100" in summary
        assert "Did you mean gpu_validate_expected_gpu_count?" in summary
        assert before.count("fail: pcie.") == (playbook == "validate"), "a failure is printed once"
    assert len(runs(fleet)) == 2


@pytest.mark.parametrize("playbook", ["validate", "report"])
def test_a_full_report_disk_fails_the_command_and_leaves_latest(fleet, need, playbook):
    need(subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode == 0, "root, to mount")
    for name in "ab":
        fleet.add(name)
    small, kept = fleet.latest.parent, fleet.root / "kept"
    small.mkdir()
    script = f'mount -t tmpfs -o size=40k none {small}; ln -s old {small}/latest; "$@"; code=$?; cp -a {small} {kept}'
    controller_with(fleet, f"exec unshare -m sh -c '{script}; exit $code' - {sys.executable} \"$@\"")
    ran = fleet.play(playbook, gpu_validate_probes="health", gpu_report_from=str(SAVED))
    assert (ran.returncode != 0, os.readlink(kept / "latest")) == (True, "old"), ran.stdout
    assert ("No space left" in said(ran), "/report.html" in ran.stdout) == (True, False), ran.stdout

    fleet.controller_python = sys.executable
    assert fleet.play("report", gpu_report_from=str(next(kept.glob("2*")))).returncode == 0
    assert len(fleet.verdicts()) == {"validate": 2, "report": 5}[playbook]


def test_a_saved_number_that_has_become_text_is_named_and_leaves_no_run(fleet):
    text = (SAVED / "results.jsonl").read_text().replace('"gpu_count":1', '"gpu_count":"1"')
    (saved := fleet.root / "saved.jsonl").write_text(text)
    fleet.add("a")
    ran = fleet.play("report", gpu_report_from=str(saved))
    assert (ran.returncode, ran.stdout.count("node.gpu_count`"), runs(fleet)) == (2, 1, []), ran.stdout


def test_a_controller_that_runs_out_of_memory_says_so(fleet):
    with (saved := fleet.root / "saved.jsonl").open("w") as sparse:
        sparse.truncate(2 << 30)
    fleet.add("a")
    controller_with(fleet, "ulimit -d 300000")
    ran = fleet.play("report", gpu_report_from=str(saved))
    assert (ran.returncode, "The controller ran out of memory" in ran.stdout) == (2, True), ran.stdout


@pytest.mark.versions
def test_an_ad_hoc_probe_prints_its_answer_and_keeps_the_facts_for_those_who_ask(fleet):
    node = fleet.add("a", gpus=2).write()
    options = json.dumps(node.options | {"thresholds": {"expected_gpu_count": 8}})
    command = [sys.executable, "-m", "ansible", "adhoc", "a", "-i", fleet.write(), "-m", "fleetcheck.gpu.gpu_health"]
    short, whole = (
        subprocess.run(
            [*command, "-a", options, *more],
            env=os.environ | fleet.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        for more in ([], ["-v"])
    )
    assert (short.returncode, len(short.stdout.splitlines()) < 15) == (2, True), short.stdout
    assert json.loads(short.stdout.partition("=>")[2])["findings"][0].startswith("fail: gpu.count")
    assert '"temperature_c"' in whole.stdout
    modules = {probe.module for probe in PROBES.values() if probe.module}
    assert modules <= {path.stem for path in (CHECKOUT / "plugins/action").iterdir()}
