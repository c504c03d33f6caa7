"""The controller's steps that plan the rounds between nodes, and make each node's record of them.

The steps that start a node's job in one wave of the rounds, and wait for it.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import secrets
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple, cast

from ....module_utils._core.event_order import RunOrder
from ....module_utils._core.finding import UNFIT
from ....module_utils._core.problem import CANCELLED, problem
from ....module_utils._core.processes import CANCELLED_BY_SOMEONE
from ....module_utils._core.record import Record
from ....module_utils._core.threshold import limits_for
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.declarations import parse_settings
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._probes.internode.record import InternodeParameters
from ....module_utils._probes.internode.trials import START_UP_S, STEPS_OF_A_PHASE
from ....module_utils._runner.job.plan import JobPlan
from ....module_utils._runner.probe_run import ProbeRun
from ..._judge.fleet import judge_fleet
from ..._rounds.internode.entries import entries_by_host
from ..._rounds.internode.network_test import NetworkTest, RoundsNode, line_up
from ..._rounds.internode.next_pairings import next_meetings
from ..._rounds.internode.planner import record_of_an_entrant, record_of_the_unfit
from ..._rounds.internode.schedules import agendas_of, waves_of
from ..._settings.plan import read_batch_size
from .. import store
from ..action import Action
from ..judging import collect_play_run
from ..node_action import NodeAction
from ..validations import validation_id
from .job import await_events, job_was_lost, launch_job, stored_job_plan

_LAUNCH_MARGIN = 1.5  # over the time that it took to start the probes' jobs
_FORK_S = 0.1  # Ansible's own work to begin a host's task, which more forks do not shorten


class _Called(NamedTuple):
    plan: Json
    roll_call: Record | None


def _hosts(action: Action) -> dict[str, _Called]:
    """Those of this play that are to be tested with others."""
    hosts = {}
    for host in map(str, action.task_vars["ansible_play_batch"]):
        host_vars = action.raw_variables(host)
        validation = validation_id(host, host_vars)
        # A host that this validation leaves out still has the plan of an earlier one, with its record.
        if not validation or store.ROUNDS_RECORD.exists(validation):
            continue
        plan = store.PLAN.require(validation).plan
        if INTERNODE.name in plan["probes"] and not host_vars.get("gpu_validate_outcome", {}).get("deferred"):
            hosts[host] = _Called(plan, store.ROLL_CALL.read(validation))
    return hosts


def _validations(hosts: dict[str, _Called]) -> dict[str, str]:
    return {name: called.plan["validation"] for name, called in hosts.items()}


def _rounds_key(hosts: dict[str, _Called]) -> str:
    return str(next(iter(hosts.values())).plan["validation"])


def _fit_hosts(action: Action, hosts: dict[str, _Called]) -> Iterator[str]:
    run = collect_play_run(action).run
    for host in run.hosts.values():
        host.plan["probes"] = [name for name in host.plan["probes"] if name != INTERNODE.name]
    verdicts = judge_fleet(run).verdicts
    for name, (plan, roll_call) in hosts.items():
        # With no other probe there is nothing yet that it could have failed.
        is_fit = verdicts[name]["status"] not in UNFIT or list(plan["probes"]) == [INTERNODE.name]
        if is_fit and roll_call and "roll_call" in roll_call["node"]:
            yield name


def _launch_s(action: Action, hosts: dict[str, _Called]) -> float:
    jobs = (store.JOB.read(called.plan["validation"]) or {} for called in hosts.values())
    call_s = statistics.median([job["call_s"] for job in jobs if "call_s" in job] or [0])
    return _LAUNCH_MARGIN * (float(call_s) / min(int(action.task_vars["ansible_forks"]), len(hosts)) + _FORK_S)


def _entrant(name: str, roll_call: Record) -> RoundsNode:
    model, parameters = roll_call["node"]["model"], cast(InternodeParameters, roll_call["parameters"])
    limits = limits_for(roll_call["thresholds"], roll_call["model_thresholds"], model)
    return RoundsNode(name, model, parameters, cast(Json, roll_call["node"])["roll_call"], limits)


def _wave_results(called: _Called) -> list[store.WaveResult]:
    return store.WAVE_RESULTS.read(called.plan["validation"]) or []


def _contest(hosts: dict[str, _Called], progress: store.RoundsProgress) -> NetworkTest:
    entrants = [_entrant(name, cast(Record, hosts[name].roll_call)) for name in progress["entrants"] if name in hosts]
    meetings = [meeting for meeting in progress["meetings"] if all(name in hosts for name in meeting["hosts"])]
    contest = NetworkTest(line_up(entrants), meetings)
    for name in contest.entrants:
        for result in _wave_results(hosts[name]):
            attendance = cast(Json, result.record["node"]).get("attendance") if result.record else None
            contest.sittings.setdefault(name, {}).update(attendance["sittings"] if attendance else {})
            if result.problem:
                contest.lost.setdefault(name, result.problem)
    return contest


def plan_rounds(action: Action) -> Json:
    """Plans the next stage, and gives each host's waves in it."""
    hosts = _hosts(action)
    key = _rounds_key(hosts)
    progress: store.RoundsProgress = store.ROUNDS_PROGRESS.read(key) or {
        "stage": 0,
        "validations": _validations(hosts),
        "entrants": list(_fit_hosts(action, hosts)),
        "meetings": [],
        "launch_s": _launch_s(action, hosts),
    }
    progress["stage"] += 1
    contest, most = _contest(hosts, progress), read_batch_size(action.variables)
    meetings = [] if store.ROUNDS_CANCELLED.exists(key) else next_meetings(contest, progress["stage"], most)
    orders: dict[str, dict[str, store.WaveOrder]] = {}
    for place, wave in enumerate(waves_of(meetings, most)):
        name, agendas = f"{progress['stage']}-{place}", agendas_of(wave, contest.entrants, secrets.token_hex(16))
        for host, agenda in agendas.items():
            address, launch_s = contest.entrants[host].roll_call["address"], progress["launch_s"] * len(agendas)
            orders.setdefault(host, {})[name] = store.WaveOrder(agenda, address, launch_s, key)
    for host, own in orders.items():
        store.WAVE_ORDERS.write(own, hosts[host].plan["validation"])
    store.ROUNDS_PROGRESS.write({**progress, "meetings": progress["meetings"] + meetings}, key)
    return {"waves": {host: list(own) for host, own in orders.items()}}


def _record_of_the_absent(plan: Json) -> Record:
    options = plan["probes"][INTERNODE.name]
    return ProbeRun(INTERNODE, INTERNODE.parameters(options), parse_settings(options)).skipped(
        "its probes gave no result"
    )


def _store_records(hosts: dict[str, _Called]) -> None:
    contest = _contest(hosts, store.ROUNDS_PROGRESS.require(_rounds_key(hosts)))
    entries = entries_by_host(contest)
    cancelled = problem(CANCELLED, CANCELLED_BY_SOMEONE) if store.ROUNDS_CANCELLED.exists(_rounds_key(hosts)) else None
    for name, called in hosts.items():
        record = called.roll_call or _record_of_the_absent(called.plan)
        if name in contest.entrants:
            jobs = [result.record for result in _wave_results(called) if result.record]
            why = contest.lost.get(name, cancelled)
            record = record_of_an_entrant(record, contest.entrants[name], entries[name], jobs, why)
        elif "roll_call" in record["node"]:
            record = record_of_the_unfit(record)
        store.ROUNDS_RECORD.write(from_json(to_json(record)), called.plan["validation"])  # as it will be saved


def conclude_rounds(action: Action) -> Json:
    hosts = _hosts(action)
    _store_records(hosts)
    return {"validations": _validations(hosts)}


def conclude_the_stopped() -> None:
    """Makes the records of rounds that had begun when the run was stopped."""
    for progress in store.ROUNDS_PROGRESS.read_all():
        validations = progress["validations"]
        if not all(map(store.ROUNDS_RECORD.exists, validations.values())):
            plans = {name: store.PLAN.require(validation).plan for name, validation in validations.items()}
            hosts = {name: _Called(plan, store.ROLL_CALL.read(plan["validation"])) for name, plan in plans.items()}
            store.ROUNDS_CANCELLED.write(True, _rounds_key(hosts))
            _store_records(hosts)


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
