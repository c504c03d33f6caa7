"""A real slurmctld with real allocations: no run disturbs a job, and the gate keeps to its limits."""

import re

import pytest

from tests.support import gate
from tests.support.network import wire
from tests.support.slurm import Slurm, can_run
from tests.support.waiting import processes_of, wait_until

TRAINING = [{"pid": 4242, "usedGpuMemory": 1 << 30}]
OFF_THE_BUS = "[ 4000.000000] NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"


@pytest.fixture
def slurm(need, tmp_path, fleet):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", [f"n{number}" for number in range(1, 8)]) as server:
        fleet.vars |= server.gate_vars
        yield server


def drained(slurm):
    return {node: reason for node, (state, reason) in slurm.states().items() if state != "open"}


def test_a_patrol_loads_idle_nodes_in_turn_and_leaves_jobs_alone(fleet, slurm):
    _busy, sick, _raced, good = (fleet.add(f"n{number}") for number in range(1, 5))
    fleet.add("n5", layout="direct").gpu.trained_at(5, 8)
    fleet.add("n6").gpu.answer("GetComputeRunningProcesses", TRAINING)
    fleet.add("n7")
    sick.log += OFF_THE_BUS
    assert slurm.allocate("n1")
    assert slurm.allocate("n2")
    scontrol = gate.interposed(fleet, slurm.command("scontrol"), slurm.job_on("n3"), (good, slurm.job_on("n4")))

    first = gate.play(fleet, "patrol", gpu_patrol_max_nodes=3, gpu_gate_max_held=2, gpu_gate_scontrol=scontrol)
    assert gate.loaded(fleet) == ["n4", "n5"], first.stdout
    assert first.stats["gpu_deferred"] == ["n1", "n3", "n6", "n7"], first.stdout
    assert (first.stats["gpu_admitted"], first.stats["gpu_held"]) == (["n4"], ["n2", "n5"])
    assert re.findall(r"^(n\d) .* failed=1", first.stdout, re.MULTILINE) == ["n2", "n5"]
    assert "Required node not available" in (fleet.root / "after_loading").read_text()
    assert (slurm.running(), slurm.reservations()) == (["n1", "n2", "n3"], [])
    held = drained(slurm)
    assert held.keys() == {"n2", "n5"}
    listed = slurm.run("sinfo", "-R", "-h").splitlines()
    assert sorted(line[:20].split()[0] for line in listed) == ["pcie.width", "xid.fatal"]
    assert all("health" in host["tested"] for host in fleet.report()["hosts"].values())
    decisions = gate.decisions(fleet)
    assert decisions["n3"]["reason"] == "not loaded: Slurm has given it to a job"
    assert "gpu_patrol_max_nodes" in decisions["n7"]["reason"]
    assert decisions["n5"]["changes"] == ["drain"]
    assert re.search(r"n1 +overdue +never", (fleet.latest / "report.txt").read_text())
    assert "<td>overdue</td>" in (fleet.latest / "report.html").read_text()

    # All are due, so n4 waits only because n6 has gone longer without a load. Slurm does not know of n6's process.
    some = ("--limit", "n4,n6,n7")
    second = gate.play(fleet, "patrol", *some, gpu_patrol_max_nodes=2, gpu_patrol_every=1)
    assert (gate.loaded(fleet), second.returncode) == (["n7"], 0), second.stdout
    assert (second.stats["gpu_admitted"], second.stats["gpu_deferred"]) == (["n7"], ["n4", "n6"])
    assert "4242" in gate.decisions(fleet)["n6"]["reason"]
    assert (drained(slurm), slurm.reservations()) == (held, [])

    assert slurm.allocate("n4")
    fleet.nodes["n5"].gpu.trained_at(5, 16)
    third = gate.play(fleet, "patrol", "--limit", "n4,n5,n6,n7")
    assert (gate.loaded(fleet), drained(slurm)) == ([], held), third.stdout
    decisions = gate.decisions(fleet)
    assert [name for name, each in decisions.items() if each["overdue"]] == ["n6"]
    assert [name for name, each in decisions.items() if "not its turn" in each["reason"]] == ["n6", "n7"]
    assert third.stats["gpu_held"] == ["n5"]  # Only a load can show that n5 is repaired.
    assert fleet.verdicts() == {"n4": "pass", "n5": "fail", "n6": "warn", "n7": "pass"}
    assert re.search(rf"n4 +deferred +{decisions['n4']['last_load'][:10]}", (fleet.latest / "report.txt").read_text())

    fourth = gate.play(fleet, "patrol", "--limit", "n5", gpu_patrol_every=1)
    assert (gate.loaded(fleet), drained(slurm).keys()) == (["n5"], {"n2"}), fourth.stdout


def test_a_killed_patrols_load_ends_and_then_its_reservation(fleet, slurm):
    node = gate.kill_a_patrol_under_load(fleet, 25)
    wait_until(lambda: not processes_of(node), 25)
    assert not slurm.allocate("n1")
    wait_until(lambda: not slurm.reservations(), 15)
    wait_until(lambda: slurm.allocate("n1"), 15)


def test_a_load_that_would_outlast_its_reservation_is_not_started_and_deferred_nodes_meet_no_others(fleet, slurm):
    wire(fleet, ["n1", "n2", "n3", "n4", "n5"], rails=0)
    assert slurm.allocate("n1")
    fleet.nodes["n2"].gpu.answer("GetComputeRunningProcesses", TRAINING)
    fleet.host_vars["n3"]["gpu_validate_probes"], fleet.options["stress"] = ["pcie", "stress"], {"duration": "2h"}
    run = gate.play(fleet, "patrol", gpu_gate_reserve_for="1h", gpu_patrol_max_nodes="all", gpu_gate_require_probes=[])
    assert (gate.loaded(fleet), run.returncode) == (["n4", "n5"], 0), run.stdout
    assert (run.stats["gpu_admitted"], run.stats["gpu_deferred"]) == (["n4", "n5"], ["n1", "n2", "n3"])
    assert [name for name, host in fleet.report()["hosts"].items() if "internode" in host["probes"]] == ["n4", "n5"]
    assert "gpu_gate_reserve_for" in gate.decisions(fleet)["n3"]["reason"]
    assert (drained(slurm), slurm.reservations()) == ({}, [])


def test_onboard_loads_no_allocated_node_and_its_preview_says_so(fleet, slurm):
    _busy, _raced, idle, _old = (fleet.add(f"n{number}") for number in range(1, 5))
    assert slurm.allocate("n1")
    slurm.set("n4", "drain", "fleetcheck.gpu error: host.unreachable")  # a reason as release 1.1.0 wrote it

    preview = gate.play(fleet, "onboard", "--check")
    assert "n1: deferred (not loaded: Slurm has given it to a job)\n" in preview.stdout
    assert "n3: undecided (check mode ran no load probe; fit if they pass); would reserve and load it" in preview.stdout
    assert "n4: undecided (check mode ran no load probe; fit if they pass); would resume" in preview.stdout
    assert (gate.loaded(fleet), slurm.reservations(), drained(slurm).keys()) == ([], [], {"n4"})

    scontrol = gate.interposed(fleet, slurm.command("scontrol"), slurm.job_on("n2"), (idle, slurm.job_on("n3")))
    run = gate.play(fleet, "onboard", gpu_gate_scontrol=scontrol)
    assert (gate.loaded(fleet), run.returncode) == (["n3", "n4"], 0), run.stdout
    assert (run.stats["gpu_admitted"], run.stats["gpu_deferred"]) == (["n3", "n4"], ["n1", "n2"])
    assert "n1: deferred (not loaded: Slurm has given it to a job)\n" in run.stdout
    assert "Required node not available" in (fleet.root / "after_loading").read_text()
    assert (slurm.running(), slurm.reservations(), drained(slurm)) == (["n1", "n2"], [], {})
    assert slurm.allocate("n3")


def test_the_limit_holding_only_and_review(fleet, slurm):
    gate.check_the_restraints(
        fleet, lambda node: drained(slurm).get(node), lambda node: slurm.set(node, "drain", "fan")
    )
    assert (drained(slurm)["n5"], slurm.reservations()) == ("fan", [])
