"""A detached job's private folder on the node: its code, its plan, and the events that it has written so far."""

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
_RESERVED_BYTES = 2 * MIB  # Taken at the start, so that a disk that fills up cannot cost the results.


def _places() -> list[str]:
    return list(dict.fromkeys([os.environ.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp", "/dev/shm"]))


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def create(cls, plan: Mapping[str, object], code: Mapping[str, str]) -> JobFolder:
        """`code` is each file's text by its path."""
        causes = []
        for place in _places():
            folder = None
            try:
                folder = cls(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place)))
                (folder.path / "plan.json").write_text(json.dumps(plan))
                for name, text in code.items():
                    (folder.code / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder.code / name).write_text(text, encoding="utf-8")
                (folder.path / "process").write_bytes(bytes(256))
                (folder.path / "events").write_bytes(bytes(_RESERVED_BYTES))
                return folder
            except OSError as error:
                causes.append(f"{place}: {error.strerror}")
                if folder:
                    folder.remove()
        raise Problem(TASK_FAILED, f"The job has nowhere to keep its results ({'; '.join(causes)}).")

    @staticmethod
    def leave_note(note: Mapping[str, object]) -> None:
        """For later jobs, which read it as a plan."""
        for place in _places():
            with contextlib.suppress(OSError):
                Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place), "plan.json").write_text(json.dumps(note))
                return

    @classmethod
    def open(cls, path: str) -> JobFolder | None:
        """None unless this user made it."""
        return cls(Path(path)) if is_private(path) and os.path.basename(path).startswith(_PREFIX) else None

    @classmethod
    def all(cls) -> Iterator[JobFolder]:
        for place in _places():
            yield from filter(None, (cls.open(str(path)) for path in Path(place).glob(f"{_PREFIX}*")))

    @property
    def code(self) -> Path:
        return self.path / "code"

    def _read(self, name: str) -> bytes:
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

    def note_process(self, pid: int) -> None:
        self._append("process", f"{pid} {processes.process_identity(pid)}")

    def finish(self) -> None:
        self.add("done")
        self._append("process", _FINISHED)

    def is_working(self) -> bool:
        return bool(self.running_pid()) and _FINISHED not in self._read("process").decode().split()

    def running_pid(self) -> int | None:
        pid, _, identity = self._read("process").decode().partition("\n")[0].partition(" ")
        return int(pid) if pid and processes.process_identity(int(pid)) == identity else None

    def rebooted(self) -> bool:
        return boot_id() not in self._read("process").decode()

    def add(self, event: str, **content: object) -> None:
        self._append("events", to_json({"event": event, **content}))

    def events(self) -> list[Json]:
        return [json.loads(line) for line in self._read("events").split(b"\n")[:-1]]

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
