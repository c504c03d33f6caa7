"""The steps that run the rounds of a test between nodes. _rounds/protocol.py says what they need from the probe.

For each such probe, the role runs `plan_rounds` once for each stage, `start_round` and `collect_round` on the nodes of
each batch, and at the end `conclude_rounds`.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator

from ....module_utils._core.event_order import RunOrder
from ....module_utils._core.finding import UNFIT
from ....module_utils._core.problem import CANCELLED, problem
from ....module_utils._core.processes import CANCELLED_BY_SOMEONE
from ....module_utils._core.record import Record
from ....module_utils._core.untyped import Json, from_json, to_json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._probes.declarations import parse_settings
from ....module_utils._runner.job.plan import JobPlan
from ....module_utils._runner.probe_run import ProbeRun
from ..._judge.fleet import judge_fleet
from ..._rounds.catalog import PLANNERS
from ..._rounds.protocol import (
    DISCOVERY,
    NodeResults,
    RoundJobResult,
    RoundsPlanner,
    hosts_in,
    in_batches,
    record_of_an_unfit_node,
    record_of_the_rounds,
)
from ..._settings.plan import read_batch_size
from .. import store
from ..action import Action
from ..judging import collect_play_run
from ..node_action import NodeAction
from ..validations import validation_id
from .job import await_events, job_was_lost, launch_job, stored_job_plan

_LAUNCH_MARGIN = 1.5  # A round's jobs may take this many times as long to start as the nodes' first jobs took.
_FORK_S = 0.1  # Ansible's own overhead for starting a task on one host; more forks do not reduce it


class _Rounds:
    """Access to the stored state of one probe's rounds among a set of hosts."""

    def __init__(self, probe: str, validations: dict[str, str]) -> None:
        self.probe = probe
        self.validations = validations  # by host, including the hosts that will take no part in the rounds
        # Values that apply to all hosts are stored under the first host's validation id.
        self.shared_validation = next(iter(validations.values()))
        self.progress_key = store.probe_key(self.shared_validation, probe)

    def planned_probes(self, host: str) -> Json:
        """Return the options of each probe in the host's plan."""
        return dict(store.PLAN.require(self.validations[host]).plan["probes"])

    def discovery(self, host: str) -> Record | None:
        return store.DISCOVERY.read(store.probe_key(self.validations[host], self.probe))

    def is_cancelled(self) -> bool:
        return any(map(store.ROUNDS_CANCELLED.exists, self.validations.values()))

    def results(self, progress: store.RoundsProgress) -> dict[str, NodeResults]:
        """Return the results so far of each host that takes part and is still in the play."""
        hosts = [host for host in progress.participants if host in self.validations]
        keys = {host: store.probe_key(self.validations[host], self.probe) for host in hosts}
        return {
            host: NodeResults(store.DISCOVERY.require(key), store.ROUND_RESULTS.read(key) or [])
            for host, key in keys.items()
        }

    def planner(self, progress: store.RoundsProgress, results: dict[str, NodeResults]) -> RoundsPlanner:
        pairings = [pairing for pairing in progress.pairings if all(host in results for host in pairing["hosts"])]
        return PLANNERS[self.probe](results, pairings)


def _has_record(validation: str, probe: str) -> bool:
    return probe in (store.ROUNDS_RECORDS.read(validation) or {})


def _hosts_awaiting_rounds(action: Action) -> dict[str, dict[str, str]]:
    """Return, for each probe whose rounds are still to end, the validation id of each host whose plan has it."""
    by_probe: dict[str, dict[str, str]] = {probe: {} for probe in PLANNERS}
    for host in action.batch_hosts:
        if not (validation := validation_id(host, action.raw_variables(host))):
            continue
        for probe in by_probe.keys() & store.PLAN.require(validation).plan["probes"].keys():
            # A host that is not being validated now may still have the id of an earlier, finished validation.
            if not (_has_record(validation, probe) or store.DEFERRED_LATE.exists(validation)):
                by_probe[probe][host] = validation
    return {probe: validations for probe, validations in by_probe.items() if validations}


def _current_rounds(action: Action) -> _Rounds:
    """Return the rounds of the probe that the role is now looping over."""
    probe = str(action.task_vars["gpu_validate_rounds_probe"])
    return _Rounds(probe, _hosts_awaiting_rounds(action)[probe])


def _fans_out(action: Action) -> bool:
    return action.variables.flag("gpu_fans_out", False)


def list_rounds(action: Action) -> Json:
    """Return the probes that have rounds to run, and the hosts that need the rounds' tasks."""
    if not action.hosts_run_in_step:  # A plan with rounds has been refused.
        return {}
    by_probe = _hosts_awaiting_rounds(action)
    hosts = {host for validations in by_probe.values() for host in validations}
    if _fans_out(action):  # This host's tasks then serve all hosts but those that go Ansible's way.
        hosts = {action.host, *filter(store.goes_ansibles_way, hosts)}
    return {"probes": list(by_probe), "hosts": sorted(hosts), "run_once": hosts <= {action.host}}


def _fit_hosts(action: Action, rounds: _Rounds) -> Iterator[str]:
    """Yield the hosts that may take part: the probe could describe their network, and they are fit so far."""
    run = collect_play_run(action).run
    # Judge without the probes whose rounds have not run yet, or their missing records would make every host unfit.
    for host in run.hosts.values():
        still_to_come = set(PLANNERS) - {record["probe"] for record in host.records.values()}
        host.plan["probes"] = [name for name in host.plan["probes"] if name not in still_to_come]
    verdicts = judge_fleet(run).verdicts
    for name in rounds.validations:
        # A host with no other probe gets the verdict `error`, although nothing has failed.
        nothing_has_run = not run.hosts[name].plan["probes"]
        is_fit = verdicts[name]["status"] not in UNFIT or nothing_has_run
        if is_fit and (discovery := rounds.discovery(name)) and DISCOVERY in discovery["node"]:
            yield name


def _launch_s_per_host(action: Action, rounds: _Rounds) -> float:
    jobs = (store.JOB.read(validation) or {} for validation in rounds.validations.values())
    call_s = statistics.median([job["call_s"] for job in jobs if "call_s" in job] or [0])
    calls_at_once = min(int(action.task_vars["ansible_forks"]), len(rounds.validations))
    return _LAUNCH_MARGIN * (float(call_s) / calls_at_once + _FORK_S)


def plan_rounds(action: Action) -> Json:
    """Plan the next stage, store what each host must run in each batch, and return each host's batch names."""
    rounds, batch_size = _current_rounds(action), read_batch_size(action.variables)
    progress = store.ROUNDS_PROGRESS.read(rounds.progress_key) or store.RoundsProgress(
        rounds.probe, rounds.validations, list(_fit_hosts(action, rounds)), _launch_s_per_host(action, rounds)
    )
    progress.stage += 1
    planner = rounds.planner(progress, rounds.results(progress))
    pairings = [] if rounds.is_cancelled() else planner.next_pairings(progress.stage, batch_size)
    assignments: dict[str, dict[str, store.RoundAssignment]] = {}  # by host, then by batch
    for number, batch in enumerate(in_batches(pairings, batch_size)):
        store.ROUND_BATCH_HOSTS.write(list(hosts_in(batch)), f"{progress.stage}-{number}")
        launch_s = progress.launch_s_per_host * len(hosts_in(batch))
        for host, assignment in planner.assignments(batch, launch_s).items():
            stored_assignment = store.RoundAssignment(rounds.probe, assignment, rounds.shared_validation)
            assignments.setdefault(host, {})[f"{progress.stage}-{number}"] = stored_assignment
    for host, by_batch in assignments.items():
        store.ROUND_ASSIGNMENTS.write(by_batch, rounds.validations[host])
    progress.pairings += pairings
    store.ROUNDS_PROGRESS.write(progress, rounds.progress_key)
    batches = {host: list(by_batch) for host, by_batch in assignments.items()}
    if _fans_out(action):
        all_batches = list(dict.fromkeys(batch for names in batches.values() for batch in names))
        batches = {host: names for host, names in batches.items() if store.goes_ansibles_way(host)}
        batches[action.host] = all_batches
    return {"batches": batches}


def hosts_of_the_batch(action: Action) -> list[str]:
    return store.ROUND_BATCH_HOSTS.require(action.task_vars["gpu_validate_rounds_batch"])


def _job_plan(first_job: JobPlan, assignment: store.RoundAssignment) -> JobPlan:
    return {
        **first_job,
        "probes": {assignment.probe: {**first_job["probes"][assignment.probe], **assignment.work.options}},
        "runtime": {**first_job["runtime"], "install": False, "carry_wheelhouse": None},
        "delay_s": 0,
        "expected_s": assignment.work.expected_s,
        "deadline_s": first_job["lock_wait_s"] + assignment.work.longest_s,
    }


def start_round(action: NodeAction) -> Json:
    """Start this host's probe job for one batch, unless an earlier job had a problem or the rounds were cancelled."""
    plan = stored_job_plan(action)
    validation = plan["validation"]
    assignment = store.ROUND_ASSIGNMENTS.require(validation)[action.task_vars["gpu_validate_rounds_batch"]]
    earlier_jobs = store.ROUND_RESULTS.read(store.probe_key(validation, assignment.probe)) or []
    if any(job.problem for job in earlier_jobs) or store.ROUNDS_CANCELLED.exists(assignment.shared_validation):
        return {}
    job_plan = _job_plan(plan, assignment)
    job_plan["begun_s_ago"] = time.time() - store.JOB.require(validation)["started"]
    store.ROUND_JOB.write(store.RoundJob(assignment, job_plan, {}), validation)  # The run may be stopped in the call.
    job = launch_job(action, job_plan)
    store.ROUND_JOB.write(store.RoundJob(assignment, job_plan, from_json(to_json(job))), validation)
    if job.get("finished"):
        collect_round(action)
    return {"expected_s": job.get("expected_s")}


def store_round_result(validation: str, started: store.RoundJob, events: list[Json]) -> None:
    probe = PROBES[started.assignment.probe]
    record = next((event["record"] for event in events if event["event"] == "record"), None)
    job_problem = next((event["problem"] for event in events if event["event"] == "problem"), None)
    if job_problem and job_was_lost(started.job, events):
        # The node was lost under load, so open a fault for an unfinished load. Give that load a new id of its own: the
        # node's journal does not record the rounds, so it can never show later that the load did finish.
        run_order: RunOrder = {"id": store.new_id(), "began": {}, "ended": {}}
        parameters = probe.parameters(store.PLAN.require(validation).plan["probes"][probe.name])
        job_problem["loads"] = [{"probe": probe.name, "parameters": parameters, "gpus": [], "order": run_order}]
    probe_problem = record["node"]["problem"] if record else None
    key = store.probe_key(validation, probe.name)
    earlier_jobs = store.ROUND_RESULTS.read(key) or []
    store.ROUND_RESULTS.write([*earlier_jobs, RoundJobResult(record, probe_problem or job_problem)], key)
    store.ROUND_JOB.remove(validation)
    if any(event["event"] == "cancelled" for event in events):
        store.ROUNDS_CANCELLED.write(True, started.assignment.shared_validation)


def collect_round(action: NodeAction) -> Json:
    """Wait for this host's job. The step never fails: whatever went wrong becomes a problem in the node's record."""
    validation = stored_job_plan(action)["validation"]
    if started := store.ROUND_JOB.read(validation):
        store_round_result(validation, started, await_events(action, started.plan, started.job))
    return {}


def _record_of_a_host_that_sat_out(rounds: _Rounds, host: str) -> Record:
    probe, discovery = PROBES[rounds.probe], rounds.discovery(host)
    if not discovery:
        options = rounds.planned_probes(host)[probe.name]
        return ProbeRun(probe, probe.parameters(options), parse_settings(options)).skipped("its probes gave no result")
    if DISCOVERY in discovery["node"]:
        return record_of_an_unfit_node(probe, discovery)
    return discovery  # This record says why the discovery failed or was skipped.


def _store_records(rounds: _Rounds) -> None:
    progress = store.ROUNDS_PROGRESS.require(rounds.progress_key)
    results = rounds.results(progress)
    measurements = rounds.planner(progress, results).measurements()
    cancellation = problem(CANCELLED, CANCELLED_BY_SOMEONE) if rounds.is_cancelled() else None
    for host, validation in rounds.validations.items():
        if node := results.get(host):
            record = record_of_the_rounds(PROBES[rounds.probe], node, measurements[host], node.problem or cancellation)
        else:
            record = _record_of_a_host_that_sat_out(rounds, host)
        records = store.ROUNDS_RECORDS.read(validation) or {}
        # The round trip through JSON makes the record equal to one that is read back from a saved run.
        records[rounds.probe] = from_json(to_json(record))
        store.ROUNDS_RECORDS.write(records, validation)
        if cancellation:  # Mark every host, so that a later probe's rounds do not start either, even among other hosts.
            store.ROUNDS_CANCELLED.write(True, validation)


def conclude_rounds(action: Action) -> Json:
    rounds = _current_rounds(action)
    _store_records(rounds)
    return {"probe": rounds.probe, "validations": rounds.validations}


def conclude_stopped_rounds() -> None:
    """Make the records of the rounds that had begun, and had not ended, when the run was stopped."""
    for progress in store.ROUNDS_PROGRESS.read_all():
        if not all(_has_record(validation, progress.probe) for validation in progress.validations.values()):
            rounds = _Rounds(progress.probe, progress.validations)
            store.ROUNDS_CANCELLED.write(True, rounds.shared_validation)
            _store_records(rounds)
