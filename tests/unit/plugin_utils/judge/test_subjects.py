"""Rules, waivers, outliers, baselines and the report work for every kind of subject, also where lower is better."""

import csv
import io
import json
from dataclasses import replace

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.entries import part_entry
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import CHECKS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import Survey
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.metric import Metric
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe import (
    Execution,
    Judging,
    Options,
    Probe,
    Retest,
    Scope,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe_context import Measurements
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CRASHED, DRIVER_NOT_LOADED, problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.record import PartEntry
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import gpu_subject
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import METRICS, parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.probe_run import ProbeRun
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.csv_files import render_parts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.policy import parse_waivers
from tests.support.probes import checks, finding
from tests.support.reports import write_report
from tests.support.simulated import as_run, run_events

# Borrow a check that can be waived. A newly declared check would stay registered, and disturb other tests.
SLOW = CHECKS["nvlink.errors"]
LATENCY = Metric("latency_us", "Latency", "µs", "lower", bounds=lambda *_: {"warn": None, "fail": 20, "nominal": None})


class Timed(PartEntry):
    latency_us: float


def too_late(entry, view, _limits):
    if (reading := LATENCY.read(entry, view)) and reading.status == "fail":
        yield SLOW.fail("Too late.", measured=reading.value, limit=reading.fail)


@pytest.fixture
def measured(monkeypatch, eight):
    """Return a function that makes a host's facts: its GPUs' health, and a subject of a given kind and latency."""

    def facts(kind, latency_us, why_not=None, rules=too_late, ids=("one",)):
        found = Measurements({kind: [{**part_entry(each, "Model", why_not), "latency_us": latency_us} for each in ids]})
        probe = Probe(
            name="timer",
            loads=False,
            options=Options(
                arguments={},
                parse=dict,
                levels={},
            ),
            execution=Execution(
                measure=lambda _: found,
                work_s=lambda _: 0,
            ),
            judging=Judging(scopes=(Scope(kind, Timed, rules, (LATENCY,)),)),
            retest=Retest(covers=lambda *_: True),
        )
        monkeypatch.setitem(PROBES, "timer", probe)
        monkeypatch.setitem(METRICS, (kind, LATENCY.key), LATENCY)
        if kind == "node":
            found = Measurements({}, {"latency_us": latency_us})
        survey = Survey(eight["gpu_info"], None, eight["gpu_info"]["gpus"])
        record = ProbeRun(probe, {}, parse_settings({})).measured(survey, [], found, None)
        return {"gpu_info": eight["gpu_info"], "gpu_health": eight["gpu_health"], "gpu_timer": record}

    return facts


@pytest.mark.parametrize("kind", ["node", "link", "port", "pair", "group"])
def test_a_subject_of_any_kind_is_judged_compared_and_reported(measured, tmp_path, kind):
    earlier = as_run({f"n{number}": measured(kind, 10.0) for number in range(8)})
    earlier.header["sources"] = ["earlier"]
    run = as_run({"n0": measured(kind, 30.0), "n1": measured(kind, 5.0)})
    run.baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)
    document = write_report(tmp_path, run)
    slow, quick = document["hosts"].values()

    assert (slow["status"], quick["status"], quick["tested"]) == ("fail", "pass", ["health", "timer"])
    assert checks(slow) == [("fleet.outlier", "warn"), ("fleet.regression", "warn"), (SLOW.name, "fail")]
    assert all(
        found["subject"] == {"kind": kind, "id": None if kind == "node" else "one"} for found in slow["findings"]
    )
    assert f"200% above the median of 8 like {kind}s" in finding(slow, "fleet.outlier")["message"]
    assert "Latency rose from 10.0 to 30.0 µs" in finding(slow, "fleet.regression")["message"]
    assert {gpu["status"] for gpu in slow["gpus"]} == {"pass"}

    labels = 'host="n0"' if kind == "node" else ",".join(sorted(['host="n0"', f'{kind}="one"']))
    assert f"fleetcheck_{kind}_latency_seconds{{{labels}}} 3e-05" in (tmp_path / "metrics.prom").read_text()
    rows = csv.DictReader(io.StringIO("".join(render_parts(kind, Report(run)))))
    assert [(row["status"], row["latency_us"]) for row in rows] == [("fail", "30.0"), ("pass", "5.0")]
    assert "fail 20" in (tmp_path / "report.html").read_text()


def verdict(facts, *waivers):
    run = as_run({"n": facts})
    run.hosts["n"].plan["waivers"] = parse_waivers({"w": [{"check": SLOW.name, "reason": "x", **w} for w in waivers]})
    return judge_fleet(run).verdicts["n"]


@pytest.mark.parametrize(
    ("scope", "status"),
    [
        ({}, "pass"),
        ({"link": "one"}, "pass"),
        ({"link": "two"}, "fail"),
        ({"port": "one"}, "fail"),
        ({"gpu": 0}, "fail"),
    ],
)
def test_a_waiver_covers_only_the_subject_that_it_names(measured, scope, status):
    assert verdict(measured("link", 30.0), scope)["status"] == status


def test_a_waiver_for_two_subjects_is_refused(measured):
    with pytest.raises(BadInput, match="a GPU and a port"):
        verdict(measured("link", 30.0), {"gpu": 0, "port": "one"})


def test_a_part_that_was_not_tested_does_not_pass(measured):
    found = verdict(measured("port", None, problem(CRASHED, "The worker died.")))
    assert (found["status"], found["parts"][0]["status"], found["tested"]) == ("error", "error", ["health"])


def test_a_rule_about_a_link_can_blame_a_gpu(measured, eight):
    culprit = gpu_subject(eight["gpu_info"]["gpus"][2]["pci_address"])
    found = verdict(measured("link", 30.0, rules=lambda *_: [SLOW.fail("All its links are slow.", subject=culprit)]))
    assert [place for place, gpu in enumerate(found["gpus"]) if gpu["status"] == "fail"] == [2]
    assert found["parts"][0]["status"] == "pass"


def test_gpus_do_not_pass_on_a_probe_that_tests_none(measured):
    facts = measured("port", 5.0)
    del facts["gpu_health"]
    found = verdict(facts)
    assert (found["status"], checks(found)) == ("warn", [("coverage.untested", "warn")])


def test_a_probe_with_nothing_to_test_has_done_its_work_but_one_that_was_skipped_has_not(measured):
    facts = measured("port", None, ids=())
    assert (facts["gpu_timer"]["status"], verdict(facts)["status"], verdict(facts)["tested"]) == (
        "skip",
        "pass",
        ["health", "timer"],
    )
    facts["gpu_timer"] = ProbeRun(PROBES["timer"], {}, parse_settings({})).skipped("check mode")
    assert (checks(verdict(facts)), verdict(facts)["tested"]) == ([("coverage.untested", "warn")], ["health"])


def test_a_probe_that_needs_gpus_does_not_pass_over_a_dead_driver(measured, eight):
    measured("link", None)
    survey = Survey(eight["gpu_info"], problem(DRIVER_NOT_LOADED, "No driver."), [])
    execution = replace(PROBES["timer"].execution, libraries=("cupy",))
    attempt = ProbeRun(replace(PROBES["timer"], execution=execution), {}, parse_settings({}))
    assert attempt.measured(survey, [], Measurements({}), None)["status"] == "fail"


@pytest.mark.parametrize(("retested", "status"), [(("one",), "pass"), (("two",), "fail"), ((), "fail")])
def test_a_port_that_has_vanished_keeps_its_failure_in_a_merge(measured, tmp_path, retested, status):
    for name, facts in (("1", measured("port", 30.0)), ("2", measured("port", 5.0, ids=retested))):
        (tmp_path / f"{name}.jsonl").write_text(
            "".join(json.dumps(event) + "\n" for event in run_events({"n": facts}, name))
        )
    assert judge_fleet(load_merged(list(map(str, tmp_path.glob("*.jsonl"))))).verdicts["n"]["status"] == status


def test_one_error_among_none_is_no_outlier(measured):
    run = as_run({f"n{number}": measured("port", float(number == 0)) for number in range(9)})
    assert {found["status"] for found in judge_fleet(run).verdicts.values()} == {"pass"}


def test_a_metric_must_be_a_key_of_its_entry():
    with pytest.raises(KeyError, match="latency_ns"):
        Scope("port", Timed, too_late, (Metric("latency_ns", "Latency", "ns"),))
