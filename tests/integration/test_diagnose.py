"""`fleetcheck-gpu diagnose` and the playbook, on real processes that answer as NCCL does."""

import os
import signal
import subprocess

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal import read_entries
from tests.support import command, nccl_job
from tests.support.running_job import RunningJob, show_process
from tests.support.sshd import free_port

pytestmark = pytest.mark.slow


def named(job):
    return [
        (rank["rank"], rank["gpu_index"], rank["pid"], rank["state"]) for rank in job["ranks"] if rank["is_suspect"]
    ]


@pytest.mark.parametrize("version", [nccl_job.WITH_JSON, nccl_job.WITHOUT_JSON])
def test_a_stopped_rank_that_shares_the_port_and_then_a_killed_one(make_node, tmp_path, version):
    node = make_node(4)
    with RunningJob(tmp_path / "job", [node], version) as job:
        job.processes[1].send_signal(signal.SIGSTOP)
        assert named(command.diagnose(node)["job"]) == [(1, 1, job.pids[1], "stopped")]
        job.processes[1].kill()
        job.processes[1].wait()
        node.gpus[1].answer("GetComputeRunningProcesses", [])
        found = command.diagnose(node)
    assert named(found["job"]) == [(1, 1, job.pids[1], "dead")]
    assert (found["status"], found["job"]["command"]) == ("pass", "fleetcheck-gpu check --level standard")
    assert node.loaded() == []


def test_an_nccl_that_a_query_can_crash_is_not_asked(node, tmp_path):
    with RunningJob(tmp_path / "job", [node], nccl_job.CRASHES) as job:
        found = command.diagnose(node)["job"]
        assert job.processes[0].poll() is None
    assert "a query can crash a job on NCCL 2.26.2" in found["not_seen"][0]


def test_a_port_that_another_job_holds_is_not_asked(make_node, tmp_path):
    node, port = make_node(2), free_port()
    ours, theirs = node.gpus
    node.gpus = [ours]
    with RunningJob(tmp_path / "ours", [node], port=port, SLURM_JOB_ID="7") as job:
        node.gpus = [theirs]
        with RunningJob(tmp_path / "theirs", [node], port=port, SLURM_JOB_ID="8") as other:
            node.gpus, ours.activity = [ours, theirs], None
            show_process(node, other.pids[0], ours, 1 << 30)
            found = command.diagnose(node, "--job", "7", "--set", "gpu_gate_scontrol=/bin/true")["job"]
    assert named(found) == [(0, 0, job.pids[0], "running")]
    assert f"(pid {other.pids[0]}), not of this job" in found["answer"]
    assert f"another job holds its port {port}" in found["not_seen"][0]
    assert [rank["sm_percent"] for rank in found["ranks"]] == [None]


def test_a_rank_that_is_starved_of_cpu(node, tmp_path):
    on_one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(on_one_cpu) as rank, subprocess.Popen(on_one_cpu) as rival:
        show_process(node, rank.pid, node.gpu)
        try:
            found = command.diagnose(node)["job"]
        finally:
            rank.kill()
            rival.kill()
    assert found["cause"] == "contention"
    assert "which waits for a CPU" in found["answer"]
    assert "NCCL 2.24 or later" in found["not_seen"][0]


def test_a_rank_that_waits_for_a_network_file_system(node):
    node.files |= {"proc/77/stat": "77 (python3) D 1" + " 0" * 48, "proc/77/wchan": "rpc_wait_bit_killable"}
    node.gpu.answer("GetComputeRunningProcesses", [{"pid": 77, "usedGpuMemory": 1 << 30}])
    assert "which waits for storage 100% of the time" in command.diagnose(node)["job"]["answer"]
    node.files["proc/77/wchan"] = "os_acquire_rwlock_write"
    assert command.diagnose(node)["job"]["cause"] == "nothing"


def test_an_idle_node_has_no_job(node):
    assert command.diagnose(node)["job"]["cause"] == "unknown"


@pytest.mark.versions
def test_the_playbook_names_a_stuck_rank_and_touches_only_the_jobs_hosts(fleet):
    nodes = [fleet.add(name, gpus=2) for name in ("n1", "n2")]
    fleet.add("n3", ansible_python_interpreter="/bin/false")
    fleet.options["watch"] = {"duration": "2s"}
    with RunningJob(fleet.root / "job", nodes) as job:
        job.plant(stuck=3)
        ended = fleet.play("diagnose", gpu_job="n[1-2,9]")
    assert ended.returncode == 0, ended.stdout
    assert "\nThe job on n[1-2,9] waits for rank 3, on n2 GPU 1, which is stuck" in ended.stdout
    assert "The job also has n9, which this run does not include." in ended.stdout
    assert fleet.verdicts() == {"n1": "pass", "n2": "pass"}
    assert [node.loaded() for node in nodes] == [[], []]


def test_a_slowdown_that_a_passive_check_saw_stands_on_the_idle_node_until_stress_passes(node):
    def checks(*arguments):
        return [found["check"] for found in command.verdict(node, *arguments)["findings"] if found["status"] == "fail"]

    node.gpu.answer("GetCurrentClocksEventReasons", 0x40)
    assert checks("--level", "passive") == ["gpu.slowdown"]
    node.gpu.answer("GetCurrentClocksEventReasons", 0)
    for _ in range(2):
        assert checks("--level", "passive") == ["history.standing"]
    assert checks("--level", "standard", "--probes", "health,stress", "--set", "options={stress: {duration: 1}}") == []
    assert checks("--level", "passive") == []
    assert not any(entry["failed"] for entry in read_entries(node.options["host_root"]))
