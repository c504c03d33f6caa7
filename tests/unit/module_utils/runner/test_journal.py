"""The node's journal loses no finding, invents none, and stays small."""

import contextlib
import errno
import itertools
import json
import os
import pwd
import resource
import shutil
import stat
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.event_order import is_after
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner import journal, journal_entries
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal import (
    journal_moment,
    read_entries,
    read_excerpt,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal_entries import (
    MOST_FAILURES,
    MOST_PASSES,
    JournaledRun,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.observations import journal_observations
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Host
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.apply import apply
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._state.state import State
from tests.support.node import NODE_PYTHON, Node
from tests.support.paths import TESTS

SAMPLE = TESTS / "journals/format-1"
COLLECTIONS = str(Path(journal.__file__).parents[6])
IMPORTS = """
import json, sys
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner import journal, journal_entries, runner
"""
A_LOAD = """
probe, source = PROBES["memtest"], {"validation": "other", "run": "command", "level": sys.argv[2]}
with journal_entries.JournaledRun(probe, probe.parameters({}), sys.argv[1], source) as run:
    run.note_the_start([{"pci_address": "0000:10:00.0"}], None)
    print("loading", flush=True)
    sys.stdin.read()
"""
A_PROBE = """
options = json.loads(sys.argv[1])
runner.run_probe(PROBES["memtest"], options, source={"validation": "old", "run": "module", "level": None})
print(json.dumps(journal.read_excerpt(options["host_root"])))
"""


def source(name="v", level="quick"):
    return {"validation": name, "run": "command", "level": level}


def address(place):
    return f"0000:{0x10 + place:02x}:00.0"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    options = Node(tmp_path_factory.mktemp("node")).write().options
    return run_probe(PROBES["health"], options) | run_probe(PROBES["memtest"], options)


class Writer:
    """Writes copies of real records to a journal, as if the probe had run on any chosen GPUs."""

    def __init__(self, root, measured):
        self.root, self._measured = str(root), measured

    @property
    def folder(self):
        (lock,) = Path(self.root).rglob(".lock")
        return lock.parent

    def record(self, probe="memtest", gpus=(0,), bad=(), card="GPU", **parameters):
        real, fault = self._measured[f"gpu_{probe}"], {"memtest": {"bit_errors": 1, "word_errors": 1}}
        fault["health"] = {"inforom_valid": False}
        entries = [real["gpus"][0] | {"index": n, "uuid": f"{card}-{n}", "pci_address": address(n)} for n in gpus]
        entries = [entry | fault[probe] if entry["index"] in bad else entry for entry in entries]
        record = {**real, "gpus": entries, "parameters": real["parameters"] | parameters}
        return judge_record(PROBES[probe], record, {}, {})

    @contextlib.contextmanager
    def running(self, record, name="v", level="quick"):
        probe = PROBES[record["probe"]]
        with JournaledRun(probe, record["parameters"], self.root, source(name, level)) as run:
            if probe.loads:
                run.note_the_start(record["gpus"], self._measured["gpu_info"])
            yield run

    def add(self, name, probe="memtest", level="quick", record=None, **how):
        record = record or self.record(probe, **how)
        with self.running(record, name, level) as run:
            return run.finish(record, self._measured["gpu_info"])

    def kept(self):
        return [entry["validation"] for entry in read_entries(self.root)]

    def failures(self):
        return [entry["validation"] for entry in read_excerpt(self.root)["entries"] if entry["failed"]]

    def files(self):
        return sorted(self.folder.glob("*.json"), key=lambda path: int(path.name.partition(".")[0]))


@pytest.fixture
def writer(measured):
    # pytest's tmp_path will not do, because other users cannot enter it.
    with tempfile.TemporaryDirectory(prefix="journal-") as root:
        os.chmod(root, 0o755)
        yield Writer(root, measured)


@pytest.fixture
def nobody(need):
    need(os.geteuid() == 0, "root, to become nobody")
    return pwd.getpwnam("nobody")


@contextlib.contextmanager
def acting_as(user):
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)


def home_for(user, writer):
    home = Path(writer.root, user.pw_dir.lstrip("/"))
    home.mkdir(parents=True)
    os.chown(home, user.pw_uid, user.pw_gid)
    return home


@contextlib.contextmanager
def another_process_loading(writer, level="quick"):
    """Start a process that holds a load's start marker, and kill it when the block ends."""
    command, pipe = [NODE_PYTHON, "-c", IMPORTS + A_LOAD, writer.root, level], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | {"PYTHONPATH": COLLECTIONS}) as process:
        try:
            assert process.stdout.readline() == b"loading\n"
            yield
        finally:
            process.kill()


def die_in_a_load(writer, name, level="quick", **how):
    """Leave an unlocked start marker, as a killed process does, without starting a process."""
    with writer.running(writer.record(**how), name, level):
        start = writer.files()[-1]
        content = start.read_bytes()
    start.write_bytes(content)
    start.chmod(0o644)


def reboot(monkeypatch):
    for module in (journal, journal_entries):
        monkeypatch.setattr(module, "boot_id", lambda: "the next boot")


def test_a_start_is_there_while_the_load_runs_and_gone_after_it(writer):
    with writer.running(record := writer.record(gpus=(0, 1))) as run:
        (start,) = writer.files()
        load = json.loads(start.read_text())["load"]
        assert (load["probe"], load["gpus"]) == ("memtest", [address(0), address(1)])
        finished = run.finish(record, None)
    (entry,) = read_entries(writer.root)
    assert (entry["record"], entry["load"]) == (finished, None)
    assert finished["order"]["id"] == load["order"]["id"]


def test_a_cancelled_load_leaves_nothing(writer):
    with pytest.raises(KeyboardInterrupt), writer.running(writer.record()):
        raise KeyboardInterrupt
    assert writer.files() == []


def test_the_number_of_a_cancelled_load_is_not_given_out_again(writer):
    writer.add("first")
    with writer.running(writer.record()):
        meanwhile = journal_moment(writer.root)
    assert is_after(meanwhile, writer.add("later", "health", bad=[0])["order"]["ended"]) is False


def test_a_load_is_told_once_its_process_is_killed_and_not_before(writer):
    with another_process_loading(writer):
        writer.add("beside it")
        assert read_excerpt(writer.root) == {"entries": [], "finished": {"beside it": ["memtest"]}}
    excerpt = read_excerpt(writer.root)
    assert [entry["load"]["gpus"] for entry in excerpt["entries"]] == [[address(0)]]
    assert list(excerpt["finished"]) == ["beside it"]


def test_a_killed_prolog_counts_only_after_a_reboot(writer, monkeypatch):
    with another_process_loading(writer, "prolog"):
        pass
    assert writer.failures() == []
    reboot(monkeypatch)
    writer.add("patrol", "health")
    assert writer.failures() == ["other"]


@pytest.mark.parametrize("probe", ["health", "memtest"])
def test_a_killed_prolog_is_forgotten_once_the_node_has_lived_on(writer, monkeypatch, probe):
    die_in_a_load(writer, "cancelled job", "prolog")
    writer.add("next job", probe, gpus=[1])
    reboot(monkeypatch)
    assert read_excerpt(writer.root)["entries"] == []


def test_a_death_is_kept_until_that_load_finishes_on_those_gpus(writer):
    die_in_a_load(writer, "died", gpus=(0, 1), iterations=3)
    writer.add("lighter", gpus=(0, 1), iterations=2)
    writer.add("one GPU", gpus=[0], iterations=3)
    assert writer.failures() == ["died"]
    writer.add("again", gpus=(0, 1), iterations=3)
    assert writer.failures() == []


def test_the_latest_result_of_each_probe_is_kept_and_a_sound_node_tells_nothing(writer):
    for number, probe in itertools.product(range(3), ("health", "memtest")):
        writer.add(f"{probe} {number}", probe)
    assert writer.kept() == ["health 2", "memtest 2"]
    assert read_excerpt(writer.root)["entries"] == []


@pytest.mark.parametrize(
    "retest",
    [{"iterations": 2}, {"gpus": [0]}, {"gpus": [2, 3]}, {"card": "other"}, {"probe": "health"}],
    ids=["lighter", "fewer GPUs", "other GPUs", "other cards", "other probe"],
)
def test_a_failure_is_kept_until_a_test_as_hard_has_looked_at_the_same_parts(writer, retest):
    hard = {"gpus": (0, 1), "iterations": 3}
    writer.add("failed", bad=[1], **hard)
    writer.add("not enough", **hard | retest)
    assert writer.failures() == ["failed"]
    writer.add("as hard", **hard)
    writer.add("light", iterations=2)
    # The excerpt still has the passing entry, because some controller may have the fault open.
    assert [entry["validation"] for entry in read_excerpt(writer.root)["entries"]][-2:] == ["as hard", "light"]
    assert writer.failures() == []


@pytest.mark.parametrize(
    "entry",
    [{"shared": True}, {"tested": False, "skipped": "MIG is on"}, {"problem": {"check": "gpu.busy", "message": ""}}],
)
def test_a_retest_that_did_not_test_the_gpu_leaves_its_failure(writer, entry):
    writer.add("failed", bad=[0])
    record = writer.record()
    record["gpus"][0] |= entry
    writer.add("retest", record=judge_record(PROBES["memtest"], record, {}, {}))
    assert writer.failures() == ["failed"]


@pytest.mark.parametrize("probe", ["health", "memtest"])
def test_a_failure_that_is_found_again_is_kept_once(writer, probe):
    for name in "abc":
        writer.add(name, probe, bad=[0])
    assert writer.kept() == writer.failures() == ["c"]


def test_many_prologs_on_different_gpus_neither_fill_it_nor_push_a_failure_out(writer):
    writer.add("failed", gpus=range(8), bad=[5], iterations=3)
    for gpus in itertools.combinations(range(8), 2):
        writer.add("prolog", level="prolog", gpus=gpus, iterations=2)
    assert writer.failures() == ["failed"]
    assert len(writer.files()) <= 1 + MOST_PASSES + 1


def test_many_different_failures_do_not_fill_it(writer):
    for place in range(2 * MOST_FAILURES):
        writer.add(str(place), gpus=[place], bad=[place])
    assert writer.failures() == [*map(str, range(MOST_FAILURES)), str(2 * MOST_FAILURES - 1)]


def test_one_gpus_many_failures_do_not_push_anothers_out(writer):
    jobs = list(itertools.combinations(range(1, 8), 2))
    for number, others in enumerate(jobs):
        writer.add("first GPU", level="prolog", gpus=(0, *others), bad=[0])
        if number == MOST_FAILURES + 2:
            writer.add("last GPU", level="prolog", gpus=[8], bad=[8])
    assert set(writer.failures()) == {"first GPU", "last GPU"}
    assert len(writer.files()) <= MOST_FAILURES + 1


@pytest.mark.parametrize("level", ["quick", "prolog"])
def test_loads_that_never_end_do_not_fill_it(writer, level):
    for _ in range(2 * MOST_FAILURES):
        die_in_a_load(writer, "died", level)
    assert 0 < len(writer.files()) <= MOST_FAILURES + 1


def test_reading_changes_nothing(writer):
    def on_disk():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path(writer.root).rglob("*")}

    assert (read_excerpt(writer.root), journal_moment(writer.root), on_disk()) == (
        {"entries": [], "finished": {}},
        {},
        {},
    )
    writer.add("failed", bad=[0])
    die_in_a_load(writer, "died", gpus=[1])
    die_in_a_load(writer, "cancelled job", "prolog")
    before, excerpt = on_disk(), read_excerpt(writer.root)
    assert [entry["validation"] for entry in excerpt["entries"]] == ["failed", "died"]
    assert (read_excerpt(writer.root), on_disk()) == (excerpt, before)


@pytest.mark.parametrize(
    ("probe", "options", "check_mode", "entries"),
    [
        ("memtest", {}, False, 1),
        ("memtest", {"inject": [{"offset": 4096, "bit": 3}]}, False, 0),
        ("memtest", {}, True, 0),
        ("health", {}, True, 0),
    ],
)
def test_drills_and_check_mode_write_none(node, probe, options, check_mode, entries):
    facts = run_probe(PROBES[probe], node.write().options | options, check_mode, source())
    assert (facts[f"gpu_{probe}"]["status"] == "fail") == bool(options)
    assert (len(read_entries(str(node.root))), any(node.root.rglob(".lock"))) == (entries, bool(entries))


@pytest.mark.parametrize("mode", [0o500, 0o000])
def test_a_folder_that_cannot_be_written_costs_no_result_and_vouches_for_no_load(writer, nobody, mode):
    home_for(nobody, writer)
    with acting_as(nobody):
        writer.add("before")
        writer.folder.chmod(mode)
        assert writer.add("after", bad=[0])["status"] == "fail"
        assert writer.failures() == []


def test_a_full_disk_costs_no_result_and_no_earlier_entry(writer):
    writer.add("failed", bad=[0])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        record = writer.add("no room")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (record["status"], "order" in record, writer.kept()) == ("pass", True, ["failed"])
    writer.add("room again")
    assert writer.kept() == ["room again"]


def test_a_file_system_that_cannot_sync_a_folder_leaves_no_start_behind(writer, monkeypatch):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_only_files)
    writer.add("passed")
    assert (writer.kept(), writer.failures()) == (["passed"], [])


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"format": 1, "rec', b"\xff\0", b"[]", {"record": 5}, {"record": {}}, {"record": None}, {"load": {"a": 1}}],
    ids=str,
)
def test_a_damaged_entry_costs_only_itself(writer, damage):
    writer.add("damaged", gpus=[0], bad=[0])
    writer.add("whole", gpus=[1], bad=[1])
    path = writer.files()[0]
    path.write_bytes(
        damage if isinstance(damage, bytes) else json.dumps(json.loads(path.read_text()) | damage).encode()
    )
    (writer.folder / "notes.txt").write_text("a person's")
    writer.add("next", gpus=[2])
    assert writer.kept() == ["whole", "next"]


def test_an_entry_of_a_later_format_is_left_alone(writer):
    writer.add("later", bad=[0])
    (path,) = writer.files()
    path.write_text(text := json.dumps(json.loads(path.read_text()) | {"format": journal.FORMAT + 1}))
    writer.add("now")
    assert (writer.kept(), path.read_text()) == (["now"], text)


@pytest.mark.parametrize("what", ["folder", "file"])
@pytest.mark.parametrize("flaw", ["group may write", "all may write", "another user's"])
def test_what_another_user_could_have_written_is_not_believed(request, writer, what, flaw):
    writer.add("failed", bad=[0])
    (file,) = writer.files()
    path = writer.folder if what == "folder" else file
    if flaw == "another user's":
        os.chown(path, request.getfixturevalue("nobody").pw_uid, -1)
    else:
        path.chmod(path.stat().st_mode | (stat.S_IWGRP if flaw == "group may write" else stat.S_IWOTH))
    assert writer.kept() == []
    assert writer.add("next")["status"] == "pass"
    if what == "folder":
        assert writer.files() == [file]
    else:
        assert writer.kept() == ["next"]


def test_a_plain_user_reads_roots_loads_but_not_its_passive_probes(writer, nobody):
    umask = os.umask(0o077)
    try:
        writer.add("load", bad=[0])
        writer.add("passive", "health", bad=[0])
    finally:
        os.umask(umask)
    assert (writer.folder, writer.failures()) == (
        Path(writer.root, "var/lib/fleetcheck-gpu/journal"),
        ["load", "passive"],
    )
    with acting_as(nobody):
        assert writer.failures() == ["load"]


def test_a_plain_users_journal_lies_in_its_state_folder_and_is_its_own(writer, nobody):
    state = home_for(nobody, writer) / ".local/state"
    with acting_as(nobody):
        writer.add("mine", bad=[0])
        assert writer.failures() == ["mine"]
    assert writer.folder == state / "fleetcheck-gpu" / f"journal-{os.uname().nodename}"
    assert (stat.S_IMODE(state.stat().st_mode), writer.failures()) == (0o700, [])


def test_writers_side_by_side_lose_nothing(writer):
    def prologs(place):
        return [writer.add(f"{place} {n}", level="prolog", gpus=[place], bad=[place])["order"] for n in range(4)]

    with ThreadPoolExecutor(8) as pool:  # Each thread opens the lock file itself, as a process would.
        orders = [order for own in pool.map(prologs, range(8)) for order in own]
    assert sorted(writer.kept()) == sorted(writer.failures()) == [f"{place} 3" for place in range(8)]
    (counter,) = journal_moment(writer.root)
    assert len({order["ended"][counter] for order in orders}) == 32


def test_a_failure_that_is_found_again_during_a_reading_is_still_told(writer, monkeypatch):
    writer.add("first", bad=[0])
    read = journal._read_entry

    def read_after_a_writer(path):
        monkeypatch.setattr(journal, "_read_entry", read)
        writer.add("again", bad=[0])
        return read(path)

    monkeypatch.setattr(journal, "_read_entry", read_after_a_writer)
    assert writer.failures() == ["again"]


def test_it_works_on_the_oldest_python(node, need):
    python = os.environ.get("FLEETCHECK_OLDEST_PYTHON")
    need(python, "FLEETCHECK_OLDEST_PYTHON")
    node.gpu.stuck_at_zero = [(4096, 3)]
    command = [python, "-c", IMPORTS + A_PROBE, json.dumps(node.write().options)]
    excerpt = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": COLLECTIONS}))
    assert [entry["record"]["status"] for entry in excerpt["entries"]] == ["fail"]
    assert excerpt == read_excerpt(str(node.root))


def test_a_failure_that_is_found_again_keeps_its_first_date(writer, monkeypatch):
    for day, bad in (("01", [0]), ("02", [0, 1]), ("03", [0, 1])):
        monkeypatch.setattr(journal_entries, "utc_now", lambda day=day: f"2026-03-{day}T00:00:00Z")
        writer.add(day, gpus=(0, 1), bad=bad)
    state = State()
    for observation in journal_observations(state, Host("node", journal=[read_excerpt(writer.root)])):
        apply(state, observation)
    faults = [fault for own in state.faults.values() for fault in own]
    assert writer.kept() == ["03"]
    assert {(fault["finding"]["gpu"], fault["first"]["at"][8:10], fault["at"][8:10]) for fault in faults} == {
        (address(0), "01", "03"),
        (address(1), "02", "03"),
    }


def test_the_controller_reads_the_first_format(writer):
    writer.add("only to make the folder")
    writer.files()[0].unlink()
    for path in SAMPLE.glob("*.json"):
        Path(shutil.copy(path, writer.folder)).chmod(0o644)
    state = State()
    for observation in journal_observations(state, Host("node", journal=[read_excerpt(writer.root)])):
        apply(state, observation)
    faults = [fault for own in state.faults.values() for fault in own if not fault["ending"]]
    assert {(fault["probe"], fault["finding"]["check"]) for fault in faults} == {
        ("memtest", "memtest.errors"),
        ("stress", "run.incomplete"),
    }
    assert len(writer.kept()) == 4
