"""The network probe's record, and the facts about a port that follow from its entry alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..._core.address import card_of
from ..._core.record import JudgedNode, PartEntry, View
from ..._core.subject import Subject
from ..._hardware.pci.sysfs import LinkSpeed
from ..._hardware.rdma.ports import device_of_port


class NetworkParameters(TypedDict):
    """The network probe has no options."""


class NicLink(LinkSpeed):
    """The weakest PCIe link on a card's path, with its present generation and width."""

    downstream: str  # the PCI address of the link's end that is further from the CPU
    capable: LinkSpeed  # the highest speed that both ends support; unknown in a virtual machine
    device: LinkSpeed  # the highest speed that the device at `downstream` supports


class PortMeasurements(TypedDict):
    fabric: str | None  # "InfiniBand", "RoCE" or "EFA"
    role: str | None  # "data", or "management" for a port that manages NVSwitches
    # An active data port. Ethernet also needs a GID and 100 Gb/s, or 200 in a guest or without a verbs provider.
    carries_jobs: bool | None
    state: str | None
    physical_state: str | None
    port_rate_gbit: float | None  # None if the port is down
    firmware: str | None
    guid: str | None
    lid: int | None
    sm_lid: int | None  # the subnet manager's local id
    netdev: str | None  # on RoCE, the network interface
    bond_members_down: list[str] | None  # None unless the interface is a bond
    counters: dict[str, int] | None  # the error counts, by their names in sysfs
    pci_address: str | None
    pcie: NicLink | None
    has_gid: bool | None  # on RoCE; false with RoCE off, and in switchdev mode
    has_verbs_device: bool | None  # whether programs can open the port
    has_data_direct: bool | None  # The card reaches its GPU by a PCIe link of its own, as on a GB300.


class NetworkPort(PartEntry, PortMeasurements):
    nearest_gpu: str | None


class NetworkNode(JudgedNode):
    boot_id: str | None
    uptime_s: float | None
    cards_without_ports: list[str] | None  # PCI addresses of cards for which no driver made an RDMA device
    lent_cards: list[str] | None  # PCI addresses of cards in another network namespace, such as a pod's


PortView = View[NetworkParameters, NetworkPort]
NodeView = View[NetworkParameters, NetworkNode]


def port_subject(port: NetworkPort) -> Subject:
    return {"kind": "port", "id": port["id"]}


def is_active(port: NetworkPort) -> bool:
    return port["state"] == "ACTIVE"


def cannot_send(port: NetworkPort) -> bool:
    """Whether the port has no GID (RDMA address), and so cannot carry traffic even though its link is up.

    A port without a GID does not count if jobs use it through its card's SR-IOV virtual functions.
    """
    return port["has_gid"] is False and not port["carries_jobs"]


def _port_number(port: NetworkPort) -> str:
    return port["id"].partition("/")[2]


def planes_of(port: NetworkPort, ports: Sequence[NetworkPort]) -> list[NetworkPort]:
    """Return all ports of this port's card if it is a multi-plane card, or else an empty list.

    Such a card has one port, or *plane*, on each of several separate networks. It is recognised by gaps in its port
    numbers, such as 3, 6, 9 and 12.
    """
    if _port_number(port) == "1":
        return []
    on_the_device = [other for other in ports if device_of_port(other["id"]) == device_of_port(port["id"])]
    has_gaps = max(int(_port_number(other)) for other in on_the_device) > len(on_the_device)
    return on_the_device if len(on_the_device) > 1 and has_gaps else []


def position_of(port: NetworkPort) -> str:
    """Return the port's PCI address and number, such as 0000:3b:00.0/1. Ports are matched across twins by this.

    Names would not do: when a card vanishes, the kernel renumbers the cards after it.
    """
    return f"{port['pci_address']}/{_port_number(port)}"


def address_in(position: str) -> str:
    return position.partition("/")[0]


def card_address(port: NetworkPort) -> str:
    return card_of(position_of(port))


def position_on_card(port: NetworkPort) -> str:
    """Return the PCI function and port number, such as 0/1, which identify a physical port within its card."""
    return position_of(port).partition(".")[2]
