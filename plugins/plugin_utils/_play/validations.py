"""A host's current validation: its plan, and what came of it.

The plan step registers a random id, and all else is stored under that. An inventory, a fact cache or -e cannot know
it, and a host that is validated again gets a new one, so nothing earlier or foreign is taken for this validation's.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._core.event_order import uptime_moment
from ...module_utils._core.problem import TASK_FAILED, UNREACHABLE, problem
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from .._gate.decision import GateVerdict
from .._runs.run import Host, Run
from .._settings.plan import without_secrets
from . import store

_LONGEST_MESSAGE = 600


def failure_event(host: str, result: Mapping[str, Any]) -> Json:
    """The event for a task that failed, or could not reach its host."""
    output = result.get("module_stderr") if not result.get("module_stdout") else result.get("module_stdout")
    message = " ".join(str(result.get("msg") or result.get("censored") or "The task failed.").split())
    if output and not result.get("unreachable"):
        message = f"{message[: _LONGEST_MESSAGE // 2]} The node said: {' '.join(str(output).split())[-250:]}"
    check = UNREACHABLE if result.get("unreachable") else TASK_FAILED
    return {"event": "problem", "host": host, "problem": problem(check, message[:_LONGEST_MESSAGE])}


def with_arrival_time(event: Json) -> Json:
    """Notes when the controller got a result, because only a test that begins later can clear its faults."""
    is_a_result = event["event"] in ("record", "problem")
    return {"at": utc_now(), "moment": uptime_moment(), **event} if is_a_result else event


def validation_id(host: str, host_vars: Mapping[str, Any]) -> str | None:
    """None unless this very process has planned a validation of the host."""
    registered = host_vars.get("gpu_validate_plan")
    validation = str(registered.get("validation")) if isinstance(registered, Mapping) else ""
    planned = store.PLAN.read(validation)
    return validation if planned and planned.host == host else None


def plan_event(validation: str) -> Json:
    planned = store.PLAN.require(validation)
    return {"event": "plan", "host": planned.host, "plan": without_secrets(planned.plan)}


def stored_events(validation: str) -> list[Json]:
    events = [plan_event(validation)]
    if outcome := store.OUTCOME.read(validation):
        events += outcome.events
    if record := store.ROUNDS_RECORD.read(validation):
        events.append({"event": "record", "host": events[0]["host"], "record": record})
    return events


def current_events(host: str, host_vars: Mapping[str, Any]) -> list[Json]:
    if not (validation := validation_id(host, host_vars)):
        return []
    events, result = stored_events(validation), host_vars.get("gpu_validate_outcome")
    went_wrong = isinstance(result, Mapping) and (result.get("failed") or result.get("unreachable"))
    # Ansible may end the task before it can store an outcome.
    if result and went_wrong and not store.OUTCOME.exists(validation):
        events.append(failure_event(host, result))
    return events


def _host(validation: str, events: list[Json]) -> Host:
    (host,) = Run().apply(events).hosts.values()
    host.past, host.verdict = store.PAST.read(validation), store.VERDICT.read(validation)
    return host


def stored_host(validation: str) -> Host:
    return _host(validation, stored_events(validation))


def current_host(host: str, host_vars: Mapping[str, Any]) -> Host | None:
    """With its past once the fleet has been judged, and its verdict once it has been given."""
    validation = validation_id(host, host_vars)
    return _host(validation, current_events(host, host_vars)) if validation else None


def evidence_of(validation: str) -> GateVerdict | None:
    """None until the host has been given its verdict."""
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
