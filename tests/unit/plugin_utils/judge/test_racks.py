"""Racks that run hot, and findings that are concentrated in one rack."""

import json
import random

import jsonschema
import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.racks import _is_concentrated
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.plan import make_plan
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.paths import CHECKOUT
from tests.support.probes import checks
from tests.support.racks import racked_run, warmed
from tests.support.reports import HOSTILE, SPELLED_OUT, altered, unreachable, write_report


@pytest.fixture
def sound(report_facts):
    return report_facts[0]


def causes(run):
    return [(each.rack and each.rack["rack"], each.check, each.hosts) for each in Report(run).causes if each.counts]


def test_a_hot_rack_is_one_cause_and_warns_on_its_nodes_alone(sound):
    run = racked_run(sound, {f"b{number}": warmed(sound, 12) for number in (1, 2, 3)})
    assert causes(run) == [("b", "fleet.hot_rack", ["b1", "b2", "b3"])]
    hosts = Report(run).hosts
    assert {name for name, host in hosts.items() if host["status"] != "pass"} == {"b1", "b2", "b3"}
    assert hosts["b1"]["msg"].endswith("rack b reach 48 °C under load, and like GPUs elsewhere 36 °C.")


def test_what_the_heat_does_to_a_node_is_part_of_that_cause(sound, tmp_path):
    hot = {f"b{number}": warmed(sound, 12) for number in (1, 2, 3, 4)}
    hot["b2"] = hot["c1"] = altered(warmed(sound, 12), "stress", least_margin_c=-2, overheated=True)
    run = racked_run(sound, hot)
    assert causes(run) == [("b", "stress.overheated", ["b1", "b2", "b3", "b4"]), (None, "stress.overheated", ["c1"])]
    write_report(tmp_path, run)
    text = (tmp_path / "report.txt").read_text()
    assert (
        "FAIL  fleet.hot_rack, stress.overheated  (4 nodes)\n  Rack b runs hot: 4 of its 4 nodes in this run show it.\n"
        in text
    )
    schema = json.loads((CHECKOUT / "docs/report.schema.json").read_text())
    jsonschema.validate(json.loads((tmp_path / "report.json").read_text()), schema)


def test_a_hot_rack_takes_only_what_heat_can_explain(sound):
    slow = altered(warmed(sound, 12), "stress", fp16_tflops=sound["gpu_stress"]["gpus"][0]["fp16_tflops"] * 0.88)
    corrupt = altered(slow, "health", inforom_valid=False)
    run = racked_run(sound, dict.fromkeys(["a1", "a2", "a3"], corrupt) | {"a4": warmed(sound, 12)})
    assert [(each["kind"], each["checks"]) for each in Report(run).document["fleet"]["racks"]] == [
        ("heat", ["fleet.hot_rack", "fleet.outlier"]),
        ("fault", ["gpu.inforom"]),
    ]


@pytest.mark.parametrize(
    "warmer",
    [
        dict.fromkeys(["b1", "b2", "b3", "b4"], 8),  # warmer, but within the limit
        dict.fromkeys(["b1", "b2"], 30),  # too few hot nodes
        dict.fromkeys(["a1", "b1", "c1"], 30),  # one hot node in each rack
        dict.fromkeys(["b1", "b2", "b3", "b4"], -20),  # One cool rack does not make the others hot.
    ],
)
def test_heat_that_is_not_a_racks_is_no_finding(sound, warmer):
    assert causes(racked_run(sound, {name: warmed(sound, by) for name, by in warmer.items()})) == []


def test_another_kind_of_server_may_run_hotter(sound):
    other = warmed(sound, 20)
    other["gpu_info"]["product"] = "Air-cooled server"
    assert causes(racked_run(sound, {f"b{number}": other for number in (1, 2, 3, 4)})) == []


def test_the_limit_is_a_threshold(sound):
    run = racked_run(sound, {f"b{number}": warmed(sound, 12) for number in (1, 2, 3)})
    for host in run.hosts.values():
        host.plan["thresholds"] = {"max_rack_excess_c": 15}
    assert causes(run) == []


def test_a_rack_that_is_down_is_one_cause_apart_from_a_node_elsewhere(sound):
    run = racked_run(sound, size=8).apply(map(unreachable, ["a5", *(f"c{number}" for number in range(1, 8))]))
    assert causes(run) == [
        ("c", "host.unreachable", [f"c{n}" for n in range(1, 8)]),
        (None, "host.unreachable", ["a5"]),
    ]
    (rack,) = Report(run).document["fleet"]["racks"]
    assert rack["message"] == (
        "host.unreachable gathers in rack c: 7 of its 8 nodes in this run have it, and 1 of the 16 in other racks."
    )


def test_the_checks_that_one_fault_trips_are_one_cause_and_the_nodes_still_fail(report_facts):
    run = racked_run(report_facts[0], dict.fromkeys(["a1", "a2", "a4"], report_facts[1]))
    report = Report(run)
    (cause,) = [each for each in report.causes if each.counts]
    assert set(cause.rack["checks"]) == {check for check, _status in checks(report.hosts["a1"])}
    assert len(cause.rack["checks"]) > 2
    assert (cause.actions[0], len(cause.actions) > 2) == (cause.rack["action"], True)
    assert report.document["summary"]["fail"] == 3


@pytest.mark.parametrize("down", [["a1", "b1", "c1"], ["a1", "a2"], [rack + n for rack in "abc" for n in "1234"]])
def test_faults_that_do_not_gather_stay_as_they_are(sound, down):
    assert causes(racked_run(sound).apply(map(unreachable, down))) == [(None, "host.unreachable", down)]


def test_a_rack_that_a_stopped_run_never_reached_is_no_cause(sound):
    run = racked_run(sound)
    for name in ("c1", "c2", "c3", "c4"):
        run.hosts[name].records.clear()
    assert causes(run) == [(None, "run.incomplete", ["c1", "c2", "c3", "c4"])]


def test_with_one_rack_nothing_gathers(sound):
    run = racked_run(sound, racks="a").apply(map(unreachable, ["a1", "a2", "a3"]))
    assert causes(run) == [(None, "host.unreachable", ["a1", "a2", "a3"])]


@pytest.mark.parametrize(("size", "share"), [(4, 0.1), (8, 0.05), (32, 0.02), (32, 0.3)])
def test_faults_that_fall_at_random_seldom_gather(size, share):
    chance, racks, alarms = random.Random(1), 40, 0
    for _fleet in range(200):
        counts = [sum(chance.random() < share for _ in range(size)) for _ in range(racks)]
        alarms += any(_is_concentrated(count, size, sum(counts), racks * size, racks) for count in counts)
    assert alarms <= 10


def test_a_racks_name_stays_text(sound, tmp_path):
    run = racked_run(sound).apply(map(unreachable, ["a1", "a2", "a3"]))
    for name in ("a1", "a2", "a3", "a4"):
        run.hosts[name].plan["rack"] = HOSTILE
    write_report(tmp_path, run)
    assert f"gathers in rack {SPELLED_OUT}" in (tmp_path / "report.txt").read_text()
    assert "<img" not in (tmp_path / "report.html").read_text()


def planned_rack(value):
    return make_plan(Variables({"gpu_validate_rack": value}, lambda each: each), "validate", 0, False, print)["rack"]


@pytest.mark.parametrize(("typed", "rack"), [(12, "12"), (0, "0"), (" Row A  3 ", "Row A 3"), ("", None), (None, None)])
def test_a_rack_as_people_type_it(typed, rack):
    assert planned_rack(typed) == rack


def test_a_list_of_racks_is_refused():
    with pytest.raises(BadInput, match=r"gpu_validate_rack .* give one name"):
        planned_rack(["a", "b"])
