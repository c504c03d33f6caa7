"""The four collectives: what each rank gives and gets, and bus bandwidth as nccl-tests defines it.

What rules and plans need to know of a team, apart from the code that runs one.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypedDict, get_args

from .rendezvous import Rendezvous

Collective = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)
# The first gives the rate. A sum can round a low bit's flip away, but data that is only moved shows every bit.
OVER_A_PORT: tuple[Collective, ...] = ("all_reduce", "all_gather")
ELEMENT_BYTES = 4
_ALIGNMENT = 4  # elements. NCCL is slower on parts that do not start at a multiple of 16 bytes.


def in_words(collective: str) -> str:
    return collective.replace("_", "-")


class CollectiveShape(NamedTuple):
    """One collective on an array that has `part` elements for each rank."""

    collective: Collective
    ranks: int
    part: int

    @classmethod
    def of_size(cls, collective: Collective, ranks: int, size_bytes: int) -> CollectiveShape:
        """The largest that fits, or else the smallest that there is."""
        return cls(collective, ranks, max(size_bytes // (ELEMENT_BYTES * ranks * _ALIGNMENT), 1) * _ALIGNMENT)

    @property
    def whole(self) -> int:
        return self.part * self.ranks

    @property
    def size_bytes(self) -> int:
        return self.whole * ELEMENT_BYTES

    @property
    def sums(self) -> bool:
        return self.collective in ("all_reduce", "reduce_scatter")

    @property
    def given(self) -> int:
        return self.part if self.collective == "all_gather" else self.whole

    @property
    def received(self) -> int:
        return self.part if self.collective == "reduce_scatter" else self.whole

    def first(self, rank: int) -> int:
        """Where in the ranks' arrays this rank's result begins."""
        return rank * self.part if self.collective in ("reduce_scatter", "all_to_all") else 0

    @property
    def bus_bytes(self) -> int:
        """What each rank has to send."""
        return (2 if self.collective == "all_reduce" else 1) * (self.ranks - 1) * self.part * ELEMENT_BYTES


class Trouble(TypedDict):
    """Why a team did not finish."""

    kind: Literal["hung", "error"]
    message: str


class MultiNodeRanks(TypedDict):
    """This node's place in a team that spans nodes."""

    first_rank: int
    ranks: int
    seed: int
    venue: Rendezvous
