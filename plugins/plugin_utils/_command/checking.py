"""Runs `fleetcheck-gpu check`, or a Slurm hook's check of the node, in two processes.

A forked child, the prober (prober.py), plans and runs the probes, and sends its results as events through a pipe.
This process enforces the deadline, even if the prober hangs in the driver, and judges the events as a playbook would.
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
    from .._diagnosis.diagnosis import Diagnosis
    from .._runs.run import Host, Run, Verdict

# The default deadline of the levels that run beside users' jobs. Slurm kills a HealthCheckProgram after 60 s.
BESIDE_JOBS_DEADLINE_S = 50.0
_POLL_S = 0.1
_STOP_GRACE_S = 3.0  # How long the child that runs the probes gets to send its results after being told to stop.
_REPORTING_S = 0.25  # This much of the deadline is kept for judging and printing.


class ProberProcess(NamedTuple):
    pid: int
    pipe: int  # The end from which we read the prober's events.
    started: float  # When the check began, on the monotonic clock.
    deadline_s: float  # Applies until the child has read the settings and sent the final deadline.


class CheckResult(NamedTuple):
    run: Run
    host: Host
    verdict: Verdict
    diagnosis: Diagnosis | None = None


def start_prober(
    arguments: argparse.Namespace, installed_in: str | None, started: float | None = None
) -> ProberProcess:
    """Fork the child that runs the probes. Call this before any slow import, so that both import in parallel."""
    deadline_s = parse_duration(arguments.deadline or BESIDE_JOBS_DEADLINE_S, "--deadline")
    started = started or time.monotonic()
    read_end, write_end = os.pipe()
    pid = os.fork()
    if pid == 0:
        from .prober import run_prober

        os.close(read_end)
        run_prober(write_end, arguments, installed_in)
    os.close(write_end)
    processes.accept_stop_requests()
    return ProberProcess(pid, read_end, started, deadline_s)


def first_event(events: list[Json], kind: str) -> Json | None:
    return next((event for event in events if event["event"] == kind), None)


def _has_all_records(events: list[Json]) -> bool:
    plan_event = first_event(events, "plan")
    record_count = sum(event["event"] == "record" for event in events)
    return plan_event is not None and record_count >= len(plan_event["plan"]["probes"])


def _read_events(prober: ProberProcess, on_events: Callable[[list[Json]], None]) -> list[Json]:
    """Return the prober's events once it has ended. Near the deadline, or on Ctrl-C, stop the prober and then kill it.

    `on_events` is called with the events so far, about ten times a second.
    """
    events: list[Json] = []
    partial_line, deadline_s = b"", prober.deadline_s
    kill_at = None  # Set once the prober has been told to stop.
    while True:
        now, ends_at = time.monotonic(), prober.started + deadline_s - _REPORTING_S
        is_late = now >= ends_at - min(_STOP_GRACE_S, deadline_s / 10)
        if kill_at is None and (is_late or processes.stop_reason()):
            os.kill(prober.pid, signal.SIGALRM if is_late else signal.SIGTERM)
            kill_at = min(now + _STOP_GRACE_S, ends_at)
        if kill_at is not None and now >= kill_at:
            with contextlib.suppress(OSError):
                os.kill(prober.pid, signal.SIGKILL)  # The prober's workers die with it.
            break
        if select.select([prober.pipe], [], [], _POLL_S / 2 if kill_at else _POLL_S)[0]:
            chunk = os.read(prober.pipe, 1 << 20)
            if not chunk:
                break
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            events += (from_json(line.decode()) for line in lines)
            if plan_event := first_event(events, "plan"):
                deadline_s = plan_event["plan"]["deadline_s"]
        on_events(events)
    if kill_at and not _has_all_records(events):
        # We stopped the child ourselves. Report why we did, in place of any error that the stop caused in it.
        why = processes.stop_reason() or f"The check did not end within {format_duration(deadline_s)}."
        events = [event for event in events if event["event"] != "problem"]
        events.append({"event": "problem", "problem": problem(CANCELLED, why)})
    return events


def finish_check(
    prober: ProberProcess, name: str | None = None, on_events: Callable[[list[Json]], None] = lambda _events: None
) -> CheckResult:
    """Wait for the prober, and judge the node. Raises BadInput if the prober refused the options or settings."""
    from .._judge.fleet import judge_fleet
    from .._report.text import sentence
    from .._runs.run import SCHEMA, Run
    from .._state.samples import samples_by_host
    from .config import short_host_name

    started_at = utc_now()
    events = _read_events(prober, on_events)
    if refusal := first_event(events, "refused"):
        raise BadInput(sentence(refusal["message"]))
    plan_event = first_event(events, "plan") or {}
    name = name or plan_event.get("host") or short_host_name()
    run_id = started_at.replace("-", "").replace(":", "")
    header = {"schema": SCHEMA, "id": run_id, "started_at": started_at, "label": None, "check_mode": False}
    run = Run(header, ending={"partial": False}).apply([{"event": "target", "host": name}])
    host = run.apply(event | {"host": name} for event in events).hosts[name]
    # Add the uncleared failures from the node's journal. Most nodes have none, and so skip these slow imports.
    if host.journal:
        from .._judge.pasts import attach_pasts
        from .._state.state import State

        attach_pasts(State(), run, samples_by_host(run))
    fleet = judge_fleet(run)
    return CheckResult(run, host, fleet.verdicts[name], fleet.diagnosis)
