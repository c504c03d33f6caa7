"""Keeps a list of faults up to date: adds new faults, joins repeats of an open fault, and ends cleared faults.

An ended fault stays in the list. Its `ending` says whether the part passed, was replaced, or only met a looser
threshold. Each function returns a new list, and changes no fault in place.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ...module_utils._core.event_order import is_after
from ...module_utils._core.finding import Finding
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GONE
from ...module_utils._rules.ports import IGNORE_PORTS
from ...module_utils._runner.journal import JournalExcerpt
from .._runs.past import Ending, Fault, FaultOutcome, part_or_slot, topic_of
from .clearing import clears
from .faults import (
    covers,
    instances_to_load,
    is_a_sign_of_wear,
    is_a_warning,
    is_off_the_bus,
    open_faults,
    port_is_ignored,
)
from .machines import gpu_count_is_stated, identities_in
from .observation import Observation
from .opening import faults_shown_by, slot_contents
from .relaxing import changed_thresholds, fails_under_old_thresholds, same_check_and_subject


def faults_after(observation: Observation) -> list[Fault]:
    """Return the host's earlier faults (from `Host.past`), updated with what the observation opens and clears."""
    faults = observation.host.past_faults
    if observation.wrong_machine_answered:
        return faults
    return mark_cleared(with_new_faults(faults, faults_shown_by(observation), observation), observation)


# Adding faults.


def with_new_faults(faults: list[Fault], new_faults: Iterable[Fault], observation: Observation) -> list[Fault]:
    """Add the new faults to the list. A new fault that repeats an open fault is joined with it."""
    for new in new_faults:
        faults = _with_new_fault(faults, new, observation)
    return faults


def _with_new_fault(faults: list[Fault], new: Fault, observation: Observation) -> list[Fault]:
    open_here = open_faults(faults, new["host"], new["machine"] or observation.machine)
    for known in open_here:
        # Two faults are joined only if the retest for one of them would clear both. Otherwise both must stay.
        if _signature(known) == _signature(new) and (
            _is_as_hard_to_clear(known, new) or _is_as_hard_to_clear(new, known)
        ):
            new_is_later = observation.began_after(known["last_found"], known["last_found_at"])
            joined = _joined(known, new, new_is_later)
            return [joined if fault is known else fault for fault in faults]
    for known in open_here:
        if part_or_slot(known) == part_or_slot(new) and is_a_sign_of_wear(known):
            new = {**new, "episode": known["episode"]}
    return [*faults, new]


def _signature(fault: Fault) -> tuple[object, ...]:
    """Return a value that is equal for two faults if they are the same defect, found twice."""
    topic = topic_of(fault["finding"])
    # An unconfirmed fault is a guess that a load killed the node. Guesses from different validations are not joined, as
    # the node's journal may later disprove one and not the other.
    validation = fault["validation"] if fault["unconfirmed"] else None
    what = topic.check, topic.status, topic.metrics, topic.trait
    return part_or_slot(fault), fault["part"], fault["probe"], fault["persistence"], validation, what


def _is_as_hard_to_clear(fault: Fault, other: Fault) -> bool:
    """Return whether every retest that clears `fault` would also clear `other`."""
    if is_a_warning(fault):
        return True
    probe = PROBES.get(fault["probe"] or "")
    if probe and not probe.loads and fault["parameters"]:
        has_as_hard_options = probe.retest.applies_check(
            fault["parameters"], other["parameters"], other["finding"]["check"]
        )
    else:
        has_as_hard_options = covers(fault["probe"], fault["parameters"], other["parameters"])
    return (
        has_as_hard_options
        and set(fault["gpus_under_load"]) >= set(other["gpus_under_load"])
        and _needs_as_much_of_the_gpu(fault, other)
        and _values_to_regain(fault) >= _values_to_regain(other)
        and fault["peers"] * 2 >= other["peers"]
        and (fault["log_read"] or not other["log_read"])
        and (other["shared"] or not fault["shared"])
        and (other["check_skipped"] or not fault["check_skipped"])
    )


def _needs_as_much_of_the_gpu(fault: Fault, other: Fault) -> bool:
    own, others = instances_to_load(fault), instances_to_load(other)
    if others is None or own == []:
        return True
    return bool(own and others and set(own) >= set(others))


def _values_to_regain(fault: Fault) -> set[tuple[str | None, str]]:
    """Return which metrics of which parts were too poor. The limits are left out, as they change from run to run."""
    return {(missed["subject"]["id"], missed["metric"]) for missed in fault["finding"].get("bars", ())}


def _joined(known: Fault, new: Fault, new_is_later: bool) -> Fault:
    """Return one fault for a defect that two tests found.

    A retest must match the harder of the two tests, or the later one if they are equally hard.
    """
    new_takes_over = _is_as_hard_to_clear(new, known) and (new_is_later or not _is_as_hard_to_clear(known, new))
    harder = new if new_takes_over else known
    joined: Fault = {**harder, "key": known["key"], "first": known["first"], "episode": known["episode"]}
    if is_a_warning(known):
        # Clearing a warning takes a comparison with enough other nodes. Keep the larger count, so that finding the
        # warning again in a small run does not lower that demand.
        joined["peers"] = max(known["peers"], new["peers"])
    if new_is_later:
        return {**joined, "last_found": new["last_found"], "last_found_at": new["last_found_at"]}
    # A retest must begin after both findings. So keep the higher reading of each counter that both of them have.
    after_both = {
        counter: max(reading, new["last_found"][counter])
        for counter, reading in known["last_found"].items()
        if counter in new["last_found"]
    }
    return {**joined, "last_found": after_both, "last_found_at": max(known["last_found_at"], new["last_found_at"])}


# Ending faults.


def mark_cleared(faults: list[Fault], observation: Observation) -> list[Fault]:
    """Give an ending to each open fault that the observation clears."""
    updated = []
    for fault in faults:
        if not fault["ending"] and clears(observation, fault):
            fault = _ended(fault, _ending_of_cleared(fault, observation))
        updated.append(fault)
    return updated


def mark_withdrawn(faults: list[Fault], observation: Observation) -> list[Fault]:
    """End the faults that were only a guess that a load killed the node, once the node's journal tells what happened.

    When the controller loses a node, it blames every load that has no record. The journal says which load was running.
    """
    updated = []
    for fault in faults:
        is_open_guess = fault["unconfirmed"] and not fault["ending"]
        if is_open_guess and any(_journal_explains(fault, excerpt) for excerpt in observation.host.journal):
            fault = _ended(fault, new_ending(observation, fault, "withdrawn"))
        updated.append(fault)
    return updated


def _journal_explains(fault: Fault, excerpt: JournalExcerpt) -> bool:
    """Return whether the journal shows that the fault's load finished, or names the load that really was running."""
    if fault["probe"] in excerpt["finished"].get(fault["validation"], ()):
        return True
    return any(entry["load"] and entry["validation"] == fault["validation"] for entry in excerpt["entries"])


def _ended(fault: Fault, ending: Ending) -> Fault:
    """Return the fault as ended. Large fields that only a retest needs are emptied, to keep saved runs small."""
    return {**fault, "ending": ending, "machine": None, "record": None, "thresholds": {}, "model_thresholds": {}}


def new_ending(observation: Observation, fault: Fault, outcome: FaultOutcome) -> Ending:
    """Return the note of how a fault ended: in which validation, and with which part in the fault's slot."""
    contents = slot_contents(observation, fault["finding"]["subject"])
    return {**contents, "began": observation.began, "outcome": outcome, "thresholds": []}


def _ending_of_cleared(fault: Fault, observation: Observation) -> Ending:
    """Work out why a cleared fault went away, such as a replaced part or a looser threshold. See `FaultOutcome`."""
    ending = new_ending(observation, fault, "passed")
    if is_a_warning(fault):
        return ending
    finding, faulty_part = fault["finding"], fault["first"]["identity"]
    slot_has_another_part = bool(faulty_part and ending["identity"] not in (None, faulty_part))
    part_is_still_in_node = bool(observation.seen_machine and faulty_part in identities_in(observation.seen_machine))
    if slot_has_another_part and part_is_still_in_node:  # Ports are renumbered when a card is added or removed.
        ending |= {"identity": faulty_part, "serial": fault["first"]["serial"]}
    changed = changed_thresholds(fault, observation)
    # A comparison with like nodes cannot be redone with the old thresholds, so assume that any change loosened them.
    twin_rule_was_relaxed = fault["found_by_comparison"] and "bars" not in finding and changed
    if port_is_ignored(finding["subject"], observation):
        ending |= {"outcome": "relaxed", "thresholds": [IGNORE_PORTS.name]}
    elif twin_rule_was_relaxed or fails_under_old_thresholds(fault, observation):
        ending |= {"outcome": "relaxed", "thresholds": changed}
    elif slot_has_another_part and not part_is_still_in_node:
        ending["outcome"] = "replaced"
    elif slot_has_another_part and finding["subject"]["kind"] == "gpu":
        ending["outcome"] = "moved"
    elif _gpu_was_removed(finding, observation) and gpu_count_is_stated(observation.host):
        ending["outcome"] = "removed"
    elif any(same_check_and_subject(new, finding) and new["status"] == "warn" for new in observation.findings):
        ending["outcome"] = "warns"
    return ending


def _gpu_was_removed(finding: Finding, observation: Observation) -> bool:
    if finding["check"] == GONE.name and observation.seen_machine:
        return (observation.seen_machine["gpu_count"] or 0) < int(str(finding["limit"]))
    return bool(finding["gpu"]) and is_off_the_bus(finding["subject"], observation)


# Each run saves a copy of a host's earlier faults in `Host.past`. These functions take in such copies.


def have_one_origin(fault: Fault, other: Fault) -> bool:
    """Return whether two faults are copies of one finding. Two saved runs may each hold a copy."""
    if part_or_slot(fault) != part_or_slot(other):
        return False
    if any(fault["finding"][key] != other["finding"][key] for key in ("check", "status")):
        return False
    if fault["first"]["run"] and other["first"]["run"]:
        return fault["first"]["run"] == other["first"]["run"]
    return fault["first"]["at"] == other["first"]["at"]


def with_saved_endings(faults: list[Fault], ended: Collection[Fault], still_open: Collection[str]) -> list[Fault]:
    """End the open faults that a run's `Host.past` shows as cleared, perhaps by a run that this state never read.

    `ended` are the ended faults in that `Host.past`, and `still_open` are the keys of its open faults.
    """
    updated = []
    for fault in faults:
        if not fault["ending"] and fault["key"] not in still_open:
            ending = next((saved["ending"] for saved in ended if _same_test_cleared_both(fault, saved)), None)
            if ending:
                fault = _ended(fault, ending)
        updated.append(fault)
    return updated


def _same_test_cleared_both(fault: Fault, ended: Fault) -> bool:
    """Return whether the test that cleared `ended` must have cleared the open `fault` too."""
    ending = ended["ending"]
    if not ending or fault["unconfirmed"] != ended["unconfirmed"]:
        return False
    began_after = is_after(ending["began"], fault["last_found"])
    if not have_one_origin(fault, ended):
        return bool(began_after) and _signature(fault) == _signature(ended) and _is_as_hard_to_clear(ended, fault)
    # Each probe must clear its own fault. The exception is an ended fault from an old format, which has no validation
    # id. Those formats kept one fault for all the probes that had the same finding.
    if ended["probe"] != fault["probe"] and ended["persistence"] == "sticky" and ended["validation"]:
        return False
    if began_after is None:
        began_after = ending["at"] >= fault["last_found_at"]
    return began_after or ending["outcome"] == "withdrawn"


def with_saved_moments(faults: list[Fault], saved: list[Fault]) -> list[Fault]:
    """Add to each fault's `last_found` the counter readings that only its copy in `saved` has.

    With more counters, it can more often be told whether a test began after the fault was found.
    """

    def occurrence(fault: Fault) -> tuple[str, str, str]:
        return fault["key"], fault["validation"], fault["last_found_at"]

    moments = {occurrence(fault): fault["last_found"] for fault in saved}
    return [{**fault, "last_found": moments.get(occurrence(fault), {}) | fault["last_found"]} for fault in faults]
