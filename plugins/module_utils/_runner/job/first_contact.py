"""Answers a controller's first questions about a node that is not in its history, such as whether it has GPUs.

The playbooks `onboard` and `patrol` ask first, so that they do not needlessly reserve a node or install on it.
"""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from ..._hardware.pci.sysfs import AMD, NVIDIA, PciDevice, functions_on_the_bus
from ..journal import LOAD_DONE, LOAD_TRIED, read_entries, seconds_since

# PCI class codes. An NVSwitch is an "other bridge".
_VGA, _OTHER_BRIDGE = "0x0300", "0x0680"
_GPU_CLASSES = ("0x0302", "0x0380", "0x1200")  # 3D controller, other display controller, processing accelerator
# The driver's files show a GPU where the PCI bus does not: in a sandbox, or after the GPU has fallen off the bus.
_DRIVER_FILES = ("dev/nvidia[0-9]*", "dev/dxg", "proc/driver/nvidia/gpus/*")


class FirstContact(TypedDict):
    has_or_had_gpus: bool
    # Seconds since a load test last began, and since one last tested all GPUs. Ages work even on a wrongly set clock.
    tried_s_ago: float | None
    loaded_s_ago: float | None


def _is_gpu_or_nvswitch(device: PciDevice) -> bool:
    """A BMC's VGA chip does not count. An NVSwitch counts, because it proves a GPU node even if all GPUs are gone."""
    vendor, pci_class = device.vendor, device.class_code[:6]
    return pci_class in _GPU_CLASSES or (vendor, pci_class) in ((NVIDIA, _VGA), (AMD, _VGA), (NVIDIA, _OTHER_BRIDGE))


def _has_or_had_gpus(host_root: str) -> bool:
    root = Path(host_root)
    if any(map(_is_gpu_or_nvswitch, functions_on_the_bus(host_root))):
        return True
    if any(any(root.glob(pattern)) for pattern in _DRIVER_FILES):
        return True
    return any(entry["info"] and entry["info"]["gpus"] for entry in read_entries(host_root))


def first_contact(host_root: str) -> FirstContact:
    return {
        "has_or_had_gpus": _has_or_had_gpus(host_root),
        "tried_s_ago": seconds_since(host_root, LOAD_TRIED),
        "loaded_s_ago": seconds_since(host_root, LOAD_DONE),
    }
