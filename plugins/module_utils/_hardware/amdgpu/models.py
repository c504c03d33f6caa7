"""The Instinct models, by PCI device id. A model that is not listed is tested too, with no floor for its memory."""

from __future__ import annotations

from typing import NamedTuple


class Model(NamedTuple):
    name: str
    memory_gbs: float | None  # the data sheet's memory bandwidth; on an MI250, that of one of its two dies


MODELS: dict[str | None, Model] = {
    "0x738c": Model("AMD Instinct MI100", 1228.8),
    "0x740f": Model("AMD Instinct MI210", 1638.4),
    "0x740c": Model("AMD Instinct MI250", 1638.4),
    "0x7408": Model("AMD Instinct MI250X", 1638.4),
    "0x74a0": Model("AMD Instinct MI300A", None),
    "0x74a1": Model("AMD Instinct MI300X", 5300),
    "0x74b5": Model("AMD Instinct MI300X VF", None),  # A virtual function may be only a part of a card.
    "0x74a2": Model("AMD Instinct MI308X", None),
    "0x74a5": Model("AMD Instinct MI325X", 6000),
    "0x75a0": Model("AMD Instinct MI350X", 8000),
    "0x75a3": Model("AMD Instinct MI355X", 8000),
}
# These come eight to a board, on which each card has an xGMI link to every other.
BOARD_MODELS = tuple(f"AMD Instinct {name}" for name in ("MI300X", "MI308X", "MI325X", "MI350X", "MI355X"))
