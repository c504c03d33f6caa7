"""From a record's measurements to its findings and status. Pure, so that a saved record can be judged again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from . import _common_rules as common
from ._findings import CHECKS, Finding, Json, headline, severity, worst
from ._input import plural
from ._probe import Probe
from ._problems import NO_GPU, problem_finding
from ._thresholds import Limits, limits_for
from ._xids import unreadable_log, xid_findings


def _node_rules(probe: Probe, record: Json, limits: Limits) -> Iterator[Finding | None]:
    node = record["node"]
    if node["skipped"]:
        yield common.SKIPPED.skip(f"The {probe.name} probe did not run: {node['skipped']}.")
    elif node["problem"]:
        yield problem_finding(node["problem"])
    elif not record["gpus"]:
        yield NO_GPU.error("No NVIDIA GPU was found, on the PCI bus or by the driver.")
    if node["gpu_count"] is not None:
        yield common.wrong_count(node["gpu_count"], limits)
    log = node["kernel_log"]
    if log and not log["unreadable"]:
        shared = any(gpu.get("shared") for gpu in record["gpus"])
        others = set(node["unselected"])
        yield from (found for found in xid_findings(log, probe.loads and not shared) if found["gpu"] not in others)
    if log and probe.needs_kernel_log:
        yield unreadable_log(log, limits)


def _gpu_rules(probe: Probe, gpu: Json, record: Json, limits: Limits) -> Iterator[Finding | None]:
    if gpu["problem"]:
        yield problem_finding(gpu["problem"])
    elif gpu["skipped"]:
        yield common.untested(probe.name, gpu["skipped"])
    if probe.loads:
        yield from common.memory_errors_under_load(gpu["ecc"], limits)
    yield from probe.rules(gpu, record, limits)


def _found(findings: Iterable[Finding | None]) -> list[Finding]:
    return [finding for finding in findings if finding]


def judge_record(probe: Probe, record: Json, thresholds: Json, model_thresholds: Json) -> Json:
    node_limits = limits_for(thresholds, model_thresholds, record["node"]["model"])
    node_findings = _found(_node_rules(probe, record, node_limits))
    findings, gpus = list(node_findings), []
    for gpu in map(dict, record["gpus"]):
        limits = limits_for(thresholds, model_thresholds, gpu["name"])
        own = [finding | {"gpu": gpu["pci_address"]} for finding in _found(_gpu_rules(probe, gpu, record, limits))]
        findings += own
        if probe.annotate:
            probe.annotate(gpu, own, limits)
        statuses = [finding["status"] for finding in own]
        if gpu["tested"] and not any(CHECKS[finding["check"]].leaves_nothing_to_judge for finding in own):
            statuses.append("pass")
        elif not (gpu["tested"] or gpu["problem"] or gpu["skipped"]):
            statuses.append("error")
        statuses += [found["status"] for found in node_findings if found["gpu"] and found["gpu"] == gpu["pci_address"]]
        if record["node"]["problem"] and not gpu["tested"]:
            statuses.append(problem_finding(record["node"]["problem"])["status"])
        gpus.append(gpu | {"status": worst(statuses)})
    findings.sort(key=lambda finding: severity(finding["status"]))
    return record | {
        "status": worst((part["status"] for part in (*findings, *gpus)), default="error"),
        "thresholds": thresholds,
        "model_thresholds": model_thresholds,
        "findings": findings,
        "gpus": gpus,
    }


def summary(record: Json) -> str:
    if record["status"] == "pass" or not record["findings"]:
        return f"{record['status']}: {record['probe']} on {plural(len(record['gpus']), 'GPU')}."
    return f"{record['status']}: {headline(record['findings'])}"
