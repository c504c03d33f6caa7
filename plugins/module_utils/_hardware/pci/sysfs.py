"""The PCI tree, from sysfs. What cannot be read is None.

The few settings that matter in a device's PCI configuration space.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from ..._core.address import parse_address
from ..files import read_integer, read_text

GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0, 7: 128.0}
RESERVING_DRIVERS = ("vfio-pci", "pci-stub", "nvgrace_gpu_vfio_pci")  # They set a GPU aside for a guest.
_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x0300", "0x0302")


def parse_generation(speed: str | None) -> int | None:
    match = re.match(r"([0-9]+(?:\.[0-9]+)?) ?GT/s", speed or "")
    return next((gen for gen, rate in GIGATRANSFERS.items() if match and float(match[1]) == rate), None)


def valid_width(lanes: int | None) -> int | None:
    return lanes if lanes and lanes <= 32 else None


def parse_aer(text: str | None) -> dict[str, int] | None:
    """The counts by name. The TOTAL line is kept apart, as "total": it is not one more kind of error."""
    if text is None:
        return None
    lines = re.findall(r"^(\S.{0,60}?) ([0-9]{1,20})$", text, flags=re.MULTILINE)
    return {"total" if name.startswith("TOTAL_") else name: int(count) for name, count in lines}


def parse_cpu_list(text: str | None) -> set[int]:
    ranges = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text or "")
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


class LinkSpeed(TypedDict):
    gen: int | None
    width: int | None


@dataclass(frozen=True)
class PciDevice:
    path: Path

    @property
    def address(self) -> str:
        return self.path.name

    @property
    def driver(self) -> str | None:
        link = self.path / "driver"
        return link.resolve().name if link.is_symlink() else None

    @property
    def numa_node(self) -> int | None:
        return read_integer(self.path / "numa_node")

    @property
    def local_cpus(self) -> set[int]:
        return parse_cpu_list(read_text(self.path / "local_cpulist"))

    @property
    def socket(self) -> int | None:
        """The processor that it hangs on. That may be split into several NUMA nodes, or into none."""
        devices = next((folder for folder in self.path.resolve().parents if folder.name == "devices"), None)
        if not (devices and (cpus := self.local_cpus)):
            return self.numa_node
        files = (devices / f"system/cpu/cpu{cpu}/topology/physical_package_id" for cpu in (min(cpus), max(cpus)))
        first, last = map(read_integer, files)
        return first if first is not None and first == last else self.numa_node

    @property
    def iommu_mode(self) -> str | None:
        return read_text(self.path / "iommu_group/type")

    def link(self, which: Literal["current", "max"]) -> LinkSpeed:
        return {
            "gen": parse_generation(read_text(self.path / f"{which}_link_speed")),
            "width": valid_width(read_integer(self.path / f"{which}_link_width")),
        }

    def aer(self, kind: str) -> dict[str, int] | None:
        return parse_aer(read_text(self.path / f"aer_dev_{kind}"))

    def config(self) -> bytes:
        try:
            with (self.path / "config").open("rb") as file:
                return file.read(4096)
        except OSError:
            return b""

    def bridges(self) -> list[PciDevice]:
        """The ports between this device and its root complex, the nearest first."""
        bridges = []
        for parent in self.path.resolve().parents:
            if not parse_address(parent.name):
                break
            bridges.append(PciDevice(parent))
        return bridges


def pci_device(host_root: str, address: str) -> PciDevice:
    return PciDevice(Path(host_root, "sys/bus/pci/devices", address))


def functions_on_the_bus(host_root: str) -> list[PciDevice]:
    return [PciDevice(path) for path in sorted(Path(host_root, "sys/bus/pci/devices").glob("*"))]


def nvidia_gpus(host_root: str) -> list[PciDevice]:
    return [
        PciDevice(path)
        for path in sorted(Path(host_root, "sys/bus/pci/devices").glob("*"))
        if read_text(path / "vendor") == _NVIDIA and (read_text(path / "class") or "").startswith(_GPU_CLASSES)
        if not (path / "physfn").exists()  # A virtual function is a slice of a GPU that is already counted.
    ]


def slot_names(host_root: str) -> dict[str | None, str]:
    """The physical slots, by the address of the device in each, without its function: "0000:3b:00"."""
    return {read_text(slot / "address"): slot.name for slot in Path(host_root, "sys/bus/pci/slots").glob("*")}


def aspm_policy(host_root: str) -> str | None:
    match = re.search(r"\[(\w+)\]", read_text(Path(host_root, "sys/module/pcie_aspm/parameters/policy")) or "")
    return match[1] if match else None


_CAPABILITY_POINTER, _HEADER_BYTES, _EXTENDED_START = 0x34, 0x40, 0x100
_PCI_EXPRESS, _ACCESS_CONTROL = 0x10, 0x0D
_DEVICE_CONTROL, _LINK_CONTROL, _ACS_CONTROL = 0x08, 0x10, 0x06
_ACS_REDIRECTS = 0x0C  # Peer-to-peer requests and completions go up to the root complex.
_ASPM = ("off", "L0s", "L1", "L0s L1")


class PciSettings(TypedDict):
    mps_bytes: int | None
    mrrs_bytes: int | None
    aspm: str | None
    acs_redirect: bool | None
    unknown_because: str | None


def _number(config: bytes, offset: int, size: int) -> int | None:
    """None past the end, and for all ones, which is what a vanished device answers."""
    raw = config[offset : offset + size]
    return int.from_bytes(raw, "little") if len(raw) == size and raw != b"\xff" * size else None


def _capabilities(config: bytes) -> Iterator[tuple[int, int]]:
    offset, seen = (_number(config, _CAPABILITY_POINTER, 1) or 0) & 0xFC, set()
    while offset >= _HEADER_BYTES and offset not in seen and (header := _number(config, offset, 2)) is not None:
        seen.add(offset)
        yield header & 0xFF, offset
        offset = header >> 8 & 0xFC


def _extended_capabilities(config: bytes) -> Iterator[tuple[int, int]]:
    offset, seen = _EXTENDED_START, set()
    while offset >= _EXTENDED_START and offset not in seen and (header := _number(config, offset, 4)):
        seen.add(offset)
        yield header & 0xFFFF, offset
        offset = header >> 20 & 0xFFC


def _packet_bytes(field: int) -> int | None:
    return 128 << field if field <= 5 else None


def _why_unknown(config: bytes) -> str:
    if not config:
        return "the configuration space cannot be read"
    if _number(config, 0, 2) is None:
        return "the device does not answer"
    if len(config) < _EXTENDED_START:
        return "only root can read past the first 64 bytes"
    return "the device has no PCI Express capability"


def parse_config(config: bytes) -> PciSettings:
    express = next((offset for kind, offset in _capabilities(config) if kind == _PCI_EXPRESS), None)
    device = None if express is None else _number(config, express + _DEVICE_CONTROL, 2)
    link = None if express is None else _number(config, express + _LINK_CONTROL, 2)
    acs = next((offset for kind, offset in _extended_capabilities(config) if kind == _ACCESS_CONTROL), None)
    control = None if acs is None else _number(config, acs + _ACS_CONTROL, 2)
    return {
        "mps_bytes": None if device is None else _packet_bytes(device >> 5 & 7),
        "mrrs_bytes": None if device is None else _packet_bytes(device >> 12 & 7),
        "aspm": None if link is None else _ASPM[link & 3],
        "acs_redirect": None if control is None else bool(control & _ACS_REDIRECTS),
        "unknown_because": _why_unknown(config) if device is None else None,
    }
