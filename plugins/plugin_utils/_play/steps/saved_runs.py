"""The steps of the playbooks that work on earlier runs and contact no node.

`history` prints what the history knows. `report` judges saved runs again, and writes the result as a new run.
"""

from __future__ import annotations

from collections.abc import Callable

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ..._judge.fleet import rejudge
from ..._judge.merge import load_baseline, merge, run_from_state
from ..._judge.pasts import attach_standing_failures
from ..._report.files import describe_error
from ..._report.text import one_line
from ..._runs.folder import load_run, new_run_id
from ..._runs.run import Run
from ..._settings.policy import Policy, model_override_notes, override_policy, read_policy
from ..._settings.variables import Variables, parse_structured
from ..._store.database import set_aside
from ..._store.history import History, state_of
from ..._store.settings import read_history_settings
from ..action import Action
from ..memory import garbage_collector_paused, keep_until_exit
from ..recording import Recording
from .plan import check_names


def _required_history(action: Action) -> History:
    settings = read_history_settings(action.variables)
    if not (history := History.of(settings, action.warn)):
        raise BadInput("gpu_history is off, so there is no history to read.")
    if not history.has_data:
        raise BadInput(f"There is no history at {history.path}, and no saved run in {settings.report_dir}.")
    return history


def _names_to_look_up(variables: Variables) -> list[str]:
    """Return the hosts and parts in gpu_history_of, which is a list or text with commas."""
    given = variables.get("gpu_history_of", [])
    if str(given).lstrip().startswith("["):
        given = parse_structured(given, "gpu_history_of")
    names = given if isinstance(given, list) else str(given or "").split(",")
    return [str(name).strip() for name in names if str(name).strip()]


def show_history(action: Action) -> Json:
    check_names(action)
    history, rebuild = _required_history(action), action.variables.flag("gpu_history_rebuild", False)
    if rebuild and action.check_mode:
        return {"changed": True, "msg": f"{history.path} would be built again from the saved runs."}
    if rebuild:
        if not history.has_saved_runs:
            raise BadInput("gpu_report_dir holds no saved run to build the history from. Nothing was changed.")
        if aside := set_aside(history.path, new_run_id()):
            action.show(f"The earlier file is kept as {aside}.")
    lines = list(map(one_line, history.describe(_names_to_look_up(action.variables))))
    action.show("\n".join(lines).rstrip())
    return {"changed": rebuild, "lines": lines}


def reports_from_the_history(variables: Variables) -> bool:
    return str(variables.get("gpu_report_from")).strip().lower() == "history"


def _judge_again(action: Action, saved: Run, warn: Callable[[str], None]) -> None:
    """Judge each saved host's records again, with its thresholds and waivers from the inventory. -e overrides those."""
    # This step runs on a single host, whose inventory variables must not be applied to the other hosts.
    given = read_policy(action.variables_not_from_the_inventory(), warn)
    hostvars, inventory_hosts = action.task_vars["hostvars"], set(action.task_vars["groups"]["all"])
    for name, host in saved.hosts.items():
        policy = given
        if name in inventory_hosts:
            host_policy = read_policy(Variables(hostvars[name], lambda value: value, action.extra_names), warn)
            policy = override_policy(host_policy, given)
            host.plan["waivers"] = []  # The inventory has every waiver that is still in force, so drop the saved ones.
            if host.past:
                host.past["waivers"] = []
        from_inventory = {key: value for key, value in policy["thresholds"].items() if key not in given["thresholds"]}
        inventory_policy: Policy = {**policy, "thresholds": from_inventory}
        for note in model_override_notes(host.plan, given):
            warn(note)
        for note in model_override_notes(override_policy(host.plan, given), inventory_policy, "the inventory"):
            warn(note)
        try:
            rejudge(host, policy)
        except (KeyError, TypeError, AttributeError) as error:
            raise BadInput(
                f"What was saved of {name} is damaged, and cannot be judged ({describe_error(error)})."
            ) from None


def _run_from_the_history(action: Action) -> Run:
    pattern = action.variables.get("gpu_hosts")
    hosts = None if pattern is None else action.hosts_matching(pattern)
    if hosts == []:
        raise BadInput("No host matches gpu_hosts. Name an inventory with -i.")
    with _required_history(action).state() as state:
        return run_from_state(state, hosts, action.task_vars["groups"]["all"])


def _hosts_left_out(action: Action, saved: Run) -> list[str]:
    """Return the fleet's hosts that the saved runs lack. If there is an inventory, only its hosts count."""
    if not (inventory := set(action.task_vars["groups"]["all"])):
        return saved.left_out
    fleet = inventory.intersection([*saved.left_out, *action.hosts_matching(action.variables.get("gpu_hosts", "all"))])
    return sorted(fleet.difference(saved.hosts))


def _rejudged_and_merged(action: Action, warn: Callable[[str], None]) -> Run:
    """Merge the runs that gpu_report_from names into one run.

    Each is judged again first, so that an earlier failure stands only if it also fails under the current thresholds.
    """
    variables = action.variables
    if reports_from_the_history(variables):
        fleet = _run_from_the_history(action)
        _judge_again(action, fleet, warn)
        return fleet
    settings = read_history_settings(variables)
    runs = list(map(load_run, variables.paths("gpu_report_from") or [str(settings.report_dir)]))
    # A run that was judged without the history does not include the standing failures of that time. Look them up.
    probed = (run for run in runs if not run.header.get("sources"))
    lacking = [run for run in probed if not all(host.past and host.past["from_history"] for host in run.hosts.values())]
    if lacking:
        with state_of(History.of(settings, action.warn)) as state:
            for run in lacking:
                attach_standing_failures(state, run)
    for run in runs:
        _judge_again(action, run, warn)
    return merge(runs, action.warn)


@garbage_collector_paused()
def report_again(action: Action) -> Json:
    variables, notes = action.variables, {}

    def warn_and_note(message: str) -> None:
        action.warn(message)
        notes[message] = True

    if limit := action.task_vars.get("ansible_limit"):
        action.warn(f"--limit {limit} does not narrow a report: it has every host of the saved runs.")
    check_names(action)  # This comes first, as a misspelt gpu_report_from may be the reason that no run is found.
    saved = _rejudged_and_merged(action, warn_and_note)
    if not saved.hosts:
        raise BadInput("The saved runs hold no host.")
    sources = variables.paths("gpu_validate_baseline")
    baseline = load_baseline(sources) if sources else saved.baseline
    header = {key: saved.header[key] for key in ("sources", "origins", "label")}
    recording = Recording(variables, action.warn, check_mode=saved.header["check_mode"] or action.check_mode, **header)
    # Name all hosts first, so that even a results.jsonl that is cut short accounts for every host.
    recording.add({"event": "target", "host": name} for name in saved.hosts)
    if baseline:
        recording.add([{"event": "baseline", "baseline": baseline}])
    if saved.peers:
        recording.add([{"event": "peers", "peers": saved.peers}])
    if (left_out := _hosts_left_out(action, saved)) or saved.fleet_size:
        recording.add([{"event": "fleet", "left_out": left_out, "size": saved.fleet_size}])
    for host in saved.hosts.values():
        host.plan["notes"] = list(notes)
        recording.add(host.events())
    recording.add(saved.unknown_events)
    document, summary = recording.finish(saved.partial)
    keep_until_exit((saved, recording, document))
    action.show(summary)
    result: Json = {"folder": str(recording.folder.path), "summary": document["summary"]}
    if recording.failure:
        result |= {"failed": True, "msg": recording.failure}
    return result
