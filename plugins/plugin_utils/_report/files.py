"""Lists a run's report files, and writes them into the run's folder."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .._runs.codec import encode
from .._runs.folder import EVIDENCE, RESULTS, TICKETS, private_mode, write_manifest
from .acceptance.render import render_acceptance
from .atomic import write_atomically
from .csv_files import OTHER_KINDS, render_gpus, render_parts
from .inventory import render_inventory
from .junit import render_junit
from .page.render import render_page
from .plain_text import render_text
from .prometheus import render_metrics
from .report import Report
from .retest import render_retest
from .summary import GATE_FILE, gate_headline, render_gate
from .templates import load_template, output_name, render_operator_template
from .text import sentence
from .tickets.ticket import ticket_files, ticket_lines

Renderer = Callable[[Report], Iterable["str | bytes"]]  # returns a file's text, whole or in pieces


def render_json(report: Report) -> Iterator[bytes]:
    """Yield report.json with one line for each host, so that a large fleet's text is never all in memory."""
    yield b"{"
    for key, value in report.document.items():
        if key != "hosts":
            yield b"%s:%s," % (encode(key), encode(value))
    yield b'\n"hosts":{'
    separator = b"\n"
    for name, host in report.document["hosts"].items():
        yield from (separator, encode(name), b":", encode(host))
        separator = b",\n"
    yield b"}}\n"


STANDARD_FILES: dict[str, Renderer] = {
    "retest.txt": render_retest,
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
# Other users may read these files. They never quote the output of a site check (the user's own script), which may hold
# secrets.
_PUBLIC_FILES = ("retest.txt", "acceptance.html", "metrics.prom", "inventory.yml")


class UnwrittenFile(NamedTuple):
    path: Path
    cause: str

    def __str__(self) -> str:
        return sentence(f"{self.path} could not be written: {self.cause}.", 600)


def check_templates(templates: list[str]) -> None:
    """Raise BadInput if an operator's template is missing or does not parse."""
    for template in templates:
        load_template(template)


def describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "the controller ran out of memory"
    why = error.strerror if isinstance(error, OSError) and error.strerror else f"{type(error).__name__}: {error}"
    return why.rstrip(".")


def _render_ticket(host: str, report: Report) -> Iterable[str]:
    return (line + "\n" for line in ticket_lines(report, host))


def _renderers_by_path(report: Report, templates: list[str]) -> dict[str, Renderer]:
    renderers = dict(STANDARD_FILES)
    if gate_headline(report.document):
        renderers[GATE_FILE] = lambda report: render_gate(report.document)
    for template in dict.fromkeys(templates):
        name = output_name(template, [RESULTS, TICKETS, EVIDENCE, *renderers])
        renderers[name] = functools.partial(render_operator_template, template)
    return renderers | {path: functools.partial(_render_ticket, host) for path, host in ticket_files(report).items()}


def write_files(folder: Path, report: Report, templates: list[str]) -> list[UnwrittenFile]:
    """Write every file that can be written, and return the files that could not be."""
    unwritten = []
    renderers = _renderers_by_path(report, templates)
    for name, render in renderers.items():
        try:
            (folder / name).parent.mkdir(exist_ok=True)
            is_public = name in _PUBLIC_FILES or name.startswith(f"{TICKETS}/")
            write_atomically(folder / name, render(report), 0o666 if is_public else private_mode(folder))
        except Exception as error:  # An operator's template can raise anything.
            unwritten.append(UnwrittenFile(folder / name, describe_error(error)))
    write_manifest(folder, renderers)
    return unwritten
