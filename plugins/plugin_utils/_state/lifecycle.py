"""A list of faults, as one observation after another opens and clears them.

How a fault ended: whether the part was repaired or replaced, or only the threshold changed.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ...module_utils._core.event_order import is_after
from ...module_utils._core.finding import Finding
from ...module_utils._core.subject import subject_label
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GONE
from ...module_utils._rules.ports import IGNORE_PORTS
from ...module_utils._runner.journal import JournalExcerpt
from .._runs.past import Ending, Fault, FaultOutcome, topic_of
from .clearing import clears
from .faults import (
    covers,
    is_a_sign_of_wear,
    is_a_warning,
    is_off_the_bus,
    open_faults,
    port_is_ignored,
)
from .machines import gpu_count_is_stated, identities_in
from .observation import Observation
from .opening import faults_shown_by, occupant_of
from .relaxing import changed_thresholds, fails_under_old_thresholds, same_check_and_subject

# These say that a part is not the one that was ordered, or not set up as it should be. They say nothing of wear.


def _owner(fault: Fault) -> tuple[object, ...]:
    """The part or the slot that has it."""
    return (fault["part"],) if fault["moves_with_part"] else (fault["host"], subject_label(fault["finding"]["subject"]))


def _identity(fault: Fault) -> tuple[object, ...]:
    """Equal for two sightings of one fault."""
    check, status, _label, *detail = topic_of(fault["finding"])
    # Each loss of a node may be withdrawn on its own.
    loss = fault["validation"] if fault["unconfirmed"] else None
    return _owner(fault), fault["part"], fault["probe"], fault["persistence"], loss, check, status, *detail


def asks_as_much(fault: Fault, other: Fault) -> bool:
    """Whether any test that clears the one would clear the other."""
    if is_a_warning(fault):
        return True
    probe = PROBES.get(fault["probe"] or "")
    if probe and not probe.loads and fault["parameters"]:
        is_as_hard = probe.applies_check(fault["parameters"], other["parameters"], other["finding"]["check"])
    else:
        is_as_hard = covers(fault["probe"], fault["parameters"], other["parameters"])
    return (
        is_as_hard
        and set(fault["gpus_under_load"]) >= set(other["gpus_under_load"])
        and _has_as_high_bars(fault, other)
        and (fault["log_read"] or not other["log_read"])
        and (other["shared"] or not fault["shared"])
        and (other["check_skipped"] or not fault["check_skipped"])
    )


def _has_as_high_bars(fault: Fault, other: Fault) -> bool:
    """The limit moves a little with the fleet's median from run to run, so only the subjects must be the same."""
    own, others = (
        {(bar["subject"]["id"], bar["metric"]) for bar in each["finding"].get("bars", ())} for each in (fault, other)
    )
    return own >= others and fault["peers"] * 2 >= other["peers"]


def _joined(known: Fault, sighting: Fault, is_later: bool) -> Fault:
    """One fault for both. A lighter test that finds it again never takes the place of the harder one."""
    takes_over = asks_as_much(sighting, known) and (is_later or not asks_as_much(known, sighting))
    joined: Fault = {
        **(sighting if takes_over else known),
        "key": known["key"],
        "first": known["first"],
        "episode": known["episode"],
    }
    if is_a_warning(known):  # A retest of few nodes must not make the warning easier to clear.
        joined["peers"] = max(known["peers"], sighting["peers"])
    if is_later:
        return {**joined, "last_found": sighting["last_found"], "last_found_at": sighting["last_found_at"]}
    # A retest must begin after both, and only a counter that both have can show that.
    both = {
        name: max(at, sighting["last_found"][name])
        for name, at in known["last_found"].items()
        if name in sighting["last_found"]
    }
    return {**joined, "last_found": both, "last_found_at": max(known["last_found_at"], sighting["last_found_at"])}


def _with_sighting(faults: list[Fault], sighting: Fault, observation: Observation) -> list[Fault]:
    concerning = open_faults(faults, sighting["host"], sighting["machine"] or observation.machine)
    for known in concerning:
        is_the_same = _identity(known) == _identity(sighting)
        if is_the_same and (asks_as_much(known, sighting) or asks_as_much(sighting, known)):
            joined = _joined(known, sighting, observation.began_after(known["last_found"], known["last_found_at"]))
            return [joined if fault is known else fault for fault in faults]
    for known in concerning:
        if _owner(known) == _owner(sighting) and is_a_sign_of_wear(known):
            sighting = {**sighting, "episode": known["episode"]}
    return [*faults, sighting]


def with_new_faults(faults: list[Fault], sightings: Iterable[Fault], observation: Observation) -> list[Fault]:
    for sighting in sightings:
        faults = _with_sighting(faults, sighting, observation)
    return faults


def _ended(fault: Fault, ending: Ending) -> Fault:
    """Without what only a retest needs, as every later run saves it."""
    return {**fault, "ending": ending, "machine": None, "record": None, "thresholds": {}, "model_thresholds": {}}


def mark_cleared(faults: list[Fault], observation: Observation) -> list[Fault]:
    """The faults that it clears get their ending."""
    return [
        _ended(fault, ending_of(fault, observation)) if not fault["ending"] and clears(observation, fault) else fault
        for fault in faults
    ]


def _is_accounted_for(fault: Fault, excerpt: JournalExcerpt) -> bool:
    """The journal has the load's record, or else names the load under which that validation ended."""
    if fault["probe"] in excerpt["finished"].get(fault["validation"], ()):
        return True
    return any(entry["load"] and entry["validation"] == fault["validation"] for entry in excerpt["entries"])


def mark_withdrawn(faults: list[Fault], observation: Observation) -> list[Fault]:
    """Ends the unconfirmed faults for which the node's journal tells what really happened."""

    def updated(fault: Fault) -> Fault:
        if any(_is_accounted_for(fault, excerpt) for excerpt in observation.host.journal):
            return _ended(fault, new_ending(observation, fault, "withdrawn"))
        return fault

    return [updated(fault) if fault["unconfirmed"] and not fault["ending"] else fault for fault in faults]


def have_one_origin(fault: Fault, other: Fault) -> bool:
    """Whether they are copies of one finding, as two saved runs may each hold one."""
    if _owner(fault) != _owner(other) or topic_of(fault["finding"])[:2] != topic_of(other["finding"])[:2]:
        return False
    if fault["first"]["run"] and other["first"]["run"]:
        return fault["first"]["run"] == other["first"]["run"]
    return fault["first"]["at"] == other["first"]["at"]


def _is_ended_by(fault: Fault, ended: Fault) -> bool:
    """Whether the test that ended another fault has cleared this one too."""
    ending = ended["ending"]
    if not ending or fault["unconfirmed"] != ended["unconfirmed"]:
        return False
    began_after = is_after(ending["began"], fault["last_found"])
    if not have_one_origin(fault, ended):
        return bool(began_after) and _identity(fault) == _identity(ended) and asks_as_much(ended, fault)
    # An ended fault with no validation is from an old logbook, and stands for this finding from any probe.
    if ended["probe"] != fault["probe"] and ended["persistence"] == "sticky" and ended["validation"]:
        return False
    if began_after is None:
        began_after = ending["at"] >= fault["last_found_at"]
    return began_after or ending["outcome"] == "withdrawn"


def with_endings_of(faults: list[Fault], ended: Collection[Fault], but_for: Collection[str]) -> list[Fault]:
    """`ended` are from a saved past, which may know of a run that the list has not been given.

    `but_for` are the keys of the faults that are open in that past.
    """

    def updated(fault: Fault) -> Fault:
        ending = next((each["ending"] for each in ended if _is_ended_by(fault, each)), None)
        return _ended(fault, ending) if ending else fault

    return [fault if fault["ending"] or fault["key"] in but_for else updated(fault) for fault in faults]


def with_moments_of(faults: list[Fault], saved: list[Fault]) -> list[Fault]:
    """A saved past also tells when its own history came to know a fault, by a counter that the list may lack."""
    known = {(each["key"], each["validation"], each["last_found_at"]): each["last_found"] for each in saved}
    return [
        {
            **fault,
            "last_found": known.get((fault["key"], fault["validation"], fault["last_found_at"]), {})
            | fault["last_found"],
        }
        for fault in faults
    ]


def faults_after(observation: Observation, faults: list[Fault] | None = None) -> list[Fault]:
    """The host's faults once the observation is taken into account. By default they are those of its saved past."""
    if faults is None:
        faults = observation.host.past["faults"] if observation.host.past else []
    if observation.wrong_machine_answered:
        return faults
    return mark_cleared(with_new_faults(faults, faults_shown_by(observation), observation), observation)


def _gpu_was_removed(finding: Finding, observation: Observation) -> bool:
    if finding["check"] == GONE.name and observation.seen_machine:
        return (observation.seen_machine["gpu_count"] or 0) < int(str(finding["limit"]))
    return bool(finding["gpu"]) and is_off_the_bus(finding["subject"], observation)


def new_ending(observation: Observation, fault: Fault, outcome: FaultOutcome) -> Ending:
    occupant = occupant_of(observation, fault["finding"]["subject"])
    return {**occupant, "began": observation.began, "outcome": outcome, "thresholds": []}


def ending_of(fault: Fault, observation: Observation) -> Ending:
    """For a fault that the observation clears."""
    ending, finding = new_ending(observation, fault, "passed"), fault["finding"]
    if is_a_warning(fault):
        return ending
    subject, then = finding["subject"], fault["first"]["identity"]
    holds_another = bool(then and ending["identity"] not in (None, then))
    is_still_here = bool(observation.seen_machine and then in identities_in(observation.seen_machine))
    if holds_another and is_still_here:  # Ports are numbered anew when a card comes or goes.
        ending |= {"identity": then, "serial": fault["first"]["serial"]}
    changed = changed_thresholds(fault, observation)
    if port_is_ignored(subject, observation):
        ending |= {"outcome": "relaxed", "thresholds": [IGNORE_PORTS.name]}
    elif (fault["found_by_comparison"] and "bars" not in finding and changed) or fails_under_old_thresholds(
        fault, observation
    ):
        ending |= {"outcome": "relaxed", "thresholds": changed}
    elif holds_another and not is_still_here:
        ending["outcome"] = "replaced"
    elif holds_another and subject["kind"] == "gpu":
        ending["outcome"] = "moved"
    elif _gpu_was_removed(finding, observation) and gpu_count_is_stated(observation.host):
        ending["outcome"] = "removed"
    elif any(same_check_and_subject(found, finding) and found["status"] == "warn" for found in observation.findings):
        ending["outcome"] = "warns"
    return ending
