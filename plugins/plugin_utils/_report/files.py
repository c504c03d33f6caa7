"""Writes a run's report files."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from .._runs.folder import EVIDENCE, RESULTS, TICKETS
from . import gate
from .acceptance.render import render_acceptance
from .atomic import write_atomically
from .inventory import render_inventory
from .json_file import render_json
from .junit import render_junit
from .own_templates import load_template, output_name, render_own
from .page.render import render_page
from .plain import render_text
from .prometheus import render_metrics
from .report import Report
from .retest import render_retest
from .second_core import start_beside
from .spreadsheet import OTHER_KINDS, render_gpus, render_parts
from .text import sentence
from .tickets.files import ticket_files
from .tickets.ticket import ticket_lines

Renderer = Callable[[Report], Iterable["str | bytes"]]  # gives a file's text, whole or in pieces


STANDARD_FILES: dict[str, Renderer] = {
    "retest.txt": lambda report: render_retest(report.document),
    "report.json": render_json,
    "report.txt": render_text,
    "report.html": render_page,
    "acceptance.html": render_acceptance,
    "gpus.csv": render_gpus,
    **{f"{kind}s.csv": functools.partial(render_parts, kind) for kind in OTHER_KINDS},
    "junit.xml": render_junit,
    "metrics.prom": render_metrics,
    "inventory.yml": lambda report: render_inventory(report.document["hosts"]),
}


# For a large fleet a second process writes these. They take as long as the page and the others.
_BESIDE_THE_PAGE = [name for name in STANDARD_FILES if not name.endswith(("report.html", ".txt", ".yml"))]
_LARGE_FLEET = 100


def check_templates(templates: list[str]) -> None:
    """Raises BadInput if an operator's template is missing or does not parse."""
    for template in templates:
        load_template(template)


def cause_of(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "the controller ran out of memory"
    why = error.strerror if isinstance(error, OSError) and error.strerror else f"{type(error).__name__}: {error}"
    return why.rstrip(".")


def _render_ticket(host: str, report: Report) -> Iterable[str]:
    return (line + "\n" for line in ticket_lines(report, host))


def _renderers(report: Report, templates: list[str]) -> dict[str, Renderer]:
    renderers = dict(STANDARD_FILES)
    if gate.gate_headline(report.document):
        renderers[gate.FILE] = lambda report: gate.render_gate(report.document)
    for template in dict.fromkeys(templates):
        renderers[output_name(template, [RESULTS, TICKETS, EVIDENCE, *renderers])] = functools.partial(
            render_own, template
        )
    return renderers | {path: functools.partial(_render_ticket, host) for path, host in ticket_files(report).items()}


def _write(folder: Path, report: Report, renderers: dict[str, Renderer]) -> list[str]:
    complaints = []
    for name, render in renderers.items():
        try:
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomically(folder / name, render(report))
        except Exception as error:  # An operator's template can raise anything.
            complaints.append(sentence(f"{folder / name} could not be written: {cause_of(error)}.", 600))
    return complaints


def write_files(folder: Path, report: Report, templates: list[str]) -> list[str]:
    """Returns a complaint for each file that could not be written; the others are written all the same."""
    renderers = _renderers(report, templates)
    # A run that was read from the disk takes several times the memory, and a fork would copy much of it.
    if len(report.hosts) < _LARGE_FLEET or report.run.header.get("sources"):
        return _write(folder, report, renderers)
    beside = {name: renderers.pop(name) for name in _BESIDE_THE_PAGE}
    _ = report.subjects  # Both processes need them.
    were_written = start_beside(lambda: not _write(folder, report, beside))
    complaints = _write(folder, report, renderers)
    return complaints if were_written() else _write(folder, report, beside) + complaints
