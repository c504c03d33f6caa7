"""Prints a progress line at growing intervals while the probe jobs run on the nodes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ...module_utils._core.units import format_duration

_FIRST_AFTER_S, _LONGEST_PAUSE_S = 10.0, 120.0


class ProgressTicker:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._planned: set[str] = set()
        self._done: set[str] = set()
        self._ends_at: dict[str, float] = {}  # by host: when its running probe job should end, on the monotonic clock
        self._timer: threading.Timer | None = None

    def planned(self, host: str) -> None:
        self._planned.add(host)
        self._done.discard(host)

    def started(self, host: str, expected_s: float) -> None:
        self._ends_at[host] = time.monotonic() + expected_s
        self._done.discard(host)
        if self._timer is None:
            self._schedule(_FIRST_AFTER_S)

    def finished(self, host: str) -> None:
        self._ends_at.pop(host, None)
        self._done.add(host)

    def line(self) -> str:
        ends = list(self._ends_at.values())
        left_s = max(ends, default=0) - time.monotonic()
        waiting = len(self._planned) - len(self._done) - len(ends)
        counts = f"{len(self._done)} done, {len(ends)} running"
        if waiting > 0:
            counts += f", {waiting} waiting"
        if left_s < 1:
            outlook = "waiting for set-up or slow nodes"
        elif waiting > 0:
            outlook = f"about {format_duration(round(left_s))} left in this batch"
        else:
            outlook = f"about {format_duration(round(left_s))} left"
        return f"GPU probes: {counts}; {outlook}"

    def _schedule(self, pause_s: float) -> None:
        self._timer = threading.Timer(pause_s, self._tick, [pause_s])
        self._timer.daemon = True
        self._timer.start()

    def _tick(self, pause_s: float) -> None:
        self._timer = None
        if self._ends_at:
            self._show(self.line())
            self._schedule(min(pause_s * 1.25, _LONGEST_PAUSE_S))

    def stop(self) -> None:
        self._ends_at = {}
