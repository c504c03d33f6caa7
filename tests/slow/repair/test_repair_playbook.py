"""The playbook repair on stand-in nodes, under a real slurmctld and a real kube-apiserver."""

import json
import os
import re
import signal
import tarfile

import pytest

from tests.support import gate
from tests.support.repair_tools import RepairTools
from tests.support.slurm import Slurm, can_run
from tests.support.waiting import processes_of, wait_until

NODES = [f"n{number}" for number in range(1, 7)]
NEEDS_A_RESET, OFF_THE_BUS = 119, 79  # Xids
TIME_TO_GO_DOWN = "10s"  # On a busy machine, the detached step takes some seconds to reach its reboot command.


class InSlurm:
    def __init__(self, server):
        self.server, self.allocate = server, server.allocate

    def held(self):
        return {name: why for name, (state, why) in self.server.states().items() if state != "open"}

    def has_a_reservation(self):
        return bool(self.server.reservations())

    def close_as_a_person(self, node):
        self.server.set(node, "drain", "fan swap")


class InKubernetes:
    def __init__(self, server):
        self.server, self.allocate = server, server.allocate

    def _tainted(self, key):
        nodes = self.server.nodes().items()
        return {
            name: node for name, node in nodes if any(each["key"] == key for each in node["spec"].get("taints", ()))
        }

    def held(self):
        tainted = self._tainted("fleetcheck.gpu/held")
        return {name: node["metadata"]["annotations"]["fleetcheck.gpu/reason"] for name, node in tainted.items()}

    def has_a_reservation(self):
        return bool(self._tainted("fleetcheck.gpu/reserved"))

    def close_as_a_person(self, node):
        self.server.kubectl("cordon", node)


@pytest.fixture
def in_slurm(need, tmp_path):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", NODES) as server:
        yield InSlurm(server)


@pytest.fixture
def in_kubernetes(api_server):
    api_server.add_nodes(**{name: {} for name in NODES})
    yield InKubernetes(api_server)
    api_server.kubectl("delete", "pods", "--all", "--force")
    api_server.kubectl("delete", "--raw=/api/v1/nodes")


@pytest.fixture
def cluster(request, need, fleet):
    need(os.geteuid() == 0, "root, as a repair step does")
    cluster = request.getfixturevalue(f"in_{request.param}")
    fleet.vars |= cluster.server.gate_vars | gate.BRIEFLY
    fleet.vars |= {"gpu_repair_max_nodes": "all", "gpu_evidence_bug_report": False}
    return cluster


on_both = pytest.mark.parametrize("cluster", ["slurm", "kubernetes"], indirect=True)
on_slurm = pytest.mark.parametrize("cluster", ["slurm"], indirect=True)


def add(fleet, name, xid=NEEDS_A_RESET, cured_by="reset", **host_vars):
    tools = RepairTools(fleet.add(name, **host_vars), fleet)
    if xid:
        tools.plant_xid(xid, cured_by)
    return tools


def hold_the_unfit(fleet):
    """A patrol that loads no node, as the passive probes find these faults."""
    gate.play(fleet, "patrol", gpu_patrol_max_nodes=0, gpu_gate_max_held="all")


@on_both
def test_each_node_is_cured_by_the_lightest_step_or_stays_held(fleet, cluster):
    nodes = {
        "n1": add(fleet, "n1"),
        "n2": add(fleet, "n2", cured_by="reboot"),
        "n3": add(fleet, "n3", cured_by=None),
        "n4": add(fleet, "n4", OFF_THE_BUS, "reboot", gpu_repair_timeout=TIME_TO_GO_DOWN),
        "n5": add(fleet, "n5"),
        "n6": add(fleet, "n6"),
    }
    nodes["n4"].never_comes_back()
    assert cluster.allocate("n5")
    hold_the_unfit(fleet)
    cluster.close_as_a_person("n6")
    before = cluster.held()

    def steps():
        return {name: tools.steps_taken() for name, tools in nodes.items() if tools.steps_taken()}

    plan = gate.play(fleet, "repair", "--check")
    assert re.search(r"n\[1-3\]: would do: reset for xid.\S+ on \S+; if that does not help, reboot", plan.stdout)
    assert "n4: would do: reboot for" in plan.stdout
    assert (plan.returncode, steps(), cluster.held()) == (0, {}, before)

    run = gate.play(fleet, "repair")
    taken = {"n1": ["reset"], "n2": ["reset", "reboot"], "n3": ["reset", "reboot"], "n4": ["reboot"]}
    assert steps() == taken, run.stdout
    assert (run.stats["gpu_repaired"], sorted(cluster.held())) == (["n1", "n2"], ["n3", "n4", "n5", "n6"]), run.stdout
    assert re.findall(r"^(\S+) +: ok=.*failed=1", run.stdout, re.MULTILINE) == ["n3", "n4"]
    assert "WARNING" not in run.stdout
    assert gate.loaded(fleet) == ["n1", "n2", "n3"]
    assert not cluster.has_a_reservation()
    assert cluster.held()["n3"].endswith("; repair: reset+reboot")
    assert {name: cluster.held()[name] for name in ("n5", "n6")} == {name: before[name] for name in ("n5", "n6")}
    assert "It did not come back" in run.stats["gpu_held_reasons"]["n4"]

    hosts = fleet.report()["hosts"]
    assert [step["step"] for step in hosts["n2"]["repairs"][0]["steps"]] == ["reset", "reboot"]
    assert hosts["n2"]["repairs"][0]["back_at"]
    ticket = (fleet.latest / "tickets/n3.txt").read_text()
    assert re.search(r"GPU reset: the fault remained.*reboot: the fault remained", ticket, re.DOTALL), ticket
    assert "Earlier runs:  1 " in ticket
    with tarfile.open(hosts["n2"]["repairs"][0]["evidence"]) as archive:
        assert b"Xid (PCI:" in archive.extractfile("n2/kernel.log").read()
    assert any("reboot" in line and "xid" in line for line in nodes["n2"].syslog())
    assert re.search(r'repair\S*{host="n2"', (fleet.latest.parent / "fleet.prom").read_text())

    nodes["n4"].power_on()
    again = gate.play(fleet, "repair")
    assert (again.returncode, again.stats["gpu_repaired"], steps()) == (0, ["n4"], taken), again.stdout
    assert "n3: left alone: it needs service" in again.stdout
    assert gate.loaded(fleet) == ["n4"]


def kill_when(fleet, round_number, task, ready=lambda: True):
    """Start a repair, and kill it as it begins a task of a round."""
    with fleet.start("repair") as process:
        lines = iter(process.stdout)
        for wanted in (f"round {round_number}]" if round_number else "PLAY [Look", task):
            assert any(wanted in line for line in lines), f"The run ended before {wanted}"
        wait_until(ready)
        os.killpg(process.pid, signal.SIGKILL)


@on_both
def test_a_controller_that_is_killed_at_each_stage_opens_no_node_and_repeats_no_step(fleet, cluster):
    tools = add(fleet, "n1", cured_by="reboot")
    hold_the_unfit(fleet)
    units = tools.units()

    def kill_at(round_number, task, blocked=None):
        kill_when(fleet, round_number, task, lambda: not blocked or tools.is_blocked(blocked))
        if blocked:
            tools.release(blocked)
            wait_until(lambda: blocked in tools.steps_taken())
        wait_until(lambda: not processes_of(tools.node) and tools.units() == units)
        assert list(cluster.held()) == ["n1"]

    tools.block("reset")
    tools.block("reboot")
    kill_at(0, "Collect the evidence")
    kill_at(2, "Begin the step")  # Round 1 has found that the killed run's reset never began.
    kill_when(fleet, 1, "Wait for the step")
    if not tools.is_blocked("reset"):
        kill_when(fleet, 2, "Wait for the step", lambda: tools.is_blocked("reset"))
    tools.release("reset")
    wait_until(lambda: tools.steps_taken() == ["reset"] and tools.units() == units)
    kill_at(1, "Wait for the probes")
    kill_at(1, "Count the admitted and the held")
    kill_at(2, "Wait for the step", blocked="reboot")
    assert cluster.has_a_reservation()
    kill_at(1, "Decide which hosts are fit")

    last = gate.play(fleet, "repair")
    assert (last.returncode, last.stats["gpu_repaired"]) == (0, ["n1"]), last.stdout
    assert (tools.steps_taken(), cluster.held(), cluster.has_a_reservation()) == (["reset", "reboot"], {}, False)


@on_slurm
def test_a_step_that_fails_on_most_nodes_stops_the_run_and_a_second_repair_waits(fleet, cluster):
    nodes = [add(fleet, name) for name in ("n1", "n2")]
    hold_the_unfit(fleet)
    for tools in nodes:
        tools.fail("reset")
    nodes[0].block("reset")
    with fleet.start("repair", gpu_fail_hosts=False) as first:
        wait_until(lambda: nodes[0].is_blocked("reset"))
        second = fleet.play("repair")
        cluster.server.run("scontrol", "update", "nodename=n2", "state=resume")
        assert ("n2" in cluster.held(), cluster.has_a_reservation()) == (False, True)
        nodes[0].release("reset")
        output = first.communicate()[0]
    assert (second.returncode, "another repair is still running" in second.stdout) == (0, True), second.stdout
    assert (first.returncode, "The step reset failed on 2 of 2 nodes" in output) == (2, True), output
    assert ([tools.steps_taken() for tools in nodes], sorted(cluster.held())) == ([[], []], ["n1", "n2"])
    assert cluster.held()["n2"].endswith("; repair: reset")


@on_slurm
def test_a_power_cycle_a_harder_retest_and_a_host_that_must_stay_up(fleet, cluster):
    silent = add(fleet, "n1", OFF_THE_BUS, "reboot", gpu_repair_timeout=TIME_TO_GO_DOWN)
    silent.never_comes_back()
    gate_host = add(fleet, "n2", OFF_THE_BUS, "reboot")
    with_a_narrow_link = add(fleet, "n3", xid=None, layout="direct")
    with_a_narrow_link.node.gpu.trained_at(5, 8)
    fleet.options["pcie"]["size"] = "8MiB"
    gate.play(fleet, "onboard")
    hold_the_unfit(fleet)
    with_a_narrow_link.node.gpu.trained_at(5, 16)
    fleet.options["pcie"]["size"] = "4MiB"
    fleet.vars |= {"gpu_repair_steps": "all", "gpu_gate_host": "n2"}

    shared = gate.play(fleet, "repair", "--limit", "n1", gpu_repair_power_cycle_command="cycle --password hunter2")
    assert "n1 and n2 have the same gpu_repair_power_cycle_command" in shared.stdout
    assert "hunter2" not in shared.stdout

    fleet.vars["gpu_repair_power_cycle_command"] = [f"{fleet.root}/nodes/{{{{ inventory_hostname }}}}/power_cycle"]
    run = gate.play(fleet, "repair")
    assert (silent.steps_taken(), gate_host.steps_taken()) == (["reboot", "power_cycle"], []), run.stdout
    assert run.stats["gpu_repaired"] == ["n1", "n3"], run.stdout
    assert "would take down the controller or the gate's host" in run.stats["gpu_held_reasons"]["n2"]
    assert fleet.report()["hosts"]["n3"]["probes"]["pcie"]["parameters"]["size_bytes"] == 8 << 20
    assert '/power_cycle"' not in (fleet.latest / "results.jsonl").read_text()


@pytest.mark.parametrize("cluster", ["kubernetes"], indirect=True)
def test_a_pod_without_a_gpu_allows_a_reset_but_no_reboot_unless_a_daemon_set_owns_it(fleet, cluster):
    with_a_pod, with_a_daemon = (add(fleet, name, cured_by="reboot") for name in ("n1", "n2"))
    assert cluster.allocate("n1", "cpu")
    assert cluster.allocate("n2", "cpu")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "exporter", "uid": "1"}
    cluster.server.kubectl("patch", "pod", "n2", "-p", json.dumps({"metadata": {"ownerReferences": [owner]}}))
    hold_the_unfit(fleet)
    run = gate.play(fleet, "repair")
    assert (with_a_pod.steps_taken(), with_a_daemon.steps_taken()) == (["reset"], ["reset", "reboot"]), run.stdout
    assert "the pod default/n1 runs there" in run.stats["gpu_held_reasons"]["n1"]


@on_slurm
def test_a_retest_whose_load_cannot_start_shows_no_cure(fleet, cluster):
    add(fleet, "n1").node.missing = ["cupy"]
    cluster.server.set("n1", "drain", "fleetcheck.gpu fail: xid.fatal")
    run = gate.play(fleet, "repair")
    (repair,) = fleet.report()["hosts"]["n1"]["repairs"]
    assert (repair["state"], repair["steps"][0]["outcome"], list(cluster.held())) == ("under_repair", "done", ["n1"])
    assert "did not run in full" in run.stats["gpu_held_reasons"]["n1"]
