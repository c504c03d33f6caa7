"""The steps that start the probe job (a detached process on the node), wait for its results, and cancel it.

In this file `job` is the result of the call that started the job. It has the key `folder` only if the job did start.
"""

from __future__ import annotations

import functools
import time
from typing import cast

from ....module_utils._core.finding import UNFIT
from ....module_utils._core.problem import BUSY, CANCELLED, LOCKED, UnfinishedLoad, problem
from ....module_utils._core.processes import CANCELLED_BY_SOMEONE
from ....module_utils._core.units import MIB, utc_now
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._runner.job.packing import pack, unpack
from ....module_utils._runner.job.plan import JobPlan
from ....module_utils._runtime.build import MAX_SETUP_S
from ..._judge.verdict import judge_host
from ..._runs.run import Obstacle, Turn
from ..._settings.plan import read_host_root, read_reconnect_s
from .. import store
from ..command_line import PLAN_TASK, skipped_task_error
from ..node_action import NodeAction
from ..validations import failure_event, stored_host, with_arrival_time
from .command import command_with_content, note_refresh_result, note_stale_commands, plan_command
from .plan import check_names

_PASSIVE_PROBES = [name for name, probe in PROBES.items() if "passive" in probe.options.levels]
_TOO_LATE = "its reservation would end before the load does (gpu_gate_reserve_for)"
_LOAD_STOP_S = 5  # how long a load takes to stop
_RETRY_PAUSE_S = 2.0
_STOP_S = 30  # the longest that a node takes to stop a job
# The shortest timeouts for the controller's first call to a host, and for each later call.
_MIN_FIRST_ANSWER_S, _MIN_ANSWER_S = 45, 20
_SETUP_ALLOWANCE_S = 1200  # ample time for a first run to install its libraries
_MAX_RESULT_BYTES = 16 * MIB
# The only events that are accepted from a node. In particular, a node cannot send its own verdict.
_NODE_EVENTS = ("info", "record", "problem", "journal")
# Under these keys of a result, Ansible puts objects that cannot be turned into JSON.
_NON_JSON_KEYS = ("exception", "warnings", "deprecations")


def stored_job_plan(action: NodeAction) -> JobPlan:
    """Return the plan of the validation that the task's argument `validation` names."""
    if not (planned := store.PLAN.read(str(action.arguments["validation"]))):
        raise skipped_task_error(PLAN_TASK)
    return cast(JobPlan, planned.plan)


def start_job(action: NodeAction) -> Json:
    plan = stored_job_plan(action)
    if plan["probes"]:
        plan["command"] = plan_command(action)
    job = _launch_within_reservation(action, plan)
    note_stale_commands(action.host, job)
    store.COLLECTED.remove(plan["validation"])
    if job.get("finished"):  # Store the results now, so that the progress line and a stopped run have them.
        store.COLLECTED.write(_collect(action, plan, job), plan["validation"])
        del job["events"]
    serializable = {key: value for key, value in job.items() if key not in _NON_JSON_KEYS}
    store.JOB.write(from_json(to_json(serializable)), plan["validation"])
    return job


def _time_left_to_load_s(turn: Turn | None) -> float | None:
    """Return how long a load may run and still stop before the node's reservation ends. None if it is not reserved."""
    if turn and turn["reserved_until"]:
        return turn["reserved_until"] - time.time() - _LOAD_STOP_S
    return None


def _launch_within_reservation(action: NodeAction, plan: JobPlan) -> Json:
    """Start the probe job. If the load probes would outlast the node's reservation, run only the passive probes.

    A load that was cut short would get a healthy node held, and one that ran on might collide with a user's job.
    """
    left_s = _time_left_to_load_s(cast(Json, plan).get("turn"))
    if left_s is None or left_s >= plan["expected_s"] or plan["check_mode"]:
        return launch_job(action, plan)
    passive = {name: options for name, options in plan["probes"].items() if name in _PASSIVE_PROBES}
    passive_plan = {**plan, "probes": passive, "first_load": None, "turn": None, "delay_s": 0, "expected_s": 0}
    return launch_job(action, cast(JobPlan, passive_plan)) | {"too_late": True}


def launch_job(action: NodeAction, plan: JobPlan) -> Json:
    plan["id"] = store.new_id()
    # Mark the probe job as running first, so that it is still cancelled if the run is stopped while the job starts.
    store.RUNNING.write(store.RunningJob(action.host, plan["validation"], plan["id"]), action.host)
    store.PROGRESS.write(store.Progress(action.host, "running", time.time() + plan["expected_s"]), action.host)
    job = _start_on_the_node(action, plan)
    if "folder" not in job:
        store.PROGRESS.write(store.Progress(action.host, "done"), action.host)
        store.RUNNING.remove(action.host)
    return job


def _start_on_the_node(action: NodeAction, plan: JobPlan) -> Json:
    """Ask the node to start the job. If it first needs something from the controller, supply that and ask again."""
    asked_at = time.monotonic()
    turn = cast(Json, plan).get("turn")
    if turn and turn["purpose"] == "patrol" and not plan["check_mode"] and (left_s := _time_left_to_load_s(turn)):
        # Even if this controller is killed, the load must be over before users' jobs can come back.
        plan["deadline_s"] = min(plan["deadline_s"], max(left_s, 1))
    limit_s, runtime = max(plan["reconnect_s"], _MIN_FIRST_ANSWER_S), plan["runtime"]
    if user_job := cast(Json, plan).get("user_job"):
        plan["delay_s"] = max(user_job["watch_at"] - time.time(), 0)
        plan["expected_s"] += plan["delay_s"]
        plan["deadline_s"] += plan["delay_s"]
    plan["login_stays"] = action.login_lasts(plan["expected_s"] + _SETUP_ALLOWANCE_S)
    start = functools.partial(action.start_job, limit_s, plan)
    result = start()
    call_s = result.get("call_s", time.monotonic() - asked_at)
    # On some nodes, logging out would kill the job. The ssh connection must then stay open until the job ends.
    if keeps_login := bool(result.get("login_must_stay")):
        action.keep_login(plan["deadline_s"] + plan["reconnect_s"])
        plan["login_stays"] = True
        result = start()
    if result.get("command_wanted") and (command := plan.get("command")):
        plan["command"] = command_with_content(action, command, bool(result.get("code_wanted")))
        result = start()
    if runtime["carry_wheelhouse"] and (destination := result.get("wheelhouse_wanted_at")):
        copied = action.copy_folder(runtime["carry_wheelhouse"], str(destination), MAX_SETUP_S)
        if copied.get("failed") or copied.get("unreachable"):
            return copied
        runtime["wheelhouse"], runtime["carry_wheelhouse"] = str(destination), None
        result = start()
    if "folder" not in result:
        return result
    return result | {
        "expected_s": plan["expected_s"],
        "started": time.time(),
        "call_s": call_s,
        "answer_s": max(4 * call_s, _MIN_ANSWER_S),  # A host with a slow login or link gets longer for later calls.
        "own_login": keeps_login,
    }


def _ask_for_results(action: NodeAction, plan: JobPlan, job: Json, wait_s: int, patience_s: float) -> Json:
    """Ask for the job's results. The node waits up to `wait_s` for the job, then has `patience_s` or more to answer."""
    request = {
        "folder": job["folder"],
        "answer_may_be_lost": not action.is_local,
        "host_root": plan["host_root"],
        "validation": plan["validation"],
    }
    return action.call(wait_s + max(job["answer_s"], patience_s), step="collect", job=request, wait=wait_s)


def _wait_for_results(action: NodeAction, plan: JobPlan, job: Json) -> Json:
    """Poll the node until its probe job ends or hangs, or the node has been silent too long. Return the last answer.

    Silence is counted from when the job should have ended, and not from when Ansible began this task for the host.
    Otherwise every host that is down would occupy one of Ansible's forks for the whole reconnect timeout.
    """
    silent_since, failed_calls, is_running = job["started"] + plan["expected_s"], 0, False
    while True:
        patience_s = silent_since + plan["reconnect_s"] - time.time()
        wait_s = action.LONGEST_WAIT_S if is_running or patience_s > 0 else 0
        answer = _ask_for_results(action, plan, job, wait_s, patience_s)
        if answer.get("finished"):
            if answer["kept"]:  # The node kept the results in case this answer was lost. A second call removes them.
                _ask_for_results(action, plan, job, 0, 0)
            return answer
        is_running = "finished" in answer  # The key is missing if the call failed.
        if is_running:
            silent_since, failed_calls = max(silent_since, time.time()), 0
            if time.time() > job["started"] + plan["deadline_s"] + plan["reconnect_s"]:
                return {"events": pack([{"event": "problem", "problem": problem(CANCELLED, "The job hangs.")}])}
        else:
            failed_calls += 1
            if failed_calls > 1 and time.time() > silent_since + plan["reconnect_s"]:
                return answer
            action.pause(_RETRY_PAUSE_S)


def _events_in(action: NodeAction, job: Json, answer: Json) -> list[Json]:
    """Return the events in the node's last answer, or one `problem` event if it has none.

    Also close the ssh connection, if it was kept open so that logging out would not kill the probe job.
    """
    if job.get("own_login"):
        action.end_login()
    if "events" not in answer:
        return [failure_event(action.host, answer)]
    try:
        return unpack(str(answer["events"]), _MAX_RESULT_BYTES)
    except ValueError as error:
        return [failure_event(action.host, {"msg": f"The node's results cannot be read: {error}"})]


def await_events(action: NodeAction, plan: JobPlan, job: Json) -> list[Json]:
    """Wait for the probe job and return its events. If it did not start or was lost, they include a `problem`."""
    answer = _wait_for_results(action, plan, job) if job.get("folder") and not job.get("finished") else job
    store.PROGRESS.write(store.Progress(action.host, "done"), action.host)
    if answer.get("finished"):
        store.RUNNING.remove(action.host)
    return _events_in(action, job, answer)


def collect_job(action: NodeAction) -> Json:
    plan = stored_job_plan(action)
    # If the task that starts the job failed before it stored a result, only its registered variable has the error.
    job = store.JOB.read(plan["validation"]) or action.arguments["job"]
    return store.COLLECTED.read(plan["validation"]) or _collect(action, plan, job)


def _collect(action: NodeAction, plan: JobPlan, job: Json) -> Json:
    events = await_events(action, plan, job)
    note_refresh_result(action.host, events)
    runtime = next((event["runtime"] for event in events if event["event"] == "runtime"), None)
    if plan["probes"]:
        is_deferred = store_outcome(action.host, plan, job, events)
        return {"runtime": runtime, "validation": plan["validation"], "deferred": is_deferred}
    # Only the playbook setup runs a job without probes, and only it reports building the Python environment as
    # "changed".
    result = {"runtime": runtime, "changed": bool(runtime and runtime["changed"])}
    if problems := [event["problem"]["message"] for event in events if event["event"] == "problem"]:
        result |= {"failed": True, "msg": " ".join(problems)}
    return result


def job_was_lost(job: Json, events: list[Json]) -> bool:
    """Whether the probe job started, but the controller never saw it end."""
    return bool(job.get("folder")) and {"event": "done"} not in events


def _with_unconfirmed_loads(plan: JobPlan, events: list[Json]) -> list[Json]:
    """Return a lost job's events, adding to each `problem` the load probes during which the node may have died.

    Unless the node itself said which probe was running, that is every planned load probe that gave no record.
    """
    recorded = {event["record"]["probe"] for event in events if event["event"] == "record"}
    loads: list[UnfinishedLoad] = [
        {"probe": name, "parameters": PROBES[name].parameters(options), "gpus": [], "order": None}
        for name, options in plan["probes"].items()
        if PROBES[name].loads and not PROBES[name].spans_nodes and name not in recorded
    ]
    return [
        {**event, "problem": {"loads": loads, **event["problem"]}} if event["event"] == "problem" else event
        for event in events
    ]


def _deferral_event(turn: Turn, why: str, obstacle: Obstacle | None = None) -> Json:
    """Return the event that defers a host after its probe job began. It removes the load probes from the plan."""
    return {"event": "deferred", "turn": {**turn, "deferred": why, "obstacle": obstacle}, "probes": _PASSIVE_PROBES}


def deferred_if_busy(events: list[Json], turn: Turn | None) -> list[Json]:
    """If a load probe found the node in use, replace the load probes' records with an event that defers the host.

    A node can be in use although its scheduler shows it as idle. The events stay as they are if a load probe failed.
    They also do in the playbook validate, where a node in use gets the verdict `error`.
    """
    if not turn or turn["purpose"] == "validate":
        return events
    loads = [event for event in events if event["event"] == "record" and PROBES[event["record"]["probe"]].loads]
    findings = [finding for load in loads for finding in load["record"]["findings"]]
    busy = next((finding for finding in findings if finding["check"] in (BUSY.name, LOCKED.name)), None)
    if not busy or any(finding["status"] == "fail" for finding in findings):
        return events
    why = busy["message"][0].lower() + busy["message"][1:].rstrip(".")
    obstacle: Obstacle | None = None
    if busy["check"] == LOCKED.name:
        obstacle = "locked"
    elif any(gpu["tested"] for load in loads for gpu in load["record"]["gpus"]):
        obstacle = "interrupted"
    return [*(event for event in events if event not in loads), _deferral_event(turn, why, obstacle)]


def _is_discovery_record(event: Json) -> bool:
    probe = PROBES.get(event["record"]["probe"]) if event["event"] == "record" else None
    return bool(probe and probe.spans_nodes)


def _note_if_unfit(host: str, validation: str, events: list[Json]) -> None:
    """Tell the progress line of a host that is unfit by its own results, with its waivers applied."""
    store.UNFIT_SO_FAR.remove(host)
    if any(event["event"] == "problem" or event.get("record", {}).get("status") in UNFIT for event in events):
        judged = stored_host(validation)
        judged.plan["probes"] = list(judged.records)  # The rounds between nodes are still to come.
        if judge_host(judged, [], utc_now()[:10])["status"] in UNFIT:
            store.UNFIT_SO_FAR.write(True, host)


def store_outcome(host: str, plan: JobPlan, job: Json, events: list[Json]) -> bool:
    """Store the probe job's events as the validation's outcome. Return whether the host turned out to be deferred."""
    validation, turn = plan["validation"], cast(Json, plan)["turn"]
    sets_up = any(event["runtime"]["changed"] for event in events if event["event"] == "runtime")
    if job_was_lost(job, events) and not (job.get("too_late") or plan["check_mode"]):
        events = _with_unconfirmed_loads(plan, events)
    events = deferred_if_busy([event for event in events if event["event"] in _NODE_EVENTS], turn)
    if job.get("too_late"):
        events.append(_deferral_event(turn, _TOO_LATE))
    # So far, a probe that spans nodes has only described this node, such as its ports. Keep that record apart: the
    # probe's real record is made after the rounds between nodes.
    for event in list(filter(_is_discovery_record, events)):
        store.DISCOVERY.write(event["record"], store.probe_key(validation, event["record"]["probe"]))
        events.remove(event)
    # The host's name is set here, so that a node cannot report on another host.
    stamped = [with_arrival_time(event) | {"host": host} for event in events]
    store.OUTCOME.write(store.JobOutcome(stamped, sets_up), validation)
    store.JUDGED.remove(validation)
    store.VERDICT.remove(validation)
    _note_if_unfit(host, validation, stamped)
    if is_deferred := any(event["event"] == "deferred" for event in events):
        store.DEFERRED_LATE.write(True, validation)
    return is_deferred


def cancel_job(action: NodeAction) -> Json:
    """Stop this user's probe jobs on the node, whichever run started them. This is the step of the playbook cancel."""
    check_names(action)
    limit_s = _STOP_S + max(read_reconnect_s(action.variables), _MIN_FIRST_ANSWER_S)
    return action.call(limit_s, step="cancel", host_root=read_host_root(action.variables))


def cancel_and_collect(action: NodeAction, plan: JobPlan, job: Json | None) -> list[Json] | None:
    """Stop this run's job on the node and return its events so far, or return None if the job may still be running.

    `job` is None if the run was stopped before the call that starts the job had returned.
    """
    limit_s = _STOP_S + _MIN_FIRST_ANSWER_S
    job_id = store.RUNNING.require(action.host).id
    cancelled = action.call(limit_s, step="cancel", host_root=plan["host_root"], run=plan["run"], job_id=job_id)
    if "stopped" not in cancelled:
        return None
    if not (job and job.get("folder")):
        if not cancelled["folder"]:
            return [{"event": "problem", "problem": problem(CANCELLED, CANCELLED_BY_SOMEONE)}, {"event": "cancelled"}]
        job = {"folder": cancelled["folder"], "answer_s": _MIN_ANSWER_S}
    answer = _ask_for_results(action, plan, job, 0, 0)
    return _events_in(action, job, answer) if answer.get("finished") else None
