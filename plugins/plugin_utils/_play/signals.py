"""Makes TERM and HUP end a playbook as Ctrl-C does, so that the run can be wound up at exit.

A limit on how long an action waits for its host. Ansible has none once it has connected.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType


class TimeLimitExceeded(BaseException):
    """It is not an Exception, because the connection plugins would catch that and retry."""


def terminate_descendants(pid: int) -> None:
    """Ends the ssh client or the local command that one of Ansible's forks is waiting for."""
    try:
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except OSError:
        return
    for child in children:
        terminate_descendants(child)
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGTERM)


def _give_up(*_signal: object) -> None:
    terminate_descendants(os.getpid())
    raise TimeLimitExceeded


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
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


_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SAME_REQUEST_S = 1.0  # `timeout` and `sudo` can deliver one signal twice.


class StopSignals:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._received_at: float | None = None
        self._is_finishing = False

    def catch(self) -> None:
        for number in _STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """For the work that a signal would only ask for."""
        before, self._is_finishing = self._received_at, True
        try:
            yield
        finally:
            self._is_finishing = False
        if before is None and self._received_at is not None:
            raise KeyboardInterrupt

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # One of Ansible's forks has inherited this handler.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        elif self._received_at is None:
            self._received_at = time.monotonic()
            # A module that a fork leaves behind would collect its job's results, and give them to nobody.
            for fork in multiprocessing.active_children():
                terminate_descendants(fork.pid or 0)
                fork.terminate()
            if not self._is_finishing:
                raise KeyboardInterrupt
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _SAME_REQUEST_S:
            raise KeyboardInterrupt  # A person will not wait for the present step.
