"""What the two HTML files share: how their templates are loaded, and how any text in them stays text."""

from __future__ import annotations

import functools
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ...module_utils._core.units import plural
from .text import one_line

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
