"""One check of this node: a child process runs the probes, and this one judges them as a playbook would.

Follows the prober until it ends, or the deadline does.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ...module_utils._core import processes
from ...module_utils._core.input import BadInput, parse_duration
from ...module_utils._core.problem import CANCELLED, problem
from ...module_utils._core.units import format_duration, utc_now
from ...module_utils._core.untyped import Json, from_json

if TYPE_CHECKING:
    from .._runs.run import Host, Run, Verdict

# A hung driver is found in less than half of this, and Slurm gives a HealthCheckProgram 60 s.
BESIDE_JOBS_DEADLINE_S = 50.0


class ProberProcess(NamedTuple):
    pid: int
    pipe: int
    started: float
    deadline_s: float


class CheckResult(NamedTuple):
    run: Run
    host: Host
    verdict: Verdict


def start_prober(
    arguments: argparse.Namespace, installed_in: str | None, started: float | None = None
) -> ProberProcess:
    """Both processes import much, and the passive level has half a second. So they part before that."""
    deadline_s = parse_duration(arguments.deadline or BESIDE_JOBS_DEADLINE_S, "--deadline")
    started = started or time.monotonic()
    from_the_prober, to_this = os.pipe()
    if not (pid := os.fork()):
        from .prober import run_prober

        os.close(from_the_prober)
        run_prober(to_this, arguments, installed_in)
    os.close(to_this)
    processes.accept_stop_requests()
    return ProberProcess(pid, from_the_prober, started, deadline_s)


def finish_check(
    prober: ProberProcess, name: str | None = None, on_events: Callable[[list[Json]], None] = lambda _events: None
) -> CheckResult:
    """Raises BadInput for a wrong use."""
    from .._judge.fleet import judge_fleet
    from .._report.text import sentence
    from .._runs.run import SCHEMA, Run
    from .._state.samples import samples_by_host

    started_at = utc_now()
    events = watch(*prober, on_events)
    if refusal := next((each["message"] for each in events if each["event"] == "refused"), None):
        raise BadInput(sentence(refusal))
    name = name or next((each.get("host") for each in events), None) or os.uname().nodename.partition(".")[0]
    run_id = started_at.replace("-", "").replace(":", "")
    header = {"schema": SCHEMA, "id": run_id, "started_at": started_at, "label": None, "check_mode": False}
    run = Run(header, ending={"partial": False}).apply([{"event": "target", "host": name}])
    host = run.apply(each | {"host": name} for each in events).hosts[name]
    if host.journal:  # A node that has never failed is spared these imports.
        from .._judge.pasts import attach_pasts
        from .._state.state import State

        attach_pasts(State(), run, samples_by_host(run))
    return CheckResult(run, host, judge_fleet(run).verdicts[name])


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
