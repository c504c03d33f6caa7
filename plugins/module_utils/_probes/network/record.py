"""The network probe's record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ..._core.address import card_of
from ..._core.record import JudgedNode, PartEntry, View
from ..._core.subject import Subject
from ..._hardware.pci.sysfs import LinkSpeed


class NetworkParameters(TypedDict):
    """It has no options of its own."""


class NicLink(LinkSpeed):
    downstream: str
    capable: LinkSpeed  # what both ends can do; unknown in a guest
    device: LinkSpeed  # what the lower end can do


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
    has_gid: bool | None
    has_verbs_device: bool | None
    has_data_direct: bool | None


class NetworkPort(PartEntry, PortMeasurements):
    nearest_gpu: str | None


class NetworkNode(JudgedNode):
    boot_id: str | None
    uptime_s: float | None
    cards_without_ports: list[str] | None
    lent_cards: list[str] | None


PortView = View[NetworkParameters, NetworkPort]
NodeView = View[NetworkParameters, NetworkNode]


def subject(port: NetworkPort) -> Subject:
    return {"kind": "port", "id": port["id"]}


def is_active(port: NetworkPort) -> bool:
    return port["state"] == "ACTIVE"


def cannot_send(port: NetworkPort) -> bool:
    """It is up, but has no GID, and no virtual function sends in its place."""
    return port["has_gid"] is False and not port["carries_jobs"]


def planes_of(port: NetworkPort, ports: Sequence[NetworkPort]) -> list[NetworkPort]:
    """All of its card's, if it is one. Unlike a card's plain ports, planes are numbered with gaps."""
    device, _, number = port["id"].partition("/")
    if number == "1":
        return []
    own = [each for each in ports if each["id"].partition("/")[0] == device]
    has_gaps = max(int(each["id"].partition("/")[2]) for each in own) > len(own)
    return own if len(own) > 1 and has_gaps else []


def place(port: NetworkPort) -> str:
    """What is the same on like nodes. A name is not: when a card vanishes, the kernel renumbers those after it."""
    return f"{port['pci_address']}/{port['id'].partition('/')[2]}"


def card(port: NetworkPort) -> str:
    return card_of(place(port))


def socket_on_card(port: NetworkPort) -> str:
    return place(port).partition(".")[2]
