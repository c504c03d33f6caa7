"""What a retest of gpu_nccl clears in a merge."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support import machines, rdma
from tests.support.nccl import plant_in_software, plant_on_gpu, plant_on_port
from tests.support.probes import record
from tests.support.simulated import run_events

pytestmark = pytest.mark.slow


def merged_status(folder, *records):
    paths = [folder / f"{place}.jsonl" for place in range(len(records))]
    for path, found in zip(paths, records):
        events = run_events({"node": {"gpu_nccl": found}}, run_id=path.stem)
        path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return judge_fleet(load_merged(list(map(str, paths)))).verdicts["node"]["status"]


@pytest.mark.parametrize("beside", [None, 1, 3], ids=["gpu", "link", "group"])
def test_only_a_whole_retest_clears_a_slow_part(tmp_path, beside):
    node = machines.hgx_board(tmp_path / "node", gpus=4)
    plant_on_gpu(node, node.gpu, speed=0.2, **({"beside": [node.gpus[beside].address]} if beside else {}))
    first = record("nccl", node, repeats=1)
    plant_on_gpu(node, node.gpu, speed=1)
    retests = [{}, {"size": "16MiB"}, {"gpus": [0, 1]}, {"nccl_environment": {"NCCL_P2P_DISABLE": 1}}]
    statuses = [merged_status(tmp_path, first, record("nccl", node, repeats=1, **options)) for options in retests]
    assert statuses == ["pass", "fail", "fail", "fail"]


def test_a_mended_port_is_cleared_where_no_port_counts_its_loopback(tmp_path):
    node = machines.bridged_pair(tmp_path / "node")
    nic = rdma.fit_nics(node)[0]
    plant_in_software(node, uncounted=True)
    plant_on_port(nic, refuses=True)
    first = record("nccl", node, repeats=1)
    plant_on_port(nic, refuses=False)
    assert (first["status"], merged_status(tmp_path, first, record("nccl", node, repeats=1))) == ("fail", "pass")


@pytest.mark.parametrize("fault", ["corrupts", "unlisted"])
def test_a_retest_over_sockets_does_not_clear_a_port(tmp_path, fault):
    node = machines.bridged_pair(tmp_path / "node")
    plant_on_port(rdma.fit_nics(node)[0], **{fault: True})
    first = record("nccl", node, repeats=1)
    plant_in_software(node, no_rdma_library=True)
    assert merged_status(tmp_path, first, record("nccl", node, repeats=1)) == "fail"
