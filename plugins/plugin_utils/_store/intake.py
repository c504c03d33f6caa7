"""Finds the saved runs that the history does not have yet, and adds each in one transaction.

Several report folders can share a history. They are listed in a text file beside the database, and not in it, so that
a damaged database can still be rebuilt from all of them.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from ...module_utils._core.input import BadInput
from ...module_utils._core.untyped import Json
from .._judge.fleet import Fleet, judge_fleet
from .._judge.observations import apply_all, observations_of
from .._runs.folder import RESULTS, load_run, read_header
from .._runs.run import Run
from .._state.observation import in_start_order
from .database import transaction
from .settings import FILE_NAME
from .tables import load_state, packed, save_state


class Intake:
    """Adds saved runs to an open history. The table `runs` notes each run's folder and size, so none is read twice."""

    def __init__(self, database: sqlite3.Connection, history_dir: Path, warn: Callable[[str], None]) -> None:
        self._database, self._history_dir, self._warn = database, history_dir.resolve(), warn

    def stored_path(self, folder: Path) -> str:
        """Return a run folder's path as the table `runs` has it: relative, so that the whole tree can be moved."""
        return os.path.relpath(folder.resolve(), self._history_dir)

    def folder_at(self, stored_path: str) -> Path:
        return self._history_dir / stored_path

    def catch_up(self, report_dirs: list[Path], running: Path | None = None) -> None:
        """Add the runs in these folders that are new or have grown. `running` is the caller's run, which is skipped."""
        unread = list(self._unread_headers(report_dirs, running))
        for header in in_start_order(unread, lambda header: (header["started_at"], header.get("began", {}))):
            folder = header["folder"]
            try:
                size = (folder / RESULTS).stat().st_size
                run = load_run(str(folder), lambda why: self._warn(f"{why} The history takes the rest of that run."))
                self.add_run(run, judge_fleet(run) if run.has_new_results else None, folder, size)
            except FileNotFoundError:
                continue
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                self._warn(f"The history lacks {folder}, which cannot be judged: {error}")

    def _unread_headers(self, report_dirs: list[Path], running: Path | None) -> Iterator[Json]:
        """Yield the header of each run that is new or has grown, with the run's `folder` added."""
        sizes = dict(self._database.execute("SELECT path, size FROM runs"))
        for results in sorted(path for folder in report_dirs for path in folder.glob(f"*/{RESULTS}")):
            folder = results.parent
            try:
                size = results.stat().st_size
                if not size or folder == running or folder.name == "latest":
                    continue
                if sizes.get(self.stored_path(folder)) != size:
                    header = read_header(str(folder))
                    yield {**header, "started_at": str(header["started_at"]), "folder": folder}
            except FileNotFoundError:  # Another run has just pruned the folder.
                continue
            except (BadInput, KeyError) as error:
                self._warn(f"The history lacks {folder}. {error}")

    def add_run(self, run: Run, fleet: Fleet | None, folder: Path, size: int) -> None:
        """Apply the run to the state, and note it as read. `size` is that of its results.jsonl when it was read."""
        with transaction(self._database, writes=True):
            state = load_state(self._database, writes=True)
            if fleet and run.has_new_results:
                apply_all(state, observations_of(run, fleet))
            save_state(self._database, state)
            cited = packed(_runs_cited_by(run)) if run.header.get("sources") else None
            row = self.stored_path(folder), size, run.header["id"], bool(run.ending), state.sequence, cited
            self._database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)


def _runs_cited_by(run: Run) -> list[str]:
    """Return the ids of the runs that this run's acceptance record (its sign-off report) cites. They must be kept."""
    with_faults = (run_id for host in run.hosts.values() if host.past for run_id in host.past["digests"])
    return sorted({*(origin["id"] for origin in run.origins()), *with_faults})


def _folder_list_file(history: Path) -> Path:
    return history.with_name(f"{history.name}.folders")


def _listed_folders(history: Path) -> list[str]:
    file = _folder_list_file(history)
    return os.fsdecode(file.read_bytes()).splitlines() if file.exists() else []


def report_dirs(history: Path, report_dir: Path) -> list[Path]:
    """Return this run's `report_dir`, and then the other report folders that share the history."""
    others = ((history.parent / line).resolve() for line in _listed_folders(history) if line)
    return [report_dir, *dict.fromkeys(folder for folder in others if folder != report_dir.resolve())]


def update_folder_list(database: sqlite3.Connection, history: Path, report_dir: Path) -> None:
    """Update the text file that lists the report folders which share this history.

    No such file is written for a history that lies in its default place, unless other folders use it too.
    """
    listed = _listed_folders(history)
    if listed or history != report_dir / FILE_NAME:
        in_use = {os.path.dirname(path) or "." for (path,) in database.execute("SELECT path FROM runs")}
        with _folder_list_file(history).open("ab") as file:
            file.write(b"".join(os.fsencode(folder) + b"\n" for folder in sorted(in_use.difference(listed))))
