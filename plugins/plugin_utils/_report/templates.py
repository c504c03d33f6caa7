"""What the two HTML files share: how their templates are loaded, and how any text in them stays text.

Operators' own Jinja templates. They run in a sandbox, and what they print is never evaluated again.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import csv
import functools
import io
from collections.abc import Collection
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from ...module_utils._core.input import BadInput
from ...module_utils._core.units import plural
from .csv_files import as_text
from .report import Report
from .text import fold_hosts, one_line, printable

_MADE: list[Environment] = []


def _as_text(value: object) -> object:
    if value is None:
        return "\N{EN DASH}"
    return one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def templates_in(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plural"] = plural
    _MADE.append(environment)
    return environment


@functools.cache
def compile_templates() -> None:
    """Ahead of need, while the controller only waits for its nodes."""
    for environment in _MADE:
        for name in environment.list_templates():
            environment.get_template(name)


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
