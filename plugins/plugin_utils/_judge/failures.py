"""The failures that a validation leaves behind."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.finding import Bar, Finding, check_named
from ...module_utils._core.input import BadInput
from ...module_utils._core.probe import Probe
from ...module_utils._core.problem import CANCELLED, DRIVER_MISMATCH, DRIVER_NOT_LOADED, MISSING
from ...module_utils._core.record import Record
from ...module_utils._core.status import UNFIT
from ...module_utils._core.subject import NODE, Subject, subject_label
from ...module_utils._core.telemetry import was_read
from ...module_utils._core.untyped import Json
from ...module_utils._judging.fleet_checks import OUTLIER
from ...module_utils._judging.history_checks import GROWTH
from ...module_utils._judging.shared_rules import COUNT
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Failure, Weight
from .._state.samples import samples_of
from .visit import Visit

_BEFORE_ANY_LOAD = (MISSING.name, DRIVER_NOT_LOADED.name, DRIVER_MISMATCH.name)


def same_finding(finding: Finding, others: list[Finding]) -> Finding | None:
    def key(each: Finding) -> tuple[object, ...]:
        return each["check"], each["status"], subject_label(each["subject"])

    return next((other for other in others if key(other) == key(finding)), None)


def check_was_skipped(record: Record, finding: Finding) -> bool:
    """Whether the record says that it did not apply the finding's check to the finding's subject."""
    # What a group of GPUs was not held to, none of its GPUs and links was.
    of_a_member = finding["subject"]["kind"] in ("gpu", "link")
    for found in record["findings"]:
        is_about_it = subject_label(found["subject"]) == subject_label(finding["subject"])
        if not same_finding(found, [finding]) and (
            is_about_it or (of_a_member and found["subject"]["kind"] == "group")
        ):
            check = check_named(found["check"])
            unapplied = [found["check"]] * (found["status"] == "skip") + list(check.in_place_of if check else ())
            if finding["check"] in unapplied:
                return True
    return False


def was_shared(record: Record, subject: Subject) -> bool:
    return any(
        gpu.get("shared") for gpu in record["gpus"] if subject["kind"] != "gpu" or gpu["pci_address"] == subject["id"]
    )


def bare_failure(host: str, finding: Finding, probe: str, parameters: Json | None) -> Failure:
    """One of which no more is known, so that a retest gets the benefit of no doubt."""
    return {
        "run": "",
        "at": "",
        "since": "",
        "seen": "",
        "host": host,
        "machine": None,
        "gpu_count": None,
        "finding": finding,
        "probe": probe,
        "parameters": parameters,
        "weight": "binding",
        "part": None,
        "follows": False,
        "log_read": True,
        "check_skipped": False,
        "shared": False,
        "beside": [],
        "loaded": 0,
        "record": None,
    }


def least_retests(probes: list[Probe[Any]] | None = None) -> Iterator[tuple[str, Json | None]]:
    """Each probe with its parameters. By default those that the gate asks for."""
    for probe in probes or [probe for probe in PROBES.values() if probe.required_by_gate]:
        yield probe.name, None if probe.least_retest is None else probe.parameters(probe.least_retest)


def _left(
    visit: Visit, finding: Finding, probe: str, parameters: Json | None, weight: Weight, record: Record | None = None
) -> Iterator[Failure]:
    at, machine, subject = visit.host.arrived or visit.at, visit.machine, finding["subject"]
    parts = [part for part in machine["parts"] if part["subject"] == subject] if machine else []
    failure = bare_failure(visit.host.name, same_finding(finding, visit.findings) or finding, probe, parameters)
    failure |= {"run": visit.run, "at": at, "since": at, "seen": at, "weight": weight, "machine": machine}
    failure |= {"gpu_count": machine["gpu_count"] if machine else None, "part": parts[0]["identity"] if parts else None}
    failure["finding"] = {**failure["finding"], "bars": finding["bars"]} if "bars" in finding else failure["finding"]
    if record:
        failure |= {
            "log_read": was_read(record["node"]["kernel_log"]),
            "check_skipped": check_was_skipped(record, finding),
            "shared": was_shared(record, subject),
            "beside": [gpu["pci_address"] for gpu in record["gpus"] if gpu["tested"] and gpu["pci_address"]],
            "record": record if PROBES[probe].tested_again else None,
        }
        failure["loaded"] = len(failure["beside"])
    yield failure
    if failure["part"] and weight != "gap" and finding["status"] == "fail":
        yield {**failure, "follows": True}


def _weight(visit: Visit, record: Record, finding: Finding) -> Weight:
    if not PROBES[record["probe"]].loads or finding["check"] == COUNT.name:
        return "passing"
    gpus = visit.host.info["gpus"] if visit.host.info else ()
    surveyed = [(gpu["pci_address"], gpu["problem"]["check"]) for gpu in gpus if gpu["problem"]]
    if finding["check"] in _BEFORE_ANY_LOAD or (finding["gpu"], finding["check"]) in surveyed:
        return "gap"
    is_a_fault = finding["status"] == "fail" or ((check := check_named(finding["check"])) and check.shows_a_fault)
    return "binding" if is_a_fault and not record["parameters"].get("drill") else "passing"


def _of_a_record(visit: Visit, record: Record) -> Iterator[Failure]:
    probe = PROBES[record["probe"]]
    judged = [finding for finding in visit.findings if finding.get("probe") == probe.name]
    # The verdict names a finding once, for the first probe that had it. But each load must be repeated.
    own = [found for found in record["findings"] if probe.loads and found["check"] != COUNT.name]
    for finding in (*own, *(found for found in judged if not same_finding(found, own))):
        if finding["status"] not in UNFIT:
            continue
        if finding["check"] == GROWTH.name and finding["gpu"]:
            # The next run would find no growth, so the GPU has to prove itself under load.
            for name, parameters in least_retests():
                yield from _left(visit, finding, name, parameters, "binding")
        else:
            yield from _left(visit, finding, probe.name, record["parameters"], _weight(visit, record, finding), record)


def _of_an_outlier(visit: Visit, finding: Finding) -> Iterator[Failure]:
    for record in visit.records:
        samples = samples_of(visit.host, [record]).values
        if "bars" in finding:
            measured = [(sample.subject, sample.metric) for sample in samples]
            bars = [bar for bar in finding["bars"] if (bar["subject"], bar["metric"]) in measured]
        else:  # Release 1.1.0 saved it.
            same = (each for each in samples if (each.subject, each.value) == (finding["subject"], finding["measured"]))
            bars = [Bar(subject=each.subject, metric=each.metric, limit=float(str(finding["limit"]))) for each in same]
        if bars:
            yield from _left(visit, {**finding, "bars": bars}, record["probe"], record["parameters"], "binding", record)


def _of_what_never_ran(visit: Visit) -> Iterator[Failure]:
    planned, arrived = visit.host.plan["probes"], {record["probe"] for record in visit.host.records.values()}
    causes = [problem["check"] for problem in visit.host.problems] or [CANCELLED.name]
    finding = next((found for found in visit.findings if found["check"] in causes and found["subject"] == NODE), None)
    # A host that a stopped run never got to is no worse off than before.
    for name in planned if finding and (arrived or visit.host.problems) else ():
        if finding and name in PROBES and name not in arrived:
            parameters = None
            with contextlib.suppress(BadInput):
                parameters = PROBES[name].parameters(planned[name]) if isinstance(planned, Mapping) else None
            yield from _left(visit, finding, name, parameters, "gap")


def failures_of(visit: Visit) -> Iterator[Failure]:
    if not any(finding["status"] in UNFIT for finding in visit.findings):
        return
    for record in visit.records:
        yield from _of_a_record(visit, record)
    for finding in visit.findings:
        if finding["check"] == OUTLIER.name and finding["status"] == "fail":
            yield from _of_an_outlier(visit, finding)
    yield from _of_what_never_ran(visit)
