"""The step that ends a host's probe job after the run was stopped, and keeps the job's results so far."""

from __future__ import annotations

from typing import cast

from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.plan import JobPlan
from .. import store
from ..node_action import NodeAction
from .job import cancel_and_collect, store_outcome
from .rounds import store_round_result


def stop_job(action: NodeAction) -> Json:
    validation = store.RUNNING.require(action.host).validation
    plan, round_job = cast(JobPlan, store.PLAN.require(validation).plan), store.ROUND_JOB.read(validation)
    # Once the rounds between nodes have begun, the host's first probe job is over. Only a round's job can be running.
    in_the_rounds = store.ROUND_ASSIGNMENTS.exists(validation)
    job = None
    if round_job:
        job = round_job.job
    elif not in_the_rounds:
        job = store.JOB.read(validation)
    if (events := cancel_and_collect(action, plan, job)) is None:
        return {"failed": True, "msg": "The job could not be stopped."}
    if round_job:
        store_round_result(validation, round_job, events)
    elif not in_the_rounds:
        store_outcome(action.host, plan, job or {}, events)
    store.RUNNING.remove(action.host)
    return {}
