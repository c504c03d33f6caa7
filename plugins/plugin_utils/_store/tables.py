"""The fleet's state as rows of SQLite. A row is read when the state asks for it, so a small run reads few."""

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
    # `kind` is the name of a mapping of State. `host` is set for a validation.
    "CREATE TABLE state (kind TEXT, key BLOB, host BLOB, value BLOB, PRIMARY KEY (kind, key))",
    "CREATE INDEX state_by_host ON state (host) WHERE host IS NOT NULL",
    # A saved run, by its path from this file's folder. It is read again if its size changes.
    # `lists` is set for a run that the playbook report made: the ids of the runs that its acceptance record lists.
    "CREATE TABLE runs (path TEXT PRIMARY KEY, size INTEGER, run TEXT, finished INTEGER, sequence INTEGER, lists BLOB)",
)
_KINDS = [
    field.name
    for field in dataclasses.fields(State)
    if field.name not in ("is_a_history", "counter", "sequence", "other_counters")
]
_MOST_UNSAVED = 500  # rows of one kind. A large run's would otherwise all be in memory at once.
_DELETED = object()


def new_counter() -> str:
    """The numbers of two histories must never be compared, and a rebuilt one counts anew."""
    return HISTORY_COUNTER + secrets.token_hex(6)


def create_tables(database: sqlite3.Connection) -> None:
    for statement in _TABLES:
        database.execute(statement)
    database.execute("INSERT INTO counter VALUES (?, 0, ?)", [new_counter(), packed({})])


def packed(value: object) -> bytes:
    """zlib's checksum also shows a flipped bit, which SQLite would not."""
    return zlib.compress(encode(value), 1)


def unpacked(blob: bytes) -> Any:
    return decode(zlib.decompress(blob))


def _as_bytes(key: str) -> bytes:
    """A name or an id may hold what UTF-8 cannot."""
    return key.encode(errors="surrogatepass")


class Table(MutableMapping[str, Any]):
    """One mapping of the state. What is assigned stays in memory until it is saved."""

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
        if self._writes and len(self._unsaved) > _MOST_UNSAVED:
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
    """Use it within one transaction. Unless it `writes`, what is applied to it never reaches the file."""
    counter, sequence, others = database.execute("SELECT * FROM counter").fetchone()
    return State(True, counter, sequence, unpacked(others), **{kind: Table(database, kind, writes) for kind in _KINDS})


def save_state(database: sqlite3.Connection, state: State) -> None:
    for kind in _KINDS:
        getattr(state, kind).save()
    database.execute("UPDATE counter SET sequence = ?, others = ?", [state.sequence, packed(state.other_counters)])


def validations_of(database: sqlite3.Connection, host: str) -> list[Validation]:
    """In the order in which the history took them."""
    rows = database.execute("SELECT value FROM state WHERE host = ?", [_as_bytes(host)])
    return sorted((unpacked(value) for (value,) in rows), key=lambda validation: validation["sequence"])
