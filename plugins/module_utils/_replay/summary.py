"""Reduces a replay's hashes to a few hundred characters, from which two GPUs' first difference can still be named.

The hashes form a table, with a row for each step and a column for each operation. A record keeps a digest of each row
and of each column. A long replay's steps are taken in blocks, so that the record does not grow.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence

_MAX_BLOCKS = 64
_STEP_DIGITS, _OPERATION_DIGITS = 8, 4  # The steps' digests find a difference. The operations' only place it.


def _block_size(steps: int) -> int:
    return -(-steps // _MAX_BLOCKS)


class Summary:
    def __init__(self, steps: int, operations: int = 0) -> None:
        self._block_size = _block_size(steps)
        self._blocks = [0] * -(-steps // self._block_size)
        self._operations = [0] * operations

    def add(self, step: int, hashes: Sequence[bytes]) -> None:
        """Add a step, counted from 1, with the hash of each of its operations."""
        block = (step - 1) // self._block_size
        self._blocks[block] = zlib.crc32(b"".join(hashes), self._blocks[block])
        self._operations = [zlib.crc32(new, so_far) for new, so_far in zip(hashes, self._operations)]

    @property
    def step_digests(self) -> str:
        return "".join(f"{digest:08x}" for digest in self._blocks)

    @property
    def operation_digests(self) -> str:
        return "".join(f"{digest & 0xFFFF:04x}" for digest in self._operations)


def _differing(one: str, other: str, digits: int) -> list[int]:
    return [at // digits for at in range(0, len(one), digits) if one[at : at + digits] != other[at : at + digits]]


def differing_steps(one: str, other: str, steps: int) -> list[range]:
    """Return the blocks of steps in which two `step_digests` differ."""
    size = _block_size(steps)
    blocks = _differing(one, other, _STEP_DIGITS)
    return [range(block * size + 1, min((block + 1) * size, steps) + 1) for block in blocks]


def first_differing_operation(one: str, other: str) -> int | None:
    """Return the index of the earliest operation that differs, in any step, between two `operation_digests`."""
    return next(iter(_differing(one, other, _OPERATION_DIGITS)), None)
