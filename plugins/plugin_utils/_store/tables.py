"""Stores the fleet's state as rows of SQLite. A row is read only when it is needed, so a small run reads few."""

from __future__ import annotations

import dataclasses
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, MutableMapping
from typing import Any

from .._runs.codec import decode, encode
from .._state.observation import HISTORY_COUNTER
from .._state.state import State, Validation

_TABLES = (
    "CREATE TABLE counter (name TEXT, sequence INTEGER, others BLOB)",
    # A row is one item of one of `State`'s mappings, and `kind` names the mapping. Only validations have a `host`.
    "CREATE TABLE state (kind TEXT, key BLOB, host BLOB, value BLOB, PRIMARY KEY (kind, key))",
    "CREATE INDEX state_by_host ON state (host) WHERE host IS NOT NULL",
    # A row is a saved run that has been read. The run is read again if the size of its results.jsonl changes.
    # `lists` is set only if the playbook `report` made the run: the ids of the runs that its acceptance record cites.
    "CREATE TABLE runs (path TEXT PRIMARY KEY, size INTEGER, run TEXT, finished INTEGER, sequence INTEGER, lists BLOB)",
)
_MAPPINGS = [
    field.name
    for field in dataclasses.fields(State)
    if field.name not in ("is_a_history", "counter", "sequence", "other_counters")
]
_MAX_UNSAVED_ROWS = 500  # Past this many changed rows, a `StoredMapping` writes them out, to limit memory use.
_DELETED = object()


def new_counter() -> str:
    """Return a random name for a history's counter, so that two histories' sequence numbers are never compared."""
    return HISTORY_COUNTER + secrets.token_hex(6)


def create_tables(database: sqlite3.Connection) -> None:
    for statement in _TABLES:
        database.execute(statement)
    database.execute("INSERT INTO counter VALUES (?, 0, ?)", [new_counter(), packed({})])


def packed(value: object) -> bytes:
    """Return the value as compressed JSON. zlib's checksum also detects a flipped bit, which SQLite would not."""
    return zlib.compress(encode(value), 1)


def unpacked(blob: bytes) -> Any:
    return decode(zlib.decompress(blob))


def _as_bytes(key: str) -> bytes:
    """Encode a key as bytes. Python holds a name's invalid UTF-8 as surrogates, which SQLite's text type refuses."""
    return key.encode(errors="surrogatepass")


class StoredMapping(MutableMapping[str, Any]):
    """One of `State`'s mappings, backed by the table `state`. Assignments and deletions stay in memory until `save`."""

    def __init__(self, database: sqlite3.Connection, kind: str, writes: bool) -> None:
        self._database, self._kind, self._writes = database, kind, writes
        self._unsaved: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self._unsaved:
            value = self._unsaved[key]
        else:
            query = "SELECT value FROM state WHERE kind = ? AND key = ?"
            row = self._database.execute(query, [self._kind, _as_bytes(key)]).fetchone()
            value = unpacked(row[0]) if row else _DELETED
        if value is _DELETED:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self._unsaved[key] = value
        if self._writes and len(self._unsaved) > _MAX_UNSAVED_ROWS:
            self.save()

    def __delitem__(self, key: str) -> None:
        self[key] = _DELETED

    def __iter__(self) -> Iterator[str]:
        rows = self._database.execute("SELECT key FROM state WHERE kind = ? ORDER BY key", [self._kind])
        keys = dict.fromkeys([*(key.decode(errors="surrogatepass") for (key,) in rows), *self._unsaved])
        return iter([key for key in keys if self._unsaved.get(key) is not _DELETED])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def save(self) -> None:
        for key, value in self._unsaved.items():
            if value is _DELETED:
                self._database.execute("DELETE FROM state WHERE kind = ? AND key = ?", [self._kind, _as_bytes(key)])
            else:
                host = _as_bytes(value["host"]) if self._kind == "validations" else None
                row = self._kind, _as_bytes(key), host, packed(value)
                self._database.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?, ?)", row)
        self._unsaved.clear()


def load_state(database: sqlite3.Connection, *, writes: bool) -> State:
    """Return the state, for use within one transaction. Without `writes`, changes to it never reach the file."""
    counter, sequence, others = database.execute("SELECT * FROM counter").fetchone()
    mappings = {kind: StoredMapping(database, kind, writes) for kind in _MAPPINGS}
    return State(is_a_history=True, counter=counter, sequence=sequence, other_counters=unpacked(others), **mappings)


def save_state(database: sqlite3.Connection, state: State) -> None:
    for kind in _MAPPINGS:
        getattr(state, kind).save()
    database.execute("UPDATE counter SET sequence = ?, others = ?", [state.sequence, packed(state.other_counters)])


def validations_of(database: sqlite3.Connection, host: str) -> list[Validation]:
    """Return the host's validations, in the order in which the history applied them."""
    rows = database.execute("SELECT value FROM state WHERE host = ?", [_as_bytes(host)])
    return sorted((unpacked(value) for (value,) in rows), key=lambda validation: validation["sequence"])
