"""Finds a record's JSON where it was saved. Copying it takes a tenth of the time that encoding it again would."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ...module_utils._core.untyped import Json, to_json

BULKY = ("record", "info")  # In such an event, the key of the same name holds nearly all, and comes last.


class _Span(NamedTuple):
    path: Path
    start: int
    length: int
    checksum: int


class _AsSaved(dict[str, Any]):
    """What this very code judged and saved. It must never be changed; any copy is a plain dict, and may be."""

    __slots__ = ("span",)
    span: _Span

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def is_as_saved(value: Mapping[str, object]) -> bool:
    return isinstance(value, _AsSaved)


def as_saved(event: Json, line: bytes, path: Path, line_start: int) -> Json:
    """The event, knowing where its bulk is. `line` is what Texts.line gave for it."""
    if (kind := event["event"]) not in BULKY or not event[kind]:
        return event
    key = f',"{kind}":'.encode()  # No text can hold this, as its quotes would be escaped.
    start = line.index(key) + len(key)
    text = memoryview(line)[start : -len("}\n")]
    bulk = _AsSaved(event[kind])
    bulk.span = _Span(path, line_start + start, len(text), zlib.crc32(text))
    return {**event, kind: bulk}


class Texts(contextlib.ExitStack):
    """Gives values as JSON. It keeps the last file open until it is closed."""

    _path: Path | None = None
    _file: BinaryIO

    def _read(self, span: _Span) -> bytes:
        if span.path != self._path:
            self.close()
            self._path = None
            self._file, self._path = self.enter_context(span.path.open("rb", buffering=0)), span.path
        self._file.seek(span.start)
        return self._file.read(span.length)

    def of(self, value: object) -> bytes:
        if isinstance(value, _AsSaved):
            with contextlib.suppress(OSError):  # The disk may have been full, or the file moved or edited since.
                if zlib.crc32(text := self._read(value.span)) == value.span.checksum:
                    return text
        return to_json(value).encode()

    def line(self, event: Json) -> bytes:
        if (kind := event["event"]) not in BULKY:
            return self.of(event) + b"\n"
        head = self.of({key: value for key, value in event.items() if key != kind})
        return b'%s,"%s":%s}\n' % (head[:-1], kind.encode(), self.of(event[kind]))
