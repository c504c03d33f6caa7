"""The NCCL probe and the network test on cards with several planes, virtual functions or shared EFA interfaces."""

import pytest

from tests.support import machines, rdma
from tests.support.history import Diary, found
from tests.support.host import make_a_guest
from tests.support.nccl import plant_on_port
from tests.support.network import findings_by_host, wire
from tests.support.probes import record
from tests.support.rdma import named
from tests.support.simulated import measure


@pytest.fixture
def pair(tmp_path):
    return machines.bridged_pair(tmp_path / "node")


def test_each_plane_has_its_own_loopback_and_a_bad_one_is_named(pair):
    planes = rdma.make_planes(rdma.add_nic(pair, fabric="RoCE"))
    plant_on_port(planes[2], corrupts=True)
    result = record("nccl", pair, repeats=1)
    assert [port["ports_in_log"] for port in result["ports"]] == [[plane.id] for plane in planes]
    assert named(result) == [("nccl.wrong_results", "fail", "mlx5_0/9")]


def test_a_virtual_function_is_tested_in_place_of_a_port_without_a_gid(pair):
    cards = [nic.without_gid() for nic in rdma.fit_nics(pair, "RoCE")]
    functions = [rdma.add_virtual_function(nic) for nic in (*cards, *cards)]
    rdma.add_nic(pair, fabric="RoCE", gbit=100, board="PLAIN").without_gid()
    for options, tested in (
        ({}, functions[:2]),
        ({"thresholds": {"ignore_ports": cards[0].device}}, functions[1:2]),
        ({"nccl_environment": {"NCCL_IB_HCA": f"={functions[3].device}"}}, functions[3:]),
    ):
        result = record("nccl", pair, repeats=1, **options)
        assert (named(result), [port["id"] for port in result["ports"]]) == ([], [each.id for each in tested])


@pytest.mark.parametrize(
    ("instance_type", "device", "cards", "gbs_for_a_gpu"),
    [("p6-b200.48xlarge", "0xefa3", 2, 50), ("p5.48xlarge", "0xefa1", 2, 75), ("p6e-gb200.36xlarge", "0xefa3", 4, 50)],
    ids=["shared cards", "rates of their own", "two shared cards for a GPU"],
)
def test_efa_interfaces_that_share_a_card_count_its_rate_once(pair, instance_type, device, cards, gbs_for_a_gpu):
    make_a_guest(pair).files["sys/class/dmi/id/product_name"] = instance_type
    for card in range(cards):
        interfaces = [rdma.add_nic(pair, pair.gpus[card % 2], "EFA", gbit) for gbit in (400, 200)]
        rdma.share_an_efa_card(interfaces, bus=card + 1)
        for nic in interfaces:
            nic.pci.files["device"] = device
    result = record("nccl", pair, repeats=1)
    assert (result["groups"][1]["line_rate_gbs"], len(result["ports"])) == (gbs_for_a_gpu, 2 * cards)


@pytest.mark.parametrize(("change", "stands"), [(rdma.Nic.without_gid, False), (rdma.Nic.down, True)])
def test_a_loopbacks_failure_ends_once_the_port_proves_to_be_no_job_port(tmp_path, change, stands):
    def measured(place, spoil):
        node = machines.bridged_pair(tmp_path / place / "node")
        rdma.add_nic(node)
        spoil(rdma.add_nic(node, fabric="RoCE", gbit=100, board="PLAIN"))
        return measure(node, ("network", "nccl"))

    diary = Diary(tmp_path / "reports")
    assert diary.host(measured("first", lambda nic: plant_on_port(nic, unlisted=True)))["status"] == "fail"
    facts = measured("later", change)
    passive = {key: fact for key, fact in facts.items() if key != "gpu_nccl"}
    assert diary.host(passive)["status"] == "fail"
    assert bool(found(diary.host(facts), "fail")) == stands


def test_a_job_ports_failure_is_not_ended_by_the_loss_of_its_gid(tmp_path):
    def measured(place, spoil):
        node = machines.bridged_pair(tmp_path / place / "node")
        spoil(rdma.fit_nics(node, "RoCE")[1])
        return measure(node, ("network", "nccl"))

    diary = Diary(tmp_path / "reports")
    diary.host(measured("first", lambda nic: plant_on_port(nic, corrupts=True)))
    assert found(diary.host(measured("later", rdma.Nic.without_gid)), "fail") == [("history.standing", "mlx5_1/1")]


def test_the_rounds_take_each_plane_for_a_rail_and_name_the_slow_one(fleet):
    nics = wire(fleet, ["a", "b", "c", "d"], rails=0)
    planes = {name: rdma.make_planes(rdma.add_nic(fleet.nodes[name], fabric="RoCE"), planes=2) for name in nics}
    fleet.vars["gpu_validate_probes"] = "health,network"
    plant_on_port(planes["c"][1], speed=0.4)
    ended = fleet.play()
    assert findings_by_host(fleet) == {"c": [("internode.bandwidth", "fail", "mlx5_0/6")]}, ended.stdout


def test_the_rounds_count_an_efa_cards_rate_once(fleet):
    for name in wire(fleet, ["a", "b"], rails=0):
        rdma.share_an_efa_card([rdma.add_nic(fleet.nodes[name], fabric="EFA", gbit=200) for _ in range(2)], bus=1)
    ended = fleet.play()
    assert findings_by_host(fleet) == {}, ended.stdout
    pairs = fleet.report()["hosts"]["a"]["probes"]["internode"]["pairs"]
    assert {trial["nominal_gbs"] for pair in pairs for trial in pair["trials"]} == {25}
