"""Reads the firmware, the kernel's settings and the PCI bus."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

from ..._core.node_state import HOOKS, trouble_file
from ..._core.trust import first_untrusted_path
from ..._hardware.fabric_manager import nvswitch_addresses
from ..._hardware.files import read_text
from ..._hardware.host import is_virtual
from ..._hardware.pci import sysfs
from ..._hardware.pci.config_space import parse_config
from ..._hardware.pci.sysfs import PciDevice
from ..._hardware.rdma.ports import carries_jobs, one_for_each_physical_function, rdma_ports
from ..._worker.command import run_command
from .record import Bus, Firmware

_NO_SERIAL = re.compile(r"0*|0?123456789\d*|none|n/?a|not (specified|applicable)|default string|to be filled.*", re.I)
_SECRET = re.compile(r"(\S*(?:pass|secret|token|key)[^\s=]*=|://)(?:(?<==)\S+|[^\s/@]+(?=@))", re.IGNORECASE)
_FABRIC_MANAGERS = ("usr/bin/nv-fabricmanager", "run/nvidia/driver/usr/bin/nv-fabricmanager")
_VERSION_S = 5.0
_LONGEST_TROUBLE = 400


def _serial(path: Path) -> str | None:
    """Only root can read these. Makers often leave a placeholder."""
    serial = read_text(path) or ""
    return None if _NO_SERIAL.fullmatch(serial) else serial


def read_firmware(root: Path) -> Firmware:
    dmi, command_line = root / "sys/class/dmi/id", read_text(root / "proc/cmdline")
    return {
        "virtual": is_virtual(root),
        "bios_version": read_text(dmi / "bios_version") or None,
        "chassis_serial": _serial(dmi / "chassis_serial") or _serial(dmi / "product_serial"),
        "board_serial": _serial(dmi / "board_serial"),
        "kernel": read_text(root / "proc/sys/kernel/osrelease"),
        # Reports are passed around, and provisioning tools put credentials there.
        "kernel_command_line": command_line and _SECRET.sub(r"\1***", command_line),
    }


def locked_memory_limit_bytes(root: Path) -> int | None:
    match = re.search(r"^Max locked memory +(\d+)", read_text(root / "proc/self/limits") or "", re.MULTILINE)
    return int(match[1]) if match else None


def _acs_redirects(gpus: list[PciDevice], nics: list[PciDevice]) -> list[str] | None:
    """Only ports of a switch that a GPU shares with a peer: all other traffic goes through the root complex anyway."""
    above = {device.address: device.bridges() for device in (*gpus, *nics)}
    # Going up from a device, the bridges are a switch's downstream port, its upstream port, and at last a root port.
    switches = Counter(bridge.address for bridges in above.values() for bridge in bridges[1:-1:2])
    of_gpus = {bridge.address for gpu in gpus for bridge in above[gpu.address]}
    ports = {
        port.address: parse_config(port.config())
        for bridges in above.values()
        for port, switch in zip(bridges[0:-1:2], bridges[1:-1:2])
        if switches[switch.address] > 1 and switch.address in of_gpus
    }
    if any(settings["unknown_because"] for settings in ports.values()):
        return None
    return sorted(address for address, settings in ports.items() if settings["acs_redirect"])


def read_bus(root: Path) -> Bus:
    gpus = [gpu for gpu in sysfs.nvidia_gpus(str(root)) if gpu.driver not in sysfs.RESERVING_DRIVERS]
    ports = one_for_each_physical_function([port for port in rdma_ports(str(root)) if carries_jobs(port, str(root))])
    nics = list(dict.fromkeys(port.pci for port in ports if port.pci))
    return {
        "nvswitches": len(nvswitch_addresses(str(root))),
        "rdma_nics": len(nics),
        "gpus_on_bus": len(gpus),
        "acs_redirects": _acs_redirects(gpus, nics),
        "iommu_mode": next(filter(None, (gpu.iommu_mode for gpu in gpus)), None),
    }


def read_hook_troubles(host_root: str) -> dict[str, str]:
    return {hook: why[:_LONGEST_TROUBLE] for hook in HOOKS if (why := read_text(trouble_file(host_root, hook)))}


def fabric_manager_version(root: Path) -> str | None:
    for program in (str(root / path) for path in _FABRIC_MANAGERS):
        if os.path.exists(program) and not first_untrusted_path(program):
            version = re.search(r"\d{3}\.\d+(\.\d+)?", run_command([program, "--version"], _VERSION_S).output)
            return version[0] if version else None
    return None
