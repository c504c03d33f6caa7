"""report.json, with a line for each host, so that a large fleet's text is never in memory whole."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._findings import Json
from .report import Report
from .text import compact_json


def _opened_at(whole: Json, key: str) -> str:
    """The object with all its other members, up to the brace that opens this one."""
    others = {name: value for name, value in whole.items() if name != key}
    return f'{compact_json(others)[:-1]},"{key}":{{'


def _record(record: Json, report: Report) -> str:
    """Records are most of the file, and encoding them again would be most of the time spent on a report."""
    saved = report.saved_text(record)
    return saved if saved and "NaN" not in saved and "Infinity" not in saved else compact_json(record)


def render_json(report: Report) -> Iterator[str]:
    yield _opened_at(report.document, "hosts")
    for place, (name, host) in enumerate(report.document["hosts"].items()):
        records = ",".join(f"{compact_json(key)}:{_record(record, report)}" for key, record in host["probes"].items())
        yield f"{',' if place else ''}\n{compact_json(name)}:{_opened_at(host, 'probes')}{records}}}}}"
    yield "\n}}\n"
