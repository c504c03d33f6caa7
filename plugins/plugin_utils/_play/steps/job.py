"""The steps that start a node's detached job, wait for it, and cancel it.

Defers a node whose turn had come, if its job cannot load it after all.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import time
from typing import cast

from ....module_utils._core.problem import BUSY, CANCELLED, LOCKED, UnfinishedLoad, problem
from ....module_utils._core.processes import CANCELLED_BY_SOMEONE
from ....module_utils._core.units import MIB
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._runner.job.packing import pack, unpack
from ....module_utils._runner.job.plan import JobPlan
from ....module_utils._runtime.build import MAX_SETUP_S
from ..._runs.run import Obstacle, Turn
from ..._settings.plan import read_host_root, read_reconnect_s
from .. import store
from ..command_line import skipped_task_error
from ..node_action import NodeAction
from ..shipment import packed_job_code
from ..validations import failure_event, with_arrival_time
from .command import note_the_refresh, note_the_start, plan_command, with_the_content
from .plan import check_names

PASSIVE = [name for name, probe in PROBES.items() if not probe.loads]
TOO_LATE = "its reservation would end before the load does (gpu_gate_reserve_for)"
_STOPPING_S = 5


def time_for_a_load(turn: Turn | None) -> float | None:
    """Until jobs can come back, less what a load needs to stop. None if the node is not reserved."""
    return turn["reserved_until"] - time.time() - _STOPPING_S if turn and turn["reserved_until"] else None


def deferring(turn: Turn, why: str, obstacle: Obstacle | None = None) -> Json:
    """The event that takes the load probes out of a plan."""
    return {"event": "deferred", "turn": {**turn, "deferred": why, "obstacle": obstacle}, "probes": PASSIVE}


def without_the_loads(events: list[Json], turn: Turn | None) -> list[Json]:
    """A node that its scheduler took for idle may be in use all the same. It is then deferred, unless a load failed."""
    loads = [each for each in events if each["event"] == "record" and PROBES[each["record"]["probe"]].loads]
    findings = [finding for each in loads for finding in each["record"]["findings"]]
    busy = next((finding for finding in findings if finding["check"] in (BUSY.name, LOCKED.name)), None)
    if not (turn and busy) or turn["purpose"] == "validate" or any(each["status"] == "fail" for each in findings):
        return events
    why = busy["message"][0].lower() + busy["message"][1:].rstrip(".")
    obstacle: Obstacle | None = None
    if busy["check"] == LOCKED.name:
        obstacle = "locked"
    elif any(gpu["tested"] for each in loads for gpu in each["record"]["gpus"]):
        obstacle = "interrupted"
    return [*(each for each in events if each not in loads), deferring(turn, why, obstacle)]


_RETRY_PAUSE_S = 2.0
_WAIT_S = 30  # The most that one call spends on the node, waiting for a job to end or to stop.
_LEAST_FOR_A_FIRST_ANSWER_S, _LEAST_FOR_AN_ANSWER_S = 45, 20
_SET_UP_S = 1200  # Ample for a first run to install its libraries.
_FROM_A_NODE = ("info", "record", "problem", "journal")
_ANSIBLES_OWN_OBJECTS = ("exception", "warnings", "deprecations")
_MOST_FROM_A_NODE = 16 * MIB


def _first_answer_s(patience_s: float) -> float:
    return max(patience_s, _LEAST_FOR_A_FIRST_ANSWER_S)


def stored_job_plan(action: NodeAction) -> JobPlan:
    if not (planned := store.PLAN.read(str(action.arguments["validation"]))):
        raise skipped_task_error("The task 'Check the settings'")
    return cast(JobPlan, planned.plan)


def cancel_job(action: NodeAction) -> Json:
    check_names(action)
    limit_s = _WAIT_S + _first_answer_s(read_reconnect_s(action.variables))
    return action.call(limit_s, step="cancel", host_root=read_host_root(action.variables))


def start_job(action: NodeAction) -> Json:
    plan = stored_job_plan(action)
    if plan["probes"]:
        plan["command"] = plan_command(action)
    job = _launch_in_time(action, plan)
    note_the_start(action.host, job)
    plain = {key: value for key, value in job.items() if key not in _ANSIBLES_OWN_OBJECTS}
    store.JOB.write(from_json(to_json(plain)), plan["validation"])
    return job


def _launch_in_time(action: NodeAction, plan: JobPlan) -> Json:
    left_s = time_for_a_load(cast(Json, plan).get("turn"))
    # A load that is cut short would hold a healthy node, and one that starts late may meet a job.
    if left_s is None or left_s >= plan["expected_s"] or plan["check_mode"]:
        return launch_job(action, plan)
    passive = {name: options for name, options in plan["probes"].items() if name in PASSIVE}
    without = {"probes": passive, "first_load": None, "turn": None, "delay_s": 0, "expected_s": 0}
    return launch_job(action, cast(JobPlan, {**plan, **without})) | {"too_late": True}


def launch_job(action: NodeAction, plan: JobPlan) -> Json:
    store.RUNNING.write(store.RunningJob(action.host, plan["validation"]), action.host)
    job = _start_on_the_node(action, plan)
    if "folder" not in job:
        store.RUNNING.remove(action.host)
    return job


def _start_on_the_node(action: NodeAction, plan: JobPlan) -> Json:
    asked_at = time.monotonic()
    turn = cast(Json, plan).get("turn")
    if turn and turn["purpose"] == "patrol" and not plan["check_mode"] and (left_s := time_for_a_load(turn)):
        # Even if this controller is killed, the load must be over before jobs can come back.
        plan["deadline_s"] = min(plan["deadline_s"], max(left_s, 1))
    limit_s, runtime = _first_answer_s(plan["reconnect_s"]), plan["runtime"]
    plan["login_stays"] = action.login_lasts(plan["expected_s"] + _SET_UP_S)

    def start() -> Json:
        return action.call(limit_s, step="start", plan=pack([plan]), code=packed_job_code())

    result = start()
    # A host with a slow login or link is given longer for each later answer too.
    call_s = time.monotonic() - asked_at
    answer_s = max(4 * call_s, _LEAST_FOR_AN_ANSWER_S)
    if own_login := bool(result.get("login_must_stay")):
        action.keep_login(plan["deadline_s"] + plan["reconnect_s"])
        plan["login_stays"] = True
        result = start()
    if result.get("command_wanted") and (command := plan.get("command")):
        plan["command"] = with_the_content(action, command, bool(result.get("code_wanted")))
        result = start()
    if runtime["carry_wheelhouse"] and (destination := result.get("wheelhouse_wanted_at")):
        copied = action.copy_folder(runtime["carry_wheelhouse"], str(destination), MAX_SETUP_S)
        if copied.get("failed") or copied.get("unreachable"):
            return copied
        runtime["wheelhouse"], runtime["carry_wheelhouse"] = str(destination), None
        result = start()
    times = {"expected_s": plan["expected_s"], "started": time.time(), "call_s": call_s, "answer_s": answer_s}
    return result | (times | {"own_login": own_login} if "folder" in result else {})


def _ask(action: NodeAction, plan: JobPlan, job: Json, wait_s: int, patience_s: float) -> Json:
    limit_s = wait_s + max(job["answer_s"], patience_s)
    asked = {"folder": job["folder"], "answer_may_be_lost": not action.is_local}
    asked |= {"host_root": plan["host_root"], "validation": plan["validation"]}
    return action.call(limit_s, step="collect", job=asked, wait=wait_s)


def _wait(action: NodeAction, plan: JobPlan, job: Json) -> Json:
    """Times count from the job's start. Otherwise every host that is down would hold a fork for the whole wait."""
    heard_at, failures, running = job["started"] + plan["expected_s"], 0, False
    while True:
        patience_s = heard_at + plan["reconnect_s"] - time.time()
        result = _ask(action, plan, job, _WAIT_S if running or patience_s > 0 else 0, patience_s)
        if result.get("finished"):
            if result["kept"]:  # Now that we have the results, the node may remove them.
                _ask(action, plan, job, 0, 0)
            return result
        if running := "finished" in result:
            heard_at, failures = max(heard_at, time.time()), 0
            if time.time() > job["started"] + plan["deadline_s"] + plan["reconnect_s"]:
                return {"events": pack([{"event": "problem", "problem": problem(CANCELLED, "The job hangs.")}])}
            continue
        failures += 1
        if failures > 1 and time.time() > heard_at + plan["reconnect_s"]:
            return result
        time.sleep(_RETRY_PAUSE_S)


def await_events(action: NodeAction, plan: JobPlan, job: Json) -> list[Json]:
    """`job` is the result of starting it."""
    answer = _wait(action, plan, job) if job.get("folder") else job
    if answer.get("finished"):
        store.RUNNING.remove(action.host)
    return _events_in(action, job, answer)


def cancel_and_collect(action: NodeAction, plan: JobPlan, job: Json | None) -> list[Json] | None:
    """None if the job may still run. `job` is None if the run was stopped while it was being started."""
    limit_s = _WAIT_S + _LEAST_FOR_A_FIRST_ANSWER_S
    if "stopped" not in action.call(limit_s, step="cancel", host_root=plan["host_root"], run=plan["run"]):
        return None
    if not (job and job.get("folder")):
        return [{"event": "problem", "problem": problem(CANCELLED, CANCELLED_BY_SOMEONE)}, {"event": "cancelled"}]
    answer = _ask(action, plan, job, 0, 0)
    return _events_in(action, job, answer) if answer.get("finished") else None


def _events_in(action: NodeAction, job: Json, answer: Json) -> list[Json]:
    if job.get("own_login"):
        action.end_login()
    try:
        return (
            unpack(str(answer["events"]), _MOST_FROM_A_NODE)
            if "events" in answer
            else [failure_event(action.host, answer)]
        )
    except ValueError as error:
        return [failure_event(action.host, {"msg": f"The node's results cannot be read: {error}"})]


def _is_a_roll_call(event: Json) -> bool:
    probe = PROBES.get(event["record"]["probe"]) if event["event"] == "record" else None
    return bool(probe and probe.spans_nodes)


def job_was_lost(job: Json, events: list[Json]) -> bool:
    """Whether the job began, and was not seen to end."""
    return bool(job.get("folder")) and {"event": "done"} not in events


def _with_unconfirmed_loads(plan: JobPlan, events: list[Json]) -> list[Json]:
    """Where the node could not say under which load it was lost, it may have been any that gave no record."""
    arrived = {event["record"]["probe"] for event in events if event["event"] == "record"}
    loads: list[UnfinishedLoad] = [
        {"probe": name, "parameters": PROBES[name].parameters(options), "gpus": [], "order": None}
        for name, options in plan["probes"].items()
        if PROBES[name].loads and not PROBES[name].spans_nodes and name not in arrived
    ]
    return [
        {**event, "problem": {"loads": loads, **event["problem"]}} if event["event"] == "problem" else event
        for event in events
    ]


def store_outcome(host: str, plan: JobPlan, job: Json, events: list[Json]) -> bool:
    """Gives whether the node turned out to be in use."""
    validation, turn = plan["validation"], cast(Json, plan)["turn"]
    sets_up = any(event["runtime"]["changed"] for event in events if event["event"] == "runtime")
    if job_was_lost(job, events) and not (job.get("too_late") or plan["check_mode"]):
        events = _with_unconfirmed_loads(plan, events)
    # A node may report only on itself, and may not send a verdict.
    events = without_the_loads([event for event in events if event["event"] in _FROM_A_NODE], turn)
    if job.get("too_late"):
        events.append(deferring(turn, TOO_LATE))
    for event in list(filter(_is_a_roll_call, events)):  # The rounds make the record that counts from it.
        store.ROLL_CALL.write(event["record"], validation)
        events.remove(event)
    store.OUTCOME.write(
        store.JobOutcome([with_arrival_time(event) | {"host": host} for event in events], sets_up), validation
    )
    store.JUDGED.remove(validation)
    store.VERDICT.remove(validation)
    return any(event["event"] == "deferred" for event in events)


def collect_job(action: NodeAction) -> Json:
    plan = stored_job_plan(action)
    # If the task that starts the job failed before it could store that, only its result says why.
    job = store.JOB.read(plan["validation"]) or action.arguments["job"]
    events = await_events(action, plan, job)
    note_the_refresh(action.host, events)
    runtime = next((event["runtime"] for event in events if event["event"] == "runtime"), None)
    if plan["probes"]:
        deferred = store_outcome(action.host, plan, job, events)
        return {"runtime": runtime, "validation": plan["validation"], "deferred": deferred}
    # Only here is setting up the task's purpose. A validation reports no change.
    result = {"runtime": runtime, "changed": bool(runtime and runtime["changed"])}
    problems = [event["problem"]["message"] for event in events if event["event"] == "problem"]
    return result | ({"failed": True, "msg": " ".join(problems)} if problems else {})
