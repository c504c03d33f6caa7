"""The node's side of a repair: the real calls and the real detached process, on a node with stand-in programs."""

import os
import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.packing import unpack
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.repair import calls
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.repair.notes import Notes
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.lock import node_lock
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.shipment import packed_job_code, packed_repair_code
from tests.support.amd import AmdNode
from tests.support.node import Port
from tests.support.probes import checks, record
from tests.support.repair_programs import DCGM, FABRIC_MANAGER, PERSISTENCE_DAEMON
from tests.support.repair_tools import RepairTools, unit
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def tools(make_node, need):
    need(os.geteuid() == 0, "root")
    return RepairTools(make_node(gpus=2))


def status(tools, step_id=None, check_mode=False):
    return calls.repair_status(str(tools.root), step_id, unpack(packed_repair_code())[0], check_mode)


def start(tools, step, step_id="one", check_mode=False, **changed):
    request = {"id": step_id, "step": step, "host_root": str(tools.root)}
    request["gpus"] = [gpu.address for gpu in tools.node.gpus[:1]]
    request |= {"cause": "xid.fatal\non GPU 0", "boot": tools.boot} | changed
    return calls.start_step(request, unpack(packed_repair_code())[0], check_mode)


def ending(tools, step_id="one"):
    wait_until(lambda: status(tools, step_id)["result"]["outcome"] != "begun")
    result = status(tools, step_id)["result"]
    return result["outcome"], result["detail"]


def take(tools, step, step_id="one", **changed):
    assert start(tools, step, step_id, **changed)["outcome"] == "begun"
    return ending(tools, step_id)


def health(tools):
    return checks(record("health", tools.node))


def is_unrestored(tools):
    return ("host.unrestored", "fail") in checks(record("host", tools.node))


def files_of(tools):
    return {path: path.read_bytes() for path in (tools.root / "var").rglob("*") if path.is_file()}


def test_a_reset_cures_an_xid_and_leaves_the_node_as_it_was(tools):
    with tools.changing() as machine:
        machine.units["gpu-clocks.service"] = unit()
        machine.units[PERSISTENCE_DAEMON]["required_by"] = ["gpu-clocks.service"]
        machine.state["busy_resets"] = 1
        gpu = machine.gpus[tools.node.gpu.address]
        gpu |= {"compute_mode": "Exclusive_Process", "clocks.applications.graphics": "1500"}
        gpu |= {"fabric.state": "Completed", "registers_after": 1}
    before = tools.units(), tools.gpus()
    before[1][tools.node.gpu.address]["registers_after"] = 0
    tools.plant_xid(48, cured_by="reset")
    assert health(tools) == [("xid.fatal", "fail")]

    assert take(tools, "reset") == ("done", "Reset GPU 0000:3b:00.0.")
    assert (tools.units(), tools.gpus()) == before
    assert (health(tools), is_unrestored(tools)) == ([("xid.recovered", "warn")], False)
    assert tools.syslog() == [
        "repair step reset (one) begins. Cause: xid.fatal on GPU 0",
        "repair step reset (one) done: Reset GPU 0000:3b:00.0.",
    ]
    assert start(tools, "reset")["outcome"] == "done"
    assert (tools.steps_taken(), status(tools)["obstacle"]) == (["reset"], None)


def test_an_xid_that_outlasts_a_reset_ends_with_a_reboot(tools):
    tools.plant_xid(48, cured_by="reboot")
    assert take(tools, "reset")[0] == "done"
    assert health(tools) == [("xid.fatal", "fail"), ("xid.recovered", "warn")]
    first_boot = tools.boot
    assert take(tools, "reboot", "two") == ("done", f"The node has booted again, with the boot id {tools.boot}.")
    assert status(tools)["boot"] == tools.boot != first_boot
    assert health(tools) == []
    assert sum("reboot (two) done" in line for line in tools.syslog()) == 1


def test_a_reset_that_fails_restores_all_and_excuses_nothing(tools):
    before = tools.units(), tools.gpus()
    tools.plant_xid(48, cured_by="reset")
    tools.fail("reset")
    outcome, detail = take(tools, "reset")
    assert outcome == "failed"
    assert "status 255" in detail
    assert "Unknown Error" in detail
    assert (tools.units(), tools.gpus()) == before
    assert health(tools) == [("xid.fatal", "fail")]


def test_what_cannot_be_restored_fails_the_step_and_the_rest_is_restored(tools):
    tools.fail(f"start {DCGM}")
    tools.fail("power limit")
    outcome, detail = take(tools, "reset")
    assert outcome == "failed"
    assert f"start {DCGM} ended with status 1" in detail
    assert "--power-limit=500.00" in detail
    assert tools.units()[PERSISTENCE_DAEMON] == "active"
    assert {gpu["persistence_mode"] for gpu in tools.gpus().values()} == {"Enabled"}

    tools.mend(f"start {DCGM}")
    tools.mend("power limit")
    assert (take(tools, "restart_services", "two")[0], is_unrestored(tools)) == ("done", True)
    assert (take(tools, "reboot", "three")[0], is_unrestored(tools)) == ("done", False)


def test_a_daemon_that_the_container_runtime_needs_is_not_stopped(tools):
    with tools.changing() as machine:
        machine.units["containerd.service"] = unit()
        machine.units[PERSISTENCE_DAEMON]["required_by"] = ["containerd.service"]
    assert take(tools, "restart_services")[0] == "done"
    assert not [
        each for each in tools.commands() if each.endswith(("stop containerd.service", f"stop {PERSISTENCE_DAEMON}"))
    ]


def test_the_next_status_call_restores_what_a_killed_step_changed(tools):
    before = tools.units(), tools.gpus()
    tools.block("reset")
    start(tools, "reset")
    wait_until(lambda: tools.is_blocked("reset"))
    assert status(tools)["obstacle"] == "the repair step reset is still running"
    assert start(tools, "reboot", "two")["outcome"] == "not_taken"
    assert start(tools, "reset")["outcome"] == "begun"
    tools.kill_step("reset")
    wait_until(lambda: not Notes(str(tools.root)).read("one")["process"])

    files = files_of(tools)
    assert status(tools, "one", check_mode=True)["result"]["outcome"] == "failed"
    assert (files_of(tools), tools.units()[DCGM], len(tools.syslog())) == (files, "inactive", 1)
    assert is_unrestored(tools)

    outcome, detail = ending(tools)
    assert outcome == "failed"
    assert "killed" in detail
    assert "has been restored" in detail
    assert (tools.units(), tools.gpus(), tools.steps_taken()) == (*before, [])
    assert not is_unrestored(tools)


@pytest.mark.parametrize("why", ["before Ampere", "an old driver", "no Fabric Manager"])
def test_peers_are_reset_together_where_they_must_be(tools, why):
    if why == "no Fabric Manager":
        Port(tools.node, None, "0000:07:00.0", kind="0x068000").files["vendor"] = "0x10de"
        tools.node.write()
    with tools.changing() as machine:
        machine.units.clear()
        machine.state["nvswitch"] = why == "no Fabric Manager"
        for gpu in machine.gpus.values():
            if why == "before Ampere":
                gpu["compute_cap"] = "7.0"
            elif why == "an old driver":
                del gpu["compute_cap"]
    assert take(tools, "reset") == ("done", "Reset GPUs 0000:3b:00.0, 0000:4b:00.0.")


def test_a_reset_says_which_setting_it_could_not_keep(tools):
    with tools.changing() as machine:
        machine.state["units"] = {}
        machine.gpus[tools.node.gpu.address]["power.limit"] = "[GPU requires reset]"
        del machine.gpus[tools.node.gpus[1].address]["clocks.applications.memory"]  # as with a future driver
    outcome, detail = take(tools, "reset")
    assert outcome == "done"
    assert "could not read --power-limit beforehand" in detail


def test_a_reset_spares_mig_instances_and_needs_its_gpu(tools):
    assert "does not list GPU 0000:99:00.0" in take(tools, "reset", gpus=["0000:99:00.0"])[1]
    with tools.changing() as machine:
        machine.gpus[tools.node.gpu.address]["mig.mode.current"] = "Enabled"
    outcome, detail = take(tools, "reset", "two")
    assert outcome == "not_possible"
    assert "MIG" in detail
    assert not [command for command in tools.commands() if " stop " in command or " -r " in command]


def test_restarting_services_cures_a_fabric_fault(tools):
    before = tools.units(), tools.gpus()
    tools.plant_fabric_fault()
    assert ("fabric.failed", "fail") in health(tools)
    assert take(tools, "restart_services") == (
        "done",
        f"Restarted {PERSISTENCE_DAEMON}, restarted {FABRIC_MANAGER}, reloaded nvidia_uvm.",
    )
    assert health(tools) == []
    assert (tools.units(), tools.gpus()) == before
    assert (tools.root / "sys/module/nvidia_uvm").is_dir()


def test_a_crashed_fabric_manager_is_started_though_the_module_is_in_use(tools):
    tools.fail("rmmod")
    with tools.changing() as machine:
        machine.state["units"] = {FABRIC_MANAGER: unit("failed")}
        machine.gpus[tools.node.gpu.address]["fabric.state"] = "Not Started"
    tools.block("restart_services")
    start(tools, "restart_services")
    wait_until(lambda: tools.is_blocked("restart_services"))
    with tools.changing() as machine:
        machine.gpus[tools.node.gpu.address] |= {"fabric.state": "In Progress", "registers_after": 1}
    tools.release("restart_services")
    outcome, detail = ending(tools)
    assert outcome == "done"
    assert detail.startswith(f"Started {FABRIC_MANAGER}, but rmmod")
    assert "in use" in detail
    assert tools.gpus()[tools.node.gpu.address]["fabric.state"] == "Completed"


@pytest.mark.parametrize(
    "units",
    [
        {FABRIC_MANAGER: unit("failed", "disabled"), PERSISTENCE_DAEMON: unit("active", "masked")},
        {FABRIC_MANAGER: unit("failed"), PERSISTENCE_DAEMON: unit("inactive", "disabled")},  # no NVSwitch to manage
    ],
)
def test_units_that_the_site_does_not_want_are_left_alone(tools, units):
    with tools.changing() as machine:
        machine.state.update(units=units, uvm=False)
    outcome, detail = take(tools, "restart_services")
    assert outcome == "not_possible"
    assert "nothing to restart" in detail
    assert tools.units() == {name: each["state"] for name, each in units.items()}


def test_a_reboot_needs_no_systemd_and_fails_if_its_command_does(tools):
    with tools.changing() as machine:
        machine.state["systemd"] = False
    tools.fail("reboot")
    outcome, detail = take(tools, "reboot")
    assert outcome == "failed"
    assert detail.startswith("reboot ended with status 1")
    tools.mend("reboot")
    assert take(tools, "reboot", "two")[0] == "done"


def test_a_reboot_stays_begun_while_the_node_shuts_down_but_not_for_ever(tools, monkeypatch):
    tools.never_comes_back()
    start(tools, "reboot")
    wait_until(lambda: tools.steps_taken() and not Notes(str(tools.root)).read("one")["process"])
    assert status(tools, "one")["result"]["outcome"] == "begun"
    assert "still running" in status(tools)["obstacle"]
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600)
    assert ending(tools) == ("failed", "The node did not reboot within 15 min.")
    assert status(tools)["obstacle"] is None


def test_a_power_cycle_is_only_prepared_and_notes_stay_few(tools):
    for number in range(18):
        assert start(tools, "power_cycle", f"../{number}")["outcome"] == "begun"
    assert (status(tools, "../17")["result"]["outcome"], status(tools, "../0")["result"]) == ("begun", None)
    assert ("sync" in tools.commands(), tools.steps_taken(), len(Notes(str(tools.root)).all())) == (True, [], 16)
    tools.power_on()
    assert ending(tools, "../17")[0] == "done"


@pytest.mark.parametrize(
    ("system", "uptime_s", "manager", "fabric", "is_booting"),
    [
        ("starting", 60, "active", "N/A", True),
        ("starting", 5000, "active", "N/A", False),
        ("stopping", 5000, "active", "N/A", True),
        ("running", 60, "activating", "N/A", True),
        ("running", 60, "active", "In Progress", True),
        ("running", 60, "active", "Not Started", True),
        ("degraded", 60, "failed", "Not Started", False),
    ],
)
def test_is_booting(tools, system, uptime_s, manager, fabric, is_booting):
    with tools.changing() as machine:
        machine.state.update(system=system, uptime_s=uptime_s)
        machine.units[FABRIC_MANAGER]["state"] = manager
        machine.gpus[tools.node.gpu.address]["fabric.state"] = fabric
    assert status(tools)["is_booting"] is is_booting


@pytest.mark.parametrize(
    ("process", "is_an_obstacle"),
    [
        ({}, True),
        ({"user": 0}, True),
        ({"opens": "/run/nvidia/driver/dev/nvidia-uvm"}, True),
        ({"name": "nv-hostengine", "user": 0}, True),
        ({"program": "nv-hostengine"}, True),
        ({"name": "fleetcheck-gpu"}, True),
        ({"program": "dcgm-exporter", "user": 0, "cgroup": "/system.slice/slurmstepd.scope/job_7/step_0"}, True),
        ({"opens": "/home/ann/dev/nvidia-notes.txt"}, False),
        ({"program": "nvidia-smi"}, False),
        ({"program": "nvidia-device-plugin", "user": 0}, False),
        ({"user": 0, "parent": 77}, False),
        ({"killed": True}, False),
    ],
)
def test_which_processes_are_an_obstacle(tools, process, is_an_obstacle):
    tools.add_gpu_process(77, name="fleetcheck-gpu", user=0, opens="/dev/null")
    tools.add_gpu_process(**process)
    obstacle = status(tools)["obstacle"]
    assert (obstacle or "").startswith("process 4242 (") if is_an_obstacle else obstacle is None


def test_a_users_own_program_is_not_nvidia_smi(tools):
    tools.add_gpu_process(program="nvidia-smi")
    os.chown(tools.root / "proc/4242/exe", 1000, 1000)
    assert status(tools)["obstacle"] == "process 4242 (nvidia-smi) uses a GPU"


def test_a_step_that_is_forbidden_leaves_no_trace(tools, monkeypatch):
    def refusal(**changed):
        result = start(tools, "reboot", **changed)
        assert result["outcome"] == "not_taken"
        return result["detail"]

    assert "rebooted since" in refusal(boot="another")
    assert "check mode" in refusal(check_mode=True)
    with node_lock(str(tools.root)):
        assert "lock" in refusal()
    tools.add_gpu_process()
    assert "process 4242 (python) uses a GPU" in refusal()
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "--become" in refusal()
    assert "--become" in status(tools)["obstacle"]
    assert (tools.steps_taken(), tools.syslog(), status(tools, "one")["result"]) == ([], [], None)


def test_no_step_is_taken_without_its_note(tools):
    (tools.root / "var").write_text("")
    assert "cannot keep a note" in start(tools, "reboot")["detail"]
    assert tools.steps_taken() == []


@pytest.mark.parametrize("changed", [{"step": "explode"}, {"gpus": ["--help"]}, {"host_root": "/nowhere"}])
def test_a_bad_request_is_an_error(tools, changed):
    with pytest.raises(Problem, match=r"is not a|cannot be read"):
        start(tools, **{"step": "reset"} | changed)


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_program_outside_the_nodes_root_is_never_run(tools, tmp_path, monkeypatch, is_linked):
    outside = tmp_path / "outside/rmmod"
    outside.parent.mkdir()
    (tools.root / "usr/sbin/rmmod").rename(outside)
    monkeypatch.setenv("PATH", str(outside.parent))
    if is_linked:
        (tools.root / "usr/sbin/rmmod").symlink_to(outside)
    with tools.changing() as machine:
        machine.units.clear()
    outcome, detail = take(tools, "restart_services")
    assert outcome == "not_possible"
    assert ("leads out of" if is_linked else "rmmod is not installed") in detail
    assert "rmmod nvidia_uvm" not in tools.commands()


def test_the_probe_job_does_not_carry_the_repair_code():
    assert not [path for path in unpack(packed_job_code())[0] if path.startswith("_runner/repair")]


def test_an_amd_node_gets_no_step_of_nvidias_and_its_jobs_are_seen(tmp_path, need):
    need(os.geteuid() == 0, "root")
    tools = RepairTools(AmdNode(tmp_path / "node", 2))
    for step in ("restart_services", "reset"):
        assert take(tools, step, step, gpus=[])[0] == "not_possible"
    assert not [command for command in tools.commands() if "nvidia-smi" in str(command)]
    pid = tools.add_gpu_process(opens="/dev/kfd")
    assert f"process {pid}" in status(tools)["obstacle"]
