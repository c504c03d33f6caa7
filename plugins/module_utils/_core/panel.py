"""What a probe can show on the page beside its metrics. These are tuples, so that the page stores equal ones once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Union

from .finding import Status


class Fact(NamedTuple):
    label: str
    text: Hashable  # None if unknown


class PathHop(NamedTuple):
    upstream: str | None
    downstream: str
    gen: int | None
    width: int | None
    capable_gen: int | None
    capable_width: int | None
    errors: int
    status: Status


class PathPanel(NamedTuple):
    hidden: bool | None
    replays: int | None
    hops: tuple[PathHop, ...]  # from the root port down


class ChartPanel(NamedTuple):
    power_limit_w: float | None
    seconds: float | None
    power_w: list[float | None]
    temperature_c: list[float | None]


class MemoryPanel(NamedTuple):
    covered: bool
    tested_bytes: int
    total_bytes: int | None
    bit_errors: int | None
    word_errors: int | None
    iterations: int | None
    tests: int
    failed_tests: int
    bad_bits: tuple[int, ...]
    first_errors: tuple[tuple[str, str, str, str], ...]  # test, offset, expected, read


Panel = Union[Fact, PathPanel, ChartPanel, MemoryPanel]
