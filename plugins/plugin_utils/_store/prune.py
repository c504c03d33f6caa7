"""Removes old run folders, as gpu_report_keep asks. The history keeps their verdicts and measured values."""

from __future__ import annotations

import contextlib
import re
import sqlite3
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from ...module_utils._core.input import BadInput
from ...module_utils._core.units import unix_time
from .._runs.folder import MANIFEST, RESULTS, holds_only_what_was_written, read_header
from .._state.faults import is_a_failure
from .database import transaction
from .intake import Intake
from .settings import HistorySettings
from .tables import load_state, unpacked

_RUN_FOLDER_NAME = re.compile(r"\d{8}T\d{6}Z(-\d+)?")
_LONGEST_RUN_S = 8 * 86400  # A run with no "end" event that is younger than this may still be going.


class _SavedRun(NamedTuple):
    sequence: int  # the history's sequence number after it had added the run
    began: int  # a Unix time
    folder: Path
    is_finished: bool


def prune(
    database: sqlite3.Connection,
    intake: Intake,
    settings: HistorySettings,
    baseline: Collection[str],
    warn: Callable[[str], None],
) -> None:
    """Remove old run folders, except those that are still needed or whose files someone has changed or added to.

    `baseline` has the ids of the present run's baseline runs, which are kept too.
    """
    needed = _needed_runs(database, intake).union(baseline)
    latest = (settings.report_dir / "latest").resolve()
    runs = _prunable_runs(database, intake, settings.report_dir)
    old = [run.folder for newer_runs, run in enumerate(runs) if _is_old(settings, run, newer_runs)]
    try:
        for folder in reversed(old):
            with contextlib.suppress(FileNotFoundError):
                if folder.name not in needed and folder.resolve() != latest and holds_only_what_was_written(folder):
                    _remove(folder)
    except OSError as error:
        warn(f"gpu_report_keep has stopped at {error.filename}: {error.strerror}.")


def _needed_runs(database: sqlite3.Connection, intake: Intake) -> set[str]:
    """Return the ids of the runs that found an open failure, are a host's latest, or are cited by a saved report."""
    with transaction(database, writes=False):
        state = load_state(database, writes=False)
        faults = (fault for stored in state.faults.values() for fault in stored)
        needed = {fault["run"] for fault in faults if is_a_failure(fault) and not fault["ending"]}
        needed |= {results["latest"]["run"] for results in state.results.values() if results["latest"]}
        for path, cited in database.execute("SELECT path, lists FROM runs WHERE lists IS NOT NULL"):
            if intake.folder_at(path).is_dir():
                needed.update(unpacked(cited))
    return needed


def _prunable_runs(database: sqlite3.Connection, intake: Intake, report_dir: Path) -> list[_SavedRun]:
    """Return the runs that the history has read in full, newest first. A folder that someone renamed is left out."""
    query = "SELECT size, finished, sequence FROM runs WHERE path = ? AND lists IS NULL"
    runs = []
    for folder in report_dir.iterdir():
        if not _RUN_FOLDER_NAME.fullmatch(folder.name) or folder.is_symlink():
            continue
        with contextlib.suppress(BadInput, KeyError, ValueError, FileNotFoundError):  # Another run may be pruning too.
            header = read_header(str(folder))
            if row := database.execute(query, [intake.stored_path(folder)]).fetchone():
                size, finished, sequence = row
                if header["id"] == folder.name and size == (folder / RESULTS).stat().st_size:
                    runs.append(_SavedRun(sequence, unix_time(header["started_at"]), folder, bool(finished)))
    return sorted(runs, reverse=True)


def _is_old(settings: HistorySettings, run: _SavedRun, newer_runs: int) -> bool:
    age_s = time.time() - run.began
    if not run.is_finished and age_s <= _LONGEST_RUN_S:
        return False
    if settings.keep_count:
        return newer_runs >= settings.keep_count
    return age_s > (settings.keep_s or 0)


def _remove(folder: Path) -> None:
    """Remove the manifest and the results last, so that a later pruning still recognizes a half-removed folder."""
    for path in sorted(folder.iterdir(), key=lambda path: (path.name == RESULTS, path.name == MANIFEST)):
        if path.is_dir():
            _remove(path)
        else:
            path.unlink()
    folder.rmdir()
