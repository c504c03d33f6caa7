"""A node's InfiniBand, RoCE and EFA ports, from sysfs. What cannot be read is None."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from ..._core.address import parse_address
from ..files import read_text
from ..guest import is_virtual
from ..pci.paths import nearness
from ..pci.sysfs import RESERVING_DRIVERS, PciDevice, pci_device
from .deadline import answers_in_time

Fabric = Literal["InfiniBand", "RoCE", "EFA"]
Role = Literal["data", "management"]  # A management port leads to switches in the node, and to no other node.

_INFINIBAND_CLASS = "0x0207"
_LEAST_ROCE_GBIT = 100
_LEAST_GUEST_ROCE_GBIT = 200  # A cloud's ordinary network reaches a guest through a NIC of 100 Gb/s.
_MANAGEMENT_GBIT = 100
_MOST_PHYSICAL_PORTS = 4


@dataclass(frozen=True)
class RdmaPort:
    path: Path  # sys/class/infiniband/DEVICE/ports/NUMBER
    pci: PciDevice | None
    model: str | None  # the type of card
    fabric: Fabric
    role: Role
    state: str | None  # ACTIVE, DOWN, INIT or ARMED
    rate_gbit: float | None  # None unless the link is up
    netdev: Path | None  # a RoCE port's folder in sys/class/net

    @property
    def id(self) -> str:
        return port_id(self.path)

    @property
    def device(self) -> str:
        return self.path.parents[1].name

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def is_active(self) -> bool:
        return self.state == "ACTIVE"


def port_id(folder: Path) -> str:
    return f"{folder.parents[1].name}/{folder.name}"


def natural_order(name: str) -> list[str]:
    """A sort key that puts mlx5_2 before mlx5_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _pci_function(device: Path) -> PciDevice | None:
    path = (device / "device").resolve()
    return PciDevice(path) if parse_address(path.name) else None


def _functions_of_the_card(function: Path) -> list[Path]:
    """The physical ones."""
    return [path for path in function.parent.glob(f"{function.name[:-1]}?") if not (path / "physfn").exists()]


def _is_infiniband(function: Path) -> bool:
    return (read_text(function / "class") or "").startswith(_INFINIBAND_CLASS)


def _has_ports_of_its_own(device: Path) -> bool:
    """Soft RoCE has none, and a virtual function is a slice of a port that is listed anyway.

    A guest or a container that was given a virtual function sees no device of the physical one, so there it counts.
    """
    pci = _pci_function(device)
    # MANA is Azure's ordinary network. Its older drivers tell no state, and call it InfiniBand.
    if not pci or pci.driver == "mana" or re.match("rxe|siw", device.name):
        return False
    if not (physical := pci.path / "physfn").exists():
        return True
    # A bond has one device for all functions of its card.
    of_the_card = (each for path in _functions_of_the_card(physical.resolve()) for each in path.glob("infiniband/*"))
    return not any((device.parent / each.name).exists() for each in of_the_card)


def port_folders(host_root: str) -> list[Path]:
    """It asks no card, so it cannot hang."""
    folders: list[Path] = []
    for device in filter(_has_ports_of_its_own, Path(host_root, "sys/class/infiniband").glob("*")):
        ports = [folder for folder in device.glob("ports/*") if folder.name.isdecimal()]
        # A card that acts as a switch for its virtual functions lists a port for each. Only the first has a cable.
        folders += ports if len(ports) <= _MOST_PHYSICAL_PORTS else [device / "ports/1"]
    return sorted(folders, key=lambda folder: natural_order(port_id(folder)))


def read_state(path: Path) -> str | None:
    """The name in "4: ACTIVE"."""
    return (read_text(path) or "").partition(": ")[2] or None


def _manages_nvswitches(pci: PciDevice) -> bool:
    """From Blackwell on, an HGX board's NVSwitches are managed through an InfiniBand card of its own."""
    physical = _functions_of_the_card(pci.path)
    # Only root can read the mark. No card for a network has four InfiniBand ports.
    return sum(map(_is_infiniband, physical)) >= 4 or any(
        "SW_MNG" in (read_text(path / "vpd") or "") for path in physical
    )


def _role(device: Path, pci: PciDevice | None, fabric: Fabric, rate_gbit: float | None) -> Role:
    may_manage = fabric == "InfiniBand" and (rate_gbit or 0) <= _MANAGEMENT_GBIT
    is_marked = may_manage and pci and _manages_nvswitches(pci)
    return "management" if is_marked or device.name.startswith("smi") else "data"


def _model(device: Path, pci: PciDevice | None) -> str | None:
    """Without a board's id, its PCI vendor and device, as lspci -n writes them."""
    if board := read_text(device / "board_id"):
        return board
    numbers = (read_text(pci.path / name) for name in ("vendor", "device")) if pci else ()
    return ":".join(number.removeprefix("0x") for number in numbers if number) or None


def _netdev(folder: Path, pci: PciDevice | None) -> Path | None:
    """A port that is down may have no address, and so no name in gid_attrs."""
    own = [path.name for path in pci.path.glob("net/*")] if pci else []
    name = read_text(folder / "gid_attrs/ndevs/0") or (own[0] if len(own) == 1 else None)
    return folder.parents[3] / "net" / name if name else None


def read_port(folder: Path) -> RdmaPort:
    """It hangs if the card does: call it through answers_in_time."""
    device, pci, state = folder.parents[1], _pci_function(folder.parents[1]), read_state(folder / "state")
    layer = read_text(folder / "link_layer")
    fabric: Fabric = "EFA" if pci and pci.driver == "efa" else "InfiniBand" if layer == "InfiniBand" else "RoCE"
    # A link that is down still tells a rate, which means nothing.
    rate = re.match(r"[0-9]{1,5}(\.[0-9])?", read_text(folder / "rate") or "") if state not in ("DOWN", None) else None
    rate_gbit = (float(rate[0]) or None) if rate else None
    netdev = _netdev(folder, pci) if fabric == "RoCE" else None
    return RdmaPort(
        folder, pci, _model(device, pci), fabric, _role(device, pci, fabric, rate_gbit), state, rate_gbit, netdev
    )


def rdma_ports(host_root: str) -> list[RdmaPort]:
    """In natural order. A port whose card does not answer is left out."""
    return [port for port in answers_in_time(read_port, port_folders(host_root)) if port]


def cards_without_ports(host_root: str) -> list[str]:
    """The addresses of InfiniBand cards on the bus for which no driver has made a device.

    A device in another network namespace, such as another container's, still shows as an empty folder.
    """
    cards = (PciDevice(path) for path in sorted(Path(host_root, "sys/bus/pci/devices").glob("*")))
    return [
        card.address
        for card in cards
        if _is_infiniband(card.path)
        if not (
            (card.path / "infiniband").exists() or (card.path / "physfn").exists() or card.driver in RESERVING_DRIVERS
        )
    ]


def bond_members(port: RdmaPort) -> list[Path]:
    """Their folders in sys/class/net. Empty unless the port is a bond."""
    if not port.netdev:
        return []
    return [port.netdev.parent / name for name in (read_text(port.netdev / "bonding/slaves") or "").split()]


def carries_jobs(port: RdmaPort, host_root: str) -> bool:
    """Plain Ethernet NICs offer RDMA too: a node's management port, or a guest's accelerated network."""
    if not (port.is_active and port.role == "data" and port.pci):
        return False
    if port.fabric != "RoCE":
        return True
    rate = port.rate_gbit or 0
    if rate < _LEAST_ROCE_GBIT:
        return False
    return rate >= _LEAST_GUEST_ROCE_GBIT or not is_virtual(Path(host_root))


class _Located(PciDevice):
    """Looks its place in the tree up once. Every port is held against every GPU, and each look takes a while."""

    @cached_property
    def _bridges(self) -> list[PciDevice]:
        return super().bridges()

    @cached_property
    def numa_node(self) -> int | None:
        return super().numa_node

    def bridges(self) -> list[PciDevice]:
        return self._bridges


def nearest_gpus(ports: Sequence[RdmaPort], gpu_addresses: Sequence[str], host_root: str) -> dict[str, list[str]]:
    """For each port all GPUs, the nearest first. Of equally near ones, that which the fewest earlier ports took.

    Where the tree is hidden all are equally near, so the first port gets the first GPU, and so on.
    """
    gpus = {address: _Located(pci_device(host_root, address).path) for address in gpu_addresses}
    taken: Counter[str] = Counter()
    found = {}
    for port in ports:
        nic = port.pci and _Located(port.pci.path)
        near = {address: nearness(nic, gpu) if nic else (0, 0) for address, gpu in gpus.items()}
        found[port.id] = sorted(gpus, key=lambda address: (near[address], taken[address]))
        taken.update(found[port.id][:1])
    return found
