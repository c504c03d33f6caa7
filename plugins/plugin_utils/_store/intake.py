"""Takes saved runs into the history, each in one transaction.

The report folders that share a history. They are listed beside it, as a rebuild cannot ask the damaged file.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from ...module_utils._core.input import BadInput
from ...module_utils._core.untyped import Json
from .._judge.fleet import Fleet, judge_fleet
from .._judge.observations import fold, observations_of
from .._runs.folder import RESULTS, load_run, read_header
from .._runs.run import Run
from .._state.observation import in_start_order
from .database import transaction
from .settings import FILE_NAME
from .tables import load_state, packed, save_state


def _list_of(history: Path) -> Path:
    return history.with_name(f"{history.name}.folders")


def _listed(history: Path) -> list[str]:
    return os.fsdecode(_list_of(history).read_bytes()).splitlines() if _list_of(history).exists() else []


def report_dirs(history: Path, own: Path) -> list[Path]:
    others = ((history.parent / line).resolve() for line in _listed(history) if line)
    return [own, *dict.fromkeys(folder for folder in others if folder != own.resolve())]


def update_folder_list(database: sqlite3.Connection, history: Path, own: Path) -> None:
    """A history in its usual place needs no list until another folder uses it."""
    listed = _listed(history)
    if listed or history != own / FILE_NAME:
        known = {os.path.dirname(path) or "." for (path,) in database.execute("SELECT path FROM runs")}
        with _list_of(history).open("ab") as file:
            file.write(b"".join(os.fsencode(folder) + b"\n" for folder in sorted(known.difference(listed))))


def _runs_listed_by(run: Run) -> list[str]:
    """Those that its acceptance record names."""
    of_faults = (each for host in run.hosts.values() if host.past for each in host.past["digests"])
    return sorted({*(origin["id"] for origin in run.origins()), *of_faults})


class Intake:
    def __init__(self, database: sqlite3.Connection, home: Path, warn: Callable[[str], None]) -> None:
        """`home` is the folder of the history's file."""
        self._database, self._home, self._warn = database, home.resolve(), warn

    def path_of(self, folder: Path) -> str:
        return os.path.relpath(folder.resolve(), self._home)

    def folder_at(self, path: str) -> Path:
        return self._home / path

    def _unread(self, report_dirs: list[Path], own: Path | None) -> Iterator[Json]:
        """Their headers, each with its `folder`."""
        sizes = dict(self._database.execute("SELECT path, size FROM runs"))
        for results in sorted(each for folder in report_dirs for each in folder.glob(f"*/{RESULTS}")):
            folder = results.parent
            try:
                size = results.stat().st_size
                if size and folder != own and folder.name != "latest" and sizes.get(self.path_of(folder)) != size:
                    header = read_header(str(folder))
                    yield {**header, "started_at": str(header["started_at"]), "folder": folder}
            except FileNotFoundError:  # Another run has pruned it.
                continue
            except (BadInput, KeyError) as error:
                self._warn(f"The history lacks {folder}. {error}")

    def catch_up(self, report_dirs: list[Path], own: Path | None = None) -> None:
        """Takes in what is new in the folders, but for the run `own`, which is still going."""
        unread = list(self._unread(report_dirs, own))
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

    def add_run(self, run: Run, fleet: Fleet | None, folder: Path, size: int) -> None:
        with transaction(self._database, writes=True):
            state = load_state(self._database, writes=True)
            if fleet and run.has_new_results:
                fold(state, observations_of(run, fleet))
            save_state(self._database, state)
            lists = packed(_runs_listed_by(run)) if run.header.get("sources") else None
            row = self.path_of(folder), size, run.header["id"], bool(run.ending), state.sequence, lists
            self._database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)
