"""The node's notes of its latest repair steps: how each ended, and what it has yet to restore.

While a note's process lives, only that process writes the note. Any other writer holds the lock of `Notes.locked`.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict, cast

from ..._core import processes
from ..._core.node_state import make_state_folder, repair_folder, write_durably
from ..._core.repair import StepRequest, StepResult
from ..._core.trust import first_untrusted_path
from .gpu_settings import Settings

_KEPT_NOTES = 16


class Changes(TypedDict):
    """What a step must restore. Each change is noted before it is made."""

    stopped_units: list[str]  # in the order in which they were stopped
    gpu_settings: Settings  # as they were before the step
    unloaded_uvm: bool


class Note(TypedDict):
    number: int  # Later notes have higher numbers.
    request: StepRequest
    result: StepResult
    process: str | None  # the identity of the process that works on the step; None once it has ended
    changes: Changes
    reboot_ordered_at_s: float | None  # by time.monotonic()


def no_changes() -> Changes:
    return {"stopped_units": [], "gpu_settings": {}, "unloaded_uvm": False}


def _is_alive(identity: str) -> bool:
    return processes.process_identity(int(identity.split("/")[1])) == identity


def _load(path: Path) -> Note | None:
    """Return None if the file is missing or damaged, or if another user could have written it."""
    with contextlib.suppress(OSError, ValueError):
        if not first_untrusted_path(str(path)):
            note = json.loads(path.read_text())
            if isinstance(note, dict) and note.keys() >= Note.__required_keys__:
                return cast(Note, note)
    return None


def _read(path: Path) -> Note | None:
    note = _load(path)
    if note and note["process"] and not _is_alive(note["process"]):
        ended = note["process"]
        note = _load(path)  # The process may have saved its result between the first reading and its end.
        if note and note["process"] == ended:
            note["process"] = None
    return note


class Notes:
    def __init__(self, host_root: str) -> None:
        self._folder = repair_folder(host_root)

    def _path(self, step_id: str) -> Path:
        # The id comes from the controller, so it may not be fit for a file's name.
        return self._folder / f"step-{hashlib.sha256(ascii(step_id).encode()).hexdigest()[:24]}.json"

    def read(self, step_id: str) -> Note | None:
        return _read(self._path(step_id))

    def all(self) -> list[Note]:
        """Return the notes, oldest first."""
        notes = filter(None, map(_read, self._folder.glob("step-*.json")))
        return sorted(notes, key=lambda note: note["number"])

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the notes' folder if needed, and hold their lock. Raises OSError."""
        make_state_folder(self._folder)
        with open(os.open(self._folder / ".lock", os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def save(self, note: Note) -> None:
        """Raises OSError."""
        write_durably(self._path(note["request"]["id"]), json.dumps(note))

    def add(self, request: StepRequest, result: StepResult, process: str | None) -> Note:
        """Save the note of a new step, and remove the oldest notes. Raises OSError."""
        earlier = self.all()
        note = Note(
            number=earlier[-1]["number"] + 1 if earlier else 1,
            request=request,
            result=result,
            process=process,
            changes=no_changes(),
            reboot_ordered_at_s=None,
        )
        self.save(note)
        kept = {self._path(each["request"]["id"]) for each in [*earlier, note][-_KEPT_NOTES:]}
        for path in set(self._folder.glob("step-*")) - kept:
            path.unlink()
        return note
