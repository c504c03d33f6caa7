"""Reads the file systems that jobs write to."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from ..._core.commands import run_command
from ..._core.units import KIB
from ..._hardware.deadline import read_all_with_deadline
from ..._worker import bootstrap
from .record import FileSystem, Holder, Space

USUAL_PATHS = ("/", "/tmp", "/var", "/var/tmp", "/scratch", "/local", "/local_scratch", "/raid")
_ON_A_DISK = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs")
_LOCAL = (*_ON_A_DISK, "tmpfs", "overlay")
_STOPPED_BY_AN_ERROR = {"emergency_ro", "shutdown"}  # ext4 says so since Linux 6.15
_SERVERS_ANSWER_S = 10.0


class Mount(NamedTuple):
    type: str
    options: list[str]


def _table(path: Path) -> dict[str, Mount]:
    """By mount point. Where one is mounted over another, the later line is the one that counts."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError:
        return {}
    rows = (line.partition("#")[0].split() for line in lines)
    return {
        os.path.normpath(row[1].replace("\\040", " ")): Mount(row[2], row[3].split(",")) for row in rows if len(row) > 3
    }


def read_mounts(root: Path) -> dict[str, Mount]:
    # The first process has the host's own view. Ours may be a container's or a sandboxed service's.
    return _table(root / "proc/1/mounts") or _table(root / "proc/mounts")


def _space(path: str) -> Space:
    try:
        found = os.statvfs(path)
    except (PermissionError, FileNotFoundError):  # It is hidden from this user or this container.
        return _unknown_space(None)
    except OSError as error:
        return _unknown_space(f"answers with an error: {error.strerror}")
    return {
        "trouble": None,
        "size_bytes": found.f_blocks * found.f_frsize if found.f_blocks else None,
        "free_bytes": found.f_bavail * found.f_frsize if found.f_blocks else None,
        "free_inodes": found.f_favail if found.f_files else None,
    }


def _unknown_space(trouble: str | None) -> Space:
    return {"trouble": trouble, "size_bytes": None, "free_bytes": None, "free_inodes": None}


def print_space(path: str) -> None:
    print(json.dumps(_space(path)))


def _space_in_time(path: Path, kind: str) -> Space:
    """A thread that waits for a dead server would keep this process from ending, so then a process asks."""
    if kind in _LOCAL:
        return read_all_with_deadline(_space, [str(path)])[0] or _unknown_space("does not answer")
    ended = run_command(bootstrap.command(sys.executable, print_space, str(path)), _SERVERS_ANSWER_S)
    return json.loads(ended.output.splitlines()[-1]) if ended.exit_code == 0 else _unknown_space("does not answer")


def _mount_of(path: str, mounts: dict[str, Mount]) -> str | None:
    """From the table alone, because even looking at a path can hang."""
    return next((str(each) for each in (Path(path), *Path(path).parents) if str(each) in mounts), None)


def read_file_systems(
    root: Path, mounts: dict[str, Mount], named: list[str] | None, command_line: str
) -> list[FileSystem]:
    """Of the usual paths only local file systems count: a full shared one is not this node's fault."""
    planned = _table(root / "etc/fstab")
    # Jobs would fill the root file system in place of one that failed to mount.
    due = {point: mount for point, mount in planned.items() if mounts and "noauto" not in mount.options} | mounts
    points = dict.fromkeys(filter(None, (_mount_of(path, due) for path in (USUAL_PATHS if named is None else named))))
    found: list[FileSystem] = []
    for point in points:
        kind, options = due[point]
        if named is None and kind not in _LOCAL:
            continue
        stopped = not _STOPPED_BY_AN_ERROR.isdisjoint(options)
        sealed_image = point == "/" and "verity" in command_line
        by_design = kind not in _ON_A_DISK or sealed_image or (point in planned and "ro" in planned[point].options)
        # The table has a mount point that is a link under the name that it leads to.
        if point in mounts or os.path.islink(root / point.lstrip("/")):
            space = _space_in_time(root / point.lstrip("/"), kind)
        else:
            space = _unknown_space("is in /etc/fstab, but not mounted")
        found.append(
            {
                "mount": point,
                "type": kind,
                "read_only": stopped or "ro" in options,
                "read_only_by_design": "ro" in options and by_design and not stopped,
                "optional": point not in mounts and named is None and "nofail" in options,
                **space,
            }
        )
    return found


def mount_holding(root: Path, real_path: str) -> Holder:
    """Where shared storage is not mounted, a write lands on the file system above it, and would seem to work."""
    path = os.path.normpath("/" + os.path.relpath(real_path, os.path.realpath(root)))
    mounts = read_mounts(root)
    if not (point := _mount_of(path, mounts)):  # A sandbox may hide the table.
        return {"mount": None, "type": None, "is_mounted": True}
    is_due_below = _mount_of(path, _table(root / "etc/fstab") | mounts) != point
    # The storage's own server has it on a local disk, which is then mounted at this very path.
    is_local = mounts[point].type in (*_LOCAL, "rootfs", "ramfs", "autofs") and point != path
    return {"mount": point, "type": mounts[point].type, "is_mounted": not (point == "/" or is_local or is_due_below)}


def shm_bytes(mounts: dict[str, Mount]) -> int | None:
    """None where /dev/shm has no size of its own. It may then take half of the memory."""
    options = mounts["/dev/shm"].options if "/dev/shm" in mounts else []
    return next((int(size[1]) * KIB for option in options if (size := re.fullmatch(r"size=(\d+)k", option))), None)
