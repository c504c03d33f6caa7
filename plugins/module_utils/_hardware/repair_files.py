"""The files in which a repair step tells the probes what it has done in this boot. Root writes them; all can read."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from .._core.node_state import repair_folder, write_durably
from .._core.trust import first_untrusted_path
from .._core.untyped import Json
from .host import boot_id

_UNRESTORED = "unrestored.json"


def read_repair_file(host_root: str, name: str) -> Json:
    """Return nothing if the file is missing or damaged, is from an earlier boot, or may be another user's work."""
    path = repair_folder(host_root) / name
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), path.open() as file:
        status, saved = os.fstat(file.fileno()), json.load(file)
        is_trusted = status.st_uid == 0 and not status.st_mode & 0o022 and not first_untrusted_path(str(path))
        if is_trusted and saved["boot"] and saved["boot"] == boot_id(Path(host_root)):
            return dict(saved)
    return {}


def write_repair_file(host_root: str, name: str, content: Json) -> None:
    """Raises OSError."""
    write_durably(repair_folder(host_root) / name, json.dumps({"boot": boot_id(Path(host_root)), **content}))


def read_unrestored(host_root: str) -> dict[str, str]:
    """Return, by the step's id, what each step of this boot has changed and has not put back."""
    steps = read_repair_file(host_root, _UNRESTORED).get("steps")
    return {step_id: str(text) for step_id, text in steps.items()} if isinstance(steps, dict) else {}


def save_unrestored(host_root: str, step_id: str, text: str) -> None:
    """An empty `text` says that the step has put everything back. Raises OSError."""
    steps = read_unrestored(host_root) | {step_id: text}
    write_repair_file(host_root, _UNRESTORED, {"steps": {step_id: text for step_id, text in steps.items() if text}})
