"""What goes wrong in a cluster with users: a wrong threshold, a mixed inventory, and a controller with no memory."""

import importlib.util
import shutil

import pytest

from tests.support import gate
from tests.support.slurm import Slurm, can_run

TRAINING = [{"pid": 4242, "usedGpuMemory": 1 << 30}]
GPU_NODES = ["n1", "n2", "n3", "n4", "n5"]


@pytest.fixture
def slurm(need, tmp_path, fleet):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", [*GPU_NODES, "cpu1", "cpu2", "cpu3", "cpu4"], with_gpus=GPU_NODES) as server:
        fleet.vars |= server.gate_vars
        yield server


def drained(slurm):
    return [node for node, (state, _reason) in slurm.states().items() if state != "open"]


def test_a_wrong_threshold_stops_draining_even_if_each_patrol_loads_one_node(fleet, slurm):
    for name in GPU_NODES[:4]:
        fleet.add(name)
    fleet.vars["gpu_validate_min_h2d_gbs"] = 500

    def patrol(**variables):
        run = gate.play(fleet, "patrol", gpu_hosts="n*", **variables)
        left_open = {name: each["shared_fault"] for name, each in gate.decisions(fleet).items() if each["over_limit"]}
        return run, (gate.loaded(fleet), drained(slurm), left_open)

    assert patrol()[1] == (["n1"], ["n1"], {})
    assert patrol()[1] == (["n2"], ["n1"], {"n2": None})  # The default limit is one of these four nodes.
    run, seen = patrol(gpu_gate_max_held="all")
    assert seen == (["n3"], ["n1"], {"n2": "pcie.bandwidth", "n3": "pcie.bandwidth"}), run.stdout
    assert "Draining has stopped for pcie.bandwidth, which all loaded nodes fail. Left open: 2." in run.stdout
    assert run.returncode == 2

    fleet.nodes["n4"].gpu.stuck_at_zero = [(1 << 20, 3)]
    assert patrol()[1][:2] == (["n4"], ["n1", "n4"])  # The limit is reached, but this is wrong data.

    del fleet.vars["gpu_validate_min_h2d_gbs"]
    run, seen = patrol(gpu_patrol_max_nodes=2, gpu_gate_max_held="all")
    assert seen == (["n1", "n2"], ["n4"], {}), run.stdout
    assert "first in line for a retest" in gate.decisions(fleet)["n3"]["reason"]


def test_a_fault_that_a_sound_node_does_not_share_is_drained_and_so_is_a_node_that_someone_resumed(fleet, slurm):
    for name in GPU_NODES[:3]:
        fleet.add(name, layout="direct").gpu.trained_at(5, 8)
    fleet.add("n4", layout="direct")
    fleet.add("n5").gpu.stuck_at_zero = [(1 << 20, 3)]
    slurm.set("n5", "drain", "bob: fan")
    assert gate.play(fleet, "onboard", "--limit", "n5").stats["gpu_held"] == ["n5"]
    assert (slurm.states()["n5"], gate.loaded(fleet)) == (("drain", "bob: fan"), ["n5"])
    slurm.run("scontrol", "update", "nodename=n5", "state=undrain")

    run = gate.play(fleet, "patrol", gpu_patrol_max_nodes="all", gpu_gate_max_held=4)
    assert (gate.loaded(fleet), drained(slurm)) == (["n1", "n2", "n3", "n4"], ["n1", "n2", "n3", "n5"]), run.stdout
    assert slurm.states()["n5"][1].startswith("memtest.errors")


def test_hosts_that_have_no_gpu_are_left_alone_unless_they_should_have_one(fleet, slurm):
    fleet.add("n1")
    fleet.add("cpu3")
    assert gate.play(fleet, "validate", gpu_validate_level="passive", gpu_validate_probes=["health"]).returncode == 0
    for name in ("n2", "cpu1", "login"):  # Slurm has a GRES for n2.
        fleet.add(name, gpus=0)
    fleet.add("cpu2", gpus=0, **gate.unreachable())
    shutil.rmtree(fleet.nodes["cpu3"].root)
    fleet.add("cpu3", gpus=0)
    fleet.add("cpu4", gpus=0, gpu_validate_expected_gpu_count=8)
    run = gate.play(fleet, "patrol", gpu_gate_max_held="all")
    assert sorted(drained(slurm)) == ["cpu3", "cpu4", "n2"], run.stdout
    assert run.stats["gpu_absent"] == ["cpu1", "cpu2", "login"]
    assert "No GPU, and left as they are: cpu" in run.stdout
    assert fleet.verdicts().keys() == {"n1", "n2", "cpu3", "cpu4"}

    assert gate.play(fleet, "onboard", "--limit", "n1,cpu1,login").returncode == 0
    assert gate.play(fleet, "onboard", gpu_hosts="cpu1").stats["gpu_held"] == ["cpu1"]


def test_under_ansible_runner_a_patrol_moves_on_and_validate_keeps_off_a_job(need, fleet, slurm):
    need(importlib.util.find_spec("ansible_runner"), "ansible-runner")
    fleet.add("n1")
    fleet.add("n2")
    fleet.add("n3", gpus=2).gpus[1].answer("GetComputeRunningProcesses", TRAINING)
    assert gate.under_ansible_runner(fleet, "patrol")[1]["gpu_admitted"] == gate.loaded(fleet) == ["n1"]
    code, stats = gate.under_ansible_runner(fleet, "patrol", gpu_patrol_max_nodes="all")
    assert (code, stats["gpu_deferred"], gate.loaded(fleet)) == (0, ["n1", "n3"], ["n2"])

    assert slurm.allocate("n1")
    assert slurm.allocate("n2")
    fleet.host_vars["n2"]["gpu_validate_options"] = {
        "all": fleet.nodes["n2"].options | {"allow_busy": True},
        **fleet.options,
    }
    code, stats = gate.under_ansible_runner(fleet, "validate")
    assert (code, stats["gpu_fit"], stats["gpu_unfit"], gate.loaded(fleet)) == (2, ["n2"], ["n1", "n3"], ["n2"])
    assert stats["gpu_unfit_reasons"] == {"n1": "error: coverage.deferred", "n3": "error: gpu.busy"}
    assert (drained(slurm), slurm.reservations()) == ([], [])


def test_onboard_loads_nothing_while_the_scheduler_cannot_be_read(fleet):
    fleet.vars |= {"gpu_gate_scheduler": "slurm", "gpu_gate_scontrol": f"{fleet.root}/absent"}
    fleet.add("n1")
    options = fleet.add("n2").options | {"allow_busy": True}
    fleet.host_vars["n2"]["gpu_validate_options"] = {"all": options, **fleet.options}
    run = gate.play(fleet, "onboard")
    assert (gate.loaded(fleet), run.returncode, run.stats["gpu_admitted"]) == (["n2"], 2, []), run.stdout
    assert "Slurm cannot be read, so it may have a job" in gate.decisions(fleet)["n1"]["reason"]
