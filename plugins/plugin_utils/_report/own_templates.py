"""Operators' own Jinja templates. They run in a sandbox, and what they print is never evaluated again."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection
from pathlib import Path

from jinja2 import FileSystemLoader, StrictUndefined, Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...module_utils._core.input import BadInput
from .report import Report
from .spreadsheet import as_text
from .text import fold_hosts, printable

_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".xml", ".svg")


def _without_jinja_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _JINJA_SUFFIXES else path


def output_name(template: str, taken: Collection[str]) -> str:
    name = _without_jinja_suffix(Path(template)).name
    while name.lower() in {each.lower() for each in taken}:
        name = f"own-{name}"
    return name


def _quoted_cell(value: object) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="").writerow([as_text(value)])
    return text.getvalue()


def load_template(template: str) -> Template:
    """Raises BadInput. It may include the files in its own folder."""
    path = Path(template)
    environment = ImmutableSandboxedEnvironment(
        loader=FileSystemLoader(path.parent),
        autoescape=_without_jinja_suffix(path).suffix.lower() in _MARKUP_SUFFIXES,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(fold_hosts=fold_hosts, csv_cell=_quoted_cell)
    try:
        return environment.from_string(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        why = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        why = "is not UTF-8 text"
    except TemplateSyntaxError as error:
        why = f"has an error in line {error.lineno}: {str(error.message).rstrip('.')}"
    raise BadInput(f"In gpu_report_templates: {template} {why}.")


def render_own(template: str, report: Report) -> str:
    return printable(load_template(template).render(report.document, report=report.document, causes=report.causes))
