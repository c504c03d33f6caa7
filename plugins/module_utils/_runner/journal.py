"""The node's journal: what the probes found here, for whoever contacts the node next.

It is a folder with a file for each entry, named <number>.<the journal's id>.<probe>.json. An entry is a probe's record,
or the start of a load. The loading process keeps a lock on that start, and removes it at the end. So a start that is
there, and not locked, is of a load during which the node or the process died.

The modules that collect a job import this file, so it must not import the probes.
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
from .._core.info import Info
from .._core.node_state import ROOTS_STATE, state_root, users_state
from .._core.problem import UnfinishedLoad
from .._core.record import Record
from .._core.trust import first_untrusted_path
from .._core.untyped import from_json, to_json

FORMAT = 1
BY_THE_COMMAND, BY_A_MODULE = "node-command", "module-task"  # Messages show these as a run's id.
_ROOTS_FOLDER = f"{ROOTS_STATE}/journal"
_LARGEST_ENTRY_BYTES = 4 << 20
_LOCK = ".lock"  # It also holds the last number that an entry was given.
_MOST_LISTINGS = 10
# Empty files, dated when a load test last began, and last tested all GPUs. A prolog would replace an entry.
LOAD_TRIED, LOAD_DONE = ".load-tried", ".load-done"


class JournalSource(TypedDict):
    """Who ran a probe."""

    validation: str
    run: str  # the id of the controller's run, or else BY_THE_COMMAND or BY_A_MODULE
    level: str | None


class JournalEntry(JournalSource):
    format: int
    at: str  # by the node's clock, for people
    boot: str
    info: Info | None
    record: Record | None
    load: UnfinishedLoad | None  # if it has no record
    failed: bool
    after_a_failure: bool  # So it may have cleared a fault that some controller still holds open.


class JournalExcerpt(TypedDict):
    """What a controller needs of the journal. That of a node that never failed has no entries."""

    entries: list[JournalEntry]
    finished: dict[str, list[str]]  # by validation: the probes that gave a record


MakeEntry = Callable[
    [Moment, list[JournalEntry]], JournalEntry
]  # from its place in the journal, and the probe's earlier entries
Outdated = Callable[
    [list[JournalEntry], JournalEntry], list[JournalEntry]
]  # the earlier entries that may go, given the new one


class _File(NamedTuple):
    number: int
    journal_id: str
    probe: str
    path: Path


def _own_folder(host_root: str) -> Path:
    if os.geteuid() == 0:
        return state_root(host_root) / _ROOTS_FOLDER
    return users_state(host_root) / f"journal-{os.uname().nodename}"


def _folders(host_root: str) -> list[Path]:
    """Those that this user reads: root's, and its own."""
    return list(dict.fromkeys([state_root(host_root) / _ROOTS_FOLDER, _own_folder(host_root)]))


def _is_trusted(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_trusted_folder(folder: Path) -> bool:
    """Raises OSError."""
    return _is_trusted(folder.stat()) and not first_untrusted_path(str(folder))


def _files(folder: Path) -> list[_File]:
    """The oldest first. Empty if the folder is missing, or another user could have written to it."""
    try:
        names = os.listdir(folder) if _is_trusted_folder(folder) else []
    except OSError:
        return []
    parts = (name.split(".") for name in names)
    return sorted(
        _File(int(each[0]), each[1], each[2], folder / ".".join(each))
        for each in parts
        if len(each) == 4 and each[0].isdecimal() and each[3] == "json"
    )


def _has_keys(value: object, typed_dict: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= typed_dict.__required_keys__


def _is_whole(entry: Any) -> bool:
    if not _has_keys(entry, JournalEntry) or entry["format"] != FORMAT:
        return False
    if entry["load"]:
        return _has_keys(entry["load"], UnfinishedLoad) and _has_keys(entry["load"]["order"], RunOrder)
    return _has_keys(entry["record"], Record) and _has_keys(entry["record"].get("order"), RunOrder)


def _read(path: Path) -> JournalEntry | None:
    """None if it is damaged, of a later format, or not for this user to read."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        if _is_trusted(os.fstat(file.fileno())):
            entry = from_json(file.read(_LARGEST_ENTRY_BYTES).decode())
            if _is_whole(entry):
                return cast(JournalEntry, entry)
    return None


def _is_running(entry: JournalEntry, path: Path) -> bool:
    if not entry["load"] or entry["boot"] != boot_id():
        return False
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return not path.exists()  # It has ended in this very instant.
    except OSError:
        return True


def _was_killed_by_a_scheduler(entry: JournalEntry) -> bool:
    """Slurm kills the prolog of a job that is cancelled. That says nothing of the node, unless it has rebooted."""
    return bool(entry["load"]) and entry["level"] == "prolog" and entry["boot"] == boot_id()


def _entries_in(folder: Path) -> Iterator[tuple[Path, JournalEntry]]:
    """A writer may replace an entry before we have read it. So the folder is listed until it has nothing new."""
    seen: set[_File] = set()
    for _ in range(_MOST_LISTINGS):
        if not (new := [file for file in _files(folder) if file not in seen]):
            return
        seen.update(new)
        for file in new:
            if entry := _read(file.path):
                yield file.path, entry


def is_standalone(run: str | None) -> bool:
    """Whether it ran without the inventory's settings, or with a copy of them that may be old."""
    return run in (BY_THE_COMMAND, BY_A_MODULE)


def read_entries(host_root: str) -> list[JournalEntry]:
    """Without the start of a load that is running now."""
    found = (each for folder in _folders(host_root) for each in _entries_in(folder))
    return [entry for path, entry in found if not (_is_running(entry, path) or _was_killed_by_a_scheduler(entry))]


def read_excerpt(host_root: str, but_for: str | None = None) -> JournalExcerpt:
    """`but_for` is the validation that asks."""
    excerpt = JournalExcerpt(entries=[], finished={})
    for entry in read_entries(host_root):
        if entry["validation"] == but_for:
            continue
        if entry["failed"] or entry["after_a_failure"]:
            excerpt["entries"].append(entry)
        if entry["record"]:
            excerpt["finished"].setdefault(entry["validation"], []).append(entry["record"]["probe"])
    return excerpt


def journal_moment(host_root: str) -> Moment:
    """After every entry so far, and before the next."""
    latest = (files[-1] for files in map(_files, _folders(host_root)) if files)
    return {JOURNAL + file.journal_id: file.number + 0.5 for file in latest}


def seconds_since(host_root: str, mark: str) -> float | None:
    """None if that mark was never made, or is dated in the future."""
    ages = []
    for folder in _folders(host_root):
        with contextlib.suppress(OSError):
            if _is_trusted_folder(folder):
                ages.append(time.time() - (folder / mark).stat().st_mtime)
    return min((age for age in ages if age >= 0), default=None)


class Journal:
    """This user's journal, to write to. Where the node cannot keep one, writing does nothing."""

    def __init__(self, host_root: str) -> None:
        self._folder = _own_folder(host_root)

    def _make_folder(self) -> None:
        # Whatever the umask, other users must be able to hear of a failure that root found.
        mode = 0o755 if os.geteuid() == 0 else 0o700
        for folder in (*reversed(self._folder.parents), self._folder):
            if not folder.exists():
                folder.mkdir(mode, exist_ok=True)
                folder.chmod(mode)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """Raises OSError."""
        if not first_untrusted_path(str(self._folder), may_be_absent=True):
            self._make_folder()
        if not _is_trusted_folder(self._folder):
            raise PermissionError
        # A file that only we can open, so that no other user can hold us up.
        with open(os.open(self._folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock

    def _next_file(self, lock: BinaryIO, files: list[_File], probe: str) -> _File:
        """A cancelled load leaves no file. Its number must not come again, as a reader may have noted it."""
        saved = lock.read(20)
        number = 1 + max(int(saved) if saved.isdigit() else 0, files[-1].number if files else 0)
        lock.seek(0)
        lock.write(b"%d" % number)
        lock.truncate()
        journal_id = files[-1].journal_id if files else os.urandom(6).hex()
        return _File(number, journal_id, probe, self._folder / f"{number}.{journal_id}.{probe}.json")

    def _write(self, file: _File, entry: JournalEntry, is_private: bool) -> BinaryIO:
        """Whole, and on the disk before the node can die. Gives the open file, which holds the lock on it."""
        draft = self._folder / ".draft"
        draft.unlink(missing_ok=True)
        with contextlib.ExitStack() as unless_written:
            written = unless_written.enter_context(open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb"))
            fcntl.flock(written, fcntl.LOCK_EX)
            os.fchmod(written.fileno(), 0o600 if is_private else 0o644)
            written.write(to_json(entry).encode())
            written.flush()
            os.fsync(written.fileno())
            draft.replace(file.path)
            self._sync_folder()
            unless_written.pop_all()
        return written

    def _sync_folder(self) -> None:
        with contextlib.suppress(OSError):  # Not every file system can.
            descriptor = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _append(
        self, probe: str, make_entry: MakeEntry, outdated: Outdated, is_private: bool
    ) -> tuple[JournalEntry, Path, BinaryIO]:
        """Also gives the entry's open file, which holds the lock on it. Raises OSError."""
        with self._locked() as lock:
            files = _files(self._folder)
            earlier: dict[Path, JournalEntry] = {}
            unneeded = []
            for each in files:
                if not (found := _read(each.path)) or _is_running(found, each.path):
                    continue
                if _was_killed_by_a_scheduler(found):  # The node has lived on, so no later reboot is that load's doing.
                    unneeded.append(each.path)
                elif each.probe == probe:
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
    def loading(self, probe: str, make_entry: MakeEntry, outdated: Outdated, is_private: bool) -> Iterator[None]:
        """Notes the start of a load for as long as the block runs."""
        with contextlib.ExitStack() as started:
            with contextlib.suppress(OSError):
                _entry, path, written = self._append(probe, make_entry, outdated, is_private)
                started.enter_context(written)
                started.callback(self._remove_start, path)
            yield

    def _remove_start(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            path.unlink()
            self._sync_folder()  # Otherwise a power cut soon after would bring it back.

    def mark(self, mark: str) -> None:
        with contextlib.suppress(OSError), self._locked():
            (self._folder / mark).touch(0o644)

    def add(self, probe: str, make_entry: MakeEntry, outdated: Outdated, is_private: bool) -> JournalEntry | None:
        """Gives the new entry, or None if it could not be kept."""
        with contextlib.suppress(OSError):
            entry, _path, written = self._append(probe, make_entry, outdated, is_private)
            written.close()
            return entry
        return None
