"""The steps that read a host's settings and refuse bad ones."""

from __future__ import annotations

from ....module_utils._core.event_order import uptime_moment
from ....module_utils._core.input import BadInput
from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.catalog import PROBES
from ..._runs.folder import load_run
from ..._settings.names import NOTIFY, near_misses
from ..._settings.plan import batch_size, make_plan
from .. import store
from ..action import Action
from ..invocation import invocation_of
from ..judging import history_of

_NEEDED_BEFORE_HOSTS = ("gpu_hosts", "gpu_validate_batch_size")
_CALLBACK_OFF = (
    "No GPU report will be written, as the callback is off. Nor will the history learn of this run's failures. Set "
    "callbacks_enabled = fleetcheck.gpu.report in ansible.cfg, or ANSIBLE_CALLBACKS_ENABLED=fleetcheck.gpu.report."
)


def _refuse_what_keeps_nodes_apart(action: Action) -> None:
    if batch_size(action.variables) == 1:
        raise BadInput("gpu_validate_batch_size is 1, but the test between nodes loads two at once.")
    if str(action.play.strategy).endswith(("free", "host_pinned")):
        raise BadInput(
            f"The test between nodes needs the hosts in step. Use the strategy linear, not {action.play.strategy}."
        )


def _planned(action: Action, purpose: str) -> Json:
    place = action.task_vars["ansible_play_batch"].index(action.host)
    if most := batch_size(action.variables):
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
    for message in near_misses(action.variables):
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
        if not run.began and (history := history_of(action.variables, action.warn)):  # The callback could not read it.
            history.begin()
    for name in _NEEDED_BEFORE_HOSTS:
        if name in action.task_vars and name in action.inventory_names():
            raise BadInput(f"{name} has no effect in the inventory, as it shapes the play itself. Give it with -e.")
    if not action.check_mode:
        result["ansible_facts"] = {"gpu_verdict": {"status": "error", "run": run.id, "at": utc_now()}}
    return result
