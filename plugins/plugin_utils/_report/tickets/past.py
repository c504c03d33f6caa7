"""What has happened to a part before: its failures, and what it has replaced."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._core.subject import Subject
from ..._runs.past import Past
from ..._state.faults import is_a_sign_of_wear
from .wording import Field

_MOST_FAILURES = 20


def past_fields(past: Past | None, subject: Subject, identity: str | None) -> Iterator[Field]:
    """A failure that follows its part is told wherever that was. Any other is told of the slot."""
    if not past:
        return
    told = set()
    for fault in (each for each in past["faults"] if is_a_sign_of_wear(each) and not each["machine_replaced"]):
        finding, ending = fault["finding"], fault["ending"]
        if fault["part"] == identity if fault["moves_with_part"] else finding["subject"] == subject:
            place = " ".join(filter(None, (fault["host"], finding["subject"]["id"])))
            other = ", with another part in the slot" if identity and fault["part"] not in (None, identity) else ""
            end = f"until {ending['at'][:10]}" if ending else "not cleared before this run"
            told.add(f"{fault['first']['at'][:10]} {finding['check']} in {place}{other}; {end}")
    yield from (("Failed before", text) for text in sorted(told)[-_MOST_FAILURES:])
    for swap in past["swaps"]:
        if swap["subject"] == subject:
            origin = f"; this part came from {swap['came_from']}" if swap["came_from"] else ""
            yield "Replaces", f"{swap['before_serial'] or swap['before']}{origin}"
