"""Prints the PCI tree, the kernel log and amdgpu's files for a node's evidence.

Each print_ function is the main function of a child process, because even reading sysfs can hang on a faulty device.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator

from ..._core.address import card_of
from ..._hardware.files import read_text
from ..._hardware.kernel_log.sources import KMSG, UnreadableLog, file_chunks, open_file, read_ring, ring_with_lost_lines
from ..._hardware.kernel_log.timestamps import read_clock
from ..._hardware.pci.sysfs import LinkSpeed, PciDevice, amd_gpus, functions_on_the_bus, slot_names

GAVE_UP = 3  # The exit code of a reader that could not finish. Its last line of output says why.
_WHOLE_BOOT_S = 3650 * 86400  # How far back to read the log: longer than any uptime, so it covers the whole boot.
# Only files that a read leaves as they are. A read of xgmi_error would clear it.
_AMD_FILES = (
    *("unique_id", "serial_number", "product_*", "vbios_version", "fw_version/*", "current_*_partition"),
    *("mem_info_vram_*", "pcie_replay_count", "xgmi_physical_id", "xgmi_num_*", "xgmi_port_num"),
    *("ras/*_err_count", "ras/aca_*", "ras/features", "ras/event_state", "ras/gpu_vram_bad_pages"),
    *("hwmon/*/temp*", "hwmon/*/power1_*"),
)
_KMSG_PREFIX = re.compile(rb"^\d+,\d+,(\d+),[^;\n]*;", re.MULTILINE)


def _give_up(why: str) -> None:
    sys.stdout.buffer.write(f"\n{why}".encode())
    sys.exit(GAVE_UP)


def _link_text(link: LinkSpeed) -> str:
    return f"Gen{link['gen'] or '?'} x{link['width'] or '?'}"


def _device_details(device: PciDevice, slots: dict[str | None, str]) -> Iterator[str]:
    vendor, model, kind = (read_text(device.path / name) or "?" for name in ("vendor", "device", "class"))
    yield f"{device.address} [{vendor}:{model}] class {kind}"
    if driver := device.driver:
        yield f"driver {driver}"
    if slot := slots.get(card_of(device.address)):
        yield f"slot {slot}"
    if (fastest := device.link("max"))["width"]:
        yield f"link {_link_text(device.link('current'))} of {_link_text(fastest)}"
    for severity in ("correctable", "nonfatal", "fatal"):
        if count := (device.aer(severity) or {}).get("total"):
            yield f"AER {severity} {count}"


def print_pci_tree(host_root: str) -> None:
    """Print one indented line for each device. This reads sysfs, because many nodes have no lspci."""
    paths = sorted(function.path.resolve() for function in functions_on_the_bus(host_root))
    slots = slot_names(host_root)
    if not paths:
        _give_up("sysfs lists no PCI device.")
    for device in map(PciDevice, paths):
        print("  " * len(device.bridges()) + ", ".join(_device_details(device, slots)), flush=True)


def print_amd_sysfs(host_root: str) -> None:
    """Print the driver's files of each AMD card, so that a node without amd-smi has evidence too."""
    for card in amd_gpus(host_root):
        for path in (path for pattern in _AMD_FILES for path in sorted(card.path.glob(pattern))):
            text = read_text(path)
            print(f"{card.address}/{path.relative_to(card.path)}: {'unreadable' if text is None else text}", flush=True)


def _in_dmesg_format(chunk: bytes) -> bytes:
    return _KMSG_PREFIX.sub(lambda match: b"[%5d.%06d] " % divmod(int(match[1]), 1_000_000), chunk)


def _log_chunks(host_root: str, path: str) -> Iterator[bytes]:
    if path in ("", KMSG):
        chunks = ring_with_lost_lines(read_ring(), read_clock(host_root), host_root, _WHOLE_BOOT_S)
        yield from map(_in_dmesg_format, chunks)
    else:
        with open_file(path) as file:
            yield from file_chunks(file)


def print_kernel_log(host_root: str, path: str) -> None:
    """Print the log file at `path`. With no path, print the kernel's ring buffer.

    Lines that the ring buffer has already overwritten are taken from systemd's journal, and printed first.
    """
    try:
        sys.stdout.buffer.writelines(_log_chunks(host_root, path))
    except UnreadableLog as why:
        _give_up(f"{path or 'The ring buffer'} could not be read in full: {why}.")
