"""Writes a run's report files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from ...module_utils._findings import Json
from .._saved.folder import RESULTS
from .inventory import render_inventory
from .json_file import render_json
from .junit import render_junit
from .metrics import render_metrics
from .own_templates import load_template, output_name, render_own
from .page.render import render_page
from .plain import render_text, short_summary
from .report import Report, SavedText
from .retest import render_retest
from .spreadsheet import render_csv
from .text import sentence

Renderer = Callable[[Report], Iterable[str]]  # gives a file's text, whole or in pieces


STANDARD_FILES: dict[str, Renderer] = {
    "retest.txt": lambda report: render_retest(report.document),
    "report.json": render_json,
    "report.txt": lambda report: render_text(report.document),
    "report.html": render_page,
    "gpus.csv": render_csv,
    "junit.xml": render_junit,
    "metrics.prom": render_metrics,
    "inventory.yml": lambda report: render_inventory(report.document["hosts"]),
}


def check_templates(templates: list[str]) -> None:
    """Raises BadInput if an operator's template is missing or does not parse."""
    for template in templates:
        load_template(template)


def _write_atomically(path: Path, text: Iterable[str]) -> None:
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines([text] if isinstance(text, str) else text)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_files(folder: Path, document: Json, templates: list[str], saved_text: SavedText | None = None) -> list[str]:
    """Returns a complaint for each file that could not be written; the others are written all the same."""
    report, renderers, complaints = Report(document, saved_text), dict(STANDARD_FILES), []
    for template in dict.fromkeys(templates):
        renderers[output_name(template, [RESULTS, *renderers])] = functools.partial(render_own, template)
    for name, render in renderers.items():
        try:
            _write_atomically(folder / name, render(report))
        except Exception as error:  # An operator's template can raise anything.
            why = (
                error.strerror if isinstance(error, OSError) and error.strerror else f"{type(error).__name__}: {error}"
            )
            complaints.append(sentence(f"{folder / name} could not be written: {why.rstrip('.')}.", 600))
    return complaints


def terminal_summary(document: Json, folder: Path) -> str:
    return short_summary(document, folder)
