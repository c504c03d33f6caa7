"""A real slurmctld: a node stays drained until the test that failed it has passed, whatever happens in between."""

import contextlib
import os
import shlex
import shutil
import signal

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import unix_time
from tests.support import gate
from tests.support.acceptance import Acceptance
from tests.support.fleet import Fleet
from tests.support.history import finding, found
from tests.support.node import NODE_PYTHON
from tests.support.slurm import Slurm, can_run
from tests.support.waiting import job_of, processes_of, wait_until

JOURNAL = "**/fleetcheck-gpu/journal*"
OFF_THE_BUS = "[ 4000.000000] NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"
# This code shifts Python's clock. Debian's faketime would break time.sleep from Python 3.11 on.
WRONG_CLOCK = """
import time
true_time, true_gmtime = time.time, time.gmtime
time.time = lambda: true_time() + {ahead_s}
time.gmtime = lambda seconds=None: true_gmtime(time.time() if seconds is None else seconds)
"""
WRONG_SM = [{"sm": 7, "units": ["integer"]}]


@pytest.fixture
def slurm(need, tmp_path):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", ["n1", "n2", "n3", "n4"]) as server:
        yield server


@pytest.fixture
def make_fleet(tmp_path, slurm):
    """The fleet's runs have only the probe pcie, unless a test asks for more."""
    fleets = []

    def make(sshd=None):
        fleets.append(fleet := Fleet(tmp_path, sshd))
        fleet.vars |= slurm.gate_vars | {"gpu_gate_new_node_reason": "new node"}
        fleet.vars |= {"gpu_validate_probes": ["pcie"], "gpu_gate_require_probes": ["pcie"]}
        return fleet

    yield make
    for node in (node for fleet in fleets for node in fleet.nodes.values()):
        for pid in processes_of(node):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def fleet(make_fleet):
    return make_fleet()


def drained(fleet, slurm):
    return {name: why for name, (state, why) in slurm.states().items() if name in fleet.nodes and state != "open"}


def run(fleet, slurm, held, playbook="onboard", *arguments, **variables):
    """Run a playbook, assert that exactly the nodes in `held` are drained, and return the report's hosts."""
    ran = fleet.play(playbook, *arguments, **variables)
    assert "Report: " in ran.stdout, ran.stdout
    assert sorted(drained(fleet, slurm)) == held, ran.stdout
    return fleet.report()["hosts"]


def hang_in_stress(*nodes):
    for node in nodes:
        node.gpu.cuda_faults["matmul"] = "hang"


def repair(*nodes):
    for node in nodes:
        node.gpu.cuda_faults, node.gpu.wrong_sms = {}, []


def wait_for_stress(playbook, *nodes):
    def all_have_begun():
        assert playbook.poll() is None, playbook.stdout.read()
        return all(any(node.root.glob(f"{JOURNAL}/*.stress.json")) for node in nodes)

    wait_until(all_have_begun)


def die(node, *, with_its_folder=False):
    pid, folder = job_of(node)
    if with_its_folder:
        folder = folder.rename(folder.with_name(f"gone-{folder.name}"))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not processes_of(node))
    if with_its_folder:
        shutil.rmtree(folder)


def test_a_lighter_test_does_not_release(fleet, slurm):
    """n1 has NVLinks down. n2 computes wrongly while both its GPUs are under load."""
    unlinked, hot = fleet.add("n1", 2, "switches"), fleet.add("n2", 2, "direct")
    unlinked.gpu.nvlinks(12)
    hot.gpu.wrong_words_per_product = 1
    fleet.host_vars["n1"]["gpu_validate_probes"] = ["health", "pcie"]
    fleet.host_vars["n2"]["gpu_validate_probes"] = ["pcie", "stress"]
    run(fleet, slurm, ["n1", "n2"])
    assert drained(fleet, slurm)["n1"].startswith("nvlink.down")

    hot.gpu.wrong_words_per_product = 0
    fleet.host_vars["n1"]["gpu_validate_probes"] = ["pcie", "memtest"]
    for probe, gpus in {"pcie": "all", "memtest": "all", "stress": [hot.gpu.address]}.items():
        fleet.options.setdefault(probe, {})["gpus"] = gpus
    hosts = run(fleet, slurm, ["n1", "n2"])
    assert finding(hosts["n1"], "history.standing")["measured"] == "nvlink.down"
    assert finding(hosts["n2"], "history.standing")["measured"] == "stress.wrong_results"

    unlinked.gpu.nvlinks(18)
    fleet.host_vars["n1"]["gpu_validate_probes"] = ["health", "pcie"]
    fleet.options["stress"]["gpus"] = "all"
    run(fleet, slurm, [])


def test_a_node_that_dies_under_load_must_finish_that_load_but_a_cancelled_one_need_not(fleet, slurm):
    killed, rebooted, cancelled = nodes = [fleet.add(name) for name in ("n1", "n2", "n3")]
    hang_in_stress(*nodes)
    with fleet.start("onboard", gpu_validate_probes=["pcie", "stress"]) as onboard:
        wait_for_stress(onboard, *nodes)
        die(killed)
        die(rebooted, with_its_folder=True)
        assert fleet.play("cancel", "--limit", cancelled.name).returncode == 0
        output = onboard.communicate()[0]
    assert fleet.verdicts() == dict.fromkeys(fleet.nodes, "error"), output
    assert sorted(drained(fleet, slurm)) == ["n1", "n2", "n3"]

    repair(*nodes)
    hosts = run(fleet, slurm, ["n1", "n2"])
    assert found(hosts["n3"]) == []
    for name in ("n1", "n2"):
        assert "The stress load did not finish" in finding(hosts[name], "history.standing")["message"]
        assert "must pass: stress" in drained(fleet, slurm)[name]
    assert not Acceptance.in_folder(fleet.latest).accepts

    run(fleet, slurm, [], "onboard", "--limit", "n1,n2", gpu_validate_probes=["pcie", "stress"])
    assert Acceptance.in_folder(fleet.latest).accepts


def test_what_a_node_was_doing_when_it_was_lost_is_settled_once_it_is_back(make_fleet, slurm, sshd):
    fleet = make_fleet(sshd)
    died, reinstalled, miscomputed, cut_off = (fleet.add(name) for name in ("n1", "n2", "n3", "n4"))
    hang_in_stress(died, reinstalled, miscomputed)
    fleet.host_vars["n4"]["gpu_validate_options"] = {"all": cut_off.options, **fleet.options, "stress": {"duration": 3}}
    miscomputed.gpu.wrong_sms = WRONG_SM
    thorough = ["pcie", "stress"]
    for name, own in fleet.host_vars.items():
        own["gpu_validate_probes"] = ["pcie", "compute", "stress"] if name == "n3" else thorough
    with fleet.start("onboard", gpu_validate_reconnect_timeout="1s") as onboard:
        wait_for_stress(onboard, cut_off)
        survivor, its_folder = job_of(cut_off)
        os.kill(survivor, signal.SIGSTOP)  # Pause the job, so that it cannot end while its node is reachable.
        wait_for_stress(onboard, died, reinstalled, miscomputed)
        sshd.stop()
        os.kill(survivor, signal.SIGCONT)
        for node in (died, reinstalled, miscomputed):
            die(node, with_its_folder=True)
        output = onboard.communicate()[0]
    assert sorted(drained(fleet, slurm)) == ["n1", "n2", "n3", "n4"], output
    assert all(("host.unreachable", None) in found(host) for host in fleet.report()["hosts"].values())

    wait_until(lambda: not processes_of(cut_off))
    shutil.rmtree(its_folder, ignore_errors=True)
    (journal,) = reinstalled.root.glob(JOURNAL)
    shutil.rmtree(journal)
    repair(died, reinstalled, miscomputed)
    sshd.start()
    hosts = run(fleet, slurm, ["n1", "n2", "n3"], gpu_validate_probes=["pcie"])
    assert found(hosts["n4"]) == []
    assert all("must pass: " in why and "stress" in why for why in drained(fleet, slurm).values())
    assert any(str(each["measured"]).startswith("compute.") for each in hosts["n3"]["findings"])

    run(fleet, slurm, ["n3"], "onboard", "--limit", "!n4", gpu_validate_probes=thorough)
    assert "must pass: compute" in drained(fleet, slurm)["n3"]


def test_a_finding_outlives_a_controller_that_is_killed(fleet, slurm):
    node = fleet.add("n1")
    slurm.set("n1", "drain", "new node")  # An open node would stay reserved for the run that is killed.
    node.gpu.wrong_sms = WRONG_SM
    hang_in_stress(node)
    with fleet.start("onboard", gpu_validate_probes=["compute", "stress"], gpu_gate_require_probes=[]) as onboard:
        wait_for_stress(onboard, node)
        os.killpg(onboard.pid, signal.SIGKILL)
    _pid, folder = job_of(node)
    assert fleet.play("cancel").returncode == 0
    shutil.rmtree(folder, ignore_errors=True)

    repair(node)
    hosts = run(fleet, slurm, ["n1"])
    assert finding(hosts["n1"], "history.standing")["measured"].startswith("compute.")
    assert "must pass: compute" in drained(fleet, slurm)["n1"]
    run(fleet, slurm, [], gpu_validate_probes=["pcie", "compute"])


def test_a_long_onboard_does_not_resume_a_node_that_a_patrol_has_drained_meanwhile(fleet, slurm):
    quick, slow = fleet.add("n1", gpu_validate_probes=["health", "pcie"]), fleet.add("n2")
    fleet.host_vars["n2"]["gpu_validate_probes"] = ["stress"]
    hang_in_stress(slow)
    with fleet.start("onboard") as onboard:
        wait_for_stress(onboard, slow)
        wait_until(lambda: quick.loaded() and not processes_of(quick))
        quick.log += OFF_THE_BUS
        run(fleet, slurm, ["n1"], "patrol", "--limit", "n1")
        die(slow)
        output = onboard.communicate()[0]
    assert drained(fleet, slurm).get("n1", "").startswith("xid.fatal"), output
    assert not gate.decisions(fleet)["n1"]["admitted"]
    fleet.play("report", gpu_report_from="history")
    assert fleet.verdicts()["n1"] == "fail"


def python_with_a_clock(folder, python, hours_ahead):
    """Make a Python whose date is wrong and whose uptime is right. It does not inherit its parent's wrong date."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(WRONG_CLOCK.format(ahead_s=hours_ahead * 3600))
    path = f"{shlex.quote(str(folder))}${{PYTHONPATH:+:$PYTHONPATH}}"
    (folder / "python").write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(python)} "$@"\n')
    (folder / "python").chmod(0o755)
    return str(folder / "python")


@pytest.mark.parametrize("ahead", ["controller", "node"])
def test_a_clock_that_was_eight_hours_ahead_changes_no_order(fleet, slurm, ahead):
    fails_later, repaired, _sound = (fleet.add(name).gpu for name in ("n1", "n2", "n3"))
    repaired.corrupts_copies, true_python = True, fleet.controller_python
    hours = {"controller": 0, "node": 0, ahead: 8}
    fleet.controller_python = python_with_a_clock(fleet.root / "controller", true_python, hours["controller"])
    node_python = python_with_a_clock(fleet.root / "node", NODE_PYTHON, hours["node"])
    hosts = run(fleet, slurm, ["n2"], ansible_python_interpreter=node_python)
    dates = {"controller": fleet.report()["run"]["started_at"], "node": hosts["n1"]["probes"]["pcie"]["started_at"]}
    assert unix_time(dates.pop(ahead)) - unix_time(*dates.values()) > 7 * 3600
    runs, fleet.controller_python = [str(fleet.latest.resolve())], true_python

    fails_later.corrupts_copies, repaired.corrupts_copies = True, False
    run(fleet, slurm, ["n1"], "onboard", "--limit", "n1,n2")
    runs.append(str(fleet.latest.resolve()))
    standing = fleet.play("history").stdout
    assert "n1, pcie.corruption" in standing
    assert "n2, " not in standing
    fleet.play("report", gpu_report_from=runs)
    assert fleet.verdicts() == {"n1": "fail", "n2": "pass", "n3": "pass"}

    gate.loaded(fleet)
    run(fleet, slurm, ["n1"], "patrol", "--limit", "n3", gpu_patrol_every="1s")
    assert gate.loaded(fleet) == ["n3"]


def lead_to(fleet, name, node):
    fleet.host_vars[name]["gpu_validate_options"] = {"all": node.options, **fleet.options}


def test_a_name_that_leads_to_another_machine_releases_nothing(fleet, slurm):
    broken, sound = fleet.add("n1"), fleet.add("n2")
    sound.files["sys/class/dmi/id/product_serial"] = "CHASSIS-2"
    broken.gpu.corrupts_copies = True
    run(fleet, slurm, ["n1"])

    lead_to(fleet, "n1", sound)
    for limit in ("n1", "n1,n2"):
        hosts = run(fleet, slurm, ["n1"], "onboard", "--limit", limit, gpu_validate_batch_size=1)
        assert "The machine of n2 answered" in finding(hosts["n1"], "history.identity")["message"]
    assert found(hosts["n2"]) == []

    fleet.add("n2-ib")
    lead_to(fleet, "n2-ib", sound)
    assert fleet.play("validate", "--limit", "n2-ib").returncode == 0
    assert fleet.verdicts() == {"n2-ib": "pass"}

    broken.gpu.corrupts_copies = False
    lead_to(fleet, "n1", broken)
    run(fleet, slurm, [], "onboard", "--limit", "n1")


def test_two_new_names_for_one_machine_are_not_admitted(fleet, slurm):
    """Two host names lead to one machine. Either name may be wrong, and stand for a machine that was never loaded."""
    node, _never_reached = fleet.add("n1"), fleet.add("n2")
    slurm.set("n1,n2", "drain", "new node")
    lead_to(fleet, "n2", node)
    hosts = run(fleet, slurm, ["n1", "n2"], gpu_validate_batch_size=1)
    assert "n1" in finding(hosts["n2"], "history.identity")["message"]

    fleet.host_vars["n2"] = {}
    run(fleet, slurm, [])
