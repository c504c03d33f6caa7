"""The gate's steps on the controller: read its settings, decide for each host, and report what became of each.

None of them changes a scheduler. The steps in scheduler.py do that.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from ansible.errors import AnsibleError

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._probes.declarations import parse_settings
from ..._alerts.addresses import read_addresses
from ..._gate.decision import GatedHost, decide
from ..._gate.reconcile import SchedulerOutcome
from ..._gate.results import describe_result, gate_result, gate_summary
from ..._gate.settings import GateSettings, hosts_by_cluster, read_gate_settings
from ..._gate.turns import Candidate
from ..._repair.held_nodes import KnownHost
from ..._runs.run import GateResult
from ..._settings.plan import Plan, draft_plan, read_batch_size, without_secrets
from ..._settings.variables import Variables
from .. import store
from ..action import Action
from ..ansible_adapter import follows_role, play_id
from ..command_line import task_skipping_options
from ..judging import add_later_failures
from ..validations import gate_verdict_of, validation_id

_DROPPED = (
    "Some hosts failed before the gate. It holds them, but had every host failed it would not have run at all. "
    "Put the role gpu_gate directly after gpu_validate, or set gpu_fail_hosts to false."
)
_NOT_IN_STEP = (
    "The gate decides for all hosts at once, which the strategy {} does not allow. Nothing was changed. "
    "Give it a play with strategy: linear, or use the playbook fleetcheck.gpu.onboard."
)
_NOT_VALIDATED = (
    "No host has a verdict, as {} left out the role gpu_validate, and the gate would hold them all. "
    "Nothing was changed. Give both roles the same tags and conditions, and run them in one go."
)
_Host = TypeVar("_Host", Candidate, GatedHost, KnownHost)
# Nodes are reserved in the scheduler for twice the probes' expected time plus a margin. More time is added if libraries
# may be installed, and if there is a test between nodes.
_MARGIN_S, _SETUP_S, _ROUNDS_S = 300, 1200, 3600
_ALREADY_ADMITTED = "It is in the group gpu_admitted already, which Ansible cannot undo, so it leaves the playbook."


def settings_of_active_hosts(action: Action) -> Iterator[GateSettings]:
    """Yield the gate settings of each host that is still in the play, unless a condition skips the gate for it."""
    for host in action.batch_hosts:
        is_skipped = action.raw_variables(host).get("gpu_gate_plan", {}).get("skipped")
        if not is_skipped and (settings := store.GATE_SETTINGS.read(host)):
            yield settings


def _gated_already(action: Action, host: str) -> bool:
    """Whether an earlier batch of this play has gated the host, which can happen under `serial`."""
    host_vars = action.raw_variables(host)
    result = host_vars.get("gpu_gate_result")
    gated_in = result.get("play") if isinstance(result, Mapping) else None
    return play_id(action.play) in (gated_in, host_vars.get("gpu_gate_dropped_in"))


def _settings_of_dropped_hosts(action: Action) -> Iterator[GateSettings]:
    """Yield the gate settings of each host that failed and left the play. Such a host never ran the step plan_gate."""
    remaining = set(action.task_vars["ansible_play_hosts"])
    for host in action.all_play_hosts:
        if host in remaining or _gated_already(action, host):
            continue
        action.warn(_DROPPED)
        try:
            settings = read_gate_settings(action.variables_of(host), host, action.warn)
        except (BadInput, AnsibleError) as error:
            defaults = read_gate_settings(Variables({}, str), host, action.warn)
            settings = replace(defaults, trouble=f"Its gate settings cannot be read: {error}")
        yield settings


def store_batches(item: store.StoreItem[list[_Host]], hosts: list[_Host]) -> list[Json]:
    """Split the hosts by scheduler, store each part as a batch, and return a list for a task to loop over.

    Each entry has the batch's id, and the host on which that scheduler's commands run.
    """
    batches = []
    for cluster, members in hosts_by_cluster(hosts).items():
        batch_id = store.new_id()
        item.write(members, batch_id)
        batches.append({"host": cluster.host, "id": batch_id})
    return batches


def _validation_has(item: store.StoreItem[Any], action: Action, host: str) -> bool:
    validation = validation_id(host, action.raw_variables(host))
    return bool(validation and item.exists(validation))


def _validation_was_skipped(action: Action) -> bool:
    """Whether tags or a condition skipped the role gpu_validate for every host.

    The hosts then lack a verdict through no fault of their own, so the gate must not drain them.
    """
    batch = action.batch_hosts
    others = set(action.all_play_hosts).difference(batch)
    if any(_validation_has(store.OUTCOME, action, host) for host in others):
        return False  # The role did run, on hosts that then failed or that belong to an earlier batch.
    if task_skipping_options() or follows_role(action.task, "gpu_validate"):
        return not any(_validation_has(store.VERDICT, action, host) for host in batch)
    results = (action.raw_variables(host).get("gpu_validate_result") for host in batch)
    return all(isinstance(result, Mapping) and result.get("skipped") for result in results)


def allows_busy(plan: Plan) -> bool:
    """Whether every load probe in the plan may run on a node that is busy with a user's job."""
    loads = [options for name, options in plan["probes"].items() if PROBES[name].loads]
    return all(parse_settings(options).allow_busy for options in loads)


def longest_load_s(plan: Plan) -> float:
    """Return for how long a node must be reserved to run the plan's probes."""
    return 2 * plan["expected_s"] + _MARGIN_S + (_SETUP_S if plan["runtime"]["install"] else 0)


def plan_gate(action: Action) -> Json:
    store.GATE_SETTINGS.write(read_gate_settings(action.variables, action.host, action.warn), action.host)
    return {}


def plan_gate_and_loads(action: Action) -> Json:
    """Read the gate's and the probes' settings now, so that a bad setting is refused before any node is reserved."""
    settings = read_gate_settings(action.variables, action.host, action.warn)
    host_count = len(action.task_vars["ansible_play_batch"])
    at_once = min(read_batch_size(action.variables) or host_count, host_count)
    # Gpu_validate_stagger delays a batch's last host the most, so plan the time for that host.
    plan = draft_plan(action.variables, position=at_once - 1)
    if action.is_first_host:
        read_addresses(action.variables)  # This refuses a bad gpu_notify.
    load_s = math.ceil(host_count / at_once) * longest_load_s(plan)
    if any(PROBES[name].spans_nodes for name in plan["probes"]):
        load_s += _ROUNDS_S
    store.GATE_SETTINGS.write(replace(settings, load_s=load_s, allow_busy=allows_busy(plan)), action.host)
    store.DRAFT_PLAN.write(from_json(to_json(without_secrets(cast(Json, plan)))), action.host)
    if not action.check_mode:
        store.AWAITS_GATE.write(settings, action.host)
    return {}


def _decide(action: Action, settings: GateSettings, dropped: bool) -> GatedHost:
    validation = validation_id(settings.host, action.raw_variables(settings.host))
    if validation:
        verdict, before_the_load = gate_verdict_of(validation), store.PLAN.require(validation).before_the_load
    else:
        verdict, before_the_load = None, store.SCHEDULER_READING.read(settings.host)
    decision = decide(verdict, settings, check_mode=action.check_mode, dropped=dropped)
    turn = verdict["turn"] if verdict and verdict["turn"] else store.TURN.read(settings.host)
    return GatedHost(settings, decision, turn, before_the_load, dropped)


def decide_all(action: Action) -> Json:
    if not action.hosts_run_in_step:
        raise BadInput(_NOT_IN_STEP.format(action.play.strategy))
    if _validation_was_skipped(action):
        raise BadInput(_NOT_VALIDATED.format(" or ".join(task_skipping_options()) or "a condition"))
    add_later_failures(action)
    hosts = [_decide(action, settings, dropped=False) for settings in settings_of_active_hosts(action)]
    hosts += [_decide(action, settings, dropped=True) for settings in _settings_of_dropped_hosts(action)]
    everyone = store.new_id()  # the id of a list of all hosts, including those that have no scheduler
    store.DECIDED.write(hosts, everyone)
    return {"everyone": everyone, "batches": store_batches(store.DECIDED, hosts)}


def store_results(hosts: list[GatedHost], batches: list[Json], check_mode: bool) -> dict[str, GateResult]:
    """Combine each host's decision with what its scheduler did, and store and return the results by host."""
    outcomes: dict[str, SchedulerOutcome] = {}
    results = {}
    for batch in batches:
        outcomes |= store.SCHEDULER_OUTCOMES.read(batch["id"]) or {}
    for host in hosts:
        name = host.settings.host
        outcome = outcomes.get(name)
        results[name] = gate_result(host, outcome, check_mode)
        store.GATED.write(store.Gated(results[name], bool(outcome and outcome.changes)), name)
        # The host's reservation is over. If this playbook validates the host again, that validation starts from the
        # node's state as the gate last read it from the scheduler.
        store.TURN.remove(name)
        store.AWAITS_GATE.remove(name)
        if outcome and outcome.reading:
            store.SCHEDULER_READING.write(outcome.reading, name)
    return results


def tally_all(action: Action) -> Json:
    """Show the gate's summary, and return the lists of admitted, deferred and held hosts."""
    decisions = action.task_vars["gpu_gate_decisions"]
    hosts = store.DECIDED.require(decisions["everyone"])
    results = store_results(hosts, decisions["batches"], action.check_mode)
    is_a_patrol = any(host.turn and host.turn["purpose"] == "patrol" for host in hosts)
    action.show(gate_summary(results, action.check_mode, is_a_patrol))
    held = {
        host: result["reason"] for host, result in results.items() if not (result["admitted"] or result["deferred"])
    }
    return {
        "admitted": [host for host, result in results.items() if result["admitted"]],
        "deferred": [host for host, result in results.items() if result["deferred"]],
        "held": list(held),
        "reasons": held,
        "dropped": [host.settings.host for host in hosts if host.dropped],
        "play": play_id(action.play),
    }


def admit_or_hold(action: Action) -> Json:
    """Return the gate's result for this host. The scheduler has been told already."""
    result, changed = store.GATED.require(action.host)
    message = describe_result(result, action.check_mode)
    in_the_wrong_group = not result["admitted"] and action.host in action.task_vars["groups"].get("gpu_admitted", ())
    if in_the_wrong_group:
        message = f"{message}. {_ALREADY_ADMITTED}"
    if unfit := store.FAILS_AFTER_GATE.read(action.host):
        store.FAILS_AFTER_GATE.remove(action.host)
        message = f"{message}. {unfit}"
    return dict(result) | {
        "play": play_id(action.play),
        "changed": changed,
        "failed": bool(result["trouble"] or in_the_wrong_group or unfit),
        "msg": message,
    }
