"""Finds a record's JSON where it was saved. Copying it takes a tenth of the time that encoding it again would."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from ...module_utils._core.record import Record
from ...module_utils._core.untyped import Json, to_json

BULKY = ("record", "info")  # In such an event, the key of the same name holds nearly all, and comes last.


class _Span(NamedTuple):
    path: Path
    start: int
    length: int
    checksum: int
    outdated: bytes = b""  # the text of its thresholds, if the record has been given others since


class _AsSaved(dict[str, Any]):
    """What this very code judged and saved. It must never be changed; any copy is a plain dict, and may be."""

    __slots__ = ("span",)
    span: _Span

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def is_as_saved(value: Mapping[str, object]) -> bool:
    return isinstance(value, _AsSaved)


def _thresholds_text(record: Mapping[str, Any]) -> bytes:
    return to_json({key: record[key] for key in ("thresholds", "model_thresholds")})[1:-1].encode()


def with_thresholds(record: Record, thresholds: Json, model_thresholds: dict[str, Json]) -> Record:
    """For a record as it was saved, and thresholds that would not change how it is judged."""
    if (thresholds, model_thresholds) == (record["thresholds"], record["model_thresholds"]):
        return record
    span, renewed = (
        cast(_AsSaved, record).span,
        _AsSaved(record, thresholds=thresholds, model_thresholds=model_thresholds),
    )
    renewed.span = span._replace(outdated=span.outdated or _thresholds_text(record))
    return cast(Record, renewed)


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
                text, outdated = self._read(value.span), value.span.outdated
                if zlib.crc32(text) == value.span.checksum and (not outdated or text.count(outdated) == 1):
                    return text.replace(outdated, _thresholds_text(value)) if outdated else text
        return to_json(value).encode()

    def line(self, event: Json) -> bytes:
        if (kind := event["event"]) not in BULKY:
            return self.of(event) + b"\n"
        head = self.of({key: value for key, value in event.items() if key != kind})
        return b'%s,"%s":%s}\n' % (head[:-1], kind.encode(), self.of(event[kind]))
