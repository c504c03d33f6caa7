"""Turns the task results that our callback plugin receives into *events*: the lines of a run's results.jsonl.

The results come from the tasks of our roles, or from the probes' modules in a user's own play.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.event_order import uptime_moment
from ...module_utils._core.problem import TASK_FAILED, problem
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._runs.run import Host
from . import store
from .probe_modules import module_events
from .recording import Recording
from .validations import failure_event, plan_event, stored_events, with_arrival_time

_PROBE_MODULES = {probe.module for probe in PROBES.values() if probe.module}
# Once a play reaches one of these modules or steps, each of its hosts must get a verdict in the report.
VALIDATING = {*_PROBE_MODULES, "plan"}
_STEPS_WITH_EVENTS = ("plan", "collect", "conclude_rounds", "judge", "verdict", "gate_tally")
# The results of these steps name, under the key `revised`, the hosts whose repair has changed.
_STEPS_THAT_SAVE_A_REPAIR = ("repair_choose", "repair_evidence", "repair_reserve", "repair_start", "repair_wait")
_NO_LOG_PROBLEM = problem(TASK_FAILED, "The task has no_log, which hides its result from the report.")


def _results_with_facts(result: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the task's result and, for a loop, each item's result, if it has ansible_facts."""
    candidates = [result]
    if isinstance(result.get("results"), list):
        candidates += result["results"]
    for candidate in candidates:
        if isinstance(candidate, Mapping) and isinstance(candidate.get("ansible_facts"), Mapping):
            yield candidate


def _take_fleet_events() -> list[Json]:
    """Return the stored events that belong to no one host, such as the baseline. Remove them, to save them once."""
    with store.locked("fleet-events"):
        events = store.FLEET_EVENTS.read() or []
        store.FLEET_EVENTS.remove()
    return events


def _step_events(step: str, host: str, result: Mapping[str, Any]) -> list[Json]:
    """Return the events that one of our roles' tasks has stored on disk. Its result holds only the keys to look up."""
    if step == "judge":
        return _take_fleet_events()
    if step == "conclude_rounds":
        return [
            {"event": "record", "host": name, "record": store.ROUNDS_RECORDS.require(validation)[result["probe"]]}
            for name, validation in result.get("validations", {}).items()
        ]
    if step == "gate_tally":
        names = [name for group in ("admitted", "deferred", "held") for name in result.get(group, ())]
        return [{"event": "gate", "host": name, "gate": store.GATED.require(name).result} for name in names]
    if not (validation := result.get("validation")):
        return []
    if step == "plan":
        return [plan_event(validation)]
    if step == "collect":
        return store.OUTCOME.require(validation).events
    events = [{"event": "verdict", "host": host, "verdict": store.VERDICT.require(validation)}, *_take_fleet_events()]
    if past := store.PAST.read(validation):
        events.insert(0, {"event": "past", "host": host, "past": past})
    return events


def _is_unrecorded(event: Json, host: Host) -> bool:
    """Whether the event's content is still missing from what the run has recorded for the host."""
    kind = event["event"]
    if kind == "record":
        return event["record"] not in host.records.values()
    if kind == "problem":
        return event["problem"] not in host.problems
    if kind == "journal":
        return event["journal"] not in host.journal
    if kind == "deferred":
        return bool(event["turn"] != host.plan["turn"])
    return bool(kind == "info" and not host.info)


class ResultListener:
    """Adds the events in each task result to `recording`, which the callback sets when a play starts testing."""

    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.validations: dict[str, str] = {}  # each host's latest validation id
        # A host's gpu_info waits here until the host is tested, because a host that only gave facts needs no verdict.
        self._pending_info: dict[str, Json] = {}
        self._last_failure: dict[str, Json] = {}  # by host: the event for its latest failed task, not yet in the run
        self._tested_hosts: set[str] = set()  # the hosts that ran a VALIDATING task, or have an event in the run
        self._plan_failed = False

    @property
    def settings_were_refused(self) -> bool:
        """Whether the task that checks the settings failed before any host was tested, leaving nothing to report."""
        hosts = self.recording.run.hosts.values() if self.recording else ()
        return self._plan_failed and not any(host.records or host.verdict for host in hosts)

    def target(self, hosts: list[str]) -> None:
        """Add hosts to the run. The report must then account for each of them, even if it never gives a result."""
        if not self.recording:
            return
        began = self.recording.began | uptime_moment()
        new_hosts = [host for host in hosts if host not in self.recording.run.hosts]
        self.recording.add(
            {"event": "target", "host": host, "validation": store.new_id(), "began": began} for host in new_hosts
        )

    def skipped(self, host: str) -> None:
        """Take a host out of the run because `when` skipped its test, unless another task has tested it."""
        if self.recording and host not in self._tested_hosts:
            self.recording.add([{"event": "untarget", "host": host}])

    def result(self, host: str, task: str | None, result: Mapping[str, Any], went_wrong: bool) -> None:
        """Record a task's result. `task` is the name of our module or step, or None for any other task."""
        if task in _STEPS_THAT_SAVE_A_REPAIR:
            self._save_repairs(result)
            return
        if task in _STEPS_WITH_EVENTS:
            run_hosts = self.recording.run.hosts if self.recording else {}
            stored = _step_events(task, host, result)
            events = [event for event in stored if event["event"] != "gate" or event["host"] in run_hosts]
        else:
            events = self._events_in_facts(host, result)
        if task == "plan" and events:
            self.validations[host] = result["validation"]
        if task in VALIDATING:
            self._tested_hosts.add(host)
        if went_wrong and not events:
            events = self._note_failure(host, task, result)
        elif "censored" in result and task in VALIDATING:
            events = [{"event": "problem", "host": host, "problem": _NO_LOG_PROBLEM}]
        if self.recording and events:
            self._tested_hosts.add(host)
            self._add(events)

    def _save_repairs(self, result: Mapping[str, Any]) -> None:
        """Save the repairs that a step has changed, and tell the later steps. No node gets a step that is not saved."""
        if not self.recording:
            return
        for name in (name for item in result.get("results", [result]) for name in item.get("revised", ())):
            repair = store.REPAIRING.require(name).node.repairs[-1]
            self.recording.add([{"event": "repair", "host": name, "repair": repair}])
            if self.recording.is_saved:
                store.REPAIR_SAVED.write((repair["id"], repair["revision"]), name)

    def _note_failure(self, host: str, task: str | None, result: Mapping[str, Any]) -> list[Json]:
        """Remember a task that failed and gave no test results. Return the failure events to record now, if any."""
        self._last_failure[host] = failure_event(host, result)
        self._plan_failed |= task == "plan"
        if task in _PROBE_MODULES:
            return [self._last_failure.pop(host)]
        # If judging fails, the play fails. The report must then not show the hosts as passed either.
        if task == "verdict":
            return [failure_event(host, result)]
        if task == "judge" and self.recording:
            unjudged = [other.name for other in self.recording.run.hosts.values() if not other.verdict]
            return [failure_event(name, result) for name in unjudged]
        return []

    def _events_in_facts(self, host: str, result: Mapping[str, Any]) -> list[Json]:
        events = []
        for with_facts in _results_with_facts(result):
            for event in module_events(host, with_facts):
                if event["event"] == "info":
                    self._pending_info[host] = event["info"]
                else:
                    events.append(event)
        if events and self.recording:
            self.recording.module_waivers[host] = store.MODULE_WAIVERS.read(host) or []
        if host in self._pending_info and (events or host in self._tested_hosts):
            events.insert(0, {"event": "info", "host": host, "info": self._pending_info.pop(host)})
        return events

    def _add(self, events: list[Json]) -> None:
        if not self.recording:
            return
        replaced = self.recording.run.replaced
        count_before = len(replaced)
        self.recording.add(map(with_arrival_time, events))
        # When a host is validated twice in one run, store its first validation too. The step `judge` must still see the
        # faults that were found then.
        for number in range(count_before, len(replaced)):
            store.REPLACED.write(replaced[number], str(number))

    def catch_up(self) -> None:
        """After Ctrl-C or a stop signal, record the results that interrupted tasks had stored but not yet returned."""
        for name, validation in self.validations.items():
            if self.recording and (host := self.recording.run.hosts.get(name)):
                self._add([event for event in stored_events(validation) if _is_unrecorded(event, host)])

    def explain_missing_results(self) -> None:
        """For each host that gave no result at all, record its last failed task as the cause."""
        if self.recording:
            hosts = self.recording.run.hosts.values()
            silent = [host.name for host in hosts if not (host.records or host.problems or host.verdict)]
            self.recording.add(self._last_failure[name] for name in silent if name in self._last_failure)
