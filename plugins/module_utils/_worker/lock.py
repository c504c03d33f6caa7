"""The lock that keeps two loads off one node.

The lock is an flock on the folder sys/bus/pci/devices. All users see that folder, no lock file can be left behind or
planted, and the lock ends when its holder does.

A container may have a sysfs of its own, so that lock alone would not keep it apart from its host. A run therefore also
locks its user, time and cgroup namespaces, which containers usually share with the host. Containers take these locks
shared, so two containers with different GPUs do not block each other.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core import processes
from .._core.problem import LOCKED, Problem
from .._hardware.host import process_name

WAIT_S = 30.0
_NAMESPACES = ("user", "time", "cgroup")
_HOSTS_PID_NAMESPACE = 0xEFFFFFFC  # the fixed inode number of the host's PID namespace


def _lock_paths(host_root: str) -> list[Path]:
    """Return the PCI folder, then the namespaces. All runs lock in this order, so two runs cannot deadlock."""
    devices = Path(host_root, "sys/bus/pci/devices")
    namespaces = (Path(host_root, "proc/self/ns", name) for name in _NAMESPACES)
    return [next(path for path in (devices, *devices.parents) if path.is_dir()), *filter(os.path.exists, namespaces)]


def _in_a_container(host_root: str) -> bool:
    namespace = Path(host_root, "proc/self/ns/pid")
    return os.path.exists(namespace) and namespace.stat().st_ino != _HOSTS_PID_NAMESPACE


def holder(host_root: str) -> int | None:
    """Return the pid that holds the lock, or None if the lock is free or that process cannot be seen from here."""
    statuses = map(os.stat, _lock_paths(host_root))
    inodes = {f"{os.major(each.st_dev):02x}:{os.minor(each.st_dev):02x}:{each.st_ino}" for each in statuses}
    with contextlib.suppress(OSError):
        for line in Path("/proc/locks").read_text().splitlines():
            fields = line.split()
            if fields[1] == "FLOCK" and fields[5] in inodes and int(fields[4]) > 0:
                return int(fields[4])
    return None


@contextlib.contextmanager
def node_lock(host_root: str, wait_s: float = WAIT_S, only: Sequence[str] | None = None) -> Iterator[None]:
    """Lock the whole node, or `only` the GPUs at these PCI addresses. Raises Problem after waiting `wait_s`.

    A MIG instance in `only` has no folder to lock. It just keeps out the loads of the whole node.
    """
    with contextlib.ExitStack() as opened:
        pci_folder, *namespaces = _lock_paths(host_root)
        locks = [(os.open(pci_folder, os.O_RDONLY), fcntl.LOCK_SH if only else fcntl.LOCK_EX)]
        gpus = filter(os.path.isdir, (pci_folder / address for address in sorted(only or ())))
        locks += [(os.open(gpu, os.O_RDONLY), fcntl.LOCK_EX) for gpu in gpus]
        namespace_mode = fcntl.LOCK_SH if only or _in_a_container(host_root) else fcntl.LOCK_EX
        for path in namespaces:
            with contextlib.suppress(PermissionError):
                locks.append((os.open(path, os.O_RDONLY), namespace_mode))
        for descriptor, _mode in locks:
            opened.callback(os.close, descriptor)
        deadline = time.monotonic() + wait_s
        while not all(_try_lock(descriptor, mode, needed=not place) for place, (descriptor, mode) in enumerate(locks)):
            processes.stop_if_asked()
            if time.monotonic() >= deadline:
                pid = holder(host_root)
                who = f"Process {pid} ({process_name(pid)})" if pid else "Another process"
                raise Problem(LOCKED, f"{who} holds this node for a load test of its own.")
            time.sleep(0.1)
        yield


def _try_lock(descriptor: int, mode: int, needed: bool) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # A sandbox or a security policy may refuse to lock a namespace.
        if needed:
            raise
    return True
