"""Writes a run's report files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...module_utils._findings import Json
from .._saved.folder import RESULTS
from .inventory import render_inventory
from .junit import render_junit
from .metrics import render_metrics
from .own_templates import load_template, output_name, render_own
from .page.render import render_page
from .plain import render_text, short_summary
from .report import Report
from .retest import render_retest
from .spreadsheet import render_csv
from .text import compact_json, sentence

Renderer = Callable[[Report], Iterable[str]]  # gives a file's text, whole or in pieces


def _render_json(report: Report) -> Iterator[str]:
    """A line for each host, so that a large fleet's text is never in memory whole."""
    rest = {key: value for key, value in report.document.items() if key != "hosts"}
    yield compact_json(rest).removesuffix("}") + ',"hosts":{'
    for place, (name, host) in enumerate(report.document["hosts"].items()):
        yield f"{',' if place else ''}\n{compact_json(name)}:{compact_json(host)}"
    yield "\n}}\n"


STANDARD_FILES: dict[str, Renderer] = {
    "retest.txt": lambda report: render_retest(report.document),
    "report.json": _render_json,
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


def write_files(folder: Path, document: Json, templates: list[str]) -> list[str]:
    """Returns a complaint for each file that could not be written; the others are written all the same."""
    report, renderers, complaints = Report(document), dict(STANDARD_FILES), []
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
