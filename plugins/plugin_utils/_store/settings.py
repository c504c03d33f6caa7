"""Where the history is, and which run folders are kept."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core.input import BadInput, absolute_path, is_unset, parse_boolean, shown
from .._runs.folder import DEFAULT_DIR
from .._settings.variables import Variables

FILE_NAME = "history.sqlite"
_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "y": 365 * 24}


@dataclass(frozen=True)
class HistorySettings:
    path: Path | None  # None if the history is turned off
    report_dir: Path
    keep_count: int | None = None
    keep_s: float | None = None


def _history_path(given: object, report_dir: Path) -> Path | None:
    """Parse gpu_history, which is a boolean, a file or a folder."""
    with contextlib.suppress(BadInput):
        return report_dir / FILE_NAME if is_unset(given) or parse_boolean(given, "gpu_history") else None
    if not isinstance(given, str):
        raise BadInput(f"gpu_history is {shown(given)}; give the path of a file, or false.")
    path = Path(absolute_path(given))
    return path / FILE_NAME if path.is_dir() or given.rstrip().endswith("/") else path


def _parse_keep(given: object) -> tuple[int | None, float | None]:
    """Parse gpu_report_keep into a number of runs or an age in seconds. Both are None if all runs are kept."""
    text = str(given).strip().lower()
    if is_unset(given) or text in ("all", "forever", "false"):
        return None, None
    if (count := re.fullmatch(r"(\d{1,9})(?:\s*runs?)?", text)) and int(count[1]):
        return int(count[1]), None
    # Minutes are not accepted: "6m" could be meant as months, and would then delete nearly every run.
    age = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)\s*(h|hrs?|hours?|d|days?|w|weeks?|y|years?)", text)
    if age and float(age[1]):
        return None, float(age[1]) * _HOURS[age[2][0]] * 3600
    raise BadInput(
        f"gpu_report_keep is {shown(given)}; give a number of runs from 1, a time such as 90d or 12h, or all."
    )


def read_history_settings(variables: Variables) -> HistorySettings:
    report_dir = Path(absolute_path(variables.get("gpu_report_dir", DEFAULT_DIR)))
    path = _history_path(variables.get("gpu_history"), report_dir)
    keep = _parse_keep(variables.get("gpu_report_keep"))
    if any(keep) and not path:
        raise BadInput("gpu_report_keep needs the history, which knows the runs that are evidence. gpu_history is off.")
    return HistorySettings(path, report_dir, *keep)
