"""The gate against a real kube-apiserver."""

import json
import re

import pytest
import yaml

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reconcile import SCHEDULERS, reconcile
from tests.support import gate
from tests.support.paths import CHECKOUT

HELD = {"key": "fleetcheck.gpu/held", "effect": "NoSchedule"}
FOREIGN = {"key": "team", "value": "vision", "effect": "NoSchedule"}


@pytest.fixture
def cluster(api_server):
    yield api_server
    api_server.kubectl("delete", "--raw=/api/v1/nodes")


def states(cluster):
    return {
        name: (node["spec"].get("taints", []), node["metadata"].get("labels", {}).get("fleetcheck.gpu/verdict"))
        for name, node in cluster.nodes().items()
    }


def apply(cluster, holds, **variables):
    hosts = [gate.gated(host, hold, **cluster.gate_vars | variables) for host, hold in holds.items()]
    return reconcile(SCHEDULERS["kubernetes"], gate.runner(hosts[0].settings.cluster, []), hosts, False)


def test_onboard_previews_taints_repeats_and_admits(fleet, cluster):
    cluster.add_nodes(
        fresh={"taints": [FOREIGN, HELD | {"value": "new"}]}, narrow={"taints": [FOREIGN]}, off={}, cpu={}
    )
    fleet.vars |= cluster.gate_vars
    fleet.add("fresh")
    fleet.add("narrow", layout="direct").gpu.trained_at(5, 8)
    fleet.add("off", **gate.unreachable())
    fleet.add("stranger")
    before = cluster.nodes()

    assert gate.play(fleet, "onboard", "--check").stats["gpu_admitted"] == []
    assert cluster.nodes() == before

    first = gate.play(fleet, "onboard")
    assert states(cluster) == {
        "fresh": ([FOREIGN], "pass"),
        "narrow": ([HELD, FOREIGN], "fail"),
        "off": ([HELD], "error"),
        "cpu": ([], None),
    }, first.stdout
    after = cluster.nodes()
    assert "pcie.width on 0000:3b:00.0" in after["narrow"]["metadata"]["annotations"]["fleetcheck.gpu/reason"]
    assert first.stats["gpu_admitted"] == ["fresh"]
    assert "stranger: NOT GATED (Kubernetes has no node stranger." in first.stdout

    assert gate.play(fleet, "onboard").changed == []
    again = cluster.nodes()
    for nodes in (after, again):
        del nodes["fresh"]["metadata"]["resourceVersion"]  # Reserving the node changed its version.
    assert again == after

    fleet.nodes["narrow"].gpu.trained_at(5, 16)
    assert gate.play(fleet, "onboard", "--limit", "narrow").returncode == 0
    assert states(cluster)["narrow"] == ([FOREIGN], "pass")
    assert "annotations" not in cluster.nodes()["narrow"]["metadata"]


def test_a_taint_is_lifted_only_after_what_its_reason_demands(fleet, cluster):
    def reason_of(name):
        node = cluster.nodes()[name]
        return node["metadata"]["annotations"]["fleetcheck.gpu/reason"] if node["spec"].get("taints") else None

    def hold(name, reason):
        cluster.kubectl("taint", "nodes", name, "fleetcheck.gpu/held:NoSchedule")
        cluster.kubectl("annotate", "nodes", name, f"fleetcheck.gpu/reason={reason}")

    cluster.add_nodes(n1={}, n2={}, n3={}, n4={})
    fleet.vars |= cluster.gate_vars
    gate.check_that_only_a_covering_pass_releases(fleet, reason_of, hold)


def test_a_cordon_and_another_effect_of_the_same_key_stay(cluster):
    evicts = {"key": "example.com/new", "effect": "NoExecute"}
    cluster.add_nodes(n1={"unschedulable": True, "taints": [evicts, evicts | {"effect": "NoSchedule"}]})
    assert apply(cluster, {"n1": None}, gpu_gate_taint="example.com/new")["n1"].trouble is None
    assert cluster.nodes()["n1"]["spec"] == {"unschedulable": True, "taints": [evicts]}


def test_a_user_who_may_only_read_is_told_so(cluster):
    cluster.add_nodes(n1={"taints": [HELD]})
    cluster.kubectl("create", "clusterrole", "reader", "--verb=get,list", "--resource=nodes")
    cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader")
    outcome = apply(cluster, {"n1": None}, gpu_gate_kubectl=[*cluster.command, "--context=reader"])["n1"]
    assert "forbidden" in outcome.trouble
    assert outcome.changes == []
    assert states(cluster) == {"n1": ([HELD], None)}


def test_more_nodes_than_one_command_takes(cluster):
    names = [f"n{number}" for number in range(25)]
    cluster.add_nodes(**{name: {} for name in names})
    apply(cluster, dict.fromkeys(names, "fail: gpu.lost"))
    assert states(cluster) == dict.fromkeys(names, ([HELD], "fail"))


def test_a_taint_that_keeps_the_driver_off_is_named_and_a_cpu_node_is_left_alone(fleet, cluster):
    def operator(*tolerations):
        labels = {"app": "driver"}
        pod = {"containers": [{"name": "driver", "image": "driver"}], "tolerations": tolerations}
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        content = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "nvidia-driver-daemonset"}}
        cluster.kubectl("apply", "--validate=false", "-f", "-", given=json.dumps(content | {"spec": spec}))

    def messages(host):
        return {each["message"] for each in fleet.report()["hosts"][host]["findings"] if each["status"] == "fail"}

    cluster.add_nodes(new={"taints": [HELD]}, old={}, cpu={}, emptied={})
    cluster.kubectl(
        "patch", "node", "emptied", "--subresource=status", "-p", '{"status": {"capacity": {"nvidia.com/gpu": "0"}}}'
    )
    fleet.vars |= cluster.gate_vars
    for name in ("new", "old"):
        fleet.add(name).nvml["nvmlInit"] = {"code": 9}
    fleet.add("cpu", gpus=0)
    fleet.add("emptied", gpus=0)
    operator({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"})
    run = gate.play(fleet, "onboard")
    assert (run.stats["gpu_held"], run.stats["gpu_absent"]) == (["emptied", "new", "old"], ["cpu"]), run.stdout
    assert states(cluster)["cpu"] == ([], None)
    (plain,) = messages("old")
    assert messages("new") == {f"{plain} Its taint fleetcheck.gpu/held keeps off the pods of nvidia-driver-daemonset."}

    guide = (CHECKOUT / "docs/gate-onboarding.md").read_text()
    values = yaml.safe_load(re.search(r"```yaml\n(daemonsets:.*?)```", guide, re.DOTALL)[1])
    assert all(
        each in values["node-feature-discovery"]["worker"]["tolerations"]
        for each in values["daemonsets"]["tolerations"]
    )
    operator(*values["daemonsets"]["tolerations"])
    gate.play(fleet, "onboard", "--limit", "new")
    assert messages("new") == {plain}
    cluster.kubectl("delete", "daemonset", "nvidia-driver-daemonset", "--wait=false")
