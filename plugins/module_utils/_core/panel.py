"""The panels that a probe can add to a node's details in the HTML report.

Panels are tuples so that the report can find equal panels, and store them only once.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Union

from .finding import Status


class Fact(NamedTuple):
    """One line of text with a label."""

    label: str
    text: Hashable  # None if unknown


class PathHop(NamedTuple):
    """One PCIe link between a root port and a GPU."""

    upstream: str | None
    downstream: str
    gen: int | None
    width: int | None
    capable_gen: int | None
    capable_width: int | None
    errors: int
    status: Status


class PathPanel(NamedTuple):
    """A diagram of a GPU's PCIe path."""

    hidden: bool | None
    replays: int | None
    hops: tuple[PathHop, ...]  # from the root port down


class ChartPanel(NamedTuple):
    """A chart of a GPU's power and temperature during a load."""

    power_limit_w: float | None
    seconds: float | None
    power_w: list[float | None]
    temperature_c: list[float | None]


class MemoryPanel(NamedTuple):
    """A summary of one GPU's memory test."""

    covered: bool
    tested_bytes: int
    total_bytes: int | None
    bit_errors: int | None
    word_errors: int | None
    iterations: int | None
    tests: int
    failed_tests: int
    bad_bits: tuple[int, ...]
    # for each error: the test, the offset, the value expected and the value read
    first_errors: tuple[tuple[str, str, str, str], ...]


Panel = Union[Fact, PathPanel, ChartPanel, MemoryPanel]
