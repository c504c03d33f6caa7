"""A meeting of two or more nodes, and the trials that it consists of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypedDict

from .entrant import Entrant, common_rails


class Meeting(TypedDict):
    id: str
    round: int
    hosts: list[str]  # The first listens first.
    far: bool
    label: str | None  # a group's; None for a pair


class Bout(NamedTuple):
    """One team across a meeting's nodes."""

    trial: str
    rail: int | None  # None for all together
    rails: list[int]  # Empty if it runs over sockets.
    listener: int  # its place among the meeting's hosts


def bouts_of(meeting: Meeting, entrants: Mapping[str, Entrant]) -> list[Bout]:
    members = [entrants[name] for name in meeting["hosts"]]
    common = common_rails(members)
    together = [number for number in members[0].main_rails if number in common]
    # EFA's plugin cannot be held to one card.
    alone = [] if meeting["label"] else [number for number in common if members[0].rails[number]["fabric"] != "EFA"]
    # Each node of a pair listens once, so that a closed port shows on either.
    last = Bout(f"{meeting['id']}/all", None, together, listener=1 if alone else 0)
    return [*(Bout(f"{meeting['id']}/{number}", number, [number], 0) for number in alone), last]
