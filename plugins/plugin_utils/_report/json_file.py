"""report.json. It is made a host at a time, so that a large fleet's text is never in memory whole."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.untyped import to_json
from .._saved.texts import Texts
from .document import HostReport
from .report import Report


def _without(members: object, *keys: str) -> str:
    """An object that is still open, for these keys to follow."""
    assert isinstance(members, dict)
    return to_json({key: value for key, value in members.items() if key not in keys})[:-1]


def _host(host: HostReport, texts: Texts) -> str:
    records = b",".join([b"%s:%s" % (texts.of(key), texts.of(record)) for key, record in host["probes"].items()])
    return (
        f'{_without(host, "info", "probes")},"info":{texts.of(host["info"]).decode()},"probes":{{{records.decode()}}}}}'
    )


def render_json(report: Report) -> Iterator[str]:
    """Each host has a line of its own."""
    yield _without(report.document, "hosts") + ',\n"hosts":{'
    with Texts() as texts:
        for place, (name, host) in enumerate(report.document["hosts"].items()):
            yield f"{',' if place else ''}\n{to_json(name)}:"
            yield _host(host, texts)
    yield "}}\n"
