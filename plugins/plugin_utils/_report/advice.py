"""Chooses one next step for each faulty part, out of the actions of all its findings."""

from __future__ import annotations

from collections import defaultdict

from ...module_utils._core.finding import Finding, check_named, makes_unfit, original_check, severity
from ...module_utils._core.repair import SERVICE
from ...module_utils._core.subject import subject_label


def _needs_replacing(finding: Finding) -> bool:
    """Whether the part has a defect of its own, which neither a repair step nor better cooling can cure."""
    check = check_named(original_check(finding))
    is_about_heat = bool(check and (check.of_heat or check.may_follow_heat))
    return finding["status"] == "fail" and tuple(finding.get("repair", ())) == SERVICE and not is_about_heat


def _urgency(finding: Finding) -> tuple[int, ...]:
    """A sort key that puts a cause before its symptoms. A finding with no ladder names no cause."""
    check = check_named(original_check(finding))
    return (
        severity(finding["status"]),
        not _needs_replacing(finding),
        not (check and check.stops_jobs),
        not finding.get("repair"),
        "earlier" in finding,
    )


def faults_by_part(findings: list[Finding]) -> list[list[Finding]]:
    """Group the findings that make a node unfit by part. The first finding of each group gives the part's next step.

    Findings about the whole node may be about different things, such as a fan and a disk. They are grouped by action.
    """
    groups: dict[str, list[Finding]] = defaultdict(list)
    for finding in sorted(filter(makes_unfit, findings), key=_urgency):
        groups[subject_label(finding["subject"]) or finding["action"]].append(finding)
    return list(groups.values())


def _may_follow_a_defect(finding: Finding) -> bool:
    """Whether a defective part would give this finding too, which by itself advises cooling or a reset."""
    if not ((check := check_named(finding["check"])) and finding.get("repair")):
        return False
    return check.may_follow_heat or (check.stops_jobs and "reset" in check.repair)


def with_consistent_actions(findings: list[Finding]) -> list[Finding]:
    """Give the symptoms of a part's defect the action of that defect, so that no two actions contradict each other."""
    actions = {
        subject_label(first["subject"]): first["action"]
        for first, *_others in faults_by_part(findings)
        if first["subject"]["id"] and _needs_replacing(first) and "earlier" not in first
    }
    if not actions:
        return findings
    consistent = []
    for finding in findings:
        action = actions.get(subject_label(finding["subject"]))
        if action and makes_unfit(finding) and _may_follow_a_defect(finding):
            finding = {**finding, "action": action}
        consistent.append(finding)
    return consistent
