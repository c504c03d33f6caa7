"""The steps that start a node's job in one wave of the rounds, and wait for it."""

from __future__ import annotations

import time

from ....module_utils._core.event_order import RunOrder
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.internode.attending import START_UP_S, STEPS_OF_A_PHASE
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._runner.job.plan import JobPlan
from .. import store
from ..node_action import NodeAction
from .job import await_events, job_was_lost, launch_job, stored_job_plan

_PHASE_S = 8.0  # about how long one takes


def _job_plan(plan: JobPlan, order: store.WaveOrder) -> JobPlan:
    agenda = [{**phase, "by_s": phase["by_s"] and phase["by_s"] + order.launch_s} for phase in order.agenda]
    at_worst_s = sum(START_UP_S + (STEPS_OF_A_PHASE + 1) * phase["step_timeout_s"] for phase in agenda)
    return {
        **plan,
        "probes": {INTERNODE.name: {**plan["probes"][INTERNODE.name], "agenda": agenda, "address": order.address}},
        "runtime": {**plan["runtime"], "install": False, "carry_wheelhouse": None},
        "delay_s": 0,
        "expected_s": order.launch_s + _PHASE_S * len(agenda),
        "deadline_s": plan["lock_wait_s"] + max(phase["by_s"] for phase in agenda) + at_worst_s,
    }


def start_round(action: NodeAction) -> Json:
    plan = stored_job_plan(action)
    validation = plan["validation"]
    order = store.WAVE_ORDERS.require(validation)[action.task_vars["gpu_validate_wave"]]
    has_left = any(result.problem for result in store.WAVE_RESULTS.read(validation) or ())
    if has_left or store.ROUNDS_CANCELLED.exists(order.rounds):
        return {}
    job_plan = _job_plan(plan, order)
    job_plan["begun_s_ago"] = time.time() - store.JOB.require(validation)["started"]
    job = launch_job(action, job_plan)
    store.WAVE_JOB.write(store.WaveJob(job_plan, from_json(to_json(job)), order.rounds), validation)
    return {"expected_s": job.get("expected_s")}


def store_wave_result(validation: str, started: store.WaveJob, events: list[Json]) -> None:
    record = next((event["record"] for event in events if event["event"] == "record"), None)
    problems = [event["problem"] for event in events if event["event"] == "problem"]
    if problems and job_was_lost(started.job, events):
        # The journal has no entry for this load, so nothing that it tells later can withdraw the fault.
        order: RunOrder = {"id": store.new_id(), "began": {}, "ended": {}}
        parameters = INTERNODE.parameters(store.PLAN.require(validation).plan["probes"][INTERNODE.name])
        problems[0]["loads"] = [{"probe": INTERNODE.name, "parameters": parameters, "gpus": [], "order": order}]
    result = store.WaveResult(record, (record and record["node"]["problem"]) or next(iter(problems), None))
    store.WAVE_RESULTS.write([*(store.WAVE_RESULTS.read(validation) or ()), result], validation)
    store.WAVE_JOB.remove(validation)
    if any(event["event"] == "cancelled" for event in events):
        store.ROUNDS_CANCELLED.write(True, started.rounds)


def collect_round(action: NodeAction) -> Json:
    """It never fails. Whatever went wrong becomes the node's own problem in its record."""
    validation = stored_job_plan(action)["validation"]
    if started := store.WAVE_JOB.read(validation):
        store_wave_result(validation, started, await_events(action, started.plan, started.job))
    return {}
