"""Finds an RDMA device's physical ports: those with a socket for a cable, called "cabled" even if none is plugged in.

A card in switchdev mode also lists ports that exist only in software: one "representor" for each of its PCI functions.
Linux calls the interface of a physical port an "uplink".

A "plane" is one of several separate networks to which one card is wired. Such a card lists the ports of all planes in
one device. With four planes and 12 ports, the physical ports are 3, 6, 9 and 12.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..deadline import read_all_with_deadline
from ..files import read_text
from ..pci.sysfs import PciDevice
from .cards import devices_of, function_of, functions_of_the_card, pci_id

_MOST_PHYSICAL_PORTS = 4


def read_state(path: Path) -> str | None:
    """Return the state's name from a file that reads like "4: ACTIVE"."""
    return (read_text(path) or "").partition(": ")[2] or None


def _port_numbers(device: Path) -> list[int]:
    return sorted(int(folder.name) for folder in device.glob("ports/*") if folder.name.isdecimal())


def _is_active(device: Path, number: int) -> bool:
    return read_state(device / f"ports/{number}/state") == "ACTIVE"


def _physical_port_name(device: Path, netdev: str) -> str:
    """Return an interface's phys_port_name: p0 for a physical port, or pf0vf3 for a virtual function's representor."""
    return read_text(device.parents[1] / "net" / netdev / "phys_port_name") or ""


def _functions_served_by(device: Path) -> list[PciDevice]:
    """Return this RDMA device's PCI function, and the card's identical functions that have no RDMA device."""
    if not (own_function := function_of(device)):
        return []
    same_type = (
        function for function in functions_of_the_card(own_function) if pci_id(function) == pci_id(own_function)
    )
    return [function for function in same_type if function == own_function or not devices_of(function)]


def _uplinks(device: Path) -> list[str]:
    """Return the names of the network interfaces of the device's physical ports, sorted by PCI function."""
    netdevs = [path.name for function in _functions_served_by(device) for path in sorted(function.path.glob("net/*"))]
    return [name for name in netdevs if re.fullmatch(r"p[0-9]+", _physical_port_name(device, name))]


def _uplinks_by_port(numbers: Sequence[int], uplinks: Sequence[str]) -> dict[int, str]:
    """For a card with several planes (separate networks), map each physical port's number to its interface.

    The planes divide the port numbers equally, and each plane's last port is the physical one.
    """
    if len(uplinks) < 2 or len(numbers) % len(uplinks):
        return {}
    step = len(numbers) // len(uplinks)
    return dict(zip(numbers[step - 1 :: step], uplinks))


def netdev_of(folder: Path) -> Path | None:
    """Return the folder in sys/class/net of a RoCE port's interface."""
    device, name = folder.parents[1], read_text(folder / "gid_attrs/ndevs/0")
    # The kernel names no interface for a port with no GID (RDMA address), so find it among the card's interfaces.
    if not name and (function := function_of(device)):
        numbers, uplinks = _port_numbers(device), _uplinks(device)
        interfaces = [path.name for path in function.path.glob("net/*")]
        if planes := _uplinks_by_port(numbers, uplinks):
            name = planes.get(int(folder.name))
        elif len(uplinks) == 1:
            name = uplinks[0]
        elif len(interfaces) == len(numbers) == 1:
            name = interfaces[0]
    return device.parents[1] / "net" / name if name else None


def _cabled_by_uplinks(device: Path, numbers: Sequence[int], uplinks: Sequence[str]) -> set[int]:
    """Return the numbers of the physical ports, if sysfs does not say which port has which interface."""
    if planes := _uplinks_by_port(numbers, uplinks):
        return set(planes)
    # If no physical port's interface is up, an active port must be one that exists only in software.
    if all(read_text(device.parents[1] / "net" / name / "operstate") != "up" for name in uplinks):
        return set()
    for number in (numbers[0], numbers[-1]):  # A card with one physical port, or a bond, lists that port first or last.
        if _is_active(device, number):
            return {number}
    return set()


def _known_cables(device: Path) -> set[int]:
    """Return the numbers of the ports that sysfs shows to be physical. This call hangs if the card is hung."""
    numbers, uplinks = _port_numbers(device), _uplinks(device)
    netdevs = {number: read_text(device / f"ports/{number}/gid_attrs/ndevs/0") for number in numbers}
    if 0 < len(uplinks) < len(numbers) and not any(netdevs.values()):
        return _cabled_by_uplinks(device, numbers, uplinks)
    if len(numbers) <= _MOST_PHYSICAL_PORTS:
        return set(numbers)
    cabled, first_is_active = set(), _is_active(device, 1)
    for number, netdev in netdevs.items():
        if netdev and (name := _physical_port_name(device, netdev)):
            has_a_cable = not re.search("pf|vf|sf", name)
        elif netdev or number == 1 or not first_is_active:
            has_a_cable = _is_active(device, number)
        else:
            has_a_cable = False
        if has_a_cable:
            cabled.add(number)
    return cabled


def _plane_counts(device: Path) -> set[int]:
    """Guess how many planes (separate networks) the card has: one for each PCI function, or for each physical port.

    A bond has no planes, so it gets no guess.
    """
    return set() if "bond" in device.name else {len(_functions_served_by(device)), len(_uplinks(device))}


def _with_planes_that_are_down(known: set[int], port_count: int, plane_counts: set[int]) -> set[int]:
    """Add the physical ports whose link is down, which look like unused port numbers in sysfs.

    Physical ports are evenly spaced: if 3, 6 and 12 are known on a card with 12 ports, 9 is added.
    """
    steps = [port_count // count for count in plane_counts if 1 < count < port_count and port_count % count == 0]
    if known:  # A guest may see only one PCI function of the card, so also work out the spacing from the known ports.
        steps.append(math.gcd(port_count, *known))
    fitting = [step for step in steps if step > 1 and all(number % step == 0 for number in known)]
    if not fitting:
        return known
    return set(range(min(fitting), port_count + 1, min(fitting)))


def cabled_ports(devices: Sequence[Path]) -> list[Path]:
    """Return the sysfs folders of the devices' physical ports.

    A port that is down may not look physical. So a port number that is physical on one card counts as physical on all
    cards of that type.
    """
    numbers = {device: _port_numbers(device) for device in devices}
    multi_port = [device for device in devices if len(numbers[device]) > 1]
    types = {device: (read_text(device / "board_id") or device.name, len(numbers[device])) for device in multi_port}
    known: dict[tuple[str, int], set[int]] = defaultdict(set)
    plane_counts: dict[tuple[str, int], set[int]] = defaultdict(set)
    for device, cables in zip(multi_port, read_all_with_deadline(_known_cables, multi_port)):
        if cables is not None:
            known[types[device]] |= cables
            plane_counts[types[device]] |= _plane_counts(device)
    for device in multi_port:
        card_type = types[device]
        cabled = _with_planes_that_are_down(known[card_type], len(numbers[device]), plane_counts[card_type])
        numbers[device] = sorted(cabled) or [1]
    return [device / f"ports/{number}" for device in devices for number in numbers[device]]
