"""Looks up a host's current validation in the store: its plan, its results and its verdict.

The plan step registers a random *validation id*, and everything about that validation is stored under the id. An
inventory, a fact cache or -e cannot guess the id, so none of them can forge a verdict. A host that is validated again
gets a new id, so it inherits nothing from its earlier validation.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._core.event_order import uptime_moment
from ...module_utils._core.problem import TASK_FAILED, UNREACHABLE, problem
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._gate.decision import GateVerdict
from .._runs.run import Host, Run
from .._settings.plan import without_secrets
from . import store

_MAX_MESSAGE_LENGTH = 600


def failure_message(result: Mapping[str, Any]) -> str:
    """Return one line that says why a task failed, with the end of its module's output if there is any."""
    output = result.get("module_stdout") or result.get("module_stderr")
    message = " ".join(str(result.get("msg") or result.get("censored") or "The task failed.").split())
    if output and not result.get("unreachable"):
        message = f"{message[: _MAX_MESSAGE_LENGTH // 2]} The node said: {' '.join(str(output).split())[-250:]}"
    return message[:_MAX_MESSAGE_LENGTH]


def failure_event(host: str, result: Mapping[str, Any]) -> Json:
    """Return the event `problem` for a task that failed, or that could not reach its host."""
    check = UNREACHABLE if result.get("unreachable") else TASK_FAILED
    return {"event": "problem", "host": host, "problem": problem(check, failure_message(result))}


def with_arrival_time(event: Json) -> Json:
    """Stamp a record or a problem with the time at which the controller got it. Return other events unchanged.

    Only a test that begins after that time can clear the faults that the event shows.
    """
    if event["event"] in ("record", "problem"):
        return {"at": utc_now(), "moment": uptime_moment(), **event}
    return event


def validation_id(host: str, host_vars: Mapping[str, Any]) -> str | None:
    """Return the id of the host's current validation, or None if this process has planned no validation of it."""
    registered = host_vars.get("gpu_validate_plan")
    validation = str(registered.get("validation")) if isinstance(registered, Mapping) else ""
    planned = store.PLAN.read(validation)
    return validation if planned and planned.host == host else None


def plan_event(validation: str) -> Json:
    planned = store.PLAN.require(validation)
    return {"event": "plan", "host": planned.host, "plan": without_secrets(planned.plan)}


def stored_events(validation: str) -> list[Json]:
    """Return the validation's events so far: its plan, then what its job found, then its record of the rounds."""
    events = [plan_event(validation)]
    if outcome := store.OUTCOME.read(validation):
        events += outcome.events
    for record in (store.ROUNDS_RECORDS.read(validation) or {}).values():
        events.append({"event": "record", "host": events[0]["host"], "record": record})
    return events


def current_events(host: str, host_vars: Mapping[str, Any]) -> list[Json]:
    """Return the events of the host's current validation, or an empty list if it has none."""
    if not (validation := validation_id(host, host_vars)):
        return []
    events, result = stored_events(validation), host_vars.get("gpu_validate_outcome")
    went_wrong = isinstance(result, Mapping) and (result.get("failed") or result.get("unreachable"))
    # Ansible may fail the task that waits for the probe job before that task stores an outcome. The task's registered
    # result then has the error.
    if result and went_wrong and not store.OUTCOME.exists(validation):
        events.append(failure_event(host, result))
    return events


def _host_from_events(validation: str, events: list[Json]) -> Host:
    (host,) = Run().apply(events).hosts.values()
    host.past, host.verdict = store.PAST.read(validation), store.VERDICT.read(validation)
    return host


def stored_host(validation: str) -> Host:
    return _host_from_events(validation, stored_events(validation))


def current_host(host: str, host_vars: Mapping[str, Any]) -> Host | None:
    """Return the host with its current results, and with its data from earlier runs and its verdict, once stored."""
    validation = validation_id(host, host_vars)
    return _host_from_events(validation, current_events(host, host_vars)) if validation else None


def verdict_facts(host: Host, result: Mapping[str, Any]) -> Json:
    """Return a host's facts. `result` is that of the step `verdict`."""
    # Set the fact to null for a probe that gave no record, so that a cached record is not mistaken for this run's.
    facts: Json = {PROBES[probe].fact: host.records.get(probe) for probe in host.plan["probes"]}
    if host.info:
        facts["gpu_info"] = host.info
    facts["gpu_verdict"] = {"status": result["status"], "run": result["run"], "at": utc_now()}
    return facts


def gate_verdict_of(validation: str) -> GateVerdict | None:
    """Return the verdict with the facts of the validation that the gate needs, or None if there is no verdict yet."""
    host, outcome = stored_host(validation), store.OUTCOME.read(validation)
    if not host.verdict:
        return None
    return {
        **host.verdict,
        "probes": list(host.plan["probes"]),
        "check_mode": store.PLAN.require(validation).plan["check_mode"],
        "sets_up": bool(outcome and outcome.sets_up),
        "turn": host.plan["turn"],
    }
