"""Decides which ports should have used GPUDirect RDMA and did not, in the tests within a node and between nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.finding import Check, Finding, Status
from .._core.repair import CONFIGURE
from .._core.subject import NODE, Subject
from .._core.units import plural
from .._hardware.rdma.ports import device_of_port

GPU_DIRECT = Check(
    "port.gpu_direct",
    "warn: NCCL does not use GPUDirect RDMA where the node is built for it; fail: the rate is far too low as well",
    "The data then goes through host memory, and jobs that span nodes run at half their speed or less.",
    "Load nvidia_peermem, or use the open driver with dma-buf. Check NCCL_NET_GDR_LEVEL, and in a guest "
    "NCCL_TOPO_FILE. Then retest.",
    repair=CONFIGURE,
)


class PortUse(NamedTuple):
    """How NCCL used one working port in a test."""

    id: str
    used_gpu_direct: bool
    shares_a_switch: bool  # The port and its GPU are under one PCIe switch, where NCCL uses GPUDirect by default.
    is_efa: bool
    is_slow: bool  # The measured rate is low for the port's link.
    like_ports_use_it: bool = False  # The same port on nodes with the same hardware uses GPUDirect.


def _offers_gpu_direct(model: str | None) -> bool:
    """Whether the GPU model supports GPUDirect RDMA. The driver withholds it from consumer cards."""
    return not any(brand in (model or "") for brand in ("GeForce", "TITAN"))


def _card_count(ports: Sequence[PortUse]) -> int:
    """Count the RDMA devices, so that a device with several ports counts once."""
    return len({device_of_port(port.id) for port in ports})


def ports_lacking_gpu_direct(
    ports: Sequence[PortUse], model: str | None, gpu_count: int, has_nvswitches: bool
) -> set[str]:
    """Return the ids of the ports that did not use GPUDirect although the node is built for it.

    If no port at all used GPUDirect, slow ports can be included too, because its absence explains their rate.
    """
    without = [port for port in ports if not port.used_gpu_direct]
    used_on_twins = {port.id for port in without if port.like_ports_use_it}
    if not _offers_gpu_direct(model):
        return used_on_twins
    under_gpu_switch = {port.id for port in without if port.shares_a_switch}
    if len(without) < len(ports):
        return used_on_twins | under_gpu_switch
    if under_gpu_switch:
        return used_on_twins | under_gpu_switch | {port.id for port in ports if port.is_slow or port.is_efa}
    # A virtual machine may hide the PCIe switches. A node with NVSwitches is still built for GPUDirect if it has EFA,
    # or a network card for each GPU.
    is_built_for_it = has_nvswitches and (_card_count(ports) >= gpu_count or any(port.is_efa for port in ports))
    all_cards_are_slow = _card_count(ports) > 1 and all(port.is_slow for port in ports)
    return {port.id for port in ports} if is_built_for_it or all_cards_are_slow else used_on_twins


class BestRate(NamedTuple):
    """The best rate that the ports reached without GPUDirect. `sentence` and `status` go into the finding."""

    sentence: str
    gbs: float | None
    status: Status
    floor: float | None


def gpu_direct_finding(lacking: Sequence[str], port_count: int, test: str, rate: BestRate | None) -> Finding:
    """Return one finding for all the `lacking` ports. `test` starts the message, as in "Between nodes"."""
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
