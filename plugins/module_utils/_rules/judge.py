"""Turns a record's measurements into its findings and status. It reads no hardware, so it works on saved records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, cast

from .._core.digests import DigestVotes
from .._core.finding import Finding, Status, check_named, headline, severity, worst
from .._core.log_events import was_read
from .._core.probe import Probe, Rules, Scope
from .._core.problem import CANCELLED, NO_GPU, SavedProblem, problem_finding
from .._core.record import (
    E,
    Entry,
    GpuEntry,
    LoadedGpu,
    P,
    Record,
    View,
    about_entry,
    entries_of,
    instances_of,
    loaded_entries,
    subject_of,
    with_entries,
)
from .._core.subject import NODE, Kind, Subject, gpu_subject, kind_noun, part_of
from .._core.threshold import Limits, limits_for, limits_for_part
from .._core.units import plural
from .._core.untyped import Json
from .amd_advice import with_amd_advice
from .driver_errors import with_the_right_module
from .host_errors import logged_host_errors
from .instances import update_instance_statuses, with_common_findings_joined
from .shared_rules import SKIPPED, memory_errors_under_load, untested_finding, wrong_count
from .xids import log_findings, unreadable_log


def _without_none(findings: Iterable[Finding | None]) -> list[Finding]:
    return [finding for finding in findings if finding]


def _is_about_a_selected_part(finding: Finding, record: Record) -> bool:
    """If only some of a GPU's MIG instances were loaded, its failures count. A warning may be another job's doing."""
    if finding["gpu"] not in record["node"]["unselected"]:
        return True
    partly_loaded = {gpu["pci_address"] for gpu in record["gpus"] if "mig" in gpu}
    return finding["gpu"] in partly_loaded and finding["status"] == "fail"


def _node_findings(probe: Probe[Any], record: Record, limits: Limits) -> Iterator[Finding | None]:
    """Yield the findings about the node that all probes share: why the probe did not run, GPU count and kernel log."""
    node = record["node"]
    if node["skipped"]:
        yield SKIPPED.skip(f"The {probe.name} probe did not run: {node['skipped']}.")
    elif why := node.get("not_applicable"):
        yield SKIPPED.skip(f"The {probe.name} probe has nothing to test: {why}.")
    elif node["problem"]:
        yield problem_finding(node["problem"])
    elif probe.tests_gpus and not record["gpus"]:
        yield NO_GPU.error("No NVIDIA or AMD Instinct GPU was found, on the PCI bus or by the driver.")
    elif not any(entries_of(record, scope.kind) for scope in probe.judging.scopes):
        yield SKIPPED.skip(f"The {probe.name} probe found nothing to test.")
    if probe.tests_gpus and node["gpu_count"] is not None:
        yield wrong_count(node["gpu_count"], limits)
    log = node["kernel_log"]
    if log and was_read(log) and probe.uses_gpus:
        yield from (each for each in log_findings(log, record, probe.loads) if _is_about_a_selected_part(each, record))
    if probe.loads:
        yield from logged_host_errors(log, record["duration_s"], limits)
    if log and probe.judging.needs_kernel_log:
        yield unreadable_log(log, limits)


def _shared_entry_findings(probe: Probe[Any], kind: Kind, entry: Entry, limits: Limits) -> Iterator[Finding]:
    """Yield the findings that any probe can have about one part: why it was not tested, and new ECC errors."""
    if kind == "node":  # _node_findings has already reported the node's problem.
        return
    if entry["problem"]:
        yield problem_finding(entry["problem"])
    elif entry["skipped"]:
        yield about_entry(kind, entry, untested_finding(probe.name, entry["skipped"], subject_of(kind, entry)))
    elif kind != "gpu" and not entry["tested"]:
        yield CANCELLED.error(f"The {probe.name} probe gave no result for this {kind}.")
    if kind == "gpu" and probe.loads:
        yield from memory_errors_under_load(cast(LoadedGpu, entry)["ecc"], limits)


def _rules_for(scope: Scope[P, E], entry: E) -> Rules[E, P]:
    if scope.mig and "instance" in entry:
        return scope.mig.instance
    return scope.mig.parent if scope.mig and "mig" in entry else scope.rules


def _judge_instances(
    probe: Probe[P], scope: Scope[P, Any], parent: GpuEntry, record: Record, limits: Limits
) -> list[Finding]:
    """Return the findings of a GPU's MIG instances, and store each instance's status in a copy of its entry."""
    view: View[P, GpuEntry] = View(record, "gpu")
    view.peers = loaded_entries(view.peers)
    parent["mig"] = {**parent["mig"], "instances": [instance.copy() for instance in instances_of(parent)]}
    findings = []
    for instance in instances_of(parent):
        own = _judge_entry(probe, scope, instance, view, limits)
        instance["status"] = _entry_status(instance, own, record["node"]["problem"])
        findings += own
    if parent["pci_address"] in record["node"]["unselected"]:
        return findings
    return with_common_findings_joined(parent, findings)


def _judge_entry(probe: Probe[P], scope: Scope[P, E], entry: E, view: View[P, E], limits: Limits) -> list[Finding]:
    """Return the findings for one entry, such as a GPU's. Also store the limits and derived fields in the entry."""
    if bounded := [(metric.key, metric.bounds(entry, view, limits)) for metric in scope.metrics if metric.bounds]:
        entry["bounds"] = {key: bounds for key, bounds in bounded if bounds}
    rules = _rules_for(scope, entry)
    unplaced = _without_none([*_shared_entry_findings(probe, scope.kind, entry, limits), *rules(entry, view, limits)])
    # A finding that names no subject is about the entry being judged.
    findings = [about_entry(scope.kind, entry, each) if each["subject"] == NODE else each for each in unplaced]
    if "mig" in entry:
        findings += _judge_instances(probe, scope, cast(GpuEntry, entry), view.record, limits)
    if scope.annotate:
        scope.annotate(entry, findings, limits)
    return findings


def _entry_status(entry: Entry, findings: list[Finding], node_problem: SavedProblem | None) -> Status:
    """Return the worst status of the entry's findings, or "error" if it was not tested and nothing says why."""
    statuses = [finding["status"] for finding in findings]
    if "mig" in entry:
        return worst([*statuses, *(instance["status"] or "error" for instance in instances_of(cast(GpuEntry, entry)))])
    checks = filter(None, (check_named(finding["check"]) for finding in findings))
    if entry["tested"] and not any(check.leaves_nothing_to_judge for check in checks):
        statuses.append("pass")
    elif not (entry["tested"] or entry["problem"] or entry["skipped"] or node_problem):
        statuses.append("error")
    if node_problem and not entry["tested"]:
        statuses.append(problem_finding(node_problem)["status"])
    return worst(statuses)


def judge_record(probe: Probe[Any], record: Record, thresholds: Json, model_thresholds: dict[str, Json]) -> Record:
    """Return a copy of the record with its findings and statuses worked out from these thresholds.

    If a newer release wrote the record, its findings from checks that this release lacks are kept unchanged.
    """
    node_limits = limits_for(thresholds, model_thresholds, record["node"]["model"])
    findings = _without_none(_node_findings(probe, record, node_limits))
    findings += [
        finding for finding in record["findings"] if not check_named(finding["check"]) and finding not in findings
    ]
    judged: list[tuple[Subject, Entry, list[Finding]]] = []
    for scope in probe.judging.scopes:
        record = with_entries(record, scope.kind, [entry.copy() for entry in entries_of(record, scope.kind)])
        view: View[Any, Entry] = View(record, scope.kind)
        gpu_model = None if scope.kind == "gpu" else record["node"]["model"]
        for entry in view.peers:
            limits = limits_for_part(thresholds, model_thresholds, gpu_model, entry["name"])
            entry_findings = _judge_entry(probe, scope, entry, view, limits)
            findings += entry_findings
            judged.append((subject_of(scope.kind, entry), entry, entry_findings))
    for digest_rules in probe.fleet_rules.digest_rules:
        findings += DigestVotes(digest_rules, [record]).findings(record)
    record = {**record, "thresholds": thresholds, "model_thresholds": model_thresholds}
    joint = list(probe.judging.judge_together(record))
    findings += [joint_finding.finding for joint_finding in joint]
    # A joint finding covers several parts, such as all links of one bad GPU. Those parts get the status skip, not pass,
    # unless they have worse findings of their own.
    covered_by_joint = {
        (subject["kind"], subject["id"]) for joint_finding in joint for subject in joint_finding.stands_for
    }
    for subject, entry, entry_findings in judged:
        # A part's status counts every finding that names the part. GPUs with no PCI address cannot be told apart by
        # name, so each counts only the findings of its own entry.
        if subject == gpu_subject(None):
            counted = entry_findings
        else:
            counted = [finding for finding in findings if part_of(finding["subject"]) == subject]
        if "mig" in entry:
            update_instance_statuses(cast(GpuEntry, entry), counted)
        entry["status"] = _entry_status(entry, counted, record["node"]["problem"])
        if (subject["kind"], subject["id"]) in covered_by_joint:
            entry["status"] = worst((finding["status"] for finding in counted), default="skip")
    if log := record["node"]["kernel_log"]:
        findings = [with_the_right_module(finding, log) for finding in findings]
    findings = with_amd_advice(findings, record["gpus"])
    findings.sort(key=lambda finding: severity(finding["status"]))
    statuses = [finding["status"] for finding in findings] + [entry["status"] or "error" for _, entry, _ in judged]
    return {**record, "status": worst(statuses, default="error"), "findings": findings}


def record_summary(probe: Probe[Any], record: Record) -> str:
    """Return one line for a module's result: the worst finding, or else what was tested."""
    if record["status"] != "pass" and record["findings"]:
        return f"{record['status']}: {headline(record['findings'])}"
    counts = {scope.kind: len(entries_of(record, scope.kind)) for scope in probe.judging.scopes}
    *others, last = [plural(count, kind_noun(kind)) for kind, count in counts.items() if count] or ["nothing"]
    tested = f"{', '.join(others)} and {last}" if others else last
    return f"{record['status']}: {probe.name} on {tested}."
