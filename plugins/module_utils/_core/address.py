"""PCI addresses, in the spellings of NVML, sysfs, lspci and the kernel log."""

from __future__ import annotations

import re
from typing import NamedTuple

_ADDRESS = re.compile(r"(?:pci:)?(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])(?:\.([0-7]))?")


class Address(NamedTuple):
    domain: int
    bus: int
    device: int
    function: int

    def __str__(self) -> str:
        return f"{self.domain:04x}:{self.bus:02x}:{self.device:02x}.{self.function}"


def parse_address(text: str) -> Address | None:
    """Return None if the text is not a PCI address. A domain or function that is left out is 0."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    return Address(*(int(part or "0", 16) for part in match.groups())) if match else None


def canonical_address(text: str) -> str | None:
    """Return the address as sysfs spells it: 00000000:3B:00.0 becomes 0000:3b:00.0."""
    address = parse_address(text)
    return str(address) if address else None


def card_of(address: str) -> str:
    """Drop the function number: 0000:3b:00.1 becomes 0000:3b:00. sysfs gives a slot's address in this form."""
    return address.partition(".")[0]
