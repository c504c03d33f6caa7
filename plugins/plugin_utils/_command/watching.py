"""Follows the prober until it ends, or the deadline does."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable

from ...module_utils._core.problem import CANCELLED, problem
from ...module_utils._core.units import format_duration
from ...module_utils._core.untyped import Json, from_json
from ...module_utils._worker import processes

_POLL_S = 0.1
_TO_STOP_S = 3.0  # after Ctrl-C, for what the running probe had found
_TO_REPORT_S = 0.25


def watch(
    pid: int, pipe: int, started: float, deadline_s: float, on_events: Callable[[list[Json]], None]
) -> list[Json]:
    """All its events. The plan among them replaces `deadline_s`. `on_events` gets those so far, ten times a second."""
    events: list[Json] = []
    unparsed, stop_by = b"", None
    while True:
        now, ends_at = time.monotonic(), started + deadline_s - _TO_REPORT_S
        is_late = now >= ends_at - min(_TO_STOP_S, deadline_s / 10)
        if stop_by is None and (is_late or processes.stop_reason()):
            os.kill(pid, signal.SIGALRM if is_late else signal.SIGTERM)
            stop_by = min(now + _TO_STOP_S, ends_at)
        if stop_by is not None and now >= stop_by:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)  # Its workers die with it.
            break
        if select.select([pipe], [], [], _POLL_S / 2 if stop_by else _POLL_S)[0]:
            if not (chunk := os.read(pipe, 1 << 20)):
                break
            *lines, unparsed = (unparsed + chunk).split(b"\n")
            events += (from_json(line.decode()) for line in lines)
            deadline_s = next((each["plan"]["deadline_s"] for each in events if each["event"] == "plan"), deadline_s)
        on_events(events)
    planned = next((each["plan"]["probes"] for each in events if each["event"] == "plan"), None)
    arrived = [each["record"]["probe"] for each in events if each["event"] == "record"]
    if stop_by and (planned is None or len(arrived) < len(planned)):
        why = processes.stop_reason() or f"The check did not end within {format_duration(deadline_s)}."
        events = [each for each in events if each["event"] != "problem"]
        events.append({"event": "problem", "problem": problem(CANCELLED, why)})
    return events
