"""Removes old run folders. The history keeps their figures."""

from __future__ import annotations

import contextlib
import re
import sqlite3
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ...module_utils._core.input import BadInput
from ...module_utils._core.units import unix_time
from ...module_utils._core.untyped import to_json
from .._runs.folder import EVIDENCE, RESULTS, TICKETS, read_header
from .intake import STANDING_FILE, Intake
from .settings import HistorySettings

_OUR_NAME = re.compile(r"\d{8}T\d{6}Z(-\d+)?")
_LONGEST_RUN_S = 8 * 86400  # One that has no end may still be going until then.


def _our_runs(report_dir: Path) -> list[tuple[int, Path]]:
    """Each with the time at which it began, the newest first. A folder that was renamed is someone's own."""
    runs = []
    for folder in report_dir.iterdir():
        with contextlib.suppress(BadInput, KeyError, ValueError):
            if _OUR_NAME.fullmatch(folder.name) and not folder.is_symlink():
                header = read_header(str(folder))
                runs += [(unix_time(header["started_at"]), folder)] * (header["id"] == folder.name)
    return sorted(runs, reverse=True)


def _is_old(settings: HistorySettings, began: int, place: int, finished: bool) -> bool:
    age_s = time.time() - began
    is_past_keeping = place >= settings.keep_count if settings.keep_count else age_s > (settings.keep_s or 0)
    return is_past_keeping and (finished or age_s > _LONGEST_RUN_S)


def _is_ours_to_remove(entry: Path, our_files: Collection[str]) -> bool:
    """Evidence is not: someone asked for it, a vendor may still want it, and it cannot be collected again."""
    if entry.name == TICKETS and entry.is_dir() and not entry.is_symlink():
        return all(each.suffix == ".txt" and each.is_file() for each in entry.iterdir())
    return entry.name in (*our_files, RESULTS, STANDING_FILE) and entry.name not in (TICKETS, EVIDENCE)


def _remove(folder: Path) -> None:
    """The results go last, so that a folder that is half removed is still known as a run."""
    for entry in sorted(folder.iterdir(), key=lambda each: each.name == RESULTS):
        if entry.name == TICKETS:
            _remove(entry)
        else:
            entry.unlink()
    folder.rmdir()


def _note_what_stands(database: sqlite3.Connection, folder: Path, finished: bool) -> None:
    """The runs that cleared its other failures may go, and a rebuild would then bring those back.

    A run with no end may yet find more, so of such a one those that have ended are noted.
    """
    query = "SELECT key FROM failures WHERE (ended IS NULL) = ? AND run = ?"
    if (keys := [key for (key,) in database.execute(query, [finished, folder.name])]) or finished:
        draft = folder / f".{STANDING_FILE}"
        draft.write_text(to_json({"open" if finished else "ended": keys}))
        draft.replace(folder / STANDING_FILE)


def prune(
    database: sqlite3.Connection,
    intake: Intake,
    settings: HistorySettings,
    our_files: Collection[str],
    baseline: Collection[str],
    warn: Callable[[str], None],
) -> None:
    """Spares the evidence of a standing failure, each host's latest run, the baseline, and others' files."""
    evidence = {run for (run,) in database.execute("SELECT run FROM failures WHERE ended IS NULL AND binding")}
    evidence.update(baseline)
    latest = {key for (key,) in database.execute("SELECT shown FROM hosts")}
    linked, doomed, spared = (settings.report_dir / "latest").resolve(), [], []
    for place, (began, folder) in enumerate(_our_runs(settings.report_dir)):
        query = "SELECT size, key, finished FROM files WHERE path = ?"
        size, key, finished = database.execute(query, [intake.path_of(folder)]).fetchone() or (None, None, False)
        with contextlib.suppress(FileNotFoundError):  # Another run is pruning too.
            if size == (folder / RESULTS).stat().st_size:
                has_only_ours = all(_is_ours_to_remove(each, our_files) for each in folder.iterdir())
                is_needed = folder.name in evidence or key in latest or folder.resolve() == linked or not has_only_ours
                if _is_old(settings, began, place, finished) and not is_needed:
                    doomed.append(folder)
                else:
                    spared.append((folder, finished))
    try:
        for folder, finished in spared if doomed else ():
            _note_what_stands(database, folder, finished)
        for folder in reversed(doomed):
            with contextlib.suppress(FileNotFoundError):
                _remove(folder)
    except OSError as error:
        warn(f"gpu_report_keep has stopped at {error.filename}: {error.strerror}.")
