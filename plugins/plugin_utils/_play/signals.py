"""The controller's signal handlers: a time limit on a call to a host, and stopping a run on INT, TERM or HUP."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from types import FrameType

from ...module_utils._core.processes import descendants, terminate, terminate_with_descendants

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DUPLICATE_SIGNAL_S = 1.0  # `timeout` and `sudo` can deliver one signal twice. A repeat within this time is ignored.


class TimeLimitExceeded(BaseException):
    """A call to a host took too long. Not an Exception, which Ansible's connection plugins would catch and retry."""


def _on_alarm(*_signal: object) -> None:
    terminate(descendants(os.getpid()))
    raise TimeLimitExceeded


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeLimitExceeded in the block after so many seconds. Ansible itself would wait for ever for a hung host.

    Ansible's task keyword `timeout` also uses SIGALRM, so its remaining time is set again after the block.
    """
    task_left_s, started = signal.getitimer(signal.ITIMER_REAL)[0], time.monotonic()
    if 0 < task_left_s <= seconds:  # The task's own `timeout` expires first, so no second alarm is needed.
        yield
        return
    previous = signal.signal(signal.SIGALRM, _on_alarm)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        if task_left_s:
            signal.setitimer(signal.ITIMER_REAL, max(task_left_s - (time.monotonic() - started), 0.001))


class StopSignals:
    """Makes TERM and HUP end a playbook as Ctrl-C does, so that our callback plugin can still write the report."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._received_at: float | None = None
        self._is_postponed = False

    def catch(self) -> None:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # Leave an ignored signal ignored, such as HUP under nohup.
                signal.signal(number, self._handle)

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """Let the block finish although a stop signal arrives, and raise KeyboardInterrupt after it.

        Use it for the work that ends the run, such as writing the report, which a stop signal would start anyway.
        """
        received_before, self._is_postponed = self._received_at, True
        try:
            yield
        finally:
            self._is_postponed = False
        if received_before is None and self._received_at is not None:
            raise KeyboardInterrupt

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # This is one of Ansible's forks, which inherited the handler. Let it die.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        elif self._received_at is None:
            self._received_at = time.monotonic()
            # End each fork's ssh client or module too. If left running, it would fetch a node's results and delete them
            # there, with no fork left to save them.
            for fork in multiprocessing.active_children():
                if fork.pid:
                    terminate_with_descendants(fork.pid)
            if not self._is_postponed:
                raise KeyboardInterrupt
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _DUPLICATE_SIGNAL_S:
            raise KeyboardInterrupt  # A second Ctrl-C: the user does not want to wait for the run to end cleanly.
