"""Shares out the blame between a GPU and its MIG instances."""

from __future__ import annotations

from collections import defaultdict

from .._core.finding import Finding, with_subject, worst
from .._core.record import GpuEntry, instances_of, subject_of
from .._core.subject import gpu_subject


def with_common_findings_joined(parent: GpuEntry, findings: list[Finding]) -> list[Finding]:
    """Return the instances' findings. What all of a GPU's instances have is reported once, as the GPU's."""
    count = len(instances_of(parent))
    by_check: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_check[finding["check"], finding["status"]].append(finding)
    joined = []
    for alike in by_check.values():
        instances = [finding["subject"]["id"] for finding in alike]
        if len(set(instances)) < max(count, 2):
            joined += alike
            continue
        for finding in alike[: instances.count(instances[0])]:
            message = f"All {count} MIG instances have this. {finding['message']}"
            joined.append(with_subject(gpu_subject(parent["pci_address"]), {**finding, "message": message}))
    return joined


def update_instance_statuses(parent: GpuEntry, findings: list[Finding]) -> None:
    """Count the findings that came after an instance's own rules, such as those from comparing digests."""
    for instance in instances_of(parent):
        own = [finding["status"] for finding in findings if finding["subject"] == subject_of("gpu", instance)]
        instance["status"] = worst([instance["status"] or "error", *own])
