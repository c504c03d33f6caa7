"""Shared storage: writes a small file to each folder that the user names, reads it back and removes it.

A call to a dead server may never return. So a process of its own makes the calls, and is left behind if it cannot die.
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
from ..._core.units import KIB
from ..._worker import bootstrap
from . import file_systems
from .record import SharedFolder

MOST_FOLDERS = 32
_FILE_BYTES = 64 * KIB
_NOT_ALLOWED, _NO_ROOM = ("EACCES", "EPERM"), ("ENOSPC", "EDQUOT")

SHARED_STORAGE = Check(
    "host.shared_storage",
    "fail: a folder in shared_storage is not mounted, does not answer in time, gives an error or returns other data; "
    "warn: it is full, or this user may not write there",
    "Jobs read their data there, and write their checkpoints.",
    "Check the mount, this node's way to the server, and the server.",
    can_pass=True,
)


def _round_trip(path: str, data: bytes) -> bytes:
    # Closed before it is read, and dropped from the page cache, so that the answer comes from the server.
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
    """Runs in a process of its own, and prints keys of a SharedFolder as JSON."""
    root, found, started = Path(host_root), {}, time.monotonic()
    try:
        path = os.path.realpath(root / folder.lstrip("/"))
        os.stat(f"{path}/.")  # An automounter mounts it now.
        found = dict(file_systems.mount_holding(root, path))
        if found["is_mounted"]:
            data = os.urandom(_FILE_BYTES)
            found["data_matches"] = _round_trip(f"{path}/{file_name}", data) == data
    except OSError as error:
        found["error"] = errno.errorcode.get(error.errno or 0, "EIO")
    print(json.dumps({**found, "duration_s": round(time.monotonic() - started, 3)}))


def _result(folder: str, ended: CommandResult | None) -> SharedFolder:
    """Without `ended` it was not tried."""
    result: SharedFolder = {
        "path": folder,
        "mount": None,
        "type": None,
        "is_mounted": None,
        "data_matches": None,
        "error": None,
        "trouble": None,
        "skipped": ended is None,
        "duration_s": None,
    }
    if ended and ended.exit_code == 0:
        result.update(json.loads(ended.output.splitlines()[-1]))
    elif ended:
        result["trouble"] = ended.how_it_ended
    return result


def try_folders(root: Path, folders: list[str], timeout_s: float, check_mode: bool) -> list[SharedFolder]:
    if check_mode:
        return [_result(folder, None) for folder in folders]
    # Many nodes write to the same folder at once, and two names in the list may lead to one folder.
    names = [f".fleetcheck-gpu-{os.urandom(8).hex()}" for _ in folders]
    commands = [bootstrap.command(sys.executable, try_folder, str(root), *each) for each in zip(folders, names)]
    return list(map(_result, folders, run_commands(commands, timeout_s)))


def judge_folder(found: SharedFolder) -> Finding | None:
    path, error = found["path"], found["error"]
    if found["skipped"]:
        return SHARED_STORAGE.skip(f"Nothing is written to {path} in check mode.", action="None.")
    if found["trouble"]:
        return SHARED_STORAGE.fail(f"The test of {path} {found['trouble']}.")
    if error:
        message = f"The test of {path} failed: {os.strerror(getattr(errno, error, errno.EIO))}."
        if error in _NOT_ALLOWED:
            action = "Name a folder that the play's user may write to. NFS often treats root as nobody."
            return SHARED_STORAGE.warn(message, measured=error, action=action)
        if error in _NO_ROOM:  # That is not this node's fault.
            return SHARED_STORAGE.warn(message, measured=error, action="Free some space there, or raise the quota.")
        return SHARED_STORAGE.fail(message, measured=error)
    if not found["is_mounted"]:
        message = (
            f"No shared storage is mounted for {path}: it lies on the {found['type']} file system at {found['mount']}."
        )
        return SHARED_STORAGE.fail(message, action="Mount it. For a local disk, use the option file_systems.")
    if not found["data_matches"]:
        return SHARED_STORAGE.fail(f"A file in {path} came back with other data than was written.")
    return None
