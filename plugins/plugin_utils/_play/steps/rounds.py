"""The controller's steps that plan the rounds between nodes, and make each node's record of them."""

from __future__ import annotations

import secrets
import statistics
from collections.abc import Iterator
from typing import NamedTuple, cast

from ....module_utils._core.finding import UNFIT
from ....module_utils._core.problem import CANCELLED, problem
from ....module_utils._core.record import Record
from ....module_utils._core.threshold import limits_for
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.declarations import parse_settings
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._probes.internode.record import InternodeParameters
from ....module_utils._runner.probe_run import ProbeRun
from ....module_utils._worker.processes import CANCELLED_BY_SOMEONE
from ..._internode.agendas import agendas_of, waves_of
from ..._internode.contest import Contest
from ..._internode.entrant import Entrant, line_up
from ..._internode.entries import entries_by_host
from ..._internode.plan import next_meetings
from ..._internode.records import record_of_an_entrant, record_of_the_unfit
from ..._judge.fleet import judge_fleet
from ..._settings.plan import read_batch_size
from .. import store
from ..action import Action
from ..judging import collect_play_run
from ..validations import validation_id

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


def _entrant(name: str, roll_call: Record) -> Entrant:
    model, parameters = roll_call["node"]["model"], cast(InternodeParameters, roll_call["parameters"])
    limits = limits_for(roll_call["thresholds"], roll_call["model_thresholds"], model)
    return Entrant(name, model, parameters, cast(Json, roll_call["node"])["roll_call"], limits)


def _wave_results(called: _Called) -> list[store.WaveResult]:
    return store.WAVE_RESULTS.read(called.plan["validation"]) or []


def _contest(hosts: dict[str, _Called], progress: store.RoundsProgress) -> Contest:
    entrants = [_entrant(name, cast(Record, hosts[name].roll_call)) for name in progress["entrants"] if name in hosts]
    meetings = [meeting for meeting in progress["meetings"] if all(name in hosts for name in meeting["hosts"])]
    contest = Contest(line_up(entrants), meetings)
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
