"""Whether a validation ends a fault of the logbook, and whether that was a repair."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._core.finding import Finding, check_named
from ...module_utils._core.status import UNFIT
from ...module_utils._core.subject import Subject
from ...module_utils._core.threshold import limits_for
from ...module_utils._core.untyped import Json
from ...module_utils._judging.history_checks import GONE
from ...module_utils._judging.judge import judge_record
from ...module_utils._judging.ports import IGNORE_PORTS, is_ignored
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Ending, Failure, Fault, Outcome, Sight, Terms
from .._state.limits import limits_of_host, thresholds_in_force
from .clearing import clears
from .failures import same_finding
from .machines import count_is_stated, identities_in, is_same_machine
from .stated import stated_values
from .visit import Visit


def run_of(visit: Visit) -> str:
    """The run that probed the host, and not one that only judged it again."""
    return visit.host.plan["probed_by"] or visit.run


def sight_of(visit: Visit, subject: Subject) -> Sight:
    sight: Sight = {"run": run_of(visit), "at": visit.at, "identity": None, "serial": None}
    machine = visit.machine
    if machine and subject["kind"] == "node":
        return {**sight, "identity": machine["serial"], "serial": machine["serial"]}
    part = next((part for part in machine["parts"] if part["subject"] == subject), None) if machine else None
    return {**sight, "identity": part["identity"], "serial": part["serial"]} if part else sight


def _features(visit: Visit, finding: Finding) -> Json | None:
    """What the finding's rule would compare with the node's twins."""
    for record in reversed(visit.records):
        rules = PROBES[record["probe"]].twin_rules
        if rules and record["probe"] == finding.get("probe") and check_named(finding["check"]) in rules.checks:
            return dict(rules.features(record) or {}) or None
    return None


def terms_of(visit: Visit, finding: Finding, failures: list[Failure]) -> Terms:
    is_a_records_own = any(same_finding(finding, record["findings"]) for record in visit.host.records.values())
    return {
        "failures": failures,
        "machine": visit.machine,
        "thresholds": thresholds_in_force(visit.host),
        "model_thresholds": visit.host.plan["model_thresholds"],
        "needs_others": bool(finding.get("probe")) and not is_a_records_own,
        "features": None if is_a_records_own else _features(visit, finding),
    }


def _is_about(found: Finding, finding: Finding) -> bool:
    check = found["earlier"]["check"] if "earlier" in found else found["check"]
    return check == finding["check"] and found["subject"] == finding["subject"]


def is_in_the_verdict(finding: Finding, findings: list[Finding]) -> bool:
    """Waived or not, and as itself or as a standing failure."""
    return any(_is_about(found, finding) and found["status"] in UNFIT for found in findings)


def _is_gone(finding: Finding, visit: Visit) -> bool:
    seen = visit.seen
    if not seen or seen["gpu_count"] is None:
        return False
    if finding["check"] == GONE.name:
        return seen["gpu_count"] < int(str(finding["limit"]))
    return bool(finding["gpu"]) and all(part["subject"] != finding["subject"] for part in seen["parts"])


def _was_surveyed(finding: Finding, visit: Visit) -> bool:
    """For a fault that no probe found, such as a GPU of the wrong model."""
    if not (info := visit.host.info) or info["problem"]:
        return False
    if _is_gone(finding, visit):
        return count_is_stated(visit.host)
    return not any(gpu["problem"] for gpu in info["gpus"] if gpu["pci_address"] == finding["gpu"])


def _changed_thresholds(finding: Finding, terms: Terms, visit: Visit) -> list[str]:
    check, host = check_named(finding["check"]), visit.host
    names = {part["name"] for part in visit.verdict["parts"] if part["subject"] == finding["subject"]}
    names |= {gpu["name"] for gpu in visit.verdict["gpus"]}
    then, now = (
        (terms["thresholds"], terms["model_thresholds"]),
        (thresholds_in_force(host), host.plan["model_thresholds"]),
    )
    return [
        threshold.name
        for threshold in (check.thresholds if check else ())
        if any(limits_for(*then, name)[threshold] != limits_for(*now, name)[threshold] for name in names or [None])
    ]


def _would_fail_as_before(finding: Finding, terms: Terms, visit: Visit) -> bool:
    """Whether the new measurements have the fault under the thresholds that it was found under."""
    host, thresholds, by_model = visit.host, terms["thresholds"], terms["model_thresholds"]
    if (thresholds, by_model) == (thresholds_in_force(host), host.plan["model_thresholds"]):
        return False
    own = [record for record in visit.records if record["probe"] == finding.get("probe")]
    records = {record["probe"]: judge_record(PROBES[record["probe"]], record, thresholds, by_model) for record in own}
    as_before = replace(
        host, plan={**host.plan, "thresholds": thresholds, "model_thresholds": by_model}, records=records
    )
    findings = [found for record in records.values() for found in record["findings"]]
    return is_in_the_verdict(finding, findings if own else list(stated_values(as_before)))


def _only_lacks_twins(finding: Finding, terms: Terms, visit: Visit) -> bool:
    """A retest of few nodes has no twins to show the fault. So it takes a change of the node, or of what is stated."""
    then = terms.get("features")
    return bool(then) and then == _features(visit, finding) and not _changed_thresholds(finding, terms, visit)


def _ending(fault: Fault, terms: Terms, visit: Visit, is_another_machine: bool) -> Ending:
    finding, subject = fault["finding"], fault["finding"]["subject"]
    now, changed = sight_of(visit, subject), _changed_thresholds(finding, terms, visit)
    then = fault["found"]["identity"]
    holds_another = bool(then and now["identity"] not in (None, then))
    is_still_here = bool(visit.seen and then in identities_in(visit.seen))
    if holds_another and is_still_here:  # Ports are numbered anew when a card comes or goes.
        now |= {"identity": then, "serial": fault["found"]["serial"]}
    outcome: Outcome = "passed"
    if subject["kind"] == "port" and is_ignored(str(subject["id"]), limits_of_host(visit.host)):
        outcome, changed = "relaxed", [IGNORE_PORTS.name]
    elif (terms["needs_others"] and changed) or _would_fail_as_before(finding, terms, visit):
        outcome = "relaxed"
    elif is_another_machine or (holds_another and not is_still_here):
        outcome = "replaced"
    elif holds_another and subject["kind"] == "gpu":
        outcome = "moved"
    elif _is_gone(finding, visit) and count_is_stated(visit.host):
        outcome = "removed"
    elif any(_is_about(found, finding) and found["status"] == "warn" for found in visit.findings):
        outcome = "warns"
    return {**now, "outcome": outcome, "thresholds": changed if outcome == "relaxed" else []}


def after(fault: Fault, visit: Visit) -> Fault:
    """The fault once this validation is taken into account. Its failures go by the one rule, `clears`."""
    terms, finding = fault["terms"], fault["finding"]
    if not terms or visit.at < fault["found"]["at"] or is_in_the_verdict(finding, visit.verdict["findings"]):
        return fault
    is_another_machine = bool(terms["machine"] and visit.seen and not is_same_machine(terms["machine"], visit.seen))
    if not is_another_machine:
        if _only_lacks_twins(finding, terms, visit):
            return fault
        if left := [failure for failure in terms["failures"] if not clears(visit, failure)]:
            return {**fault, "terms": {**terms, "failures": left}}
        if not (terms["failures"] or _was_surveyed(finding, visit)):
            return fault
    return {**fault, "terms": None, "ending": _ending(fault, terms, visit, is_another_machine)}
