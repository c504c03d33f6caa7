"""What the acceptance record says of one run."""

import copy
import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.release import RELEASE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.acceptance.order import (
    _PROBES_BY_THRESHOLD,
    LABELS,
    ORDERED,
)
from tests.support.acceptance import Acceptance, judged, record_of
from tests.support.amd import AmdNode
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.reports import SPELLED_OUT, altered, cpu_only, cut_short, unreachable
from tests.support.simulated import as_run, measure, twin


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    node = make_a_server(Node(tmp_path_factory.mktemp("nodes") / "one", 2, "switches"))
    fit_nics(node)
    return measure(node, ("health", "host", "network", "pcie", "memtest"))


def fleet_of(facts, count=3, **others):
    return as_run({f"n{number}": twin(facts, f"n{number}") for number in range(1, count + 1)} | others)


def only(facts, *probes):
    return {key: fact for key, fact in facts.items() if key.removeprefix("gpu_") in ("info", *probes)}


def test_a_sound_delivery_is_fit_and_says_which_nodes_it_covers(server):
    record = record_of(judged(fleet_of(server), expected_gpu_count=2))
    assert record.accepts
    assert record.headline == "These 3 nodes are fit for acceptance"
    assert "covers n[1-3], and says nothing of any other node" in record.text("scope")
    assert "gpu_report_from=history" not in record.text("scope")


def test_two_names_of_one_machine_are_not_two_nodes(server):
    record = record_of(fleet_of(server, again=twin(server, "n2")))
    assert record.headline == "Not accepted: 2 of 4 nodes are unfit or untested"
    ((_, why, hosts),) = record.rows("obstacles")
    assert ("show the same GPU" in why, hosts) == (True, "again, n2")


def _turn(purpose, is_due):
    return {
        "purpose": purpose,
        "deferred": "it runs a job",
        "reserved_until": None,
        "last_load": None,
        "is_due": is_due,
    }


def _plan(**changes):
    return lambda run: run.hosts["n2"].plan.update(changes)


def _drill(run):
    run.hosts["n2"].records["memtest"]["parameters"]["drill"] = True


def _unselected(run):
    for record in (run.hosts["n2"].records[probe] for probe in ("pcie", "memtest")):
        record["node"]["unselected"] = [record["gpus"].pop()["pci_address"]]


def _only_a_jobs_gpu(run):
    _unselected(run)
    run.hosts["n2"].plan["load_only"] = [run.hosts["n2"].info["gpus"][0]["pci_address"]]


def _waived_overdue(run):
    run.hosts["n2"].plan["turn"] = _turn("patrol", True)
    judged(run, waivers=[{"check": "coverage.overdue", "reason": "Busy"}])


def _later_probe(run):
    run.apply([{"event": "record", "host": "n2", "record": {"probe": "later", "status": "pass", "findings": []}}])


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda run: run.apply([unreachable("n2")]), "host.unreachable"),
        (lambda run: run.apply([{"event": "target", "host": "n4"}]), "run.incomplete"),
        (lambda run: run.ending.update(partial=True), "Partial run"),
        (lambda run: run.header.update(check_mode=True), "Check mode"),
        (lambda run: run.hosts.clear(), "no node"),
        (lambda run: run.hosts["n2"].info["reserved"].append("0000:aa:00.0"), "gpu.reserved"),
        (lambda run: run.apply([{"event": "later"}]), "cannot judge the event later"),
        (_later_probe, "cannot judge the probe later"),
        (_drill, "Drill"),
        (_unselected, "coverage.untested"),
        (_only_a_jobs_gpu, "Some of the GPUs were not tested under load"),
        (_plan(level="prolog"), "too light"),
        (_plan(turn=_turn("onboard", False)), "coverage.deferred"),
        (_plan(turn=_turn("patrol", False)), "coverage.deferred"),
        (_waived_overdue, "coverage.overdue"),
    ],
)
def test_it_is_no_acceptance_while_anything_is_untested(server, change, why):
    run = fleet_of(server)
    change(run)
    record = record_of(run)
    assert not record.accepts
    assert why in record.text("obstacles")


@pytest.mark.parametrize(
    ("vary", "kind", "why"),
    [
        (lambda facts: altered(facts, "pcie", h2d_gbs=1.0), "Failed", "pcie.bandwidth"),
        (cut_short, "Untested", "worker.crashed"),
        (lambda facts: only(facts, "health", "host"), "Untested", "No GPU was tested under load"),
        (lambda facts: only(facts, "host"), "Untested", "coverage.untested"),
        (lambda facts: altered(facts, "memtest", tested=False, skipped="MIG is on"), "Untested", "MIG is on"),
        (lambda facts: cpu_only(only(facts, "health", "memtest")), "Untested", "CPU"),
    ],
)
def test_one_unfit_or_untested_node_is_named(server, vary, kind, why):
    record = record_of(fleet_of(server, odd=vary(server)))
    assert not record.accepts
    assert record.headline == "Not accepted: 1 of 4 nodes is unfit or untested"
    assert [kind, "odd"] in [[row[0], row[2]] for row in record.rows("obstacles") if why in row[1]]


def test_a_lighter_choice_of_probes_and_the_lack_of_an_order_are_reservations(server):
    record = record_of(fleet_of(only(server, "health", "memtest")))
    assert record.headline.endswith("fit for acceptance, with reservations")
    assert [row[0] for row in record.rows("reservations")] == ["Left out", "No order"]
    assert "did not run: host, network, pcie, uvm" in record.text("untested")
    assert "The network between the nodes" in record.text("untested")


def test_each_waiver_is_listed_with_what_it_covered(server):
    first = server["gpu_info"]["gpus"][0]["pci_address"]
    waivers = [
        {"check": "pcie.bandwidth", "gpu": first, "reason": "Riser on order", "expires": "2999-01-31"},
        {"check": "pcie.bandwidth", "gpu": 1, "reason": "Riser on order", "expires": "2999-01-31"},
        {"check": "ecc.mode", "reason": "Old", "expires": "2020-01-31"},
    ]
    run = judged(fleet_of(server, slow=altered(server, "pcie", h2d_gbs=1.0)), waivers=waivers)
    record = record_of(run)
    assert record.accepts
    assert "with the reservations" in record.text("signatures")
    assert ["Waived", "slow"] in [[row[0], row[2]] for row in record.rows("reservations")]
    used, expired, idle = record.rows("waivers")
    assert used[:3] == [f"pcie.bandwidth on GPU {first} all 4", "Riser on order", "2999-01-31"]
    assert used[3].startswith(f"slow, GPU {first}: ")
    assert (expired[2:], idle[2:]) == (["2020-01-31 Expired", "Nothing"], ["2999-01-31", "Nothing"])

    record = record_of(judged(run, waivers=[waivers[0] | {"expires": "2020-01-31"}]))
    assert not record.accepts
    assert "Expired Nothing. It no longer covers slow" in record.text("waivers")


def order_rows(record):
    """Return the lines of the order's table by item. Each line is (ordered, result, nodes)."""
    items, label = {}, None
    for first, ordered, _found, result, nodes in record.rows("order"):
        items.setdefault(label := first or label, []).append((ordered, result, nodes))
    return items


RIGHT = {"gpu_model": "H100", "gpu_count": 2, "gpu_memory": "80GB", "ecc": True, "pcie_gen": 5, "pcie_width": 16}
RIGHT |= {"cpu_count": 8, "host_memory": "2TB", "bios_version": "2.4", "ports": 2, "port_rate_gbit": 400}
WRONG = {"gpu_model": "L40", "gpu_count": 8, "gpu_memory": "40GB", "ecc": False, "pcie_gen": 6, "pcie_width": 32}
WRONG |= {"cpu_count": 9, "host_memory": "4TB", "bios_version": "3", "ports": 4, "port_rate_gbit": 800}
WRONG |= {"part_number": "X", "driver_version": ["1", "2"], "vbios_version": "3", "inforom_version": "Y"}
WRONG |= {"power_limit_w": 123, "port_firmware": "4", "nvlinks": 30, "nvme_count": 8}


def test_every_threshold_of_an_order_has_a_label_and_a_test():
    assert (
        {each.name for each in ORDERED}
        == set(LABELS)
        == set(LABELS) & set(_PROBES_BY_THRESHOLD)
        == {f"expected_{name}" for name in (*WRONG, "xgmi_links")}
    )


def test_the_xgmi_links_of_amd_cards_can_be_ordered(tmp_path):
    node = AmdNode(tmp_path / "n", 2)
    node.cards[1].errors("umc", ue=1)  # A fault of another kind does not hide the links.
    facts = measure(node, ("health",))
    for links, result in ((1, "As ordered"), (7, "Differs")):
        rows = order_rows(record_of(judged(as_run({"n": facts}), expected_xgmi_links=links)))
        assert rows[LABELS["expected_xgmi_links"]][0][1] == result


@pytest.mark.parametrize("name", WRONG)
def test_only_the_item_that_a_rule_objects_to_differs(server, name):
    stated = {f"expected_{key}": value for key, value in (RIGHT | {name: WRONG[name]}).items()}
    results = {label: rows[0][1] for label, rows in order_rows(record_of(judged(fleet_of(server), **stated))).items()}
    assert results == {LABELS[key]: "Differs" if key == f"expected_{name}" else "As ordered" for key in stated}


def test_an_item_does_not_differ_for_another_that_was_ordered_with_the_same_number(server):
    rows = order_rows(record_of(judged(fleet_of(server), expected_pcie_width=16, expected_power_limit_w=16)))
    assert {label: own[0][1] for label, own in rows.items()} == {
        "Widest PCIe link": "As ordered",
        "Power limit in watts": "Differs",
    }


def test_the_order_may_differ_by_model_and_by_host(server):
    run = fleet_of(server, big=twin(server, "big", "NVIDIA H200"))
    judged(run, by_model={"H200": {"expected_pcie_gen": 4}}, expected_pcie_gen=5)
    record = record_of(judged(run, ["n3"], expected_cpu_count=8))
    assert order_rows(record) == {
        "Highest PCIe generation": [("5", "As ordered", "n[1-3]"), ("4", "As ordered", "big")],
        "CPU count": [("8", "As ordered", "n3"), ("\N{EN DASH}", "Not stated", "big, n[1-2]")],
    }
    assert "BIOS: 2.4.1" in record.text("unstated")


def test_what_was_ordered_but_not_judged_is_a_reservation(server):
    run = fleet_of(server, light=only(server, "health", "pcie", "memtest"))
    record = record_of(judged(run, expected_cpu_count=8, expected_ports=2))
    assert order_rows(record)["CPU count"] == [("8", "Not judged", "light"), ("8", "As ordered", "n[1-3]")]
    assert record.rows("reservations") == [
        ["Not judged", "Ordered, but not checked: CPU count, Active network ports.", "light"]
    ]


def _port_in_init(records):
    records["network"]["ports"][0].update(state="INIT", carries_jobs=False)


def _unread_generation(records):
    for hop in (hop for gpu in records["pcie"]["gpus"] for hop in gpu["hops"]):
        hop["gen"] = None


def _fabric_not_started(records):
    for gpu in records["health"]["gpus"]:
        gpu["nvlink"]["up"], gpu["fabric"]["state"] = 0, "not_started"


@pytest.mark.parametrize(
    ("change", "name", "stated"),
    [
        (_port_in_init, "expected_ports", 2),
        (_unread_generation, "expected_pcie_gen", 6),
        (_fabric_not_started, "expected_nvlinks", 18),
        (lambda records: records["health"]["gpus"][0].update(nvlink=None), "expected_nvlinks", 18),
    ],
)
def test_what_a_rule_passed_over_is_not_as_ordered(server, change, name, stated):
    run = fleet_of(server, 1)
    change(run.hosts["n1"].records)
    assert order_rows(record_of(judged(run, **{name: stated}))) == {LABELS[name]: [(str(stated), "Not judged", "n1")]}


@pytest.mark.parametrize(
    ("probe", "results"),
    [
        ("memtest", ["Not judged", "Not judged"]),
        ("health", ["As ordered", "Not judged"]),
        ("host", ["Not judged", "As ordered"]),
    ],
)
def test_an_order_in_one_probes_options_counts_only_if_that_probe_judges_it(server, probe, results):
    run = fleet_of(server, 1)
    stated = parse_thresholds({"expected_gpu_model": "H100", "expected_bios_version": "2.4"})
    run.hosts["n1"].records[probe]["thresholds"] = stated
    assert [rows[0][1] for rows in order_rows(record_of(run)).values()] == results


def test_a_slow_port_counts_if_the_order_asks_for_no_more(server):
    run = fleet_of(server, 1)
    run.hosts["n1"].records["network"]["ports"][0].update(carries_jobs=False, port_rate_gbit=25.0)
    rows = record_of(judged(run, expected_ports=2, expected_port_rate_gbit=25)).rows("order")
    assert [row[2:4] for row in rows] == [["2", "As ordered"], ["25 and 400", "As ordered"]]


def test_a_record_that_a_merge_kept_does_not_vouch_for_todays_driver(server):
    run = fleet_of(server, 1)
    host = run.hosts["n1"]
    ordered = host.info["driver_version"]
    host.records["health"]["from_run"], host.info["driver_version"] = "earlier", "1.0"
    assert order_rows(record_of(judged(run, expected_driver_version=ordered))) == {
        "Driver": [(ordered, "Differs", "n1")]
    }


def test_an_order_for_a_model_that_did_not_come_is_a_reservation(server):
    record = record_of(judged(fleet_of(server), by_model={"B200": {"expected_nvlinks": 18}}, expected_gpu_count=2))
    assert [row[1] for row in record.rows("reservations")] == [
        "Thresholds were stated for B200, but no part is of that model."
    ]


def test_tests_and_thresholds_are_those_of_the_records(server):
    run = judged(fleet_of(server), ["n1"], min_h2d_gbs=41.5)
    run.header["release"] = "1.1.9"
    run.hosts["n2"].records["memtest"]["parameters"]["seed"] = 1
    run.hosts["n3"].records["pcie"]["parameters"]["size_bytes"] = 1 << 30
    record = record_of(run)
    assert f"Measured with fleetcheck.gpu 1.1.9 at the level standard, and judged with {RELEASE}" in record.text(
        "tests"
    )
    tests = [(row[0], row[3]) for row in record.rows("tests")]
    assert tests[-3:] == [("pcie", "2 nodes: n[1-2]"), ("pcie", "n3"), ("memtest", "all 3")]
    assert "size 1 GiB" in record.rows("tests")[-2][1]
    rows = {row[0]: row[1:] for row in record.rows("thresholds")}
    assert rows["min_h2d_gbs"] == ["41.5", "\N{EN DASH}", "n1"]
    assert "41.5" in rows["Host-to-device rate (GB/s)"][1]


def test_every_serial_number_is_listed_by_rack(server):
    run = fleet_of(server)
    for name, rack in (("n1", "r10"), ("n2", "r9"), ("n3", "r10")):
        run.hosts[name].plan["rack"] = rack
    text = record_of(run).text("serials")
    assert re.findall(r"(n\d) · passed · rack (\w+) · chassis CH-one", text) == [
        ("n2", "r9"),
        ("n1", "r10"),
        ("n3", "r10"),
    ]
    numbers = [gpu["serial"] for gpu in server["gpu_info"]["gpus"]]
    numbers += [port["guid"] for port in server["gpu_network"]["ports"]]
    assert [text.count(number) for number in numbers] == [3] * 4


def test_the_body_does_not_grow_with_the_fleet(server):
    def body(count):
        hosts = {f"{number:x}-{number * 7919 % 1000}-long-name": copy.copy(server) for number in range(count)}
        return record_of(judged(as_run(hosts), list(hosts)[::2], expected_gpu_count=8)).markup.partition(
            'id="serials"'
        )[0]

    assert len(body(300)) < 1.05 * len(body(60))


def test_a_nodes_text_stays_text(read):
    record = Acceptance(read("acceptance.html"))
    assert not record.accepts
    assert SPELLED_OUT in record.text("serials")
    assert not re.search(r"<(script|img|link)|\x1b|\u202e", record.markup)
