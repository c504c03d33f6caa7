"""The one rule, for the loopback and the rounds between nodes, on which ports should have used GPUDirect RDMA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.finding import Check, Finding, Status
from .._core.subject import NODE, Subject
from .._core.units import plural

GPU_DIRECT = Check(
    "port.gpu_direct",
    "warn: NCCL does not use GPUDirect RDMA where the node is built for it; fail: the rate is far too low as well",
    "The data then goes through host memory, and jobs that span nodes run at half their speed or less.",
    "Load nvidia_peermem, or use the open driver with dma-buf. Check NCCL_NET_GDR_LEVEL, and in a guest "
    "NCCL_TOPO_FILE. Then retest.",
)


class PortUse(NamedTuple):
    """What a test saw of a port that worked."""

    id: str
    used_gpu_direct: bool
    shares_a_switch: bool  # with its GPU. There NCCL uses it by default.
    is_efa: bool
    is_slow: bool  # against its own rate
    like_ports_use_it: bool = False  # on other nodes


def _offers_gpu_direct(model: str | None) -> bool:
    """The driver withholds it from consumer cards."""
    return not any(brand in (model or "") for brand in ("GeForce", "TITAN"))


def _card_count(ports: Sequence[PortUse]) -> int:
    """A card's planes are ports of one device."""
    return len({port.id.partition("/")[0] for port in ports})


def ports_lacking_gpu_direct(
    ports: Sequence[PortUse], model: str | None, gpu_count: int, has_nvswitches: bool
) -> set[str]:
    """The ids of those that are built for it. Where no port has it, it also explains the slow ones, or that all are."""
    without = [port for port in ports if not port.used_gpu_direct]
    expected = {port.id for port in without if port.like_ports_use_it}
    if not _offers_gpu_direct(model):
        return expected
    near = {port.id for port in without if port.shares_a_switch}
    if len(without) < len(ports):
        return expected | near
    if near:
        return expected | near | {port.id for port in ports if port.is_slow or port.is_efa}
    # An NVSwitch board with EFA, or with a card for each GPU, is built for it, though a guest may not see its switches.
    is_such_a_board = has_nvswitches and (_card_count(ports) >= gpu_count or any(port.is_efa for port in ports))
    all_cards_are_slow = _card_count(ports) > 1 and all(port.is_slow for port in ports)
    return {port.id for port in ports} if is_such_a_board or all_cards_are_slow else expected


class BestRate(NamedTuple):
    """The best that the ports reached without it."""

    sentence: str
    gbs: float | None
    status: Status
    floor: float | None


def gpu_direct_finding(lacking: Sequence[str], port_count: int, test: str, rate: BestRate | None) -> Finding:
    """`test` starts the message, as in "Between nodes"."""
    subject: Subject = NODE
    if len(lacking) == 1:
        subject, which = {"kind": "port", "id": lacking[0]}, "this port"
    elif len(lacking) == port_count:
        which = f"any of the {plural(port_count, 'port')}"
    else:
        which = f"{len(lacking)} of {plural(port_count, 'port')}: {', '.join(lacking)}"
    message = f"{test} NCCL does not use GPUDirect RDMA on {which}."
    if not rate:
        return GPU_DIRECT.warn(message, subject=subject)
    message += f" {rate.sentence}"
    return GPU_DIRECT.finding(rate.status, message, subject=subject, measured=rate.gbs, limit=rate.floor)
