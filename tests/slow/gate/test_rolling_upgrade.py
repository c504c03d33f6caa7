"""examples/upgrade, and the patrol after an upgrade, with stand-in nodes behind a real slurmctld."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import gate
from tests.support.paths import CHECKOUT
from tests.support.slurm import Slurm, can_run
from tests.support.waiting import wait_until

OLD, NEW = "570.1", "580.2"
UP = f"driver {OLD} -> {NEW}"


def set_driver(node, version):
    node.nvml["nvmlSystemGetDriverVersion"]["value"] = node.files["sys/module/nvidia/version"] = version


@pytest.fixture
def slurm(need, tmp_path, fleet):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", ["n1", "n2", "n3", "n4"]) as server:
        fleet.vars |= server.gate_vars | gate.BRIEFLY
        for name in server.states():
            set_driver(fleet.add(name, layout="direct"), OLD)
        yield server


def start_rolling(fleet, *batches, damage):
    """The site's upgrade task gives a node the description with the new driver. `damage` spoils some of those."""
    old = {}
    for name, node in fleet.nodes.items():
        old[name] = (node.write().root / "node.json").read_text()
        set_driver(node, NEW)
        damage.get(name, lambda _gpu: None)(node.gpu)
    inventory = fleet.write()
    for name, node in fleet.nodes.items():
        (node.root / "node.json").rename(node.root / "upgraded.json")
        (node.root / "node.json").write_text(old[name])
    task = {"command": "mv upgraded.json node.json", "args": {"chdir": "{{ gpu_validate_options.all.host_root }}"}}
    (fleet.root / "site.yml").write_text(yaml.safe_dump([task]))
    options = ["-i", inventory, "-e", f"upgrade_tasks={fleet.root}/site.yml"]
    return subprocess.Popen(
        [CHECKOUT / "examples/upgrade/roll.sh", *batches, "--", *options],
        cwd=fleet.root,
        env=os.environ | fleet.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=(fleet.root / "output").open("w"),
        stderr=subprocess.STDOUT,
    )


def output(fleet):
    return (fleet.root / "output").read_text()


def upgraded(fleet):
    return [name for name, node in fleet.nodes.items() if not (node.root / "upgraded.json").exists()]


def closed(slurm):
    return {node: reason for node, (state, reason) in slurm.states().items() if state != "open"}


def test_the_rollout_waits_for_jobs_passes_a_healthy_canary_and_stops_at_a_slower_batch(fleet, slurm):
    fleet.vars |= {"gpu_validate_expected_driver_version": [OLD, NEW], "gpu_gate_admit_warn": False}
    # This warns before and after the upgrade, and must not hold the node.
    fleet.nodes["n2"].gpu.rates["d2h_gbs"] = 36.0
    assert slurm.allocate("n1")
    with start_rolling(fleet, "n1", "n2,n3", "n4", damage={"n3": lambda gpu: gpu.rates.update(h2d_gbs=49.0)}) as roll:
        try:
            wait_until(lambda: "RETRYING" in output(fleet) or roll.poll() is not None, 120)
            assert (closed(slurm), upgraded(fleet), gate.loaded(fleet)) == ({"n1": "upgrade"}, [], []), output(fleet)
        finally:
            # With no slurmd, a job ends only if its node goes down.
            slurm.set("n1", "down", "upgrade")
            slurm.run("scontrol", "update", "nodename=n1", "state=resume")
            slurm.set("n1", "drain", "upgrade")
    assert (roll.returncode, upgraded(fleet)) == (2, ["n1", "n2", "n3"]), output(fleet)
    assert f"Changed: {UP}, 1 node: " in output(fleet)
    assert "Stopped at n2,n3." in output(fleet)
    assert (list(closed(slurm)), fleet.verdicts()) == (["n3"], {"n2": "warn", "n3": "warn"})
    assert re.fullmatch(r"fleet.regression on .*until reviewed.*", closed(slurm)["n3"])
    assert f"Likely cause: {UP}." in (fleet.latest / "report.txt").read_text()

    set_driver(fleet.nodes["n3"], OLD)
    fleet.nodes["n3"].gpu.rates["h2d_gbs"] = 55.0
    back = gate.play(fleet, "onboard", "--limit", "n3", gpu_gate_reviewed=True)
    assert (closed(slurm), f"Changed: driver {NEW} -> {OLD}" in back.stdout) == ({}, True), back.stdout


def test_no_node_of_a_batch_is_upgraded_if_one_was_unfit_before(fleet, slurm):
    fleet.nodes["n1"].gpu.stuck_at_zero = [(1 << 20, 3)]
    with start_rolling(fleet, "n1,n2", "n3", damage={}) as roll:
        pass
    assert (roll.returncode, upgraded(fleet), list(closed(slurm))) == (2, [], ["n1", "n2"]), output(fleet)


def test_the_rollout_stops_at_a_canary_that_fails(fleet, slurm):
    with start_rolling(fleet, "n1", "n2", damage={"n1": lambda gpu: gpu.stuck_at_zero.append((1 << 20, 3))}) as roll:
        pass
    assert (roll.returncode, upgraded(fleet), list(closed(slurm))) == (2, ["n1"], ["n1"]), output(fleet)
    assert closed(slurm)["n1"].startswith("memtest.errors")


def test_after_a_fleet_wide_upgrade_the_patrol_loads_each_node_once_and_drains_none(fleet, slurm):
    fleet.vars |= {"gpu_patrol_max_nodes": 3, "gpu_gate_admit_warn": False}
    gate.play(fleet, "validate")
    gate.loaded(fleet)
    for node in fleet.nodes.values():
        set_driver(node, NEW)
    outputs = []
    for expected in ([], ["n1", "n2", "n3"], ["n4"]):
        patrol = gate.play(fleet, "patrol")
        assert (gate.loaded(fleet), patrol.returncode, closed(slurm)) == (expected, 0, {}), patrol.stdout
        assert set(fleet.verdicts().values()) == {"pass"}
        outputs.append(patrol.stdout)
    assert f"Changed: {UP}, 4 nodes: no rate compared; 4 due for a load test." in outputs[0]
    assert f"4 nodes came due for a load test by this change: {UP}." in outputs[1]
    assert re.search(rf"n4 +admitted .* due for a load test after {UP}", (fleet.latest / "report.txt").read_text())
    (group,) = fleet.report()["fleet"]["changes"]["versions"]
    assert ({rate["nodes"] for rate in group["rates"]}, group["due"]) == ({4}, [])
