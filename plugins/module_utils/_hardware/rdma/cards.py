"""Network cards as the PCI bus shows them, whether or not they have an RDMA device."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..._core.address import card_of, parse_address
from ..deadline import read_all_with_deadline
from ..files import read_integer, read_text
from ..pci.sysfs import RESERVING_DRIVERS, PciDevice, functions_on_the_bus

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
