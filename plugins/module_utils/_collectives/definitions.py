"""The four collectives, the sizes of their arrays, and the ways in which one can fail to finish.

Rules and the controller use this file, so it imports no driver library.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypedDict, get_args

Collective = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)
# The collectives that test a network port. The all-reduce measures the rate. The all-gather checks every bit, since the
# all-reduce's floating-point sum could round a flipped low bit away.
PORT_COLLECTIVES: tuple[Collective, ...] = ("all_reduce", "all_gather")
ELEMENT_BYTES = 4
_ALIGNMENT_ELEMENTS = 4  # NCCL is slower if a rank's part does not start at a multiple of 16 bytes.


class Trouble(TypedDict):
    """Why a team of ranks did not finish its collectives."""

    kind: Literal["hung", "error"]
    message: str


def collective_label(collective: str) -> str:
    return collective.replace("_", "-")


class CollectiveShape(NamedTuple):
    """The sizes of one collective, whose array is divided into an equal part for each rank."""

    collective: Collective
    ranks: int
    part_elements: int

    @classmethod
    def of_size(cls, collective: Collective, ranks: int, size_bytes: int) -> CollectiveShape:
        """Return the largest shape that fits in `size_bytes`, or the smallest possible shape if none fits."""
        aligned_blocks = max(size_bytes // (ELEMENT_BYTES * ranks * _ALIGNMENT_ELEMENTS), 1)
        return cls(collective, ranks, aligned_blocks * _ALIGNMENT_ELEMENTS)

    @property
    def total_elements(self) -> int:
        return self.part_elements * self.ranks

    @property
    def size_bytes(self) -> int:
        return self.total_elements * ELEMENT_BYTES

    @property
    def is_a_sum(self) -> bool:
        return self.collective in ("all_reduce", "reduce_scatter")

    @property
    def input_elements(self) -> int:
        return self.part_elements if self.collective == "all_gather" else self.total_elements

    @property
    def output_elements(self) -> int:
        return self.part_elements if self.collective == "reduce_scatter" else self.total_elements

    def first_element(self, rank: int) -> int:
        """Return the index, in each rank's input, of the first element that contributes to this rank's output."""
        return rank * self.part_elements if self.collective in ("reduce_scatter", "all_to_all") else 0

    @property
    def bus_bytes(self) -> int:
        """The bytes that each rank has to send. Divided by the time, this is nccl-tests' bus bandwidth."""
        passes = 2 if self.collective == "all_reduce" else 1
        return passes * (self.ranks - 1) * self.part_elements * ELEMENT_BYTES
