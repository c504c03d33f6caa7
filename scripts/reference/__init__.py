"""Generates the reference pages from the code's declarations. `make docs` writes them."""

from __future__ import annotations

from pathlib import Path

from . import checks, metrics, records, variables

_DOCS = Path(__file__).parents[2] / "docs"


def generated_files() -> dict[Path, str]:
    return {
        variables.VALIDATE_SPEC: variables.render_role_spec(),
        _DOCS / "checks.md": checks.render(),
        _DOCS / "metrics.md": metrics.render(),
        _DOCS / "records.md": records.render(),
        _DOCS / "variables.md": variables.render(),
    }
