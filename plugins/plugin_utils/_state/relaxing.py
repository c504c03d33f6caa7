"""Tells whether a fault seems to be gone only because the thresholds have changed since it was found."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._core.finding import UNFIT, Finding, check_named, original_check
from ...module_utils._core.threshold import limits_for, stated_thresholds
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.judge import judge_record
from .._runs.past import Fault
from .._runs.run import HostPlan
from .observation import Observation
from .thresholds import stated_value_findings, thresholds_in_force


def same_check_and_subject(other: Finding, finding: Finding) -> bool:
    """Return whether `other` reports the finding's check on the same subject, anew or as a standing failure."""
    return original_check(other) == finding["check"] and other["subject"] == finding["subject"]


def is_reported_unfit(finding: Finding, findings: list[Finding]) -> bool:
    """Return whether `findings` has a failure or an error, waived or not, of the finding's check and subject."""
    return any(same_check_and_subject(other, finding) and other["status"] in UNFIT for other in findings)


def changed_thresholds(fault: Fault, observation: Observation) -> list[str]:
    """Return the names of the thresholds of the fault's check that have changed since the fault was found."""
    finding, verdict = fault["finding"], observation.verdict
    if not (check := check_named(finding["check"])):
        return []
    models = {part["name"] for part in verdict["parts"] if part["subject"] == finding["subject"]}
    models |= {gpu["name"] for gpu in verdict["gpus"]}
    old = fault["thresholds"], fault["model_thresholds"]
    new = thresholds_in_force(observation.host), observation.host.plan["model_thresholds"]
    return [
        threshold.name
        for threshold in check.thresholds
        if any(limits_for(*old, model)[threshold] != limits_for(*new, model)[threshold] for model in models or [None])
    ]


def fails_under_old_thresholds(fault: Fault, observation: Observation) -> bool:
    """Return whether the thresholds have changed, and the new measurements would still fail under the old ones."""
    host, finding = observation.host, fault["finding"]
    thresholds, by_model = fault["thresholds"], fault["model_thresholds"]
    if (thresholds, by_model) == (thresholds_in_force(host), host.plan["model_thresholds"]):
        return False
    if records := [record for record in observation.records if record["probe"] == fault["probe"]]:
        last = records[-1]
        findings = judge_record(PROBES[last["probe"]], last, thresholds, by_model)["findings"]
    else:
        old_plan: HostPlan = {**host.plan, "thresholds": thresholds, "model_thresholds": by_model}
        findings = list(stated_value_findings(replace(host, plan=old_plan, records={})))
    return is_reported_unfit(finding, findings)


def passes_only_without_a_threshold(fault: Fault, observation: Observation) -> bool:
    """Return whether a module or the node command passed only because it was not given the threshold that was missed.

    Neither reads the inventory, where the threshold may still be set. So such a pass must not clear the fault.
    """
    host = observation.host
    if not host.plan["is_standalone"]:
        return False
    by_model = host.plan["model_thresholds"]
    for record in observation.records:
        by_model = by_model | record["model_thresholds"]
    stated_then = stated_thresholds(fault["thresholds"], fault["model_thresholds"])
    stated_now = stated_thresholds(thresholds_in_force(host), by_model)
    if stated_then <= stated_now:
        return False
    with_missing_thresholds = fault["thresholds"] | thresholds_in_force(host)
    return fails_under_old_thresholds({**fault, "thresholds": with_missing_thresholds}, observation)
