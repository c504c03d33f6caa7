"""acceptance.html: the record on which a delivery is signed."""

from __future__ import annotations

from collections.abc import Iterator

from markupsafe import escape

from ..notices import fleet_headline
from ..report import Report


def render_acceptance(report: Report) -> Iterator[str]:
    yield f"<!doctype html><h1>{escape(fleet_headline(report.document))}</h1>"
