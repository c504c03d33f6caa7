"""What rules and plans need to know of a team, apart from the code that runs one."""

from __future__ import annotations

from typing import Literal, TypedDict

from .venue import Venue


class Trouble(TypedDict):
    """Why a team did not finish."""

    kind: Literal["hung", "error"]
    message: str


class Abroad(TypedDict):
    """This node's place in a team that spans nodes."""

    first_rank: int
    ranks: int
    seed: int
    venue: Venue
