"""The step that judges saved runs again, and writes the result as a new run."""

from __future__ import annotations

from collections.abc import Callable

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ..._judge.merge import load_baseline, merge
from ..._judge.rejudge import rejudge
from ..._report.files import cause_of
from ..._report.tickets.last_known import keep_what_merged_runs_knew
from ..._runs.folder import load_run
from ..._runs.run import Run
from ..._settings.names import near_misses
from ..._settings.policy import Policy, overridden, read_policy, set_aside
from ..._settings.variables import Variables
from ..._store.history import History
from ..._store.settings import read_history_settings
from ..action import Action
from ..garbage import garbage_collector_paused, keep_until_exit
from ..recording import Recording
from .history import required_history

_THE_HISTORY = "history"


def _judge_again(action: Action, saved: Run, warn: Callable[[str], None]) -> None:
    # What this host inherits from its groups must not override what another host's own groups say.
    given = read_policy(action.variables_not_from_the_inventory(), warn)
    hostvars, listed = action.task_vars["hostvars"], set(action.task_vars["groups"]["all"])
    for name, host in saved.hosts.items():
        policy = given
        if name in listed:
            own = read_policy(Variables(hostvars[name], lambda value: value, action.extra_names), warn)
            policy = overridden(own, given)
        from_inventory = {key: value for key, value in policy["thresholds"].items() if key not in given["thresholds"]}
        inherited: Policy = {**policy, "thresholds": from_inventory}
        for note in (
            *set_aside(host.plan, given),
            *set_aside(overridden(host.plan, given), inherited, "the inventory"),
        ):
            warn(note)
        try:
            rejudge(host, policy)
        except (KeyError, TypeError, AttributeError) as error:
            raise BadInput(f"What was saved of {name} is damaged, and cannot be judged ({cause_of(error)}).") from None


def _fleet_as_it_stands(action: Action) -> Run:
    pattern = action.variables.get("gpu_hosts")
    hosts = None if pattern is None else action.hosts_matching(pattern)
    if hosts == []:
        raise BadInput("No host matches gpu_hosts. Name an inventory with -i.")
    return required_history(action).fleet(hosts, action.task_vars["groups"]["all"])


def _saved(action: Action, note: Callable[[str], None]) -> Run:
    """Each run is judged again before the merge, so that a failure stands only if it is one under the new limits."""
    variables = action.variables
    if str(variables.get("gpu_report_from")).strip().lower() == _THE_HISTORY:
        fleet = _fleet_as_it_stands(action)
        _judge_again(action, fleet, note)
        return fleet
    settings = read_history_settings(variables)
    runs = list(map(load_run, variables.paths("gpu_report_from") or [str(settings.report_dir)]))
    lacking = [run for run in runs if not run.header.get("sources") and not all(h.past for h in run.hosts.values())]
    if lacking and (history := History.of(settings, action.warn)) and history.has_a_source:
        history.recall_failures(lacking)
    for run in runs:
        _judge_again(action, run, note)
    merged = merge(runs, action.warn)
    keep_what_merged_runs_knew(merged, runs)
    return merged


@garbage_collector_paused()
def report_again(action: Action) -> Json:
    variables, notes = action.variables, {}

    def note(message: str) -> None:
        action.warn(message)
        notes[message] = True

    if limit := action.task_vars.get("ansible_limit"):
        action.warn(f"--limit {limit} does not narrow a report: it has every host of the saved runs.")
    for message in near_misses(variables):  # Now, as a misspelt gpu_report_from may be why no run is found.
        action.warn(message)
    saved = _saved(action, note)
    if not saved.hosts:
        raise BadInput("The saved runs hold no host.")
    sources = variables.paths("gpu_validate_baseline")
    baseline = load_baseline(sources) if sources else saved.baseline
    header = {key: saved.header[key] for key in ("sources", "origins", "label")}
    recording = Recording(variables, action.warn, check_mode=saved.header["check_mode"] or action.check_mode, **header)
    # All hosts are named first, so that a file that is cut short still accounts for each.
    recording.add({"event": "target", "host": name} for name in saved.hosts)
    recording.add([{"event": "baseline", "baseline": baseline}] if baseline else [])
    recording.add([{"event": "peers", "peers": saved.peers}] if saved.peers else [])
    for host in saved.hosts.values():
        host.plan["notes"] = list(notes)
        recording.add(host.events())
    recording.add(saved.unknown_events)
    document, summary = recording.finish(saved.partial)
    keep_until_exit((saved, recording, document))
    action.show(summary)
    result = {"folder": str(recording.folder.path), "summary": document["summary"]}
    return result | ({"failed": True, "msg": recording.failure} if recording.failure else {})
