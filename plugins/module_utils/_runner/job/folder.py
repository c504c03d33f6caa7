"""A probe job's private temporary folder. The job writes its results here, and the controller collects them.

    plan.json    what the job is to do
    code/        the code that the job runs
    process      the job's PID and identity; then a line "finished"
    events       the results so far, as one JSON object on each line
    cancelled    an empty file, if `cancel` has found the job at work

`process` and `events` start as zero bytes, which are then overwritten, so a full disk cannot lose the results.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._core import processes
from ..._core.cache import is_private
from ..._core.event_order import boot_id
from ..._core.problem import TASK_FAILED, Problem
from ..._core.units import MIB
from ..._core.untyped import Json, to_json

_PREFIX = "fleetcheck-job-"
_FINISHED = "finished"
_EVENTS_RESERVED_BYTES = 2 * MIB


def _temporary_folders() -> list[str]:
    return list(dict.fromkeys([os.environ.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp", "/dev/shm"]))


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def create(cls, plan: Mapping[str, object], code: Mapping[str, str]) -> JobFolder:
        """Create the job's folder in the first of $TMPDIR, /tmp, /var/tmp and /dev/shm that has room.

        `code` is the text of each Python file that the job needs, keyed by the file's path.
        """
        failures = []
        for parent in _temporary_folders():
            folder = None
            try:
                folder = cls(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)))
                (folder.path / "plan.json").write_text(json.dumps(plan))
                for name, text in code.items():
                    (folder.code / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder.code / name).write_text(text, encoding="utf-8")
                (folder.path / "process").write_bytes(bytes(256))
                (folder.path / "events").write_bytes(bytes(_EVENTS_RESERVED_BYTES))
                return folder
            except OSError as error:
                failures.append(f"{parent}: {error.strerror}")
                if folder:
                    folder.remove()
        raise Problem(TASK_FAILED, f"The job has nowhere to keep its results ({'; '.join(failures)}).")

    @staticmethod
    def leave_note(note: Mapping[str, object]) -> None:
        """Tell later probe jobs that their run was cancelled. The note is the plan.json of a new, empty job folder."""
        for parent in _temporary_folders():
            with contextlib.suppress(OSError):
                Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent), "plan.json").write_text(json.dumps(note))
                return

    @classmethod
    def open(cls, path: str) -> JobFolder | None:
        """Return None unless `path` is a job folder that only this user can enter."""
        if is_private(path) and os.path.basename(path).startswith(_PREFIX):
            return cls(Path(path))
        return None

    @classmethod
    def all(cls) -> Iterator[JobFolder]:
        for parent in _temporary_folders():
            yield from filter(None, (cls.open(str(path)) for path in Path(parent).glob(f"{_PREFIX}*")))

    @property
    def code(self) -> Path:
        return self.path / "code"

    def _read(self, name: str) -> bytes:
        """Return what has been written to the file so far, without the zero bytes that reserve its space."""
        with contextlib.suppress(OSError):
            return (self.path / name).read_bytes().partition(b"\0")[0]
        return b""

    def _append(self, name: str, line: str) -> None:
        with (self.path / name).open("r+b") as file:
            file.seek(len(self._read(name)))
            file.write(line.encode() + b"\n")

    def plan(self) -> Json:
        try:
            return dict(json.loads(self._read("plan.json")))
        except ValueError:
            return {}

    def save_pid(self, pid: int) -> None:
        self._append("process", f"{pid} {processes.process_identity(pid)}")

    def finish(self) -> None:
        self.add_event("done")
        self._append("process", _FINISHED)

    def mark_cancelled(self) -> None:
        with contextlib.suppress(OSError):
            (self.path / "cancelled").touch()

    def is_cancelled(self) -> bool:
        return (self.path / "cancelled").exists()

    def is_working(self) -> bool:
        return bool(self.running_pid()) and _FINISHED not in self._read("process").decode().split()

    def running_pid(self) -> int | None:
        """Return the probe job's PID while its process exists. It still exists briefly after the last result."""
        pid, _, identity = self._read("process").decode().partition("\n")[0].partition(" ")
        return int(pid) if pid and processes.process_identity(int(pid)) == identity else None

    def node_has_rebooted(self) -> bool:
        return boot_id() not in self._read("process").decode()

    def add_event(self, event: str, **content: object) -> None:
        self._append("events", to_json({"event": event, **content}))

    def events(self) -> list[Json]:
        return [json.loads(line) for line in self._read("events").split(b"\n")[:-1]]

    def keep_only_results(self) -> None:
        """Free the space of a job whose results were sent, but may have been lost. Its plan can hold secrets."""
        with contextlib.suppress(OSError):
            draft = self.path / "plan.draft"
            draft.write_text(json.dumps({"id": self.plan().get("id"), "was_sent": True}))
            draft.replace(self.path / "plan.json")
            os.truncate(self.path / "events", len(self._read("events")))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
