"""Under a real slurmd, a prolog loads the GPUs that Slurm gives the job, or none."""

import re

import pytest

from tests.support import slurmd
from tests.support.fleet import Fleet

MINORS = (2, 0, 3, 1)  # not in the bus's order, as on many HGX boards
PROLOG = "Prolog=/usr/local/libexec/fleetcheck-gpu/prolog\nPrologFlags=Alloc\n"


@pytest.fixture(scope="module")
def cluster(need, tmp_path_factory):
    need(slurmd.can_run(), slurmd.NEEDS)
    fleet = Fleet(tmp_path_factory.mktemp("slurmd"))
    node = fleet.add("n07", gpus=4, layout="direct")
    for gpu, minor in zip(node.gpus, MINORS):
        node.files[f"proc/driver/nvidia/gpus/{gpu.address}/information"] = f"Device Minor: \t {minor}\n"
    with slurmd.Cluster(fleet) as running:
        ended = fleet.play("setup", gpu_runtime_hooks="slurm")
        assert ended.returncode == 0, ended.stdout
        yield running


def run_job(cluster, gres):
    """Slurm's number of the job's GPU, and the device files of those that the prolog loaded."""
    node = cluster.fleet.nodes["n07"]
    (node.root / "loads").unlink(missing_ok=True)
    ended = cluster.srun(f"--gres={gres}", "printenv", "CUDA_VISIBLE_DEVICES")
    assert ended.returncode == 0, (ended.stderr, cluster.syslog("n07"))
    cluster.settle()
    loaded = [minor for gpu, minor in zip(node.gpus, MINORS) if gpu.address in node.loaded()]
    return ended.stdout.strip(), [f"/dev/nvidia{minor}" for minor in loaded]


def file_of(cluster, number):
    """By slurmd's own account: under DebugFlags=gres it prints its list. Each line here has one GPU."""
    return re.findall(r"Gres Name=gpu .* Count=1 .* File=([^\s,]+)", cluster.log("n07"))[int(number)]


@pytest.mark.parametrize(
    ("gres_conf", "gres", "asked", "file"),
    [
        pytest.param(
            "NodeName=n[7,08-09] Name=gpu File=/dev/nvidia[0-3]\n"
            "NodeName=n[01-07] Name=gpu File=/dev/nvidia3\n"
            "NodeName=n[01-07] Name=gpu File=/dev/nvidia1\n",
            "gpu:2",
            "gpu:1",
            "/dev/nvidia3",
            id="lines for several nodes, out of order",
        ),
        pytest.param(
            "NodeName=n07 Name=gpu Type=b File=/dev/nvidia2\n"
            "Name=gpu Type=a File=/dev/nvidia0\n"
            "Name=gpu Type=b \\\n  MultipleFiles=/dev/nvidia1,/dev/zero\n",
            "gpu:b:2,gpu:a:1",
            "gpu:a:1",
            "/dev/nvidia0",
            id="types, a continued line and several files",
        ),
        pytest.param(
            "AutoDetect=nvml\nName=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia2\n",
            "gpu:2",
            "gpu:1",
            "/dev/nvidia1",
            id="AutoDetect in a Slurm that was built without NVML",
        ),
    ],
)
def test_a_prolog_loads_the_gpu_that_slurm_gives_the_job(cluster, gres_conf, gres, asked, file):
    (cluster.root / "included.conf").write_text(gres_conf)
    cluster.restart(f"{PROLOG}DebugFlags=gres", f"Include {cluster.root}/included.conf\n", gres)
    number, loaded = run_job(cluster, asked)
    assert loaded == [file_of(cluster, number)] == [file], cluster.syslog("n07")


@pytest.mark.parametrize(("part", "count"), [("shard", 8), ("mps", 400)])
def test_a_gpu_that_jobs_share_is_not_loaded_and_a_whole_one_on_that_node_is(cluster, part, count):
    cluster.restart(f"{PROLOG}GresTypes=gpu,{part}", gres=f"gpu:4,{part}:{count}")
    assert run_job(cluster, f"{part}:1") == ("0", [])
    assert any("the job has only a part of a GPU" in line for line in cluster.syslog("n07"))
    assert run_job(cluster, "gpu:1") == ("0", ["/dev/nvidia0"])
