"""What is recorded of the PCIe links between a GPU and its root port."""

from __future__ import annotations

from typing import TypedDict

from .config_space import PciSettings


class NewAerErrors(TypedDict):
    correctable: int | None
    nonfatal: int | None
    fatal: int | None
    by_name: dict[str, int]


class HopErrors(TypedDict):
    downstream: str
    upstream: str | None
    gen: int | None  # under load, as is the width
    width: int | None
    aer: NewAerErrors


class Hop(HopErrors):
    capable_gen: int | None
    capable_width: int | None
    gen_before: int | None
    width_before: int | None
    gen_after: int | None
    width_after: int | None
    config: dict[str, PciSettings]  # by each end's address


def hop_name(hop: HopErrors) -> str:
    return f"{hop['upstream'] or 'host'} -> {hop['downstream']}"
