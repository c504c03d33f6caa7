"""A saved run is judged again from its measurements, so its old findings never outlive a change of the rules."""

import hashlib
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.reports import HOSTILE
from tests.support.simulated import host_events, without_order


@pytest.fixture(scope="module")
def hosts(report_facts):
    return dict(zip(("sound", HOSTILE), report_facts))


@pytest.fixture
def recording(tmp_path, hosts):
    variables = Variables({"gpu_report_dir": str(tmp_path), "gpu_history": False}, lambda value: value)
    recording = Recording(variables, pytest.fail, check_mode=False)
    for name, facts in hosts.items():
        recording.add(event | {"at": "2026-03-01T09:31:00Z"} for event in host_events(name, facts))
    return recording


@pytest.fixture
def results(recording):
    recording.finish(partial=False)
    return recording.folder.path / "results.jsonl"


def status_when_judged_again(results, **thresholds):
    run = load_run(str(results))
    rejudge(run.hosts["sound"], {"thresholds": thresholds, "model_thresholds": {}, "waivers": []})
    return judge_fleet(run).verdicts["sound"]["status"]


def set_copy_rate(results, value):
    events = list(map(json.loads, results.read_text().splitlines()))
    record = next(event["record"] for event in events if event.get("record", {}).get("probe") == "pcie")
    record["gpus"][0]["h2d_gbs"] = value
    results.write_text("".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events))


def test_a_runs_digest_is_its_files(recording, results):
    assert recording.run.sha256 == load_run(str(results)).sha256 == hashlib.sha256(results.read_bytes()).hexdigest()


def test_the_rules_give_a_saved_record_back_as_it_is(results):
    records = [record for host in load_run(str(results)).hosts.values() for record in host.records.values()]
    assert [judge_record(PROBES[each["probe"]], each, {}, {}) for each in records] == records


def test_a_new_threshold_reaches_a_saved_run(results):
    assert (status_when_judged_again(results), status_when_judged_again(results, min_h2d_gbs=90)) == ("pass", "fail")


def test_an_edited_run_is_judged_again(results):
    set_copy_rate(results, 1.0)
    assert status_when_judged_again(results) == "fail"


def test_an_edited_run_is_checked(results):
    set_copy_rate(results, "1.0")
    with pytest.raises(BadInput, match=r"line 5, about sound: .*h2d_gbs"):
        load_run(str(results))


@pytest.mark.parametrize(
    "mishap", [lambda _path: None, lambda path: path.unlink(), lambda path: set_copy_rate(path, 1)]
)
def test_the_json_holds_what_arrived_whatever_became_of_the_results(recording, hosts, mishap):
    mishap(recording.folder.path / "results.jsonl")
    document, _summary = recording.finish(partial=False)
    written = json.loads((recording.folder.path / "report.json").read_text())
    assert written == document
    assert {name: host["probes"]["pcie"] for name, host in written["hosts"].items()} == {
        name: without_order(facts["gpu_pcie"]) for name, facts in hosts.items()
    }
