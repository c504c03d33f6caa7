"""Removes old run folders. The history keeps their figures."""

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

_OUR_NAME = re.compile(r"\d{8}T\d{6}Z(-\d+)?")
_LONGEST_RUN_S = 8 * 86400  # One that has no end may still be going until then.


class _Saved(NamedTuple):
    sequence: int  # the history's, once it had taken the run in
    began: int
    folder: Path
    is_finished: bool


def _our_runs(database: sqlite3.Connection, intake: Intake, report_dir: Path) -> list[_Saved]:
    """Those that the history has whole, the newest first. A folder that was renamed is someone's own."""
    runs = []
    for folder in report_dir.iterdir():
        query = "SELECT size, finished, sequence FROM runs WHERE path = ? AND lists IS NULL"
        with contextlib.suppress(BadInput, KeyError, ValueError, FileNotFoundError):  # Another run may be pruning too.
            if _OUR_NAME.fullmatch(folder.name) and not folder.is_symlink():
                header, row = read_header(str(folder)), database.execute(query, [intake.path_of(folder)]).fetchone()
                if row and header["id"] == folder.name and row[0] == (folder / RESULTS).stat().st_size:
                    runs.append(_Saved(row[2], unix_time(header["started_at"]), folder, bool(row[1])))
    return sorted(runs, reverse=True)


def _is_old(settings: HistorySettings, run: _Saved, place: int) -> bool:
    age_s = time.time() - run.began
    is_past_keeping = place >= settings.keep_count if settings.keep_count else age_s > (settings.keep_s or 0)
    return is_past_keeping and (run.is_finished or age_s > _LONGEST_RUN_S)


def _needed_runs(database: sqlite3.Connection, intake: Intake) -> set[str]:
    """The evidence of a standing failure, each host's latest run, and the runs that an acceptance record lists."""
    with transaction(database, writes=False):
        state = load_state(database, writes=False)
        faults = (fault for own in state.faults.values() for fault in own)
        needed = {fault["run"] for fault in faults if is_a_failure(fault) and not fault["ending"]}
        needed |= {results["latest"]["run"] for results in state.results.values() if results["latest"]}
        for path, lists in database.execute("SELECT path, lists FROM runs WHERE lists IS NOT NULL"):
            if intake.folder_at(path).is_dir():
                needed.update(unpacked(lists))
    return needed


def _remove(folder: Path) -> None:
    """The results and the manifest go last, so that a folder that is half removed is still known as a run."""
    for entry in sorted(folder.iterdir(), key=lambda each: (each.name == RESULTS, each.name == MANIFEST)):
        if entry.is_dir():
            _remove(entry)
        else:
            entry.unlink()
    folder.rmdir()


def prune(
    database: sqlite3.Connection,
    intake: Intake,
    settings: HistorySettings,
    baseline: Collection[str],
    warn: Callable[[str], None],
) -> None:
    needed, linked = _needed_runs(database, intake).union(baseline), (settings.report_dir / "latest").resolve()
    runs = _our_runs(database, intake, settings.report_dir)
    old = [run.folder for place, run in enumerate(runs) if _is_old(settings, run, place)]
    try:
        for folder in reversed(old):
            with contextlib.suppress(FileNotFoundError):
                if folder.name not in needed and folder.resolve() != linked and holds_only_what_was_written(folder):
                    _remove(folder)
    except OSError as error:
        warn(f"gpu_report_keep has stopped at {error.filename}: {error.strerror}.")
