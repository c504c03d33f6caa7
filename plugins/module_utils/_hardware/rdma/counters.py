"""Reads an RDMA port's error and traffic counters, and watches how they grow during a load."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from ..deadline import read_all_with_deadline
from ..files import read_integer
from .ports import RdmaPort, bond_members

# InfiniBand's own counters, with their widths in bits. They stop at their highest value.
_INFINIBAND_COUNTER_BITS = {
    "symbol_error": 16,
    "port_rcv_errors": 16,
    "link_error_recovery": 8,
    "link_downed": 8,
    "local_link_integrity_errors": 4,
    "excessive_buffer_overrun_errors": 4,
}
_TRANSPORT_COUNTERS = ("packet_seq_err", "local_ack_timeout_err")
_EFA_COUNTERS = ("rx_drops", "retrans_timeout_events", "unresponsive_remote_events")
_NETDEV_COUNTERS = ("carrier_down_count", "statistics/rx_crc_errors")
_BYTES_IN_A_WORD = 4  # InfiniBand's traffic counters count in units of four bytes.


def _hardware_counter(port: RdmaPort, name: str) -> int | None:
    return read_integer(port.path / "hw_counters" / name)


def _netdev_counter(port: RdmaPort, file: str) -> int | None:
    """Return a counter of the port's interface. A bond hides its members' errors, so sum their counters."""
    if not port.netdev:
        return None
    counts = [read_integer(netdev / file) for netdev in bond_members(port) or [port.netdev]]
    return None if None in counts else sum(filter(None, counts))


def read_counters(port: RdmaPort) -> dict[str, int]:
    """Return the port's error counters by their names in sysfs, without those that cannot be read."""
    counts = {
        name: _hardware_counter(port, name) for name in (_EFA_COUNTERS if port.fabric == "EFA" else _TRANSPORT_COUNTERS)
    }
    if port.fabric == "InfiniBand":
        counts |= {name: read_integer(port.path / "counters" / name) for name in _INFINIBAND_COUNTER_BITS}
    elif port.fabric == "RoCE":
        counts |= {Path(file).name: _netdev_counter(port, file) for file in _NETDEV_COUNTERS}
    return {name: count for name, count in counts.items() if count is not None}


def _words_to_bytes(words: int | None) -> int | None:
    return None if words is None else words * _BYTES_IN_A_WORD


def sent_and_received_bytes(port: RdmaPort) -> tuple[int | None, int | None]:
    if port.fabric == "EFA":
        return _hardware_counter(port, "tx_bytes"), _hardware_counter(port, "rx_bytes")
    sent, received = (read_integer(port.path / "counters" / name) for name in ("port_xmit_data", "port_rcv_data"))
    return _words_to_bytes(sent), _words_to_bytes(received)


def counter_growth(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """Return the growth of each counter that grew. A counter that fell was reset in between, and is left out."""
    return {name: count - before[name] for name, count in after.items() if count > before.get(name, count)}


def saturated(counters: Mapping[str, int]) -> list[str]:
    """Return the names of the counters that are at their highest value, and so cannot show new errors."""
    return [name for name, bits in _INFINIBAND_COUNTER_BITS.items() if counters.get(name) == (1 << bits) - 1]


class PortLoad(TypedDict):
    """What a port sent, and which errors it counted, during a load."""

    sent_bytes: int | None
    new_errors: dict[str, int]  # only the counters that grew
    watched_s: float


class _Snapshot(NamedTuple):
    sent_bytes: int | None
    errors: dict[str, int]


def _snapshot(port: RdmaPort) -> _Snapshot:
    return _Snapshot(sent_and_received_bytes(port)[0], read_counters(port))


class PortWatch:
    """Reads the ports' counters when it is created, so create it before the load."""

    def __init__(self, ports: Sequence[RdmaPort]) -> None:
        self._ports, self._started = ports, time.monotonic()
        self._before = self._read()

    def _read(self) -> list[_Snapshot]:
        return [snapshot or _Snapshot(None, {}) for snapshot in read_all_with_deadline(_snapshot, self._ports)]

    def result(self) -> dict[str, PortLoad]:
        """Return what each port has counted since the watch was created, keyed by port id."""
        watched_s = round(time.monotonic() - self._started, 1)
        loads: dict[str, PortLoad] = {}
        for port, before, after in zip(self._ports, self._before, self._read()):
            sent = None
            if before.sent_bytes is not None and after.sent_bytes is not None:
                sent = after.sent_bytes - before.sent_bytes
            loads[port.id] = {
                "sent_bytes": sent,
                "new_errors": counter_growth(before.errors, after.errors),
                "watched_s": watched_s,
            }
        return loads
