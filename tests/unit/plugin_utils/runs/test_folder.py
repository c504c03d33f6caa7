"""Writing a run's folder, and reading saved runs back."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.document import make_document
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.files import write_files
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import RunFolder, load_run
from tests.released.compare import changed
from tests.support.paths import TESTS
from tests.support.reports import unreachable

SAVED = TESTS / "saved_runs"
FORMAT_1 = (SAVED / "format-1/results.jsonl").read_text()
VERDICTS = {"good": "pass", "narrow": "fail", "waived": "pass", "mig": "warn", "down": "error"}


def saved(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "results.jsonl").write_text(text)
    return str(folder)


def verdicts(run):
    return {name: host["status"] for name, host in make_document(run)["hosts"].items()}


@pytest.mark.parametrize("folder", sorted(SAVED.glob("format-*")), ids=lambda folder: folder.name)
def test_a_run_of_every_format_opens_whole_and_can_be_judged_again(folder, tmp_path):
    run = load_run(str(folder))
    records = [
        event for event in map(json.loads, (folder / "results.jsonl").read_text().splitlines()) if "record" in event
    ]
    for event in records:  # Loading may add keys to a record, but must change nothing else.
        loaded = run.hosts[event["host"]].records.values()
        assert any(not list(changed(event["record"], record)) for record in loaded)
    assert (verdicts(run), run.partial) == (VERDICTS, False)
    for host in run.hosts.values():
        rejudge(host, {"thresholds": {}, "model_thresholds": {}, "waivers": []})
    assert verdicts(run) == VERDICTS
    assert write_files(tmp_path, Report(run), []) == []


def test_a_run_torn_anywhere_is_partial_and_passes_nobody_early(tmp_path):
    for length in range(FORMAT_1.index("\n") + 1, len(FORMAT_1) - 2, 1499):
        run = load_run(saved(tmp_path, FORMAT_1[:length]))
        assert run.partial
        assert all(len(run.hosts[name].records) == 5 for name, status in verdicts(run).items() if status == "pass")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a saved run"),
        ('{"schema": 1}\n', "not a saved run"),
        (FORMAT_1.replace('"schema":1', '"schema":99', 1), "Upgrade"),
        (FORMAT_1.replace("\n", "\nrubbish\n", 1), "Line 2"),
        (FORMAT_1.replace("\n", '\n{"event": "record"}\n', 1), "damaged"),
    ],
    ids=["empty", "other", "newer", "rubbish", "incomplete"],
)
def test_what_is_no_saved_run_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        load_run(saved(tmp_path, text))


def test_in_a_merge_the_later_run_speaks_for_a_host_whatever_the_order_given(tmp_path):
    header = {"schema": 1, "id": "later", "started_at": "2026-12-31T00:00:00Z", "check_mode": False, "label": None}
    lines = [{"event": "run", "run": header}, unreachable("good")]
    later = saved(tmp_path, "".join(json.dumps(line) + "\n" for line in lines))
    assert verdicts(load_merged([later, str(SAVED / "format-1")])) == VERDICTS | {"good": "error"}


def test_two_runs_never_share_a_folder(tmp_path):
    folders = [RunFolder(str(tmp_path)) for _ in range(3)]
    folders[1].make_latest()
    assert len({folder.path for folder in folders}) == 3
    assert (tmp_path / "latest").resolve() == folders[1].path


def test_judging_an_old_run_again_does_not_make_its_data_new(tmp_path):
    def run(name, day, events):
        header = {
            "schema": 1,
            "id": name,
            "started_at": f"2026-12-3{day - 1}T00:00:00Z",
            "check_mode": False,
            "label": None,
        }
        return saved(tmp_path / name, "".join(json.dumps(e) + "\n" for e in ({"event": "run", "run": header}, *events)))

    newer = run("newer", 1, [unreachable("good")])
    again = run("again", 2, load_merged([str(SAVED / "format-1")]).hosts["good"].events())
    assert verdicts(load_merged([newer, again])) == {"good": "error"}
