"""The history's file: its format, its transactions, and what its errors mean.

It uses SQLite's rollback journal and not WAL, whose shared memory does not work over NFS.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import sqlite3
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...module_utils._core.input import BadInput
from ...module_utils._core.untyped import from_json, to_json

FORMAT = 2
_APPLICATION = 0x47505548  # "GPUH"
_WAIT_S = 600  # Another run holds the lock while it takes one saved run in.
# When a load was last tried on each host, and when one last tested all its GPUs. Format 1 lacks it.
_LOADS = "CREATE TABLE IF NOT EXISTS loads (host TEXT PRIMARY KEY, tried TEXT, loaded TEXT)"
_TABLES = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
-- A saved run, by its path from this file's folder. It is read again if its size changes.
CREATE TABLE files (path TEXT PRIMARY KEY, size INTEGER, key TEXT, run TEXT, finished INTEGER);
CREATE TABLE visits (host TEXT, at TEXT, key TEXT, run TEXT, status TEXT, message TEXT, figures BLOB);
CREATE UNIQUE INDEX visits_by_host ON visits (host, at, key);
-- `shown` is the key of the host's last run that was no drill.
CREATE TABLE hosts (host TEXT PRIMARY KEY, at TEXT, run TEXT, runs INTEGER, shown TEXT, machine BLOB);
-- The owner is a host, its logbook, a GPU that has left its host, a group of twins, or the list of unreached hosts.
CREATE TABLE memories (owner TEXT PRIMARY KEY, memory BLOB);
CREATE TABLE stays (part TEXT, serial TEXT, host TEXT, kind TEXT, slot TEXT, arrived TEXT, departed TEXT);
CREATE INDEX stays_by_part ON stays (part);
CREATE INDEX stays_by_host ON stays (host, departed);
-- One that has ended keeps its summary and its episode, and loses the rest.
CREATE TABLE failures (
    key TEXT PRIMARY KEY, run TEXT, at TEXT, host TEXT, part TEXT, binding INTEGER,
    ended TEXT, ended_by TEXT, cleared INTEGER, summary TEXT, episode TEXT, failure BLOB
);
CREATE INDEX failures_by_end ON failures (ended);
CREATE TABLE peers (twins TEXT PRIMARY KEY, samples BLOB);
{_LOADS};
"""
_REBUILD = (
    "Restore it from a backup, or build it again from the saved runs: "
    "ansible-playbook fleetcheck.gpu.history -e gpu_history_rebuild=true"
)
_NO_DAMAGE = ("locked", "full", "I/O error", "readonly", "unable to open", "locking protocol", "permission")


def packed(value: object) -> bytes:
    """zlib's checksum also shows a flipped bit, which SQLite would not."""
    return zlib.compress(to_json(value).encode(), 1)


def unpacked(blob: bytes) -> Any:
    return from_json(zlib.decompress(blob).decode())


def _damaged(path: Path, why: object) -> BadInput:
    return BadInput(f"The history {path} is damaged ({why}). {_REBUILD}")


def _create(path: Path) -> None:
    """Whole or not at all, so that an empty file is always a damaged one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with contextlib.closing(sqlite3.connect(draft)) as database:
            database.executescript(f"BEGIN; {_TABLES} COMMIT;")
        # Whoever may add a run to the folder must be able to write the history too.
        shared = path.parent.stat().st_mode & (stat.S_IWGRP | stat.S_IRGRP)
        draft.chmod(draft.stat().st_mode | shared)
        try:
            os.link(draft, path)
        except OSError:  # Another run was first, or the file system has no links.
            if not path.exists():
                draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise _damaged(path, "it is empty, or another program's file")
    if (found := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise BadInput(f"The history {path} has format {found}; this release reads up to {FORMAT}. Upgrade it.")
    if found < FORMAT:
        with transaction(database, writes=True):
            database.execute(_LOADS)
            database.execute(f"PRAGMA user_version = {FORMAT}")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Whatever goes wrong with the file inside the block comes out as BadInput."""
    try:
        if not os.path.lexists(path):
            _create(path)
        address = f"{path.as_uri()}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, timeout=_WAIT_S, isolation_level=None, uri=True)) as database:
            database.execute("PRAGMA cache_size = -65536")  # KiB. One run's changes fit, so that they are written once.
            _check_format(database, path)
            yield database
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) or any(words in str(error) for words in _NO_DAMAGE):
            why = getattr(error, "strerror", None) or error
            raise BadInput(f"The history {path} cannot be used: {why}. Mend that, or set gpu_history.") from None
        raise _damaged(path, error) from None
    except (sqlite3.DatabaseError, zlib.error) as error:
        raise _damaged(path, error) from None


def blank() -> contextlib.closing[sqlite3.Connection]:
    """A history with no run and no file."""
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.executescript(_TABLES)
    return contextlib.closing(database)


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, *, writes: bool) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with database:
        yield


def set_aside(path: Path, stamp: str) -> Path | None:
    """For a rebuild. The file is kept, as it alone has the figures of the runs that were pruned."""
    if not path.exists():
        return None
    aside = path.with_name(f"{path.name}.before-{stamp}")
    try:
        path.rename(aside)
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}-journal").rename(f"{aside}-journal")
    except OSError as error:
        raise BadInput(f"The history {path} cannot be moved aside: {error.strerror}.") from None
    return aside


def memory_of(database: sqlite3.Connection, owner: str) -> Any:
    """None if there is none."""
    row = database.execute("SELECT memory FROM memories WHERE owner = ?", [owner]).fetchone()
    return unpacked(row[0]) if row else None


def keep_memory(database: sqlite3.Connection, owner: str, memory: object) -> None:
    database.execute("INSERT OR REPLACE INTO memories VALUES (?, ?)", [owner, packed(memory)])
