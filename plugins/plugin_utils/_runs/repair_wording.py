"""The words for a repair that the report, the notices and a host's timeline share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from ...module_utils._core.repair import Remedy
from ...module_utils._core.subject import subject_label
from ...module_utils._core.units import format_duration
from .repairs import Attempt, Need, Repair, RepairFault, cure_of, seconds_out_of_service, taken_attempts

# "cured" means that the faults are gone, but the node is not yet back in service.
RepairState = Literal["needs_person", "under_repair", "cured", "back"]
# How a step ended. Once a retest has told whether a step helped, that replaces "done".
AttemptResult = Literal["cured", "not_cured", "begun", "done", "failed", "not_possible", "no_answer", "not_taken"]

_MAX_NAMED_FAULTS = 8

REMEDY_WORDS: dict[Remedy, str] = {
    "restart_services": "a restart of the GPU services",
    "reset": "a GPU reset",
    "reboot": "a reboot",
    "power_cycle": "a power cycle",
    "service": "hardware service",
    "configure": "a change of settings",
}
NEED_WORDS: dict[Need, str] = {
    "service": REMEDY_WORDS["service"],
    "configure": REMEDY_WORDS["configure"],
    "step_by_hand": "a repair step by hand",
    "retest": "a retest by hand",
}
RESULT_WORDS: dict[AttemptResult, str] = {
    "cured": "the retest passed",
    "not_cured": "the fault remained",
    "begun": "begun, and its end is not known",
    "done": "done, with no result of a retest",
    "failed": "the step failed",
    "not_possible": "not possible on this node",
    "no_answer": "the node did not come back",
    "not_taken": "not taken",
}


def state_of_repair(repair: Repair) -> RepairState:
    if repair["back_at"]:
        return "back"
    if repair["needs"]:
        return "needs_person"
    return "cured" if cure_of(repair) else "under_repair"


def result_of(attempt: Attempt) -> AttemptResult:
    if attempt["cured"]:
        return "cured"
    if attempt["cured"] is False and attempt["outcome"] in ("begun", "done"):
        return "not_cured"
    return attempt["outcome"]


def attempt_text(attempt: Attempt) -> str:
    return f"{REMEDY_WORDS[attempt['step']]}: {RESULT_WORDS[result_of(attempt)]}"


def steps_text(attempts: Iterable[Attempt]) -> str:
    """Name each step once, as in "a GPU reset and a reboot". The text is empty if there is no step."""
    words = list(dict.fromkeys(REMEDY_WORDS[attempt["step"]] for attempt in attempts))
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def faults_text(faults: Iterable[RepairFault]) -> str:
    """Return the first checks with their parts, such as "xid.fatal on 0000:3b:00.0, gpu.count"."""
    labelled = ((fault["check"], subject_label(fault["subject"])) for fault in faults)
    names = list(dict.fromkeys(f"{check} on {label}" if label else check for check, label in labelled))
    text = ", ".join(names[:_MAX_NAMED_FAULTS])
    return f"{text} and {len(names) - _MAX_NAMED_FAULTS} more" if len(names) > _MAX_NAMED_FAULTS else text


def need_text(need: Need, why: str) -> str:
    return f"it needs {'service' if need == 'service' else 'a person'}. {why}"


def outcome_text(repair: Repair) -> str:
    """Say how the repair stands or how it ended, as in "cured by a reboot"."""
    if cure := cure_of(repair):
        return f"cured by {REMEDY_WORDS[cure]}" + ("" if repair["back_at"] else ", not yet back in service")
    if repair["back_at"]:
        outcome = f"had needed {NEED_WORDS[repair['needs']]}" if repair["needs"] else "not cured by a repair step"
    else:
        outcome = f"needs {NEED_WORDS[repair['needs']]}" if repair["needs"] else "under repair"
    tried = steps_text(taken_attempts(repair))
    return f"{outcome}, after {tried}" if tried else outcome


def summary_text(repair: Repair) -> str:
    """Return `outcome_text`, and the time from the fault to the node's return if it has returned."""
    if (seconds := seconds_out_of_service(repair)) is None:
        return outcome_text(repair)
    return f"{outcome_text(repair)}; back in service {format_duration(seconds)} after the fault"


def ladder_text(ladder: Sequence[Remedy]) -> str | None:
    # A run of a later release may name a step that this release does not know.
    words = [REMEDY_WORDS.get(remedy, remedy) for remedy in ladder]
    if len(words) > 1:
        return f"To try, in this order: {', '.join(words)}."
    return f"It needs {words[0]}." if words else None
