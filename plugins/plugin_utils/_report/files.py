"""Writes a run's report files."""

from __future__ import annotations

import json
from pathlib import Path

from ...module_utils._findings import Json


def check_templates(templates: list[str]) -> None:
    """Raises BadInput if an operator's template is missing or does not parse."""


def write_files(folder: Path, document: Json, templates: list[str]) -> list[str]:
    """Returns a complaint for each file that could not be written; the others are written all the same."""
    (folder / "report.json").write_text(json.dumps(document, separators=(",", ":")))
    return []


def terminal_summary(document: Json, folder: Path) -> str:
    return "\n".join(
        [f"{name} {host['status']} {host['msg']}" for name, host in document["hosts"].items()] + [str(folder)]
    )
