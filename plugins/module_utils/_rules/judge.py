"""From a record's measurements to its findings and status. Pure, so that a saved record can be judged again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, cast

from .._core.finding import Finding, Status, check_named, headline, severity, with_subject, worst
from .._core.log_events import was_read
from .._core.probe import Probe, Scope
from .._core.problem import CANCELLED, NO_GPU, SavedProblem, problem_finding
from .._core.record import E, Entry, LoadedGpu, P, Record, View, entries_of, subject_of, with_entries
from .._core.subject import NODE, Kind, Subject, gpu_subject, kind_noun
from .._core.threshold import Limits, limits_for, limits_for_part
from .._core.units import plural
from .._core.untyped import Json
from .driver_errors import with_the_right_module
from .host_errors import logged_host_errors
from .shared_rules import SKIPPED, memory_errors_under_load, untested_finding, wrong_count
from .xids import log_findings, unreadable_log


def _found(findings: Iterable[Finding | None]) -> list[Finding]:
    return [finding for finding in findings if finding]


def _node_rules(probe: Probe[Any], record: Record, limits: Limits) -> Iterator[Finding | None]:
    node = record["node"]
    if node["skipped"]:
        yield SKIPPED.skip(f"The {probe.name} probe did not run: {node['skipped']}.")
    elif why := node.get("not_applicable"):
        yield SKIPPED.skip(f"The {probe.name} probe has nothing to test: {why}.")
    elif node["problem"]:
        yield problem_finding(node["problem"])
    elif probe.tests_gpus and not record["gpus"]:
        yield NO_GPU.error("No NVIDIA GPU was found, on the PCI bus or by the driver.")
    elif not any(entries_of(record, scope.kind) for scope in probe.scopes):
        yield SKIPPED.skip(f"The {probe.name} probe found nothing to test.")
    if probe.tests_gpus and node["gpu_count"] is not None:
        yield wrong_count(node["gpu_count"], limits)
    log = node["kernel_log"]
    if log and was_read(log) and probe.uses_gpus:
        logged = log_findings(log, record, probe.loads)
        yield from (found for found in logged if found["gpu"] not in node["unselected"])
    if probe.loads:
        yield from logged_host_errors(log, record["duration_s"], limits)
    if log and probe.needs_kernel_log:
        yield unreadable_log(log, limits)


def _shared_rules(probe: Probe[Any], kind: Kind, entry: Entry, limits: Limits) -> Iterator[Finding]:
    if kind == "node":  # _node_rules has told of its problem.
        return
    if entry["problem"]:
        yield problem_finding(entry["problem"])
    elif entry["skipped"]:
        yield untested_finding(probe.name, entry["skipped"], subject_of(kind, entry))
    elif kind != "gpu" and not entry["tested"]:
        yield CANCELLED.error(f"The {probe.name} probe gave no result for this {kind}.")
    if kind == "gpu" and probe.loads:
        yield from memory_errors_under_load(cast(LoadedGpu, entry)["ecc"], limits)


def _judge_entry(probe: Probe[P], scope: Scope[P, E], entry: E, view: View[P, E], limits: Limits) -> list[Finding]:
    """Also writes the entry's bounds, and whatever the probe annotates."""
    if bounded := [(metric.key, metric.bounds(entry, view, limits)) for metric in scope.metrics if metric.bounds]:
        entry["bounds"] = {key: bounds for key, bounds in bounded if bounds}
    subject = subject_of(scope.kind, entry)
    found = _found([*_shared_rules(probe, scope.kind, entry, limits), *scope.rules(entry, view, limits)])
    findings = [with_subject(subject, finding) if finding["subject"] == NODE else finding for finding in found]
    if scope.annotate:
        scope.annotate(entry, findings, limits)
    return findings


def _status(entry: Entry, findings: list[Finding], node_problem: SavedProblem | None) -> Status:
    statuses = [finding["status"] for finding in findings]
    checks = filter(None, (check_named(finding["check"]) for finding in findings))
    if entry["tested"] and not any(check.leaves_nothing_to_judge for check in checks):
        statuses.append("pass")
    elif not (entry["tested"] or entry["problem"] or entry["skipped"] or node_problem):
        statuses.append("error")
    if node_problem and not entry["tested"]:
        statuses.append(problem_finding(node_problem)["status"])
    return worst(statuses)


def judge_record(probe: Probe[Any], record: Record, thresholds: Json, model_thresholds: dict[str, Json]) -> Record:
    """A judged copy. Findings of checks that only a later release knows are kept as they were saved."""
    findings = _found(_node_rules(probe, record, limits_for(thresholds, model_thresholds, record["node"]["model"])))
    findings += [
        finding for finding in record["findings"] if not check_named(finding["check"]) and finding not in findings
    ]
    judged: list[tuple[Subject, Entry, list[Finding]]] = []
    for scope in probe.scopes:
        record = with_entries(record, scope.kind, [entry.copy() for entry in entries_of(record, scope.kind)])
        view: View[Any, Entry] = View(record, scope.kind)
        gpu_model = None if scope.kind == "gpu" else record["node"]["model"]
        for entry in view.peers:
            limits = limits_for_part(thresholds, model_thresholds, gpu_model, entry["name"])
            own = _judge_entry(probe, scope, entry, view, limits)
            findings += own
            judged.append((subject_of(scope.kind, entry), entry, own))
    joint = list(probe.judge_together(record))
    findings += [each.finding for each in joint]
    spoken_for = {(subject["kind"], subject["id"]) for each in joint for subject in each.stands_for}
    for subject, entry, own in judged:
        # A subject's status counts every finding that names it. A GPU with no address counts only its own.
        named = own if subject == gpu_subject(None) else [found for found in findings if found["subject"] == subject]
        entry["status"] = _status(entry, named, record["node"]["problem"])
        if (subject["kind"], subject["id"]) in spoken_for:
            entry["status"] = worst((found["status"] for found in named), default="skip")
    if log := record["node"]["kernel_log"]:
        findings = [with_the_right_module(finding, log) for finding in findings]
    findings.sort(key=lambda finding: severity(finding["status"]))
    statuses = [finding["status"] for finding in findings] + [entry["status"] or "error" for _, entry, _ in judged]
    return {
        **record,
        "status": worst(statuses, default="error"),
        "thresholds": thresholds,
        "model_thresholds": model_thresholds,
        "findings": findings,
    }


def record_summary(probe: Probe[Any], record: Record) -> str:
    if record["status"] != "pass" and record["findings"]:
        return f"{record['status']}: {headline(record['findings'])}"
    counts = {scope.kind: len(entries_of(record, scope.kind)) for scope in probe.scopes}
    *others, last = [plural(count, kind_noun(kind)) for kind, count in counts.items() if count] or ["nothing"]
    return f"{record['status']}: {probe.name} on {', '.join(others)}{' and ' if others else ''}{last}."
