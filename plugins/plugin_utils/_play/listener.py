"""Turns task results into a run's events, whether they come from the roles or from the modules in someone's play."""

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

_JUDGING_MODULES = {probe.module for probe in PROBES.values() if probe.module}
# Once a play reaches one of these modules or steps, its hosts are owed a verdict.
VALIDATING = {*_JUDGING_MODULES, "plan"}
_STEPS_WITH_EVENTS = ("plan", "collect", "conclude_rounds", "judge", "verdict", "gate_tally")
_HIDDEN = problem(TASK_FAILED, "The task has no_log, which hides its result from the report.")


def _results_with_facts(result: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The task's, and that of each item of its loop."""
    items = result.get("results")
    for part in (result, *(items if isinstance(items, list) else ())):
        if isinstance(part, Mapping) and isinstance(part.get("ansible_facts"), Mapping):
            yield part


def _fleet_events() -> list[Json]:
    """They are given out once."""
    with store.locked("fleet-events"):
        events = store.FLEET_EVENTS.read() or []
        store.FLEET_EVENTS.remove()
    return events


def _events_of_a_step(step: str, host: str, result: Mapping[str, Any]) -> list[Json]:
    """What a step has put in the store. Its result says where."""
    if step == "judge":
        return _fleet_events()
    if step == "conclude_rounds":
        records = {name: store.ROUNDS_RECORD.require(each) for name, each in result.get("validations", {}).items()}
        return [{"event": "record", "host": name, "record": record} for name, record in records.items()]
    if step == "gate_tally":
        names = [name for group in ("admitted", "deferred", "held") for name in result.get(group, ())]
        return [{"event": "gate", "host": name, "gate": store.GATED.require(name).result} for name in names]
    if not (validation := result.get("validation")):
        return []
    if step == "plan":
        return [plan_event(validation)]
    if step == "collect":
        return store.OUTCOME.require(validation).events
    events = [{"event": "verdict", "host": host, "verdict": store.VERDICT.require(validation)}, *_fleet_events()]
    past = store.PAST.read(validation)
    return [{"event": "past", "host": host, "past": past}, *events] if past else events


def _is_news(event: Json, host: Host) -> bool:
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
    def __init__(self) -> None:
        self.recording: Recording | None = None
        self._info: dict[str, Json] = {}  # Held back until the host has a record, as facts alone need no verdict.
        self._last_failure: dict[str, Json] = {}
        self._heard: set[str] = set()
        self._plan_failed = False
        self.validations: dict[str, str] = {}  # each host's latest id

    @property
    def refused(self) -> bool:
        """The settings were refused before anything ran, so there is nothing to report."""
        hosts = self.recording.run.hosts.values() if self.recording else ()
        return self._plan_failed and not any(host.records or host.verdict for host in hosts)

    def target(self, hosts: list[str]) -> None:
        """A play has reached a task of ours: from here on each of its hosts is owed a verdict."""
        if self.recording:
            known = self.recording.run.hosts
            began, new = self.recording.began | uptime_moment(), (host for host in hosts if host not in known)
            self.recording.add(
                {"event": "target", "host": host, "validation": store.new_id(), "began": began} for host in new
            )

    def skipped(self, host: str) -> None:
        if self.recording and host not in self._heard:
            self.recording.add([{"event": "untarget", "host": host}])

    def result(self, host: str, task: str | None, result: Mapping[str, Any], went_wrong: bool) -> None:
        """`task` is the name of our public module or internal step, or None for anyone else's task."""
        if task in _STEPS_WITH_EVENTS:
            known = self.recording.run.hosts if self.recording else {}
            stored = _events_of_a_step(task, host, result)
            events = [event for event in stored if event["event"] != "gate" or event["host"] in known]
        else:
            events = self._records(host, result)
        if task == "plan" and events:
            self.validations[host] = result["validation"]
        if task in VALIDATING:
            self._heard.add(host)
        if went_wrong and not events:
            self._last_failure[host] = failure_event(host, result)
            self._plan_failed |= task == "plan"
            if task in _JUDGING_MODULES:
                events = [self._last_failure.pop(host)]
            elif task in ("judge", "verdict") and self.recording:  # The play fails, so the report must too.
                unjudged = [name for name, each in self.recording.run.hosts.items() if not each.verdict]
                events = [failure_event(name, result) for name in (unjudged if task == "judge" else [host])]
        elif "censored" in result and task in VALIDATING:
            events = [{"event": "problem", "host": host, "problem": _HIDDEN}]
        if self.recording and events:
            self._heard.add(host)
            self.add(events)

    def add(self, events: list[Json]) -> None:
        if not self.recording:
            return
        replaced = self.recording.run.replaced
        known = len(replaced)
        self.recording.add(map(with_arrival_time, events))
        for number in range(known, len(replaced)):
            store.REPLACED.write(replaced[number], str(number))

    def catch_up(self) -> None:
        """After a stop: adds what is in the store, though no task's result has told of it."""
        for name, validation in self.validations.items():
            if self.recording and (host := self.recording.run.hosts.get(name)):
                self.add([event for event in stored_events(validation) if _is_news(event, host)])

    def _records(self, host: str, result: Mapping[str, Any]) -> list[Json]:
        events = []
        for part in _results_with_facts(result):
            for event in module_events(host, part):
                if event["event"] == "info":
                    self._info[host] = event["info"]
                else:
                    events.append(event)
        if events and self.recording:
            self.recording.module_waivers[host] = store.MODULE_WAIVERS.read(host) or []
        if host in self._info and (events or host in self._heard):
            events.insert(0, {"event": "info", "host": host, "info": self._info.pop(host)})
        return events

    def explain_the_silent(self) -> None:
        """A host that gave no result may have failed in some other task before it could."""
        if self.recording:
            hosts = self.recording.run.hosts.values()
            silent = [host.name for host in hosts if not (host.records or host.problems or host.verdict)]
            self.recording.add(self._last_failure[name] for name in silent if name in self._last_failure)
