"""report.json. It is made a host at a time, so that a large fleet's text is never in memory whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._core.untyped import to_json
from .._runs.texts import Texts
from .document import HostReport
from .report import Report


def _left_open(members: Mapping[str, object], *to_follow: str) -> str:
    return to_json({key: value for key, value in members.items() if key not in to_follow}).removesuffix("}")


def _host(host: HostReport, texts: Texts) -> Iterator[str | bytes]:
    yield from (_left_open(host, "info", "probes"), ',"info":', texts.of(host["info"]), ',"probes":{')
    for place, (key, record) in enumerate(host["probes"].items()):
        yield from (f"{',' * bool(place)}{to_json(key)}:", texts.of(record))
    yield "}}"


def render_json(report: Report) -> Iterator[str | bytes]:
    """Each host has a line of its own."""
    yield _left_open(report.document, "hosts") + ',\n"hosts":{'
    with Texts() as texts:
        for place, (name, host) in enumerate(report.document["hosts"].items()):
            yield f"{',' * bool(place)}\n{to_json(name)}:"
            yield from _host(host, texts)
    yield "}}\n"
