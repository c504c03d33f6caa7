"""Network cards as the PCI bus shows them, whether or not they have an RDMA device.

A card has one or more PCI functions, and a function may have an RDMA device, such as mlx5_0. This file finds the cards
whose ports cannot be read, the card that manages a board's NVSwitches, and a card's extra PCIe link to its GPU, which
NVIDIA calls Data Direct.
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

MELLANOX = "15b3:"  # the start of every Mellanox card's PCI id
FAST_ETHERNET_GBIT = 200  # A card this fast is meant for GPU jobs' traffic. Other networks have 100 Gb/s at most.
FULL_WIDTH = 16  # An Ethernet card for GPU jobs' traffic has 16 PCIe lanes.
_EFA = "1d0f:efa"
_ETHERNET_CLASS, _INFINIBAND_CLASS = "0x0200", "0x0207"
_GUEST_OR_DPDK_DRIVERS = (*RESERVING_DRIVERS, "igb_uio", "uio_pci_generic")


def pci_id(function: PciDevice) -> str:
    """Return the vendor and device numbers as lspci -n writes them, such as "15b3:1021"."""
    numbers = (read_text(function.path / name) for name in ("vendor", "device"))
    return ":".join(number.removeprefix("0x") for number in numbers if number)


def function_of(device: Path) -> PciDevice | None:
    """Return the PCI function of an RDMA device, given the device's folder in sys/class/infiniband."""
    path = (device / "device").resolve()
    return PciDevice(path) if parse_address(path.name) else None


def physical_function_of(function: PciDevice) -> PciDevice | None:
    """Return the physical function of an SR-IOV virtual function.

    Return None if this is not a virtual function, or if we are in a guest, which cannot see the physical one.
    """
    link = function.path / "physfn"
    return PciDevice(link.resolve()) if link.exists() else None


def functions_of_the_card(function: PciDevice) -> list[PciDevice]:
    """Return all physical functions of the card that this function is on."""
    paths = sorted(function.path.resolve().parent.glob(f"{card_of(function.address)}.?"))
    return [PciDevice(path) for path in paths if not (path / "physfn").exists()]


def devices_of(function: PciDevice) -> list[Path]:
    """Return the folders of the function's RDMA devices."""
    return sorted(function.path.glob("infiniband/*"))


def is_lent(function: PciDevice) -> bool:
    """Whether the function's RDMA device is in another network namespace, such as a pod's. Its folder is then empty."""
    return (function.path / "infiniband").is_dir() and not devices_of(function)


def is_infiniband(function: PciDevice) -> bool:
    return function.class_code.startswith(_INFINIBAND_CLASS)


def is_efa(function: PciDevice) -> bool:
    return pci_id(function).startswith(_EFA)


def _has_an_interface(function: PciDevice) -> bool:
    """Whether the function has a network interface, in this network namespace or another."""
    return (function.path / "net").exists() or any(function.path.glob("virtio*"))


def _has_a_fast_interface(function: PciDevice) -> bool:
    speeds_mbit = (read_integer(path) or 0 for path in function.path.glob("net/*/speed"))
    return any(speed >= 1000 * FAST_ETHERNET_GBIT for speed in speeds_mbit)


def _shares_a_device(function: PciDevice, host_root: str) -> bool:
    """Whether all of the card's PCI functions share one RDMA device, as in a bond or a device with several ports."""
    names = (device.name for other in functions_of_the_card(function) for device in devices_of(other))
    return any("bond" in name or Path(host_root, "sys/class/infiniband", name, "ports/2").exists() for name in names)


def _should_have_a_device(function: PciDevice, ids_with_a_device: set[str]) -> bool:
    """Whether a function with no RDMA device looks like an RDMA card whose driver did not start."""
    if is_infiniband(function) or is_efa(function):
        return True
    is_like_an_rdma_card = pci_id(function) in ids_with_a_device
    if _has_an_interface(function):  # The driver did start. RDMA may be off on purpose, unless the card is fast.
        return is_like_an_rdma_card and bool(read_all_with_deadline(_has_a_fast_interface, [function])[0])
    return is_like_an_rdma_card or pci_id(function).startswith(MELLANOX) or function.link("max")["width"] == FULL_WIDTH


def is_built_for_jobs(function: PciDevice) -> bool:
    """Guess whether the card is meant for GPU jobs' traffic. All are, except Ethernet with under 16 PCIe lanes."""
    is_narrow = (function.link("max")["width"] or FULL_WIDTH) < FULL_WIDTH
    return is_infiniband(function) or is_efa(function) or not is_narrow


class UnreadCards(NamedTuple):
    """The PCI addresses of the physical functions whose ports cannot be read."""

    without_ports: list[str]  # No driver has made an RDMA device.
    lent: list[str]  # The RDMA device is in another network namespace.


def unread_cards(host_root: str) -> UnreadCards:
    network_functions = [
        function
        for function in functions_on_the_bus(host_root)
        if function.class_code.startswith((_ETHERNET_CLASS, _INFINIBAND_CLASS))
    ]
    physical = [function for function in network_functions if not function.is_virtual_function]
    ids_with_a_device = {pci_id(function) for function in physical if (function.path / "infiniband").exists()}
    without_ports = [
        function.address
        for function in physical
        if not (function.path / "infiniband").exists() and function.driver not in _GUEST_OR_DPDK_DRIVERS
        if _should_have_a_device(function, ids_with_a_device) and not _shares_a_device(function, host_root)
    ]
    # In a pod that was given virtual functions, the host's physical functions are in another network namespace. They
    # are not the pod's cards, so do not list them.
    parents_of_our_functions = (
        physical_function_of(function) for function in network_functions if devices_of(function)
    )
    if any(function and is_lent(function) for function in parents_of_our_functions):
        return UnreadCards(without_ports, [])
    readable_ids = {pci_id(function) for function in physical if devices_of(function)}
    # A card in another network namespace ("lent") counts towards the expected number of ports. So leave out ordinary
    # Ethernet cards, which would make up for a missing RDMA card.
    lent = [
        function
        for function in physical
        if is_lent(function) and (is_built_for_jobs(function) or pci_id(function) in readable_ids)
    ]
    return UnreadCards(without_ports, [function.address for function in lent])


# From Blackwell on, an HGX board has an InfiniBand card of its own through which its NVSwitches are managed.
MANAGEMENT_GBIT = 100
_MAX_MANAGEMENT_LANES = 2
_BLACKWELL_HGX_GPUS = ("10de:2901", "10de:3182")  # B200 and B300
_MANAGEMENT_PORT_COUNTS = (2, 4)


def is_management_function(function: PciDevice) -> bool:
    """Whether this PCI function manages NVSwitches. Call this only for InfiniBand that is down or 100 Gb/s at most."""
    physical = functions_of_the_card(function)
    # A card for traffic between nodes never has four InfiniBand ports, or as few as two PCIe lanes.
    if sum(map(is_infiniband, physical)) >= 4 or (function.link("max")["width"] or 16) <= _MAX_MANAGEMENT_LANES:
        return True
    # The card's vital product data (vpd) marks a management card. Only root can read it.
    return any("SW_MNG" in (read_text(other.path / "vpd") or "") for other in physical)


class CardType(NamedTuple):
    model: str | None
    fabric: str


def management_type_in_a_guest(ports: Sequence[tuple[CardType, float | None]], host_root: str) -> CardType | None:
    """Return which type of card manages the NVSwitches, given each port's card type and rate.

    A hypervisor puts each function on a bus of its own, so `is_management_function` cannot see the whole card. The
    management card is then recognised as the only slow InfiniBand card.
    """
    rates: dict[CardType, list[float]] = defaultdict(list)
    for card_type, rate_gbit in ports:
        rates[card_type].append(rate_gbit or 0)
    slow = [
        card_type
        for card_type in rates
        if card_type.fabric == "InfiniBand" and max(rates[card_type]) <= MANAGEMENT_GBIT
    ]
    if len(slow) != 1:
        return None
    # AWS joins nodes by EFA, so any InfiniBand card there is for management.
    if any(card_type.fabric == "EFA" for card_type in rates):
        return slow[0]
    slow_rates, has_faster_ports = rates[slow[0]], max(map(max, rates.values())) > MANAGEMENT_GBIT
    if not (len(slow_rates) in _MANAGEMENT_PORT_COUNTS and MANAGEMENT_GBIT in slow_rates and has_faster_ports):
        return None
    is_blackwell_hgx = any(pci_id(gpu) in _BLACKWELL_HGX_GPUS for gpu in nvidia_gpus(host_root))
    return slow[0] if is_blackwell_hgx and is_virtual(Path(host_root)) else None


# On a GB300, a ConnectX-8 card has a second PCIe link, close to its GPU, which NCCL's traffic takes. NVIDIA calls it
# Data Direct, and it appears as a PCI function with this id.
_DATA_DIRECT_ID = "15b3:2100"
_DATA_DIRECT_PCIE_GEN = 6  # ConnectX-8 is the first card with PCIe Gen6.


def _card_uuid(function: PciDevice) -> str | None:
    """Return the card's UUID from the keyword V3 of its vital product data, which only root can read."""
    match = re.search(r"V3.([0-9a-fA-F-]{16,})", read_text(function.path / "vpd") or "", re.DOTALL)
    return match[1] if match else None


def data_direct_links(functions: Sequence[PciDevice], host_root: str) -> dict[PciDevice, PciDevice | None]:
    """Map each card's PCI function to the PCI function of its second link to a GPU (Data Direct).

    A card without Data Direct is left out. The value is None if we cannot tell which link is the card's.
    """
    candidates = [
        function
        for function in functions
        if pci_id(function).startswith(MELLANOX) and (function.link("max")["gen"] or 0) >= _DATA_DIRECT_PCIE_GEN
    ]
    if not candidates:
        return {}
    links = [
        function
        for function in functions_on_the_bus(host_root)
        if pci_id(function) == _DATA_DIRECT_ID and function.driver not in (None, *RESERVING_DRIVERS)
    ]
    if not links:
        return {}
    uuids = dict(zip([*candidates, *links], read_all_with_deadline(_card_uuid, [*candidates, *links])))
    by_uuid = {uuids[link]: link for link in links if uuids[link]}
    if matched := {function: by_uuid[uuids[function]] for function in candidates if uuids[function] in by_uuid}:
        return dict(matched)
    # Without the cards' UUIDs, links cannot be matched to cards. If there are enough links, assume each card has one.
    cards = {card_of((physical_function_of(function) or function).address) for function in candidates}
    return dict.fromkeys(candidates) if len(links) >= len(cards) else {}
