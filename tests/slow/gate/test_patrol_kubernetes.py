"""A real kube-apiserver with pods on its nodes: no run disturbs a job, and the gate keeps to its limits."""

import time

import pytest

from tests.support import gate
from tests.support.waiting import processes_of, wait_until

HELD, RESERVED = "fleetcheck.gpu/held", "fleetcheck.gpu/reserved"


@pytest.fixture
def cluster(api_server, fleet):
    api_server.add_nodes(**{f"n{number}": {} for number in range(1, 7)})
    fleet.vars |= api_server.gate_vars
    yield api_server
    api_server.kubectl("delete", "pods", "--all", "--force")
    api_server.kubectl("delete", "--raw=/api/v1/nodes")


def tainted(cluster, key):
    """Return the taint's value on each node that has the taint."""
    taints = ((name, taint) for name, node in cluster.nodes().items() for taint in node["spec"].get("taints", ()))
    return {name: taint.get("value") for name, taint in taints if taint["key"] == key}


def test_a_patrol_loads_only_nodes_on_which_no_pod_holds_a_gpu(fleet, cluster):
    _busy, _raced, with_a_daemon, _finished = (fleet.add(f"n{number}") for number in range(1, 5))
    fleet.add("n5", layout="direct").gpu.trained_at(5, 8)
    fleet.add("n6").log += "[ 4000.000000] NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"
    pods = {"n1": "nvidia.com/gpu", "n3": "cpu", "n4": "nvidia.com/gpu", "n6": "nvidia.com/mig-1g.10gb"}
    assert all(cluster.allocate(node, resource) for node, resource in pods.items())
    cluster.kubectl("patch", "pod", "n4", "--subresource=status", "-p", '{"status": {"phase": "Succeeded"}}')
    listing = [*cluster.command, "get", "nodes", "n3", "n2", "--output=jsonpath={.items[*].spec.taints[*].key}"]
    kubectl = gate.interposed(fleet, cluster.command, cluster.job_on("n2"), (with_a_daemon, listing))

    run = gate.play(fleet, "patrol", gpu_patrol_max_nodes="all", gpu_gate_max_held=2, gpu_gate_kubectl=kubectl)
    assert gate.loaded(fleet) == ["n3", "n4", "n5"], run.stdout
    assert (run.stats["gpu_admitted"], run.stats["gpu_deferred"]) == (["n3", "n4"], ["n1", "n2"]), run.stdout
    assert (fleet.root / "after_loading").read_text() == RESERVED  # The node that a pod took first was unreserved.
    assert (tainted(cluster, HELD).keys(), tainted(cluster, RESERVED)) == ({"n5", "n6"}, {})
    assert {gate.decisions(fleet)[name]["reason"] for name in ("n1", "n2")} == {"not loaded: a pod holds a GPU"}
    assert len(cluster.kubectl("get", "pods", "--output=name").split()) == 5


def test_the_next_patrol_lifts_a_killed_ones_taint_once_its_time_is_up(fleet, cluster):
    node = gate.kill_a_patrol_under_load(fleet, 25)
    until = int(tainted(cluster, RESERVED)["n1"].partition("-")[0])
    wait_until(lambda: not processes_of(node), 25)
    assert time.time() < until
    gate.loaded(fleet)

    fleet.add("n2")
    living = f"{until + 3600}-another"
    cluster.kubectl("taint", "nodes", "n2", f"{RESERVED}={living}:NoSchedule")
    wait_until(lambda: time.time() > until)
    run = gate.play(fleet, "patrol")  # The unexpired reservation uses up gpu_patrol_max_nodes.
    assert (tainted(cluster, RESERVED), tainted(cluster, HELD)) == ({"n2": living}, {}), run.stdout
    assert (gate.loaded(fleet), run.returncode) == ([], 0)


def test_the_limit_holding_only_and_review(fleet, cluster):
    def reason_of(name):
        metadata = cluster.nodes()[name]["metadata"]
        return metadata["annotations"]["fleetcheck.gpu/reason"] if name in tainted(cluster, HELD) else None

    gate.check_the_restraints(fleet, reason_of, lambda name: cluster.kubectl("cordon", name))
    assert tainted(cluster, RESERVED) == {}


def test_a_stopped_patrol_taints_what_had_failed_and_lifts_its_reservation(fleet, cluster):
    gate.add_with_a_wrong_sm(fleet, "n1")
    fleet.add("n2")
    with gate.start_until_stress(fleet, "patrol") as process:
        assert tainted(cluster, RESERVED).keys() == {"n1", "n2"}
        process.terminate()
        output = process.communicate(timeout=180)[0]
    assert (list(tainted(cluster, HELD)), tainted(cluster, RESERVED)) == (["n1"], {}), output
    assert fleet.verdicts() == {"n1": "fail", "n2": "error"}
