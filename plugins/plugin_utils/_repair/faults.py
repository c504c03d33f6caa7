"""What a validation says to a repair: the faults that have a ladder, and the tests that must clear them."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._core.finding import Finding, affects_verdict, makes_unfit, original_check
from ...module_utils._core.problem import is_problem_finding
from ...module_utils._core.repair import STEPS
from ...module_utils._core.subject import part_of, subject_label
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._gate.reason import Reason
from .._gate.unmet_demands import failures_to_clear
from .._judge.retests import options_to_cover
from .._runs.past import Fault
from .._runs.repairs import RepairFault
from .._state.clearing import is_hard_enough, mig_layout_hides_the_fault, tested_the_part
from .._state.observation import Observation
from .._state.opening import slot_contents


class Diagnosis(NamedTuple):
    """A held node as its latest validation found it."""

    faults: list[RepairFault]  # only those that have a ladder
    found_at: str  # when the oldest open failure was first found
    failures: list[Fault]  # all that a retest must clear, with a ladder or without
    # The validation's own tests show whether the faults are gone. False if a test was deferred or could not run.
    is_conclusive: bool


def _repair_fault(finding: Finding, observation: Observation) -> RepairFault:
    subject = part_of(finding["subject"])
    part = slot_contents(observation, subject)["identity"]
    return {"check": original_check(finding), "subject": subject, "part": part, "ladder": list(finding["repair"])}


def _was_retested(failure: Fault, observation: Observation) -> bool:
    records = (record for record in observation.records if is_hard_enough(record, failure))
    return any(
        tested_the_part(observation, failure, failure["finding"], record)
        and not mig_layout_hides_the_fault(failure, failure["finding"], record)
        for record in records
    )


def _is_conclusive(observation: Observation, failures: list[Fault]) -> bool:
    """Return whether the validation's own tests show if the faults are gone. `failures` are those with a ladder."""
    turn = observation.host.plan["turn"]
    if not turn or turn["deferred"] or not observation.records:
        return False
    found_now = [each for each in observation.verdict["findings"] if affects_verdict(each) and "earlier" not in each]
    if any(makes_unfit(finding) and finding["repair"] for finding in found_now):
        return True
    if failures:
        return any(_was_retested(failure, observation) for failure in failures)
    return not any(map(is_problem_finding, found_now))


def _step_could_not_be_retested(finding: Finding) -> bool:
    """Return whether the finding asks for a step, but comes from a probe that needs partners, which are in service."""
    probe = PROBES.get(finding.get("probe") or "")
    return bool(probe and probe.spans_nodes and any(step in finding["repair"] for step in STEPS))


def diagnose(observation: Observation, reason: Reason | None) -> Diagnosis:
    """`reason` is why the node is held. It may demand tests for faults that only another controller knows of."""
    failures = failures_to_clear(reason, observation)
    findings = list(filter(makes_unfit, observation.verdict["findings"]))
    findings += [failure["finding"] for failure in failures if failure["validation"]]
    # A reason gives only a check's name. Prefer a whole finding, whose ladder may be more exact, as for an Xid.
    known_checks = set(map(original_check, findings))
    findings += [failure["finding"] for failure in failures if failure["finding"]["check"] not in known_checks]
    findings = [finding for finding in findings if finding["repair"] and not _step_could_not_be_retested(finding)]
    faults = unique_faults([_repair_fault(finding, observation) for finding in findings])

    is_conclusive = _is_conclusive(observation, [failure for failure in failures if failure["finding"]["repair"]])
    found_at = min(filter(None, (failure["first"]["at"] for failure in failures)), default=observation.at)
    return Diagnosis(faults, min(found_at, observation.at), failures, is_conclusive)


def unique_faults(faults: list[RepairFault]) -> list[RepairFault]:
    unique = {
        (fault["check"], subject_label(fault["subject"]), fault["part"], *fault["ladder"]): fault for fault in faults
    }
    return list(unique.values())


def faulty_gpus(faults: list[RepairFault]) -> list[str]:
    """Return the PCI addresses of the GPUs to reset. The list is empty, for all GPUs, if a fault is not one GPU's."""
    if any(fault["subject"]["kind"] != "gpu" or not fault["subject"]["id"] for fault in faults):
        return []
    return sorted({str(fault["subject"]["id"]) for fault in faults})


def probes_to_retest(failures: list[Fault]) -> list[str]:
    """A probe that spans nodes is left out. It needs partners, and those are in service."""
    names = {failure["probe"] for failure in failures}
    return [name for name, probe in PROBES.items() if name in names and not probe.spans_nodes]


def retest_options(failures: list[Fault], planned: dict[str, Json]) -> dict[str, Json]:
    """Return, by probe, the options to add to the `planned` ones for tests as hard as those that failed."""
    retests: dict[str, Json] = {}
    for name in probes_to_retest(failures):
        own = (each for each in failures if each["probe"] == name)
        failed_with = [(each["parameters"], each["finding"]["check"]) for each in own if each["parameters"]]
        retests[name] = options_to_cover(PROBES[name], planned[name], failed_with) if PROBES[name].loads else {}
    return retests
