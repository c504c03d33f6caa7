"""Tells whether a fault seems to be gone only because the thresholds have changed since it was found."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._core.finding import UNFIT, Finding, check_named, original_check
from ...module_utils._core.subject import part_of
from ...module_utils._core.threshold import limits_for, stated_thresholds
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.judge import judge_record
from .._runs.past import Fault
from .._runs.run import Host, HostPlan
from .observation import Observation
from .thresholds import stated_value_findings, thresholds_in_force


def same_check_and_subject(other: Finding, finding: Finding) -> bool:
    """Return whether `other` has the finding's check and subject. `other` may be carried over from an earlier run."""
    return original_check(other) == finding["check"] and part_of(other["subject"]) == part_of(finding["subject"])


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


def _one_host_for_each_call(fault: Fault, observation: Observation) -> list[Host]:
    """Return a copy of the host for each record of the fault's probe, or the host itself if there is none.

    A play may call a module several times, each time with other GPUs and thresholds. So each call is judged alone.
    """
    host = observation.host
    records = [record for record in observation.records if record["probe"] == fault["probe"]]
    return [replace(host, records={record["probe"]: record}) for record in records] or [host]


def _call_fails_under_old_thresholds(fault: Fault, host: Host) -> bool:
    thresholds, by_model = fault["thresholds"], fault["model_thresholds"]
    if (thresholds, by_model) == (thresholds_in_force(host), host.plan["model_thresholds"]):
        return False
    if record := next((record for record in host.own_records if record["probe"] == fault["probe"]), None):
        findings = judge_record(PROBES[record["probe"]], record, thresholds, by_model)["findings"]
    else:
        old_plan: HostPlan = {**host.plan, "thresholds": thresholds, "model_thresholds": by_model}
        findings = list(stated_value_findings(replace(host, plan=old_plan, records={})))
    return is_reported_unfit(fault["finding"], findings)


def fails_under_old_thresholds(fault: Fault, observation: Observation) -> bool:
    """Return whether the thresholds have changed, and the new measurements would still fail under the old ones."""
    return any(_call_fails_under_old_thresholds(fault, host) for host in _one_host_for_each_call(fault, observation))


def _call_passes_only_without_a_threshold(fault: Fault, host: Host) -> bool:
    by_model = host.plan["model_thresholds"]
    for record in host.own_records:
        by_model = by_model | record["model_thresholds"]
    stated_then = stated_thresholds(fault["thresholds"], fault["model_thresholds"])
    stated_now = stated_thresholds(thresholds_in_force(host), by_model)
    if stated_then <= stated_now:
        return False
    with_missing_thresholds = fault["thresholds"] | thresholds_in_force(host)
    return _call_fails_under_old_thresholds({**fault, "thresholds": with_missing_thresholds}, host)


def passes_only_without_a_threshold(fault: Fault, observation: Observation) -> bool:
    """Return whether a retest passed only because it was not given the threshold that the fault had missed.

    A directly called module and the node's command-line tool do not read the inventory, where the threshold may still
    be set. So such a retest must not clear the fault.
    """
    if not observation.host.plan["is_standalone"]:
        return False
    hosts = _one_host_for_each_call(fault, observation)
    return any(_call_passes_only_without_a_threshold(fault, host) for host in hosts)
