"""A fault that one run found is also reported by another controller, the node command and a module in a play."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import command
from tests.support.fleet import Fleet
from tests.support.history import finding, found

CALLBACK = {"ANSIBLE_CALLBACKS_ENABLED": "fleetcheck.gpu.report"}
NEW = "The history is new"


def standing(host):
    return finding(host, "history.standing")["measured"]


@pytest.fixture
def failed_once(fleet):
    """Return a fleet whose node n1 corrupted copies in one run. Later runs will not find that fault again."""
    gpu = fleet.add("n1").gpu
    gpu.corrupts_copies = True
    fleet.play(gpu_validate_probes=["pcie"])
    assert fleet.verdicts() == {"n1": "fail"}
    gpu.corrupts_copies = False
    return fleet


def test_another_working_directory_hears_of_a_failure_and_of_the_pass_that_clears_it(failed_once, tmp_path):
    elsewhere = Fleet(tmp_path / "elsewhere")
    elsewhere.nodes, elsewhere.host_vars = failed_once.nodes, failed_once.host_vars
    first = elsewhere.play(gpu_validate_probes=["health"])
    assert (first.returncode, standing(elsewhere.report()["hosts"]["n1"])) == (2, "pcie.corruption")
    assert NEW in first.stdout

    second = elsewhere.play(gpu_validate_probes=["pcie"])
    assert (second.returncode, NEW in second.stdout) == (0, False), second.stdout
    back = failed_once.play(gpu_validate_probes=["health"])
    assert failed_once.verdicts() == {"n1": "pass"}, back.stdout


def test_what_a_hook_finds_reaches_the_controller_and_the_next_hook(fleet):
    node = fleet.add("n1")
    assert fleet.play(gpu_validate_probes=["pcie"]).returncode == 0
    node.gpu.corrupts_copies = True
    prolog = ("--level=prolog", "--probes=pcie", "--line")
    assert command.check(node, *prolog).stdout.startswith("pcie.corruption")

    node.gpu.corrupts_copies = False
    passive = command.check(node, "--probes=health", "--json")
    assert (passive.returncode, standing(json.loads(passive.stdout))) == (1, "pcie.corruption")
    assert fleet.play(gpu_validate_probes=["health"]).returncode == 2
    assert standing(fleet.report()["hosts"]["n1"]) == "pcie.corruption"
    assert "n1, pcie.corruption" in fleet.play("history").stdout

    assert fleet.play(gpu_validate_probes=["pcie"], gpu_validate_options={"all": node.options}).returncode == 0
    assert command.check(node, "--probes=health").returncode == 0


def task(fleet, module, name, options=None, **keywords):
    options = fleet.nodes["n1"].options | (options or {})
    return {f"fleetcheck.gpu.{module}": options, "register": name, **keywords}


def play(fleet, *tasks, **variables):
    """Return (status, whether the task failed) for each task, keyed by the name that the task registers."""
    results = fleet.root / "results.json"
    registered = ", ".join(f"'{each['register']}': {each['register']}" for each in tasks)
    save = {"copy": {"content": "{{ {" + registered + "} | to_json }}", "dest": str(results)}}
    fleet.environment |= CALLBACK
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": [*tasks, save]}], **variables)
    assert ran.returncode == 0, ran.stdout
    return {name: (each["status"], each["failed"]) for name, each in json.loads(results.read_text()).items()}


def test_a_module_gives_the_answer_that_the_report_gives(failed_once):
    fleet, polled = failed_once, {"async": 60, "poll": 1}
    assert play(
        fleet,
        task(fleet, "gpu_health", "plain", ignore_errors=True),
        task(fleet, "gpu_health", "polled", ignore_errors=True, **polled),
        task(fleet, "gpu_health", "never", {"fail_on": "never"}),
        task(fleet, "gpu_health", "polled_never", {"fail_on": "never"}, **polled),
    ) == {"plain": ("fail", True), "polled": ("fail", True), "never": ("fail", False), "polled_never": ("fail", False)}
    assert standing(fleet.report()["hosts"]["n1"]) == "pcie.corruption"

    arguments = ["-i", fleet.write(), "-m", "fleetcheck.gpu.gpu_health", "-a", json.dumps(fleet.nodes["n1"].options)]
    ad_hoc = subprocess.run(
        [sys.executable, "-m", "ansible", "adhoc", "n1", *arguments],
        cwd=fleet.root,
        env=os.environ | fleet.environment,
        input="",
        capture_output=True,
        text=True,
    )
    assert (ad_hoc.returncode, "pcie.corruption" in ad_hoc.stdout) == (2, True), ad_hoc

    waivers = [{"check": "pcie.corruption", "reason": "The riser is on order"}]
    assert play(fleet, task(fleet, "gpu_health", "waived"), gpu_validate_waivers=waivers) == {"waived": ("pass", False)}
    assert fleet.verdicts() == {"n1": "pass"}


@pytest.mark.parametrize("keywords", [{}, {"async": 60, "poll": 1}], ids=["plain", "polled"])
def test_a_play_that_repeats_the_failed_test_gets_that_far(failed_once, keywords):
    fleet = failed_once
    assert play(
        fleet,
        task(fleet, "gpu_health", "before"),
        task(fleet, "gpu_pcie_validate", "retest", fleet.options["pcie"], **keywords),
        task(fleet, "gpu_health", "after"),
    ) == {"before": ("fail", False), "retest": ("pass", False), "after": ("pass", False)}
    assert found(fleet.report()["hosts"]["n1"]) == []
