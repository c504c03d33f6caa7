"""The faults that one observation shows, each with all that decides whether a later test clears it."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import UNFIT, Finding, MissedLimit, check_named, is_a_fault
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
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import GONE, GROWTH
from ...module_utils._rules.shared_rules import COUNT, UNTESTED
from .._runs.past import Fault, Persistence, SlotContents, bare_fault, fault_key, record_id, topic_of
from .faults import check_was_skipped, compared_features, matching_finding, measured_values, was_shared_with_a_job
from .observation import Observation, comparison_key
from .thresholds import thresholds_in_force
from .traits import TRAITS

_BEFORE_ANY_LOAD = (MISSING.name, DRIVER_NOT_LOADED.name, DRIVER_MISMATCH.name)


def minimum_retests(probes: list[Probe[Any]] | None = None) -> Iterator[tuple[str, Json | None]]:
    """Each probe with its parameters. By default those that the gate asks for."""
    for probe in probes or [probe for probe in PROBES.values() if probe.required_by_gate]:
        yield probe.name, None if probe.least_retest is None else probe.parameters(probe.least_retest)


def occupant_of(observation: Observation, subject: Subject) -> SlotContents:
    identity = serial = None
    if machine := observation.machine:
        if subject["kind"] == "node":
            identity = serial = machine["serial"]
        elif part := next((part for part in machine["parts"] if part["subject"] == subject), None):
            identity, serial = part["identity"], part["serial"]
    when = observation.host.arrived or observation.at
    return {
        "validation": observation.validation,
        "run": observation.run,
        "at": when,
        "identity": identity,
        "serial": serial,
    }


def _fault(
    observation: Observation,
    finding: Finding,
    probe: str | None,
    parameters: Json | None,
    persistence: Persistence,
    ended: Moment,
) -> Fault:
    host, machine, first = observation.host, observation.machine, occupant_of(observation, finding["subject"])
    return {
        **bare_fault(host.name, finding, probe, parameters),
        "key": observation.validation,
        "persistence": persistence,
        "part": None if finding["subject"]["kind"] == "node" else first["identity"],
        "first": first,
        "episode": observation.validation,
        "last_found": observation.found(ended),
        "last_found_at": first["at"],
        "validation": observation.validation,
        "run": observation.run,
        "at": first["at"],
        "machine": machine,
        "gpu_count": machine["gpu_count"] if machine else None,
        "thresholds": thresholds_in_force(host),
        "model_thresholds": host.plan["model_thresholds"],
    }


def _fault_in(observation: Observation, finding: Finding, record: Record, persistence: Persistence) -> Fault:
    ended = record["order"]["ended"] if "order" in record else {}
    source = record_id(record, observation.validation)
    found_by_comparison = not matching_finding(finding, record["findings"])
    under_load = [gpu["pci_address"] for gpu in record["gpus"] if gpu["tested"] and gpu["pci_address"]]
    return {
        **_fault(observation, finding, record["probe"], record["parameters"], persistence, ended),
        "key": source,
        "record_id": source,
        "gpus_under_load": under_load,
        "loaded": len(under_load),
        "log_read": was_read(record["node"]["kernel_log"]),
        "check_skipped": check_was_skipped(record, finding),
        "shared": was_shared_with_a_job(record, finding["subject"]),
        "record": record if PROBES[record["probe"]].tested_again and finding["status"] != "warn" else None,
        "found_by_comparison": found_by_comparison,
        "peers": observation.peers.get(comparison_key(finding), 0),
        "features": compared_features(observation, finding) if found_by_comparison else None,
    }


def _persistence(observation: Observation, record: Record, finding: Finding) -> Persistence | None:
    """None if the finding leaves nothing behind."""
    probe, check = PROBES[record["probe"]], check_named(finding["check"])
    if finding["status"] == "warn":
        says_what_was_not_tested = finding["check"] == UNTESTED.name or bool(check and not check.waivable)
        # A comparison with like nodes may yet drop a passive probe's warning.
        is_final = observation.source in ("judged", "kept") or (observation.source == "unjudged" and probe.loads)
        return "sticky" if is_final and not says_what_was_not_tested else None
    if finding["status"] not in UNFIT or finding["check"] == CANCELLED.name:
        return None
    if finding["check"] == COUNT.name:
        return "transient"
    gpus = observation.host.info["gpus"] if observation.host.info else []
    surveyed = [(gpu["pci_address"], gpu["problem"]["check"]) for gpu in gpus if gpu["problem"]]
    if finding["check"] in _BEFORE_ANY_LOAD or (finding["gpu"], finding["check"]) in surveyed:
        return "gap" if probe.loads else "transient"
    return "sticky" if is_a_fault(finding) else "transient"


def _one_for_each_topic(findings: list[Finding]) -> list[Finding]:
    """A probe may have a finding for each of its tests. They are one fault, which keeps all their messages."""
    alike: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[topic_of(finding)].append(finding)
    return [{**own[0], "message": " ".join(dict.fromkeys(each["message"] for each in own))} for own in alike.values()]


def _faults_of_a_record(observation: Observation, record: Record) -> Iterator[Fault]:
    probe = PROBES[record["probe"]]
    findings = [finding for finding in observation.findings if finding.get("probe") == probe.name]
    if probe.loads:
        # The verdict names a finding once, for the first probe that had it. But each load must be repeated.
        own: list[Finding] = [
            {**(matching_finding(found, observation.findings) or found), "message": found["message"]}
            for found in record["findings"]
        ]
        own = [found for found in own if found["status"] in UNFIT and found["check"] != COUNT.name]
        findings = own + [found for found in findings if not matching_finding(found, own)]
    elsewhere = [found for other in observation.records if other is not record for found in other["findings"]]
    for finding in _one_for_each_topic(findings):
        if matching_finding(finding, elsewhere) and not matching_finding(finding, record["findings"]):
            continue  # The probe ran twice, and it was the other run that had it.
        if finding["check"] == GROWTH.name and finding["gpu"] and finding["status"] in UNFIT:
            # The next run would find no growth, so the GPU has to prove itself under load.
            ended = record["order"]["ended"] if "order" in record else {}
            for name, parameters in minimum_retests():
                yield {**_fault(observation, finding, name, parameters, "sticky", ended), "found_by_comparison": True}
        elif persistence := _persistence(observation, record, finding):
            yield _fault_in(observation, finding, record, persistence)


def _missed(bar: MissedLimit, finding: Finding, record: Record, observation: Observation) -> bool:
    for value in measured_values(bar, record, observation):
        # The limit was rounded, so the value in the finding may seem to meet it.
        if value == finding["measured"] or METRICS[bar["subject"]["kind"], bar["metric"]].is_worse(value, bar["limit"]):
            return True
    return False


def _faults_of_a_comparison(observation: Observation, finding: Finding, records: list[Record]) -> Iterator[Fault]:
    """For outliers, regressions and hot racks. Each is a fault of the probes that measured the value."""
    for record in records:
        if bars := [bar for bar in finding["bars"] if _missed(bar, finding, record, observation)]:
            yield _fault_in(observation, {**finding, "bars": bars}, record, "sticky")


def _unfinished_loads(observation: Observation, why: SavedProblem) -> Iterator[Fault]:
    for load in why.get("loads", ()):
        if load["probe"] in PROBES and not load["parameters"].get("drill"):
            order = load["order"]
            # A node that is lost is unreachable too. But that may pass, while the load has still not been survived.
            finding = CANCELLED.error(f"The {load['probe']} load did not finish. {why['message']}")
            fault = _fault(
                observation, finding, load["probe"], load["parameters"], "sticky", order["ended"] if order else {}
            )
            fault |= {"gpus_under_load": load["gpus"], "loaded": len(load["gpus"]), "unconfirmed": not order}
            if order:
                fault |= {"key": order["id"], "record_id": order["id"]}
            yield fault


def _faults_of_what_never_ran(observation: Observation, why: SavedProblem) -> Iterator[Fault]:
    planned, finding = observation.host.plan["probes"], problem_finding(why)
    arrived = {record["probe"] for record in observation.records}
    absent = [name for name in planned if name in PROBES and name not in arrived]
    for name in absent:
        parameters = None
        with contextlib.suppress(BadInput):
            parameters = PROBES[name].parameters(planned[name]) if isinstance(planned, Mapping) else None
        yield _fault(observation, finding, name, parameters, "gap", {})
    if not absent:
        yield _fault(observation, finding, None, None, "transient", {})


def _faults_of_the_host(observation: Observation, records: list[Record]) -> Iterator[Fault]:
    """From the findings that no one record holds."""
    problems = observation.host.problems
    for why in (*problems, *filter(None, (record["node"]["problem"] for record in records))):
        yield from _unfinished_loads(observation, why)
    for why in problems:
        if why["check"] != CANCELLED.name:
            yield from _faults_of_what_never_ran(observation, why)
    gone = [finding for finding in observation.verdict["findings"] if finding["check"] == GONE.name]
    for finding in (each for each in (*observation.findings, *gone) if not each.get("probe")):
        if finding["status"] == "warn" and observation.source != "judged":  # More nodes may yet be compared.
            continue
        if "bars" in finding:
            yield from _faults_of_a_comparison(observation, finding, records)
        elif finding.get("trait") in TRAITS:
            peers = observation.peers.get(comparison_key(finding), 0)
            yield {
                **_fault(observation, finding, None, None, "sticky", {}),
                "found_by_comparison": True,
                "peers": peers,
            }
        elif finding["status"] == "fail" and all(why["check"] != finding["check"] for why in problems):
            yield _fault(observation, finding, None, None, "transient", {})


def _with_its_key(fault: Fault, moves_with_part: bool) -> Fault:
    return {
        **fault,
        "moves_with_part": moves_with_part,
        "key": fault_key(fault["key"], fault["finding"], fault["probe"], moves_with_part),
    }


def faults_shown_by(observation: Observation) -> Iterator[Fault]:
    """A cancelled test shows none, and nor does a drill."""
    if all(finding["status"] in ("pass", "skip") for finding in observation.verdict["findings"]):
        return
    records = [record for record in observation.records if not record["parameters"].get("drill")]
    of_records = (fault for record in records for fault in _faults_of_a_record(observation, record))
    for fault in (*of_records, *_faults_of_the_host(observation, records)):
        status = fault["finding"]["status"]
        # A new part must prove itself where the old one failed, but does not inherit its warnings.
        if not (fault["part"] and status == "warn"):
            yield _with_its_key(fault, moves_with_part=False)
        if fault["part"] and fault["persistence"] != "gap" and status in ("fail", "warn"):
            yield _with_its_key(fault, moves_with_part=True)
