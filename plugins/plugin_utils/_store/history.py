"""The history: the fleet's state in a file. Each use first takes in the saved runs that are new."""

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
    def __init__(self, path: Path, settings: HistorySettings, warn: Callable[[str], None], own: Path | None) -> None:
        """`own` is the folder of the run that is going. Every method raises BadInput if the file cannot be used."""
        self.path, self._settings, self._warn, self._own = path, settings, warn, own

    @classmethod
    def of(cls, settings: HistorySettings, warn: Callable[[str], None], own: Path | None = None) -> History | None:
        return cls(settings.path, settings, warn, own) if settings.path else None

    @property
    def has_saved_runs(self) -> bool:
        folders = report_dirs(self.path, self._settings.report_dir)
        return any(each.parent != self._own for folder in folders for each in folder.glob(f"*/{RESULTS}"))

    @property
    def has_data(self) -> bool:
        """Without one, reading would only leave an empty file behind."""
        return self.path.exists() or self.has_saved_runs

    @contextlib.contextmanager
    def _current(self) -> Iterator[tuple[sqlite3.Connection, Intake]]:
        with open_database(self.path) as database:
            intake = Intake(database, self.path.parent, self._warn)
            intake.catch_up(report_dirs(self.path, self._settings.report_dir), self._own)
            yield database, intake

    @contextlib.contextmanager
    def state(self) -> Iterator[State]:
        """As it is now. What the caller applies to it is not saved."""
        if not self.has_data:
            yield State(is_a_history=True)
            return
        with self._current() as (database, _), transaction(database, writes=False):
            yield load_state(database, writes=False)

    def begin(self) -> Moment:
        """The moment at which a run's tests begin: after all that the history knows."""
        with self.state() as state:
            list(state.faults.values())  # A verdict will need them, so damage must show before the load.
            # The first run has no file to count by. Later ones will know its counter, and so that they are later.
            return state.next_moment() or {new_counter(): 0.5}

    def add_run(self, run: Run, fleet: Fleet, folder: Path) -> None:
        """The run that has just ended."""
        with self._current() as (database, intake):
            intake.add_run(run, fleet, folder, (folder / RESULTS).stat().st_size)
            update_folder_list(database, self.path, self._settings.report_dir)
            if self._settings.keep_count or self._settings.keep_s:
                prune(database, intake, self._settings, run.baseline["runs"] if run.baseline else [], self._warn)

    def describe(self, names: list[str]) -> list[str]:
        with self._current() as (database, _), transaction(database, writes=False):
            state = load_state(database, writes=False)
            return (
                [line for name in names for line in timeline_of(database, state, name)]
                if names
                else list(overview(state))
            )


def state_of(history: History | None) -> contextlib.AbstractContextManager[State]:
    """With the history off it is empty, and only the nodes' journals tell of the past."""
    return history.state() if history else contextlib.nullcontext(State())
