"""Writes a ticket's blocks on repairs: what was tried on the node, and the earlier repairs of the same fault."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._core.finding import makes_unfit
from ..._runs.repair_wording import attempt_text, faults_text, summary_text
from ..._runs.repairs import Repair, is_same_fault, taken_attempts
from ..._runs.run import Verdict
from ..._state.repairs import open_repair
from ..repairs import is_repair_of
from ..text import sentence
from .fields import Field, field_lines
from .redaction import without_output

_LONGEST_TEXT = 500


def _repair_fields(repair: Repair) -> Iterator[Field]:
    yield "Fault", sentence(faults_text(repair["faults"]), _LONGEST_TEXT)
    yield "First found", repair["found_at"]
    attempts = taken_attempts(repair)
    for attempt in attempts:
        yield "Tried", sentence(f"{attempt['at']} {attempt_text(attempt)}. {attempt['detail']}", _LONGEST_TEXT)
    yield "Why", sentence(without_output(repair["why"]), _LONGEST_TEXT)
    if evidence := repair["evidence"]:
        yield "Evidence", evidence + (" (collected before the first step)" if attempts else "")


def _share_a_fault(one: Repair, other: Repair) -> bool:
    return any(is_same_fault(first, second) for first in one["faults"] for second in other["faults"])


def repair_blocks(repairs: list[Repair], verdict: Verdict) -> Iterator[list[str]]:
    """Yield a block for the open repair, and then for each earlier repair of a present fault, the latest first."""
    current = open_repair(repairs)
    failing = list(filter(makes_unfit, verdict["findings"]))
    for repair in reversed(repairs):
        if repair is current:
            title = "Repair"
        elif any(is_repair_of(repair, each, verdict) for each in failing) or (
            current and _share_a_fault(repair, current)
        ):
            title = "Earlier repair of the same fault"
        else:
            continue
        yield [f"{title}: {summary_text(repair)}", *field_lines(_repair_fields(repair))]
