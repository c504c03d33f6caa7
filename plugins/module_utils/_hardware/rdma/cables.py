"""Finds which of an RDMA device's ports have a cable.

A card in switchdev mode lists a port for each cable, which Linux calls an uplink. It also lists a port for each of its
functions, called a representor, which has no cable.

A card with several planes has a cable to each of several separate networks, and lists all ports in one device. With
four planes and 12 ports, ports 3, 6, 9 and 12 have the cables.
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
    """Return the card's name for an interface: p0 for an uplink, or pf0vf3 for a virtual function's representor."""
    return read_text(device.parents[1] / "net" / netdev / "phys_port_name") or ""


def _functions_served_by(device: Path) -> list[PciDevice]:
    """Return the device's PCI function, and the card's other functions of that type that have no RDMA device."""
    if not (own_function := function_of(device)):
        return []
    same_type = (
        function for function in functions_of_the_card(own_function) if pci_id(function) == pci_id(own_function)
    )
    return [function for function in same_type if function == own_function or not devices_of(function)]


def _uplinks(device: Path) -> list[str]:
    """Return the names of the interfaces that have the device's cables, in the order of the card's functions."""
    netdevs = [path.name for function in _functions_served_by(device) for path in sorted(function.path.glob("net/*"))]
    return [name for name in netdevs if re.fullmatch(r"p[0-9]+", _physical_port_name(device, name))]


def _uplinks_by_port(numbers: Sequence[int], uplinks: Sequence[str]) -> dict[int, str]:
    """Map each plane's cabled port number to its uplink. Each plane has as many ports, and its last has the cable."""
    if len(uplinks) < 2 or len(numbers) % len(uplinks):
        return {}
    step = len(numbers) // len(uplinks)
    return dict(zip(numbers[step - 1 :: step], uplinks))


def netdev_of(folder: Path) -> Path | None:
    """Return the folder in sys/class/net of a RoCE port's interface."""
    device, name = folder.parents[1], read_text(folder / "gid_attrs/ndevs/0")
    # gid_attrs names no interface for a port that has no GID, so work the name out from the card.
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
    """Return the cabled port numbers of a device whose ports name no interface."""
    if planes := _uplinks_by_port(numbers, uplinks):
        return set(planes)
    # While every uplink is down, an active port can only be a representor.
    if all(read_text(device.parents[1] / "net" / name / "operstate") != "up" for name in uplinks):
        return set()
    for number in (numbers[0], numbers[-1]):  # A single cable or a bond is at the first port or the last.
        if _is_active(device, number):
            return {number}
    return set()


def _known_cables(device: Path) -> set[int]:
    """Return the numbers of the ports that this device shows to have a cable. The call hangs if the card does."""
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
    """Return guesses at the number of planes: one for each function, or one for each uplink. A bond has no planes."""
    return set() if "bond" in device.name else {len(_functions_served_by(device)), len(_uplinks(device))}


def _with_planes_that_are_down(known: set[int], port_count: int, plane_counts: set[int]) -> set[int]:
    """Add the cabled ports of planes that are down. They look unused, so find them by the even spacing of planes."""
    steps = [port_count // count for count in plane_counts if 1 < count < port_count and port_count % count == 0]
    if known:  # A guest may see only one function, so also take the spacing from the planes that are up.
        steps.append(math.gcd(port_count, *known))
    fitting = [step for step in steps if step > 1 and all(number % step == 0 for number in known)]
    if not fitting:
        return known
    return set(range(min(fitting), port_count + 1, min(fitting)))


def cabled_ports(devices: Sequence[Path]) -> list[Path]:
    """Return the folders of the devices' ports that have a cable.

    What one card shows is applied to all cards of its type, so that a port which is down is still listed.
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
