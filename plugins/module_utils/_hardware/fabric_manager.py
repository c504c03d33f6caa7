"""The NVSwitches on the PCI bus, and the process of the Fabric Manager that runs them."""

from __future__ import annotations

from .host import pids_named
from .pci.sysfs import NVIDIA, functions_on_the_bus

_OTHER_BRIDGE = "0x0680"
_PROCESS = "nv-fabricmanager"


def nvswitch_addresses(host_root: str) -> list[str]:
    """Return the NVSwitches on the PCI bus. Those of Blackwell boards and of NVL racks do not show there."""
    return [
        device.address
        for device in functions_on_the_bus(host_root)
        if device.vendor == NVIDIA and device.class_code.startswith(_OTHER_BRIDGE)
    ]


def fabric_manager_pids(host_root: str) -> list[int] | None:
    return pids_named(host_root, _PROCESS)
