"""Puts a node's repairs into words for scripts/repairs.js, which draws them."""

from __future__ import annotations

from ....module_utils._core.units import format_duration, unix_time
from ....module_utils._core.untyped import Json
from ..._runs.repair_wording import (
    REMEDY_WORDS,
    RESULT_WORDS,
    RepairState,
    faults_text,
    result_of,
    state_of_repair,
    summary_text,
)
from ..._runs.repairs import Attempt, Repair
from ..text import minute, sentence

_LONGEST_TEXT = 2000
# For each state of a repair: the status whose colour and sign its badge takes, and the badge's word.
REPAIR_BADGES: dict[RepairState, tuple[str, str]] = {
    "needs_person": ("fail", "Needs a person"),
    "under_repair": ("warn", "Under repair"),
    "cured": ("warn", "Cured"),
    "back": ("pass", "Back"),
}


def _step_cells(attempt: Attempt) -> list[str]:
    took = ""
    if attempt["ended_at"]:
        took = format_duration(max(unix_time(attempt["ended_at"]) - unix_time(attempt["at"]), 0))
    step, result = REMEDY_WORDS[attempt["step"]], RESULT_WORDS[result_of(attempt)]
    return [minute(attempt["at"]), step, took, result, sentence(attempt["detail"], _LONGEST_TEXT)]


def repair_details(repair: Repair) -> Json:
    facts = {
        "Fault": faults_text(repair["faults"]),
        "Found (UTC)": minute(repair["found_at"]),
        "Back (UTC)": minute(repair["back_at"] or ""),
        "Why": repair["why"],
        "Evidence": repair["evidence"],
    }
    return {
        "badge": REPAIR_BADGES[state_of_repair(repair)],
        "summary": summary_text(repair),
        "facts": [(label, sentence(text, _LONGEST_TEXT)) for label, text in facts.items() if text],
        "steps": list(map(_step_cells, repair["attempts"])),
    }
