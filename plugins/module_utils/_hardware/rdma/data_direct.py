"""On a GB300, a ConnectX-8 has a second PCI function beside its GPU. NCCL's traffic takes that link."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._core.address import card_of
from ..deadline import read_all_with_deadline
from ..files import read_text
from ..pci.sysfs import RESERVING_DRIVERS, PciDevice, functions_on_the_bus
from .cards import MELLANOX, pci_id, physical_function_of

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
