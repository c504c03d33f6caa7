"""How a fault ended: whether the part was repaired or replaced, or only the threshold changed."""

from __future__ import annotations

from ...module_utils._core.finding import Finding
from ...module_utils._judging.history_checks import GONE
from ...module_utils._judging.ports import IGNORE_PORTS
from .._runs.past import Ending, Fault, Outcome
from .clearing import is_a_warning, is_absent, port_is_ignored
from .machines import count_is_stated, identities_in
from .observation import Observation
from .relaxing import changed_thresholds, is_about, would_fail_as_before
from .sightings import occupant_of


def _gpu_was_removed(finding: Finding, observation: Observation) -> bool:
    if finding["check"] == GONE.name and observation.seen:
        return (observation.seen["gpu_count"] or 0) < int(str(finding["limit"]))
    return bool(finding["gpu"]) and is_absent(finding["subject"], observation)


def ending_by(observation: Observation, fault: Fault, outcome: Outcome) -> Ending:
    occupant = occupant_of(observation, fault["finding"]["subject"])
    return {**occupant, "began": observation.began, "outcome": outcome, "thresholds": []}


def ending_of(fault: Fault, observation: Observation) -> Ending:
    """For a fault that the observation clears."""
    ending, finding = ending_by(observation, fault, "passed"), fault["finding"]
    if is_a_warning(fault):
        return ending
    subject, then = finding["subject"], fault["first"]["identity"]
    holds_another = bool(then and ending["identity"] not in (None, then))
    is_still_here = bool(observation.seen and then in identities_in(observation.seen))
    if holds_another and is_still_here:  # Ports are numbered anew when a card comes or goes.
        ending |= {"identity": then, "serial": fault["first"]["serial"]}
    changed = changed_thresholds(fault, observation)
    if port_is_ignored(subject, observation):
        ending |= {"outcome": "relaxed", "thresholds": [IGNORE_PORTS.name]}
    elif (fault["found_by_comparison"] and "bars" not in finding and changed) or would_fail_as_before(
        fault, observation
    ):
        ending |= {"outcome": "relaxed", "thresholds": changed}
    elif holds_another and not is_still_here:
        ending["outcome"] = "replaced"
    elif holds_another and subject["kind"] == "gpu":
        ending["outcome"] = "moved"
    elif _gpu_was_removed(finding, observation) and count_is_stated(observation.host):
        ending["outcome"] = "removed"
    elif any(is_about(found, finding) and found["status"] == "warn" for found in observation.findings):
        ending["outcome"] = "warns"
    return ending
