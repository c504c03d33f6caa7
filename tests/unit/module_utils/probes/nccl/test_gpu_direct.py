"""gpu_nccl on nodes that have lost GPUDirect RDMA, and on nodes that are not built for it."""

import copy
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support import machines, rdma
from tests.support.nccl import plant_in_software, plant_on_network, plant_on_port
from tests.support.node import Node
from tests.support.probes import finding, record
from tests.support.rdma import named
from tests.support.simulated import run_events

pytestmark = pytest.mark.slow


@pytest.fixture
def board(tmp_path):
    return machines.hgx_board(tmp_path / "node", gpus=2)


def without_gpu_direct(node, speed):
    plant_in_software(node, no_gpu_direct=True)
    plant_on_network(node, speed=speed)
    return record("nccl", node, repeats=1)


@pytest.mark.parametrize("fabric", ["InfiniBand", "EFA"])
@pytest.mark.parametrize(("speed", "status"), [(0.5, "warn"), (0.05, "fail")])
def test_lost_gpu_direct_is_one_finding_on_the_node(board, fabric, speed, status):
    rdma.fit_nics(board, fabric)
    found = without_gpu_direct(board, speed)
    assert named(found) == [("port.gpu_direct", status, None)]
    assert "does not use GPUDirect RDMA on any of the 2 ports" in finding(found, "port.gpu_direct")["message"]


def test_one_port_without_it_is_named_alone(board):
    plant_on_port(rdma.fit_nics(board)[1], no_gpu_direct=True, speed=0.2)
    assert named(record("nccl", board, repeats=1)) == [("port.gpu_direct", "warn", "mlx5_1/1")]


def test_a_slow_card_is_still_named_among_cards_that_all_lack_it(board):
    plant_on_port(rdma.fit_nics(board)[1], speed=0.2)
    found = without_gpu_direct(board, 0.5)
    assert named(found) == [("nccl.loopback", "warn", "mlx5_1/1"), ("port.gpu_direct", "warn", None)]


@pytest.mark.parametrize(("speed", "expected"), [(0.5, []), (0.05, [("port.gpu_direct", "fail", None)])])
def test_cards_on_root_ports_need_none_unless_all_are_slow(tmp_path, speed, expected):
    node = machines.bridged_pair(tmp_path / "node")
    rdma.fit_nics(node)
    assert named(without_gpu_direct(node, speed)) == expected


def test_a_consumer_card_under_a_switch_needs_none(tmp_path):
    node = machines.pcie_box(tmp_path / "node", gpus=2)
    for gpu in node.gpus:
        gpu.answer("GetName", "NVIDIA GeForce RTX 4090")
    rdma.fit_nics(node)
    assert named(without_gpu_direct(node, 0.5)) == []


def test_a_switched_board_needs_it_in_a_guest_that_hides_the_pcie_tree(tmp_path):
    node = Node(tmp_path / "node", 2, "guest")
    for gpu in node.gpus:
        gpu.nvlinks(18)
    rdma.fit_nics(node)
    assert named(without_gpu_direct(node, 0.5)) == [("port.gpu_direct", "warn", None)]


def test_a_node_without_it_is_still_compared_with_sound_ones(board, tmp_path):
    rdma.fit_nics(board)
    sound, lost = record("nccl", board, repeats=1), without_gpu_direct(board, 0.5)
    hosts = {f"n{place}": {"gpu_nccl": copy.deepcopy(sound if place else lost)} for place in range(6)}
    (tmp_path / "run.jsonl").write_text("".join(json.dumps(event) + "\n" for event in run_events(hosts)))
    verdicts = judge_fleet(load_merged([str(tmp_path / "run.jsonl")])).verdicts
    assert named(verdicts["n0"]) == [("fleet.outlier", "warn", None), ("port.gpu_direct", "warn", None)]
    assert named(verdicts["n1"]) == []
