"""Works out what an address in gpu_notify has not yet been told of a node's repairs.

Each step, each hand-over to a person and each return to service has a key. An address's state keeps the keys that it
has been told, so nothing is told twice, whichever run sends the notice.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._runs.repairs import Attempt, Repair, taken_attempts
from .._state.repairs import open_repair


class RepairNews(NamedTuple):
    steps: list[Attempt]
    handed_over: Repair | None  # the open repair, if it now needs a person
    ended: Repair | None  # the latest repair, if the node has come back from it


def _need_key(repair: Repair) -> str:
    # A repair can go on after a hand-over, as when another step is allowed. Its next hand-over is news again.
    return f"{repair['id']} needs {repair['needs']} after {len(taken_attempts(repair))}"


def _back_key(repair: Repair) -> str:
    return f"{repair['id']} back"


def news_keys(repairs: Iterable[Repair]) -> list[str]:
    keys = []
    for repair in repairs:
        keys += [attempt["id"] for attempt in taken_attempts(repair)]
        if repair["back_at"]:
            keys.append(_back_key(repair))
        elif repair["needs"]:
            keys.append(_need_key(repair))
    return keys


def repair_news(repairs: list[Repair], told: Collection[str]) -> RepairNews:
    steps = [attempt for repair in repairs for attempt in taken_attempts(repair) if attempt["id"] not in told]
    if current := open_repair(repairs):
        return RepairNews(steps, current if current["needs"] and _need_key(current) not in told else None, None)
    return RepairNews(steps, None, repairs[-1] if repairs and _back_key(repairs[-1]) not in told else None)
