"""Turns an observation's findings into faults.

A fault notes how it was found: the probe, its options, the GPUs under load, the thresholds and so on. clearing.py uses
those notes to decide whether a retest was hard enough.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import (
    UNFIT,
    Finding,
    MissedLimit,
    check_and_subject,
    check_named,
    load_that_clears,
    shows_breakage,
    with_subject,
)
from ...module_utils._core.input import BadInput
from ...module_utils._core.log_events import was_read
from ...module_utils._core.probe import Probe
from ...module_utils._core.problem import (
    CANCELLED,
    DRIVER_MISMATCH,
    DRIVER_NOT_LOADED,
    MISSING,
    SavedProblem,
    problem_finding,
)
from ...module_utils._core.record import Record, instances_of, subject_of
from ...module_utils._core.repair import common_ladder
from ...module_utils._core.subject import Subject, part_of
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import CHOOSABLE_PROBES, PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import GONE, GROWTH
from ...module_utils._rules.shared_rules import COUNT, UNTESTED
from .._runs.past import Fault, Persistence, SlotContents, Topic, bare_fault, end_moment, fault_key, record_id, topic_of
from .faults import (
    check_was_skipped,
    compared_features,
    instances_now,
    matching_finding,
    measured_values,
    was_shared_with_a_job,
)
from .observation import Observation, comparison_key
from .thresholds import thresholds_in_force
from .traits import TRAITS

_CHECKS_THAT_PREVENT_A_TEST = (MISSING.name, DRIVER_NOT_LOADED.name, DRIVER_MISMATCH.name)


def faults_shown_by(observation: Observation) -> Iterator[Fault]:
    """Yield the faults that the observation opens. A cancelled test opens none, nor does a drill (a planted fault).

    A part's failure gives two faults: one stays with the slot, and one moves with the part.
    """
    if all(finding["status"] in ("pass", "skip") for finding in observation.verdict["findings"]):
        return
    records = [record for record in observation.records if not record["parameters"].get("drill")]
    faults = [fault for record in records for fault in _faults_from_record(observation, record)]
    faults += _faults_from_problems(observation, records)
    faults += _faults_from_controller_findings(observation, records)
    for fault in faults:
        status = fault["finding"]["status"]
        # A new part must pass the test that the old part in its slot failed, but does not inherit its warnings.
        if not (fault["part"] and status == "warn"):
            yield _with_final_key(fault, moves_with_part=False)
        if fault["part"] and fault["persistence"] != "gap" and status in ("fail", "warn"):
            yield _with_final_key(fault, moves_with_part=True)


def _with_final_key(fault: Fault, moves_with_part: bool) -> Fault:
    """Return the fault with its real key. Until now, the key was just the id of the fault's record or validation."""
    key = fault_key(fault["key"], fault["finding"], fault["probe"], moves_with_part)
    return {**fault, "moves_with_part": moves_with_part, "key": key}


def minimum_retests(probes: list[Probe[Any]] | None = None) -> Iterator[tuple[str, Json | None]]:
    """Yield each probe's name, with the parameters of the easiest test that counts as a retest (None: any test).

    Without `probes`, this uses the probes that the gate requires by default.
    """
    for probe in probes or [probe for probe in PROBES.values() if probe.required_by_gate]:
        yield probe.name, None if probe.retest.least_options is None else probe.parameters(probe.retest.least_options)


def slot_contents(observation: Observation, subject: Subject) -> SlotContents:
    """Return which part the observation saw in the subject's slot. For the node itself, that is the chassis."""
    identity = serial = None
    if machine := observation.machine:
        if subject["kind"] == "node":
            identity = serial = machine["serial"]
        elif part := next((part for part in machine["parts"] if part["subject"] == subject), None):
            identity, serial = part["identity"], part["serial"]
    return {
        "validation": observation.validation,
        "run": observation.run,
        "at": observation.host.arrived or observation.at,
        "identity": identity,
        "serial": serial,
    }


def _new_fault(
    observation: Observation,
    finding: Finding,
    probe: str | None,
    parameters: Json | None,
    persistence: Persistence,
    ended: Moment,
) -> Fault:
    """Return a fault with the fields that all faults have. `ended` is when the test ended on the node, if known."""
    host, machine = observation.host, observation.machine
    finding = with_subject(part_of(finding["subject"]), finding)  # A MIG instance may be gone tomorrow. Its GPU stays.
    now = slot_contents(observation, finding["subject"])
    first: SlotContents = {**now, "at": observation.first_found.get(check_and_subject(finding), now["at"])}
    return {
        **bare_fault(host.name, finding, probe, parameters),
        "key": observation.validation,
        "persistence": persistence,
        "part": None if finding["subject"]["kind"] == "node" else first["identity"],
        "first": first,
        "episode": observation.validation,
        "last_found": observation.result_moment(ended),
        "last_found_at": now["at"],
        "validation": observation.validation,
        "run": observation.run,
        "at": now["at"],
        "machine": machine,
        "gpu_count": machine["gpu_count"] if machine else None,
        "thresholds": thresholds_in_force(host),
        "model_thresholds": host.plan["model_thresholds"],
    }


def _new_fault_of_probe(observation: Observation, finding: Finding, record: Record, persistence: Persistence) -> Fault:
    """Return a fault that also notes how the record's probe was run, since a retest must match that."""
    source_id = record_id(record, observation.validation)
    found_by_comparison = not matching_finding(finding, record["findings"])
    under_load = [gpu["pci_address"] for gpu in record["gpus"] if gpu["tested"] and gpu["pci_address"]]
    fault = _new_fault(observation, finding, record["probe"], record["parameters"], persistence, end_moment(record))
    if instances := _instances_to_retest(observation, finding, record):
        fault["instances"] = instances
    return {
        **fault,
        "key": source_id,
        "record_id": source_id,
        "gpus_under_load": under_load,
        "loaded": len(under_load),
        "log_read": was_read(record["node"]["kernel_log"]),
        "check_skipped": check_was_skipped(record, finding),
        "shared": was_shared_with_a_job(record, finding["subject"]),
        "record": record if PROBES[record["probe"]].retest.tested_again and finding["status"] != "warn" else None,
        "found_by_comparison": found_by_comparison,
        "peers": observation.peers.get(comparison_key(finding), 0),
        "features": compared_features(observation, finding) if found_by_comparison else None,
    }


def _instances_to_retest(observation: Observation, finding: Finding, record: Record) -> list[str]:
    """Return the UUIDs of the MIG instances that showed the fault.

    For a fault of their parent, return all that were loaded. If none was, as on a hung GPU, return all that it has.
    """
    loaded = [each for gpu in record["gpus"] if gpu["pci_address"] == finding["gpu"] for each in instances_of(gpu)]
    findings = (finding, *record["findings"], *observation.findings) if loaded else ()
    blamed = [other["subject"] for other in findings if matching_finding(finding, [other])]
    faulty = [instance for instance in loaded if subject_of("gpu", instance) in blamed]
    if not (faulty or PROBES[record["probe"]].depends_on_the_layout):
        return []
    return [str(instance["uuid"]) for instance in faulty or loaded] or instances_now(observation, finding)


def _faults_from_record(observation: Observation, record: Record) -> Iterator[Fault]:
    in_other_records = [
        finding for other in observation.records if other is not record for finding in other["findings"]
    ]
    for finding in _joined_by_topic(_findings_of_probe(observation, record)):
        if matching_finding(finding, in_other_records) and not matching_finding(finding, record["findings"]):
            continue  # The probe ran twice, and this finding belongs to its other record.
        if finding["check"] == GROWTH.name and finding["gpu"] and finding["status"] in UNFIT:
            # An idle GPU's error counts stop growing, so another reading proves nothing. The GPU must pass under load.
            for probe, parameters in minimum_retests():
                fault = _new_fault(observation, finding, probe, parameters, "sticky", end_moment(record))
                yield {**fault, "found_by_comparison": True}
        elif not (persistence := _persistence_of(observation, record, finding)):
            continue
        elif retests := other_probes_that_clear(finding, PROBES[record["probe"]]):
            for probe, parameters in minimum_retests(retests):
                yield _new_fault(observation, finding, probe, parameters, persistence, end_moment(record))
        else:
            yield _new_fault_of_probe(observation, finding, record, persistence)


def other_probes_that_clear(finding: Finding, found_by: Probe[Any]) -> list[Probe[Any]]:
    """Return the probes that must pass to clear a finding, or none if the probe that found it can clear it.

    A GPU that was too hot looks well once it is idle, and no retest can run a user's job again. So these take a load of
    the same kind if there is one, or else the passive probe that follows the part's error counters.
    """
    if (load := load_that_clears(finding)) and (found_by.for_a_job or finding["status"] == "fail"):
        return [PROBES[load]]
    if not found_by.for_a_job:
        return []
    kind = "port" if finding["subject"]["kind"] == "port" else "gpu"
    with_counters = (probe for probe in PROBES.values() if probe.fleet_rules.counters and not probe.loads)
    return [probe for probe in with_counters if any(scope.kind == kind for scope in probe.judging.scopes)]


def _findings_of_probe(observation: Observation, record: Record) -> list[Finding]:
    """Return the verdict's findings that come from the record's probe, and every failure that a load's record has."""
    probe = PROBES[record["probe"]]
    in_verdict = [finding for finding in observation.findings if finding.get("probe") == probe.name]
    if not probe.loads:
        return in_verdict
    # If two loads had the same failure, the verdict lists it for the first load only. But both must be retested.
    failures: list[Finding] = []
    for finding in record["findings"]:
        if finding["status"] in UNFIT and finding["check"] != COUNT.name:
            listed = matching_finding(finding, observation.findings)
            if not listed and probe.fleet_rules.digest_rules_with(finding["check"]):
                continue  # The node compared only its own GPUs, and the run's other GPUs have overruled it.
            listed = listed or finding
            repair = common_ladder([listed["repair"], finding["repair"]])
            failures.append({**listed, "message": finding["message"], "repair": repair})
    return failures + [finding for finding in in_verdict if not matching_finding(finding, failures)]


def _joined_by_topic(findings: list[Finding]) -> Iterator[Finding]:
    """A probe may repeat a finding for each of its tests. Join the repeats into one finding with all their messages."""
    by_topic: dict[Topic, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_topic[topic_of(finding)].append(finding)
    for repeats in by_topic.values():
        messages = dict.fromkeys(finding["message"] for finding in repeats)
        repair = common_ladder(finding["repair"] for finding in repeats)
        yield {**repeats[0], "message": " ".join(messages), "repair": repair}


def _persistence_of(observation: Observation, record: Record, finding: Finding) -> Persistence | None:
    """Return the `Persistence` of the fault that a probe's finding opens, or None if it opens no fault."""
    probe, check = PROBES[record["probe"]], check_named(finding["check"])
    if finding["status"] == "warn":
        only_says_untested = finding["check"] == UNTESTED.name or bool(check and not check.waivable)
        # The controller may still drop a passive probe's warning when it compares the node with like nodes.
        is_final = observation.source in ("judged", "kept") or (observation.source == "unjudged" and probe.loads)
        return "sticky" if is_final and not only_says_untested else None
    if finding["status"] not in UNFIT or finding["check"] == CANCELLED.name:
        return None
    if finding["check"] == COUNT.name:
        return "transient"
    gpus = observation.host.info["gpus"] if observation.host.info else []
    survey_problems = [(gpu["pci_address"], gpu["problem"]["check"]) for gpu in gpus if gpu["problem"]]
    if finding["check"] in _CHECKS_THAT_PREVENT_A_TEST or (finding["gpu"], finding["check"]) in survey_problems:
        return "gap" if probe.loads else "transient"
    return "sticky" if shows_breakage(finding) else "transient"


def _faults_from_problems(observation: Observation, records: list[Record]) -> Iterator[Fault]:
    """Yield the faults for loads that began and never ended, and for probes that never began."""
    record_problems = filter(None, (record["node"]["problem"] for record in records))
    for problem in (*observation.host.problems, *record_problems):
        yield from _faults_from_unfinished_loads(observation, problem)
    for problem in observation.host.problems:
        if problem["check"] != CANCELLED.name:
            yield from _faults_from_probes_not_run(observation, problem)


def _faults_from_unfinished_loads(observation: Observation, problem: SavedProblem) -> Iterator[Fault]:
    for load in problem.get("loads", ()):
        if load["probe"] not in PROBES or load["parameters"].get("drill"):
            continue
        order = load["order"]  # None unless the node's journal confirms that the load began.
        # Do not reuse the problem's check, such as "unreachable". That would clear as soon as the node answers, but
        # this fault must stay until the load runs to its end.
        finding = CANCELLED.error(f"The {load['probe']} load did not finish. {problem['message']}")
        ended = order["ended"] if order else {}
        fault = _new_fault(observation, finding, load["probe"], load["parameters"], "sticky", ended)
        fault |= {"gpus_under_load": load["gpus"], "loaded": len(load["gpus"]), "unconfirmed": not order}
        if order:
            fault |= {"key": order["id"], "record_id": order["id"]}
        yield fault


def _faults_from_probes_not_run(observation: Observation, problem: SavedProblem) -> Iterator[Fault]:
    planned, finding = observation.host.plan["probes"], problem_finding(problem)
    ran = {record["probe"] for record in observation.records}
    not_run = [name for name in planned if name in CHOOSABLE_PROBES and name not in ran]
    for name in not_run:
        parameters = None
        if isinstance(planned, Mapping):  # Some plans map each probe to its options; others only list the names.
            with contextlib.suppress(BadInput):
                parameters = PROBES[name].parameters(planned[name])
        yield _new_fault(observation, finding, name, parameters, "gap", {})
    if not not_run:
        yield _new_fault(observation, finding, None, None, "transient", {})


def _faults_from_controller_findings(observation: Observation, records: list[Record]) -> Iterator[Fault]:
    """Yield the faults for findings that no probe made, such as outliers, drift and missing GPUs."""
    missing_gpus = [finding for finding in observation.verdict["findings"] if finding["check"] == GONE.name]
    problem_checks = {problem["check"] for problem in observation.host.problems}
    for finding in (*observation.findings, *missing_gpus):
        if finding.get("probe"):
            continue
        if finding["status"] == "warn" and observation.source != "judged":
            continue  # A comparison with the rest of the run's nodes may still drop the warning.
        if "bars" in finding:
            yield from _faults_from_missed_limits(observation, finding, records)
        elif finding.get("trait") in TRAITS:
            fault = _new_fault(observation, finding, None, None, "sticky", {})
            yield {**fault, "found_by_comparison": True, "peers": observation.peers.get(comparison_key(finding), 0)}
        elif finding["status"] == "fail" and finding["check"] not in problem_checks:
            yield _new_fault(observation, finding, None, None, "transient", {})


def _faults_from_missed_limits(observation: Observation, finding: Finding, records: list[Record]) -> Iterator[Fault]:
    """Yield a fault for each probe that measured the bad value behind a finding such as an outlier or a regression."""
    for record in records:
        missed = [limit for limit in finding["bars"] if _record_misses_limit(observation, finding, record, limit)]
        if missed:
            yield _new_fault_of_probe(observation, {**finding, "bars": missed}, record, "sticky")


def _record_misses_limit(observation: Observation, finding: Finding, record: Record, missed: MissedLimit) -> bool:
    for value in measured_values(missed, record, observation):
        metric = METRICS[missed["subject"]["kind"], missed["metric"]]
        # The limit was rounded when saved, so the bad value may seem to meet it. Match the finding's value as well.
        if value == finding["measured"] or metric.is_worse(value, missed["limit"]):
            return True
    return False
