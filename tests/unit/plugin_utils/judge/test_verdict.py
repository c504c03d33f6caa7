"""One host's verdict, from its records and its waivers."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.policy import MOST_WAIVERS, parse_waivers
from tests.support.probes import checks, finding, run_module, statuses
from tests.support.simulated import host_events, measure, twin, without_order

WAIVER = {"check": "pcie.bandwidth", "reason": "Riser on order"}


def verdict(facts, waivers=(), more_events=(), thresholds=None, **plan):
    run = Run().apply([*host_events("n", facts, **plan), *more_events])
    policy = {"thresholds": thresholds or {}, "model_thresholds": {}, "waivers": parse_waivers({"w": list(waivers)})}
    rejudge(run.hosts["n"], policy)
    return judge_fleet(run, today="2027-01-31").verdicts["n"]


@pytest.fixture
def slow(eight):
    facts = twin(eight, "n")
    for gpu in facts["gpu_pcie"]["gpus"]:
        gpu["h2d_gbs"] = 20
    return facts


def test_a_sound_host_passes_with_every_probe_named(eight):
    found = verdict(eight)
    assert (found["status"], found["tested"]) == ("pass", ["health", "pcie", "uvm", "memtest", "stress"])


def test_judging_a_record_again_changes_nothing(eight):
    host = Run().apply(host_events("n", eight)).hosts["n"]
    rejudge(host, {"thresholds": {}, "model_thresholds": {}, "waivers": []})
    assert list(host.records.values()) == [without_order(fact) for key, fact in eight.items() if key != "gpu_info"]


def test_a_probe_that_gave_no_record_is_an_error(eight):
    found = verdict({key: fact for key, fact in eight.items() if key != "gpu_uvm"}, probes=["health", "uvm"])
    assert (checks(found), statuses(found)) == ([("run.incomplete", "error")], ["error"] * 8)


def test_a_gpu_that_was_left_out_is_untested(make_node):
    node = make_node(2)
    found = verdict(run_module("uvm", node, gpus=[0])["ansible_facts"])
    assert (found["status"], statuses(found), found["tested"]) == ("warn", ["pass", "warn"], [])
    assert finding(found, "coverage.untested")["gpu"] == node.gpus[1].address


def test_a_host_on_which_nothing_was_tested_is_an_error(node):
    assert verdict(run_module("uvm", node, check_mode=True)["ansible_facts"])["status"] == "error"
    node.gpu.answer("GetMigMode", [1, 1])
    assert verdict(measure(node, ["uvm"]))["status"] == "error"
    assert verdict(measure(node, ["health", "uvm"]))["status"] == "warn"


def test_a_probe_that_ran_with_nothing_to_judge_did_run(node):
    node.gpu.attributes["Integrated"] = 1
    found = verdict(measure(node, ["pcie"]))
    assert (found["status"], found["tested"]) == ("pass", ["pcie"])


def test_a_second_run_of_a_probe_does_not_hide_the_first(slow, eight):
    again = {"event": "record", "host": "n", "record": eight["gpu_pcie"]}
    assert verdict(slow, more_events=[again])["status"] == "fail"


def test_a_dead_driver_is_told_once(node):
    node.nvml["nvmlInit"] = {"code": 9}
    assert [each["check"] for each in verdict(measure(node, ["health", "pcie", "uvm"]))["findings"]] == [
        "driver.not_loaded"
    ]


@pytest.mark.parametrize("expires", [None, "2027-01-31", "2027/2/1", 20270131, "2027-01-31T00:00:00"])
def test_a_waived_finding_stays_visible_and_no_longer_blocks(slow, expires):
    found = verdict(slow, [WAIVER | {"expires": expires}])
    assert (found["status"], statuses(found)) == ("pass", ["pass"] * 8)
    assert [each["waived"]["reason"] for each in found["findings"] if each["status"] != "skip"] == [
        "Riser on order"
    ] * 8


def test_an_expired_waiver_blocks_again(slow):
    found = verdict(slow, [WAIVER | {"Until": "2027-01-30"}])
    assert (found["status"], found["findings"][0]["expired_waiver"]["expires"]) == ("fail", "2027-01-30")


def test_a_waiver_for_one_gpu_covers_only_that_one(slow):
    gpus = slow["gpu_info"]["gpus"]
    waivers = [WAIVER | {"gpu": name} for name in (0, gpus[1]["uuid"].upper(), gpus[2]["pci_address"][5:].upper())]
    assert statuses(verdict(slow, waivers)) == ["pass"] * 3 + ["fail"] * 5


def test_an_error_is_never_waived(node):
    facts = run_module("health", node, kernel_log="/no/log")["ansible_facts"]
    waivers = [{"check": "kernel_log.unreadable", "reason": "Not root"}]
    assert verdict(facts, waivers)["status"] == "pass"
    assert verdict(facts, waivers, thresholds={"require_kernel_log": True})["status"] == "error"


@pytest.mark.parametrize(
    ("waivers", "cause"),
    [
        ([{"check": "coverage.untested", "reason": "x"}], "cannot be waived"),
        ([{"check": "host.unreachable", "reason": "x"}], "cannot be waived"),
        ([{"check": "pcie.widht", "reason": "x"}], "Did you mean pcie.width"),
        ([{"check": "pcie.width"}], "needs a reason"),
        ([WAIVER, WAIVER | {"expires": "01/02/2027"}], "entry 2: .* year first"),
        ([WAIVER | {"expires": "2027-02-30"}], "year first"),
        ([WAIVER | {"gpu": 1080.0}], "quotes"),
        ([WAIVER | {"gpus": 1}], "Did you mean gpu"),
        ([WAIVER | {"reason": "x" * 501}], "the most is 500"),
        (["pcie.width"], "is no waiver"),
        ([WAIVER] * (MOST_WAIVERS + 1), "the most is 1,000"),
    ],
)
def test_bad_waivers_are_refused_with_the_cause(waivers, cause):
    with pytest.raises(BadInput, match=cause):
        parse_waivers({"gpu_validate_waivers": waivers})


def test_leaving_a_gpu_out_says_so_and_does_not_hide_that_it_is_lost(make_node):
    node = make_node(2)
    assert checks(verdict(run_module("health", node, gpus=[0])["ansible_facts"])) == [("coverage.untested", "warn")]
    node.gpus[1].answer("handle", code=15)
    assert statuses(verdict(run_module("health", node, gpus=[0])["ansible_facts"])) == ["pass", "fail"]


def test_a_gpu_that_is_reserved_for_guests_is_named(eight):
    facts = twin(eight, "n")
    facts["gpu_info"]["reserved"] = ["0000:e1:00.0"]
    assert "0000:e1:00.0" in finding(verdict(facts), "gpu.reserved")["message"]


def test_errors_fail_even_if_their_list_is_lost(eight):
    facts = twin(eight, "n")
    facts["gpu_memtest"]["gpus"][0]["bit_errors"] = 5
    assert checks(verdict(facts)) == [("memtest.errors", "fail")]
