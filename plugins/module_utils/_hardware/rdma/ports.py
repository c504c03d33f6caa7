"""Reads a node's InfiniBand, RoCE and EFA ports from sysfs, and tells which of them jobs can send through.

An unreadable value is None. A port's id is its RDMA device and its number, such as mlx5_0/1.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ..._core.address import card_of
from ..deadline import read_all_with_deadline
from ..files import read_text
from ..host import is_virtual
from ..pci.links import nearness
from ..pci.sysfs import RESERVING_DRIVERS, PciDevice, pci_device
from . import cards
from .cables import cabled_ports, netdev_of, read_state
from .cards import data_direct_links

Fabric = Literal["InfiniBand", "RoCE", "EFA"]
Role = Literal["data", "management"]  # A management port leads only to the node's own NVSwitches.

_MIN_ROCE_GBIT = 100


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
    has_gid: bool | None  # whether the port has an RDMA address (GID); None unless it is an active RoCE port
    physical: PciDevice | None  # If this port is on an SR-IOV virtual function: its physical function, if visible.
    has_data_direct: bool = False
    # The card's second PCIe link, close to the GPU (NVIDIA's Data Direct). Only root can find it.
    data_direct: PciDevice | None = None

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

    @property
    def card(self) -> str:
        """An id of the network card, which is the same for all of its ports and PCI functions."""
        function = self.physical or self.pci
        return card_of(function.address) if function else self.device

    @property
    def slot(self) -> str:
        """The port's position in the node, such as 0000:3b:00.0/1, by which ports are matched between nodes.

        A virtual function uses its physical function's address, so it matches a node that uses the physical function.
        """
        function = self.physical or self.pci
        return f"{function.address if function else self.device}/{self.number}"

    @property
    def towards_gpus(self) -> PciDevice | None:
        """The PCI function through which the port reaches a GPU's memory."""
        return self.data_direct or self.pci


def port_id(folder: Path) -> str:
    return f"{folder.parents[1].name}/{folder.name}"


def device_of_port(port: str) -> str:
    """Return the RDMA device's name in a port's id: mlx5_0 for mlx5_0/1."""
    return port.partition("/")[0]


def natural_order(name: str) -> list[str]:
    """A sort key that puts mlx5_2 before mlx5_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _has_any_gid(device: Path) -> bool:
    """Whether any port may have an RDMA address (GID). False only if all ports are Ethernet and clearly lack one."""
    ports = device.glob("ports/*")
    return any(read_text(port / "link_layer") != "Ethernet" or read_has_gid(port) is not False for port in ports)


class _Devices(NamedTuple):
    cabled: list[Path]
    # Maps a virtual function's RDMA device to its physical function, if only the virtual one has an RDMA address (GID).
    virtual: dict[Path, PciDevice]


def _find_devices(host_root: str) -> _Devices:
    """Return the RDMA devices of physical ports, and the SR-IOV virtual functions that must be used in their place.

    A virtual function must be used if it has an RDMA address (GID) and its physical function has none. Other virtual
    functions are left out, as their physical port is listed anyway. In a guest or a container that cannot see the
    physical function's device, a virtual function counts as a physical port.
    """
    devices, folder = _Devices([], {}), Path(host_root, "sys/class/infiniband")
    can_send = cache(_has_any_gid)
    for device in sorted(folder.glob("*"), key=lambda path: natural_order(path.name)):
        pci = cards.function_of(device)
        # Skip software RDMA (rxe and siw). Also skip MANA, Azure's card for ordinary traffic: its older drivers report
        # no port state, and wrongly report InfiniBand.
        if not pci or pci.driver == "mana" or re.match("rxe|siw", device.name):
            continue
        physical = cards.physical_function_of(pci)
        if not (physical and (parents := _visible_devices_of(physical, folder))):
            devices.cabled.append(device)
        elif not any(map(can_send, parents)) and can_send(device):
            devices.virtual[device] = physical
    return devices


def _visible_devices_of(physical: PciDevice, folder: Path) -> list[Path]:
    """Return the RDMA devices of a physical function that are visible in `folder`, which is sys/class/infiniband."""
    devices = cards.devices_of(physical)
    if not devices:  # Several PCI functions may share one RDMA device, as in a bond. Look at the whole card.
        devices = [path for function in cards.functions_of_the_card(physical) for path in cards.devices_of(function)]
    return [folder / device.name for device in devices if (folder / device.name).exists()]


def _role(device: Path, pci: PciDevice | None, fabric: Fabric, rate_gbit: float | None) -> Role:
    may_manage = fabric == "InfiniBand" and (rate_gbit or 0) <= cards.MANAGEMENT_GBIT
    manages = may_manage and pci and cards.is_management_function(pci)
    return "management" if manages or device.name.startswith("smi") else "data"


def _fabric(pci: PciDevice | None, link_layer: str | None) -> Fabric:
    if pci and pci.driver == "efa":
        return "EFA"
    return "InfiniBand" if link_layer == "InfiniBand" else "RoCE"


def _rate_gbit(folder: Path, state: str | None) -> float | None:
    if state in ("DOWN", None):  # A link that is down still shows a rate, which means nothing.
        return None
    match = re.match(r"[0-9]{1,5}(\.[0-9])?", read_text(folder / "rate") or "")
    return float(match[0]) if match and float(match[0]) > 0 else None


def _card_model(device: Path, pci: PciDevice | None) -> str | None:
    model = read_text(device / "board_id")
    if not model and pci:
        model = cards.pci_id(pci)
    return model or None


def _read_port(folder: Path) -> RdmaPort:
    """Read one port from its folder in sysfs. The call hangs if the card does."""
    device, state, layer = folder.parents[1], read_state(folder / "state"), read_text(folder / "link_layer")
    pci = cards.function_of(device)
    fabric, rate_gbit = _fabric(pci, layer), _rate_gbit(folder, state)
    physical = cards.physical_function_of(pci) if pci else None
    return RdmaPort(
        path=folder,
        pci=pci,
        model=_card_model(device, pci),
        fabric=fabric,
        role=_role(device, pci, fabric, rate_gbit),
        state=state,
        rate_gbit=rate_gbit,
        netdev=netdev_of(folder) if fabric == "RoCE" else None,
        has_gid=read_has_gid(folder) if fabric == "RoCE" and state == "ACTIVE" else None,
        physical=physical if physical and _visible_devices_of(physical, device.parent) else None,
    )


def _with_management_role_and_data_direct(ports: Sequence[RdmaPort], host_root: str) -> Iterator[RdmaPort]:
    """Yield the ports, with two facts added that can only be worked out from all ports together.

    These are which card manages the NVSwitches in a guest, and which cards have a second PCIe link (Data Direct).
    """
    management_type = None
    if all(port.role == "data" or port.device.startswith("smi") for port in ports):
        rates = [(cards.CardType(port.model, port.fabric), port.rate_gbit) for port in ports]
        management_type = cards.management_type_in_a_guest(rates, host_root)
    links = data_direct_links(list(dict.fromkeys(port.pci for port in ports if port.pci)), host_root)
    for port in ports:
        if (port.model, port.fabric) == management_type:
            yield replace(port, role="management")
        elif port.pci and port.pci in links:
            yield replace(port, has_data_direct=True, data_direct=links[port.pci])
        else:
            yield port


def _read_ports(devices: Sequence[Path], host_root: str) -> dict[str, RdmaPort | None]:
    folders = sorted(cabled_ports(devices), key=lambda folder: natural_order(port_id(folder)))
    answered = [port for port in read_all_with_deadline(_read_port, folders) if port]
    by_id: dict[str, RdmaPort | None] = dict.fromkeys(map(port_id, folders))
    return by_id | {port.id: port for port in _with_management_role_and_data_direct(answered, host_root)}


def ports_with_a_cable(host_root: str) -> dict[str, RdmaPort | None]:
    """Return the physical ports by id, with mlx5_2 before mlx5_10. The value is None if the port's card is hung."""
    return _read_ports(_find_devices(host_root).cabled, host_root)


def rdma_ports(host_root: str) -> list[RdmaPort]:
    """Return the physical ports, leaving out those of hung cards.

    Where a physical function has no RDMA address (GID), also return the ports of its virtual functions that have one.
    """
    devices = _find_devices(host_root)
    return [port for port in _read_ports([*devices.cabled, *devices.virtual], host_root).values() if port]


def cards_that_send_through_virtual_functions(ports: Sequence[RdmaPort], host_root: str) -> set[str]:
    """Return the cards that do RDMA only through SR-IOV virtual functions.

    Such a card's physical port has no RDMA address (GID). A virtual function has one, or was given to a pod or a guest.
    """
    without_gid = {port.card: port.pci for port in ports if port.pci and port.has_gid is False}
    if not without_gid:
        return set()
    sending_cards = {card_of(physical.address) for physical in _find_devices(host_root).virtual.values()}
    for card, pci in without_gid.items():
        virtual_functions = (
            PciDevice(path) for physical in cards.functions_of_the_card(pci) for path in physical.path.glob("virtfn*")
        )
        if any(cards.is_lent(function) or function.driver in RESERVING_DRIVERS for function in virtual_functions):
            sending_cards.add(card)
    return sending_cards


def one_for_each_physical_function(ports: Sequence[RdmaPort]) -> list[RdmaPort]:
    """Keep only the first virtual function of each physical function. A hundred of them may share one physical port."""
    first: dict[object, RdmaPort] = {}
    for port in ports:
        first.setdefault(port.physical or port.id, port)
    return list(first.values())


def bond_members(port: RdmaPort) -> list[Path]:
    """Return the folders in sys/class/net of the bond's members. The list is empty unless the port is a bond."""
    if not port.netdev:
        return []
    return [port.netdev.parent / name for name in (read_text(port.netdev / "bonding/slaves") or "").split()]


def is_fast_enough_for_jobs(port: RdmaPort, host_root: str) -> bool:
    """Whether the port is active and fast enough for GPU jobs' traffic. Slower cards often offer RDMA too."""
    if not (port.is_active and port.role == "data" and port.pci):
        return False
    rate = port.rate_gbit or 0
    if port.fabric != "RoCE" or rate >= cards.FAST_ETHERNET_GBIT:
        return True
    return rate >= _MIN_ROCE_GBIT and not (is_virtual(Path(host_root)) or lacks_provider(port.pci, host_root))


def carries_jobs(port: RdmaPort, host_root: str) -> bool:
    """Whether the port is fast enough for GPU jobs' traffic, and is not known to lack an RDMA address (GID)."""
    return port.has_gid is not False and is_fast_enough_for_jobs(port, host_root)


class _CachedPciDevice(PciDevice):
    """A PciDevice that reads its position in the tree only once, as every port is compared with every GPU."""

    @cached_property
    def _bridges(self) -> list[PciDevice]:
        return super().bridges()

    @cached_property
    def numa_node(self) -> int | None:
        return super().numa_node

    @cached_property
    def socket(self) -> int | None:
        return super().socket

    def bridges(self) -> list[PciDevice]:
        return self._bridges


def nearest_gpus(ports: Sequence[RdmaPort], gpu_addresses: Sequence[str], host_root: str) -> dict[str, list[str]]:
    """Return all GPUs' addresses for each port, nearest first, keyed by port id.

    Ties are broken so that the ports spread over the GPUs. So in a guest that hides the PCI tree, the first port gets
    the first GPU, the second port the second, and so on.
    """
    gpus = {address: _CachedPciDevice(pci_device(host_root, address).path) for address in gpu_addresses}
    taken: Counter[str] = Counter()
    by_device: dict[str, list[str]] = {}  # All ports of one RDMA device get the same GPU.
    for port in ports:
        if port.device in by_device:
            continue
        nic = _CachedPciDevice(port.towards_gpus.path) if port.towards_gpus else None
        distances = {address: nearness(nic, gpu) if nic else (0, 0) for address, gpu in gpus.items()}
        by_device[port.device] = sorted(gpus, key=lambda address: (distances[address], taken[address]))
        taken.update(by_device[port.device][:1])
    return {port.id: by_device[port.device] for port in ports}


# The plugin library ("provider") that libibverbs needs for each kernel driver. NVIDIA's build of rdma-core lacks these.
_PROVIDERS = {"bnxt_en": "bnxt_re", "ice": "irdma", "qede": "qedr", "cxgb4": "cxgb4"}


def _is_an_address(gid: str | None) -> bool:
    """Whether a GID table's entry is in use. An unused entry is all zeros, or has only the link-local prefix."""
    return bool(gid and gid.removeprefix("fe80").strip("0:"))


def read_has_gid(folder: Path) -> bool | None:
    """Whether the port has a GID, the address that RDMA needs. Return None if sysfs shows no addresses at all.

    An Ethernet port has no GID while RoCE is off or the card is in switchdev mode. The kernel answers without asking
    the card, so this call cannot hang.
    """
    if not any((folder / name).exists() for name in ("gids", "gid_attrs", "lid")):
        return None
    first = read_text(folder / "gids/0")
    if _is_an_address(first) or (first is None and read_text(folder / "gid_attrs/ndevs/0")):
        return True
    # In a container, the GID table's first entry may be hidden, and its own addresses may be anywhere in the table.
    return any(_is_an_address(read_text(path)) for path in folder.glob("gids/*"))


def devices_with_verbs(host_root: str) -> set[str]:
    """Return the names of the RDMA devices that a program can open."""
    entries = Path(host_root, "sys/class/infiniband_verbs").glob("uverbs*/ibdev")
    return set(filter(None, map(read_text, entries)))


def lacks_provider(function: PciDevice, host_root: str) -> bool:
    """Whether libibverbs is installed with other cards' provider libraries, but without this card's."""
    if not (needed := _PROVIDERS.get(function.driver or "")):
        return False
    installed = {path.stem for path in Path(host_root, "etc/libibverbs.d").glob("*.driver")}
    return bool(installed) and needed not in installed
