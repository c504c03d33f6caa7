"""The steps that read a host's settings, refuse bad ones, and store the host's plan under a new validation id."""

from __future__ import annotations

import contextlib
import os

from ansible import context

from ....module_utils._core.event_order import uptime_moment
from ....module_utils._core.input import BadInput
from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.catalog import PROBES
from ..._runs.folder import RESULTS, load_run, results_file
from ..._runs.run import HOST_LIST, Invocation
from ..._settings.names import NOTIFY, is_our_variable, misspelling_warnings
from ..._settings.plan import make_plan, read_batch_size
from .. import store
from ..action import Action
from ..judging import open_history

_BASELINE = "gpu_validate_baseline"
# If this run got one of these variables from -e, the retest command that a ticket shows needs it too.
_TICKET_VARIABLE_PREFIXES = ("gpu_runtime_", "gpu_report_dir", "gpu_history", "gpu_validate_internode_")
# Ansible reads these before it knows the play's hosts, so a host's or a group's value has no effect.
_PLAY_VARIABLES = ("gpu_hosts", "gpu_validate_batch_size")
_CALLBACK_OFF = (
    "No GPU report will be written, as the callback is off. Nor will the history learn of this run's failures. Set "
    "callbacks_enabled = fleetcheck.gpu.report in ansible.cfg, or ANSIBLE_CALLBACKS_ENABLED=fleetcheck.gpu.report."
)


def _resolved_run_path(source: str) -> str:
    """Resolve `source` to the path of one run. The link `latest` will point elsewhere by the time a ticket is read."""
    with contextlib.suppress(BadInput):  # plan_validation refuses a bad baseline.
        results = results_file(source)
        return str(results.parent if results.name == RESULTS else results)
    return source


def invocation_of(action: Action) -> Invocation:
    """Return the parts of this run's command line that a ticket's command needs to reach the host in the same way.

    Passwords, keys and the site's own variables are left out, because a ticket goes to a vendor.
    """
    inventory = []
    for source in map(str, action.task_vars.get("ansible_inventory_sources") or ()):
        if os.path.exists(source):
            inventory.append(source)
        elif "," in source:  # as in -i node1,node2
            inventory.append(HOST_LIST)
    login = []
    if context.CLIARGS.get("become"):
        login.append("--become")
    if user := context.CLIARGS.get("remote_user"):
        login += ["-u", str(user)]
    variables = {
        name: action.variables.get(name)
        for name in map(str, action.extra_names)
        if name.startswith(_TICKET_VARIABLE_PREFIXES) and is_our_variable(name)
    }
    if baseline := action.variables.paths(_BASELINE):
        variables[_BASELINE] = list(map(_resolved_run_path, baseline))
    return {"inventory": inventory, "login": login, "variables": variables}


def _check_that_nodes_can_pair(action: Action) -> None:
    if read_batch_size(action.variables) == 1:
        raise BadInput("gpu_validate_batch_size is 1, but the test between nodes loads two at once.")
    if not action.hosts_run_in_step:
        raise BadInput(
            f"The test between nodes needs the hosts in step. Use the strategy linear, not {action.play.strategy}."
        )


def _store_plan(action: Action, purpose: str) -> Json:
    """Make and store the host's plan. Return the task's result, which has the new validation id."""
    position = action.task_vars["ansible_play_batch"].index(action.host)
    if batch_size := read_batch_size(action.variables):
        position %= batch_size
    turn = store.TURN.read(action.host) if purpose == "validate" else None
    # The stored turn says whether the host may be loaded. The gate normally removes it after use, but the playbook
    # validate has no gate.
    if turn and turn["purpose"] == "validate":
        store.TURN.remove(action.host)
    user_job = store.USER_JOB.read(action.host)
    store.USER_JOB.remove(action.host)  # The same command may run another playbook next.
    notes: list[str] = []

    def warn_and_note(message: str) -> None:
        action.warn(message)
        notes.append(message)

    run = store.run_facts()
    plan = make_plan(action.variables, purpose, position, action.check_mode, warn_and_note, turn, run.id, user_job)
    plan["run"], plan["validation"], plan["run_id"] = store.process_id(), store.new_id(), run.id
    began = run.began | uptime_moment()
    if between_nodes := [name for name in plan["probes"] if PROBES[name].spans_nodes]:
        _check_that_nodes_can_pair(action)
    saved = {**plan, "notes": notes, "at": utc_now(), "began": began, "invocation": invocation_of(action)}
    if reading := store.SCHEDULER_READING.read(action.host):
        # If someone else keeps the node closed, leave held_for unknown. A node that we had held is not back yet.
        if reading.reason:
            saved["held_for"] = reading.reason.faults or "no reason"
            saved["has_repair_steps"] = bool(reading.reason.repair_steps)
        elif not reading.is_closed:
            saved["held_for"] = ""
    # The round trip through JSON drops Ansible's own types, so the plan equals one that is read back from a saved run.
    store.PLAN.write(store.Planned(action.host, from_json(to_json(saved)), reading), plan["validation"])
    store.PROGRESS.write(store.Progress(action.host, "waiting"), action.host)
    return {"validation": plan["validation"], "probes_between_nodes": between_nodes}


def check_names(action: Action) -> Json:
    """Warn of misspelt variables. Making a plan does that too, so only playbooks without a plan need this."""
    for message in misspelling_warnings(action.variables):
        action.warn(message)
    return {}


def plan_setup(action: Action) -> Json:
    return _store_plan(action, "setup")


def _check_baseline_and_history(action: Action, run: store.RunFacts) -> None:
    """Raise BadInput now, before the load, if the baseline or the history cannot be read."""
    for source in action.variables.paths(_BASELINE):
        load_run(source)
    # Try the history here unless the callback has already read it, in which case `began` is set.
    if not run.began and (history := open_history(action.variables, action.warn)):
        history.begin()


def plan_validation(action: Action) -> Json:
    result, run = _store_plan(action, "validate"), store.run_facts()
    if run.cannot_record:
        raise BadInput(run.cannot_record)
    if not run.callback_on:
        action.warn(_CALLBACK_OFF)
    if run.folder and NOTIFY in action.task_vars and not run.has_notify:
        raise BadInput(
            f"{NOTIFY} is a setting of the whole run, but its first host lacks it. Set it for the group all."
        )
    if action.is_first_host:  # The check is slow, and its result is the same for all hosts.
        _check_baseline_and_history(action, run)
    for name in _PLAY_VARIABLES:
        if name in action.task_vars and name in action.inventory_names():
            raise BadInput(f"{name} has no effect in the inventory, as it shapes the play itself. Give it with -e.")
    if not action.check_mode:
        # Set `error` for now. If the run dies before its verdict, a fact cache must not still show the last run's
        # `pass`.
        result["ansible_facts"] = {"gpu_verdict": {"status": "error", "run": run.id, "at": utc_now()}}
    return result
