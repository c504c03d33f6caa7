"""The node's journal: what the probes found on this node, kept for whichever controller or command comes next.

The journal is a folder with one file for each entry, named <number>.<journal id>.<probe>.json. An entry is either a
probe's record, or a start marker for a load test. The process that runs the load keeps the marker locked, and removes
it at the end. So an unlocked marker shows that the node or the process died during the load.

The modules that collect a job's results import this file. To keep them small, it must not import the probes.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypedDict, cast

from .._core.event_order import JOURNAL, Moment, RunOrder, boot_id
from .._core.finding import Finding
from .._core.info import Info
from .._core.node_state import ROOTS_STATE, make_folders, state_root, sync_folder, users_state
from .._core.problem import UnfinishedLoad
from .._core.record import Record
from .._core.trust import first_untrusted_path
from .._core.untyped import from_json, to_json

FORMAT = 1
# These replace the run's id when fleetcheck-gpu, or a task that calls a probe's module directly, ran the probe.
BY_THE_COMMAND, BY_A_MODULE = "node-command", "module-task"
_ROOTS_FOLDER = f"{ROOTS_STATE}/journal"
_LARGEST_ENTRY_BYTES = 4 << 20
_LOCK = ".lock"  # The lock file also stores the number of the latest entry.
_MOST_LISTINGS = 10
# Two empty files whose modification times say when a load test last began, and when one last tested all GPUs. A journal
# entry cannot keep these times, because the entry of a later Slurm prolog may replace it.
LOAD_TRIED, LOAD_DONE = ".load-tried", ".load-done"


class JournalSource(TypedDict):
    """Who ran a probe."""

    validation: str  # identifies one validation of this node; all probes of that validation share it
    run: str  # the id of the controller's run, or else BY_THE_COMMAND or BY_A_MODULE
    level: str | None


class FleetComparison(TypedDict):
    """The failures that a controller found in a record by comparing it with other nodes' records."""

    findings: list[Finding]
    peers: dict[str, int]  # how many parts or nodes each comparison had


class _KeysOfAFailure(TypedDict, total=False):
    # When each failure was first found, by `check_and_subject`. The entries that found it before are deleted.
    first_found: dict[str, str]
    cleared_by: dict[str, str]  # by check: the load probe that must pass, if this entry's own probe cannot clear it
    comparison: FleetComparison  # Only a controller adds and removes such an entry.


class JournalEntry(JournalSource, _KeysOfAFailure):
    """The content of one file of the journal."""

    format: int
    at: str  # The time by the node's clock. It is only displayed, and never used to order events.
    boot: str
    info: Info | None
    record: Record | None
    load: UnfinishedLoad | None  # set in a start marker, which has no record
    failed: bool
    # The probe had failed before on this node. If it passed now, a controller may use this entry to clear the failure.
    after_a_failure: bool


class JournalExcerpt(TypedDict):
    """The part of the journal that a controller needs. `entries` is empty for a node that never failed."""

    entries: list[JournalEntry]
    finished: dict[str, list[str]]  # for each validation id, the probes that ended with a record


class ComparedEntry(TypedDict):
    entry: JournalEntry  # has the key `comparison`
    is_private: bool


class JournalUpdate(TypedDict):
    """What a controller tells a node after comparing it with other nodes."""

    add: list[ComparedEntry]
    remove: list[str]  # the ids of the records whose compared entries are no longer needed


# Builds a new entry from its position in the journal and the earlier entries: its probe's, and any that it can clear.
MakeEntry = Callable[[Moment, list[JournalEntry]], JournalEntry]
# Takes the earlier entries and the new entry. Returns the earlier entries that can be deleted.
FindOutdated = Callable[[list[JournalEntry], JournalEntry], list[JournalEntry]]


class _EntryFile(NamedTuple):
    number: int
    journal_id: str
    probe: str
    path: Path


def _own_folder(host_root: str) -> Path:
    if os.geteuid() == 0:
        return state_root(host_root) / _ROOTS_FOLDER
    return users_state(host_root) / f"journal-{os.uname().nodename}"


def _readable_folders(host_root: str) -> list[Path]:
    """Return the journal folders that this user reads: root's, and the user's own."""
    return list(dict.fromkeys([state_root(host_root) / _ROOTS_FOLDER, _own_folder(host_root)]))


def _is_trusted(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_trusted_folder(folder: Path) -> bool:
    """Whether no other user, apart from root, can write to the folder. Raises OSError."""
    return _is_trusted(folder.stat()) and not first_untrusted_path(str(folder))


def _entry_files(folder: Path) -> list[_EntryFile]:
    """List the entries' files, oldest first. Return none if the folder is missing or cannot be trusted."""
    try:
        names = os.listdir(folder) if _is_trusted_folder(folder) else []
    except OSError:
        return []
    files = []
    for name in names:
        parts = name.split(".")
        if len(parts) == 4 and parts[0].isdecimal() and parts[3] == "json":
            files.append(_EntryFile(number=int(parts[0]), journal_id=parts[1], probe=parts[2], path=folder / name))
    return sorted(files)


def _has_keys(value: object, typed_dict: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= typed_dict.__required_keys__


def _is_valid_entry(entry: Any) -> bool:
    if not _has_keys(entry, JournalEntry) or entry["format"] != FORMAT:
        return False
    if entry["load"]:
        return _has_keys(entry["load"], UnfinishedLoad) and _has_keys(entry["load"]["order"], RunOrder)
    return _has_keys(entry["record"], Record) and _has_keys(entry["record"].get("order"), RunOrder)


def _read_entry(path: Path) -> JournalEntry | None:
    """Return None if the file is damaged, untrusted, unreadable for this user, or in a later format."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        if _is_trusted(os.fstat(file.fileno())):
            entry = from_json(file.read(_LARGEST_ENTRY_BYTES).decode())
            if _is_valid_entry(entry):
                return cast(JournalEntry, entry)
    return None


def _is_running_load(entry: JournalEntry, path: Path) -> bool:
    """Whether the entry marks the start of a load test that is still running. Such a test keeps the file locked."""
    if not entry["load"] or entry["boot"] != boot_id():
        return False
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            # No process holds the lock. If the file is gone, the load has just ended normally and must not count as
            # dead.
            return not path.exists()
    except OSError:
        return True


def _was_killed_by_a_scheduler(entry: JournalEntry) -> bool:
    """Whether the entry is the start marker of a prolog check that was killed, with no reboot since.

    Slurm kills the prolog of a job that is cancelled, so such a marker is no sign of a fault.
    """
    return bool(entry["load"]) and entry["level"] == "prolog" and entry["boot"] == boot_id()


def _entries_in(folder: Path) -> Iterator[tuple[Path, JournalEntry]]:
    """Yield the folder's entries. A writer may replace one meanwhile, so list the folder until no new file appears."""
    seen: set[_EntryFile] = set()
    for _ in range(_MOST_LISTINGS):
        if not (new := [file for file in _entry_files(folder) if file not in seen]):
            return
        seen.update(new)
        for file in new:
            if entry := _read_entry(file.path):
                yield file.path, entry


def is_standalone(run: str | None) -> bool:
    """Whether `run` is fleetcheck-gpu or a direct call of a module. These may lack the inventory's latest settings."""
    return run in (BY_THE_COMMAND, BY_A_MODULE)


def read_entries(host_root: str) -> list[JournalEntry]:
    """Return all entries, except the start markers of loads that are still running or that Slurm killed."""
    found = (each for folder in _readable_folders(host_root) for each in _entries_in(folder))
    return [entry for path, entry in found if not (_is_running_load(entry, path) or _was_killed_by_a_scheduler(entry))]


def read_excerpt(host_root: str, except_validation: str | None = None) -> JournalExcerpt:
    """Return the journal's failures, and the results that followed them.

    Entries written by the validation whose id is `except_validation` are left out.
    """
    excerpt = JournalExcerpt(entries=[], finished={})
    for entry in read_entries(host_root):
        if entry["validation"] == except_validation:
            continue
        if entry["failed"] or entry["after_a_failure"]:
            excerpt["entries"].append(entry)
        if entry["record"]:
            excerpt["finished"].setdefault(entry["validation"], []).append(entry["record"]["probe"])
    return excerpt


def journal_moment(host_root: str) -> Moment:
    """Return the current position in each journal: 17.5 if the last entry is number 17."""
    latest = (files[-1] for files in map(_entry_files, _readable_folders(host_root)) if files)
    return {JOURNAL + file.journal_id: file.number + 0.5 for file in latest}


def seconds_since(host_root: str, mark: str) -> float | None:
    """Return the age in seconds of the file LOAD_TRIED or LOAD_DONE. None if it is missing or dated in the future."""
    ages = []
    for folder in _readable_folders(host_root):
        with contextlib.suppress(OSError):
            if _is_trusted_folder(folder):
                ages.append(time.time() - (folder / mark).stat().st_mtime)
    return min((age for age in ages if age >= 0), default=None)


class Journal:
    """Writes to this user's journal. If the node cannot keep a journal, writing silently does nothing."""

    def __init__(self, host_root: str) -> None:
        self._folder = _own_folder(host_root)

    def _make_folder(self) -> None:
        # Root's journal is readable whatever the umask, so that other users learn of failures that root found.
        make_folders(self._folder, 0o755 if os.geteuid() == 0 else 0o700)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """Create the folder if needed, and hold the writers' lock. Raises OSError."""
        if not first_untrusted_path(str(self._folder), may_be_absent=True):
            self._make_folder()
        if not _is_trusted_folder(self._folder):
            raise PermissionError
        # Only this user can open the lock file, so no other user can block us by locking it.
        with open(os.open(self._folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock

    def _next_file(self, lock: BinaryIO, files: list[_EntryFile], probe: str) -> _EntryFile:
        """Give the next entry its number and file name.

        A number is never reused, even after its file is deleted, because the numbers show which event came first.
        """
        lock.seek(0)
        saved = lock.read(20)
        number = 1 + max(int(saved) if saved.isdigit() else 0, files[-1].number if files else 0)
        lock.seek(0)
        lock.write(b"%d" % number)
        lock.truncate()
        journal_id = files[-1].journal_id if files else os.urandom(6).hex()
        return _EntryFile(number, journal_id, probe, self._folder / f"{number}.{journal_id}.{probe}.json")

    def _write(self, file: _EntryFile, entry: JournalEntry, is_private: bool) -> BinaryIO:
        """Write the entry atomically, and sync it so that it survives a crash. Return the open, locked file."""
        draft = self._folder / ".draft"
        draft.unlink(missing_ok=True)
        with contextlib.ExitStack() as close_on_error:
            written = close_on_error.enter_context(open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb"))
            fcntl.flock(written, fcntl.LOCK_EX)
            os.fchmod(written.fileno(), 0o600 if is_private else 0o644)
            written.write(to_json(entry).encode())
            written.flush()
            os.fsync(written.fileno())
            draft.replace(file.path)
            sync_folder(self._folder)
            close_on_error.pop_all()
        return written

    def _append(
        self, probe: str, make_entry: MakeEntry, outdated: FindOutdated, is_private: bool
    ) -> tuple[JournalEntry, Path, BinaryIO]:
        """Add an entry and delete those that it outdates. Return the entry, its path and its locked file.

        Raises OSError.
        """
        with self._locked() as lock:
            files = _entry_files(self._folder)
            earlier: dict[Path, JournalEntry] = {}
            unneeded = []
            for each in files:
                if not (found := _read_entry(each.path)) or _is_running_load(found, each.path):
                    continue
                # Slurm killed this entry's prolog. Delete the entry now: after a reboot it would look like a crash.
                if _was_killed_by_a_scheduler(found):
                    unneeded.append(each.path)
                elif probe in (each.probe, *found.get("cleared_by", {}).values()):
                    earlier[each.path] = found
            file = self._next_file(lock, files, probe)
            entry = make_entry({JOURNAL + file.journal_id: file.number}, list(earlier.values()))
            replaced = outdated(list(earlier.values()), entry)
            unneeded += [path for path, found in earlier.items() if found in replaced]
            written = self._write(file, entry, is_private)
            for path in unneeded:
                with contextlib.suppress(OSError):
                    path.unlink()
            return entry, file.path, written

    @contextlib.contextmanager
    def loading(self, probe: str, make_entry: MakeEntry, outdated: FindOutdated, is_private: bool) -> Iterator[None]:
        """Keep a load's start marker in the journal for as long as the `with` block runs."""
        with contextlib.ExitStack() as started:
            with contextlib.suppress(OSError):
                _entry, path, written = self._append(probe, make_entry, outdated, is_private)
                started.enter_context(written)
                started.callback(self._remove_marker, path)
            yield

    def _remove_marker(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            path.unlink()
            sync_folder(self._folder)  # Otherwise a power cut soon afterwards would bring the marker back.

    def mark(self, mark: str) -> None:
        """Touch the file LOAD_TRIED or LOAD_DONE."""
        with contextlib.suppress(OSError), self._locked():
            (self._folder / mark).touch(0o644)

    def add(self, probe: str, make_entry: MakeEntry, outdated: FindOutdated, is_private: bool) -> JournalEntry | None:
        """Return the new entry, or None if it could not be written."""
        with contextlib.suppress(OSError):
            entry, _path, written = self._append(probe, make_entry, outdated, is_private)
            written.close()
            return entry
        return None

    def update(self, update: JournalUpdate) -> None:
        """Add and remove the entries of a controller's comparisons."""
        with contextlib.suppress(OSError), self._locked() as lock:
            files = _entry_files(self._folder)
            for added in update["add"]:
                record = added["entry"]["record"]
                assert record
                file = self._next_file(lock, _entry_files(self._folder), record["probe"])
                self._write(file, added["entry"], added["is_private"]).close()
            for file in files:
                entry = _read_entry(file.path)
                record = entry["record"] if entry and "comparison" in entry else None
                if record and record["order"]["id"] in update["remove"]:
                    file.path.unlink()
