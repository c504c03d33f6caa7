"""The playbook diagnose on real jobs under a real slurmd."""

import json
import shlex
import time

import pytest

from tests.support import nccl_job, slurmd
from tests.support.fleet import Fleet
from tests.support.running_job import RANK_COMMAND, show_process
from tests.support.waiting import wait_until

# The name and the comment try to pass for fields of Slurm's listings.
DISGUISE = ["--job-name=x|1|RUNNING|0|0|n3", "--comment=\n   NodeList=n3"]


@pytest.fixture(scope="module")
def cluster(need, tmp_path_factory):
    need(slurmd.can_run(), slurmd.NEEDS)
    fleet = Fleet(tmp_path_factory.mktemp("slurmd"))
    for name in ("n1", "n2", "n3"):
        fleet.add(name)
    fleet.options["watch"] = {"duration": "2s"}
    with slurmd.Cluster(fleet) as running:
        yield running


def start_job(cluster, *options):
    """Start a task of an array with a rank on n1, and a stuck one on n2. Return its id and the pids."""
    job_file = cluster.root / "job.json"
    rank = f"NCCL_RAS_ADDR=localhost:2900$SLURM_PROCID exec {shlex.join([*RANK_COMMAND, str(job_file)])}"
    srun = f"srun --output={cluster.root}/rank%t.pid sh -c {shlex.quote(rank)}"
    job_id = cluster.sbatch(srun, "--nodelist=n[1-2]", "--nodes=2", "--gres=gpu:1", "--array=4", *options)
    files = [cluster.root / f"rank{number}.pid" for number in range(2)]
    wait_until(lambda: all(file.exists() and file.read_text().endswith("\n") for file in files))
    pids = [int(file.read_text()) for file in files]
    for name, pid in zip(("n1", "n2"), pids):
        show_process(cluster.fleet.nodes[name], pid, cluster.fleet.nodes[name].gpu)
    ranks = [["127.0.0.1", pid, 0] for pid in pids]
    job_file.write_text(json.dumps({"version": nccl_job.WITH_JSON, "ranks": ranks, "stuck": 1}))
    return f"{job_id}_4", pids


def test_a_job_while_it_runs_and_after_its_end(cluster):
    fleet = cluster.fleet
    job_id, pids = start_job(cluster, *DISGUISE)
    before = cluster.states()

    ended = fleet.play("diagnose", gpu_job=job_id)
    assert f"\nJob {job_id} waits for rank 1, on n2 GPU 0, which is stuck" in ended.stdout, ended.stdout
    assert (ended.returncode, fleet.verdicts()) == (0, {"n1": "pass", "n2": "pass"})
    assert [rank["pid"] for rank in fleet.report()["job"]["ranks"]] == pids
    assert (cluster.job(job_id)["JobState"], cluster.states(), cluster.reservations()) == ("RUNNING", before, [])

    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    fleet.nodes["n1"].log += f"{stamp} n1 kernel: NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"
    cluster.run("scancel", job_id)
    cluster.wait_for_job(job_id)
    ended = fleet.play("diagnose", gpu_job=job_id)
    assert f"\nJob {job_id} ended as CANCELLED. The first fault was on n1 GPU 0 at {stamp}" in ended.stdout, (
        ended.stdout
    )
    assert " --limit n1 " in fleet.report()["job"]["command"]
    assert fleet.verdicts() == {"n1": "fail", "n2": "pass"}
    assert (cluster.states()["n1"], [node.loaded() for node in fleet.nodes.values()]) == (
        cluster.states()["n3"],
        [[]] * 3,
    )


def test_a_job_that_has_not_started_and_one_that_slurm_does_not_know(cluster):
    held = cluster.sbatch("true", "--hold")
    for job_id, cause in ((held, "has not run on any node. It is PENDING."), (999, "Slurm's queue has no job 999.")):
        ended = cluster.fleet.play("diagnose", gpu_job=job_id)
        assert ended.returncode != 0
        assert cause in ended.stdout
        assert "Start the probes" not in ended.stdout
