"""The history's file: damage, crashes, other runs, old formats and pruning."""

import gzip
import json
import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_baseline
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store import database, intake
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.settings import read_history_settings
from tests.support.changed_facts import SECOND, only, with_gpus
from tests.support.history import DAY_S, Diary, found
from tests.support.paths import TESTS

SAVED = TESTS / "saved_runs"
STANDS = [("history.standing", SECOND)]


def contents(diary):
    """Return what the state holds, without the faults' `last_found`, whose counter is renamed by a rebuild."""
    with diary.history.state() as state:
        kinds = ("hosts", "parts", "faults", "results", "records", "readings", "cohorts", "validations")
        held = json.loads(json.dumps({kind: dict(getattr(state, kind)) for kind in kinds}))
    for fault in (each for own in held["faults"].values() for each in own):
        del fault["last_found"]
    return held


def in_children(*works):
    children = [multiprocessing.get_context("fork").Process(target=work) for work in works]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_a_rebuild_gives_the_same_history(facts, diary):
    for run in ("sound", "stress", "sound", "memtest"):
        diary.run({"a": facts[run], "b": with_gpus(facts["sound"], 1, run)})
    before = contents(diary)
    diary.history.path.unlink()
    diary.history.begin()
    assert contents(diary) == before


def spoil_a_failure(path):
    with sqlite3.connect(path) as connection:
        connection.execute(
            "UPDATE state SET value = substr(value, 1, 50) || 'x' || substr(value, 52) WHERE kind = 'faults'"
        )
        connection.execute("UPDATE state SET value = CAST(value AS BLOB)")


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwritten": lambda path: path.write_bytes(b"no database" * 999),
    "zeroed": lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\0")),
    "one byte": spoil_a_failure,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_an_error_and_never_a_clean_slate(facts, diary, damage):
    diary.host(facts["stress"])
    DAMAGE[damage](diary.history.path)
    damaged = diary.history.path.read_bytes()
    with pytest.raises(BadInput, match=r"history.sqlite is damaged .*gpu_history_rebuild=true"):
        diary.history.begin()
    recording = diary.start({"n": only(facts["sound"], "health")})
    assert recording.finish(partial=False)[0]["hosts"]["n"]["status"] == "error"
    assert "is damaged" in recording.failure
    assert database.set_aside(diary.history.path, "now").read_bytes() == damaged
    assert found(diary.host(only(facts["sound"], "health"))) == STANDS


def test_a_later_format_is_refused(facts, diary):
    diary.host(facts["sound"])
    with database.open_database(diary.history.path) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="has format 99"):
        diary.history.begin()


def test_what_a_killed_run_had_found_stands(facts, diary):
    killed = diary.start({"n": facts["stress"]})
    with (killed.folder.path / "results.jsonl").open("a") as results:
        results.write('{"event": "rec')
    assert found(diary.host(only(facts["sound"], "health"))) == STANDS
    assert found(diary.host(facts["sound"])) == []


def test_a_kill_in_the_middle_of_writing_loses_nothing(facts, diary):
    def die_before_the_commit():
        save = intake.save_state
        intake.save_state = lambda connection, state: (
            connection.execute("PRAGMA cache_size = 1"),
            save(connection, state),
            os.kill(os.getpid(), 9),
        )
        diary.host(facts["stress"])

    diary.host(facts["sound"])
    assert in_children(die_before_the_commit) == [-9]
    host = diary.host(only(facts["sound"], "health"), after_s=DAY_S)
    assert (found(host), host["history"]["runs"]) == (STANDS, 2)


def test_a_full_disk_fails_the_run_and_loses_nothing(facts, diary):
    def with_no_room():
        take = intake.Intake.add_run

        def cramped(*arguments):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
            take(*arguments)

        intake.Intake.add_run = cramped
        recording = diary.start({"n": facts["stress"]})
        recording.finish(partial=False)
        os._exit(
            0 if "cannot be used" in recording.failure and "a later one will take it in" in recording.failure else 1
        )

    diary.host(facts["sound"])
    assert in_children(with_no_room) == [0]
    assert found(diary.host(only(facts["sound"], "health"), after_s=DAY_S)) == STANDS


@pytest.mark.slow
def test_runs_at_once_lose_nothing(facts, diary):
    def three_runs(name):
        return lambda: [diary.host(with_gpus(facts["stress"], f"{name}1", f"{name}2"), name) for _ in range(3)]

    assert in_children(*map(three_runs, "abcd")) == [0] * 4
    assert {name: host["status"] for name, host in diary.as_it_stands().items()} == dict.fromkeys("abcd", "fail")
    assert len(contents(diary)["validations"]) == 12


def test_it_needs_no_shared_memory_which_nfs_lacks(facts, diary):
    diary.host(facts["sound"])
    with database.open_database(diary.history.path) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


@pytest.mark.parametrize(("later", "stands"), [("health", STANDS), ("stress", [])])
def test_an_old_run_that_turns_up_late_takes_its_place_in_time(facts, diary, tmp_path, later, stands):
    elsewhere = Diary(tmp_path / "elsewhere", days_ago=80)
    elsewhere.host(facts["stress"])
    diary.host(only(facts["sound"], later))
    shutil.copytree(elsewhere.folder / "latest", diary.folder / "copied in")
    assert found(diary.host(only(facts["sound"], "health"))) == stands


def test_a_damaged_run_gives_what_can_be_read(facts, diary):
    results = diary.start({"n": facts["stress"]}).folder.path / "results.jsonl"
    results.write_text(results.read_text().replace('"probe":"pcie"', "?"))
    assert found(diary.host(only(facts["sound"], "health"))) == STANDS
    assert "is not JSON. The history takes the rest" in diary.warnings[0]


def test_a_run_that_cannot_be_taken_in_is_named_and_blocks_no_other(facts, diary):
    recording = diary.start({"other": with_gpus(facts["sound"], 1, 2)}, at="yesterday")
    recording.add([{"event": "end", "end": {"partial": False}}])
    assert diary.host(facts["sound"])["status"] == "pass"
    assert f"The history lacks {recording.folder.path}" in diary.warnings[0]


def test_it_takes_in_the_runs_of_every_release(diary):
    for run in (SAVED / "format-1", *(SAVED / "1.1.0").iterdir()):
        shutil.copytree(run, folder := diary.folder / run.name)
        for packed in folder.glob("*.gz"):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    verdicts = diary.as_it_stands()
    assert (verdicts["products"]["status"], diary.warnings) == ("fail", [])
    assert any("products, stress." in line for line in diary.history.describe([]))


@pytest.mark.parametrize("sample", sorted(SAVED.parent.glob("histories/format-?")), ids=lambda path: path.name)
def test_every_released_format_opens_whole(sample, facts, diary):
    diary.folder.mkdir()
    diary.history.path.write_bytes(gzip.decompress((sample / "history.sqlite.gz").read_bytes()))
    expected = json.loads((sample / "expected.json").read_text())
    assert {name: diary.history.describe([name]) for name in expected} == expected
    diary.clock += 36500 * DAY_S
    later = only(with_gpus(facts["sound"], 1, 3), "health", "pcie")
    later["gpu_pcie"]["gpus"][0]["h2d_gbs"] = 40.0
    assert found(diary.host(later, "a", thresholds={"repeat_days": 0})) == [
        ("fleet.regression", "0000:3b:00.0"),
        *STANDS,
    ]


def test_pruning_spares_evidence_latest_runs_and_what_is_not_ours(facts, diary):
    a, b = facts["stress"], with_gpus(facts["memtest"], 1, 2)
    evidence = diary.run({"a": a, "b": b})["run"]["id"]
    latest_of_c = diary.run({"c": with_gpus(facts["sound"], 3, 4)})["run"]["id"]
    diary.host(with_gpus(facts["sound"], 1, 2), "b")
    annotated = diary.run({"a": only(a, "health")})["run"]["id"]
    (diary.folder / annotated / "notes.txt").write_text("mine")
    (diary.folder / "20200101T000000Z").mkdir()
    shutil.copytree(diary.folder / annotated, diary.folder / "kept by hand")
    diary.variables["gpu_report_keep"] = 1
    healthy = {"a": only(a, "health"), "b": only(b, "health")}
    last = [diary.run(healthy)["run"]["id"] for _ in range(2)][-1]
    assert diary.folders() == sorted(["20200101T000000Z", evidence, latest_of_c, annotated, last, "kept by hand"])
    assert "Host b: 4 runs" in diary.history.describe(["b"])
    diary.history.path.unlink()
    assert {name: host["status"] for name, host in diary.run(healthy)["hosts"].items()} == {"a": "fail", "b": "pass"}


def test_a_rebuild_after_pruning_does_not_bring_back_what_a_killed_run_found(facts, diary):
    diary.clock += 59 * DAY_S
    diary.variables["gpu_report_keep"] = 1
    diary.start({"n": facts["stress"]})
    diary.host(facts["sound"])
    diary.host(only(facts["sound"], "health"))
    diary.history.path.unlink()
    assert (len(diary.folders()), diary.as_it_stands()["n"]["status"]) == (2, "pass")


def test_pruning_spares_the_baseline(facts, diary):
    first = diary.run({"n": facts["sound"]})["run"]["id"]
    diary.variables["gpu_report_keep"] = 1
    recording = diary.start({"n": facts["sound"]})
    recording.add([{"event": "baseline", "baseline": load_baseline([str(diary.folder / first)])}])
    recording.finish(partial=False)
    assert first in diary.folders()


@pytest.mark.parametrize("rebuilt_by", [0, 1])
def test_a_shared_history_is_rebuilt_from_all_its_folders(facts, diary, tmp_path, rebuilt_by):
    other = Diary(tmp_path / "other", gpu_history=str(diary.history.path))
    diary.host(with_gpus(facts["stress"], 1, 2), "a")
    other.host(with_gpus(facts["stress"], 3, 4), "b")
    diary.history.path.unlink()
    verdicts = (diary, other)[rebuilt_by].as_it_stands()
    assert {name: host["status"] for name, host in verdicts.items()} == {"a": "fail", "b": "fail"}


def test_pruning_by_age(facts, diary):
    diary.variables["gpu_report_keep"] = "30 days"
    runs = [diary.run({"n": only(facts["sound"], "health")}, after_s=days * DAY_S)["run"]["id"] for days in (0, 40, 10)]
    assert diary.folders() == sorted(runs[1:])


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"gpu_report_keep": 0}, "a number of runs from 1"),
        ({"gpu_report_keep": "6m"}, "a time such as 90d"),
        ({"gpu_report_keep": True}, "gpu_report_keep is True"),
        ({"gpu_report_keep": 5, "gpu_history": "off"}, "needs the history"),
        ({"gpu_history": ["a"]}, "give the path of a file, or false"),
    ],
)
def test_bad_settings_are_refused(variables, complaint):
    with pytest.raises(BadInput, match=complaint):
        read_history_settings(Variables(variables, lambda value: value))
