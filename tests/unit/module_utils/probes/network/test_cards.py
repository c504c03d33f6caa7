"""gpu_network on cards with planes or virtual functions, on management cards, and on cards that show no port."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support import rdma
from tests.support.host import make_a_guest
from tests.support.machines import gb200_tray, hgx_board, pcie_box
from tests.support.node import Port
from tests.support.probes import finding, record
from tests.support.rdma import named

NETWORK = PROBES["network"]


@pytest.fixture
def box(tmp_path):
    return pcie_box(tmp_path, gpus=2)


def judged(node, **thresholds):
    return run_probe(NETWORK, node.write().options | {"thresholds": thresholds})["gpu_network"]


def again(found, **thresholds):
    return judge_record(NETWORK, found, parse_thresholds(thresholds), {})


def job_ports(found):
    return [port["id"] for port in found["ports"] if port["carries_jobs"]]


def fit_planes(node, **more):
    cards = [rdma.make_planes(nic, **more) for nic in rdma.fit_nics(node, "RoCE")]
    for planes in cards:
        for end in (planes[0].pci, planes[0].pci.parent):
            end.link("max", 6, 16)
        planes[0].trained_at(6, 16)
    return cards


def test_eight_cards_with_four_planes_have_32_ports_each_with_its_cards_gpu(tmp_path):
    node = hgx_board(tmp_path)
    cards = fit_planes(node)
    found = record("network", node, thresholds={"expected_ports": 32, "expected_port_rate_gbit": 200})
    assert (found["status"], found["findings"], again(found)["findings"]) == ("pass", [], [])
    assert [(port["id"], port["nearest_gpu"], port["netdev"]) for port in found["ports"]] == [
        (plane.id, gpu.address, plane.netdev) for planes, gpu in zip(cards, node.gpus) for plane in planes
    ]


@pytest.mark.parametrize(
    ("planes", "down"),
    [(4, [(1, 2)]), (4, [(0, 0), (1, 0)]), (4, [(1, 0), (1, 1), (1, 2), (1, 3)]), (2, [(0, 0)])],
    ids=["one", "the same of every card", "a whole card", "one of two"],
)
def test_planes_that_are_down_are_named_though_they_read_as_unused_ports_do(box, planes, down):
    cards = fit_planes(box, planes=planes)
    ids = sorted(cards[card][plane].down("3: Disabled").without_gid().id for card, plane in down)
    found = judged(box)
    assert named(found) == [("port.down", "warn", name) for name in ids]
    assert named(again(found, expected_ports=2 * planes)) == [("port.down", "fail", name) for name in ids]


def test_planes_in_switchdev_mode_count_once_and_each_has_its_own_counters(box):
    cards = fit_planes(box, gids=False)
    for planes in cards:
        planes[0].port(2).up(200)  # the virtual function's representor
        rdma.add_virtual_function(planes[0])
    cards[0][1].count(carrier_down_count=40)
    cards[1][3].down("3: Disabled")
    assert named(judged(box, expected_ports=8)) == [
        ("port.down", "fail", "mlx5_1/12"),
        ("port.flaps", "warn", "mlx5_0/6"),
    ]


def test_a_cards_planes_together_need_its_pcie_link(box):
    fit_planes(box)[1][0].trained_at(5, 16)
    found = judged(box)
    assert named(found) == [("port.pcie", "fail", "mlx5_1/3")]
    assert "too slow for 800 Gb/s" in found["findings"][0]["message"]


@pytest.mark.parametrize("port_count", [3, 10])
@pytest.mark.parametrize("uplink", ["up", "down"])
def test_representors_are_not_taken_for_cables(box, port_count, uplink):
    nic = rdma.add_nic(box, fabric="RoCE").without_gid().with_interface(state=uplink)
    for number in range(2, port_count + 1):
        nic.port(number).with_interface(f"pf0vf{number}", f"rep{number}")
    rdma.add_virtual_function(nic)
    if uplink == "down":
        nic.down("3: Disabled")
    found = judged(box, expected_ports=1)
    assert [port["id"] for port in found["ports"]] == [nic.id]
    assert named(found) == ([("port.down", "fail", nic.id)] if uplink == "down" else [])


def test_both_ports_of_a_plain_device_are_listed_and_one_may_be_spare(box):
    rdma.add_nic(box).port(2).down()
    found = judged(box)
    assert ([port["status"] for port in found["ports"]], named(found)) == (["pass", "skip"], [])


def b200_guest(root, fabric, gpus=2):
    node = make_a_guest(hgx_board(root, gpus))
    for gpu in node.gpus:
        gpu.port.files["device"] = "0x2901"
    rdma.fit_nics(node, fabric)
    return node


def test_a_b200_guest_on_efa_passes_without_root(tmp_path):
    node = b200_guest(tmp_path, "EFA", gpus=8)
    rdma.pass_nvswitch_management_to_a_guest(node)[1].down()
    found = record("network", node, thresholds={"expected_ports": 8, "expected_port_rate_gbit": 400})
    assert (found["status"], named(found), named(again(found))) == ("pass", [], [])
    assert [port["role"] for port in found["ports"]].count("management") == 2


@pytest.mark.parametrize(("fabric", "down"), [("EFA", 0), ("EFA", 2), ("InfiniBand", 1), ("RoCE", 0)])
def test_a_guests_management_functions_are_known_beside_any_fabric(tmp_path, fabric, down):
    node = b200_guest(tmp_path, fabric)
    for function in rdma.pass_nvswitch_management_to_a_guest(node)[:down]:
        function.down()
    assert named(judged(node, expected_ports=2, expected_port_rate_gbit=400)) == []


def test_a_guests_own_cards_at_100_gbit_are_not_taken_for_management(tmp_path):
    node = b200_guest(tmp_path / "b200", "InfiniBand", gpus=4)
    slowed = [nic.up(100) for nic in node.nics[:2]]
    assert named(judged(node, expected_port_rate_gbit=400)) == [("port.rate", "fail", nic.id) for nic in slowed]
    node = make_a_guest(hgx_board(tmp_path / "h100", 2))
    rdma.fit_nics(node)
    storage = [rdma.add_nic(node, gbit=100, board="STORAGE") for _ in range(2)]
    storage[1].down()
    assert named(judged(node, expected_ports=4)) == [("port.down", "fail", storage[1].id)]


@pytest.mark.parametrize("bound", [True, False])
def test_a_roce_card_with_no_device_and_no_interface_is_named(tmp_path, bound):
    node = hgx_board(tmp_path)
    dead = rdma.fit_nics(node, "RoCE")[5].without_device()
    node.write()
    if not bound:
        (dead.pci.path / "driver").unlink()
    found = record("network", **node.options)
    for result, status in ((found, "warn"), (again(found, expected_ports=8), "fail")):
        assert named(result) == [("port.count", status, None)]
        assert dead.pci.address in finding(result, "port.count")["message"]


@pytest.mark.parametrize("fabric", ["EFA", "RoCE"])
def test_cards_that_all_lack_a_driver_are_named(box, fabric):
    addresses = [nic.without_device().pci.address for nic in rdma.fit_nics(box, fabric)]
    found = judged(box)
    assert (found["status"], ", ".join(addresses) in finding(found, "port.count")["message"]) == ("warn", True)


@pytest.mark.parametrize(("speed_mbit", "findings"), [(400_000, [("port.count", "warn", None)]), (100_000, [])])
def test_a_card_with_an_interface_but_no_device_is_named_only_if_it_is_fast(box, speed_mbit, findings):
    nic = rdma.fit_nics(box, "RoCE")[1].without_device().with_interface()
    nic.pci.files[f"net/{nic.netdev}/speed"] = str(speed_mbit)
    assert named(judged(box)) == findings


def test_ethernet_functions_that_need_no_rdma_device_are_left_alone(box):
    rdma.fit_nics(box, "RoCE")
    rdma.add_nic(box, fabric="RoCE").without_device("vfio-pci")
    rdma.add_virtual_function(box.nics[0]).without_device()
    onboard = Port(box, None, "0000:f0:00.0", "0x020000")
    onboard.files |= {"vendor": "0x8086", "device": "0x1521"}
    onboard.link("max", 2, 4)
    (Port(box, None, "0000:f1:00.0", "0x020000").path / "net").mkdir(parents=True)  # Its interface is in a pod.
    assert judged(box)["findings"] == []


@pytest.mark.parametrize("fabric", ["InfiniBand", "RoCE", "EFA"])
def test_a_port_that_no_program_can_open_fails_unless_all_are_so(tmp_path, fabric):
    node = pcie_box(tmp_path)
    nics = rdma.fit_nics(node, fabric)
    del node.files[nics[2].verbs_file]
    assert named(record("network", node)) == [("port.no_verbs_device", "fail", nics[2].id)]
    for nic in nics:
        (node.root / nic.verbs_file).unlink(missing_ok=True)
    assert run_probe(NETWORK, node.options)["gpu_network"]["findings"] == []


def without_provider(nic):
    nic.pci.driver = "bnxt_en"
    nic.node.files["etc/libibverbs.d/mlx5.driver"] = "driver mlx5\n"


def with_unused_gids(nic):
    nic.without_gid().set(**{f"gids/{index}": ":".join(["0000"] * 8) for index in range(2)})


@pytest.mark.parametrize("spoil", [rdma.Nic.without_gid, with_unused_gids, without_provider])
def test_an_ethernet_port_that_cannot_send_rdma_is_no_job_port(box, spoil):
    nics = rdma.fit_nics(box)
    spoil(rdma.add_nic(box, fabric="RoCE", gbit=100, board="PLAIN"))
    found = judged(box)
    assert (found["status"], named(found), job_ports(found)) == ("pass", [], [nic.id for nic in nics])
    assert named(again(found, expected_ports=2, expected_port_rate_gbit=400)) == []


def test_a_gid_further_down_the_table_will_do(box):
    nic = rdma.add_nic(box, fabric="RoCE")
    with_unused_gids(nic)
    nic.set(**{"gids/5": "0000:0000:0000:0000:0000:ffff:0a00:0001"})
    assert job_ports(judged(box)) == [nic.id]


@pytest.mark.parametrize("count", [1, 2])
def test_job_cards_with_roce_off_do_not_pass_as_plain_ethernet(box, count):
    ids = [nic.without_gid().id for nic in rdma.fit_nics(box, "RoCE")[:count]]
    found = judged(box)
    assert named(found) == [("port.no_gid", "warn", name) for name in ids]
    stated = again(found, expected_ports=2, expected_port_rate_gbit=400)
    assert named(stated) == [("port.no_gid", "fail", name) for name in ids]


def test_a_card_in_switchdev_mode_counts_once_wherever_its_virtual_functions_are(box):
    first, second = (nic.without_gid() for nic in rdma.fit_nics(box, "RoCE"))
    for _ in range(3):
        rdma.add_virtual_function(first)
    rdma.add_virtual_function(second).lent()
    found = judged(box, expected_ports=2)
    assert (found["findings"], job_ports(found)) == ([], [first.id, second.id])


@pytest.mark.parametrize("count", [1, 2])
def test_a_card_that_a_pod_has_is_present_but_not_read(box, count):
    addresses = [nic.lent().pci.address for nic in rdma.fit_nics(box)[:count]]
    found = record("network", box, thresholds={"expected_ports": 2})
    assert (named(found), found["node"]["lent_cards"]) == ([], addresses)
    assert ", ".join(addresses) in finding(found, "port.lent")["message"]
    assert named(again(found, expected_ports=3)) == [("port.count", "fail", None)]


def test_a_lent_card_does_not_hide_a_port_that_is_down(tmp_path):
    node = pcie_box(tmp_path)
    nics = rdma.fit_nics(node)
    nics[0].lent()
    nics[1].down()
    found = judged(node, expected_ports=4)
    assert named(found) == [("port.down", "fail", nics[1].id)]
    assert named(again(found, expected_ports=3)) == [("port.down", "warn", nics[1].id)]


def test_a_lent_card_does_not_hide_one_that_is_gone_or_has_no_driver(box):
    nics = rdma.fit_nics(box)
    plain = rdma.add_nic(box, fabric="RoCE", gbit=25).lent().pci
    plain.files["device"] = "0x101f"
    plain.link("max", 4, 8)
    assert named(judged(box, expected_ports=3)) == [("port.count", "fail", None)]
    rdma.add_nic(box).lent()
    dead = rdma.add_nic(box).without_device()
    assert dead.pci.address in finding(judged(box, expected_ports=len(nics) + 1), "port.count")["message"]


def test_a_port_without_a_gid_is_not_blamed_for_infiniband_ports_that_are_down(box):
    ids = [nic.down().id for nic in rdma.fit_nics(box)]
    rdma.add_nic(box, fabric="RoCE", gbit=200, board="DPU").without_gid()
    assert named(judged(box, expected_ports=2)) == [("port.down", "fail", name) for name in ids]


def test_a_pod_does_not_count_the_hosts_cards_for_a_virtual_function_that_it_lacks(box):
    nics = rdma.fit_nics(box)
    rdma.add_virtual_function(nics[0])
    for nic in nics:
        nic.lent()
    assert named(judged(box, expected_ports=2)) == [("port.count", "fail", None)]


def gb300_tray(root, as_root=False, links=4):
    node = gb200_tray(root)
    nics = rdma.fit_nics(node)
    functions = [rdma.add_data_direct(nic, gpu, as_root) for nic, gpu in zip(nics, node.gpus)]
    for function in functions[links:]:
        node.ports.remove(function)
    return node


@pytest.mark.parametrize("as_root", [False, True])
def test_a_card_with_data_direct_may_sit_on_a_gen5_port(tmp_path, as_root):
    node = gb300_tray(tmp_path, as_root)
    found = record("network", node, thresholds={"expected_ports": 4, "expected_port_rate_gbit": 800})
    assert (found["status"], found["findings"]) == ("pass", [])
    node.nics[1].trained_at(5, 8)
    assert named(judged(node)) == [("port.pcie", "warn", "mlx5_1/1")]


@pytest.mark.parametrize(("links", "too_slow"), [(0, [0, 1, 2, 3]), (3, [3])])
def test_without_data_direct_that_port_is_too_slow(tmp_path, links, too_slow):
    found = judged(gb300_tray(tmp_path, as_root=True, links=links))
    assert named(found) == [("port.pcie", "warn", f"mlx5_{number}/1") for number in too_slow]


def test_a_cards_nearest_gpu_is_the_one_beside_its_data_direct_function(tmp_path):
    node = hgx_board(tmp_path, gpus=4)
    rdma.add_data_direct(rdma.add_nic(node, node.gpus[0]), node.gpus[2], as_root=True)
    assert judged(node)["ports"][0]["nearest_gpu"] == node.gpus[2].address


@pytest.mark.parametrize("gids", [True, False], ids=["with GIDs", "switchdev"])
@pytest.mark.parametrize("down", [(0, 2), (0, 1, 2), (0, 1, 2, 3)], ids=str)
def test_planes_that_are_down_on_every_card_are_still_listed(box, down, gids):
    cards = fit_planes(box, gids=gids)
    ids = sorted(planes[place].down("3: Disabled").without_gid().id for planes in cards for place in down)
    assert [each for each in named(judged(box)) if each[0] == "port.down"] == [
        ("port.down", "warn", name) for name in ids
    ]


def test_a_missing_verbs_device_is_said_once_for_all_planes(box):
    del box.files[fit_planes(box)[0][0].verbs_file]
    assert named(judged(box)) == [("port.no_verbs_device", "fail", "mlx5_0/3")]
    assert named(judged(box, ignore_ports=["mlx5_0/3"])) == [("port.no_verbs_device", "fail", "mlx5_0/6")]


@pytest.mark.parametrize(
    ("with_planes", "selection", "planes"),
    [(True, "mlx5", [3, 6, 3, 6]), (False, "mlx5", [None, None]), (False, "mlx5_0::0:0,mlx5_1:1:0:1", [0, 1])],
)
def test_a_rails_plane_is_the_stated_one_or_its_number_on_the_card(box, with_planes, selection, planes):
    if with_planes:
        fit_planes(box, planes=2)
    else:
        rdma.fit_nics(box)
    options = {"address": "127.0.0.1", "nccl_environment": {"NCCL_IB_HCA": selection}}
    found = run_probe(PROBES["internode"], box.write().options | options)["gpu_internode"]
    assert [rail["plane"] for rail in found["node"]["discovery"]["rails"]] == planes
