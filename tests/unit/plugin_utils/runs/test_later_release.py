"""A run that a later release saved can be opened. Its unknown probes, checks and events are reported and kept."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support.paths import TESTS
from tests.support.probes import checks
from tests.support.reports import write_report

FORMAT_1 = TESTS / "saved_runs/format-1/results.jsonl"
FOUND = {
    "check": "warp.core",
    "repair": ["eject", "service"],
    "status": "fail",
    "subject": {"kind": "nacelle", "id": "left"},
    "gpu": None,
    "message": "The core is cracked.",
    "measured": 3,
    "limit": 0,
    "action": "Eject it.",
}


def record(status, *findings):
    saved = {"schema": 1, "probe": "warp", "status": status, "findings": list(findings), "nacelles": [{"id": "left"}]}
    return {"event": "record", "host": "good", "record": saved}


def saved(folder, *more, change=lambda event: None, day=1):
    events = [json.loads(line) for line in FORMAT_1.read_text().splitlines()]
    events[0]["run"] |= {"id": f"2026120{day}T000000Z", "started_at": f"2026-12-0{day}T00:00:00Z"}
    for event in events:
        change(event)
    folder.mkdir()
    (folder / "results.jsonl").write_text("".join(json.dumps(event) + "\n" for event in (*events, *more)))
    return str(folder)


def judged_again(tmp_path, *sources):
    run = load_merged(list(sources))
    for host in run.hosts.values():
        rejudge(host, {"thresholds": {}, "model_thresholds": {}, "waivers": []})
    return write_report(tmp_path, run)


@pytest.mark.parametrize(
    ("event", "status", "found"),
    [
        (record("pass"), "pass", [("run.unknown_part", "skip")]),
        (record("fail", FOUND), "fail", [("run.unknown_part", "skip"), ("warp.core", "fail")]),
        (record("fail"), "fail", [("run.unknown_part", "fail")]),
        (record("melted"), "error", [("run.unknown_part", "error")]),
        ({"event": "omen", "host": "good"}, "warn", [("run.unknown_part", "warn")]),
        ({"event": "omen"}, "pass", []),
        ({"event": "omen", "host": "no node of this run"}, "pass", []),
        (
            {"event": "problem", "host": "good", "problem": {"check": "x.y", "message": "?"}},
            "error",
            [("x.y", "error")],
        ),
    ],
)
def test_what_is_unknown_never_turns_into_a_pass(tmp_path, event, status, found):
    hosts = judged_again(tmp_path, saved(tmp_path / "run", event))["hosts"]
    assert (len(hosts), hosts["good"]["status"], checks(hosts["good"], skips=True)) == (5, status, found)


def test_a_failure_by_an_unknown_rule_of_the_fleet_outlasts_two_judgings(tmp_path):
    def add_it(event):
        if event["event"] == "verdict" and event["host"] == "good":
            event["verdict"]["findings"].append(FOUND | {"probe": None})

    again = load_merged([saved(tmp_path / "run", change=add_it)]).hosts["good"].events()
    document = judged_again(tmp_path, saved(tmp_path / "again", *again))
    assert (checks(document["hosts"]["good"]), document["run"]["unknown"]) == (
        [("warp.core", "fail")],
        ["check warp.core"],
    )


def test_a_planned_probe_that_is_unknown_and_gave_no_record_is_an_error(tmp_path):
    def plan_it(event):
        if event["event"] == "plan":
            event["plan"]["probes"] = [*event["plan"]["probes"], "warp"]

    host = judged_again(tmp_path, saved(tmp_path / "run", change=plan_it))["hosts"]["good"]
    assert (host["status"], host["msg"]) == ("error", "run.incomplete: No result arrived from warp.")


def test_a_known_probes_unknown_findings_and_thresholds_are_kept(tmp_path):
    def add_them(event):
        if event.get("host") == "good" and event.get("record", {}).get("probe") == "uvm":
            event["record"]["findings"].append(FOUND)
            event["record"]["thresholds"]["max_warp"] = 9

    host = judged_again(tmp_path, saved(tmp_path / "run", change=add_them))["hosts"]["good"]
    assert (checks(host), host["probes"]["uvm"]["thresholds"]["max_warp"]) == ([("warp.core", "fail")], 9)


@pytest.mark.parametrize(
    ("retest", "status"),
    [([], "fail"), ([record("error")], "fail"), ([record("pass")], "pass"), ([record("warn")], "warn")],
)
def test_in_a_merge_only_a_pass_of_the_unknown_probe_clears_its_failure(tmp_path, retest, status):
    runs = saved(tmp_path / "first", record("fail", FOUND)), saved(tmp_path / "second", *retest, day=2)
    assert judged_again(tmp_path, *runs)["hosts"]["good"]["status"] == status


@pytest.mark.slow
def test_playbook_report_says_so_and_keeps_every_unknown_part(fleet, tmp_path):
    unknown = [record("fail", FOUND), {"event": "omen", "host": "mig", "omen": [1]}, {"event": "round", "pairs": 2}]
    ran = fleet.play("report", gpu_report_from=saved(tmp_path / "run", *unknown))
    notice = "This release does not know the probe warp, event omen, event round."
    assert (ran.returncode, notice in ran.stdout) == (0, True), ran.stdout
    assert all(notice in (fleet.latest / name).read_text() for name in ("report.html", "report.txt", "junit.xml"))
    kept = [json.loads(line) for line in (fleet.latest / "results.jsonl").read_text().splitlines()]
    assert [event for event in unknown if event not in kept] == []
    assert fleet.report()["hosts"]["good"]["probes"]["warp"] == unknown[0]["record"]
