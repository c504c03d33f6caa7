"""A node's InfiniBand, RoCE and EFA ports, from sysfs. What cannot be read is None.

What a program needs to send through a port: a GID, the kernel's verbs device, and a provider library.

MERGED: rewrite this docstring.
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
Role = Literal["data", "management"]  # A management port leads to switches in the node, and to no other node.

_LEAST_ROCE_GBIT = 100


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
    has_gid: bool | None  # None unless it is an active RoCE port
    physical: PciDevice | None  # for a virtual function that sends in place of a physical one, that one
    has_data_direct: bool = False
    data_direct: PciDevice | None = None  # that link's function, which only root can tell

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
        """The same for all functions and planes of a card."""
        function = self.physical or self.pci
        return card_of(function.address) if function else self.device

    @property
    def slot(self) -> str:
        """What is the same on like nodes, whichever virtual function is free."""
        function = self.physical or self.pci
        return f"{function.address if function else self.device}/{self.number}"

    @property
    def towards_gpus(self) -> PciDevice | None:
        """The function through which it reaches a GPU's memory."""
        return self.data_direct or self.pci


def port_id(folder: Path) -> str:
    return f"{folder.parents[1].name}/{folder.name}"


def natural_order(name: str) -> list[str]:
    """A sort key that puts mlx5_2 before mlx5_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _has_any_gid(device: Path) -> bool:
    ports = device.glob("ports/*")
    return any(read_text(port / "link_layer") != "Ethernet" or read_has_gid(port) is not False for port in ports)


class _Devices(NamedTuple):
    cabled: list[Path]
    # The virtual functions that send through a physical one which cannot send itself, each with that one.
    virtual: dict[Path, PciDevice]


def _devices(host_root: str) -> _Devices:
    """Soft RoCE has no cable, and a virtual function is a slice of a port that is listed anyway.

    A guest or a container that was given a virtual function sees no device of the physical one, so there it counts.
    """
    found, folder = _Devices([], {}), Path(host_root, "sys/class/infiniband")
    can_send = cache(_has_any_gid)
    for device in sorted(folder.glob("*"), key=lambda path: natural_order(path.name)):
        pci = cards.function_of(device)
        # MANA is Azure's ordinary network. Its older drivers tell no state, and call it InfiniBand.
        if not pci or pci.driver == "mana" or re.match("rxe|siw", device.name):
            continue
        physical = cards.physical_function_of(pci)
        if not (physical and (above := _devices_above(physical, folder))):
            found.cabled.append(device)
        elif not any(map(can_send, above)) and can_send(device):
            found.virtual[device] = physical
    return found


def _devices_above(physical: PciDevice, folder: Path) -> list[Path]:
    """A bond, or a card with several planes, has one device for all functions of its card."""
    of_the_card = (each for function in cards.functions_of_the_card(physical) for each in cards.devices_of(function))
    return [folder / each.name for each in cards.devices_of(physical) or of_the_card if (folder / each.name).exists()]


def _role(device: Path, pci: PciDevice | None, fabric: Fabric, rate_gbit: float | None) -> Role:
    may_manage = fabric == "InfiniBand" and (rate_gbit or 0) <= cards.MANAGEMENT_GBIT
    is_marked = may_manage and pci and cards.is_management_function(pci)
    return "management" if is_marked or device.name.startswith("smi") else "data"


def _read_port(folder: Path) -> RdmaPort:
    """It hangs if the card does."""
    device, state, layer = folder.parents[1], read_state(folder / "state"), read_text(folder / "link_layer")
    pci = cards.function_of(device)
    fabric: Fabric = "EFA" if pci and pci.driver == "efa" else "InfiniBand" if layer == "InfiniBand" else "RoCE"
    # A link that is down still tells a rate, which means nothing.
    rate = re.match(r"[0-9]{1,5}(\.[0-9])?", read_text(folder / "rate") or "") if state not in ("DOWN", None) else None
    rate_gbit = (float(rate[0]) or None) if rate else None
    physical = cards.physical_function_of(pci) if pci else None
    return RdmaPort(
        path=folder,
        pci=pci,
        model=read_text(device / "board_id") or (cards.pci_id(pci) if pci else "") or None,
        fabric=fabric,
        role=_role(device, pci, fabric, rate_gbit),
        state=state,
        rate_gbit=rate_gbit,
        netdev=netdev_of(folder) if fabric == "RoCE" else None,
        has_gid=read_has_gid(folder) if fabric == "RoCE" and state == "ACTIVE" else None,
        physical=physical if physical and _devices_above(physical, device.parent) else None,
    )


def _with_management_role_and_data_direct(ports: Sequence[RdmaPort], host_root: str) -> Iterator[RdmaPort]:
    managing = None
    if all(port.role == "data" or port.device.startswith("smi") for port in ports):
        rates = [(cards.CardType(port.model, port.fabric), port.rate_gbit) for port in ports]
        managing = cards.management_type_in_a_guest(rates, host_root)
    links = data_direct_links(list(dict.fromkeys(port.pci for port in ports if port.pci)), host_root)
    for port in ports:
        if (port.model, port.fabric) == managing:
            yield replace(port, role="management")
        elif port.pci and port.pci in links:
            yield replace(port, has_data_direct=True, data_direct=links[port.pci])
        else:
            yield port


def _read_ports(devices: Sequence[Path], host_root: str) -> dict[str, RdmaPort | None]:
    folders = sorted(cabled_ports(devices), key=lambda folder: natural_order(port_id(folder)))
    answered = [port for port in read_all_with_deadline(_read_port, folders) if port]
    found: dict[str, RdmaPort | None] = dict.fromkeys(map(port_id, folders))
    return found | {port.id: port for port in _with_management_role_and_data_direct(answered, host_root)}


def ports_with_a_cable(host_root: str) -> dict[str, RdmaPort | None]:
    """By id, in natural order. None for a port whose card does not answer."""
    return _read_ports(_devices(host_root).cabled, host_root)


def rdma_ports(host_root: str) -> list[RdmaPort]:
    """Those with a cable, and the virtual functions that send in place of some, if their cards answer."""
    devices = _devices(host_root)
    return [port for port in _read_ports([*devices.cabled, *devices.virtual], host_root).values() if port]


def cards_that_send_through_virtual_functions(ports: Sequence[RdmaPort], host_root: str) -> set[str]:
    """Of the ports without a GID. The virtual functions may all be lent to pods or guests at the moment."""
    without_gid = {port.card: port.pci for port in ports if port.pci and port.has_gid is False}
    if not without_gid:
        return set()
    found = {card_of(physical.address) for physical in _devices(host_root).virtual.values()}
    for card, own in without_gid.items():
        virtual = (PciDevice(path) for each in cards.functions_of_the_card(own) for path in each.path.glob("virtfn*"))
        if any(cards.is_lent(function) or function.driver in RESERVING_DRIVERS for function in virtual):
            found.add(card)
    return found


def one_for_each_physical_function(ports: Sequence[RdmaPort]) -> list[RdmaPort]:
    """A host may have a hundred virtual functions on one cable, and the first stands for the others."""
    first: dict[object, RdmaPort] = {}
    for port in ports:
        first.setdefault(port.physical or port.id, port)
    return list(first.values())


def bond_members(port: RdmaPort) -> list[Path]:
    """Their folders in sys/class/net. Empty unless the port is a bond."""
    if not port.netdev:
        return []
    return [port.netdev.parent / name for name in (read_text(port.netdev / "bonding/slaves") or "").split()]


def is_fast_enough_for_jobs(port: RdmaPort, host_root: str) -> bool:
    """Plain Ethernet NICs offer RDMA too: a node's management port, or a guest's accelerated network."""
    if not (port.is_active and port.role == "data" and port.pci):
        return False
    rate = port.rate_gbit or 0
    if port.fabric != "RoCE" or rate >= cards.FAST_ETHERNET_GBIT:
        return True
    return rate >= _LEAST_ROCE_GBIT and not (is_virtual(Path(host_root)) or lacks_provider(port.pci, host_root))


def carries_jobs(port: RdmaPort, host_root: str) -> bool:
    """Whether a job can send through this very port."""
    return port.has_gid is not False and is_fast_enough_for_jobs(port, host_root)


class _Located(PciDevice):
    """Looks its place in the tree up once. Every port is held against every GPU, and each look takes a while."""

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
    """For each port all GPUs, the nearest first. Of equally near ones, that which the fewest earlier ports took.

    Where the tree is hidden all are equally near, so the first port gets the first GPU, and so on.
    """
    gpus = {address: _Located(pci_device(host_root, address).path) for address in gpu_addresses}
    taken: Counter[str] = Counter()
    by_device: dict[str, list[str]] = {}  # A card's planes go with the same GPU.
    for port in ports:
        if port.device in by_device:
            continue
        nic = port.towards_gpus and _Located(port.towards_gpus.path)
        near = {address: nearness(nic, gpu) if nic else (0, 0) for address, gpu in gpus.items()}
        by_device[port.device] = sorted(gpus, key=lambda address: (near[address], taken[address]))
        taken.update(by_device[port.device][:1])
    return {port.id: by_device[port.device] for port in ports}


# By the kernel's driver. NVIDIA's own rdma-core comes without these.
_PROVIDERS = {"bnxt_en": "bnxt_re", "ice": "irdma", "qede": "qedr", "cxgb4": "cxgb4"}


def _is_an_address(gid: str | None) -> bool:
    """An unused entry is all zeros, or has only the link-local prefix."""
    return bool(gid and gid.removeprefix("fe80").strip("0:"))


def read_has_gid(folder: Path) -> bool | None:
    """An Ethernet port has none with RoCE off or in switchdev mode. The kernel answers without asking the card.

    None if the folder shows none of a port's addresses, so that a missing GID proves nothing.
    """
    if not any((folder / name).exists() for name in ("gids", "gid_attrs", "lid")):
        return None
    first = read_text(folder / "gids/0")
    if _is_an_address(first) or (first is None and read_text(folder / "gid_attrs/ndevs/0")):
        return True
    # A container's own addresses may be anywhere in the table.
    return any(_is_an_address(read_text(path)) for path in folder.glob("gids/*"))


def devices_with_verbs(host_root: str) -> set[str]:
    """The names of those that a program can open."""
    entries = Path(host_root, "sys/class/infiniband_verbs").glob("uverbs*/ibdev")
    return set(filter(None, map(read_text, entries)))


def lacks_provider(function: PciDevice, host_root: str) -> bool:
    """True only if libibverbs is installed, and has providers for other cards alone."""
    if not (needed := _PROVIDERS.get(function.driver or "")):
        return False
    installed = {path.stem for path in Path(host_root, "etc/libibverbs.d").glob("*.driver")}
    return bool(installed) and needed not in installed
