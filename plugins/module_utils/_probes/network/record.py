"""The network probe's record."""

from __future__ import annotations

from typing import TypedDict

from ..._core.record import JudgedNode, PartEntry, View
from ..._core.subject import Subject
from ..._hardware.pci.sysfs import Link


class NetworkParameters(TypedDict):
    """It has no options of its own."""


class NicLink(Link):
    downstream: str
    capable: Link  # what both ends can do; unknown in a guest
    device: Link  # what the lower end can do


class PortMeasurements(TypedDict):
    fabric: str | None
    role: str | None
    carries_jobs: bool | None
    state: str | None
    physical_state: str | None
    port_rate_gbit: float | None
    firmware: str | None
    guid: str | None
    lid: int | None
    sm_lid: int | None
    netdev: str | None
    bond_members_down: list[str] | None
    counters: dict[str, int] | None
    pci_address: str | None
    pcie: NicLink | None


class NetworkPort(PartEntry, PortMeasurements):
    nearest_gpu: str | None


class NetworkNode(JudgedNode):
    boot_id: str | None
    uptime_s: float | None
    cards_without_ports: list[str] | None


PortView = View[NetworkParameters, NetworkPort]
NodeView = View[NetworkParameters, NetworkNode]


def subject(port: NetworkPort) -> Subject:
    return {"kind": "port", "id": port["id"]}


def is_active(port: NetworkPort) -> bool:
    return port["state"] == "ACTIVE"


def place(port: NetworkPort) -> str:
    """What is the same on like nodes. A name is not: when a card vanishes, the kernel renumbers those after it."""
    return f"{port['pci_address']}/{port['id'].partition('/')[2]}"


def card(port: NetworkPort) -> str:
    return place(port).partition(".")[0]


def socket_on_card(port: NetworkPort) -> str:
    return place(port).partition(".")[2]
