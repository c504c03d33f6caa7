"""A host's latest validation, and the latest result of each probe on each of its parts.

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
from .._runs.run import Host, Origin, Run
from .faults import matching_finding
from .machines import gpu_slots
from .observation import Observation

_MOST_OF_A_PROBE = 8


class Result(TypedDict):
    """What is known of a record without reading it."""

    key: str  # in State.records
    probe: str
    validation: str
    run: str
    at: str
    began: Moment
    gpus: dict[str, str | None]  # the slots that the machine's GPUs were in, by UUID


class Latest(TypedDict):
    validation: str
    run: str
    at: str  # empty if its date cannot be trusted
    began: Moment
    machine: Machine | None
    events: list[Json]  # as the run saved them, less its records
    is_a_drill: bool
    run_was_killed: bool


class Results(TypedDict):
    latest: Latest | None
    results: list[Result]  # the oldest first
    origins: list[Origin]  # of the runs that these come from


Records = MutableMapping[str, Record]


def no_results() -> Results:
    return {"latest": None, "results": [], "origins": []}


def _tested(record: Record) -> set[str | None]:
    scopes = PROBES[record["probe"]].scopes
    entries = ((scope.kind, entry) for scope in scopes for entry in entries_of(record, scope.kind))
    return {subject_label(subject_of(kind, entry)) for kind, entry in entries if entry["tested"]}


def _tests_each_gpu_alone(record: Record) -> bool:
    probe = PROBES[record["probe"]]
    return probe.loads and not probe.joins_gpus and [scope.kind for scope in probe.scopes] == ["gpu"]


def _without(record: Record, labels: set[str | None]) -> Record | None:
    """The record less these subjects. None if nothing is left, or if its subjects were judged together."""
    if not labels:
        return record
    gpus = [gpu for gpu in record["gpus"] if gpu["pci_address"] not in labels]
    if None in labels or not (gpus and _tests_each_gpu_alone(record)):
        return None
    findings = [finding for finding in record["findings"] if finding["gpu"] not in labels]
    unselected = sorted({*record["node"]["unselected"], *filter(None, labels)})
    status = worst([*(each["status"] for each in findings), *(gpu["status"] or "error" for gpu in gpus)])
    return {
        **record,
        "status": status,
        "gpus": gpus,
        "findings": findings,
        "node": {**record["node"], "unselected": unselected},
    }


def _remainder_of_older_record(newer: Record, older: Record, is_disproved: bool) -> Record | None:
    """What the older record still says. A passed test is not replaced by a lighter one."""
    probe, tested = PROBES[newer["probe"]], _tested(newer)
    if not _tested(older):
        return None
    if not probe.loads:
        return older if newer["node"]["problem"] or newer["node"]["skipped"] else None
    if not tested or not (is_disproved or probe.covers(newer["parameters"], older["parameters"])):
        return older
    if _tests_each_gpu_alone(older):
        return _without(older, tested & {gpu["pci_address"] for gpu in older["gpus"]})
    # The test between nodes has other partners in each run.
    return None if probe.spans_nodes or is_disproved or tested >= _tested(older) else older


def _trim(results: list[Result], older: Result, newer: Record, records: Records, is_disproved: bool) -> None:
    record = records[older["key"]]
    left = _remainder_of_older_record(newer, record, is_disproved)
    if left is None:
        results.remove(older)
        del records[older["key"]]
    elif left is not record:
        records[older["key"]] = left


def _add(
    results: list[Result], records: Records, observation: Observation, disproved: set[str | None], is_late: bool
) -> None:
    """`disproved` are the probes whose earlier values were slow, and have now been measured again."""
    others = list(results)
    for place, record in enumerate(observation.records):
        result: Result = {
            "key": f"{observation.host.name} {observation.validation} {place}",
            "probe": record["probe"],
            "validation": observation.validation,
            "run": observation.run,
            "at": observation.trusted_date,
            "began": observation.began,
            "gpus": gpu_slots(observation.machine) if observation.machine else {},
        }
        records[result["key"]] = record
        results.insert(0 if is_late else len(results), result)
        if record["parameters"].get("drill"):
            continue
        for other in (each for each in others if each["probe"] == record["probe"]):
            if other not in results or result not in results:
                continue
            if is_late and observation.began_before(other["began"], other["at"]):
                _trim(results, result, records[other["key"]], records, False)
            else:
                _trim(results, other, record, records, record["probe"] in disproved)
        alike = [each for each in results if each["probe"] == record["probe"] and each in others]
        # The oldest are the hardest, since they have outlasted the others.
        for surplus in alike[_MOST_OF_A_PROBE:]:
            results.remove(surplus)
            del records[surplus["key"]]


def _with_the_unknown(host: Host, earlier: Host) -> Host:
    """This release cannot tell what clears a later release's results, unless the same probe has found the host fit."""
    fit = {record["probe"] for record in host.unknown_records.values() if record.get("status") in ("pass", "warn")}
    host = replace(
        host,
        unknown_records=dict(host.unknown_records),
        unknown_findings=host.unknown_findings
        + [e for e in earlier.unknown_findings if e not in host.unknown_findings],
        unknown_events=host.unknown_events + [e for e in earlier.unknown_events if e not in host.unknown_events],
    )
    for record in earlier.unknown_records.values():
        if record["probe"] not in fit:
            host.add_record(record)
    return host


def host_without_records(latest: Latest, name: str) -> Host:
    """Without its records."""
    return Run().apply(latest["events"]).hosts[name]


def _as_the_latest(observation: Observation, earlier: Latest | None, host: Host) -> Latest:
    plan = host.plan.copy()
    plan |= {"validation": observation.validation, "at": observation.at, "probed_by": observation.run}
    host = replace(host, plan=plan, records={}, journal=[])
    if earlier and earlier["validation"] != observation.validation:
        host = _with_the_unknown(host, host_without_records(earlier, host.name))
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


def with_results_of(
    known: Results, records: Records, observation: Observation, shown: Host, disproved: set[str | None]
) -> Results:
    """Also updates `records`. `shown` is the observed host, with the past that it is to be shown with."""
    latest, results = known["latest"], list(known["results"])
    if observation.is_a_drill and latest and not latest["is_a_drill"]:
        return known
    outdated = {observation.validation}  # A run that is still going is read again.
    is_late = bool(latest and observation.began_before(latest["began"], latest["at"]))
    if latest and latest["is_a_drill"] and not observation.is_a_drill:
        is_late = False
    if observation.source != "kept" and not is_late:
        if latest and latest["is_a_drill"]:
            outdated.add(latest["validation"])
        latest = _as_the_latest(observation, latest, shown)
    for result in [each for each in results if each["validation"] in outdated]:
        results.remove(result)
        del records[result["key"]]
    if not observation.wrong_machine_answered:
        _add(results, records, observation, disproved, is_late)
    runs = {result["run"] for result in results} | ({latest["run"]} if latest else set())
    origins = {origin["id"]: origin for origin in (*known["origins"], *observation.origins) if origin["id"] in runs}
    return {"latest": latest, "results": results, "origins": list(origins.values())}


def drop_results(known: Results, records: Records) -> None:
    for result in known["results"]:
        del records[result["key"]]


def _still_in_force(result: Result, record: Record, machine: Machine | None, faults: list[Fault]) -> Record | None:
    """An earlier record, less the GPUs that have left their slots and those whose findings no longer stand."""
    slots = gpu_slots(machine) if machine else {}
    moved = {slot for uuid, slot in result["gpus"].items() if slots.get(uuid) != slot}
    if _tests_each_gpu_alone(record):
        moved &= {gpu["pci_address"] for gpu in record["gpus"]}
    elif not PROBES[record["probe"]].uses_gpus:
        moved = set()
    own_id = record_id(record, result["validation"])
    standing = [
        fault["finding"] for fault in faults if fault["persistence"] == "sticky" and fault["record_id"] == own_id
    ]
    over = {
        subject_label(each["subject"])
        for each in filter(affects_verdict, record["findings"])
        if not matching_finding(each, standing)
    }
    return _without(record, moved | over) if _tested(record) or standing else None


def latest_host(name: str, known: Results, records: Records, faults: list[Fault]) -> Host:
    """The latest validation, with the earlier records that are still in force. `faults` are the host's open ones."""
    latest = known["latest"]
    assert latest
    host = host_without_records(latest, name)
    earlier = [result for result in known["results"] if result["validation"] != latest["validation"]]
    for result in known["results"]:
        if result not in earlier:
            host.add_record(records[result["key"]])
    earlier.reverse()  # Of one probe's results, the newest comes first.
    for result in sorted(earlier, key=lambda result: list(PROBES).index(result["probe"])):
        if record := _still_in_force(result, records[result["key"]], latest["machine"], faults):
            host.add_record({**record, "from_run": result["run"]})
    return host


def as_observations(known: Results, records: Records, late: Observation) -> Iterator[Observation]:
    """Each stored result, to be held against the faults of an observation that has come late."""
    if not (latest := known["latest"]):
        return
    host = host_without_records(latest, late.host.name)
    for result in known["results"]:
        record = records[result["key"]]
        own = replace(host, plan={**host.plan, "began": result["began"]}, records={record["probe"]: record}, past=None)
        verdict = late.verdict.copy()
        verdict["findings"] = record["findings"]
        yield Observation(
            result["validation"],
            result["run"],
            result["at"],
            own,
            verdict,
            "kept",
            bool(result["at"]),
            known=late.machine,
        )
