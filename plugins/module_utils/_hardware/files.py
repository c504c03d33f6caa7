"""Reads small files in sysfs and procfs. A file that cannot be read gives None."""

from __future__ import annotations

import re
from pathlib import Path


def read_text(path: Path, most_characters: int = 1 << 16) -> str | None:
    try:
        with path.open(errors="replace") as file:
            return file.read(most_characters).strip()
    except OSError:
        return None


def read_integer(path: Path) -> int | None:
    text = read_text(path) or ""
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None
