"""What joins two GPUs of a node: NVLinks if they have any in common, and otherwise PCIe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from .._core.info import GUEST_MODES, GpuInfo
from .device import SWITCH, Bundles
from .pci.links import Distance, line_rate_gbs, path_between
from .pci.sysfs import pci_device

Medium = Literal["nvswitch", "nvlink", "pcie"]


class Route(NamedTuple):
    medium: Medium
    line_rate_gbs: float | None  # in one direction: all NVLinks together, or else the slowest PCIe hop
    nvlinks: int
    distance: Distance | None  # how far apart the GPUs are in the PCIe tree; None over NVLink
    uses: frozenset[str]  # the links that the data crosses. Routes that share none do not slow each other.


def _over_pcie(host_root: str, source: GpuInfo, target: GpuInfo) -> Route:
    ends = [pci_device(host_root, gpu["pci_address"] or "") for gpu in (source, target)]
    rates = [line_rate_gbs(gpu["max_pcie_gen"], gpu["max_pcie_width"]) for gpu in (source, target)]
    path = path_between(*ends)
    # In a guest, the PCIe bridges and their speeds are emulated, so use only the speeds that the GPUs report.
    if source["virtualization"] in GUEST_MODES or not (path.up and path.down):
        return Route("pcie", min(filter(None, rates), default=None), 0, "unknown", frozenset(["the hidden tree"]))
    rates += [line_rate_gbs(**link.capable()) for link in (*path.up, *path.down)]
    uses = {f"up from {link.downstream.address}" for link in path.up}
    uses |= {f"down to {link.downstream.address}" for link in path.down}
    # We do not know how much PCIe traffic a CPU can forward, so routes through the same socket count as competing.
    if path.distance != "switch":
        uses |= {f"socket {end.socket}" for end in ends}
    return Route("pcie", min(filter(None, rates), default=None), 0, path.distance, frozenset(uses))


def route_between(host_root: str, source: GpuInfo, target: GpuInfo, bundles: Mapping[str, Bundles]) -> Route:
    """Return the route from one GPU to another. `bundles` has each GPU's NVLinks, keyed by the GPU's PCI address."""
    start, end = source["pci_address"] or "", target["pci_address"] or ""
    outgoing, incoming = bundles.get(start, {}), bundles.get(end, {})
    if direct := outgoing.get(end):
        return Route("nvlink", direct["gbs"], direct["count"], None, frozenset([f"{start} to {end}"]))
    if SWITCH in outgoing and SWITCH in incoming:
        weaker = min(outgoing[SWITCH], incoming[SWITCH], key=lambda bundle: (bundle["gbs"] or 0, bundle["count"]))
        return Route("nvswitch", weaker["gbs"], weaker["count"], None, frozenset([f"out of {start}", f"into {end}"]))
    return _over_pcie(host_root, source, target)
