"""A disk that fills up under a run, and a saved run that was altered."""

import contextlib
import gzip
import json
import resource

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.paths import TESTS

SAVED = TESTS / "saved_runs"
H100 = SAVED / "1.1.0/h100/results.jsonl"


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def record_in(folder, **variables):
    given = Variables({"gpu_report_dir": str(folder), **variables}, lambda value: value)
    return Recording(given, lambda _warning: None, check_mode=False)


def test_a_disk_that_is_full_for_a_moment_loses_nothing(tmp_path):
    recording, hosts = record_in(tmp_path), load_run(str(SAVED / "format-1")).hosts
    first, *others = hosts.values()
    with room_for(1000):
        recording.add(first.events())
    assert load_run(str(recording.folder.path)).hosts == {}
    for host in others:
        recording.add(host.events())
    recording.finish(partial=False)
    assert recording.failure is None
    saved = load_run(str(tmp_path))
    assert (saved.hosts, list(saved.hosts), saved.partial) == (recording.run.hosts, list(hosts), False)


def test_results_that_stay_unsaved_are_a_failure_and_latest_stays(tmp_path):
    recording = record_in(tmp_path)
    with room_for(1000):
        recording.add(load_run(str(SAVED / "format-1")).hosts["narrow"].events())
        summary, failure = recording.finish(partial=False)[1], recording.failure
    assert ("report.html" in summary, "retest.txt" in summary) == (False, True)
    assert ("File too large" in failure, "the end of results.jsonl" in failure) == (True, True)
    assert not (tmp_path / "latest").exists()


def test_a_run_that_is_refused_at_its_start_leaves_no_folder(tmp_path):
    with room_for(10), pytest.raises(BadInput, match="cannot be written"):
        record_in(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("probe", "path"),
    [
        ("pcie", ["gpus", 0, "h2d_gbs"]),
        ("health", ["gpus", 0, "temperature_c"]),
        ("health", ["node", "gpu_count"]),
        ("memtest", ["duration_s"]),
        ("pcie", ["thresholds", "min_h2d_gbs"]),
    ],
)
def test_a_number_that_has_become_text_is_named(tmp_path, probe, path):
    events = list(map(json.loads, H100.read_text().splitlines()))
    part = next(event["record"] for event in events if event.get("record", {}).get("probe") == probe)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = "57"
    (tmp_path / "results.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    with pytest.raises(BadInput, match=rf"line \d+, about .*: (.*got `str` - at .*{path[-1]}`|{path[-1]} is the text)"):
        load_run(str(tmp_path))


@pytest.mark.parametrize("path", sorted(SAVED.rglob("results.jsonl*")), ids=lambda path: path.parent.name)
def test_no_released_run_is_taken_for_damaged(tmp_path, path):
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    (tmp_path / "results.jsonl").write_bytes(text)
    assert load_run(str(tmp_path)).hosts
