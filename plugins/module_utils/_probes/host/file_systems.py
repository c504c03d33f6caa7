"""Reads the mount table, and the free space and state of the file systems that jobs write to."""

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
from .record import FileSystem, FileSystemSpace, FolderMount

USUAL_PATHS = ("/", "/tmp", "/var", "/var/tmp", "/scratch", "/local", "/local_scratch", "/raid")
_ON_A_DISK = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs")
_LOCAL = (*_ON_A_DISK, "tmpfs", "overlay")
_STOPPED_BY_AN_ERROR = {"emergency_ro", "shutdown"}  # mount options that ext4 shows since Linux 6.15
_SERVERS_ANSWER_S = 10.0


class Mount(NamedTuple):
    type: str
    options: list[str]


def _read_mount_table(path: Path) -> dict[str, Mount]:
    """Parse fstab or /proc/mounts, keyed by mount point. Of two lines for one point, the later line counts."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError:
        return {}
    rows = (line.partition("#")[0].split() for line in lines)
    return {
        os.path.normpath(row[1].replace("\\040", " ")): Mount(row[2], row[3].split(",")) for row in rows if len(row) > 3
    }


def read_mounts(root: Path) -> dict[str, Mount]:
    # Prefer the mounts of process 1, which are the host's. Ours may be a container's or a sandboxed service's.
    return _read_mount_table(root / "proc/1/mounts") or _read_mount_table(root / "proc/mounts")


def _space(path: str) -> FileSystemSpace:
    try:
        stats = os.statvfs(path)
    except (PermissionError, FileNotFoundError):  # The path is hidden from this user or this container.
        return _unknown_space(None)
    except OSError as error:
        return _unknown_space(f"answers with an error: {error.strerror}")
    return {
        "trouble": None,
        "size_bytes": stats.f_blocks * stats.f_frsize if stats.f_blocks else None,
        "free_bytes": stats.f_bavail * stats.f_frsize if stats.f_blocks else None,
        "free_inodes": stats.f_favail if stats.f_files else None,
    }


def _unknown_space(trouble: str | None) -> FileSystemSpace:
    return {"trouble": trouble, "size_bytes": None, "free_bytes": None, "free_inodes": None}


def print_space(path: str) -> None:
    """Print a file system's space as JSON. This runs in a process of its own."""
    print(json.dumps(_space(path)))


def _space_in_time(path: Path, kind: str) -> FileSystemSpace:
    """Return a file system's space, under a deadline.

    A network file system is asked from a child process. A thread that waits for a dead server would keep this process
    from ending.
    """
    if kind in _LOCAL:
        return read_all_with_deadline(_space, [str(path)])[0] or _unknown_space("does not answer")
    result = run_command(bootstrap.command(sys.executable, print_space, str(path)), _SERVERS_ANSWER_S)
    return json.loads(result.output.splitlines()[-1]) if result.exit_code == 0 else _unknown_space("does not answer")


def _mount_of(path: str, mounts: dict[str, Mount]) -> str | None:
    """Return the mount point that holds the path, from the mount table alone. Even a stat of the path could hang."""
    return next((str(folder) for folder in (Path(path), *Path(path).parents) if str(folder) in mounts), None)


def read_file_systems(
    root: Path, mounts: dict[str, Mount], named: list[str] | None, command_line: str
) -> list[FileSystem]:
    """Return the file systems that hold the `named` paths, or the usual paths if that is None.

    For the usual paths only local file systems are read, since a full shared file system is not this node's fault.
    """
    fstab = _read_mount_table(root / "etc/fstab")
    if not mounts:  # A sandbox may hide the mount table.
        return []
    # Include what fstab should have mounted. If such a mount is missing, users' jobs fill the root file system instead.
    expected = {point: mount for point, mount in fstab.items() if "noauto" not in mount.options} | mounts
    paths = USUAL_PATHS if named is None else named
    points = dict.fromkeys(filter(None, (_mount_of(path, expected) for path in paths)))
    file_systems: list[FileSystem] = []
    for point in points:
        kind, options = expected[point]
        if named is None and kind not in _LOCAL:
            continue
        stopped = not _STOPPED_BY_AN_ERROR.isdisjoint(options)
        sealed_image = point == "/" and "verity" in command_line
        by_design = kind not in _ON_A_DISK or sealed_image or (point in fstab and "ro" in fstab[point].options)
        # If fstab's mount point is a symbolic link, the mount table lists it under the link's target.
        if point in mounts or os.path.islink(root / point.lstrip("/")):
            space = _space_in_time(root / point.lstrip("/"), kind)
        else:
            space = _unknown_space("is in /etc/fstab, but not mounted")
        file_systems.append(
            {
                "mount": point,
                "type": kind,
                "read_only": stopped or "ro" in options,
                "read_only_by_design": "ro" in options and by_design and not stopped,
                "optional": point not in mounts and named is None and "nofail" in options,
                **space,
            }
        )
    return file_systems


def mount_holding(root: Path, real_path: str) -> FolderMount:
    """Return the mount that holds a shared folder, and whether that is really the shared storage.

    If the storage is not mounted, a write lands on the local file system beneath it and would seem to work.
    """
    path = os.path.normpath("/" + os.path.relpath(real_path, os.path.realpath(root)))
    mounts = read_mounts(root)
    # A sandbox may hide the mount table. Then trust that the storage is mounted.
    if not (point := _mount_of(path, mounts)):
        return {"mount": None, "type": None, "is_mounted": True}
    fstab_mount_is_missing = _mount_of(path, _read_mount_table(root / "etc/fstab") | mounts) != point
    # A local disk mounted at this very path is accepted, as this node may be the storage's own server.
    is_local = mounts[point].type in (*_LOCAL, "rootfs", "ramfs", "autofs") and point != path
    return {
        "mount": point,
        "type": mounts[point].type,
        "is_mounted": not (point == "/" or is_local or fstab_mount_is_missing),
    }


def shm_bytes(mounts: dict[str, Mount]) -> int | None:
    """Return the size of /dev/shm, or None if it is mounted with no size and so may take half of the memory."""
    options = mounts["/dev/shm"].options if "/dev/shm" in mounts else []
    return next((int(size[1]) * KIB for option in options if (size := re.fullmatch(r"size=(\d+)k", option))), None)
