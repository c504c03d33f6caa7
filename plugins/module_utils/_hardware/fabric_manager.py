"""The NVSwitches on the PCI bus, and the process of the Fabric Manager that runs them."""

from __future__ import annotations

from pathlib import Path

from .files import read_text
from .pci.sysfs import NVIDIA, functions_on_the_bus

_OTHER_BRIDGE = "0x0680"
_PROCESS = "nv-fabricmanager"
_NAME_LENGTH = 15  # The kernel cuts a process's name to this length.


def nvswitch_addresses(host_root: str) -> list[str]:
    """Return the NVSwitches on the PCI bus. Those of Blackwell boards and of NVL racks do not show there."""
    return [
        device.address
        for device in functions_on_the_bus(host_root)
        if device.vendor == NVIDIA and device.class_code.startswith(_OTHER_BRIDGE)
    ]


def fabric_manager_pids(host_root: str) -> list[int] | None:
    return pids_named(host_root, _PROCESS)


def pids_named(host_root: str, name: str) -> list[int] | None:
    """Return the PIDs of the processes of this name, or an empty list if none is running.

    Return None if none is found but processes may be hidden from us, as in a container or under hidepid.
    """
    proc = Path(host_root, "proc")
    pids = [
        int(path.name)
        for path in proc.glob("[0-9]*")
        if (read_text(path / "comm") or "")[:_NAME_LENGTH] == name[:_NAME_LENGTH]
    ]
    # If the kernel's thread kthreadd (pid 2) is visible, then so is every process.
    return sorted(pids) if pids or read_text(proc / "2/comm") == "kthreadd" else None
