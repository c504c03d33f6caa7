"""The real playbook over a fleet's links and ports names the faulty parts, and none of their neighbours."""

import csv

from tests.support import rdma
from tests.support.nccl import plant_on_gpu


def not_sound(path):
    with path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["status"] not in ("pass", "skip")]


def test_a_slow_gpu_and_a_dead_port_are_all_that_is_named(fleet):
    for name in ("a", "b", "c", "slow", "dead"):
        node = fleet.add(name, 4, "switches")
        nics = [rdma.add_nic(node, gpu) for gpu in node.gpus[::2]]
        rdma.add_unused_second_port(nics[0])
    nics[1].down()
    slow = fleet.nodes["slow"].gpus[2]
    slow.peer_faults = {"to": {"share": 0.3}, "from": {"share": 0.3}}
    plant_on_gpu(fleet.nodes["slow"], slow, speed=0.3)

    ended = fleet.play(gpu_validate_probes=["health", "network", "p2p", "nccl"])

    assert fleet.verdicts() == dict.fromkeys("abc", "pass") | {"slow": "fail", "dead": "fail"}, ended.stdout
    hosts = fleet.report()["hosts"]
    assert rdma.named(hosts["dead"]) == [("port.down", "fail", nics[1].id)]
    found = rdma.named(hosts["slow"])
    assert {subject for _check, _status, subject in found} == {slow.address}, found
    assert found.count(("p2p.bandwidth", "fail", slow.address)) == 1
    assert [(row["host"], row["status"]) for row in not_sound(fleet.latest / "ports.csv")] == [("dead", "fail")]
    assert not_sound(fleet.latest / "links.csv") == []


def test_boards_that_are_all_slow_alike_all_warn_of_one_cause(fleet):
    for name in "abc":
        node = fleet.add(name, 2, "switches")
        plant_on_gpu(node, node.gpu, speed=0.6)
    ended = fleet.play(gpu_validate_probes=["nccl"])
    assert fleet.verdicts() == dict.fromkeys("abc", "warn"), ended.stdout
    (cause,) = [line for line in ended.stdout.splitlines() if line.startswith("  WARN")]
    assert cause.split()[1:6] == ["nccl.bandwidth", "a,", "b,", "c", "(3)"]


def test_a_node_without_nccl_is_not_admitted(fleet):
    for name in ("whole", "without"):
        node = fleet.add(name, 2, "switches")
    node.missing.append("nccl")
    ended = fleet.play("onboard", gpu_validate_probes=["pcie", "memtest", "nccl"])
    assert "1 admitted, 1 would be held" in ended.stdout, ended.stdout
    assert "without: would be held (warn: runtime.no_nccl)" in ended.stdout
