"""The lock that keeps two loads off one node.

It is an flock on the node's PCI folder in sysfs. That needs no file, so nothing is left behind and no other user can
plant one; every user shares it; and it ends with its holder.

A container with a network of its own has a sysfs of its own too. So the run also locks those of its namespaces that
containers usually share with their host. Containers share that lock with each other, as each may have GPUs of its own.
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
_HOSTS_PID_NAMESPACE = 0xEFFFFFFC  # Linux gives it this inode number.


def _lock_paths(host_root: str) -> list[Path]:
    """Always in this order, so that two runs cannot each hold what the other waits for."""
    devices = Path(host_root, "sys/bus/pci/devices")
    namespaces = (Path(host_root, "proc/self/ns", name) for name in _NAMESPACES)
    return [next(path for path in (devices, *devices.parents) if path.is_dir()), *filter(os.path.exists, namespaces)]


def _in_a_container(host_root: str) -> bool:
    namespace = Path(host_root, "proc/self/ns/pid")
    return os.path.exists(namespace) and namespace.stat().st_ino != _HOSTS_PID_NAMESPACE


def holder(host_root: str) -> int | None:
    """The process that holds the node, if there is one and it can be seen from here."""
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
    """With `only`, the addresses of some GPUs, it shares the node with others who load other GPUs."""
    with contextlib.ExitStack() as opened:
        own, *namespaces = _lock_paths(host_root)
        locks = [(os.open(own, os.O_RDONLY), fcntl.LOCK_SH if only else fcntl.LOCK_EX)]
        gpus = filter(os.path.isdir, (own / address for address in sorted(only or ())))
        locks += [(os.open(gpu, os.O_RDONLY), fcntl.LOCK_EX) for gpu in gpus]
        on_a_namespace = fcntl.LOCK_SH if only or _in_a_container(host_root) else fcntl.LOCK_EX
        for path in namespaces:
            with contextlib.suppress(PermissionError):
                locks.append((os.open(path, os.O_RDONLY), on_a_namespace))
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
