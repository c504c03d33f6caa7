"""report.html."""

from __future__ import annotations

import html

from ..plain import render_text
from ..report import Report


def render_page(report: Report) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{html.escape(''.join(render_text(report.document)))}</pre>"
