"""A port's counters. One that the card lacks, or cannot tell, is left out.

What ports counted while a load ran.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from ..deadline import read_all_with_deadline
from ..files import read_integer
from .ports import RdmaPort, bond_members

# InfiniBand's own counters, with their widths in bits. They stop at their highest value.
_BITS = {
    "symbol_error": 16,
    "port_rcv_errors": 16,
    "link_error_recovery": 8,
    "link_downed": 8,
    "local_link_integrity_errors": 4,
    "excessive_buffer_overrun_errors": 4,
}
_OF_THE_TRANSPORT = ("packet_seq_err", "local_ack_timeout_err")
_OF_EFA = ("rx_drops", "retrans_timeout_events", "unresponsive_remote_events")
_OF_A_NETDEV = ("carrier_down_count", "statistics/rx_crc_errors")
_BYTES_IN_A_WORD = 4


def _hardware_counter(port: RdmaPort, name: str) -> int | None:
    return read_integer(port.path / "hw_counters" / name)


def _of_the_cables(port: RdmaPort, file: str) -> int | None:
    """A bond stays up while one member does, so its members are asked."""
    counts = [read_integer(netdev / file) for netdev in bond_members(port) or filter(None, [port.netdev])]
    return sum(filter(None, counts)) if counts and None not in counts else None


def read_counters(port: RdmaPort) -> dict[str, int]:
    """The error counters, by their names in sysfs."""
    counts = {name: _hardware_counter(port, name) for name in (_OF_EFA if port.fabric == "EFA" else _OF_THE_TRANSPORT)}
    if port.fabric == "InfiniBand":
        counts |= {name: read_integer(port.path / "counters" / name) for name in _BITS}
    elif port.fabric == "RoCE":
        counts |= {Path(file).name: _of_the_cables(port, file) for file in _OF_A_NETDEV}
    return {name: count for name, count in counts.items() if count is not None}


def sent_and_received_bytes(port: RdmaPort) -> tuple[int | None, int | None]:
    if port.fabric == "EFA":
        return _hardware_counter(port, "tx_bytes"), _hardware_counter(port, "rx_bytes")
    sent, received = (read_integer(port.path / "counters" / name) for name in ("port_xmit_data", "port_rcv_data"))
    return sent and sent * _BYTES_IN_A_WORD, received and received * _BYTES_IN_A_WORD


def counter_growth(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """Only those that grew. One that fell was reset in between, and says nothing."""
    return {name: count - before[name] for name, count in after.items() if count > before.get(name, count)}


def saturated(counters: Mapping[str, int]) -> list[str]:
    """Those that can count no further, so that their growth cannot be seen."""
    return [name for name, bits in _BITS.items() if counters.get(name) == (1 << bits) - 1]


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
