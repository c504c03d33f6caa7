"""A run that this code saved is neither checked nor judged again. That must never change a result."""

import copy
import hashlib
import itertools
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._judging.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.judge import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.rejudge import rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.listener import Listener
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs import seal
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.texts import Texts, is_as_saved
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.reports import HOSTILE
from tests.support.simulated import host_events

# It looks like the start of a record in a line.
TRICKY = f',"record":{{}},"info":{HOSTILE}'


@pytest.fixture(scope="module")
def hosts(report_facts):
    return dict(zip(("sound", TRICKY), report_facts))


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


def test_the_rules_would_give_a_sealed_record_back_as_it_is(results):
    assert seal.check(results) == (hashlib.sha256(results.read_bytes()).hexdigest(), True)
    records = [record for host in load_run(str(results)).hosts.values() for record in host.records.values()]
    assert [judge_record(PROBES[each["probe"]], each, {}, {}) for each in records] == records


def test_a_new_threshold_reaches_a_sealed_run(results):
    assert (status_when_judged_again(results), status_when_judged_again(results, min_h2d_gbs=90)) == ("pass", "fail")


@pytest.mark.parametrize("by_model", [False, True])
@pytest.mark.parametrize("thresholds", [{"min_h2d_gbs": 90}, {"outlier_percent": 1}, {"expected_gpu_count": 3}])
def test_a_record_that_a_threshold_does_not_bear_on_reads_as_if_judged_again(results, thresholds, by_model):
    sealed = load_run(str(results)).hosts["sound"]
    unsealed = copy.deepcopy(sealed)
    for host, given in itertools.product((sealed, unsealed), ({"drift_min_nodes": 3}, thresholds)):
        general, own = ({}, {"H100": given}) if by_model else (given, {})
        rejudge(host, {"thresholds": general, "model_thresholds": own, "waivers": []})
    with Texts() as texts:
        assert [json.loads(texts.of(each)) for each in sealed.records.values()] == list(unsealed.records.values())
    assert sealed.records == unsealed.records
    assert is_as_saved(sealed.records["stress"]) == ("expected_gpu_count" not in thresholds)


def test_an_edited_run_is_judged_again(results):
    set_copy_rate(results, 1.0)
    assert status_when_judged_again(results) == "fail"


def test_an_edited_run_is_checked(results):
    set_copy_rate(results, "1.0")
    with pytest.raises(BadInput, match="h2d_gbs is the text"):
        load_run(str(results))


def test_other_rules_do_not_know_the_seal(results, monkeypatch):
    monkeypatch.setattr(seal, "rules_digest", lambda: b"a later release")
    assert not seal.check(results).is_sealed


def test_a_record_from_someones_own_task_leaves_the_run_unsealed(recording, hosts):
    listener = Listener()
    listener.recording = recording
    listener.result("other", None, {"ansible_facts": hosts["sound"]}, went_wrong=False)
    recording.finish(partial=False)
    assert not seal.check(recording.folder.path / "results.jsonl").is_sealed


def test_a_copy_of_a_sealed_record_is_judged_again(results):
    host = copy.deepcopy(load_run(str(results)).hosts["sound"])
    host.records["pcie"]["gpus"][0]["h2d_gbs"] = 1.0
    rejudge(host, {"thresholds": {}, "model_thresholds": {}, "waivers": []})
    assert host.records["pcie"]["status"] == "fail"


@pytest.mark.parametrize(
    "mishap", [lambda _path: None, lambda path: path.unlink(), lambda path: set_copy_rate(path, 1)]
)
def test_the_json_holds_what_arrived_whatever_became_of_the_results(recording, hosts, mishap):
    mishap(recording.folder.path / "results.jsonl")
    document, _summary = recording.finish(partial=False)
    written = json.loads((recording.folder.path / "report.json").read_text())
    assert written == document
    assert {name: host["probes"]["pcie"] for name, host in written["hosts"].items()} == {
        name: facts["gpu_pcie"] for name, facts in hosts.items()
    }
