"""The steps that start a node's job in one wave of the rounds, and wait for it."""

from __future__ import annotations

import time

from ....module_utils._core.untyped import Json
from ....module_utils._probes.internode.attending import START_UP_S, STEPS_OF_A_PHASE
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._runner.job.plan import JobPlan
from ....module_utils._worker.processes import CANCELLED_BY_SOMEONE
from ..ledger import keep, kept
from ..node_action import NodeAction
from .job import await_events, launch, plan_of
from .rounds import Visit

_PHASE_S = 8.0  # about how long one takes


def _job_plan(plan: JobPlan, order: Json, launch_left_s: float) -> JobPlan:
    agenda = [{**phase, "by_s": phase["by_s"] and phase["by_s"] + launch_left_s} for phase in order["agenda"]]
    at_worst_s = sum(START_UP_S + (STEPS_OF_A_PHASE + 1) * phase["step_timeout_s"] for phase in agenda)
    return {
        **plan,
        "probes": {INTERNODE.name: {**plan["probes"][INTERNODE.name], "agenda": agenda, "address": order["address"]}},
        "runtime": {**plan["runtime"], "install": False, "carry_wheelhouse": None},
        "delay_s": 0,
        "expected_s": launch_left_s + _PHASE_S * len(agenda),
        "deadline_s": plan["lock_wait_s"] + max(phase["by_s"] for phase in agenda) + at_worst_s,
    }


def start_round(action: NodeAction) -> Json:
    plan, wave = plan_of(action), action.task_vars["gpu_validate_wave"]
    order = kept(plan["ticket"], f"order-{wave}")
    has_left = any(visit["problem"] for visit in kept(plan["ticket"], "visits") or ())
    if has_left or kept(order["contest"], "cancelled"):
        return {}
    job_plan = _job_plan(plan, order, order["launch_s"])
    job_plan["begun_s_ago"] = time.time() - action.raw_variables(action.host)["gpu_validate_job"]["started"]
    job = launch(action, job_plan)
    keep(plan["ticket"], f"job-{wave}", {"plan": job_plan, "job": job})
    return {"expected_s": job.get("expected_s")}


def collect_round(action: NodeAction) -> Json:
    """It never fails. Whatever went wrong becomes the node's own problem in its record."""
    ticket, wave = plan_of(action)["ticket"], action.task_vars["gpu_validate_wave"]
    if not (started := kept(ticket, f"job-{wave}")):
        return {}
    events = await_events(action, started["plan"], started["job"])
    record = next((event["record"] for event in events if event["event"] == "record"), None)
    problems = [event["problem"] for event in events if event["event"] == "problem"]
    visit: Visit = {"record": record, "problem": (record and record["node"]["problem"]) or next(iter(problems), None)}
    keep(ticket, "visits", [*(kept(ticket, "visits") or ()), visit])
    if visit["problem"] and visit["problem"]["message"] == CANCELLED_BY_SOMEONE:
        keep(kept(ticket, f"order-{wave}")["contest"], "cancelled", time.time())
    return {}
