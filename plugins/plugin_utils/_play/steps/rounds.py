"""The controller's steps that plan the rounds between nodes, and make each node's record of them."""

from __future__ import annotations

import secrets
import statistics
from collections.abc import Iterator
from typing import NamedTuple, TypedDict, cast

from ....module_utils._core.problem import CANCELLED, SavedProblem, problem
from ....module_utils._core.record import Record
from ....module_utils._core.status import UNFIT
from ....module_utils._core.threshold import limits_for
from ....module_utils._core.untyped import Json
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._probes.internode.record import InternodeParameters
from ....module_utils._probes.vocabulary import parse_settings
from ....module_utils._runner.attempt import Attempt
from ....module_utils._runner.job.packing import pack
from ....module_utils._worker.processes import CANCELLED_BY_SOMEONE
from ..._internode.agendas import agendas_of, waves_of
from ..._internode.contest import Contest
from ..._internode.entrant import Entrant, line_up
from ..._internode.entries import entries_by_host
from ..._internode.meeting import Meeting
from ..._internode.plan import next_meetings
from ..._internode.records import record_of_an_entrant, record_of_the_unfit
from ..._judge.judge import judge_fleet
from ..._runs.journal import journal_of
from ..._settings.plan import batch_size
from ..action import Action
from ..judging import run_of_the_play
from ..ledger import is_kept, keep, kept

_LAUNCH_MARGIN = 1.5  # over the time that it took to start the probes' jobs
_FORK_S = 0.1  # Ansible's own work to begin a host's task, which more forks do not shorten


class Visit(TypedDict):
    """What came of a node's job in one wave."""

    record: Record | None
    problem: SavedProblem | None


class _Called(NamedTuple):
    plan: Json
    roll_call: Record | None


class _Progress(TypedDict):
    stage: int
    entrants: list[str]
    meetings: list[Meeting]
    launch_s: float  # for each host


def _hosts(action: Action) -> dict[str, _Called]:
    """Those of this play that are to be tested with others."""
    events = {
        str(host): journal_of(action.raw_variables(host).get("gpu_validate_plan"))
        for host in action.task_vars["ansible_play_batch"]
        if not action.raw_variables(host).get("gpu_validate_outcome", {}).get("turn")  # It turned out to be in use.
    }
    plans = {host: own[0]["plan"] for host, own in events.items() if own and INTERNODE.name in own[0]["plan"]["probes"]}
    # A host that this validation leaves out still has the plan of an earlier one.
    current = {host: plan for host, plan in plans.items() if not is_kept(plan["ticket"], "record")}
    return {host: _Called(plan, kept(plan["ticket"], "roll_call")) for host, plan in current.items()}


def _contest_ticket(hosts: dict[str, _Called]) -> str:
    return str(next(iter(hosts.values())).plan["ticket"])


def _fit_hosts(action: Action, hosts: dict[str, _Called]) -> Iterator[str]:
    run = run_of_the_play(action)[0]
    for host in run.hosts.values():
        host.plan["probes"] = [name for name in host.plan["probes"] if name != INTERNODE.name]
    verdicts = judge_fleet(run).verdicts
    for name, (plan, roll_call) in hosts.items():
        # With no other probe there is nothing yet that it could have failed.
        is_fit = verdicts[name]["status"] not in UNFIT or list(plan["probes"]) == [INTERNODE.name]
        if is_fit and roll_call and "roll_call" in roll_call["node"]:
            yield name


def _launch_s(action: Action, hosts: dict[str, _Called]) -> float:
    jobs = (action.raw_variables(host).get("gpu_validate_job", {}) for host in hosts)
    call_s = statistics.median([job["call_s"] for job in jobs if "call_s" in job] or [0])
    return _LAUNCH_MARGIN * (float(call_s) / min(int(action.task_vars["ansible_forks"]), len(hosts)) + _FORK_S)


def _entrant(name: str, roll_call: Record) -> Entrant:
    model, parameters = roll_call["node"]["model"], cast(InternodeParameters, roll_call["parameters"])
    limits = limits_for(roll_call["thresholds"], roll_call["model_thresholds"], model)
    return Entrant(name, model, parameters, cast(Json, roll_call["node"])["roll_call"], limits)


def _visits(called: _Called) -> list[Visit]:
    return list(kept(called.plan["ticket"], "visits") or [])


def _contest(hosts: dict[str, _Called], progress: _Progress) -> Contest:
    entrants = [_entrant(name, cast(Record, hosts[name].roll_call)) for name in progress["entrants"] if name in hosts]
    meetings = [meeting for meeting in progress["meetings"] if all(name in hosts for name in meeting["hosts"])]
    contest = Contest(line_up(entrants), meetings)
    for name in contest.entrants:
        for visit in _visits(hosts[name]):
            attendance = cast(Json, visit["record"]["node"]).get("attendance") if visit["record"] else None
            contest.sittings.setdefault(name, {}).update(attendance["sittings"] if attendance else {})
            if visit["problem"]:
                contest.lost.setdefault(name, visit["problem"])
    return contest


def plan_rounds(action: Action) -> Json:
    """Plans the next stage, and gives each host's waves in it."""
    hosts = _hosts(action)
    ticket = _contest_ticket(hosts)
    progress: _Progress | None = kept(ticket, "progress")
    progress = progress or {
        "stage": 0,
        "entrants": list(_fit_hosts(action, hosts)),
        "meetings": [],
        "launch_s": _launch_s(action, hosts),
    }
    progress["stage"] += 1
    contest, most = _contest(hosts, progress), batch_size(action.variables)
    meetings = [] if kept(ticket, "cancelled") else next_meetings(contest, progress["stage"], most)
    waves: dict[str, list[str]] = {}
    for place, wave in enumerate(waves_of(meetings, most)):
        name, agendas = f"{progress['stage']}-{place}", agendas_of(wave, contest.entrants, secrets.token_hex(16))
        for host, agenda in agendas.items():
            address, launch_s = contest.entrants[host].roll_call["address"], progress["launch_s"] * len(agendas)
            order = {"agenda": agenda, "address": address, "launch_s": launch_s, "contest": ticket}
            keep(hosts[host].plan["ticket"], f"order-{name}", order)
            waves.setdefault(host, []).append(name)
    keep(ticket, "progress", {**progress, "meetings": progress["meetings"] + meetings})
    return {"waves": waves}


def _record_of_the_absent(plan: Json) -> Record:
    options = plan["probes"][INTERNODE.name]
    return Attempt(INTERNODE, INTERNODE.parameters(options), parse_settings(options)).skipped(
        "its probes gave no result"
    )


def conclude_rounds(action: Action) -> Json:
    hosts = _hosts(action)
    contest = _contest(hosts, kept(_contest_ticket(hosts), "progress"))
    entries, events = entries_by_host(contest), []
    cancelled = problem(CANCELLED, CANCELLED_BY_SOMEONE) if kept(_contest_ticket(hosts), "cancelled") else None
    for name, called in hosts.items():
        record = called.roll_call or _record_of_the_absent(called.plan)
        if name in contest.entrants:
            jobs = [visit["record"] for visit in _visits(called) if visit["record"]]
            why = contest.lost.get(name, cancelled)
            record = record_of_an_entrant(record, contest.entrants[name], entries[name], jobs, why)
        elif "roll_call" in record["node"]:
            record = record_of_the_unfit(record)
        events.append({"event": "record", "host": name, "record": record})
        keep(called.plan["ticket"], "record", events[-1])
    return {"journal": pack(events)}
