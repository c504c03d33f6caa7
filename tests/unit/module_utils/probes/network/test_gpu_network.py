"""gpu_network on one node. Each fault must name its own port, and no other."""

import os
import shutil
import threading

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware import deadline
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support import rdma
from tests.support.host import make_a_guest
from tests.support.machines import MACHINES, hgx_board, pcie_box
from tests.support.node import Port
from tests.support.probes import finding, record, run_module
from tests.support.rdma import named

NETWORK = PROBES["network"]


@pytest.fixture
def box(tmp_path):
    node = pcie_box(tmp_path)
    rdma.fit_nics(node)
    return node


def judged(node, **thresholds):
    """Run the probe in this process, which is many times faster than starting the module."""
    return run_probe(NETWORK, node.write().options | {"thresholds": thresholds})["gpu_network"]


def again(found, **thresholds):
    return judge_record(NETWORK, found, parse_thresholds(thresholds), {})


def test_a_sound_board_passes_without_a_worker_and_each_port_has_its_own_gpu(tmp_path):
    node = hgx_board(tmp_path)
    nics = rdma.fit_nics(node)
    stated = {"expected_ports": 8, "expected_port_rate_gbit": "400 Gb/s", "expected_port_firmware": ["28.39", "28.41"]}
    found = record("network", node, python="/no/python", thresholds=stated)
    assert (found["status"], found["findings"]) == ("pass", [])
    assert [(port["id"], port["nearest_gpu"]) for port in found["ports"]] == [
        (nic.id, gpu.address) for nic, gpu in zip(nics, node.gpus)
    ]
    port = found["ports"][0]
    assert (port["state"], port["port_rate_gbit"], port["firmware"], port["sm_lid"]) == ("ACTIVE", 400, "28.41.1000", 1)
    assert (port["pcie"]["gen"], port["pcie"]["width"], port["counters"]["link_downed"]) == (5, 16, 0)


@pytest.mark.parametrize(
    ("machine", "fabric"), list(zip(MACHINES, ("RoCE", "InfiniBand", "RoCE", "InfiniBand", "EFA")))
)
def test_every_sound_machine_passes(tmp_path, machine, fabric):
    node = machine(tmp_path)
    nics = rdma.fit_nics(node, fabric)
    found = judged(node)
    assert (found["status"], found["findings"]) == ("pass", [])
    assert [(port["fabric"], port["carries_jobs"]) for port in found["ports"]] == [(fabric, True)] * len(nics)


@pytest.mark.slow
@pytest.mark.parametrize("fabric", ["InfiniBand", "RoCE", "EFA"])
@pytest.mark.parametrize("machine", MACHINES)
def test_every_sound_machine_passes_the_module_on_every_fabric(tmp_path, machine, fabric):
    node = machine(tmp_path)
    count = len(rdma.fit_nics(node, fabric))
    assert record("network", node, thresholds={"expected_ports": count})["status"] == "pass"


FAULTS = {
    "down": (lambda nic: nic.down(), "port.down", "warn", "fail"),
    "init": (lambda nic: nic.without_subnet_manager(), "port.no_subnet_manager", "fail", "fail"),
    "slow": (lambda nic: nic.up(200), "port.rate", "warn", "fail"),
    "narrow": (lambda nic: nic.trained_at(5, 8), "port.pcie", "fail", "fail"),
    "trained down": (lambda nic: nic.trained_at(3, 16), "port.pcie", "fail", "fail"),
    "narrow slot": (lambda nic: nic.trained_at(5, 8).pci.parent.link("max", 5, 8), "port.pcie", "warn", "warn"),
    "flapping": (lambda nic: nic.count(link_downed=40), "port.flaps", "warn", "warn"),
    "saturated": (lambda nic: nic.count(symbol_error=65535), "port.saturated", "warn", "warn"),
    "firmware": (lambda nic: nic.set_device(fw_ver="28.39.1002"), "port.firmware", None, "fail"),
    "unreadable": (lambda nic: nic.set(state=""), "port.unresponsive", "fail", "fail"),
}
ORDERED = {"expected_ports": 4, "expected_port_rate_gbit": 400, "expected_port_firmware": "28.41"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_only_its_port_alone_and_against_the_order(box, fault):
    spoil, check, alone, as_ordered = FAULTS[fault]
    spoil(box.nics[2])
    found = judged(box)
    assert named(found) == [(check, alone, "mlx5_2/1")] * bool(alone)
    found = again(found, **ORDERED)
    assert named(found) == [(check, as_ordered, "mlx5_2/1")]
    assert [port["status"] for port in found["ports"]] == ["pass", "pass", as_ordered, "pass"]
    assert named(judged(box, **ORDERED | {"expected_ports": 3, "ignore_ports": "mlx5_2"})) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_the_module_names_only_the_faulty_port_of_a_board(tmp_path, fault):
    spoil, check, _alone, status = FAULTS[fault]
    node = hgx_board(tmp_path)
    spoil(rdma.fit_nics(node)[5])
    result = run_module("network", node, thresholds=ORDERED | {"expected_ports": 8})
    assert named(result["ansible_facts"]["gpu_network"]) == [(check, status, "mlx5_5/1")]
    assert result.get("failed", False) == (status == "fail")


def test_a_node_without_ports_is_skipped_unless_some_are_expected(node):
    rdma.add_soft_roce(node)
    found = record("network", node)
    assert (found["status"], found["ports"], found["node"]["skipped"]) == ("skip", [], None)
    found = again(found, expected_ports=1)
    assert (found["status"], named(found)) == ("fail", [("port.count", "fail", None)])


def test_ports_that_are_rightly_down_or_slow_trouble_nobody(box):
    for nic in box.nics[:4]:
        rdma.add_unused_second_port(nic)
    rdma.add_virtual_function(box.nics[0]).down()
    rdma.add_nvswitch_management(box)[3].down()
    rdma.add_nvswitch_management(box, functions=2, as_root=True)[1].without_subnet_manager()
    rdma.add_nic(box, fabric="RoCE", gbit=25, board="PLAIN").pci.link("max", 4, 8)
    rdma.add_nic(box, fabric="RoCE", board="PLAIN").down().pci.link("max", 4, 8)
    found = judged(box)
    assert (found["status"], named(found), named(again(found, **ORDERED))) == ("pass", [], [])
    assert [port["status"] for port in found["ports"]] == ["pass"] * 4 + ["skip"] * 10 + ["pass", "skip"]


def test_of_several_ports_that_are_down_the_one_that_is_missed_is_named(box):
    for nic in box.nics[:4]:
        rdma.add_unused_second_port(nic)
    box.nics[1].down()
    assert [each for each in named(judged(box, expected_ports=4)) if each[1] == "fail"] == [
        ("port.down", "fail", "mlx5_1/1")
    ]


def test_a_second_port_is_missed_where_other_cards_use_theirs(box):
    second = [nic.next_function() for nic in box.nics[:4]]
    second[1].down()
    assert named(judged(box)) == [("port.down", "warn", second[1].id)]


def test_an_uncabled_card_is_not_blamed_for_one_that_vanished(box):
    spare = rdma.add_nic(box, board="STORAGE").down()
    found = judged(box, expected_ports=5)
    assert named(found) == [("port.count", "fail", None), ("port.down", "warn", spare.id)]
    assert named(again(found, expected_ports=4)) == []


def test_more_ports_than_stated_could_hide_a_loss(box):
    assert named(judged(box, expected_ports=3)) == [("port.count", "warn", None)]


def test_with_no_subnet_manager_at_all_only_the_order_tells_that_the_ports_are_needed(box):
    for nic in box.nics:
        nic.without_subnet_manager()
    found = judged(box)
    assert (found["status"], len(named(found))) == ("warn", 4)
    assert named(again(found, expected_ports=4)) == [("port.no_subnet_manager", "fail", nic.id) for nic in box.nics]


def test_a_card_whose_driver_did_not_start_is_not_taken_for_no_card(node):
    nic = rdma.add_nic(node)
    node.write()
    shutil.rmtree(node.root / nic.folder)
    shutil.rmtree(nic.pci.path / "infiniband")
    found = run_probe(NETWORK, node.options)["gpu_network"]
    assert (found["status"], nic.pci.address in finding(found, "port.count")["message"]) == ("warn", True)


def test_a_bond_does_not_hide_a_dead_member(node):
    rdma.add_bond(node, members=("up", "down"))
    found = judged(node)
    assert named(found) == [("port.bond", "warn", "mlx5_bond_0/1")]
    assert "ens9f1np1 is down" in found["findings"][0]["message"]


def test_roce_flaps_come_from_the_interface_and_a_slowed_port_is_still_judged(tmp_path):
    node = pcie_box(tmp_path)
    nics = rdma.fit_nics(node, "RoCE")
    nics[0].count(carrier_down_count=2)
    nics[1].count(carrier_down_count=30)
    nics[2].up(50)
    assert named(judged(node, expected_ports=4)) == [
        ("port.flaps", "warn", "mlx5_1/1"),
        ("port.rate", "warn", "mlx5_2/1"),
    ]


def test_slow_ethernet_counts_once_its_rate_is_stated(node):
    rdma.add_nic(node, fabric="RoCE", gbit=25)
    found = judged(node, expected_ports=1)
    assert "expected_port_rate_gbit" in finding(found, "port.count")["message"]
    assert again(found, expected_ports=1, expected_port_rate_gbit=25)["status"] == "pass"


def test_an_old_efa_driver_and_a_guests_slot_only_warn(node):
    rdma.add_nic(make_a_guest(node), fabric="EFA", gbit=100)
    rdma.add_nic(node).trained_at(5, 8)
    found = judged(node, expected_port_rate_gbit=400)
    assert named(found) == [("port.pcie", "warn", "mlx5_1/1"), ("port.rate", "warn", "rdmap0s0/1")]


def test_a_card_with_two_ports_has_one_finding_for_its_link(box):
    box.nics[0].next_function().trained_at(5, 4)
    box.nics[0].trained_at(5, 4)
    assert named(judged(box)) == [("port.pcie", "fail", "mlx5_0/1")]


def test_a_virtual_function_that_is_all_a_container_has_is_judged(node):
    physical = rdma.add_nic(node)
    function = rdma.add_virtual_function(physical)
    shutil.rmtree(node.write().root / physical.folder)
    ports = run_probe(NETWORK, node.options)["gpu_network"]["ports"]
    assert [(port["id"], port["carries_jobs"]) for port in ports] == [(function.id, True)]


def test_an_azure_guests_ordinary_network_is_not_taken_for_a_stuck_port(node):
    fabric = rdma.add_nic(make_a_guest(node), device="mlx5_ib0")
    rdma.add_nic(node, device="mana_0").set(state="0: NOP", phys_state="0: <unknown>").pci.driver = "mana"
    found = judged(node, expected_ports=1)
    assert (found["status"], [port["id"] for port in found["ports"]]) == ("pass", [fabric.id])


def test_a_virtual_function_of_a_bonds_second_member_is_not_listed(node):
    bond = rdma.add_bond(node)
    member = bond.next_function()
    rdma.add_virtual_function(member).down()
    shutil.rmtree(node.write().root / member.folder)
    shutil.rmtree(member.pci.path / "infiniband")
    found = run_probe(NETWORK, node.options)["gpu_network"]
    assert (found["status"], [port["id"] for port in found["ports"]]) == ("pass", [bond.id])


def test_a_dead_port_of_a_dpu_with_four_functions_is_not_taken_for_management(box):
    dpu = box.nics[1].down()
    rdma.add_unused_second_port(dpu)
    for number, kind in ((2, "0x080100"), (3, "0x010802")):
        Port(box, dpu.pci.parent, f"{dpu.pci.address[:-1]}{number}", kind)
    assert ("port.down", "warn", dpu.id) in named(judged(box))


def test_a_card_that_a_container_was_not_given_is_not_taken_for_one_without_a_driver(box):
    hidden = box.nics[3]
    shutil.rmtree(box.write().root / hidden.folder)
    (hidden.pci.path / "infiniband" / hidden.device).rmdir()
    assert run_probe(NETWORK, box.options)["gpu_network"]["findings"] == []


def test_a_narrow_slot_is_seen_above_the_switch_that_a_card_holds(node):
    slot = Port(node, None, "0000:40:01.0")
    edge = Port(node, slot, "0000:41:00.0")
    nic = rdma.Nic(node, Port(node, edge, "0000:42:00.0"))
    assert judged(node)["findings"] == []
    slot.link("max", 5, 8)
    for end in (slot, edge):
        end.link("current", 5, 8)
    found = judged(node)
    assert (named(found), found["ports"][0]["pcie"]["downstream"]) == ([("port.pcie", "warn", nic.id)], edge.address)


def test_a_counter_that_cannot_be_read_is_unknown(box):
    box.nics[0].count(symbol_error="N/A (no PMA)")
    found = judged(box)
    assert (found["status"], "symbol_error" in found["ports"][0]["counters"]) == ("pass", False)


def test_a_read_that_never_returns_costs_only_its_port(box, monkeypatch):
    stuck = box.write().root / box.nics[1].counter_file("symbol_error")
    stuck.unlink()
    os.mkfifo(stuck)
    monkeypatch.setattr(deadline, "ANSWER_S", 1.0)
    before = set(threading.enumerate())
    found = run_probe(NETWORK, box.options)["gpu_network"]
    assert named(found) == [("port.unresponsive", "fail", "mlx5_1/1")]
    (reader,) = set(threading.enumerate()) - before
    stuck.write_text("0\n")
    reader.join()


@pytest.mark.slow
def test_the_module_ends_though_a_card_never_answers(box):
    stuck = box.write().root / box.nics[1].folder / "ports/1/state"
    stuck.unlink()
    os.mkfifo(stuck)
    assert named(record("network", **box.options)) == [("port.unresponsive", "fail", "mlx5_1/1")]


def test_a_gpu_models_thresholds_hold_for_its_nodes_ports_unless_the_card_has_its_own(box):
    found = judged(box)
    found["node"]["model"] = "NVIDIA L40S"
    by_model = {"L40S": {"expected_port_rate_gbit": 800}}
    assert len(named(judge_record(NETWORK, found, {}, by_model))) == 4
    by_model["MT_0000000838"] = {"expected_port_rate_gbit": 400}
    assert named(judge_record(NETWORK, found, {}, by_model)) == []


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("expected_ports", "eight", "whole number"),
        ("expected_port_rate_gbit", "50 GB/s", "gigabytes"),
        ("expected_port_firmware", 28.40, "quotes"),
        ("ignore_ports", "mlx5_3:1", "mlx5_3/1"),
    ],
)
def test_a_bad_threshold_is_refused_with_its_cause(name, value, cause):
    with pytest.raises(BadInput, match=cause):
        parse_thresholds({name: value})
