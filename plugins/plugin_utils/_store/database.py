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

from ...module_utils._core.input import BadInput
from .._runs.folder import private_mode
from .migration import migrate
from .tables import create_tables

FORMAT = 3
_APPLICATION = 0x47505548  # "GPUH"
_WAIT_S = 600  # Another run holds the lock while it takes one saved run in.
_REBUILD = (
    "Restore it from a backup, or build it again from the saved runs: "
    "ansible-playbook fleetcheck.gpu.history -e gpu_history_rebuild=true"
)
_NO_DAMAGE = ("locked", "full", "I/O error", "readonly", "unable to open", "locking protocol", "permission")


def _damaged(path: Path, why: object) -> BadInput:
    return BadInput(f"The history {path} is damaged ({why}). {_REBUILD}")


def _close_to_other_users(path: Path) -> None:
    """A fault may quote a site check. But whoever may add a run to the folder must be able to write the history too."""
    path.chmod(private_mode(path.parent) & (0o640 | path.parent.stat().st_mode & stat.S_IWGRP))


def _create(path: Path) -> None:
    """Whole or not at all, so that an empty file is always a damaged one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with (
            contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as database,
            transaction(database, writes=True),
        ):
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
            create_tables(database)
        _close_to_other_users(draft)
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
        with contextlib.suppress(PermissionError):  # It is another user's.
            _close_to_other_users(path)
        with transaction(database, writes=True):
            if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT:  # Another run may have been first.
                migrate(database)
                database.execute(f"PRAGMA user_version = {FORMAT}")


@contextlib.contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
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
