"""Which of an RDMA device's ports have a cable.

A card in switchdev mode lists a port for each of its functions, and one for each cable, which Linux calls an uplink.
A card with several planes does so in one device. With four planes and 12 ports, ports 3, 6, 9 and 12 have the cables.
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
    """The name in "4: ACTIVE"."""
    return (read_text(path) or "").partition(": ")[2] or None


def _port_numbers(device: Path) -> list[int]:
    return sorted(int(folder.name) for folder in device.glob("ports/*") if folder.name.isdecimal())


def _is_active(device: Path, number: int) -> bool:
    return read_state(device / f"ports/{number}/state") == "ACTIVE"


def _name_in_the_card(device: Path, netdev: str) -> str:
    """Such as p0 for an uplink, and pf0vf3 for the representor of a virtual function."""
    return read_text(device.parents[1] / "net" / netdev / "phys_port_name") or ""


def _functions(device: Path) -> list[PciDevice]:
    """Its own, and those of the card that are like it and have no device."""
    if not (own := function_of(device)):
        return []
    alike = (function for function in functions_of_the_card(own) if pci_id(function) == pci_id(own))
    return [function for function in alike if function == own or not devices_of(function)]


def _uplinks(device: Path) -> list[str]:
    """The interfaces of its cables, in the order of the card's functions."""
    netdevs = [path.name for function in _functions(device) for path in sorted(function.path.glob("net/*"))]
    return [name for name in netdevs if re.fullmatch(r"p[0-9]+", _name_in_the_card(device, name))]


def _planes(numbers: Sequence[int], uplinks: Sequence[str]) -> dict[int, str]:
    """Each plane has as many ports as the others, and its uplink is the last of them."""
    if len(uplinks) < 2 or len(numbers) % len(uplinks):
        return {}
    step = len(numbers) // len(uplinks)
    return dict(zip(numbers[step - 1 :: step], uplinks))


def netdev_of(folder: Path) -> Path | None:
    """A RoCE port's folder in sys/class/net. A port without a GID has no name in gid_attrs."""
    device, name = folder.parents[1], read_text(folder / "gid_attrs/ndevs/0")
    if not name and (function := function_of(device)):
        numbers, uplinks = _port_numbers(device), _uplinks(device)
        own = [path.name for path in function.path.glob("net/*")]
        if planes := _planes(numbers, uplinks):
            name = planes.get(int(folder.name))
        elif len(uplinks) == 1:
            name = uplinks[0]
        elif len(own) == len(numbers) == 1:
            name = own[0]
    return device.parents[1] / "net" / name if name else None


def _by_uplinks(device: Path, numbers: Sequence[int], uplinks: Sequence[str]) -> set[int]:
    if planes := _planes(numbers, uplinks):
        return set(planes)
    # A single cable or a bond is at the first port or the last. While it is down, an active port is a representor.
    if all(read_text(device.parents[1] / "net" / name / "operstate") != "up" for name in uplinks):
        return set()
    return set([number for number in (numbers[0], numbers[-1]) if _is_active(device, number)][:1])


def _known_cables(device: Path) -> set[int]:
    """The ports that the device itself shows to have a cable. It hangs if the card does."""
    numbers, uplinks = _port_numbers(device), _uplinks(device)
    netdevs = {number: read_text(device / f"ports/{number}/gid_attrs/ndevs/0") for number in numbers}
    if 0 < len(uplinks) < len(numbers) and not any(netdevs.values()):
        return _by_uplinks(device, numbers, uplinks)
    if len(numbers) <= _MOST_PHYSICAL_PORTS:
        return set(numbers)
    found, first_is_active = set(), _is_active(device, 1)
    for number, netdev in netdevs.items():
        if netdev and (name := _name_in_the_card(device, netdev)):
            has_a_cable = not re.search("pf|vf|sf", name)
        elif netdev or number == 1 or not first_is_active:
            has_a_cable = _is_active(device, number)
        else:
            has_a_cable = False
        if has_a_cable:
            found.add(number)
    return found


def _plane_counts(device: Path) -> set[int]:
    """Each plane has a function and an uplink. So has each member of a bond, which is no plane."""
    return set() if "bond" in device.name else {len(_functions(device)), len(_uplinks(device))}


def _with_planes_that_are_down(known: set[int], port_count: int, plane_counts: set[int]) -> set[int]:
    """Such a plane may read just as an unused port does, but planes are evenly spaced."""
    steps = [port_count // count for count in plane_counts if 1 < count < port_count and port_count % count == 0]
    if known:  # A guest may see only one function. Then the planes that are up give the least that there are.
        steps.append(math.gcd(port_count, *known))
    fitting = [step for step in steps if step > 1 and all(number % step == 0 for number in known)]
    return set(range(min(fitting), port_count + 1, min(fitting))) if fitting else known


def cabled_ports(devices: Sequence[Path]) -> list[Path]:
    """Their folders. What one card shows holds for all of its type, so that a port which is down is still listed."""
    numbers = {device: _port_numbers(device) for device in devices}
    with_several = [device for device in devices if len(numbers[device]) > 1]
    types = {device: (read_text(device / "board_id") or device.name, len(numbers[device])) for device in with_several}
    known: dict[tuple[str, int], set[int]] = defaultdict(set)
    plane_counts: dict[tuple[str, int], set[int]] = defaultdict(set)
    for device, cables in zip(with_several, read_all_with_deadline(_known_cables, with_several)):
        known[types[device]] |= cables or set()
        plane_counts[types[device]] |= _plane_counts(device) if cables is not None else set()
    for device in with_several:
        kind = types[device]
        numbers[device] = sorted(_with_planes_that_are_down(known[kind], len(numbers[device]), plane_counts[kind])) or [
            1
        ]
    return [device / f"ports/{number}" for device in devices for number in numbers[device]]
