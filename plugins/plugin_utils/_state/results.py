"""A host's latest validation, and the latest result of each probe on each of the host's parts.

A validation replaces only what it measured. So a retest of one probe, or of one GPU, leaves the other results in force.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from dataclasses import replace
from typing import TypedDict

from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import affects_verdict, worst
from ...module_utils._core.record import Record, entries_of, subject_of
from ...module_utils._core.subject import subject_label
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Fault, Machine, record_id
from .._runs.run import Host, HostPlan, Origin, Run
from .faults import matching_finding, probe_ran
from .machines import gpu_slots
from .observation import Observation

_MAX_RESULTS_PER_PROBE = 8


class Result(TypedDict):
    """Where a stored record is and where it came from. The record itself is large, and is read only when needed."""

    key: str  # the record's key in `State.records`
    probe: str
    validation: str
    run: str
    at: str
    began: Moment
    gpus: dict[str, str | None]  # the address that each of the machine's GPUs had then, by UUID


class LatestValidation(TypedDict):
    validation: str
    run: str
    at: str  # empty if the date cannot be trusted
    began: Moment
    machine: Machine | None
    events: list[Json]  # the host's events as the run saved them, without the records
    is_a_drill: bool
    run_was_killed: bool


class Results(TypedDict):
    latest: LatestValidation | None
    results: list[Result]  # oldest first
    origins: list[Origin]  # the runs that `latest` and `results` come from


Records = MutableMapping[str, Record]


def no_results() -> Results:
    return {"latest": None, "results": [], "origins": []}


# Storing a validation's results.


def with_results_of(
    previous: Results, records: Records, observation: Observation, host_to_store: Host, recovered: set[str | None]
) -> Results:
    """Return the host's results with the observation's added. This also adds to and deletes from `records`.

    `recovered` names the probes whose outlier or regression this observation has cleared. Their new records replace the
    old ones even if the new test was easier.
    """
    latest, results = previous["latest"], list(previous["results"])
    if observation.is_a_drill and latest and not latest["is_a_drill"]:
        return previous
    is_late = bool(latest and observation.began_before(latest["began"], latest["at"]))
    if latest and latest["is_a_drill"] and not observation.is_a_drill:
        # A drill has a planted fault, so any real validation replaces it, even an older one.
        is_late = False
    superseded = {observation.validation}  # The same validation may have been stored while its run was still going.
    if observation.source != "kept" and not is_late:
        if latest and latest["is_a_drill"]:
            superseded.add(latest["validation"])
        latest = _as_latest(observation, latest, host_to_store)
    for result in previous["results"]:
        # What was seen of a user's job says nothing of the node's state at any later validation.
        is_of_an_earlier_job = (
            PROBES[result["probe"]].for_a_job and latest and latest["validation"] != result["validation"]
        )
        if result["validation"] in superseded or is_of_an_earlier_job:
            _delete(results, records, result)
    if not observation.wrong_machine_answered:
        _add_records(results, records, observation, recovered, is_late)
    runs = {result["run"] for result in results}
    if latest:
        runs.add(latest["run"])
    origins = {origin["id"]: origin for origin in (*previous["origins"], *observation.origins) if origin["id"] in runs}
    return {"latest": latest, "results": results, "origins": list(origins.values())}


def _as_latest(observation: Observation, earlier: LatestValidation | None, host: Host) -> LatestValidation:
    plan = host.plan.copy()
    plan |= {"validation": observation.validation, "at": observation.at, "probed_by": observation.run}
    host = replace(host, plan=plan, records={}, journal=[])
    if earlier and earlier["validation"] != observation.validation:
        host = _with_unknown_results_of(host, host_without_records(earlier, host.name))
    return {
        "validation": observation.validation,
        "run": observation.run,
        "at": observation.trusted_date,
        "began": observation.began,
        "machine": observation.machine,
        "events": list(host.events()),
        "is_a_drill": observation.is_a_drill,
        "run_was_killed": observation.run_was_killed,
    }


def _with_unknown_results_of(host: Host, earlier: Host) -> Host:
    """Carry over those results of the earlier validation that come from a newer release of this collection.

    This release cannot judge or clear them. It only drops an unknown probe's record once that probe finds the host fit.
    """
    fit_by = {record["probe"] for record in host.unknown_records.values() if record.get("status") in ("pass", "warn")}
    findings = [finding for finding in earlier.unknown_findings if finding not in host.unknown_findings]
    events = [event for event in earlier.unknown_events if event not in host.unknown_events]
    host = replace(
        host,
        unknown_records=dict(host.unknown_records),
        unknown_findings=host.unknown_findings + findings,
        unknown_events=host.unknown_events + events,
    )
    for record in earlier.unknown_records.values():
        if record["probe"] not in fit_by:
            host.add_record(record)
    return host


def _add_records(
    results: list[Result], records: Records, observation: Observation, recovered: set[str | None], is_late: bool
) -> None:
    """Store the observation's records, and remove what they retested from the same probe's older records."""
    stored_before = list(results)
    for index, record in enumerate(observation.records):
        if is_late and PROBES[record["probe"]].for_a_job:
            continue
        new: Result = {
            "key": f"{observation.host.name} {observation.validation} {index}",
            "probe": record["probe"],
            "validation": observation.validation,
            "run": observation.run,
            "at": observation.trusted_date,
            "began": observation.began,
            "gpus": gpu_slots(observation.machine),
        }
        records[new["key"]] = record
        results.insert(0 if is_late else len(results), new)
        if record["parameters"].get("drill"):
            continue
        of_same_probe = [result for result in stored_before if result["probe"] == record["probe"]]
        for stored in of_same_probe:
            if stored not in results or new not in results:
                continue
            if is_late and observation.began_before(stored["began"], stored["at"]):
                _trim(results, records, older=new, newer=records[stored["key"]], has_recovered=False)
            else:
                _trim(results, records, older=stored, newer=record, has_recovered=record["probe"] in recovered)
        remaining = [result for result in results if result in of_same_probe]
        # If there are too many records, keep the oldest. No later test was hard enough to replace them.
        for surplus in remaining[_MAX_RESULTS_PER_PROBE:]:
            _delete(results, records, surplus)


def _delete(results: list[Result], records: Records, result: Result) -> None:
    results.remove(result)
    del records[result["key"]]


def _trim(results: list[Result], records: Records, older: Result, newer: Record, has_recovered: bool) -> None:
    record = records[older["key"]]
    remainder = _remainder_of_older_record(newer, record, has_recovered)
    if remainder is None:
        _delete(results, records, older)
    elif remainder is not record:
        records[older["key"]] = remainder


def _remainder_of_older_record(newer: Record, older: Record, has_recovered: bool) -> Record | None:
    """Return what remains of the older record once the newer one replaces what it retested. None if nothing remains.

    A load test that is easier than the older one replaces nothing, unless `has_recovered`.
    """
    probe, retested = PROBES[newer["probe"]], _tested_labels(newer)
    if not _tested_labels(older):
        return None
    if not probe.loads:
        return None if probe_ran(newer) else older
    if not retested or not (has_recovered or probe.retest.covers(newer["parameters"], older["parameters"])):
        return older
    if _tests_each_gpu_alone(older):
        return _without_subjects(older, retested & {gpu["pci_address"] for gpu in older["gpus"]})
    # The test between nodes pairs other nodes in each run, so its new record replaces the old whatever the pairs.
    if probe.spans_nodes or has_recovered or retested >= _tested_labels(older):
        return None
    return older


def _tested_labels(record: Record) -> set[str | None]:
    """Return the labels of the subjects that the record's probe tested."""
    scopes = PROBES[record["probe"]].judging.scopes
    entries = ((scope.kind, entry) for scope in scopes for entry in entries_of(record, scope.kind))
    return {subject_label(subject_of(kind, entry)) for kind, entry in entries if entry["tested"]}


def _tests_each_gpu_alone(record: Record) -> bool:
    probe = PROBES[record["probe"]]
    return (
        probe.loads and not probe.execution.needs_two_gpus and [scope.kind for scope in probe.judging.scopes] == ["gpu"]
    )


def _without_subjects(record: Record, labels: set[str | None]) -> Record | None:
    """Return the record without these subjects. None if no GPU is left, or if the record cannot be split by GPU."""
    if not labels:
        return record
    gpus = [gpu for gpu in record["gpus"] if gpu["pci_address"] not in labels]
    if None in labels or not (gpus and _tests_each_gpu_alone(record)):
        return None
    findings = [finding for finding in record["findings"] if finding["gpu"] not in labels]
    unselected = sorted({*record["node"]["unselected"], *filter(None, labels)})
    return {
        **record,
        "status": worst([*(finding["status"] for finding in findings), *(gpu["status"] or "error" for gpu in gpus)]),
        "gpus": gpus,
        "findings": findings,
        "node": {**record["node"], "unselected": unselected},
    }


# Reading the stored results back.


def host_without_records(latest: LatestValidation, name: str) -> Host:
    return Run().apply(latest["events"]).hosts[name]


def latest_host(name: str, stored: Results, records: Records, open_faults: list[Fault]) -> Host:
    """Return the host's latest validation, with the records of earlier validations that are still in force."""
    latest = stored["latest"]
    assert latest
    host = host_without_records(latest, name)
    earlier: list[Result] = []  # newest first
    for result in stored["results"]:
        if result["validation"] == latest["validation"]:
            host.add_record(records[result["key"]])
        else:
            earlier.insert(0, result)
    for result in sorted(earlier, key=lambda result: list(PROBES).index(result["probe"])):
        if record := _part_still_in_force(result, records[result["key"]], latest["machine"], open_faults):
            host.add_record({**record, "from_run": result["run"]})
    return host


def _part_still_in_force(
    result: Result, record: Record, machine: Machine | None, open_faults: list[Fault]
) -> Record | None:
    """Return an earlier record without the GPUs that have left their slots or whose findings have been cleared."""
    slots_now = gpu_slots(machine)
    vacated = {slot for uuid, slot in result["gpus"].items() if slots_now.get(uuid) != slot}
    if _tests_each_gpu_alone(record):
        vacated &= {gpu["pci_address"] for gpu in record["gpus"]}
    elif not PROBES[record["probe"]].uses_gpus:
        vacated = set()
    source_id = record_id(record, result["validation"])
    standing = [
        fault["finding"]
        for fault in open_faults
        if fault["persistence"] == "sticky" and fault["record_id"] == source_id
    ]
    if not (_tested_labels(record) or standing):
        return None
    cleared = {
        subject_label(finding["subject"])
        for finding in record["findings"]
        if affects_verdict(finding) and not matching_finding(finding, standing)
    }
    return _without_subjects(record, vacated | cleared)


def stored_observations(stored: Results, records: Records, late: Observation) -> Iterator[Observation]:
    """Yield each stored result as an observation.

    `late` has reached the state after those results, which may be newer and so may already clear its faults.
    """
    if not (latest := stored["latest"]):
        return
    host = host_without_records(latest, late.host.name)
    for result in stored["results"]:
        record = records[result["key"]]
        plan: HostPlan = {**host.plan, "began": result["began"]}
        yield Observation(
            validation=result["validation"],
            run=result["run"],
            at=result["at"],
            host=replace(host, plan=plan, records={record["probe"]: record}, past=None),
            verdict={**late.verdict, "findings": record["findings"]},
            source="kept",
            date_is_trusted=bool(result["at"]),
            known_machine=late.machine,
        )
