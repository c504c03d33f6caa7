"""Finds a node's rails, and the address at which other nodes can meet it."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Mapping, Sequence

from ..._collectives.rendezvous import family_of
from ..._core.info import GpuInfo
from ..._core.probe_context import ProbeContext
from ..._core.problem import INVALID, NO_GPU, Problem
from ..._hardware.interfaces import default_route_interface, ipv4_addresses
from ..._hardware.nccl.settings import is_selected, named_plugin, ports_for_jobs, stated_plane
from ..._hardware.pci.links import line_rate_gbs, path_between
from ..._hardware.pci.sysfs import pci_device
from ..._hardware.rdma.efa import efa_shares_gbit
from ..._hardware.rdma.ports import RdmaPort, nearest_gpus
from ..._rules.ports import is_rdma_port_ignored
from .record import InternodeParameters
from .schedule import NetworkDiscovery, Rail

_SET_IT = "Set gpu_validate_internode_address to an address of this node that the other nodes can reach."


def _own_address(host_root: str, site: Mapping[str, str]) -> str:
    """That of the interface which the site names for NCCL, or else of the default route's."""
    addresses = ipv4_addresses()
    if selection := site.get("NCCL_SOCKET_IFNAME"):
        names = sorted(
            (name for name in addresses if is_selected(name, None, selection)), key=lambda name: name == "lo"
        )
    else:
        routed = default_route_interface(host_root)
        others = [name for name in addresses if name != "lo" and not name.startswith(("docker", "virbr"))]
        names = [routed] if routed and routed in addresses else others
    if not names:
        raise Problem(INVALID, "The node has no IPv4 address at which other nodes could meet it.", _SET_IT)
    return addresses[names[0]]


def meeting_address(stated: str | None, host_root: str, site: Mapping[str, str]) -> str:
    if not stated:
        return _own_address(host_root, site)
    try:
        with socket.socket(family_of(stated)) as probe:
            probe.bind((stated, 0))
            address = str(probe.getsockname()[0])
    except OSError as error:
        raise Problem(INVALID, f"{stated} is no address of this node: {error.strerror}.", _SET_IT) from None
    # Debian and Ubuntu give a node's own name such an address in /etc/hosts.
    if address != stated and ipaddress.ip_address(address).is_loopback:
        raise Problem(INVALID, f"On this node {stated} stands for {address}, which no other node can reach.", _SET_IT)
    return address


def _link_gbs(gpu: GpuInfo) -> float | None:
    """A GPU on NVLink-C2C tells of a PCIe link that its data does not take."""
    return None if gpu["c2c"] else line_rate_gbs(gpu["max_pcie_gen"], gpu["max_pcie_width"])


def _plane(port: RdmaPort, ports: Sequence[RdmaPort], site: Mapping[str, str]) -> int | None:
    """As the site states it. Or else a plane is at the same port of every card that has several."""
    if (stated := stated_plane(port, site)) is not None:
        return stated
    return port.number if sum(each.device == port.device for each in ports) > 1 else None


def call_the_roll(context: ProbeContext[InternodeParameters], site: Mapping[str, str]) -> NetworkDiscovery:
    host_root, gpus = context.settings.host_root, [gpu for gpu in context.gpus if context.loadable(gpu)]
    if not (addresses := [gpu["pci_address"] or "" for gpu in gpus]):
        raise Problem(NO_GPU, "No GPU of this node can be loaded, so NCCL cannot run on it.")
    limits = context.limits(gpus[0]["name"])
    ports = [port for port in ports_for_jobs(host_root, site) if port.pci and not is_rdma_port_ignored(port, limits)]
    left_out = [] if ports else [port for port in ports_for_jobs(host_root, {}) if port.pci]
    nearest, shares_gbit = nearest_gpus(ports, addresses, host_root), efa_shares_gbit(ports, host_root)
    rails: list[Rail] = [
        {
            "port": port.id,
            "slot": port.slot,
            "model": port.model,
            "fabric": port.fabric,
            "rate_gbit": shares_gbit.get(port.id, port.rate_gbit),
            "plane": _plane(port, ports, site),
            "gpu": nearest[port.id][0],
            "distance": path_between(port.towards_gpus, pci_device(host_root, nearest[port.id][0])).distance,
            "gpu_link_gbs": _link_gbs(gpus[addresses.index(nearest[port.id][0])]),
        }
        for port in ports
        if port.towards_gpus
    ]
    return {
        "address": meeting_address(context.parameters["address"], host_root, site),
        "rails": sorted(rails, key=lambda rail: rail["slot"]),
        "ports_left_out": [port.id for port in left_out if not is_rdma_port_ignored(port, limits)],
        "plugin": named_plugin(site),
        "gpus": addresses,
        "memory_bytes": min(filter(None, (gpu["memory_total_bytes"] for gpu in gpus)), default=None),
    }
