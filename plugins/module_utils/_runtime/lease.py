"""Lets one process at a time build an environment, among all the nodes that share its folder.

flock cannot do this: cluster file systems often refuse it, or lock on the local node only. Instead, a process takes
a "turn" by creating a numbered file with O_EXCL. It touches the file while it builds, to show that it is alive, and
sets the file's time to zero when it is done. The file names its holder and, if the build failed, the reason.

Turn files are never deleted or reused, because two waiters could both do so. When a turn has ended or its holder has
died, the waiters race to create the next number.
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
from .._core.problem import CANCELLED, SETUP, Problem

BEAT_S = 2.0
SILENCE_S = 90.0  # A holder that has not touched its file for this long, by the waiter's clock, counts as dead.
_POLL_S = 0.5


def build_once(folder: Path, is_built: Callable[[], bool], build: Callable[[], None], deadline: float) -> None:
    """Call `build` unless another process gets there first. `folder` holds the turns."""
    number = max((int(name) for name in os.listdir(folder) if name.isdecimal()), default=0)
    while not is_built():
        turn = folder / str(number)
        try:
            descriptor = os.open(turn, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        except FileExistsError:
            _wait_out(turn, deadline)
            number += 1
        else:
            _hold(descriptor, is_built, build)
            return


def _hold(descriptor: int, is_built: Callable[[], bool], build: Callable[[], None]) -> None:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_S):
            with contextlib.suppress(OSError):
                os.utime(descriptor)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        os.write(
            descriptor,
            f"{os.uname().nodename}\n{_process_table()}\n{processes.process_identity(os.getpid())}\n".encode(),
        )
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
        heart.join()
        with contextlib.suppress(OSError):
            os.utime(descriptor, (0, 0))
        os.close(descriptor)


def _process_table() -> str:
    """Identifies this boot and PID namespace. A holder's PID can be checked only from within the same ones."""
    try:
        return f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{boot_id()} {os.uname().nodename}"


def _has_died(table: str, identity: str) -> bool:
    pid = identity.partition("/")[2].partition("/")[0]
    return table == _process_table() and pid.isdecimal() and processes.process_identity(int(pid)) != identity


def _wait_out(turn: Path, deadline: float) -> None:
    """Return when the turn has ended or its holder has died."""
    last_beat, heard_at = None, time.monotonic()
    while True:
        # Open the file each time, because NFS may answer a plain stat from its cache.
        with turn.open(encoding="utf-8", errors="replace") as file:
            beat = os.fstat(file.fileno()).st_mtime_ns
            node, table, identity, failure = [*file.read().split("\n", 3), "", "", ""][:4]
        if beat == 0:
            # If the build failed while we waited, fail too. Otherwise every waiting node would repeat it in turn.
            if failure and last_beat is not None:
                raise Problem(SETUP, f"{node} was building the environment that this node shares. {failure}")
            return
        if beat != last_beat:
            last_beat, heard_at = beat, time.monotonic()
        if _has_died(table, identity) or time.monotonic() - heard_at > SILENCE_S:
            return
        if reason := processes.stop_reason():
            raise Problem(CANCELLED, reason)
        if time.monotonic() >= deadline:
            raise Problem(
                SETUP,
                f"{node or 'Another node'} is still building the environment that this node shares. "
                "Run again when it has finished, or set gpu_runtime_path to a folder on a local disk.",
            )
        time.sleep(_POLL_S)
