"""Where each GPU and port has been."""

from __future__ import annotations

import sqlite3

from .._runs.past import Machine


def _places(machine: Machine | None) -> set[tuple[str, str | None, str, str | None]]:
    parts = machine["parts"] if machine else []
    return {
        (each["identity"], each["serial"], each["subject"]["kind"], each["subject"]["id"])
        for each in parts
        if each["identity"]
    }


def save_stays(database: sqlite3.Connection, host: str, at: str, before: Machine | None, now: Machine | None) -> None:
    for part, *_ in _places(before) - _places(now):
        database.execute(
            "UPDATE stays SET departed = ? WHERE part = ? AND host = ? AND departed IS NULL", [at, part, host]
        )
    for part, serial, kind, slot in sorted(_places(now) - _places(before), key=str):
        database.execute("INSERT INTO stays VALUES (?, ?, ?, ?, ?, ?, NULL)", [part, serial, host, kind, slot, at])


def last_host_of(database: sqlite3.Connection, part: str) -> str | None:
    row = database.execute("SELECT host FROM stays WHERE part = ? ORDER BY arrived DESC, rowid DESC", [part]).fetchone()
    return str(row[0]) if row else None
