"""Judges a play's hosts as one fleet, and gives each host a verdict on its own current results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...module_utils._core.event_order import is_after
from ...module_utils._core.finding import UNFIT, Status, affects_verdict, worst
from ...module_utils._core.units import utc_now
from .._judge.fleet import judge_fleet, observation_of, unmatched_models
from .._judge.merge import load_baseline
from .._judge.past_findings import standing_findings
from .._judge.pasts import attach_pasts, faults_of
from .._judge.verdict import with_waiver
from .._runs.past import Past
from .._runs.run import Host, Run, Verdict
from .._settings.variables import Variables
from .._state.faults import is_a_failure, matching_finding
from .._state.samples import samples_by_host
from .._state.state import State
from .._store.history import History, state_of
from .._store.settings import read_history_settings
from . import store
from .action import Action
from .command_line import skipped_task_error
from .memory import garbage_collector_paused
from .validations import current_events, current_host, validation_id

_PLAN_TASK = "The task 'Check the settings'"


class PlayRun(NamedTuple):
    run: Run
    validations: dict[str, str]  # each host's id
    event_counts: dict[str, int]


def collect_play_run(action: Action) -> PlayRun:
    """The run so far."""
    if not any("gpu_validate_plan" in action.raw_variables(host) for host in action.task_vars["ansible_play_batch"]):
        raise skipped_task_error(_PLAN_TASK)
    sources = action.variables.paths("gpu_validate_baseline")
    run = Run(
        header={"id": store.run_facts().id, "started_at": utc_now()},
        baseline=load_baseline(sources) if sources else None,
    )
    validations, event_counts = {}, {}
    for host in map(str, action.task_vars["ansible_play_hosts_all"]):
        if events := current_events(host, action.raw_variables(host)):
            run.apply(events)
            validations[host], event_counts[host] = events[0]["plan"]["validation"], len(events)
    return PlayRun(run, validations, event_counts)


def open_history(variables: Variables, warn: Callable[[str], None]) -> History | None:
    """The one that the callback will write. Without the callback it is only read."""
    facts = store.run_facts()
    if facts.history:
        return History.of(facts.history, warn, facts.folder)
    history = History.of(read_history_settings(variables), warn)
    return history if history and history.has_data else None


@garbage_collector_paused()
def judge_hosts(action: Action) -> dict[str, Verdict]:
    run, validations, event_counts = collect_play_run(action)
    measured = samples_by_host(run)
    run.replaced = store.REPLACED.read_all()
    with state_of(open_history(action.variables, action.warn)) as state:
        attach_pasts(state, run, measured, action.hosts_matching("all"))
    for name, host in run.hosts.items():
        store.PAST.write(host.past, validations[name])
    for model in unmatched_models(run):
        action.warn(
            f"No GPU's name has all the words of '{model}', so its gpu_validate_model_thresholds were not used."
        )
    fleet = judge_fleet(run, measured=measured)
    for name, verdict in fleet.verdicts.items():
        store.JUDGED.write(store.Judged(verdict, fleet.peers[name], event_counts[name]), validations[name])
    of_the_fleet = {"baseline": run.baseline, "peers": run.peers}
    with store.locked("fleet-events"):
        store.FLEET_EVENTS.write([{"event": kind, kind: value} for kind, value in of_the_fleet.items() if value])
    return fleet.verdicts


def own_validation(action: Action) -> str:
    if not (validation := validation_id(action.host, action.task_vars)):
        raise skipped_task_error(_PLAN_TASK)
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
        return judge_hosts(action)[action.host]


def _with_later_failures(host: Host, verdict: Verdict, past: Past, state: State) -> None:
    observation = observation_of(Run({"id": store.run_facts().id}), host, verdict, {})
    failures = filter(is_a_failure, faults_of(state, host.name, observation.machine))
    later = [
        each for each in failures if not each["ending"] and is_after(past["moment"], each["last_found"]) is not True
    ]
    today, gpus = utc_now()[:10], verdict["gpus"]
    standing = (with_waiver(each, host.plan["waivers"], gpus, today) for each in standing_findings(observation, later))
    if findings := [
        each for each in standing if affects_verdict(each) and not matching_finding(each, verdict["findings"])
    ]:
        status = worst([verdict["status"], *(each["status"] for each in findings)])
        validation = str(host.plan["validation"])
        store.VERDICT.write({**verdict, "status": status, "findings": [*findings, *verdict["findings"]]}, validation)
        store.PAST.write({**past, "faults": [*past["faults"], *later]}, validation)


def add_later_failures(action: Action) -> None:
    """Gives each verdict the failures that other runs have found since it was judged, for the gate."""
    if not (history := open_history(action.variables, action.warn)):
        return
    with history.state() as state:
        for name in map(str, action.task_vars["ansible_play_batch"]):
            host = current_host(name, action.raw_variables(name))
            if host and host.verdict and host.past and is_after(host.past["moment"], state.moment()) is not True:
                _with_later_failures(host, host.verdict, host.past, state)


def fails_host(status: Status, variables: Variables) -> bool:
    return status in UNFIT and variables.flag("gpu_fail_hosts", True)
