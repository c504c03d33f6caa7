"""The playbook repair's steps that connect to a host: to the one that has scontrol or kubectl, or to a held node."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils._core.event_order import boot_id
from ....module_utils._core.repair import NoAnswer, StepResult
from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json
from ..._gate.decision import SchedulerReading
from ..._gate.scheduler import SchedulerUnreadable
from ..._repair.held_nodes import ReserveResult, find_held_nodes, reserve_for_steps
from ..._repair.next_action import last_attempt, with_evidence
from ..._repair.node_repair import (
    NodeRepair,
    after_reserving,
    after_sending,
    after_step,
    ready_for_retest,
    request_for,
    reserve_request_for,
)
from ..._repair.take_step import cut_the_power, wait_for_the_end
from ..._report.text import one_line, shortened
from .. import store
from ..node_action import NodeAction
from ..repair_calls import ask_status, start_step
from . import evidence
from .repair import power_cycle_command
from .scheduler import scheduler_of

_MAX_DETAIL_LENGTH = 400
_UNSAVED = "Not begun, as the run's folder cannot be written, and the step would be forgotten."


def _store(node_repair: NodeRepair) -> None:
    """Store the node's node_repair, and with it what the node's next validation may do."""
    store.REPAIRING.write(node_repair, node_repair.host)
    store.TURN.write(node_repair.turn(), node_repair.host)


def _gate_boot(action: NodeAction) -> str:
    """Return the boot id of the host that runs the scheduler's commands, which is the one that this task runs on."""
    if action.is_local:
        return boot_id()
    status = ask_status(action, "/")
    if isinstance(status, NoAnswer):
        raise SchedulerUnreadable(f"The gate's host gave no answer: {status.message}")
    return status["boot"]


def find_nodes(action: NodeAction) -> Json:
    batch = action.arguments["batch"]
    hosts = store.KNOWN_HOSTS.require(batch)
    scheduler, run_commands = scheduler_of(action, hosts[0].settings)
    try:
        found = find_held_nodes(scheduler, run_commands, hosts, action.check_mode)
        gate_boot = _gate_boot(action) if found.idle else None
    except SchedulerUnreadable as error:
        store.HELD_NODES.write(store.HeldNodeListing(0, [], {}, trouble=str(error)), batch)
        return {"idle": []}
    for node in found.idle:
        _store(NodeRepair(node))
        store.SCHEDULER_READING.write(SchedulerReading(node.reason, is_closed=True), node.settings.gate.host)
    idle = [node.settings.gate.host for node in found.idle]
    store.HELD_NODES.write(store.HeldNodeListing(found.free_slots, idle, found.left_alone, gate_boot), batch)
    return {"idle": idle}


def ask_node(action: NodeAction) -> Json:
    node_repair = store.REPAIRING.require(action.host)
    status = ask_status(action, node_repair.node.settings.host_root)
    store.REPAIRING.write(replace(node_repair, status=status), action.host)
    return {}


def collect_evidence(action: NodeAction) -> Json:
    """Collect the node's logs before its first step, which may erase them. The repair goes on without them."""
    result = evidence.collect_evidence(action)
    store.SAVED_EVIDENCE.remove(action.host)
    if result.get("skipped"):
        return {"skipped": True}
    if "archive" not in result:
        action.warn(one_line(f"No evidence was collected from {action.host}. {result['msg']}"))
        return {}
    node_repair = store.REPAIRING.require(action.host)
    store.REPAIRING.write(node_repair.with_repair(with_evidence(node_repair.repair, result["archive"])), action.host)
    return {"changed": result["changed"], "revised": [action.host]}


def reserve(action: NodeAction) -> Json:
    in_the_batch = {host.settings.host for host in store.KNOWN_HOSTS.require(action.arguments["batch"])}
    if not (nodes := [store.REPAIRING.require(host) for host in action.batch_hosts if host in in_the_batch]):
        return {}
    for node_repair in nodes:  # If the run is stopped from here on, the clean-up ends the reservation.
        store.AWAITS_GATE.write(node_repair.node.settings.gate, node_repair.host)
    scheduler, run_commands = scheduler_of(action, nodes[0].node.settings.gate)
    try:
        results = reserve_for_steps(scheduler, run_commands, list(map(reserve_request_for, nodes)), store.process_id())
    except SchedulerUnreadable as error:
        results = {node_repair.host: ReserveResult(str(error).rstrip(".")) for node_repair in nodes}
    for node_repair in nodes:
        result = results[node_repair.host]
        _store(after_reserving(node_repair, result, utc_now()))
        if not result.why_not:
            store.SCHEDULER_READING.write(SchedulerReading(result.reason, is_closed=True), node_repair.host)
    return {"revised": [node_repair.host for node_repair in nodes]}


def _begin(action: NodeAction, node_repair: NodeRepair) -> StepResult | None:
    """Begin the step. Return None if the node did not answer, as the step may have begun all the same."""
    if store.REPAIR_SAVED.read(action.host) != (node_repair.repair["id"], node_repair.repair["revision"]):
        return {"outcome": "not_taken", "detail": _UNSAVED}
    request = request_for(node_repair)
    answer = start_step(action, request)
    if request["step"] != "power_cycle":
        return None if isinstance(answer, NoAnswer) else answer
    if isinstance(answer, NoAnswer):
        is_still_down = answer.is_unreachable and isinstance(node_repair.status, NoAnswer)  # since an earlier step
        if not is_still_down:
            return {"outcome": "not_taken", "detail": f"Not begun, as the node gave no answer: {answer.message}"}
    elif answer["outcome"] != "begun":
        return answer
    return cut_the_power(power_cycle_command(action.variables))


def _finish(action: NodeAction, node_repair: NodeRepair, result: StepResult) -> None:
    detail = shortened(one_line(str(result["detail"])), _MAX_DETAIL_LENGTH)
    step = last_attempt(node_repair.repair)["step"]
    _store(after_step(node_repair, {"outcome": result["outcome"], "detail": detail}, utc_now()))
    action.show(f"  {one_line(action.host)}: {step}: {result['outcome'].replace('_', ' ')}. {detail}")


def start(action: NodeAction) -> Json:
    node_repair = store.REPAIRING.require(action.host)
    if not (node_repair.is_reserved and node_repair.next.kind == "take"):
        return {"skipped": True}
    result, node_repair = _begin(action, node_repair), after_sending(node_repair)
    _store(node_repair)
    if result and result["outcome"] != "begun":
        _finish(action, node_repair, result)
    return {"changed": not result or result["outcome"] != "not_taken", "revised": [action.host]}


def wait(action: NodeAction) -> Json:
    node_repair = store.REPAIRING.require(action.host)
    if not node_repair.is_reserved or node_repair.step_has_ended:
        return {"skipped": True}
    attempt, settings = last_attempt(node_repair.repair), node_repair.node.settings
    if attempt["outcome"] == "done":
        _store(ready_for_retest(node_repair))
        return {"skipped": True}
    result = wait_for_the_end(
        attempt, settings.timeout_s, lambda: ask_status(action, settings.host_root, attempt["id"])
    )
    _finish(action, node_repair, result)
    return {"revised": [action.host]}
