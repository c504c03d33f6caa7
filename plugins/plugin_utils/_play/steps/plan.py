"""The steps that read a host's settings and refuse bad ones.

What a ticket's command must take over from this run's command line, to reach a host in the same way.

MERGED: rewrite this docstring.
"""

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

_CARRIED = ("gpu_runtime_", "gpu_report_dir", "gpu_history", "gpu_validate_internode_")
_BASELINE = "gpu_validate_baseline"


def _pinned(source: str) -> str:
    """The run that it names now. By the time the ticket is read, `latest` has moved on."""
    with contextlib.suppress(BadInput):  # The plan refuses it, where it matters.
        results = results_file(source)
        return str(results.parent if results.name == RESULTS else results)
    return source


def invocation_of(action: Action) -> Invocation:
    """It holds no password, key or variable of the site's own, because a ticket goes to a vendor."""
    sources = map(str, action.task_vars.get("ansible_inventory_sources") or ())
    user = context.CLIARGS.get("remote_user")
    names = [name for name in map(str, action.extra_names) if name.startswith(_CARRIED) and is_our_variable(name)]
    baseline = list(map(_pinned, action.variables.paths(_BASELINE)))
    return {
        "inventory": [
            each if os.path.exists(each) else HOST_LIST for each in sources if os.path.exists(each) or "," in each
        ],
        "login": (["--become"] if context.CLIARGS.get("become") else []) + (["-u", str(user)] if user else []),
        "variables": {name: action.variables.get(name) for name in names} | ({_BASELINE: baseline} if baseline else {}),
    }


_NEEDED_BEFORE_HOSTS = ("gpu_hosts", "gpu_validate_batch_size")
_CALLBACK_OFF = (
    "No GPU report will be written, as the callback is off. Nor will the history learn of this run's failures. Set "
    "callbacks_enabled = fleetcheck.gpu.report in ansible.cfg, or ANSIBLE_CALLBACKS_ENABLED=fleetcheck.gpu.report."
)


def _refuse_what_keeps_nodes_apart(action: Action) -> None:
    if read_batch_size(action.variables) == 1:
        raise BadInput("gpu_validate_batch_size is 1, but the test between nodes loads two at once.")
    if str(action.play.strategy).endswith(("free", "host_pinned")):
        raise BadInput(
            f"The test between nodes needs the hosts in step. Use the strategy linear, not {action.play.strategy}."
        )


def _planned(action: Action, purpose: str) -> Json:
    place = action.task_vars["ansible_play_batch"].index(action.host)
    if most := read_batch_size(action.variables):
        place %= most
    notes: list[str] = []
    turn = store.TURN.read(action.host) if purpose == "validate" else None
    if turn and turn["purpose"] == "validate":  # No gate follows that would end it.
        store.TURN.remove(action.host)

    def note(message: str) -> None:
        action.warn(message)
        notes.append(message)

    plan = make_plan(action.variables, purpose, place, action.check_mode, note, turn)
    plan["run"], plan["validation"] = store.process_id(), store.new_id()
    plan["run_id"], began = store.run_facts().id, store.run_facts().began | uptime_moment()
    if between_nodes := any(PROBES[name].spans_nodes for name in plan["probes"]):
        _refuse_what_keeps_nodes_apart(action)
    saved = {**plan, "notes": notes, "at": utc_now(), "began": began, "invocation": invocation_of(action)}
    if reading := store.SCHEDULER_READING.read(action.host):
        saved["held_for"] = (reading.reason.faults or "no reason") if reading.reason else ""
    # Through JSON, so that it holds none of Ansible's own types, and is as it will read back from the saved run.
    planned = store.Planned(action.host, from_json(to_json(saved)), reading)
    store.PLAN.write(planned, plan["validation"])
    return {"validation": plan["validation"], "between_nodes": between_nodes}


def check_names(action: Action) -> Json:
    """For the playbooks that make no plan."""
    for message in misspelling_warnings(action.variables):
        action.warn(message)
    return {}


def plan_setup(action: Action) -> Json:
    return _planned(action, "setup")


def plan_validation(action: Action) -> Json:
    result, run = _planned(action, "validate"), store.run_facts()
    if run.cannot_record:
        raise BadInput(run.cannot_record)
    if not run.callback_on:
        action.warn(_CALLBACK_OFF)
    if run.folder and NOTIFY in action.task_vars and not run.has_notify:
        raise BadInput(
            f"{NOTIFY} is a setting of the whole run, but its first host lacks it. Set it for the group all."
        )
    # A baseline or a history that cannot be read is refused before the load. One host does it, as it is slow.
    if action.host == action.task_vars["ansible_play_batch"][0]:
        for source in action.variables.paths("gpu_validate_baseline"):
            load_run(source)
        if not run.began and (
            history := open_history(action.variables, action.warn)
        ):  # The callback could not read it.
            history.begin()
    for name in _NEEDED_BEFORE_HOSTS:
        if name in action.task_vars and name in action.inventory_names():
            raise BadInput(f"{name} has no effect in the inventory, as it shapes the play itself. Give it with -e.")
    if not action.check_mode:
        result["ansible_facts"] = {"gpu_verdict": {"status": "error", "run": run.id, "at": utc_now()}}
    return result
