"""Formats the lines of a ticket: labelled fields, findings, and a part's earlier failures and replacements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ....module_utils._core.finding import Finding
from ....module_utils._core.subject import Subject
from ..._runs.past import Past
from ..._state.faults import is_a_sign_of_wear
from ..causes import waiver_note
from ..measured import labelled_values
from ..repairs import ladder_note
from ..text import sentence
from .redaction import without_output

Field = tuple[str, object]  # a label, and a value that is None where it is not known

_LONGEST_MESSAGE = 2000
_MOST_FAILURES = 20


def field_lines(fields: Iterable[Field]) -> list[str]:
    return [f"{label + ':':<14} {value}" for label, value in fields if value is not None and value != ""]


def joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _value_text(value: object) -> str:
    if isinstance(value, list):
        return " or ".join(map(_value_text, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for found in findings:
        status = found["status"].upper() + (" (waived)" if "waived" in found else "")
        yield f"- {status} {found['check']}: {sentence(without_output(found['message']), _LONGEST_MESSAGE)}"
        if known := [f"{label} {_value_text(value)}" for label, value in labelled_values(found).items()]:
            yield f"  {sentence(', '.join(known), _LONGEST_MESSAGE)}"
        if "job" in found:
            yield f"  Found in the diagnosis of {sentence(found['job'], _LONGEST_MESSAGE)}."
        yield from (f"  {note}" for note in (waiver_note(found), ladder_note(found)) if note)


def past_fields(past: Past | None, subject: Subject, identity: str | None) -> Iterator[Field]:
    """List the earlier failures and replacements of one slot. `identity` is the UUID or GUID of the part now in it.

    This includes failures that the part had in other slots, and failures that other parts had in this slot.
    """
    if not past:
        return
    failures = set()
    for fault in past["faults"]:
        if not is_a_sign_of_wear(fault) or fault["machine_replaced"]:
            continue
        finding, ending = fault["finding"], fault["ending"]
        applies = fault["part"] == identity if fault["moves_with_part"] else finding["subject"] == subject
        if applies:
            slot = " ".join(filter(None, (fault["host"], finding["subject"]["id"])))
            other = ""
            if identity and fault["part"] not in (None, identity):
                other = f", with {fault['first']['serial'] or fault['part']} in the slot"
            end = f"until {ending['at'][:10]}" if ending else "not cleared before this run"
            failures.add(f"{fault['first']['at'][:10]} {finding['check']} in {slot}{other}; {end}")
    yield from (("Failed before", text) for text in sorted(failures)[-_MOST_FAILURES:])
    for swap in past["swaps"]:
        if swap["subject"] == subject:
            origin = f"; this part came from {swap['came_from']}" if swap["came_from"] else ""
            yield "Replaces", f"{swap['before_serial'] or swap['before']}{origin}"
