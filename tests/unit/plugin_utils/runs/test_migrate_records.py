"""Records of release 1.1.0 get today's keys when loaded. A value that they never read does not count as a pass."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import GpuInfo
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.log_events import KernelLog, XidEvent
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.migrate_records import migrate_record
from tests.released.reports import unpacked
from tests.support.paths import TESTS

H100 = TESTS / "saved_runs/1.1.0/h100"


def as_saved(probe):
    events = map(json.loads, (H100 / "results.jsonl").read_text().splitlines())
    return next(event["record"] for event in events if event.get("record", {}).get("probe") == probe)


@pytest.mark.parametrize("name", ["format-1", "1.1.0/faults", "1.1.0/h100"])
def test_an_old_run_has_todays_keys(tmp_path, name):
    hosts = load_run(unpacked(name, tmp_path)).hosts.values()
    records = [record for host in hosts for record in host.records.values()]
    assert records
    for gpu in (gpu for host in hosts if host.info for gpu in host.info["gpus"]):
        assert gpu.keys() == GpuInfo.__annotations__.keys()
    for record in records:
        probe = PROBES[record["probe"]]
        assert record["parameters"].keys() == probe.parameters({}).keys()
        assert all(gpu.keys() >= set(probe.judging.scopes[0].measurements) for gpu in record["gpus"])
        if log := record["node"]["kernel_log"]:
            assert log.keys() == KernelLog.__annotations__.keys()
            for event in log["events"] or ():
                assert (event.keys(), event["before_reload"]) == (XidEvent.__required_keys__, False)


def test_an_old_memory_test_does_not_stand_in_for_a_hot_one():
    migrate_record(record := as_saved("memtest"))
    old = record["parameters"]
    assert PROBES["memtest"].retest.covers(old | {"hot": True}, old)
    assert not PROBES["memtest"].retest.covers(old, old | {"hot": True})


def test_a_part_number_comes_from_gpu_info_and_without_it_does_not_pass():
    def status(record):
        return judge_record(PROBES["health"], record, {"expected_part_number": "692-2G520"}, {})["status"]

    (host,) = load_run(str(H100)).hosts.values()
    migrate_record(alone := as_saved("health"))
    assert (status(host.records["health"]), status(alone)) == ("pass", "fail")


def test_a_problem_that_was_cut_out_is_not_taken_for_none():
    record = as_saved("memtest")
    del record["gpus"][0]["problem"]
    migrate_record(record)
    assert "problem" not in record["gpus"][0]
