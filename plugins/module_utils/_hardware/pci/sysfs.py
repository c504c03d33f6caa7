"""Reads PCI devices from sysfs: their links, error counters and configuration space. An unreadable value is None."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from ..._core.address import parse_address
from ..files import read_integer, read_text

GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0, 7: 128.0}
# These drivers set a device aside for a guest. gim is AMD's host driver for virtual functions.
RESERVING_DRIVERS = ("vfio-pci", "pci-stub", "nvgrace_gpu_vfio_pci", "gim")
NVIDIA, AMD = "0x10de", "0x1002"
_ACCELERATOR_CLASS = "0x1200"
# The MI100 and the MI200 series call themselves display controllers, as some integrated Radeons do.
_OLDER_INSTINCT_IDS = ("0x7388", "0x738c", "0x738e", "0x7408", "0x740c", "0x740f", "0x7410")
_GPU_CLASSES = ("0x0300", "0x0302")


def parse_generation(speed: str | None) -> int | None:
    """Return the PCIe generation of a speed such as "16.0 GT/s PCIe"."""
    match = re.match(r"([0-9]+(?:\.[0-9]+)?) ?GT/s", speed or "")
    return next((gen for gen, rate in GIGATRANSFERS.items() if match and float(match[1]) == rate), None)


def valid_width(lanes: int | None) -> int | None:
    """Return the lane count, or None if it is no real width, as when the device has no link."""
    return lanes if lanes and lanes <= 32 else None


def parse_aer(text: str | None) -> dict[str, int] | None:
    """Parse a sysfs file of PCIe error counts (AER) into counts by error name. Its TOTAL line gets the key "total"."""
    if text is None:
        return None
    lines = re.findall(r"^(\S.{0,60}?) ([0-9]{1,20})$", text, flags=re.MULTILINE)
    return {"total" if name.startswith("TOTAL_") else name: int(count) for name, count in lines}


def parse_cpu_list(text: str | None) -> set[int]:
    """Return the CPU numbers in a list such as "0-3,8"."""
    ranges = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text or "")
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


class LinkSpeed(TypedDict):
    """A PCIe link's generation and number of lanes."""

    gen: int | None
    width: int | None


@dataclass(frozen=True)
class PciDevice:
    """One PCI function, read from its folder in sysfs."""

    path: Path

    @property
    def address(self) -> str:
        return self.path.name

    @property
    def vendor(self) -> str | None:
        return read_text(self.path / "vendor")

    @property
    def device_id(self) -> str | None:
        return read_text(self.path / "device")

    @property
    def class_code(self) -> str:
        """The PCI class, such as "0x030200". It is empty if it cannot be read."""
        return read_text(self.path / "class") or ""

    @property
    def is_virtual_function(self) -> bool:
        return (self.path / "physfn").exists()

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
        """The CPU socket that the device is attached to, or its NUMA node if sysfs does not show one socket."""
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
        """Return the bridges between this device and its root complex, nearest first."""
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
    """Return the physical NVIDIA GPUs. A virtual function is only a slice of a GPU that is already listed."""
    return [
        device
        for device in functions_on_the_bus(host_root)
        if device.vendor == NVIDIA and device.class_code.startswith(_GPU_CLASSES) and not device.is_virtual_function
    ]


def amd_gpus(host_root: str) -> list[PciDevice]:
    """Return the AMD Instinct cards. A Radeon or an integrated GPU is not one."""
    return [
        device
        for device in functions_on_the_bus(host_root)
        if device.vendor == AMD and not device.is_virtual_function
        if device.class_code.startswith(_ACCELERATOR_CLASS) or device.device_id in _OLDER_INSTINCT_IDS
    ]


def gpus_on_the_bus(host_root: str) -> list[PciDevice]:
    return nvidia_gpus(host_root) + amd_gpus(host_root)


def has_only_amd_gpus(host_root: str) -> bool:
    return bool(amd_gpus(host_root)) and not nvidia_gpus(host_root)


def slot_names(host_root: str) -> dict[str | None, str]:
    """Return the physical slots' names, keyed by the address of the card in each slot, such as "0000:3b:00"."""
    return {read_text(slot / "address"): slot.name for slot in Path(host_root, "sys/bus/pci/slots").glob("*")}


def aspm_policy(host_root: str) -> str | None:
    """Return the kernel's policy for saving power on PCIe links. sysfs marks the chosen policy with brackets."""
    match = re.search(r"\[(\w+)\]", read_text(Path(host_root, "sys/module/pcie_aspm/parameters/policy")) or "")
    return match[1] if match else None


# Offsets, capability IDs and bits in the configuration space, from the PCI Express specification.
_CAPABILITY_POINTER, _HEADER_BYTES, _EXTENDED_START = 0x34, 0x40, 0x100
_PCI_EXPRESS, _ACCESS_CONTROL = 0x10, 0x0D
_DEVICE_CONTROL, _LINK_CONTROL, _ACS_CONTROL = 0x08, 0x10, 0x06
_ACS_REDIRECTS = 0x0C  # The ACS bits that redirect peer-to-peer requests and completions up to the root complex.
_ASPM = ("off", "L0s", "L1", "L0s L1")


class PciSettings(TypedDict):
    """What a device's configuration space says of packet sizes, link power saving and peer-to-peer traffic."""

    mps_bytes: int | None  # Max Payload Size
    mrrs_bytes: int | None  # Max Read Request Size
    aspm: str | None
    acs_redirect: bool | None
    unknown_because: str | None


def _register(config: bytes, offset: int, size: int) -> int | None:
    """Return a register from PCI configuration space, or None if it is past the end of `config` or reads as all ones.

    A device that has fallen off the bus reads as all ones.
    """
    raw = config[offset : offset + size]
    return int.from_bytes(raw, "little") if len(raw) == size and raw != b"\xff" * size else None


def _capabilities(config: bytes) -> Iterator[tuple[int, int]]:
    """Yield the ID and the offset of each capability in the device's linked list."""
    offset, seen = (_register(config, _CAPABILITY_POINTER, 1) or 0) & 0xFC, set()
    while offset >= _HEADER_BYTES and offset not in seen and (header := _register(config, offset, 2)) is not None:
        seen.add(offset)
        yield header & 0xFF, offset
        offset = header >> 8 & 0xFC


def _extended_capabilities(config: bytes) -> Iterator[tuple[int, int]]:
    """Yield the ID and the offset of each PCI Express extended capability."""
    offset, seen = _EXTENDED_START, set()
    while offset >= _EXTENDED_START and offset not in seen and (header := _register(config, offset, 4)):
        seen.add(offset)
        yield header & 0xFFFF, offset
        offset = header >> 20 & 0xFFC


def _packet_bytes(field: int) -> int | None:
    return 128 << field if field <= 5 else None


def _why_unknown(config: bytes) -> str:
    if not config:
        return "the configuration space cannot be read"
    if _register(config, 0, 2) is None:
        return "the device does not answer"
    if len(config) < _EXTENDED_START:
        return "only root can read past the first 64 bytes"
    return "the device has no PCI Express capability"


def parse_config(config: bytes) -> PciSettings:
    express = next((offset for kind, offset in _capabilities(config) if kind == _PCI_EXPRESS), None)
    device_control = None if express is None else _register(config, express + _DEVICE_CONTROL, 2)
    link_control = None if express is None else _register(config, express + _LINK_CONTROL, 2)
    acs = next((offset for kind, offset in _extended_capabilities(config) if kind == _ACCESS_CONTROL), None)
    acs_control = None if acs is None else _register(config, acs + _ACS_CONTROL, 2)
    return {
        "mps_bytes": None if device_control is None else _packet_bytes(device_control >> 5 & 7),
        "mrrs_bytes": None if device_control is None else _packet_bytes(device_control >> 12 & 7),
        "aspm": None if link_control is None else _ASPM[link_control & 3],
        "acs_redirect": None if acs_control is None else bool(acs_control & _ACS_REDIRECTS),
        "unknown_because": _why_unknown(config) if device_control is None else None,
    }
