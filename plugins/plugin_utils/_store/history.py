"""The history: the fleet's state in a file. This is the entry point to _store for all other code."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from ...module_utils._core.event_order import Moment
from .._judge.fleet import Fleet
from .._runs.folder import RESULTS
from .._runs.run import Run
from .._state.state import State
from .database import open_database, transaction
from .intake import Intake, report_dirs, update_folder_list
from .prune import prune
from .settings import HistorySettings
from .tables import load_state, new_counter
from .timeline import overview, timeline_of


class History:
    """The history's file. Every method first adds the new saved runs, and raises BadInput if the file is unusable."""

    def __init__(
        self, path: Path, settings: HistorySettings, warn: Callable[[str], None], running: Path | None
    ) -> None:
        """`running` is the folder of the caller's own run. That run is added only by `add_run`, once it has ended."""
        self.path, self._settings, self._warn, self._running = path, settings, warn, running

    @classmethod
    def of(cls, settings: HistorySettings, warn: Callable[[str], None], running: Path | None = None) -> History | None:
        """Return the history that the settings name, or None if the history is turned off."""
        return cls(settings.path, settings, warn, running) if settings.path else None

    @property
    def has_saved_runs(self) -> bool:
        folders = report_dirs(self.path, self._settings.report_dir)
        return any(results.parent != self._running for folder in folders for results in folder.glob(f"*/{RESULTS}"))

    @property
    def has_data(self) -> bool:
        """Whether there is a file or a saved run to read. If not, opening the history would create an empty file."""
        return self.path.exists() or self.has_saved_runs

    @contextlib.contextmanager
    def _open_up_to_date(self) -> Iterator[tuple[sqlite3.Connection, Intake]]:
        with open_database(self.path) as database:
            intake = Intake(database, self.path.parent, self._warn)
            intake.catch_up(report_dirs(self.path, self._settings.report_dir), self._running)
            yield database, intake

    @contextlib.contextmanager
    def state(self) -> Iterator[State]:
        """Give the fleet's present state. The caller may apply observations to it, but they are not saved."""
        if not self.has_data:
            yield State(is_a_history=True)
            return
        with self._open_up_to_date() as (database, _), transaction(database, writes=False):
            yield load_state(database, writes=False)

    def begin(self) -> Moment:
        """Return the `Moment` to stamp a new run with, so that the run sorts after everything in the history."""
        with self.state() as state:
            list(state.faults.values())  # Read the faults now, so that a damaged file stops the run before its loads.
            # The very first run has no history file, and so no sequence number. It makes up a counter with a random
            # name. Later runs find that name in the saved run and stamp themselves with a higher number, so they sort
            # after it.
            return state.next_moment() or {new_counter(): 0.5}

    def add_run(self, run: Run, fleet: Fleet, folder: Path) -> None:
        """Add the run that has just ended, and prune old run folders."""
        with self._open_up_to_date() as (database, intake):
            intake.add_run(run, fleet, folder, (folder / RESULTS).stat().st_size)
            update_folder_list(database, self.path, self._settings.report_dir)
            if self._settings.keep_count or self._settings.keep_s:
                prune(database, intake, self._settings, run.baseline["runs"] if run.baseline else [], self._warn)

    def describe(self, names: list[str]) -> list[str]:
        """Return the lines that the playbook `history` prints: each name's timeline, or with no names an overview."""
        with self._open_up_to_date() as (database, _), transaction(database, writes=False):
            state = load_state(database, writes=False)
            if not names:
                return list(overview(state))
            return [line for name in names for line in timeline_of(database, state, name)]


def state_of(history: History | None) -> contextlib.AbstractContextManager[State]:
    """Give the history's state. With the history off it is empty, and only the nodes' journals know earlier faults."""
    return history.state() if history else contextlib.nullcontext(State())
