"""What has happened to a part before: its failures, and what it has replaced."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._core.subject import Subject
from ..._runs.past import Past
from .wording import Field

_MOST_FAILURES = 20


def past_fields(past: Past | None, subject: Subject, identity: str | None) -> Iterator[Field]:
    """A failure that follows its part is told wherever that was. Any other is told of the slot."""
    if not past:
        return
    told = set()
    for each in past["episodes"]:
        if each["part"] == identity if each["follows"] else each["subject"] == subject:
            place = " ".join(filter(None, (each["host"], each["subject"]["id"])))
            other = ", with another part in the slot" if identity and each["part"] not in (None, identity) else ""
            end = f"until {each['until'][:10]}" if each["until"] else "not cleared before this run"
            told.add(f"{each['since'][:10]} {each['check']} in {place}{other}; {end}")
    yield from (("Failed before", text) for text in sorted(told)[-_MOST_FAILURES:])
    for swap in past["swaps"]:
        if swap["subject"] == subject:
            origin = f"; this part came from {swap['came_from']}" if swap["came_from"] else ""
            yield "Replaces", f"{swap['before_serial'] or swap['before']}{origin}"
