"""Makes TERM and HUP end a playbook as Ctrl-C does, so that the run can be wound up at exit."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from types import FrameType

from .deadline import end_descendants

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
                end_descendants(fork.pid or 0)
                fork.terminate()
            if not self._is_finishing:
                raise KeyboardInterrupt
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _SAME_REQUEST_S:
            raise KeyboardInterrupt  # A person will not wait for the present step.
