"""gpu_nccl on stand-in machines, whose ranks are real processes."""

import pytest

from tests.support import machines, rdma
from tests.support.nccl import plant_in_software, plant_on_gpu, plant_on_network, plant_on_port
from tests.support.node import Node
from tests.support.probes import finding, record, run_module, statuses
from tests.support.rdma import named
from tests.support.waiting import processes_of

slow = pytest.mark.slow
SOON = {"step_timeout": "6s"}


@pytest.fixture
def board(tmp_path):
    return machines.hgx_board(tmp_path / "node", gpus=4)


@pytest.fixture
def pair(tmp_path):
    return machines.bridged_pair(tmp_path / "node")


def nccl(node, **options):
    found = record("nccl", node, repeats=2, **options)
    assert processes_of(node) == []
    return found


def test_a_bridged_pair_gives_bus_bandwidth_as_nccl_tests_defines_it(pair):
    found = nccl(pair)
    (group,) = found["groups"]
    assert (found["status"], found["findings"], statuses(found)) == ("pass", [], ["pass", "pass"])
    assert (group["medium"], group["line_rate_gbs"], group["transports"]) == ("nvlink", 318.744, ["P2P"])
    for collective in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all"):
        assert group[f"{collective}_gbs"] == pytest.approx(0.77 * 318.744, rel=0.01)
        assert group[f"{collective}_us"] == pytest.approx(15, rel=0.01)
    assert (group["self_check"], group["wrong_elements"], group["nccl_version"]) == (True, 0, "2.28.9")


@slow
@pytest.mark.parametrize("machine", [machines.hgx_board, machines.pcie_box, machines.gb200_tray])
def test_sound_machines_pass_with_their_nics(tmp_path, machine):
    node = machine(tmp_path / "node")
    nics = rdma.fit_nics(node)
    rdma.add_unused_second_port(nics[0])
    found = nccl(node)
    assert (found["status"], found["findings"]) == ("pass", [])
    assert [port["id"] for port in found["ports"]] == [nic.id for nic in nics]
    for port, gpu in zip(found["ports"], node.gpus):
        assert (port["gpus"][0], port["transports"], port["ports_in_log"]) == (gpu.address, ["NET/IB"], [port["id"]])
        assert port["loopback_gbs"] == pytest.approx(46, rel=0.01)
        assert port["carried_percent"] == pytest.approx(100, abs=1)


def test_one_gpu_has_nothing_to_test_and_starts_no_worker(node):
    node.write()
    (node.root / "python").write_text("#!/bin/sh\nexit 1\n")
    found = record("nccl", **node.options)
    assert (found["status"], found["node"]["not_applicable"], found["gpus"]) == ("skip", "the node has one GPU", [])


@slow
@pytest.mark.parametrize(
    ("fault", "check", "status"),
    [
        ({"speed": 0.5}, "nccl.bandwidth", "warn"),
        ({"speed": 0.2}, "nccl.bandwidth", "fail"),
        ({"corrupts": True}, "nccl.wrong_results", "fail"),
        ({"hangs": True}, "nccl.unfinished", "fail"),
        ({"refuses": True}, "nccl.unfinished", "fail"),
        ({"no_p2p": True}, "nccl.transport", "fail"),
    ],
    ids=str,
)
def test_one_bad_gpu_is_named_alone(board, fault, check, status):
    plant_on_gpu(board, board.gpus[2], **fault)
    found = nccl(board, **SOON)
    assert named(found) == [(check, status, board.gpus[2].address)]
    assert statuses(found) == ["pass", "pass", status, "pass"]


@slow
def test_a_bad_gpu_fails_no_port(board):
    rdma.fit_nics(board)
    plant_on_gpu(board, board.gpus[0], corrupts=True)
    found = nccl(board)
    assert named(found) == [("nccl.wrong_results", "fail", board.gpu.address)]
    assert [port["status"] for port in found["ports"]] == ["pass"] * 4


@slow
def test_a_fault_between_two_gpus_is_on_their_link(board):
    first, second = board.gpus[:2]
    plant_on_gpu(board, first, corrupts=True, beside=[second.address])
    assert named(nccl(board)) == [("nccl.wrong_results", "fail", f"{first.address}>{second.address}")]


@slow
def test_a_fault_that_no_pair_shows_is_on_the_group(board):
    plant_on_gpu(board, board.gpus[0], speed=0.2, beside=[board.gpus[3].address])
    found = nccl(board)
    assert named(found) == [("nccl.bandwidth", "fail", "all")]
    assert finding(found, "nccl.bandwidth")["message"].endswith("Every pair of GPUs that was tried is sound.")


@slow
def test_two_gpus_cannot_tell_which_is_at_fault(pair):
    plant_on_gpu(pair, pair.gpu, hangs=True)
    found = nccl(pair, step_timeout="3s")
    assert named(found) == [("nccl.unfinished", "fail", "all")]
    assert finding(found, "nccl.unfinished")["message"] == "The ranks did not finish the all-reduce within 3 s."


@slow
@pytest.mark.parametrize(
    ("call", "fault", "check", "status"),
    [
        ("allGather", "killed", "worker.crashed", "error"),
        ("allGather", "stopped", "gpu.hung", "fail"),
        ("ncclCommInitRank", "stopped", "gpu.hung", "fail"),
        ("launch", 719, "gpu.fault", "fail"),
        ("setDevice", 46, "driver.no_cuda", "fail"),
    ],
)
def test_a_rank_that_ends_or_stalls_costs_only_its_gpu(board, call, fault, check, status):
    board.gpus[1].cuda_faults[call] = fault
    found = nccl(board, **SOON)
    assert named(found) == [(check, status, board.gpus[1].address)]
    assert statuses(found) == ["pass", status, "pass", "pass"]
    assert len(found["groups"][0]["gpus"]) == 3


@slow
def test_a_check_that_sees_nothing_is_an_error(pair):
    pair.gpu.blind = True
    assert named(nccl(pair)) == [("nccl.self_check", "error", "all")]


@slow
def test_a_fall_back_that_the_site_asked_for_only_warns(pair):
    pair.files["etc/nccl.conf"] = "# for a test\nNCCL_P2P_DISABLE=0\n"
    found = nccl(pair, nccl_environment={"NCCL_P2P_DISABLE": True})
    assert named(found) == [("nccl.transport", "warn", "all")]
    assert "over SHM where there are NVLinks. The site sets NCCL_P2P_DISABLE." in found["findings"][0]["message"]


@slow
@pytest.mark.parametrize(
    ("fault", "check", "status"),
    [
        ({"speed": 0.7}, "nccl.loopback", "warn"),
        ({"speed": 0.5}, "nccl.loopback", "fail"),
        ({"corrupts": True}, "nccl.wrong_results", "fail"),
        ({"hangs": True}, "nccl.unfinished", "fail"),
        ({"unlisted": True}, "nccl.transport", "fail"),
        ({"uncounted": True}, "nccl.unconfirmed", "warn"),
        ({"errors": {"link_downed": 1}}, "port.errors", "fail"),
    ],
    ids=str,
)
def test_one_bad_nic_is_named_alone(board, fault, check, status):
    nics = rdma.fit_nics(board)
    plant_on_port(nics[1], **fault)
    found = nccl(board, **SOON)
    assert named(found) == [(check, status, nics[1].id)]
    assert statuses(found) == ["pass"] * 4


@slow
@pytest.mark.parametrize(
    ("fault", "check"), [({"refuses": True}, "nccl.unfinished"), ({"speed": 0.05}, "nccl.loopback")], ids=str
)
def test_a_port_that_is_bad_only_beside_its_own_gpu_does_not_pass(board, fault, check):
    nics = rdma.fit_nics(board)
    plant_on_port(nics[1], beside=[board.gpus[1].address], **fault)
    found = nccl(board)
    assert named(found) == [(check, "fail", nics[1].id)]
    assert "ACS" in found["findings"][0]["action"]


@slow
def test_ports_are_not_failed_for_the_gpus_beside_them(board):
    first, second = board.gpus[:2]
    for nic in rdma.fit_nics(board):
        plant_on_port(nic, corrupts=True, beside=[first.address])
    assert named(nccl(board)) == [("nccl.wrong_results", "fail", f"{first.address}>{second.address}")]


@slow
def test_a_low_limit_on_locked_memory_leaves_the_ports_untested_but_not_unfit(pair):
    nics = rdma.fit_nics(pair)
    plant_on_network(pair, refuses=True)
    assert named(nccl(pair)) == [("nccl.transport", "warn", nic.id) for nic in nics]


@slow
def test_a_gpu_that_has_lost_all_its_nvlinks_is_named_though_the_site_has_settings(board):
    board.gpus[3].nvlinks(0)
    plant_on_gpu(board, board.gpus[3], no_p2p=True)
    board.files["etc/nccl.conf"] = "NCCL_TOPO_FILE=/opt/topo.xml\nNCCL_P2P_LEVEL=NVL\n"
    assert named(nccl(board)) == [("nccl.transport", "fail", board.gpus[3].address)]


@slow
def test_a_mesh_is_held_to_its_nvlinks_though_some_pairs_have_none(tmp_path):
    node = Node(tmp_path / "node", 3, "direct")
    hub, *ends = node.gpus
    hub.nvlinks(4, of=4, to=ends[0])
    for end in ends:
        end.nvlinks(2, of=2, to=hub)
    for link in (2, 3):
        hub.answer(f"GetNvLinkRemotePciInfo({link})", {"busId": f"0000{ends[1].address.upper()}"})
    found = nccl(node)
    assert (found["status"], found["groups"][0]["medium"], found["groups"][0]["line_rate_gbs"]) == (
        "pass",
        "nvlink",
        53.124,
    )


@slow
def test_a_small_card_gets_a_smaller_array(pair):
    pair.gpu.answer("GetMemoryInfo", {"total": 2 << 30, "free": 2 << 30, "used": 0})
    pair.gpu.total_bytes = pair.gpu.free_bytes = 2 << 30
    found = nccl(pair)
    assert (found["status"], found["groups"][0]["size_bytes"]) == ("pass", 512 << 20)


@slow
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"speed": 0.02}, ("nccl.bandwidth", "fail", "loopback")),
        ({"uncounted": True}, ("nccl.unconfirmed", "warn", "rdmap1s0/1")),
    ],
    ids=str,
)
def test_a_slow_or_idle_efa_card_does_not_pass(pair, fault, expected):
    plant_on_port(rdma.fit_nics(pair, "EFA", 100)[1], **fault)
    assert named(nccl(pair)) == [expected]


@slow
def test_without_the_rdma_library_every_port_warns_of_sockets(pair):
    nics = rdma.fit_nics(pair)
    plant_in_software(pair, no_rdma_library=True)
    assert named(nccl(pair)) == [("nccl.transport", "warn", nic.id) for nic in nics]


@slow
def test_a_loopback_that_another_port_carried_does_not_pass(pair):
    nics = rdma.fit_nics(pair)
    plant_in_software(pair, ignores_hca=True)
    assert named(nccl(pair)) == [("nccl.unconfirmed", "warn", nics[1].id)]


@slow
def test_ports_that_jobs_do_not_use_are_left_alone(board):
    nics = rdma.fit_nics(board)
    for nic in nics[1:]:
        plant_on_port(nic, refuses=True)
    board.files["etc/nccl.conf"] = "NCCL_IB_HCA=^=mlx5_2,mlx5_3:1\n"
    found = nccl(board, thresholds={"ignore_ports": "mlx5_1"})
    assert (found["status"], [port["id"] for port in found["ports"]]) == ("pass", [nics[0].id])


@slow
@pytest.mark.parametrize(("has_plugin", "findings"), [(True, []), (False, [("nccl.transport", "warn", "loopback")])])
def test_efa_loops_through_all_cards_at_once(pair, has_plugin, findings):
    rdma.fit_nics(pair, "EFA", 100)
    plant_in_software(pair, no_rdma_library=not has_plugin)
    found = nccl(pair)
    assert (named(found), [group["id"] for group in found["groups"]]) == (findings, ["all", "loopback"])


@slow
def test_without_nccl_the_node_is_untested_but_not_unfit(pair):
    pair.missing.append("nccl")
    found = nccl(pair)
    assert named(found) == [("runtime.no_nccl", "warn", None)]
    assert (found["status"], [gpu["tested"] for gpu in found["gpus"]]) == ("warn", [False, False])


@slow
def test_a_library_that_is_not_nccl_is_named(pair):
    found = nccl(pair, nccl_library=str(pair.root / "kern.log"))
    assert named(found) == [("input.invalid", "error", None)]
    assert "kern.log" in found["findings"][0]["message"]


@slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": "100G"}, "from 1 MiB to 8 GiB"),
        ({"nccl_environment": {"NCCL DEBUG": 1}}, "no name of a variable"),
        ({"nccl_environment": {"NCCL_COMM_ID": "node1:5000"}}, "meet as one"),
    ],
)
def test_bad_options_are_refused(pair, options, words):
    assert words in run_module("nccl", pair, **options)["msg"]
    assert pair.loaded() == []
