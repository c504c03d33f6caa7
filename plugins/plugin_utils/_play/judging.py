"""Judges a play's hosts as one fleet, and gives each host a verdict on its own current results."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._core.status import UNFIT, Status
from ...module_utils._core.untyped import Json
from .._judge.judge import judge_fleet, unmatched_models
from .._judge.merge import load_baseline
from .._runs.run import Run
from .._runs.verdict import Verdict
from .._settings.variables import Variables
from .._state.samples import samples_by_host
from .._store.history import History
from .._store.settings import read_history_settings
from . import store
from .action import Action
from .garbage import garbage_collector_paused
from .skipping import left_out
from .validations import current_events, validation_id

_PLAN_TASK = "The task 'Check the settings'"


class PlayRun(NamedTuple):
    run: Run
    validations: dict[str, str]  # each host's id
    event_counts: dict[str, int]


def run_of_the_play(action: Action) -> PlayRun:
    """The run so far."""
    if not any("gpu_validate_plan" in action.raw_variables(host) for host in action.task_vars["ansible_play_batch"]):
        raise left_out(_PLAN_TASK)
    sources = action.variables.paths("gpu_validate_baseline")
    run = Run(header={"id": store.run_facts().id}, baseline=load_baseline(sources) if sources else None)
    validations, event_counts = {}, {}
    for host in map(str, action.task_vars["ansible_play_hosts_all"]):
        if events := current_events(host, action.raw_variables(host)):
            run.apply(events)
            validations[host], event_counts[host] = events[0]["plan"]["validation"], len(events)
    return PlayRun(run, validations, event_counts)


def history_of(action: Action) -> History | None:
    """The one that the callback will write. Without the callback it is only read."""
    facts = store.run_facts()
    if facts.history:
        return History.of(facts.history, action.warn, facts.folder)
    history = History.of(read_history_settings(action.variables), action.warn)
    return history if history and history.has_a_source else None


@garbage_collector_paused()
def _judge(action: Action) -> dict[str, Verdict]:
    run, validations, event_counts = run_of_the_play(action)
    measured = samples_by_host(run)
    if history := history_of(action):
        run.replaced = sorted(store.REPLACED.read_all(), key=run.began)
        history.recall(run, measured, action.hosts_matching("all"))
        for name, host in run.hosts.items():
            store.PAST.write(host.past, validations[name])
    for model in unmatched_models(run):
        action.warn(
            f"No GPU's name has all the words of '{model}', so its gpu_validate_model_thresholds were not used."
        )
    verdicts = judge_fleet(run, measured=measured).verdicts
    for name, verdict in verdicts.items():
        store.JUDGED.write(store.Judged(verdict, event_counts[name]), validations[name])
    of_the_fleet = {"baseline": run.baseline, "peers": run.peers}
    with store.locked("fleet-events"):
        store.FLEET_EVENTS.write([{"event": kind, kind: value} for kind, value in of_the_fleet.items() if value])
    return verdicts


def judge_play(action: Action) -> Json:
    _judge(action)
    return {}


def own_validation(action: Action) -> str:
    if not (validation := validation_id(action.host, action.task_vars)):
        raise left_out(_PLAN_TASK)
    return validation


def verdict_of(action: Action) -> Verdict:
    """The host's verdict from the step that judges the fleet once for all hosts.

    That step may have missed it: Ansible skips it for all if `when` leaves out the first host, and under the free
    strategy it may have run before this host's job ended. The first host to notice judges again, for the others too.
    """
    validation, event_count = own_validation(action), len(current_events(action.host, action.task_vars))

    def current() -> Verdict | None:
        judged = store.JUDGED.read(validation)
        return judged.verdict if judged and judged.event_count == event_count else None

    if verdict := current():
        return verdict
    with store.locked("judging"):
        if verdict := current():
            return verdict
        return _judge(action)[action.host]


def fails_host(status: Status, variables: Variables) -> bool:
    return status in UNFIT and variables.flag("gpu_fail_hosts", True)
