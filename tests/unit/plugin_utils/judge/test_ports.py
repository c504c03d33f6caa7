"""A node's network ports are compared with those of like nodes, and with an earlier run."""

import copy
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.migrate import migrated_event
from tests.support import rdma
from tests.support.history import Diary
from tests.support.node import Node
from tests.support.rdma import named
from tests.support.simulated import as_run, measure, run_events

SPARE, BOND = 4, 5  # the positions of the spare port and the bond, which follow four InfiniBand ports


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Return a sound node's facts. Judged alone, the node gets a warning for its spare card, which has no cable."""
    node = Node(tmp_path_factory.mktemp("node"), 1, "direct")
    for _ in range(4):
        rdma.add_nic(node)
    rdma.add_nic(node).down()
    rdma.add_bond(node)
    node.files["proc/sys/kernel/random/boot_id"] = "first"
    facts = measure(node, ("health", "network"))
    facts["gpu_network"]["started_at"] = "2026-03-01T09:30:00Z"
    return facts


def variant(facts, change=lambda ports: None, *, day=1, boot="first", **thresholds):
    found = copy.deepcopy(facts["gpu_network"])
    change(found["ports"])
    found["started_at"], found["node"]["boot_id"] = f"2026-03-0{day}T09:30:00Z", boot
    return facts | {"gpu_network": judge_record(PROBES["network"], found, parse_thresholds(thresholds), {})}


def fleet_of(facts, count=8):
    return {f"n{number}": facts for number in range(count)}


def baseline_of(hosts):
    run = as_run(hosts)
    run.header["sources"] = ["earlier"]
    return json.loads(json.dumps(baseline_from(run, judge_fleet(run).verdicts)))


def found_in(hosts, baseline=None):
    """Return the findings of each host that does not pass."""
    run = as_run(hosts)
    run.baseline = baseline
    return {name: named(verdict) for name, verdict in judge_fleet(run).verdicts.items() if verdict["status"] != "pass"}


def down(ports, place=2):
    ports[place].update(state="DOWN", physical_state="Polling", port_rate_gbit=None, carries_jobs=False)


def bring_up(ports, place=SPARE, **more):
    ports[place].update(state="ACTIVE", port_rate_gbit=400, carries_jobs=True, **more)


def vanish(ports):
    """Remove the second card, and renumber the later cards as the kernel would."""
    del ports[1]
    for number, port in enumerate(ports[:SPARE]):
        port["id"] = f"mlx5_{number}/1"


def narrow_slot(ports):
    ports[2]["pcie"]["width"] = ports[2]["pcie"]["capable"]["width"] = 8


def grown(**counters):
    return lambda ports: ports[2]["counters"].update(counters)


def test_like_nodes_settle_a_warning_once_they_are_enough(sound):
    assert found_in(fleet_of(sound, 4))["n0"] == [("port.down", "warn", "mlx5_4/1")]
    assert found_in(fleet_of(sound, 5)) == {}


FAULTS = {
    "down": (down, ("port.down", "fail", "mlx5_2/1")),
    "init": (
        lambda ports: ports[2].update(state="INIT", carries_jobs=False),
        ("port.no_subnet_manager", "fail", "mlx5_2/1"),
    ),
    "slow": (lambda ports: ports[2].update(port_rate_gbit=200), ("port.rate", "fail", "mlx5_2/1")),
    "crawling": (
        lambda ports: ports[BOND].update(port_rate_gbit=25, carries_jobs=False),
        ("port.rate", "fail", "mlx5_bond_0/1"),
    ),
    "narrow slot": (narrow_slot, ("port.pcie", "fail", "mlx5_2/1")),
    "bond": (lambda ports: ports[BOND].update(bond_members_down=["ens9"]), ("port.bond", "fail", "mlx5_bond_0/1")),
    "vanished": (vanish, ("port.count", "fail", None)),
    "all vanished": (list.clear, ("port.count", "fail", None)),
    "firmware": (lambda ports: ports[2].update(firmware="28.39.1002"), ("fleet.drift", "warn", None)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_is_one_finding_also_with_twins_that_only_the_baseline_has(sound, fault):
    change, expected = FAULTS[fault]
    odd = {"n3": variant(sound, change, day=2)}
    assert found_in(fleet_of(sound) | odd) == {"n3": [expected]}
    assert found_in(odd, baseline_of(fleet_of(sound))) == {"n3": [expected]}


@pytest.mark.parametrize("fault", ["down", "slow", "narrow slot", "bond"])
def test_what_every_twin_has_is_how_they_were_built(sound, fault):
    assert found_in(fleet_of(variant(sound, FAULTS[fault][0]))) == {}


def test_a_port_that_has_been_up_is_not_excused_by_being_down_everywhere(sound):
    def switch_fails(ports):
        down(ports)
        grown(link_downed=1)(ports)

    assert found_in(fleet_of(variant(sound, switch_fails)))["n0"] == [("port.down", "warn", "mlx5_2/1")]


def test_a_vanished_card_is_named_by_its_address_as_its_name_has_passed_to_another(sound):
    verdict = judge_fleet(as_run(fleet_of(sound) | {"n3": variant(sound, vanish)})).verdicts["n3"]
    assert f"no port at {sound['gpu_network']['ports'][1]['pci_address']} (their mlx5_1/1)" in verdict["msg"]
    assert {part["status"] for part in verdict["parts"]} == {"pass"}


def test_a_planes_management_port_does_not_speak_for_the_data_port_in_its_place(sound):
    def with_a_plane(ports):
        ports.append(ports[2] | {"id": "smi0/1", "role": "management", "carries_jobs": False, "port_rate_gbit": 100})

    planar = variant(sound, with_a_plane)
    odd = {"n3": variant(planar, FAULTS["slow"][0]), "n4": variant(planar, lambda ports: ports.pop(2))}
    assert found_in(fleet_of(planar) | odd) == {"n3": [FAULTS["slow"][1]], "n4": [("port.count", "fail", None)]}


def test_an_extra_port_that_is_slower_may_be_meant_so(sound):
    def with_storage(ports):
        bring_up(ports)
        ports[SPARE]["port_rate_gbit"] = 200

    assert found_in(fleet_of(sound) | {"n3": variant(sound, with_storage)}) == {
        "n3": [("port.rate", "warn", "mlx5_4/1")]
    }


@pytest.mark.parametrize(("gpus", "is_missed"), [(1, False), (4, False), (7, True)])
def test_a_smaller_guest_is_no_twin_but_a_node_that_lost_a_gpu_is(sound, gpus, is_missed):
    def with_gpus(facts, count):
        return facts | {"gpu_info": facts["gpu_info"] | {"gpus": facts["gpu_info"]["gpus"] * count}}

    hosts = fleet_of(with_gpus(sound, 8)) | {"n3": with_gpus(variant(sound, list.clear), gpus)}
    assert (("port.count", "fail", None) in found_in(hosts)["n3"]) == is_missed


def test_nodes_that_each_lack_another_port_all_fail(sound):
    odd = {f"n{place}": variant(sound, lambda ports, place=place: down(ports, place)) for place in range(4)}
    assert found_in(fleet_of(sound) | odd) == {
        f"n{place}": [("port.down", "fail", f"mlx5_{place}/1")] for place in range(4)
    }


def test_the_users_word_comes_before_the_twins(sound):
    odd = {"n1": variant(sound, down, expected_ports=4), "n2": variant(sound, down, ignore_ports="mlx5_2")}
    odd["n3"] = variant(sound, FAULTS["slow"][0], expected_port_rate_gbit=200)
    assert found_in(fleet_of(sound, 12) | odd) == {}


def test_a_card_in_another_slot_is_no_fault_but_a_port_of_another_type_makes_up_for_none(sound):
    def with_storage(ports):
        down(ports)
        bring_up(ports, name="STORAGE")

    odd = {
        "n1": variant(sound, lambda ports: ports[1].update(pci_address="0000:ee:00.0")),
        "n2": variant(sound, with_storage),
    }
    assert found_in(fleet_of(sound) | odd) == {"n2": [("port.down", "fail", "mlx5_2/1")]}


def in_a_cloud(sound, odd, **thresholds):
    """Make eight sound nodes, and a node for each change in `odd`. Each node's cards have their own PCI addresses."""

    def node(number, change):
        def scatter(ports):
            del ports[SPARE]
            change(ports)
            for port in ports:
                port["pci_address"] = f"{number:04x}{port['pci_address'][4:]}"

        return variant(sound, scatter, **thresholds)

    changes = fleet_of(lambda ports: None) | odd
    return {name: node(number, change) for number, (name, change) in enumerate(changes.items())}


def test_where_addresses_differ_on_every_node_the_count_decides(sound):
    hosts = in_a_cloud(sound, {"a": down, "b": list.pop})
    assert found_in(hosts) == {"a": [("port.down", "fail", "mlx5_2/1")], "b": [("port.count", "fail", None)]}


def test_ignoring_the_plain_network_does_not_hide_a_vanished_card(sound):
    plain = variant(sound, FAULTS["crawling"][0])
    hosts = in_a_cloud(plain, {"a": lambda ports: ports.pop(0), "b": down}, ignore_ports="mlx5_bond_0, mlx5_2")
    assert found_in(hosts) == {"a": [("port.count", "fail", None)]}


def test_where_addresses_differ_a_port_is_held_to_the_slowest_of_its_type_on_like_nodes(sound):
    def all_slow(ports):
        for port in ports[:SPARE]:
            port["port_rate_gbit"] = 200

    assert found_in(in_a_cloud(sound, {"a": FAULTS["slow"][0], "b": all_slow})) == {
        "a": [FAULTS["slow"][1]],
        "b": [("port.rate", "fail", f"mlx5_{number}/1") for number in range(SPARE)],
    }


@pytest.mark.parametrize(
    ("before", "change", "more", "status"),
    [
        ({"symbol_error": 50000}, grown(symbol_error=50100), {}, None),
        ({"symbol_error": 10}, grown(symbol_error=9000), {}, "fail"),
        ({"symbol_error": 50000}, grown(symbol_error=9000), {}, "fail"),
        ({"symbol_error": 50000}, grown(symbol_error=2), {}, None),
        ({}, grown(link_downed=1), {}, "warn"),
        ({}, grown(link_downed=40), {}, "fail"),
        ({}, grown(link_downed=1), {"boot": "second"}, None),
        ({}, lambda ports: ports[2].update(guid="new", counters={"symbol_error": 9000}), {}, None),
        ({}, grown(packet_seq_err=10**6, local_ack_timeout_err=10**6), {}, None),
        ({}, grown(symbol_error=9000), {"max_port_errors_per_hour": 1000}, None),
        ({}, grown(symbol_error=9000), {"day": 1}, None),
    ],
)
def test_growth_since_the_baseline(sound, before, change, more, status):
    baseline = baseline_of({"n0": variant(sound, grown(**before))})
    found = found_in({"n0": variant(sound, change, **{"day": 2, "expected_ports": 5} | more)}, baseline)
    assert found == ({"n0": [("history.growth", status, "mlx5_2/1")]} if status else {})


def test_a_link_that_drops_in_every_hour_fails_once_it_has_had_a_days_drops(sound, tmp_path):
    diary = Diary(tmp_path)
    hosts = [diary.host(variant(sound, grown(link_downed=2 * hour), expected_ports=5)) for hour in range(4)]
    assert [host["status"] for host in hosts] == ["pass", "warn", "warn", "fail"]


def test_a_baseline_of_an_earlier_release_has_neither_counts_nor_twins(sound):
    baseline = baseline_of(fleet_of(sound))
    del baseline["counts"], baseline["features"]
    baseline = migrated_event({"event": "baseline", "baseline": baseline}, {"schema": 1})["baseline"]
    assert found_in({"n0": variant(sound, grown(symbol_error=9000), day=2, expected_ports=5)}, baseline) == {}


@pytest.mark.parametrize(("probes", "status"), [(("health",), "fail"), (("health", "network"), "pass")])
def test_only_a_retest_of_the_ports_clears_what_the_fleet_found(sound, tmp_path, probes, status):
    retest = {key: sound[key] for key in ("gpu_info", *(f"gpu_{probe}" for probe in probes))}
    runs = {"1.jsonl": fleet_of(sound) | {"n3": variant(sound, down)}, "2.jsonl": {"n3": retest}}
    for name, hosts in runs.items():
        (tmp_path / name).write_text("".join(json.dumps(event) + "\n" for event in run_events(hosts, name)))
    assert judge_fleet(load_merged([str(tmp_path / name) for name in runs])).verdicts["n3"]["status"] == status


@pytest.mark.slow
def test_the_playbook_fails_the_node_whose_port_its_twins_have_up(fleet):
    for number in range(5):
        node = fleet.add(f"n{number}")
        nics = [rdma.add_nic(node) for _ in range(3)]
        nics[2].down()
    nics[1].down()
    fleet.add("portless").files["sys/class/dmi/id/product_name"] = "Another server"
    ended = fleet.play(gpu_validate_probes=["health", "network"])
    assert fleet.verdicts() == {**{f"n{number}": "pass" for number in range(4)}, "n4": "fail", "portless": "pass"}, (
        ended.stdout
    )
    assert named(fleet.report()["hosts"]["n4"]) == [("port.down", "fail", "mlx5_1/1")]
    assert "fleetcheck_port_rate_bytes_per_second" in "".join(path.read_text() for path in fleet.latest.glob("*.prom"))
