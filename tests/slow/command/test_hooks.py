"""fleetcheck-gpu hook, against a real slurmctld. test_slurmd_hooks.py has the tests that need slurmd and jobs."""

import os
import shlex
import subprocess

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.lock import node_lock
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm
from tests.support import nvl72
from tests.support.command import COMMAND, check
from tests.support.probes import checks, record
from tests.support.slurm import LOW_GPU_COUNT, Accounting, Slurm, can_run

pytestmark = pytest.mark.skipif(not (can_run() or os.environ.get("CI")), reason="Slurm cannot run here")
JOB = {"SLURM_JOB_ID": "41", "SLURM_JOB_GPUS": "0"}
OPEN = ("open", "none")


class Hooks:
    def __init__(self, root, node, slurm):
        self.node, self.slurm, self.flag, self.scontrol = node, slurm, root / "broken", root / "scontrol"
        self.scontrol.write_text(f'#!/bin/sh\nexec {shlex.join(slurm.command("scontrol"))} "$@"\n')
        self.scontrol.chmod(0o755)

    def run(self, hook, *settings, deadline="5m", job=JOB):
        places = [f"--{name.replace('_', '-')}={value}" for name, value in self.node.write().options.items()]
        own = f"site_checks=[{{name: mounts, command: 'test ! -e {self.flag}'}}]"
        given = [f"--set={each}" for each in (f"gpu_gate_scontrol={self.scontrol}", own, *settings)]
        environment = os.environ | self.slurm.environment | {"SLURMD_NODENAME": "n1"}
        environment |= {} if hook == "health-check" else job
        command = [*COMMAND, "hook", hook, "--config=/dev/null", f"--deadline={deadline}", *places, *given]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert ended.stderr == ""
        return ended.returncode

    @property
    def state(self):
        return self.slurm.states()["n1"]

    def troubles(self):
        return record("host", self.node)["node"]["hook_troubles"]


@pytest.fixture
def hooks(tmp_path, node):
    with Slurm(tmp_path / "slurm", ["n1", "n2", "n3"]) as slurm:
        yield Hooks(tmp_path, node, slurm)


def test_a_reason_that_the_health_check_would_lift_gives_way_to_wrong_data(hooks):
    hooks.flag.touch()
    assert hooks.run("health-check") == 0
    assert hooks.state[1].startswith("site.mounts (fleetcheck.gpu healthcheck #")
    hooks.flag.unlink()
    hooks.node.gpu.corrupts_copies = True
    assert hooks.run("prolog") == 1
    hooks.node.gpu.corrupts_copies = False
    assert hooks.run("health-check") == 0
    assert hooks.state[1].startswith("pcie.corruption on 0000:00:06.0")
    assert hooks.troubles() == {}


def test_cuda_that_starts_again_is_proved_by_a_load_before_the_node_resumes(hooks):
    hooks.node.gpu.cuda_faults["init"] = 802
    assert (hooks.run("prolog", "gpu_gate_max_held=0"), hooks.state[0]) == (1, "drain")
    assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")
    hooks.node.gpu.cuda_faults.clear()
    assert (hooks.run("health-check", "gpu_gate_release=false"), hooks.state[0]) == (0, "drain")
    assert (hooks.run("health-check"), hooks.state) == (0, OPEN)


def test_imex_that_a_jobs_other_trays_have_stopped_drains_no_tray_at_the_jobs_end(hooks):
    nvl72.run_imex(nvl72.as_a_tray(hooks.node), absent=nvl72.ADDRESSES[1:])
    assert (hooks.run("epilog"), hooks.state) == (0, OPEN)
    assert (hooks.run("epilog", "require_imex=true"), hooks.state[0]) == (1, "drain")
    assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")
    nvl72.run_imex(hooks.node)
    assert (hooks.run("health-check"), hooks.state) == (0, OPEN)


def test_a_fault_that_is_up_for_review_is_not_resumed(hooks):
    hooks.flag.touch()
    assert hooks.run("epilog", "gpu_gate_review=site") == 1
    hooks.flag.unlink()
    hooks.run("health-check")
    assert hooks.state[1].endswith("; until reviewed")


def test_a_small_process_stops_a_job_only_in_the_exclusive_mode(hooks):
    hooks.node.gpu.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 300 << 20}])
    assert (hooks.run("prolog"), hooks.state) == (0, OPEN)
    assert "gpu.busy" in hooks.troubles()["prolog"]
    hooks.node.gpu.answer("GetComputeMode", 3)
    assert hooks.run("prolog") == 1
    assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")


def test_a_node_stays_closed_until_the_leftover_processes_have_left_all_its_gpus(hooks, make_node):
    hooks.node = make_node(2)
    hooks.slurm.set("n1", "drain", for_slurm(f"prolog: gpu.busy on {hooks.node.gpus[0].address}"))
    hooks.node.gpus[1].answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 70 << 30}])
    assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")
    hooks.node.gpus[1].answer("GetComputeRunningProcesses", [])
    assert (hooks.run("health-check"), hooks.state) == (0, OPEN)


def test_under_mig_only_a_process_on_the_jobs_own_instance_keeps_the_node_closed(hooks):
    own, other = (hooks.node.gpu.add_instance("1g.10gb") for _ in range(2))
    job = JOB | {"CUDA_VISIBLE_DEVICES": own.uuid}
    other.answer("GetComputeRunningProcesses", [{"pid": 4141, "usedGpuMemory": 8 << 30}])
    assert (hooks.run("prolog", job=job), hooks.state, hooks.node.loaded()) == (0, OPEN, [own.address])
    own.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 8 << 30}])
    assert hooks.run("prolog", job=job) == 1
    assert hooks.state[1].startswith(f"gpu.busy on {own.address} (")
    # Slurm shows the other instance's job.
    hooks.scontrol.write_text(hooks.scontrol.read_text().rstrip() + " | sed s/State=IDLE/State=MIXED/\n")
    assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")
    own.answer("GetComputeRunningProcesses", [])
    assert (hooks.run("health-check"), hooks.state) == (0, OPEN)


def test_a_fault_that_another_hook_adds_during_the_health_check_keeps_the_node_closed(hooks, tmp_path):
    hooks.slurm.set("n1", "drain", for_slurm("healthcheck: site.mounts"))
    scontrol, newer = shlex.join(hooks.slurm.command("scontrol")), for_slurm("epilog: port.down, site.mounts")
    add_fault = f"{scontrol} update nodename=n1 state=drain {shlex.quote(f'reason={newer}')}"
    # The fault is added just after the health check has first read the node.
    hooks.scontrol.write_text(
        f'#!/bin/sh\n{scontrol} "$@"\nif mkdir {tmp_path}/once 2>/dev/null; then {add_fault}; fi\n'
    )
    assert (hooks.run("health-check"), hooks.state) == (0, ("drain", newer))


def test_without_slurm_only_wrong_data_stops_the_job(hooks):
    hooks.scontrol.write_text("#!/bin/sh\necho 'Unable to contact slurm controller'; exit 1\n")
    hooks.flag.touch()
    assert hooks.run("epilog") == 0
    hooks.node.gpu.corrupts_copies = True
    assert hooks.run("prolog") == 1
    assert "Unable to contact slurm controller" in hooks.troubles()["epilog"]


def test_a_bad_setting_is_a_warning_until_the_hook_works_again(hooks):
    assert hooks.run("epilog", "expected_gpu_count=many") == 0
    assert checks(record("host", hooks.node)) == [("host.hook", "warn")]
    assert (hooks.run("epilog"), hooks.troubles()) == (0, {})


def test_a_second_fault_does_not_wipe_out_the_first_and_a_node_under_test_stays_closed(hooks):
    hooks.node.gpu.cuda_faults["init"] = 802
    hooks.run("prolog")
    hooks.flag.touch()
    hooks.run("health-check")
    assert hooks.state[1].startswith("site.mounts, fabric.not_ready on ")
    hooks.flag.unlink()
    hooks.node.gpu.cuda_faults.clear()
    with node_lock(str(hooks.node.root)):
        assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")
    assert (hooks.run("health-check"), hooks.state) == (0, OPEN)


def test_a_failure_under_another_threshold_is_left_to_the_gate(hooks):
    assert check(hooks.node, "--level=prolog", "--config=/dev/null", "--set=expected_pcie_width=32").returncode == 1
    assert (hooks.run("health-check"), hooks.state) == (0, OPEN)


def test_nodes_under_repair_do_not_let_a_job_start_beside_a_leftover_process(hooks):
    hooks.slurm.set("n2", "drain", for_slurm("fail: memtest.errors"))
    hooks.node.gpu.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 70 << 30}])
    assert (hooks.run("prolog", "gpu_gate_max_held=1"), hooks.state[0]) == (1, "drain")


def test_a_node_that_slurm_has_as_down_is_not_resumed_when_its_fault_passes(hooks):
    hooks.slurm.set("n1", "down", "Node unexpectedly rebooted")
    hooks.flag.touch()
    hooks.run("health-check")
    hooks.flag.unlink()
    hooks.run("health-check")
    assert (hooks.state[0], hooks.state[1].split()[0]) == ("down+drain", "site.mounts")


def test_a_site_check_that_hangs_fails_and_the_gpus_are_still_tested(hooks):
    hooks.node.gpu.corrupts_copies = True
    assert hooks.run("prolog", "site_checks=[{name: mounts, command: sleep 600}]", deadline="30s") == 1
    assert hooks.state[1].startswith("pcie.corruption on 0000:00:06.0, site.mounts (")


def test_a_site_check_that_the_deadline_cuts_short_neither_drains_a_node_nor_clears_its_failure(hooks):
    slow = "site_checks=[{name: mounts, command: sleep 600, timeout: 1h}, {name: next, command: 'true'}]"
    assert (hooks.run("epilog", slow, deadline="20s"), hooks.state) == (0, OPEN)
    assert "The time ran out for these site checks: mounts, next." in hooks.troubles()["epilog"]
    hooks.flag.touch()
    hooks.run("epilog", "gpu_hooks_observe_only=true")
    assert (hooks.run("epilog", slow, deadline="20s"), hooks.state[0]) == (1, "drain")


def test_a_node_that_has_failed_a_playbooks_test_is_not_resumed_when_its_own_fault_passes(hooks, fleet):
    hooks.flag.touch()
    hooks.run("health-check")
    hooks.flag.unlink()
    fleet.nodes["n1"], fleet.host_vars["n1"] = hooks.node, {}
    fleet.play("validate", gpu_validate_probes=["pcie"], gpu_validate_expected_pcie_width=32)
    assert fleet.verdicts() == {"n1": "fail"}
    assert (hooks.run("health-check"), hooks.state[0]) == (0, "drain")


def drain_for_a_site_check(hooks):
    """Have the health check drain n1 for a site check, end the fault, and return the drain's reason."""
    hooks.slurm.run("scontrol", "update", "nodename=n1", "comment=rack 7")
    hooks.flag.touch()
    hooks.run("health-check")
    hooks.flag.unlink()
    assert hooks.state[1] in hooks.slurm.comment("n1")
    return hooks.state[1]


@pytest.mark.parametrize("setting", ["level=none", "thresholds={no_such: 1}", "gpu_hooks_observe_only=true"])
def test_the_health_check_drops_a_stale_copy_whatever_becomes_of_the_check(hooks, setting):
    drain_for_a_site_check(hooks)
    hooks.slurm.set("n1", "drain", "bob: fan")
    hooks.run("health-check", setting, deadline="0.01s")
    assert (hooks.state, hooks.slurm.comment("n1")) == (("drain", "bob: fan"), "rack 7")


@pytest.mark.parametrize(("later", "state"), [("Not responding", "open"), ("bob: fan", "drain")])
def test_the_health_check_asks_the_accounting_before_it_goes_by_the_copy(hooks, later, state):
    accounting = Accounting(hooks.slurm)
    hooks.scontrol = accounting.scontrol
    ours = drain_for_a_site_check(hooks)
    hooks.slurm.set("n1", "drain", LOW_GPU_COUNT)
    accounting.stop()
    hooks.run("health-check")
    assert (hooks.state[0], "Connection refused" in hooks.troubles()["health-check"]) == ("drain", True)
    accounting.record(f"n1|100|200|{ours}", f"n1|200|Unknown|{later}")
    hooks.run("health-check")
    assert (hooks.state[0], hooks.slurm.comment("n1"), hooks.troubles()) == (state, "rack 7", {})
