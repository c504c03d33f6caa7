"""Finds a node's rails (RDMA ports with their nearest GPUs) and its IP address, before the network test begins."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Mapping, Sequence

from ..._collectives.rendezvous import address_family
from ..._core.info import GpuInfo
from ..._core.probe_context import ProbeContext
from ..._core.problem import INVALID, NO_GPU, Problem
from ..._core.tray import Tray, rack_of, tray_of
from ..._hardware import imex
from ..._hardware.interfaces import default_route_interface, ipv4_addresses
from ..._hardware.nccl.settings import (
    is_selected,
    named_plugin,
    ports_for_jobs,
    settings_that_disable_multi_node_nvlink,
    stated_plane,
)
from ..._hardware.pci.links import line_rate_gbs, path_between
from ..._hardware.pci.sysfs import pci_device
from ..._hardware.rdma.efa import efa_shares_gbit
from ..._hardware.rdma.ports import RdmaPort, nearest_gpus
from ..._rules.ports import is_rdma_port_ignored
from .record import InternodeParameters
from .schedule import NetworkDiscovery, NvlinkDiscovery, Rail

_SET_ADDRESS = "Set gpu_validate_internode_address to an address of this node that the other nodes can reach."


def _default_address(host_root: str, site: Mapping[str, str]) -> str:
    """Return the address of the interface that NCCL_SOCKET_IFNAME names, or else of the one with the default route."""
    addresses = ipv4_addresses()  # by interface
    if selection := site.get("NCCL_SOCKET_IFNAME"):
        interfaces = [name for name in addresses if is_selected(name, None, selection)]
        interfaces.sort(key=lambda name: name == "lo")
    elif (routed := default_route_interface(host_root)) and routed in addresses:
        interfaces = [routed]
    else:
        interfaces = [name for name in addresses if name != "lo" and not name.startswith(("docker", "virbr"))]
    if not interfaces:
        raise Problem(INVALID, "The node has no IPv4 address at which other nodes could meet it.", _SET_ADDRESS)
    return addresses[interfaces[0]]


def listening_address(stated: str | None, host_root: str, site: Mapping[str, str]) -> str:
    """Return the IP address on which this node will listen. `stated` is the user's choice, and may be a host name."""
    if not stated:
        return _default_address(host_root, site)
    try:
        with socket.socket(address_family(stated)) as test_socket:
            test_socket.bind((stated, 0))
            address = str(test_socket.getsockname()[0])
    except OSError as error:
        raise Problem(INVALID, f"{stated} is no address of this node: {error.strerror}.", _SET_ADDRESS) from None
    # In /etc/hosts, Debian and Ubuntu give a node's own name a loopback address.
    if address != stated and ipaddress.ip_address(address).is_loopback:
        message = f"On this node {stated} stands for {address}, which no other node can reach."
        raise Problem(INVALID, message, _SET_ADDRESS)
    return address


def _gpu_link_gbs(gpu: GpuInfo) -> float | None:
    if gpu["c2c"]:  # A GPU on NVLink-C2C reports a PCIe link too, but its data does not go over it.
        return None
    return line_rate_gbs(gpu["max_pcie_gen"], gpu["max_pcie_width"])


def _plane(port: RdmaPort, ports: Sequence[RdmaPort], site: Mapping[str, str]) -> int | None:
    """Return which plane (one of several separate networks) the port is on, or None if there is no sign of planes.

    NCCL_IB_HCA may state it. Otherwise each port of a device with several ports is taken to be on its own plane.
    """
    if (stated := stated_plane(port, site)) is not None:
        return stated
    ports_on_card = sum(other.device == port.device for other in ports)
    return port.number if ports_on_card > 1 else None


def _nvlink(tray: Tray | None, host_root: str, site: Mapping[str, str]) -> NvlinkDiscovery | None:
    if not (tray and tray["domain"]):
        return None
    # Without these NCCL stops with an error. A scheduler that provides them for each job leaves an idle tray without.
    lacks_imex = None
    if imex.is_running(host_root) is False:
        lacks_imex = "IMEX is not running"
    elif not imex.has_a_channel(host_root):
        lacks_imex = "/dev/nvidia-caps-imex-channels has no channel"
    turned_off_by = settings_that_disable_multi_node_nvlink(site)
    return {"domain": tray["domain"], "turned_off_by": turned_off_by, "lacks_imex": lacks_imex}


def discover(context: ProbeContext[InternodeParameters], site: Mapping[str, str]) -> NetworkDiscovery:
    """Return what the controller needs to plan this node's tests. The NCCL variables in `site` select the ports."""
    host_root, gpus = context.settings.host_root, [gpu for gpu in context.gpus if context.loadable(gpu)]
    if not gpus:
        raise Problem(NO_GPU, "No GPU of this node can be loaded, so NCCL cannot run on it.")
    addresses, limits = [gpu["pci_address"] or "" for gpu in gpus], context.limits(gpus[0]["name"])

    def ports_under(settings: Mapping[str, str]) -> list[RdmaPort]:
        selected = ports_for_jobs(host_root, settings)
        return [port for port in selected if port.pci and not is_rdma_port_ignored(port, limits)]

    ports = ports_under(site)
    left_out = [] if ports else ports_under({})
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
            "gpu_link_gbs": _gpu_link_gbs(gpus[addresses.index(nearest[port.id][0])]),
        }
        for port in ports
        if port.towards_gpus
    ]
    tray = tray_of(gpus)
    return {
        "address": listening_address(context.parameters["address"], host_root, site),
        "rails": sorted(rails, key=lambda rail: rail["slot"]),
        "ports_left_out": [port.id for port in left_out],
        "plugin": named_plugin(site),
        "gpus": addresses,
        "memory_bytes": min(filter(None, (gpu["memory_total_bytes"] for gpu in gpus)), default=None),
        "rack": rack_of(tray) if tray else None,
        "nvlink": _nvlink(tray, host_root, site),
    }
