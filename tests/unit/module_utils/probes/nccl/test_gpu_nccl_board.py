"""gpu_nccl on a board with NVSwitches: the check of NVLS, and the lowest all-reduce rates that pass."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.nccl.probe import NCCL
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from tests.support import machines, rdma
from tests.support.history import Diary
from tests.support.nccl import plant_in_software, plant_on_gpu
from tests.support.probes import checks, finding, record
from tests.support.rdma import named
from tests.support.simulated import measure

slow = pytest.mark.slow


@pytest.fixture
def board(tmp_path):
    return machines.hgx_board(tmp_path / "node", gpus=3)


def nccl(node, **options):
    return record("nccl", node, repeats=1, **options)


@pytest.mark.parametrize(
    "release", ["goes on", *(pytest.param(each, marks=slow) for each in ("stops", "stops without a word"))]
)
def test_multicast_memory_that_fails_fails_the_board_once_with_any_nccl_and_the_rest_is_tested(board, release):
    plant_in_software(board, nvls=release)
    found = nccl(board)
    assert named(found) == [("nccl.nvls", "fail", "all")]
    assert "CUDA error 1 'invalid argument'" in finding(found, "nccl.nvls")["message"]
    assert found["groups"][0]["all_reduce_gbs"] == pytest.approx(368, rel=0.01)


@slow
def test_the_ports_are_still_tested_when_multicast_memory_stops_nccl(board):
    rdma.fit_nics(board)
    plant_in_software(board, nvls="stops")
    assert [port["status"] for port in nccl(board)["ports"]] == ["pass"] * 3


@slow
def test_a_board_without_nvls_warns_unless_the_site_turned_it_off(board):
    assert nccl(board)["groups"][0]["nvls"]
    found = nccl(board, nccl_environment={"NCCL_NVLS_ENABLE": 0})
    assert (found["status"], checks(found, skips=True)) == ("pass", [("nccl.nvls", "skip")])
    plant_in_software(board, nvls="absent")
    assert named(nccl(board)) == [("nccl.nvls", "warn", "all")]


@slow
def test_a_failure_of_nvls_stands_while_nvls_is_absent(board, tmp_path):
    diary, facts = Diary(tmp_path / "reports"), measure(board, ["health"])
    for state in ("goes on", "absent"):
        plant_in_software(board, nvls=state)
        assert diary.host(facts | {"gpu_nccl": nccl(board)})["status"] == "fail"


@slow
@pytest.mark.parametrize(
    ("gpus", "call", "answer"),
    [(3, "GetCudaComputeCapability", [8, 0]), (3, "GetVirtualizationMode", 1), (2, "GetVirtualizationMode", 0)],
    ids=["A100", "a guest's share", "two GPUs"],
)
def test_nvls_is_not_asked_of_gpus_that_need_not_have_it(tmp_path, gpus, call, answer):
    node = machines.hgx_board(tmp_path / "node", gpus)
    for gpu in node.gpus:
        gpu.answer(call, answer)
    plant_in_software(node, nvls="absent")
    assert nccl(node)["findings"] == []


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return nccl(machines.hgx_board(tmp_path_factory.mktemp("board"), gpus=2))


@slow
def test_a_board_at_half_speed_warns_once_and_no_gpu_is_blamed(tmp_path):
    node = machines.hgx_board(tmp_path / "node")
    for gpu in node.gpus:
        plant_on_gpu(node, gpu, speed=220 / 368.15)
    found = nccl(node)
    assert named(found) == [("nccl.bandwidth", "warn", "all")]
    slow_one = found["findings"][0]
    assert (round(slow_one["measured"]), round(slow_one["limit"])) == (220, 275)
    assert slow_one["message"].endswith("No single GPU explains it.")


A100, H100, B200 = 300, 478.1, 956.25  # GB/s that each GPU's NVLinks can carry


@pytest.mark.parametrize(
    ("medium", "line_rate_gbs", "mib", "gbs", "thresholds", "status"),
    [
        # Published ring all-reduce rates, which are below those of NVLS, scaled down for the smaller array sizes.
        ("nvswitch", H100, 1024, 367 * 0.96, {}, "pass"),
        ("nvswitch", H100, 256, 367 * 0.9, {}, "pass"),
        ("nvswitch", A100, 256, 235 * 0.85, {}, "pass"),
        ("nvswitch", B200, 1024, 682 * 0.85, {}, "pass"),
        ("nvswitch", H100, 256, 220, {}, "warn"),
        ("nvswitch", A100, 1024, 150, {}, "warn"),
        ("nvswitch", B200, 1024, 450, {}, "warn"),
        ("nvswitch", H100, 64, 220, {}, "pass"),
        ("nvlink", H100, 1024, 220, {}, "pass"),
        ("nvswitch", H100, 1024, 220, {"nccl_warn_percent": 40}, "pass"),
        ("nvswitch", H100, 1024, 220, {"nccl_warn_percent": 40, "nccl_switched_warn_percent": 55}, "warn"),
    ],
)
def test_a_boards_floor_allows_for_the_size(sound, medium, line_rate_gbs, mib, gbs, thresholds, status):
    rates = {key: gbs for key in sound["groups"][0] if key.endswith("_gbs")}
    group = sound["groups"][0] | rates | {"medium": medium, "line_rate_gbs": line_rate_gbs}
    altered = sound | {"groups": [group], "parameters": sound["parameters"] | {"size_bytes": mib << 20}}
    assert judge_record(NCCL, altered, thresholds, {})["status"] == status
