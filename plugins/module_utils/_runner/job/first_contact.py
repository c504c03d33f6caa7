"""What a node tells a controller whose history does not know it, before anything is reserved or installed for it."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from ..._hardware.pci.sysfs import NVIDIA, PciDevice, functions_on_the_bus
from ..journal import LOAD_DONE, LOAD_TRIED, read_entries, seconds_since

_AMD = "0x1002"
_VGA, _OTHER_BRIDGE = "0x0300", "0x0680"
_ANY_VENDORS_GPU = ("0x0302", "0x0380", "0x1200")
# A sandbox may hide the bus, and a GPU that fell off it leaves these behind.
_DRIVERS_FILES = ("dev/nvidia[0-9]*", "dev/dxg", "proc/driver/nvidia/gpus/*")


class FirstContact(TypedDict):
    has_or_had_gpus: bool
    tried_s_ago: float | None  # ages, so that the node's clock need not be right
    loaded_s_ago: float | None


def _is_of_a_gpu_node(device: PciDevice) -> bool:
    """A BMC's VGA chip is no GPU. An NVSwitch shows a GPU node even if all of its GPUs are gone."""
    vendor, kind = device.vendor, device.class_code[:6]
    return kind in _ANY_VENDORS_GPU or (vendor, kind) in ((NVIDIA, _VGA), (_AMD, _VGA), (NVIDIA, _OTHER_BRIDGE))


def _has_or_had_gpus(host_root: str) -> bool:
    root = Path(host_root)
    if any(map(_is_of_a_gpu_node, functions_on_the_bus(host_root))):
        return True
    if any(any(root.glob(pattern)) for pattern in _DRIVERS_FILES):
        return True
    return any(entry["info"] and entry["info"]["gpus"] for entry in read_entries(host_root))


def first_contact(host_root: str) -> FirstContact:
    return {
        "has_or_had_gpus": _has_or_had_gpus(host_root),
        "tried_s_ago": seconds_since(host_root, LOAD_TRIED),
        "loaded_s_ago": seconds_since(host_root, LOAD_DONE),
    }
