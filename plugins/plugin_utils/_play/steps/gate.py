"""The gate's steps on the controller. None of them changes a scheduler."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from ansible.errors import AnsibleError

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._runner.job.packing import pack
from ..._gate.batches import by_cluster
from ..._gate.decision import decide
from ..._gate.evidence import current_verdict
from ..._gate.settings import read_settings
from ..._gate.tally import WOULD_LOAD, conclude, describe, summary
from ..._gate.turns import whose_turn
from ..._runs.journal import journal_of
from ..._runs.turn import Turn
from ..._settings.plan import batch_size, make_plan
from ..._settings.variables import Variables
from ..._store.history import History
from ..._store.loads import Loads
from ..._store.settings import read_history_settings
from .. import state
from ..action import Action
from ..skipping import follows_role, task_options
from ..turns import set_turn, turn_of

_DROPPED = (
    "Some hosts failed before the gate. It holds them, but had every host failed it would not have run at all. "
    "Set gpu_fail_hosts to false for the role gpu_validate, or use the playbook fleetcheck.gpu.onboard."
)
_NOT_IN_STEP = (
    "The gate decides for all hosts at once, which the strategy {} does not allow. Nothing was changed. "
    "Give it a play with strategy: linear, or use the playbook fleetcheck.gpu.onboard."
)
_NOT_VALIDATED = (
    "No host has a verdict, as {} left out the role gpu_validate, and the gate would hold them all. "
    "Nothing was changed. Give both roles the same tags and conditions, and run them in one go."
)
_CANNOT_ASK = "no scheduler is set that could say whether it is idle"
_SPARE_S, _SET_UP_S, _ROUNDS_S = 300, 1200, 3600  # what a reservation allows beyond twice the probes' time
_ALREADY_ADMITTED = "It is in the group gpu_admitted already, which Ansible cannot undo, so it leaves the playbook."


def _play_id(action: Action) -> str:
    return str(action.play._uuid)


def _present(action: Action) -> Iterator[Json]:
    """The gate settings of the hosts that are still in the play."""
    for host in map(str, action.task_vars["ansible_play_batch"]):
        yield from journal_of(action.raw_variables(host).get("gpu_gate_plan"))


def _gated_already(action: Action, host: str) -> bool:
    """By an earlier batch, under `serial`."""
    host_vars = action.raw_variables(host)
    result = host_vars.get("gpu_gate_result")
    gated_in = result.get("play") if isinstance(result, Mapping) else None
    return _play_id(action) in (gated_in, host_vars.get("gpu_gate_dropped_in"))


def _dropped(action: Action) -> Iterator[Json]:
    """Hosts that have left the play run no task, so their settings are read here."""
    remaining = set(action.task_vars["ansible_play_hosts"])
    for host in (str(name) for name in action.task_vars["ansible_play_hosts_all"] if name not in remaining):
        if _gated_already(action, host):
            continue
        action.warn(_DROPPED)
        try:
            settings = read_settings(action.variables_of(host), host, action.warn)
        except (BadInput, AnsibleError) as error:
            defaults = read_settings(Variables({}, str), host, action.warn)
            settings = defaults | {"trouble": f"Its gate settings cannot be read: {error}"}
        yield settings


def _batches(hosts: list[Json]) -> Json:
    return {"batches": [{"host": own[0]["cluster"]["host"], "journal": pack(own)} for own in by_cluster(hosts)]}


def _validation_was_skipped(action: Action) -> bool:
    """For every host. That says nothing of the nodes, so it must not drain them."""
    batch = action.task_vars["ansible_play_batch"]
    others = map(action.raw_variables, set(action.task_vars["ansible_play_hosts_all"]) - set(batch))
    if any(journal_of(host_vars.get("gpu_validate_outcome")) for host_vars in others):
        return False  # They failed and left the play, or are of an earlier batch.
    results = (action.raw_variables(host).get("gpu_validate_result") for host in batch)
    if task_options() or follows_role(action.task, "gpu_validate"):
        return not any(map(journal_of, results))
    return all(isinstance(result, Mapping) and result.get("skipped") for result in results)


def plan_gate(action: Action) -> Json:
    return {"journal": pack([read_settings(action.variables, action.host, action.warn)])}


def plan_gate_and_loads(action: Action) -> Json:
    """Also refuses bad settings of the validation, before anything is reserved for it."""
    settings = read_settings(action.variables, action.host, action.warn)
    hosts = len(action.task_vars["ansible_play_batch"])
    at_once = min(batch_size(action.variables) or hosts, hosts)
    plan = make_plan(action.variables, "validate", at_once - 1, False, lambda _message: None)
    between_nodes = any(PROBES[name].spans_nodes for name in plan["probes"])
    batch_s = 2 * plan["expected_s"] + _SPARE_S + plan["runtime"]["install"] * _SET_UP_S
    return {"journal": pack([settings | {"load_s": -(-hosts // at_once) * batch_s + between_nodes * _ROUNDS_S}])}


def sort_by_scheduler(action: Action) -> Json:
    return _batches(list(_present(action)))


def sort_for_a_patrol(action: Action) -> Json:
    """Every node starts as deferred, so that none is loaded unless its scheduler has been asked."""
    if not (history := History.of(read_history_settings(action.variables), action.warn)):
        raise BadInput("A patrol needs the history, which knows whose turn it is. gpu_history is off.")
    loads, hosts = history.loads(), []
    for wanted in _present(action):
        tried, loaded = loads.get(wanted["host"], Loads())
        has_come, is_due = whose_turn(tried, loaded, wanted["every_s"], time.time())
        turn = Turn(
            purpose="patrol", deferred=_CANNOT_ASK, reserved_until=None, last_load=loaded or None, is_due=is_due
        )
        set_turn(wanted["host"], turn)
        hosts.append(wanted | {"turn": turn, "last_tried": tried, "turn_has_come": has_come})
    return _batches(hosts)


def decide_all(action: Action) -> Json:
    if (strategy := str(action.play.strategy)).endswith(("free", "host_pinned")):
        raise BadInput(_NOT_IN_STEP.format(strategy))
    if _validation_was_skipped(action):
        raise BadInput(_NOT_VALIDATED.format(" or ".join(task_options()) or "a condition"))
    hosts = []
    for dropped, found in ((False, _present(action)), (True, _dropped(action))):
        for settings in found:
            host = settings["host"]
            verdict = current_verdict(host, action.raw_variables(host), state.token, state.run_id)
            decision = decide(verdict, settings, check_mode=action.check_mode, dropped=dropped)
            turn = (verdict and verdict["turn"]) or turn_of(host)
            hosts.append(settings | decision | {"dropped": dropped, "turn": turn})
    return _batches(hosts) | {"journal": pack(hosts)}


def tally_all(action: Action) -> Json:
    hosts = journal_of(action.task_vars["gpu_gate_decisions"])
    batches = action.task_vars["gpu_gate_applied"].get("results", ())
    outcomes = {outcome["host"]: outcome for batch in batches for outcome in journal_of(batch)}
    results = {wanted["host"]: conclude(wanted, outcomes.get(wanted["host"]), action.check_mode) for wanted in hosts}
    turns = {wanted["host"]: wanted["turn"] for wanted in hosts if wanted["turn"]}
    action.show(summary(results, action.check_mode, any(turn["purpose"] == "patrol" for turn in turns.values())))
    for host in turns:  # A later validation in this playbook is none of that reservation's.
        set_turn(host, None)
    held = {host: each["reason"] for host, each in results.items() if not (each["admitted"] or each["deferred"])}
    return {
        "admitted": [host for host, result in results.items() if result["admitted"]],
        "deferred": [host for host, result in results.items() if result["deferred"]],
        "held": list(held),
        "reasons": held,
        "dropped": [wanted["host"] for wanted in hosts if wanted["dropped"]],
        "play": _play_id(action),
        "journal": pack([results]),
    }


def admit_or_hold(action: Action) -> Json:
    (results,) = journal_of(action.task_vars["gpu_gate_tally"])
    result = results[action.host] | {"play": _play_id(action)}
    message = describe(result, action.check_mode)
    if stale := not result["admitted"] and action.host in action.task_vars["groups"].get("gpu_admitted", ()):
        message = f"{message}. {_ALREADY_ADMITTED}"
    return dict(result) | {
        "changed": any(change != WOULD_LOAD for change in result["changes"]),
        "failed": bool(result["trouble"] or stale),
        "msg": message,
    }
