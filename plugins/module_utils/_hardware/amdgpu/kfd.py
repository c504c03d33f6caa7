"""Reads KFD, the part of amdgpu that runs compute jobs: each card's partitions, and the processes that use them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from ..._core.address import Address, card_of
from ..files import read_integer, read_text
from ..pci.sysfs import amd_gpus

_KFD = "sys/class/kfd/kfd"


def _properties(folder: Path) -> dict[str, int]:
    lines = re.findall(r"^(\w+) ([0-9]{1,20})$", read_text(folder / "properties") or "", re.MULTILINE)
    return {name: int(value) for name, value in lines}


class Partition(NamedTuple):
    """What a job sees as one GPU. A card in the mode SPX has one partition, and an MI300X in CPX has eight."""

    folder: Path
    address: str  # the card's PCI address, with the partition's number in place of the function
    properties: dict[str, int]

    @property
    def architecture(self) -> str | None:
        """Such as gfx90a, which KFD writes as 90010."""
        version = self.properties.get("gfx_target_version")
        return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None

    @property
    def largest_cache_bytes(self) -> int:
        return max((_properties(cache).get("size", 0) for cache in self.folder.glob("caches/*")), default=0) * 1024


def all_partitions(host_root: str) -> list[Partition]:
    """Return the partitions of all AMD GPUs, in the order in which ROCm numbers them."""
    partitions = []
    for folder in sorted(Path(host_root, _KFD, "topology/nodes").glob("[0-9]*"), key=lambda path: int(path.name)):
        properties = _properties(folder)
        if properties.get("simd_count"):  # KFD also lists the CPUs.
            location = properties.get("location_id", 0)
            address = Address(properties.get("domain", 0), location >> 8 & 0xFF, location >> 3 & 0x1F, location & 7)
            partitions.append(Partition(folder, str(address), properties))
    return partitions


def partitions_of(host_root: str, address: str) -> list[Partition]:
    """Return the partitions of the card at this PCI address."""
    # A guest may have several cards as functions of one PCI device. Each of those is one partition.
    other_cards = {card.address for card in amd_gpus(host_root)} - {address}
    return [
        partition
        for partition in all_partitions(host_root)
        if card_of(partition.address) == card_of(address) and partition.address not in other_cards
    ]


def memory_by_process(host_root: str, partitions: list[Partition]) -> dict[int, int]:
    """Return the bytes that each process holds on these partitions, by its pid on the host."""
    files = [f"vram_{read_integer(partition.folder / 'gpu_id')}" for partition in partitions]
    return {
        int(process.name): sum(read_integer(process / file) or 0 for file in files)
        for process in Path(host_root, _KFD, "proc").glob("[0-9]*")
    }
