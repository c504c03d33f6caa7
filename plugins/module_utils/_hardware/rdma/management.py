"""From Blackwell on, an HGX board's NVSwitches are managed through an InfiniBand card of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..files import read_text
from ..host import is_virtual
from ..pci.sysfs import PciDevice, nvidia_gpus
from .cards import functions_of_the_card, is_infiniband, pci_id

MANAGEMENT_GBIT = 100
_MOST_LANES = 2
_GPUS_OF_SUCH_BOARDS = ("10de:2901", "10de:3182")  # B200 and B300
_FUNCTIONS_IN_A_GUEST = (2, 4)


def is_marked(function: PciDevice) -> bool:
    """For an InfiniBand function that is down, or no faster than MANAGEMENT_GBIT."""
    physical = functions_of_the_card(function)
    # No card for a network has four InfiniBand ports, or so few lanes.
    if sum(map(is_infiniband, physical)) >= 4 or (function.link("max")["width"] or 16) <= _MOST_LANES:
        return True
    return any("SW_MNG" in (read_text(each.path / "vpd") or "") for each in physical)  # Only root can read it.


class CardType(NamedTuple):
    model: str | None
    fabric: str


def type_in_a_guest(ports: Sequence[tuple[CardType, float | None]], host_root: str) -> CardType | None:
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
