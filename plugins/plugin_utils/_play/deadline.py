"""A limit on how long an action waits for its host. Ansible has none once it has connected."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path


class Overdue(BaseException):
    """It is not an Exception, because the connection plugins would catch that and retry."""


def end_descendants(pid: int) -> None:
    """Ends the ssh client or the local command that one of Ansible's forks is waiting for."""
    try:
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except OSError:
        return
    for child in children:
        end_descendants(child)
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGTERM)


def _give_up(*_signal: object) -> None:
    end_descendants(os.getpid())
    raise Overdue


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raises Overdue after so long. The task's own `timeout` uses the same alarm, so that is set again afterwards."""
    task_left_s, started = signal.getitimer(signal.ITIMER_REAL)[0], time.monotonic()
    if 0 < task_left_s <= seconds:
        yield
        return
    previous = signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        if task_left_s:
            signal.setitimer(signal.ITIMER_REAL, max(task_left_s - (time.monotonic() - started), 0.001))
