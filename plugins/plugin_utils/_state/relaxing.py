"""Whether a fault seems to be gone only because the thresholds have changed since it was found."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._core.finding import UNFIT, Finding, check_named, original_check
from ...module_utils._core.threshold import limits_for, stated_thresholds
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.judge import judge_record
from .._runs.past import Fault
from .observation import Observation
from .thresholds import stated_value_findings, thresholds_in_force


def same_check_and_subject(found: Finding, finding: Finding) -> bool:
    check = original_check(found)
    return check == finding["check"] and found["subject"] == finding["subject"]


def is_reported_unfit(finding: Finding, findings: list[Finding]) -> bool:
    """Waived or not, and as itself or as a standing failure."""
    return any(same_check_and_subject(found, finding) and found["status"] in UNFIT for found in findings)


def changed_thresholds(fault: Fault, observation: Observation) -> list[str]:
    """Those of its check that are not what they were when it was found."""
    finding, verdict = fault["finding"], observation.verdict
    if not (check := check_named(finding["check"])):
        return []
    models = {part["name"] for part in verdict["parts"] if part["subject"] == finding["subject"]}
    models |= {gpu["name"] for gpu in verdict["gpus"]}
    then = fault["thresholds"], fault["model_thresholds"]
    now = thresholds_in_force(observation.host), observation.host.plan["model_thresholds"]
    return [
        threshold.name
        for threshold in check.thresholds
        if any(limits_for(*then, model)[threshold] != limits_for(*now, model)[threshold] for model in models or [None])
    ]


def fails_under_old_thresholds(fault: Fault, observation: Observation) -> bool:
    """Whether the new measurements have the fault under the thresholds that it was found under."""
    host, finding = observation.host, fault["finding"]
    thresholds, by_model = fault["thresholds"], fault["model_thresholds"]
    if (thresholds, by_model) == (thresholds_in_force(host), host.plan["model_thresholds"]):
        return False
    own = [record for record in observation.records if record["probe"] == fault["probe"]]
    records = {record["probe"]: judge_record(PROBES[record["probe"]], record, thresholds, by_model) for record in own}
    if records:
        return is_reported_unfit(finding, [found for record in records.values() for found in record["findings"]])
    as_before = replace(host, plan={**host.plan, "thresholds": thresholds, "model_thresholds": by_model}, records={})
    return is_reported_unfit(finding, list(stated_value_findings(as_before)))


def passes_only_without_a_threshold(fault: Fault, observation: Observation) -> bool:
    """A module or the node command may lack a threshold that the inventory still has. That relaxes nothing."""
    host = observation.host
    if not host.plan["is_standalone"]:
        return False
    by_model = host.plan["model_thresholds"]
    for record in observation.records:
        by_model = by_model | record["model_thresholds"]
    lacks_one = stated_thresholds(fault["thresholds"], fault["model_thresholds"]) - stated_thresholds(
        thresholds_in_force(host), by_model
    )
    if not lacks_one:
        return False
    thresholds = fault["thresholds"] | thresholds_in_force(host)
    return fails_under_old_thresholds({**fault, "thresholds": thresholds}, observation)
