"""Identifies this collection's processes on a node, and lets them stop cleanly on a signal. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from .event_order import boot_id
from .problem import CANCELLED, Problem

NAME = "fleetcheck-gpu"
CANCELLED_BY_SOMEONE = "The run was cancelled."
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15

_stop_signal: int | None = None


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def accept_stop_requests() -> None:
    """Make stop signals set a flag for `stop_if_asked`, and name the process so that the `cancel` playbook finds it."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, NAME.encode(), 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, _request_stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


@contextlib.contextmanager
def stop_requests_held() -> Iterator[None]:
    """A process that is started in this block gets TERM only once it has called `accept_stop_requests`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _request_stop(number: int, _frame: FrameType | None) -> None:
    global _stop_signal
    _stop_signal = number


def is_cancelled() -> bool:
    """Whether someone asked this process to stop. Reaching the probe job's deadline (SIGALRM) does not count."""
    return _stop_signal not in (None, signal.SIGALRM)


def stop_reason() -> str | None:
    if _stop_signal is None:
        return None
    return CANCELLED_BY_SOMEONE if is_cancelled() else "The job reached its deadline."


def stop_if_asked() -> None:
    if reason := stop_reason():
        raise Problem(CANCELLED, reason)


def descendants(pid: int) -> list[int]:
    """Return all processes below `pid`, each before its own children."""
    children: list[int] = []
    for list_of_a_thread in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError):
            children += map(int, Path(list_of_a_thread).read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


def terminate(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)


def terminate_with_descendants(pid: int) -> None:
    """Parents go first, so that none takes the death of its ssh client for a failure of the host."""
    terminate([pid, *descendants(pid)])


def process_identity(pid: int) -> str | None:
    """Return "boot id/PID/start time", which unlike a PID is never reused. Return None if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    if not fields or fields[0] in "ZX":  # The states Z and X mean zombie and dead.
        return None
    return f"{boot_id()}/{pid}/{fields[19]}"
