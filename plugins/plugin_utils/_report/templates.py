"""Loads Jinja templates: those of the two HTML reports, and those that operators name in gpu_report_templates.

An operator's template runs in a sandbox, and its output is never evaluated again.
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
from .._settings.hostlists import fold_hosts
from .csv_files import cell_text
from .report import Report
from .text import one_line, printable

_ENVIRONMENTS: list[Environment] = []  # every environment that `templates_in` has made
_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".xml", ".svg")


def _displayed(value: object) -> object:
    if value is None:
        return "\N{EN DASH}"
    return one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def templates_in(folder: Path) -> Environment:
    """Make the environment for a folder of built-in templates. It escapes every value, and prints None as a dash."""
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_displayed,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plural"] = plural
    _ENVIRONMENTS.append(environment)
    return environment


@functools.cache
def compile_templates() -> None:
    """Compile the built-in templates early, while the controller is idle and waits for its nodes."""
    for environment in _ENVIRONMENTS:
        for name in environment.list_templates():
            environment.get_template(name)


def _without_jinja_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _JINJA_SUFFIXES else path


def output_name(template: str, taken: Collection[str]) -> str:
    """Return the name of the file that an operator's template writes. If the name is `taken`, prefix it with "own-"."""
    name = _without_jinja_suffix(Path(template)).name
    while name.lower() in {each.lower() for each in taken}:
        name = f"own-{name}"
    return name


def _quoted_cell(value: object) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="").writerow([cell_text(value)])
    return text.getvalue()


def load_template(template: str) -> Template:
    """Load an operator's template, or raise BadInput. The template may include other files from its folder."""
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


def render_operator_template(template: str, report: Report) -> str:
    return printable(load_template(template).render(report.document, report=report.document, causes=report.causes))
