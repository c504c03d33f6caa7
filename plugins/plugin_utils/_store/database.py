"""The history's file: its format, its transactions, and what its errors mean.

The file uses SQLite's rollback journal and not WAL, because WAL's shared memory does not work over NFS.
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
_APPLICATION_ID = 0x47505548  # "GPUH" in ASCII. It marks an SQLite file as a history.
_WAIT_S = 600  # how long to wait for the file's lock, which another run holds while it adds one saved run
_REBUILD = (
    "Restore it from a backup, or build it again from the saved runs: "
    "ansible-playbook fleetcheck.gpu.history -e gpu_history_rebuild=true"
)
# Words in SQLite's errors that blame the disk, a lock or the permissions. A rebuild would not help with those. Any
# other error means that the file is damaged.
_NO_DAMAGE = ("locked", "full", "I/O error", "readonly", "unable to open", "locking protocol", "permission")


def _damaged(path: Path, why: object) -> BadInput:
    return BadInput(f"The history {path} is damaged ({why}). {_REBUILD}")


def _close_to_other_users(path: Path) -> None:
    """Make the file private, as a fault may quote the output of one of the site's own check commands.

    If the folder's group may write to the folder, that group adds runs, so it may write to the file too.
    """
    folder_group_write = path.parent.stat().st_mode & stat.S_IWGRP
    path.chmod(private_mode(path.parent) & (0o640 | folder_group_write))


def _create(path: Path) -> None:
    """Create the file under another name and then move it into place, so that no other run sees it half made.

    An empty file can then safely be treated as damaged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with (
            contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as database,
            transaction(database, writes=True),
        ):
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
            create_tables(database)
        _close_to_other_users(draft)
        try:
            os.link(draft, path)
        except OSError:  # Another run has just created the file, or the file system has no hard links.
            if not path.exists():
                draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def _check_and_migrate(database: sqlite3.Connection, path: Path) -> None:
    """Refuse a file that is not a history or has a later format, and migrate one that has an earlier format."""
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise _damaged(path, "it is empty, or another program's file")
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise BadInput(f"The history {path} has format {version}; this release reads up to {FORMAT}. Upgrade it.")
    if version < FORMAT:
        with contextlib.suppress(PermissionError):  # The file may belong to another user.
            _close_to_other_users(path)
        with transaction(database, writes=True):
            if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT:  # Another run may have migrated it.
                migrate(database)
                database.execute(f"PRAGMA user_version = {FORMAT}")


@contextlib.contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the history, creating it if need be. Any error of the file inside the block is raised as BadInput."""
    try:
        if not os.path.lexists(path):
            _create(path)
        address = f"{path.as_uri()}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, timeout=_WAIT_S, isolation_level=None, uri=True)) as database:
            # A cache of 64 MiB holds all of one run's changes, so that no page is written twice.
            database.execute("PRAGMA cache_size = -65536")
            _check_and_migrate(database, path)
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
    """Rename the file before a rebuild, and return its new path.

    The file is kept because only it has the measurements of runs whose folders have been deleted.
    """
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
