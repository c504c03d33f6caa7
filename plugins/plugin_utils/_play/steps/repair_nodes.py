"""The playbook repair's steps that connect to a host: to the one that has scontrol or kubectl, or to a held node."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils._core.event_order import boot_id
from ....module_utils._core.repair import StepResult
from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json
from ..._gate.decision import SchedulerReading
from ..._gate.scheduler import SchedulerUnreadable
from ..._repair.held_nodes import ClaimResult, claim_nodes, find_held_nodes
from ..._repair.next_move import last_attempt, with_evidence
from ..._repair.progress import Progress, after_claim, after_step, claim_for, ready_for_retest, request_for
from ..._repair.steps import cut_the_power, wait_for_the_end
from ..._report.text import one_line, shortened
from .. import store
from ..node_action import NodeAction
from ..repair_calls import ask_status, start_step
from . import evidence
from .scheduler import scheduler_of

_MAX_DETAIL_LENGTH = 400
_UNSAVED = "Not begun, as the run's folder cannot be written, and the step would be forgotten."


def _store(progress: Progress) -> None:
    """Store the node's progress, and with it what the node's next validation may do."""
    store.REPAIRING.write(progress, progress.host)
    store.TURN.write(progress.turn(), progress.host)


def _gate_boot(action: NodeAction) -> str:
    """Return the boot id of the host that runs the scheduler's commands, which is the one that this task runs on."""
    if action.is_local:
        return boot_id()
    status = ask_status(action, "/")
    if isinstance(status, str):
        raise SchedulerUnreadable(f"The gate's host gave no answer: {status}")
    return status["boot"]


def find_nodes(action: NodeAction) -> Json:
    batch = action.arguments["batch"]
    hosts = store.KNOWN_HOSTS.require(batch)
    scheduler, run_commands = scheduler_of(action, hosts[0].settings)
    try:
        found = find_held_nodes(scheduler, run_commands, hosts, action.check_mode)
        gate_boot = _gate_boot(action) if found.idle else None
    except SchedulerUnreadable as error:
        store.REPAIR_SURVEY.write(store.RepairSurvey(0, [], {}, trouble=str(error)), batch)
        return {"idle": []}
    for node in found.idle:
        _store(Progress(node))
        store.SCHEDULER_READING.write(SchedulerReading(node.reason, is_closed=True), node.settings.gate.host)
    idle = [node.settings.gate.host for node in found.idle]
    store.REPAIR_SURVEY.write(store.RepairSurvey(found.room, idle, found.left_alone, gate_boot), batch)
    return {"idle": idle}


def ask_node(action: NodeAction) -> Json:
    progress = store.REPAIRING.require(action.host)
    status = ask_status(action, progress.node.settings.host_root)
    store.REPAIRING.write(replace(progress, status=status), action.host)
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
    progress = store.REPAIRING.require(action.host)
    store.REPAIRING.write(progress.with_repair(with_evidence(progress.repair, result["archive"])), action.host)
    return {"changed": result["changed"], "revised": [action.host]}


def claim(action: NodeAction) -> Json:
    in_the_batch = {host.settings.host for host in store.KNOWN_HOSTS.require(action.arguments["batch"])}
    if not (nodes := [store.REPAIRING.require(host) for host in action.batch_hosts if host in in_the_batch]):
        return {}
    for progress in nodes:  # If the run is stopped from here on, the clean-up ends the reservation.
        store.AWAITS_GATE.write(progress.node.settings.gate, progress.host)
    scheduler, run_commands = scheduler_of(action, nodes[0].node.settings.gate)
    try:
        results = claim_nodes(scheduler, run_commands, list(map(claim_for, nodes)), store.process_id())
    except SchedulerUnreadable as error:
        results = {progress.host: ClaimResult(str(error).rstrip(".")) for progress in nodes}
    for progress in nodes:
        result = results[progress.host]
        _store(after_claim(progress, result, utc_now()))
        if not result.why_not:
            store.SCHEDULER_READING.write(SchedulerReading(result.reason, is_closed=True), progress.host)
    return {"revised": [progress.host for progress in nodes]}


def _begin(action: NodeAction, progress: Progress) -> StepResult | None:
    """Begin the step. Return None if the node did not answer, as the step may have begun all the same."""
    if store.REPAIR_SAVED.read(action.host) != (progress.repair["id"], progress.repair["revision"]):
        return {"outcome": "not_taken", "detail": _UNSAVED}
    request = request_for(progress)
    answer = start_step(action, request)
    if request["step"] != "power_cycle":
        return None if isinstance(answer, str) else answer
    if not isinstance(answer, str):
        return cut_the_power(progress.node.settings.power_cycle_command) if answer["outcome"] == "begun" else answer
    if isinstance(progress.status, str):  # The node has not come back from an earlier step.
        return cut_the_power(progress.node.settings.power_cycle_command)
    return {"outcome": "not_taken", "detail": f"Not begun, as the node gave no answer: {answer}"}


def _finish(action: NodeAction, progress: Progress, result: StepResult) -> None:
    detail = shortened(one_line(str(result["detail"])), _MAX_DETAIL_LENGTH)
    step = last_attempt(progress.repair)["step"]
    _store(after_step(progress, {"outcome": result["outcome"], "detail": detail}, utc_now()))
    action.show(f"  {one_line(action.host)}: {step}: {result['outcome'].replace('_', ' ')}. {detail}")


def start(action: NodeAction) -> Json:
    progress = store.REPAIRING.require(action.host)
    if not (progress.is_claimed and progress.move.action == "take"):
        return {"skipped": True}
    result = _begin(action, progress)
    if result and result["outcome"] != "begun":
        _finish(action, progress, result)
    return {"changed": not result or result["outcome"] != "not_taken", "revised": [action.host]}


def wait(action: NodeAction) -> Json:
    progress = store.REPAIRING.require(action.host)
    if not progress.is_claimed or progress.step_has_ended:
        return {"skipped": True}
    attempt, settings = last_attempt(progress.repair), progress.node.settings
    if attempt["outcome"] == "done":
        _store(ready_for_retest(progress))
        return {"skipped": True}
    result = wait_for_the_end(
        attempt, settings.timeout_s, lambda: ask_status(action, settings.host_root, attempt["id"])
    )
    _finish(action, progress, result)
    return {"revised": [action.host]}
