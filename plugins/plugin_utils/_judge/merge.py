"""Several saved runs as one: the parts of a fleet, or a run and its retests."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._core.record import Record
from ...module_utils._core.status import UNFIT
from ...module_utils._judging.fleet_checks import OUTLIER
from ...module_utils._judging.history_checks import GROWTH
from .._runs.baseline import Baseline
from .._runs.folder import load_run
from .._runs.past import Failure, Machine, no_past
from .._runs.run import Host, Run
from .baseline import digest
from .clearing import finding_here
from .failures import same_finding
from .judge import judge_fleet, visits_of
from .logbook import logbook_before_the_last
from .machines import gpu_slots
from .merged_baselines import merged_baseline
from .standing import Standing
from .visit import Visit

Warn = Callable[[str], None]


def _keep_the_unknown(earlier: Host, later: Host, warn: Warn) -> None:
    """This release cannot tell what would clear them, unless the same probe has now found the host fit."""
    fit = {record["probe"] for record in later.unknown_records.values() if record.get("status") in ("pass", "warn")}
    records = [record for record in earlier.unknown_records.values() if record["probe"] not in fit]
    findings = [found for found in earlier.unknown_findings if found not in later.unknown_findings]
    for record in records:
        later.add_record(record)
    later.unknown_findings += findings
    later.unknown_events += [event for event in earlier.unknown_events if event not in later.unknown_events]
    if findings or any(record.get("status") in UNFIT for record in records):
        warn(f"{later.name}: earlier findings of a later release stand, as this release cannot tell what clears them.")


def _still_holds(failure: Failure, host: Host) -> bool:
    """Not if the record behind it is at hand, and has been judged again under other thresholds."""
    origin = failure["run"], failure["probe"]
    kept = [record for record in host.records.values() if (record.get("from_run"), record["probe"]) == origin]
    is_the_records_own = failure["finding"]["check"] not in (OUTLIER.name, GROWTH.name)
    return not (kept and is_the_records_own) or any(same_finding(failure["finding"], own["findings"]) for own in kept)


def _stands_whole(record: Record, failures: list[Failure], machine: Machine | None) -> bool:
    """Otherwise it would bring back a failure that was cleared, or a GPU that was taken out."""
    findings, slots = [failure["finding"] for failure in failures], gpu_slots(machine) if machine else {}
    in_place = all(slots.get(gpu["uuid"]) == gpu["pci_address"] for gpu in record["gpus"] if gpu["uuid"])
    unfit = [found for found in record["findings"] if found["status"] in UNFIT]
    return in_place and all(same_finding(found, findings) for found in unfit)


def _warn_of_the_retest(earlier: Host, later: Host, unmet: list[Failure], warn: Warn) -> None:
    for check, probe in dict.fromkeys((each["finding"]["check"], each["probe"]) for each in unmet):
        warn(f"{later.name}: the earlier {check} stands, as {probe} has not cleared it.")
    before, now = ({record["probe"] for record in host.records.values()} for host in (earlier, later))
    if left_out := sorted(before - now):
        warn(f"The newest run of {later.name} has no {', '.join(left_out)}; the earlier results are left out.")


def _keep_the_evidence(visits: list[Visit], failures: list[Failure], unmet: list[Failure]) -> None:
    """Adds to the last visit's host the earlier records whose failures all stand."""
    host = visits[-1].host
    candidates = [(visit, record) for visit in visits for record in visit.host.records.values()]
    host.records = {key: record for key, record in host.records.items() if "from_run" not in record}
    in_a_record = [each for each in failures if each["weight"] != "gap" and each["finding"]["check"] != GROWTH.name]
    for visit, record in candidates:
        origin = record.get("from_run", visit.run), record["probe"], host.name
        own = [each for each in in_a_record if (each["run"], each["probe"], each["host"]) == origin]
        is_needed = "from_run" in record or any(each in unmet for each in own)
        if own and is_needed and _stands_whole(record, own, visits[-1].machine):
            host.add_record({**record, "from_run": origin[0]})


def _carry_over(visits: list[Visit], failures: list[Failure], warn: Warn) -> None:
    """Gives the host of the last visit what stands of the earlier ones."""
    last, host = visits[-1], visits[-1].host
    placed = ((failure, finding_here(failure, last)) for failure in failures)
    unmet = [failure for failure, finding in placed if finding and not same_finding(finding, last.findings)]
    logbook = logbook_before_the_last(visits)
    if len(visits) > 1:
        _warn_of_the_retest(visits[-2].host, host, unmet, warn)
    _keep_the_evidence(visits, failures, unmet)
    swaps = [swap for visit in visits if visit.host.past for swap in visit.host.past["swaps"]]
    lost_a_gpu = last.seen and last.machine and last.seen["gpu_count"] not in (None, last.machine["gpu_count"])
    if host.past or failures or swaps or lost_a_gpu or logbook["faults"] or logbook["replacements"]:
        once = [swap for place, swap in enumerate(swaps) if swap not in swaps[:place]]
        host.past = {**(host.past or no_past()), "failures": failures, "swaps": once, "logbook": logbook}
        known = last.known if lost_a_gpu else last.machine if failures and not last.records else None
        host.past["machine"] = host.past["machine"] or known


def _fold(runs: list[Run], warn: Warn) -> dict[str, Host]:
    visits = sorted((visit for run in runs for visit in visits_of(run, judge_fleet(run))), key=lambda visit: visit.at)
    listed, standing = {(visit.run, visit.host.name) for visit in visits}, Standing()
    by_host: dict[str, list[Visit]] = {}
    for visit in visits:
        own = by_host.setdefault(visit.host.name, [])
        visit.known = own[-1].machine if own else None
        if own:
            _keep_the_unknown(own[-1].host, visit.host, warn)
        own.append(visit)
        # What the listed runs found is worked out again, as their thresholds may have changed.
        for failure in visit.host.past["failures"] if visit.host.past else ():
            if (failure["run"], failure["host"]) not in listed and _still_holds(failure, visit.host):
                standing.add(failure)
        standing.take(visit)
    for name, own in by_host.items():
        last = own[-1]
        failures = standing.concerning(name, last.machine)
        # The last visit's own are in its records.
        _carry_over(own, [each for each in failures if (each["run"], each["host"]) != (last.run, name)], warn)
    return {name: own[-1].host for name, own in by_host.items()}


def merge(runs: list[Run], warn: Warn = lambda _message: None) -> Run:
    """Where the runs share a host, the one that probed it last speaks for it. What it did not clear stands."""
    runs = sorted(runs, key=lambda run: (run.header["started_at"], run.header["id"]))
    for run in runs:  # The time stays with the host: judging a run again does not make its data new.
        for host in run.hosts.values():
            host.plan["at"] = run.began(host)
            host.plan["probed_by"] = host.plan["probed_by"] or run.header["id"]
    needs_folding = len(runs) > 1 or runs[0].replaced or any(_has_kept_records(host) for host in runs[0].hosts.values())
    hosts = _fold(runs, warn) if needs_folding else runs[0].hosts
    return Run(
        header={
            "id": runs[-1].header["id"],
            "started_at": runs[-1].header["started_at"],
            "sources": [run.header["id"] for run in runs],
            "origins": list({(each["id"], each["sha256"]): each for run in runs for each in run.origins()}.values()),
            "check_mode": any(run.header["check_mode"] for run in runs),
            "label": "; ".join(dict.fromkeys(run.header["label"] for run in runs if run.header["label"])) or None,
        },
        hosts=hosts,
        baseline=merged_baseline(runs) if len(runs) > 1 else runs[0].baseline,
        peers=list({(each[2], *each[4:6]): each for run in runs for each in run.peers}.values()),
        ending={"partial": any(_is_still_partial(run, hosts) for run in runs)},
        unknown_events=[event for run in runs for event in run.unknown_events],
    )


def _is_still_partial(run: Run, merged: dict[str, Host]) -> bool:
    """Not once later runs speak for the hosts that it left unfinished. If it names none such, for all of its hosts."""
    unfinished = [host for host in run.hosts.values() if not host.is_finished]
    return run.partial and any(merged[host.name] is host for host in unfinished or run.hosts.values())


def _has_kept_records(host: Host) -> bool:
    return any("from_run" in record for record in host.records.values())


def load_merged(sources: list[str], warn: Warn = lambda _message: None) -> Run:
    return merge(list(map(load_run, sources)), warn)


def load_baseline(sources: list[str]) -> Baseline:
    run = load_merged(sources)
    return digest(run, judge_fleet(run).verdicts)
