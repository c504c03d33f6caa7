"""What procfs says about a process of a user's job: whose it is, where its NCCL listens, and what it waits for.

Read these files only in a worker. Some of them block for as long as the process is stuck in the kernel.
"""

from __future__ import annotations

import contextlib
import ctypes
import ipaddress
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .._core.units import MIB
from .files import read_text

_CLONE_NEWNET = 0x40000000
_LISTEN = "0A"
# The files that list sockets, each with how it writes a loopback or a wildcard address, and the address to connect to.
_LOOPBACKS = (("tcp", r"0100007F|0{8}", "127.0.0.1"), ("tcp6", r"0{24}0[01]0{6}", "::1"))
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_SLURM_JOB = re.compile(r"/job_(\d+)(?:/|$)", re.MULTILINE)
# The kernel functions in which a thread sleeps for a disk, a network file system or FUSE. Lustre and FUSE sleep
# interruptibly, so the thread's state alone would miss them.
_STORAGE_WAIT = re.compile(
    r"io_schedule|folio_wait|wait_on_page|lock_page|balance_dirty|^(blk|jbd2|xfs|ext4|nfs|rpc|ceph|fuse|cxi)_?"
    r"|request_wait_answer|ptlrpc|cl_sync_io|ldlm_|osc_"
)
_DRIVER_WAIT = re.compile(r"^(os_|nv|_nv|uvm_|rm_)|rwsem|mutex")


class ProcessStat(NamedTuple):
    state: str  # one letter, as ps shows it
    parent: int
    started: int  # in clock ticks after the boot


class Listener(NamedTuple):
    address: str
    inodes: set[str]  # of the listening sockets. NCCL's processes share one port, each with a socket of its own.


def _read_whole(path: Path) -> str | None:
    try:
        with path.open(errors="replace") as file:
            return file.read(16 * MIB)
    except OSError:
        return None


def _read_stat(folder: Path) -> ProcessStat | None:
    fields = (read_text(folder / "stat") or "").rpartition(")")[2].split()
    return ProcessStat(fields[0], int(fields[1]), int(fields[19])) if len(fields) > 19 else None


def _numbered_folders(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if path.name.isdecimal()]
    except OSError:
        return []


def _waits_for_storage(thread: Path) -> bool:
    stat = _read_stat(thread)
    if not stat or stat.state not in "DSI":
        return False
    function = read_text(thread / "wchan") or ""
    return bool(_STORAGE_WAIT.search(function)) or (stat.state == "D" and not _DRIVER_WAIT.search(function))


def children_by_parent(host_root: str) -> dict[int, list[Process]]:
    children: dict[int, list[Process]] = {}
    for folder in _numbered_folders(Path(host_root, "proc")):
        if stat := _read_stat(folder):
            children.setdefault(stat.parent, []).append(Process(host_root, int(folder.name)))
    return children


def addresses_in(net: Path) -> list[str]:
    """Return the IP addresses of a network namespace. `net` is the folder /proc/PID/net of any process in it."""
    addresses = re.findall(r"\|-- ([\d.]+)\n +/32 host LOCAL", _read_whole(net / "fib_trie") or "")
    for digits in re.findall(r"^[0-9a-f]{32}\b", read_text(net / "if_inet6") or "", re.MULTILINE):
        addresses.append(str(ipaddress.IPv6Address(int(digits, 16))))
    return list(dict.fromkeys(addresses))


class Process:
    """One process, by its pid on the host. Only root and the process's owner can read its environment and sockets."""

    def __init__(self, host_root: str, pid: int) -> None:
        self.pid, self.folder = pid, Path(host_root, "proc", str(pid))

    def stat(self) -> ProcessStat | None:
        """Return None if there is no such process, as when this is a container that cannot see the host's processes."""
        return _read_stat(self.folder)

    @cached_property
    def environment(self) -> dict[str, str] | None:
        text = _read_whole(self.folder / "environ")
        if text is None:
            return None
        return dict(setting.split("=", 1) for setting in text.split("\0") if "=" in setting)

    def own_pid(self) -> int:
        """Return the pid as the process sees it, which differs in a container."""
        match = re.search(r"^NSpid:.*\b(\d+)$", read_text(self.folder / "status") or "", re.MULTILINE)
        return int(match[1]) if match else self.pid

    def slurm_job(self) -> str | None:
        """Return the id of the process's Slurm job, "" if it has none, or None if that cannot be read."""
        if match := _SLURM_JOB.search(read_text(self.folder / "cgroup") or ""):
            return match[1]
        return None if self.environment is None else self.environment.get("SLURM_JOB_ID", "")

    def pod(self) -> str:
        """Return the UID of the process's pod, or "" if it has none."""
        match = _POD.search(read_text(self.folder / "cgroup") or "")
        return match[1].replace("_", "-") if match else ""

    def listener(self, port: int) -> Listener | None:
        """Return what listens on this port of the loopback in the process's network namespace."""
        for file, written, address in _LOOPBACKS:
            row = rf"^ *\d+: (?:{written}):{port:04X} \S+ {_LISTEN}(?: +\S+){{5}} +(\d+) "
            if inodes := re.findall(row, _read_whole(self.folder / "net" / file) or "", re.MULTILINE):
                return Listener(address, set(inodes))
        return None

    def library(self, name: str) -> Path | None:
        """Return the file of the first loaded library whose name starts so, as this process can open it."""
        match = re.search(
            rf" /((?:.*/)?{re.escape(name)}[^/\n]*)$", _read_whole(self.folder / "maps") or "", re.MULTILINE
        )
        return self.folder / "root" / match[1] if match else None

    def socket_inodes(self) -> set[str] | None:
        if not os.access(self.folder / "fd", os.R_OK):
            return None
        inodes = set()
        for link in _numbered_folders(self.folder / "fd"):
            with contextlib.suppress(OSError):
                inodes.update(re.findall(r"^socket:\[(\d+)\]", os.readlink(link)))
        return inodes

    @contextlib.contextmanager
    def in_its_network(self) -> Iterator[None]:
        """Run the block in the process's network namespace, if this user may see which that is. Raises OSError."""
        theirs, ours = self.folder / "ns/net", Path("/proc/thread-self/ns/net")
        if not os.access(theirs, os.R_OK) or theirs.samefile(ours):
            yield
            return
        with theirs.open() as there, ours.open() as back:
            _enter_network(there.fileno())
            try:
                yield
            finally:
                _enter_network(back.fileno())

    def cpu_waits_s(self) -> dict[str, float]:
        """Return how long each thread has been ready to run, but had no CPU."""
        waits = {}
        for thread in _numbered_folders(self.folder / "task"):
            if match := re.fullmatch(r"\d+ (\d+) \d+", read_text(thread / "schedstat") or ""):
                waits[thread.name] = int(match[1]) / 1e9
        return waits

    def main_thread_waits_for_storage(self) -> bool:
        return _waits_for_storage(self.folder)


def _enter_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
