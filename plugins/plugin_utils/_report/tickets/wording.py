"""How a ticket words a fact and a finding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ....module_utils._core.finding import Finding
from ....module_utils._rules.controller_checks import STANDING, SWAPPED
from ..causes import waiver_note
from ..text import sentence
from .withheld import without_output

Field = tuple[str, object]  # a label, and a value that is None where it is not known

_LONGEST_MESSAGE = 2000
_NOT_MEASURED = (STANDING.name, SWAPPED.name)  # Their `measured` is a check or a serial, which the message names.


def field_lines(fields: Iterable[Field]) -> list[str]:
    return [f"{label + ':':<14} {value}" for label, value in fields if value is not None and value != ""]


def joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _value(value: object) -> str:
    if isinstance(value, list):
        return " or ".join(map(_value, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for found in findings:
        status = found["status"].upper() + (" (waived)" if "waived" in found else "")
        yield f"- {status} {found['check']}: {sentence(without_output(found['message']), _LONGEST_MESSAGE)}"
        extent = (("measured", found["measured"]), ("limit", found["limit"]))
        known = [f"{word} {_value(value)}" for word, value in extent if value is not None]
        if known and found["check"] not in _NOT_MEASURED:
            yield f"  {sentence(', '.join(known), _LONGEST_MESSAGE)}"
        if note := waiver_note(found):
            yield f"  {note}"
