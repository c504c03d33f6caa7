"""What Linux offers to name, watch and stop this collection's own processes."""

from __future__ import annotations

import ctypes
import signal
from pathlib import Path
from types import FrameType

from .._core.order import boot_id
from .._core.problem import CANCELLED, Problem

NAME = "fleetcheck-gpu"
CANCELLED_BY_SOMEONE = "The run was cancelled."
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15

_stop_reason: str | None = None


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def accept_stop_requests() -> None:
    """Turn signals into an orderly stop, and name the process so that playbook cancel can recognise it."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, NAME.encode(), 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, _request_stop)


def _request_stop(number: int, _frame: FrameType | None) -> None:
    global _stop_reason
    _stop_reason = "The job reached its deadline." if number == signal.SIGALRM else CANCELLED_BY_SOMEONE


def stop_reason() -> str | None:
    return _stop_reason


def stop_if_asked() -> None:
    if _stop_reason:
        raise Problem(CANCELLED, _stop_reason)


def identity(pid: int) -> str | None:
    """The boot, number and start time of a process, as numbers alone are reused. None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    return None if not fields or fields[0] in "ZX" else f"{boot_id()}/{pid}/{fields[19]}"
