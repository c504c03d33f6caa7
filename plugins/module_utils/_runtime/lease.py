"""Lets one process at a time build an environment, among all the nodes that share its folder.

flock cannot do this: cluster file systems often refuse it, or lock on the local node only. Instead, a process takes
a lease by creating a numbered file with O_EXCL. While it builds, it touches the file as a heartbeat. When it is done,
it sets the file's time to zero. The file names the holder and, if the build failed, the reason.

Lease files are never deleted or reused, because two waiting processes could both do so and both go on to build. When a
lease has ended or its holder has died, the waiting processes race to create the next number.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from .._core import processes
from .._core.event_order import boot_id
from .._core.problem import SETUP, Problem

HEARTBEAT_S = 2.0
SILENCE_S = 90.0  # A builder that has not touched its lease file for this long counts as dead.
_POLL_S = 0.5


def build_once(folder: Path, is_built: Callable[[], bool], build: Callable[[], None], deadline: float) -> None:
    """Call `build`, unless another process builds first. `folder` holds the lease files."""
    number = max((int(name) for name in os.listdir(folder) if name.isdecimal()), default=0)
    while not is_built():
        lease_file = folder / str(number)
        try:
            descriptor = os.open(lease_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        except FileExistsError:
            _wait_for_lease(lease_file, deadline)
            number += 1
        else:
            _build_as_holder(descriptor, is_built, build)
            return


def _build_as_holder(descriptor: int, is_built: Callable[[], bool], build: Callable[[], None]) -> None:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_S):
            with contextlib.suppress(OSError):
                os.utime(descriptor)

    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        holder = f"{os.uname().nodename}\n{_pid_namespace()}\n{processes.process_identity(os.getpid())}\n"
        os.write(descriptor, holder.encode())
        os.fsync(descriptor)
        if not is_built():
            build()
    except Problem as failure:
        if failure.check is SETUP:
            with contextlib.suppress(OSError):
                os.write(descriptor, str(failure).encode())
                os.fsync(descriptor)
        raise
    finally:
        ended.set()
        heartbeat.join()
        with contextlib.suppress(OSError):
            os.utime(descriptor, (0, 0))
        os.close(descriptor)


def _pid_namespace() -> str:
    """Return a name for this boot and PID namespace. A PID means nothing to a process outside them."""
    try:
        return f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{boot_id()} {os.uname().nodename}"


def _holder_has_died(pid_namespace: str, identity: str) -> bool:
    """Return whether the process that holds the lease is known to be gone. That is known only on its own node."""
    pid = identity.partition("/")[2].partition("/")[0]
    return pid_namespace == _pid_namespace() and pid.isdecimal() and processes.process_identity(int(pid)) != identity


def _wait_for_lease(lease_file: Path, deadline: float) -> None:
    """Return when the lease has ended or its holder has died."""
    last_beat, last_beat_seen_at = None, time.monotonic()
    while True:
        # Open the file each time, because NFS may answer a plain stat from its cache.
        with lease_file.open(encoding="utf-8", errors="replace") as file:
            beat = os.fstat(file.fileno()).st_mtime_ns
            fields = file.read().split("\n", 3)
        # The process that holds the lease may not have written all four fields yet.
        node, pid_namespace, identity, failure = fields + [""] * (4 - len(fields))
        if beat == 0:  # The lease has ended.
            # If the build failed while we waited, fail too. Otherwise every waiting node would repeat that build.
            if failure and last_beat is not None:
                raise Problem(SETUP, f"{node} was building the environment that this node shares. {failure}")
            return
        if beat != last_beat:
            last_beat, last_beat_seen_at = beat, time.monotonic()
        if _holder_has_died(pid_namespace, identity) or time.monotonic() - last_beat_seen_at > SILENCE_S:
            return
        processes.stop_if_asked()
        if time.monotonic() >= deadline:
            raise Problem(
                SETUP,
                f"{node or 'Another node'} is still building the environment that this node shares. "
                "Run again when it has finished, or set gpu_runtime_path to a folder on a local disk.",
            )
        time.sleep(_POLL_S)
