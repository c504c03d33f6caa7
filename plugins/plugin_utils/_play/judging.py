"""Judges a play's hosts as one fleet, and keeps each host's verdict up to date with its latest results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...module_utils._core.event_order import is_after
from ...module_utils._core.finding import UNFIT, Status, affects_verdict, worst
from ...module_utils._core.units import utc_now
from .._judge.fleet import judge_fleet, observation_of, unmatched_models
from .._judge.journal_updates import journal_update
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
from .command_line import PLAN_TASK, skipped_task_error
from .memory import garbage_collector_paused
from .validations import current_events, current_host, validation_id


class PlayRun(NamedTuple):
    run: Run
    validations: dict[str, str]  # by host: the id of its validation in this play
    event_counts: dict[str, int]  # by host: how many result events it had; more later mean that its verdict is stale


def collect_play_run(action: Action) -> PlayRun:
    """Build a `Run` from the results that the play's earlier tasks have stored for its hosts."""
    if not any("gpu_validate_plan" in action.raw_variables(host) for host in action.batch_hosts):
        raise skipped_task_error(PLAN_TASK)
    sources = action.variables.paths("gpu_validate_baseline")
    run = Run(
        header={"id": store.run_facts().id, "started_at": utc_now()},
        baseline=load_baseline(sources) if sources else None,
    )
    validations, event_counts = {}, {}
    for host in action.all_play_hosts:
        if events := current_events(host, action.raw_variables(host)):
            run.apply(events)
            validations[host], event_counts[host] = events[0]["plan"]["validation"], len(events)
    return PlayRun(run, validations, event_counts)


def open_history(variables: Variables, warn: Callable[[str], None]) -> History | None:
    """Return the history that judging reads, or None if there is none.

    If our callback plugin is recording the run, this is the history to which it will add the run. Otherwise nothing
    will be added, so only an existing history is used.
    """
    facts = store.run_facts()
    if facts.history:
        return History.of(facts.history, warn, facts.folder)
    history = History.of(read_history_settings(variables), warn)
    return history if history and history.has_data else None


@garbage_collector_paused()
def judge_hosts(action: Action) -> dict[str, Verdict]:
    """Judge all of the play's hosts, store each host's past and judgement, and return the verdicts by host."""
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
        host = run.hosts[name]
        if not host.verdict and (update := journal_update(observation_of(run, host, verdict, fleet.peers[name]))):
            store.JOURNAL_UPDATE.write(update, validations[name])
        else:
            store.JOURNAL_UPDATE.remove(validations[name])
    fleet_data = {"baseline": run.baseline, "peers": run.peers}
    with store.locked("fleet-events"):
        store.FLEET_EVENTS.write([{"event": kind, kind: value} for kind, value in fleet_data.items() if value])
    return fleet.verdicts


def own_validation(action: Action) -> str:
    """Return the validation id of the action's host. Raises BadInput if the plan step did not run."""
    if not (validation := validation_id(action.host, action.task_vars)):
        raise skipped_task_error(PLAN_TASK)
    return validation


def verdict_of(action: Action) -> Verdict:
    """Return the verdict of the action's host, judging the fleet again if the stored verdict is missing or stale.

    The step `judge` runs once for all hosts, and can miss this host. Ansible skips it for all if `when` leaves out the
    first host, and under the free strategy it may run before this host's probe job has ended.
    """
    validation, event_count = own_validation(action), len(current_events(action.host, action.task_vars))

    def up_to_date_verdict() -> Verdict | None:
        judged = store.JUDGED.read(validation)
        return judged.verdict if judged and judged.event_count == event_count else None

    if verdict := up_to_date_verdict():
        return verdict
    with store.locked("judging"):
        if verdict := up_to_date_verdict():  # Another host's fork may have judged while this one waited for the lock.
            return verdict
        return judge_hosts(action)[action.host]


def _add_later_failures_to(host: Host, verdict: Verdict, past: Past, state: State) -> None:
    observation = observation_of(Run({"id": store.run_facts().id}), host, verdict, {})
    failures = filter(is_a_failure, faults_of(state, host.name, observation.machine))
    open_failures = [fault for fault in failures if not fault["ending"]]
    later = [fault for fault in open_failures if is_after(past["moment"], fault["last_found"]) is not True]
    today, findings = utc_now()[:10], []
    for standing in standing_findings(observation, later):
        finding = with_waiver(standing, host.plan["waivers"], verdict["gpus"], today)
        if affects_verdict(finding) and not matching_finding(finding, verdict["findings"]):
            findings.append(finding)
    if findings:
        status = worst([verdict["status"], *(finding["status"] for finding in findings)])
        validation = str(host.plan["validation"])
        store.VERDICT.write({**verdict, "status": status, "findings": [*findings, *verdict["findings"]]}, validation)
        store.PAST.write({**past, "faults": [*past["faults"], *later]}, validation)


def add_later_failures(action: Action) -> None:
    """Add to each stored verdict the failures that other runs have put in the history since the host was judged.

    The gate calls this, so that it does not admit a node on an outdated pass.
    """
    if not (history := open_history(action.variables, action.warn)):
        return
    with history.state() as state:
        for name in action.batch_hosts:
            host = current_host(name, action.raw_variables(name))
            if host and host.verdict and host.past and is_after(host.past["moment"], state.moment()) is not True:
                _add_later_failures_to(host, host.verdict, host.past, state)


def fails_host(status: Status, variables: Variables) -> bool:
    """Whether Ansible should fail a host that has this verdict."""
    return status in UNFIT and variables.flag("gpu_fail_hosts", True)
