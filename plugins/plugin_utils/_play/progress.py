"""Prints a progress line at growing intervals while the probe jobs run on the nodes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ...module_utils._core.units import format_duration
from .._report.text import shortened
from .._settings.hostlists import fold_hosts
from . import store

_FIRST_AFTER_S, _LONGEST_PAUSE_S = 10.0, 120.0
_LONGEST_LIST = 100


def progress_line(hosts: list[store.Progress]) -> str | None:
    """Return None if no host has a job now."""
    if not (ends := [host.ends_at for host in hosts if host.state == "running"]):
        return None
    done, waiting = (sum(host.state == state for host in hosts) for state in ("done", "waiting"))
    counts = f"{done} done, {len(ends)} running"
    if waiting:
        counts += f", {waiting} waiting"
    left_s = max(ends) - time.time()
    if left_s < 1:
        outlook = "waiting for set-up or slow nodes"
    elif waiting:
        outlook = f"about {format_duration(round(left_s))} left for those that run"
    else:
        outlook = f"about {format_duration(round(left_s))} left"
    line = f"GPU probes: {counts}; {outlook}"
    if unfit := [host.host for host in hosts if store.UNFIT_SO_FAR.exists(host.host)]:
        line += f". {len(unfit)} unfit so far: {shortened(fold_hosts(unfit), _LONGEST_LIST)}"
    return line


class ProgressTicker:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._stopped: threading.Event | None = None

    def start(self) -> None:
        if not self._stopped:
            self._stopped = threading.Event()
            threading.Thread(target=self._tick_until, args=[self._stopped], daemon=True).start()

    def _tick_until(self, stopped: threading.Event) -> None:
        pause_s = _FIRST_AFTER_S
        while not stopped.wait(pause_s):
            if line := progress_line(store.PROGRESS.read_all()):
                self._show(line)
            pause_s = min(pause_s * 1.25, _LONGEST_PAUSE_S) if line else _FIRST_AFTER_S

    def stop(self) -> None:
        if self._stopped:
            self._stopped.set()
            self._stopped = None
