"""report.json. It is made a host at a time, so that a large fleet's text is never in memory whole."""

from __future__ import annotations

from collections.abc import Iterator

from .._runs.codec import encode
from .report import Report


def render_json(report: Report) -> Iterator[bytes]:
    """Each host has a line of its own."""
    yield b"{"
    for key, value in report.document.items():
        if key != "hosts":
            yield b"%s:%s," % (encode(key), encode(value))
    yield b'\n"hosts":{'
    separator = b"\n"
    for name, host in report.document["hosts"].items():
        yield from (separator, encode(name), b":", encode(host))
        separator = b",\n"
    yield b"}}\n"
