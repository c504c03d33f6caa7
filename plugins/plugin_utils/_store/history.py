"""The history, as the plays use it. Each use first takes in the saved runs that are new."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from .._judge.judge import Fleet
from .._runs.folder import RESULTS
from .._runs.run import Run
from .._state.samples import Samples
from .current import fleet_as_it_stands
from .database import blank, opened
from .intake import Intake
from .life import life_of, overview
from .loads import Loads, all_loads
from .prune import prune
from .recall import recall, recall_failures
from .settings import HistorySettings
from .sources import enlist, report_dirs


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
    def has_a_source(self) -> bool:
        """Without one, reading would only leave an empty file behind."""
        return self.path.exists() or self.has_saved_runs

    @contextlib.contextmanager
    def _current(self) -> Iterator[tuple[sqlite3.Connection, Intake]]:
        with opened(self.path) as database:
            intake = Intake(database, self.path.parent, self._warn)
            intake.catch_up(report_dirs(self.path, self._settings.report_dir), self._own)
            yield database, intake

    def catch_up(self) -> None:
        with self._current() as (database, _):
            recall_failures(database, Run())  # Reads what a verdict will need, so that damage shows before the load.

    def recall(self, run: Run, measured: dict[str, Samples], inventory: Collection[str] = ()) -> None:
        if self.has_a_source:
            with self._current() as (database, _):
                recall(database, run, measured, inventory)
        else:
            with blank() as database:
                recall(database, run, measured, inventory)

    def recall_failures(self, runs: list[Run]) -> None:
        with self._current() as (database, _):
            for run in runs:
                recall_failures(database, run)

    def take(self, run: Run, fleet: Fleet, folder: Path, our_files: Collection[str]) -> None:
        """The run that has just ended. `our_files` are the names that a folder may hold and still be pruned."""
        with self._current() as (database, intake):
            intake.take(run, fleet, folder, (folder / RESULTS).stat().st_size)
            enlist(database, self.path, self._settings.report_dir)
            if (self._settings.keep_count or self._settings.keep_s) and not run.header["check_mode"]:
                prune(
                    database,
                    intake,
                    self._settings,
                    our_files,
                    run.baseline["runs"] if run.baseline else [],
                    self._warn,
                )

    def fleet(self, hosts: Collection[str] | None, inventory: Collection[str] = ()) -> Run:
        with self._current() as (database, _):
            return fleet_as_it_stands(database, self.path.parent.resolve(), hosts, inventory)

    def loads(self) -> dict[str, Loads]:
        if not self.has_a_source:
            return {}
        with self._current() as (database, _):
            return all_loads(database)

    def tell(self, names: list[str]) -> list[str]:
        with self._current() as (database, _):
            return [line for name in names for line in life_of(database, name)] if names else list(overview(database))
