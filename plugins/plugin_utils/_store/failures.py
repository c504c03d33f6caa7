"""The table of failures."""

from __future__ import annotations

import hashlib
import sqlite3

from ...module_utils._core.finding import check_and_subject
from ...module_utils._core.untyped import from_json, to_json
from .._judge.repeats import episode_of
from .._judge.standing import Standing, key_of
from .._runs.past import Episode, Failure
from .database import packed, unpacked


def row_key(failure: Failure) -> str:
    return hashlib.sha256(key_of(failure).encode()).hexdigest()[:24]


def load_standing(database: sqlite3.Connection) -> Standing:
    rows = database.execute("SELECT failure FROM failures WHERE ended IS NULL ORDER BY rowid")
    return Standing(unpacked(blob) for (blob,) in rows)


def has_ended(database: sqlite3.Connection, failure: Failure) -> bool:
    query = "SELECT 1 FROM failures WHERE key = ? AND ended IS NOT NULL"
    return bool(database.execute(query, [row_key(failure)]).fetchone())


def _save(database: sqlite3.Connection, failure: Failure, ended: str | None, by: str | None, cleared: bool) -> None:
    finding, episode, binding = failure["finding"], episode_of(failure, ended), failure["weight"] == "binding"
    if ended and not (episode or binding):  # An error that is over tells nothing of the part.
        database.execute("DELETE FROM failures WHERE key = ?", [row_key(failure)])
        return
    origin = failure["run"], failure["at"], failure["host"], failure["part"] if failure["follows"] else None
    # As JSON, because a node's text may hold what UTF-8 cannot.
    summary = to_json(f"{check_and_subject(finding)}: {finding['message']}")
    rest = summary, episode and to_json(episode), None if ended else packed(failure)
    row = row_key(failure), *origin, binding, ended, by, cleared, *rest
    database.execute("INSERT OR REPLACE INTO failures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def save_standing(database: sqlite3.Connection, standing: Standing) -> None:
    for key, failure in standing.open.items():
        if key in standing.changed:
            _save(database, failure, None, None, False)
    for failure, run, at, cleared in standing.closed.values():
        _save(database, failure, at, run, cleared)


def ended_episodes(database: sqlite3.Connection, since: str) -> list[Episode]:
    """One that a later failure took over is part of that one's."""
    query = "SELECT episode FROM failures WHERE ended >= ? AND cleared AND episode IS NOT NULL"
    return [from_json(episode) for (episode,) in database.execute(query, [since])]
