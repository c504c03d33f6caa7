"""The report folders that share a history. They are listed beside it, as a rebuild cannot ask the damaged file."""

from __future__ import annotations

import os
import sqlite3
from pathlib import Path

from .settings import FILE_NAME


def _list_of(history: Path) -> Path:
    return history.with_name(f"{history.name}.folders")


def _listed(history: Path) -> list[str]:
    return os.fsdecode(_list_of(history).read_bytes()).splitlines() if _list_of(history).exists() else []


def report_dirs(history: Path, own: Path) -> list[Path]:
    others = ((history.parent / line).resolve() for line in _listed(history) if line)
    return [own, *dict.fromkeys(folder for folder in others if folder != own.resolve())]


def enlist(database: sqlite3.Connection, history: Path, own: Path) -> None:
    """A history in its usual place needs no list until another folder uses it."""
    listed = _listed(history)
    if listed or history != own / FILE_NAME:
        known = {os.path.dirname(path) or "." for (path,) in database.execute("SELECT path FROM runs")}
        with _list_of(history).open("ab") as file:
            file.write(b"".join(os.fsencode(folder) + b"\n" for folder in sorted(known.difference(listed))))
