"""Each figure of the acceptance record is true for every node that it is shown for."""

import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.nic_errors import CARD
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_baseline, load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.acceptance import Acceptance, judged, record_of
from tests.support.changed_facts import only
from tests.support.history import Diary, finding
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.reports import altered
from tests.support.simulated import as_run, measure, twin


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    node = make_a_server(Node(tmp_path_factory.mktemp("nodes") / "one", 2, "switches"))
    fit_nics(node)
    return measure(node, ("health", "host", "network", "pcie", "memtest"))


def address(facts):
    return facts["gpu_info"]["gpus"][0]["pci_address"]


def with_a_new_gpu(facts):
    facts = copy.deepcopy(facts)
    for fact in (fact for fact in facts.values() if fact["gpus"]):
        fact["gpus"][0]["uuid"] += "-new"
    facts["gpu_info"]["gpus"][0]["serial"] = "NEW"
    return facts


@pytest.fixture
def ten_gpus(server):
    """Five nodes of two GPUs. The first GPU of n1 copies a tenth slower than the others."""
    hosts = {f"n{number}": twin(only(server, "pcie"), f"n{number}") for number in range(1, 6)}
    return hosts | {"n1": altered(hosts["n1"], "pcie", h2d_gbs=server["gpu_pcie"]["gpus"][0]["h2d_gbs"] * 0.9)}


def outlier_in(run):
    return finding(Report(run).hosts["n1"], "fleet.outlier")["message"]


def saved(diary, hosts):
    return str(diary.folder / diary.run(hosts)["run"]["id"])


def test_a_gpu_of_the_baseline_that_was_swapped_out_is_no_like_gpu(ten_gpus, tmp_path):
    run = as_run(ten_gpus | {"n2": with_a_new_gpu(ten_gpus["n2"])})
    run.baseline = load_baseline([saved(Diary(tmp_path), ten_gpus)])
    assert "of 10 like GPUs" in record_of(run).text("reservations")
    assert "earlier runs" not in outlier_in(run)


def test_a_merge_counts_no_gpu_that_a_later_run_found_swapped(ten_gpus, tmp_path):
    diary = Diary(tmp_path)
    steps = ten_gpus, {"n1": ten_gpus["n1"]}, {"n2": with_a_new_gpu(ten_gpus["n2"])}
    assert "of 10 like GPUs" in outlier_in(load_merged([saved(diary, hosts) for hosts in steps]))


def test_a_slot_counts_once_if_the_baseline_and_the_history_know_different_gpus_in_it(ten_gpus, tmp_path):
    diary = Diary(tmp_path)
    first = saved(diary, ten_gpus)
    diary.run({"n2": with_a_new_gpu(ten_gpus["n2"])})
    run = load_merged([saved(diary, {"n1": ten_gpus["n1"]})])
    run.baseline, run.hosts["n1"].verdict = load_baseline([first]), None
    assert "of 10 like GPUs" in outlier_in(run)
    assert outlier_in(run).endswith(", 8 of them from earlier runs.")


def test_the_gpus_of_a_renamed_node_count_once(ten_gpus, tmp_path):
    diary = Diary(tmp_path)
    diary.run(ten_gpus)
    diary.run({"renamed": ten_gpus["n2"]})
    assert "of 10 like GPUs" in finding(diary.host(ten_gpus["n1"], "n1"), "fleet.outlier")["message"]


def test_a_gpu_that_was_measured_twice_counts_once(ten_gpus):
    run = as_run(ten_gpus)
    run.hosts["n2"].add_record({**ten_gpus["n2"]["gpu_pcie"], "from_run": "earlier"})
    assert len(run.hosts["n2"].records) == 2
    assert "of 10 like GPUs" in outlier_in(run)


def slow_fleet(server, *rates):
    hosts = {f"n{number}": rate for number, rate in enumerate(rates, 1)}
    return as_run({name: altered(twin(server, name), "pcie", h2d_gbs=rate) for name, rate in hosts.items()})


def test_nodes_share_a_row_only_if_they_share_its_figure(server):
    rows = record_of(slow_fleet(server, 1.0, 2.0, 1.0)).rows("obstacles")
    assert [row[2] for row in rows] == ["n[1,3]", "n2"]
    for (_kind, text, _nodes), rate in zip(rows, ("1.0 GB/s", "2.0 GB/s")):
        assert text.startswith(f"pcie.bandwidth GPU {address(server)}: ")
        assert rate in text


def test_the_nodes_beyond_the_last_row_are_named_without_a_figure(server):
    *rows, rest = record_of(slow_fleet(server, *map(float, range(1, 12)))).rows("obstacles")
    assert [(f"at {number}.0 GB/s" in row[1], row[2]) for number, row in enumerate(rows, 1)] == [
        (True, f"n{number}") for number in range(1, 8)
    ]
    assert (rest[2], "GB/s" in rest[1]) == ("n[8-11]", False)


def test_a_waiver_tells_what_it_covered_on_each_node(server):
    run = judged(slow_fleet(server, 1.0, 2.0), waivers=[{"check": "pcie.bandwidth", "reason": "Risers"}])
    first, _, second = record_of(run).rows("waivers")[0][3].partition(" n2, ")
    assert (first[:4], "1.0 GB/s" in first, "2.0 GB/s" in second) == ("n1, ", True, True)


def test_earlier_faults_share_a_row_only_if_they_share_its_figure(server, tmp_path):
    diary, sound = Diary(tmp_path), {f"n{number}": twin(only(server, "pcie"), f"n{number}") for number in range(1, 7)}
    diary.run({name: altered(facts, "pcie", h2d_gbs=2.0 if name == "n6" else 1.0) for name, facts in sound.items()})
    diary.run(sound)
    rows = Acceptance.in_folder(diary.folder / "latest").rows("repairs")
    assert [(row[0].split()[0], "at 1.0 GB/s" in row[1]) for row in rows] == [("n[1-5]", True), ("n6", False)]


def test_a_node_whose_gpus_were_all_skipped_was_not_under_load(server):
    run = as_run({name: twin(server, name) for name in ("n1", "n2")})
    for gpu in run.hosts["n2"].records["memtest"]["gpus"]:
        gpu.update(tested=False, skipped="MIG is on")
    record = record_of(judged(run))
    assert [row[3] for row in record.rows("tests") if row[0] == "memtest"] == ["n1"]
    assert {row[2] for row in record.rows("obstacles") if "MIG is on" in row[1]} == {"n2"}


def trained_at(facts, **link):
    facts = copy.deepcopy(facts)
    facts["gpu_pcie"]["gpus"][0]["hops"][-1].update(link)
    return facts


def order_of(run, **thresholds):
    return [row[1:] for row in record_of(judged(run, **thresholds)).rows("order")]


@pytest.mark.parametrize(("key", "ordered", "lower"), [("width", 16, (4, 8)), ("gen", 5, (3, 4))])
def test_a_link_that_trained_down_is_found_as_it_ran(server, key, ordered, lower):
    hosts = {f"n{value}": trained_at(twin(server, f"n{value}"), **{key: value}) for value in lower}
    rows = order_of(as_run(hosts | {"sound": server}), **{f"expected_pcie_{key}": ordered})
    assert [(found.partition(" GPU ")[0], result, nodes) for _, found, result, nodes in rows] == [
        *((f"{value} under load", "Differs", f"n{value}") for value in lower),
        (str(ordered), "As ordered", "sound"),
    ]


def test_too_few_nvlinks_are_found_as_counted(server):
    run = as_run({"n": copy.deepcopy(server)})
    run.hosts["n"].records["health"]["gpus"][0]["nvlink"]["up"] = 16
    ((_, found, result, _),) = order_of(run, expected_nvlinks=18)
    assert (found.partition(": ")[0], result) == (f"16 GPU {address(server)}", "Differs")


def test_a_card_that_logged_a_fault_still_has_the_ordered_rate(server):
    run = judged(as_run({"n": copy.deepcopy(server)}), expected_port_rate_gbit=400)
    run.hosts["n"].records["network"]["findings"].append(CARD.fail("The card has stopped."))
    assert record_of(run).rows("order")[0][1:] == ["400", "400", "As ordered", "n"]


def test_an_item_does_not_differ_for_another_whose_ordered_number_is_the_same(server):
    rows = record_of(judged(as_run({"n": server}), expected_pcie_width=8, expected_power_limit_w=8)).rows("order")
    assert {row[0]: row[3] for row in rows} == {"Widest PCIe link": "As ordered", "Power limit in watts": "Differs"}


def test_an_earlier_failure_of_an_item_is_not_told_as_todays_difference(server, tmp_path):
    diary, order = Diary(tmp_path), {"expected_pcie_width": 16}
    narrow = judged(as_run({"n": trained_at(server, width=8)}), **order).hosts["n"].records["pcie"]
    diary.run({"n": server | {"gpu_pcie": narrow}}, thresholds=order)
    diary.run({"n": only(server, "health")}, thresholds=order)
    ((_, ordered, found, result, _),) = Acceptance.in_folder(diary.folder / "latest").rows("order")
    assert (ordered, result, "runs at x8" in found) == ("16", "Not retested", True)


def test_a_swap_without_a_retest_shows_both_gpus(server, tmp_path):
    diary = Diary(tmp_path)
    diary.run({"n": altered(server, "pcie", h2d_gbs=1.0)})
    diary.run({"n": with_a_new_gpu(only(server, "health"))})
    ((_, _, serials, outcome),) = Acceptance.in_folder(diary.folder / "latest").rows("repairs")
    assert serials == f"was {server['gpu_info']['gpus'][0]['serial']} now NEW"
    assert outcome == "Another part is in the slot, and has not passed the retest"


def test_the_chassis_serial_is_not_shown_as_that_of_a_drive_or_a_dimm(server, tmp_path):
    diary = Diary(tmp_path)
    order = {"expected_host_memory": "2TB"}
    short = as_run({"n": copy.deepcopy(server)})
    short.hosts["n"].records["host"]["node"]["memory_bytes"] = 1 << 40
    diary.run({"n": server | {"gpu_host": judged(short, **order).hosts["n"].records["host"]}}, thresholds=order)
    diary.run({"n": server}, thresholds=order)
    ((_, _, serials, outcome),) = Acceptance.in_folder(diary.folder / "latest").rows("repairs")
    assert (serials, outcome.partition(" run ")[0]) == ("\N{EN DASH}", "Passed the retest")


def test_each_node_is_told_only_the_items_that_were_not_checked_on_it(server):
    hosts = {"a": only(twin(server, "a"), "host", "pcie", "memtest"), "b": only(server, "network", "pcie", "memtest")}
    rows = record_of(judged(as_run(hosts), expected_cpu_count=8, expected_ports=2)).rows("reservations")
    assert {row[2]: row[1] for row in rows} == {
        "a": "Ordered, but not checked: Active network ports.",
        "b": "Ordered, but not checked: CPU count.",
    }


def test_the_order_names_the_nodes_of_the_lines_that_it_leaves_out(server):
    run = as_run({f"n{count}": twin(only(server, "host"), f"n{count}") for count in range(1, 12)})
    for count, host in enumerate(run.hosts.values(), 1):
        host.records["host"]["node"]["cpus_online"] = count
    assert [row[2:] for row in order_of(run, expected_cpu_count=11)[-2:]] == [
        ["As ordered", "n11"],
        ["Differs", "n[9-10]"],
    ]
