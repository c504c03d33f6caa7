"""The gate's steps on the controller. None of them changes a scheduler."""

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
from ..._runs.run import GateResult
from ..._settings.plan import Plan, make_plan, read_batch_size, without_secrets
from ..._settings.variables import Variables
from .. import store
from ..action import Action
from ..ansible_adapter import follows_role, play_id
from ..command_line import task_skipping_options
from ..judging import add_later_failures
from ..validations import evidence_of, validation_id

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
_Host = TypeVar("_Host", Candidate, GatedHost)
_SPARE_S, _SET_UP_S, _ROUNDS_S = 300, 1200, 3600  # what a reservation allows beyond twice the probes' time
_ALREADY_ADMITTED = "It is in the group gpu_admitted already, which Ansible cannot undo, so it leaves the playbook."


def present(action: Action) -> Iterator[GateSettings]:
    """The gate settings of the hosts that are still in the play."""
    for host in map(str, action.task_vars["ansible_play_batch"]):
        is_skipped = action.raw_variables(host).get("gpu_gate_plan", {}).get("skipped")
        if not is_skipped and (settings := store.GATE_SETTINGS.read(host)):
            yield settings


def _gated_already(action: Action, host: str) -> bool:
    """By an earlier batch, under `serial`."""
    host_vars = action.raw_variables(host)
    result = host_vars.get("gpu_gate_result")
    gated_in = result.get("play") if isinstance(result, Mapping) else None
    return play_id(action.play) in (gated_in, host_vars.get("gpu_gate_dropped_in"))


def _dropped(action: Action) -> Iterator[GateSettings]:
    """Hosts that have left the play run no task, so their settings are read here."""
    remaining = set(action.task_vars["ansible_play_hosts"])
    for host in (str(name) for name in action.task_vars["ansible_play_hosts_all"] if name not in remaining):
        if _gated_already(action, host):
            continue
        action.warn(_DROPPED)
        try:
            settings = read_gate_settings(action.variables_of(host), host, action.warn)
        except (BadInput, AnsibleError) as error:
            defaults = read_gate_settings(Variables({}, str), host, action.warn)
            settings = replace(defaults, trouble=f"Its gate settings cannot be read: {error}")
        yield settings


def store_batches(item: store.StoreItem[list[_Host]], hosts: list[_Host]) -> list[Json]:
    """For a task to loop over: each scheduler's batch, with the host on which its commands run."""
    batches = []
    for cluster, own in hosts_by_cluster(hosts).items():
        batches.append({"host": cluster.host, "id": store.new_id()})
        item.write(own, batches[-1]["id"])
    return batches


def _has(item: store.StoreItem[Any], action: Action, host: str) -> bool:
    validation = validation_id(host, action.raw_variables(host))
    return bool(validation and item.exists(validation))


def _validation_was_skipped(action: Action) -> bool:
    """For every host. That says nothing of the nodes, so it must not drain them."""
    batch = list(map(str, action.task_vars["ansible_play_batch"]))
    others = set(map(str, action.task_vars["ansible_play_hosts_all"])).difference(batch)
    if any(_has(store.OUTCOME, action, host) for host in others):
        return False  # They failed and left the play, or are of an earlier batch.
    if task_skipping_options() or follows_role(action.task, "gpu_validate"):
        return not any(_has(store.VERDICT, action, host) for host in batch)
    results = (action.raw_variables(host).get("gpu_validate_result") for host in batch)
    return all(isinstance(result, Mapping) and result.get("skipped") for result in results)


def allows_busy(plan: Plan) -> bool:
    loads = [options for name, options in plan["probes"].items() if PROBES[name].loads]
    return all(parse_settings(options).allow_busy for options in loads)


def plan_gate(action: Action) -> Json:
    store.GATE_SETTINGS.write(read_gate_settings(action.variables, action.host, action.warn), action.host)
    return {}


def plan_gate_and_loads(action: Action) -> Json:
    """Also refuses bad settings of the validation, before anything is reserved for it."""
    settings = read_gate_settings(action.variables, action.host, action.warn)
    hosts = len(action.task_vars["ansible_play_batch"])
    at_once = min(read_batch_size(action.variables) or hosts, hosts)
    plan = make_plan(action.variables, "validate", at_once - 1, False, lambda _message: None)
    if action.host == action.task_vars["ansible_play_batch"][0]:
        read_addresses(action.variables)
    between_nodes = any(PROBES[name].spans_nodes for name in plan["probes"])
    batch_s = 2 * plan["expected_s"] + _SPARE_S + (_SET_UP_S if plan["runtime"]["install"] else 0)
    load_s = math.ceil(hosts / at_once) * batch_s + (_ROUNDS_S if between_nodes else 0)
    store.GATE_SETTINGS.write(replace(settings, load_s=load_s, allow_busy=allows_busy(plan)), action.host)
    store.DRAFT_PLAN.write(from_json(to_json(without_secrets(cast(Json, plan)))), action.host)
    if not action.check_mode:
        store.AWAITS_GATE.write(settings, action.host)
    return {}


def _decided(action: Action, settings: GateSettings, dropped: bool) -> GatedHost:
    validation = validation_id(settings.host, action.raw_variables(settings.host))
    evidence = evidence_of(validation) if validation else None
    decision = decide(evidence, settings, check_mode=action.check_mode, dropped=dropped)
    turn = (evidence["turn"] if evidence else None) or store.TURN.read(settings.host)
    before = (
        store.PLAN.require(validation).before_the_load if validation else store.SCHEDULER_READING.read(settings.host)
    )
    return GatedHost(settings, decision, turn, before, dropped)


def decide_all(action: Action) -> Json:
    if (strategy := str(action.play.strategy)).endswith(("free", "host_pinned")):
        raise BadInput(_NOT_IN_STEP.format(strategy))
    if _validation_was_skipped(action):
        raise BadInput(_NOT_VALIDATED.format(" or ".join(task_skipping_options()) or "a condition"))
    add_later_failures(action)
    hosts = [_decided(action, settings, dropped=False) for settings in present(action)]
    hosts += [_decided(action, settings, dropped=True) for settings in _dropped(action)]
    store.DECIDED.write(hosts, everyone := store.new_id())
    return {"everyone": everyone, "batches": store_batches(store.DECIDED, hosts)}


def store_results(hosts: list[GatedHost], batches: list[Json], check_mode: bool) -> dict[str, GateResult]:
    """Adds what the schedulers did to the decisions, and ends the hosts' turns."""
    outcomes: dict[str, SchedulerOutcome] = {}
    results = {}
    for batch in batches:
        outcomes |= store.SCHEDULER_OUTCOMES.read(batch["id"]) or {}
    for host in hosts:
        name = host.settings.host
        outcome = outcomes.get(name)
        results[name] = gate_result(host, outcome, check_mode)
        store.GATED.write(store.Gated(results[name], bool(outcome and outcome.changes)), name)
        # A later validation in this playbook is none of this reservation's, and begins after what the gate has seen.
        store.TURN.remove(name)
        store.AWAITS_GATE.remove(name)
        if outcome and outcome.reading:
            store.SCHEDULER_READING.write(outcome.reading, name)
    return results


def tally_all(action: Action) -> Json:
    decisions = action.task_vars["gpu_gate_decisions"]
    hosts = store.DECIDED.require(decisions["everyone"])
    results = store_results(hosts, decisions["batches"], action.check_mode)
    is_a_patrol = any(host.turn and host.turn["purpose"] == "patrol" for host in hosts)
    action.show(gate_summary(results, action.check_mode, is_a_patrol))
    held = {host: each["reason"] for host, each in results.items() if not (each["admitted"] or each["deferred"])}
    return {
        "admitted": [host for host, result in results.items() if result["admitted"]],
        "deferred": [host for host, result in results.items() if result["deferred"]],
        "held": list(held),
        "reasons": held,
        "dropped": [host.settings.host for host in hosts if host.dropped],
        "play": play_id(action.play),
    }


def admit_or_hold(action: Action) -> Json:
    result, changed = store.GATED.require(action.host)
    message = describe_result(result, action.check_mode)
    if stale := not result["admitted"] and action.host in action.task_vars["groups"].get("gpu_admitted", ()):
        message = f"{message}. {_ALREADY_ADMITTED}"
    return dict(result) | {
        "play": play_id(action.play),
        "changed": changed,
        "failed": bool(result["trouble"] or stale),
        "msg": message,
    }
