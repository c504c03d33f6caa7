"""Tests shared storage: writes a small file to each folder that the user names, reads it back and removes it.

A call to a dead server may never return. So a child process makes the calls, and is left behind if it cannot be killed.
"""

from __future__ import annotations

import errno
import json
import os
import sys
import time
from pathlib import Path

from ..._core.commands import CommandResult, run_commands
from ..._core.finding import Check, Finding
from ..._core.repair import NO_REPAIR
from ..._core.units import KIB
from ..._worker import bootstrap
from . import file_systems
from .record import SharedFolder

MAX_FOLDERS = 32
_FILE_BYTES = 64 * KIB
_NOT_ALLOWED, _NO_ROOM = ("EACCES", "EPERM"), ("ENOSPC", "EDQUOT")

SHARED_STORAGE = Check(
    "host.shared_storage",
    "fail: a folder in shared_storage is not mounted, does not answer in time, gives an error or returns other data; "
    "warn: it is full, or this user may not write there",
    "Jobs read their data there, and write their checkpoints.",
    "Check the mount, this node's way to the server, and the server.",
    repair=NO_REPAIR,
    is_transient=True,
)


def _round_trip(path: str, data: bytes) -> bytes:
    """Write the data to a new file, and return what is read back from it. The file is removed."""
    # The file is closed and dropped from the page cache before it is read, so that the data comes from the server.
    file = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")  # noqa: SIM115
    try:
        with file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with open(path, "rb") as again:
            os.posix_fadvise(again.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return again.read()
    finally:
        os.unlink(path)


def try_folder(host_root: str, folder: str, file_name: str) -> None:
    """Write and read a file in one folder, and print the result as JSON. This runs in a child process."""
    root, result, started = Path(host_root), {}, time.monotonic()
    try:
        path = os.path.realpath(root / folder.lstrip("/"))
        os.stat(f"{path}/.")  # This makes an automounter mount the folder.
        result = dict(file_systems.mount_holding(root, path))
        if result["is_mounted"]:
            data = os.urandom(_FILE_BYTES)
            result["data_matches"] = _round_trip(f"{path}/{file_name}", data) == data
    except OSError as error:
        result["error"] = errno.errorcode.get(error.errno or 0, "EIO")
    print(json.dumps({**result, "duration_s": round(time.monotonic() - started, 3)}))


def _folder_entry(folder: str, result: CommandResult | None) -> SharedFolder:
    """Return a folder's entry from its child process's result, which is None if the test was skipped."""
    entry: SharedFolder = {
        "path": folder,
        "mount": None,
        "type": None,
        "is_mounted": None,
        "data_matches": None,
        "error": None,
        "trouble": None,
        "skipped": result is None,
        "duration_s": None,
    }
    if result and result.exit_code == 0:
        entry.update(json.loads(result.output.splitlines()[-1]))
    elif result:
        entry["trouble"] = result.how_it_ended
    return entry


def try_folders(root: Path, folders: list[str], timeout_s: float, check_mode: bool) -> list[SharedFolder]:
    if check_mode:
        return [_folder_entry(folder, None) for folder in folders]
    # Each file gets a random name: many nodes write to a folder at once, and two paths may lead to the same folder.
    names = [f".fleetcheck-gpu-{os.urandom(8).hex()}" for _ in folders]
    commands = [
        bootstrap.command(sys.executable, try_folder, str(root), *folder_and_name)
        for folder_and_name in zip(folders, names)
    ]
    return list(map(_folder_entry, folders, run_commands(commands, timeout_s)))


def judge_folder(folder: SharedFolder) -> Finding | None:
    path, error = folder["path"], folder["error"]
    if folder["skipped"]:
        return SHARED_STORAGE.skip(f"Nothing is written to {path} in check mode.", action="None.")
    if folder["trouble"]:
        return SHARED_STORAGE.fail(f"The test of {path} {folder['trouble']}.")
    if error:
        message = f"The test of {path} failed: {os.strerror(getattr(errno, error, errno.EIO))}."
        if error in _NOT_ALLOWED:
            action = "Name a folder that the play's user may write to. NFS often treats root as nobody."
            return SHARED_STORAGE.warn(message, measured=error, action=action)
        if error in _NO_ROOM:  # Only warn: full shared storage is not this node's fault.
            return SHARED_STORAGE.warn(message, measured=error, action="Free some space there, or raise the quota.")
        return SHARED_STORAGE.fail(message, measured=error)
    if not folder["is_mounted"]:
        holder = f"the {folder['type']} file system at {folder['mount']}"
        message = f"No shared storage is mounted for {path}: it lies on {holder}."
        return SHARED_STORAGE.fail(message, action="Mount it. For a local disk, use the option file_systems.")
    if not folder["data_matches"]:
        return SHARED_STORAGE.fail(f"A file in {path} came back with other data than was written.")
    return None
