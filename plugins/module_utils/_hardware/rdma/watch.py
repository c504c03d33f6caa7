"""What ports counted while a load ran."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ..deadline import read_all_with_deadline
from .counters import counter_growth, read_counters, sent_and_received_bytes
from .ports import RdmaPort


class PortLoad(TypedDict):
    sent_bytes: int | None
    new_errors: dict[str, int]  # only the counters that grew
    watched_s: float


class _Counted(NamedTuple):
    sent_bytes: int | None
    errors: dict[str, int]


def _count(port: RdmaPort) -> _Counted:
    return _Counted(sent_and_received_bytes(port)[0], read_counters(port))


class PortWatch:
    """Create it before the load."""

    def __init__(self, ports: Sequence[RdmaPort]) -> None:
        self._ports, self._started = ports, time.monotonic()
        self._before = self._read()

    def _read(self) -> list[_Counted]:
        return [counted or _Counted(None, {}) for counted in read_all_with_deadline(_count, self._ports)]

    def result(self) -> dict[str, PortLoad]:
        """By the port's id."""
        watched_s = round(time.monotonic() - self._started, 1)
        found: dict[str, PortLoad] = {}
        for port, before, after in zip(self._ports, self._before, self._read()):
            sent = (
                None if before.sent_bytes is None or after.sent_bytes is None else after.sent_bytes - before.sent_bytes
            )
            found[port.id] = {
                "sent_bytes": sent,
                "new_errors": counter_growth(before.errors, after.errors),
                "watched_s": watched_s,
            }
        return found
