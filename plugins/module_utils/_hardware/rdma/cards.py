"""Network cards as the PCI bus shows them, whether or not they have an RDMA device.

From Blackwell on, an HGX board's NVSwitches are managed through an InfiniBand card of its own.

On a GB300, a ConnectX-8 has a second PCI function beside its GPU. NCCL's traffic takes that link.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._core.address import card_of, parse_address
from ..deadline import read_all_with_deadline
from ..files import read_integer, read_text
from ..host import is_virtual
from ..pci.sysfs import RESERVING_DRIVERS, PciDevice, functions_on_the_bus, nvidia_gpus

MELLANOX = "15b3:"  # how its PCI ids start
FAST_ETHERNET_GBIT = 200  # An ordinary network has 100 Gb/s at most.
FULL_WIDTH = 16  # Ethernet cards for jobs have all 16 lanes.
_EFA = "1d0f:efa"
_ETHERNET_CLASS, _INFINIBAND_CLASS = "0x0200", "0x0207"
_OF_A_GUEST_OR_DPDK = (*RESERVING_DRIVERS, "igb_uio", "uio_pci_generic")


def pci_id(function: PciDevice) -> str:
    """Its vendor and device, as lspci -n writes them."""
    numbers = (read_text(function.path / name) for name in ("vendor", "device"))
    return ":".join(number.removeprefix("0x") for number in numbers if number)


def function_of(device: Path) -> PciDevice | None:
    """For a folder in sys/class/infiniband."""
    path = (device / "device").resolve()
    return PciDevice(path) if parse_address(path.name) else None


def physical_function_of(function: PciDevice) -> PciDevice | None:
    """None unless it is a virtual function. A guest cannot tell that it has one."""
    link = function.path / "physfn"
    return PciDevice(link.resolve()) if link.exists() else None


def functions_of_the_card(function: PciDevice) -> list[PciDevice]:
    """The physical ones."""
    paths = sorted(function.path.resolve().parent.glob(f"{card_of(function.address)}.?"))
    return [PciDevice(path) for path in paths if not (path / "physfn").exists()]


def devices_of(function: PciDevice) -> list[Path]:
    """The folders of its RDMA devices."""
    return sorted(function.path.glob("infiniband/*"))


def is_lent(function: PciDevice) -> bool:
    """A device in another network namespace, such as a pod's, leaves an empty folder."""
    return (function.path / "infiniband").is_dir() and not devices_of(function)


def is_infiniband(function: PciDevice) -> bool:
    return (read_text(function.path / "class") or "").startswith(_INFINIBAND_CLASS)


def is_efa(function: PciDevice) -> bool:
    return pci_id(function).startswith(_EFA)


def _has_an_interface(function: PciDevice) -> bool:
    """Also one in another network namespace."""
    return (function.path / "net").exists() or any(function.path.glob("virtio*"))


def _has_a_fast_interface(function: PciDevice) -> bool:
    speeds_mbit = (read_integer(path) or 0 for path in function.path.glob("net/*/speed"))
    return any(speed >= 1000 * FAST_ETHERNET_GBIT for speed in speeds_mbit)


def _shares_a_device(function: PciDevice, host_root: str) -> bool:
    """A bond, or a card with several planes, has one device for all functions of the card."""
    names = (device.name for other in functions_of_the_card(function) for device in devices_of(other))
    return any("bond" in name or Path(host_root, "sys/class/infiniband", name, "ports/2").exists() for name in names)


def _should_have_a_device(function: PciDevice, ids_with_a_device: set[str]) -> bool:
    if is_infiniband(function) or is_efa(function):
        return True
    is_like_an_rdma_card = pci_id(function) in ids_with_a_device
    if _has_an_interface(function):  # RDMA may be off on purpose on a card for the ordinary network.
        return is_like_an_rdma_card and bool(read_all_with_deadline(_has_a_fast_interface, [function])[0])
    return is_like_an_rdma_card or pci_id(function).startswith(MELLANOX) or function.link("max")["width"] == FULL_WIDTH


def is_built_for_jobs(function: PciDevice) -> bool:
    """For one that tells no rate. All are but the plain Ethernet cards, which have fewer lanes."""
    is_narrow = (function.link("max")["width"] or FULL_WIDTH) < FULL_WIDTH
    return is_infiniband(function) or is_efa(function) or not is_narrow


class UnreadCards(NamedTuple):
    """The addresses of physical functions that show no port."""

    without_ports: list[str]  # No driver has made an RDMA device.
    lent: list[str]


def unread_cards(host_root: str) -> UnreadCards:
    network = [
        function
        for function in functions_on_the_bus(host_root)
        if (read_text(function.path / "class") or "").startswith((_ETHERNET_CLASS, _INFINIBAND_CLASS))
    ]
    physical = [function for function in network if not physical_function_of(function)]
    ids_with_a_device = {pci_id(function) for function in physical if (function.path / "infiniband").exists()}
    without_ports = [
        function.address
        for function in physical
        if not (function.path / "infiniband").exists() and function.driver not in _OF_A_GUEST_OR_DPDK
        if _should_have_a_device(function, ids_with_a_device) and not _shares_a_device(function, host_root)
    ]
    # A pod that was given virtual functions sees the host's physical ones as lent. They are not the pod's to count.
    above_own = (physical_function_of(function) for function in network if devices_of(function))
    if any(function and is_lent(function) for function in above_own):
        return UnreadCards(without_ports, [])
    in_sight = {pci_id(function) for function in physical if devices_of(function)}
    # A plain Ethernet card must not make up for a card that is off the bus.
    lent = [each for each in physical if is_lent(each) and (is_built_for_jobs(each) or pci_id(each) in in_sight)]
    return UnreadCards(without_ports, [function.address for function in lent])


MANAGEMENT_GBIT = 100
_MOST_LANES = 2
_GPUS_OF_SUCH_BOARDS = ("10de:2901", "10de:3182")  # B200 and B300
_FUNCTIONS_IN_A_GUEST = (2, 4)


def is_management_function(function: PciDevice) -> bool:
    """For an InfiniBand function that is down, or no faster than MANAGEMENT_GBIT."""
    physical = functions_of_the_card(function)
    # No card for a network has four InfiniBand ports, or so few lanes.
    if sum(map(is_infiniband, physical)) >= 4 or (function.link("max")["width"] or 16) <= _MOST_LANES:
        return True
    return any("SW_MNG" in (read_text(each.path / "vpd") or "") for each in physical)  # Only root can read it.


class CardType(NamedTuple):
    model: str | None
    fabric: str


def management_type_in_a_guest(ports: Sequence[tuple[CardType, float | None]], host_root: str) -> CardType | None:
    """A hypervisor gives each function a bus of its own, so only the other ports and their rates can tell."""
    rates: dict[CardType, list[float]] = defaultdict(list)
    for card_type, rate_gbit in ports:
        rates[card_type].append(rate_gbit or 0)
    slow = [each for each in rates if each.fabric == "InfiniBand" and max(rates[each]) <= MANAGEMENT_GBIT]
    if len(slow) != 1:
        return None
    if any(each.fabric == "EFA" for each in rates):  # AWS has no InfiniBand between nodes.
        return slow[0]
    own, has_faster_ports = rates[slow[0]], max(map(max, rates.values())) > MANAGEMENT_GBIT
    if not (len(own) in _FUNCTIONS_IN_A_GUEST and MANAGEMENT_GBIT in own and has_faster_ports):
        return None
    has_such_a_board = any(pci_id(gpu) in _GPUS_OF_SUCH_BOARDS for gpu in nvidia_gpus(host_root))
    return slow[0] if has_such_a_board and is_virtual(Path(host_root)) else None


_DATA_DIRECT = "15b3:2100"
_FIRST_GENERATION = 6  # of PCIe, which ConnectX-8 brought


def _card_uuid(function: PciDevice) -> str | None:
    """The keyword V3 of its vital product data, which only root can read."""
    match = re.search(r"V3.([0-9a-fA-F-]{16,})", read_text(function.path / "vpd") or "", re.DOTALL)
    return match[1] if match else None


def data_direct_links(functions: Sequence[PciDevice], host_root: str) -> dict[PciDevice, PciDevice | None]:
    """Those of the network functions that have one, each with its Data Direct function if that can be told."""
    able = [
        function
        for function in functions
        if pci_id(function).startswith(MELLANOX) and (function.link("max")["gen"] or 0) >= _FIRST_GENERATION
    ]
    if not able:
        return {}
    links = [
        function
        for function in functions_on_the_bus(host_root)
        if pci_id(function) == _DATA_DIRECT and function.driver not in (None, *RESERVING_DRIVERS)
    ]
    if not links:
        return {}
    uuids = dict(zip([*able, *links], read_all_with_deadline(_card_uuid, [*able, *links])))
    by_uuid = {uuids[link]: link for link in links if uuids[link]}
    if matched := {function: by_uuid[uuids[function]] for function in able if uuids[function] in by_uuid}:
        return dict(matched)
    cards = {card_of((physical_function_of(function) or function).address) for function in able}
    return dict.fromkeys(able) if len(links) >= len(cards) else {}
