"""Reads the host itself: its CPUs and memory, memory error counters, firmware, kernel settings and PCI bus."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

from ..._core.commands import run_command
from ..._core.node_state import HOOKS, trouble_file
from ..._core.trust import first_untrusted_path
from ..._core.units import KIB
from ..._hardware.fabric_manager import nvswitch_addresses
from ..._hardware.files import read_integer, read_text
from ..._hardware.host import is_virtual
from ..._hardware.pci import sysfs
from ..._hardware.pci.sysfs import PciDevice, parse_config, parse_cpu_list
from ..._hardware.rdma.ports import carries_jobs, one_for_each_physical_function, rdma_ports
from .record import CpuSocket, FirmwareFacts, MemoryController, NumaNode, PciBusFacts, Processors

_SMT_OFF = ("off", "forceoff")


def _total_bytes(meminfo: Path) -> int | None:
    match = re.search(r"MemTotal:\s*(\d+) kB", read_text(meminfo) or "")
    return int(match[1]) * KIB if match else None


def _numa_nodes(root: Path, socket_of: dict[int, int | None]) -> list[NumaNode]:
    nodes: list[NumaNode] = []
    for folder in (root / "sys/devices/system/node").glob("node[0-9]*"):
        cpus = parse_cpu_list(read_text(folder / "cpulist")) & socket_of.keys()
        number, memory = int(folder.name.removeprefix("node")), _total_bytes(folder / "meminfo")
        nodes.append(
            NumaNode(id=number, cpus=len(cpus), socket=socket_of[min(cpus)] if cpus else None, memory_bytes=memory)
        )
    return sorted(nodes, key=lambda node: node["id"])


def _memory_of(nodes: list[NumaNode]) -> int | None:
    """Return the NUMA nodes' total memory, or None if the size of any is unknown."""
    sizes = [node["memory_bytes"] for node in nodes]
    return None if not sizes or None in sizes else sum(filter(None, sizes))


def _sockets(socket_of: dict[int, int | None], nodes: list[NumaNode]) -> list[CpuSocket]:
    cpus = Counter(socket for socket in socket_of.values() if socket is not None)
    return [
        CpuSocket(id=socket, cpus=count, memory_bytes=_memory_of([node for node in nodes if node["socket"] == socket]))
        for socket, count in sorted(cpus.items())
    ]


def _offline_cpus(cpu_folder: Path, online: int) -> int | None:
    """Return how many CPUs are offline. Threads that are off because SMT is turned off do not count."""
    present = len(parse_cpu_list(read_text(cpu_folder / "present")))
    if not (present and online):
        return None
    smt_is_off = read_text(cpu_folder / "smt/control") in _SMT_OFF
    return 0 if smt_is_off and present == 2 * online else present - online


def read_processors(root: Path) -> Processors:
    cpu_folder = root / "sys/devices/system/cpu"
    folders = {cpu: cpu_folder / f"cpu{cpu}" for cpu in sorted(parse_cpu_list(read_text(cpu_folder / "online")))}
    socket_of = {cpu: read_integer(folder / "topology/physical_package_id") for cpu, folder in folders.items()}
    # A core's threads share its counters and its governor, so one thread of each core is enough to read.
    cores = {read_text(folder / "topology/thread_siblings_list") or cpu: folder for cpu, folder in folders.items()}
    throttled = [
        count
        for folder in cores.values()
        for part in ("core", "package")
        if (count := read_integer(folder / f"thermal_throttle/{part}_throttle_count")) is not None
    ]
    nodes = _numa_nodes(root, socket_of)
    # The kernel's total includes NUMA nodes with no CPU, which are a GPU's memory or a CXL card. Leave those nodes out.
    with_cpus = [node for node in nodes if node["cpus"]]
    cpu_memory_bytes = _memory_of(with_cpus) if len(with_cpus) < len(nodes) else None
    return {
        "cpus_online": len(folders) or None,
        "cpus_offline": _offline_cpus(cpu_folder, len(folders)),
        "cores": len(cores) or None,
        "sockets": _sockets(socket_of, nodes),
        "numa_nodes": nodes,
        "memory_bytes": cpu_memory_bytes or _total_bytes(root / "proc/meminfo"),
        "cpu_throttle_count": max(throttled, default=None),
        "cpu_governors": sorted(
            filter(None, {read_text(core / "cpufreq/scaling_governor") for core in cores.values()})
        ),
        "cpu_frequency_driver": read_text(cpu_folder / "cpu0/cpufreq/scaling_driver"),
    }


def _worst_dimm(controller: Path) -> str | None:
    """Return the label of the controller's DIMM with the most errors, or None if no DIMM has any."""
    dimms = [
        (read_integer(dimm / "dimm_ue_count") or 0, read_integer(dimm / "dimm_ce_count") or 0, dimm)
        for pattern in ("dimm[0-9]*", "rank[0-9]*")
        for dimm in controller.glob(pattern)
    ]
    uncorrected, corrected, dimm = max(dimms, default=(0, 0, controller))
    return (read_text(dimm / "dimm_label") or dimm.name) if uncorrected or corrected else None


def read_edac(root: Path) -> list[MemoryController]:
    """Return each memory controller's error counts, from the kernel's EDAC driver."""
    return [
        {
            "name": controller.name,
            "corrected": read_integer(controller / "ce_count"),
            "uncorrected": read_integer(controller / "ue_count"),
            "counted_s": read_integer(controller / "seconds_since_reset"),
            "worst_dimm": _worst_dimm(controller),
        }
        for controller in sorted((root / "sys/devices/system/edac/mc").glob("mc[0-9]*"))
    ]


_NO_SERIAL = re.compile(r"0*|0?123456789\d*|none|n/?a|not (specified|applicable)|default string|to be filled.*", re.I)
_SECRET = re.compile(r"(\S*(?:pass|secret|token|key)[^\s=]*=|://)(?:(?<==)\S+|[^\s/@]+(?=@))", re.IGNORECASE)
_FABRIC_MANAGERS = ("usr/bin/nv-fabricmanager", "run/nvidia/driver/usr/bin/nv-fabricmanager")
_VERSION_TIMEOUT_S = 5.0
_MAX_TROUBLE_CHARACTERS = 400


def _serial(path: Path) -> str | None:
    """Return a serial number, or None for a maker's placeholder. Only root can read serial numbers."""
    serial = read_text(path) or ""
    return None if _NO_SERIAL.fullmatch(serial) else serial


def read_firmware(root: Path) -> FirmwareFacts:
    dmi, command_line = root / "sys/class/dmi/id", read_text(root / "proc/cmdline")
    return {
        "virtual": is_virtual(root),
        "bios_version": read_text(dmi / "bios_version") or None,
        "chassis_serial": _serial(dmi / "chassis_serial") or _serial(dmi / "product_serial"),
        "board_serial": _serial(dmi / "board_serial"),
        "kernel": read_text(root / "proc/sys/kernel/osrelease"),
        # Hide credentials: provisioning tools put them on the command line, and reports are passed around.
        "kernel_command_line": None if command_line is None else _SECRET.sub(r"\1***", command_line),
    }


def locked_memory_limit_bytes(root: Path) -> int | None:
    match = re.search(r"^Max locked memory +(\d+)", read_text(root / "proc/self/limits") or "", re.MULTILINE)
    return int(match[1]) if match else None


def _acs_redirects(gpus: list[PciDevice], nics: list[PciDevice]) -> list[str] | None:
    """Return the PCIe switch ports on which ACS redirects peer-to-peer traffic via the CPU, or None if unreadable.

    Only switches that a GPU shares with another GPU or a NIC matter. All other traffic goes via the CPU anyway.
    """
    above = {device.address: device.bridges() for device in (*gpus, *nics)}
    # Going up from a device, the bridges are a switch's downstream port, its upstream port, and at last a root port.
    switches = Counter(bridge.address for bridges in above.values() for bridge in bridges[1:-1:2])
    above_gpus = {bridge.address for gpu in gpus for bridge in above[gpu.address]}
    ports = {
        port.address: parse_config(port.config())
        for bridges in above.values()
        for port, switch in zip(bridges[0:-1:2], bridges[1:-1:2])
        if switches[switch.address] > 1 and switch.address in above_gpus
    }
    if any(settings["unknown_because"] for settings in ports.values()):
        return None
    return sorted(address for address, settings in ports.items() if settings["acs_redirect"])


def read_bus(root: Path) -> PciBusFacts:
    gpus = [gpu for gpu in sysfs.gpus_on_the_bus(str(root)) if gpu.driver not in sysfs.RESERVING_DRIVERS]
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
    """Return why each Slurm hook could not check the node when it last ran, keyed by the hook's name."""
    return {hook: why[:_MAX_TROUBLE_CHARACTERS] for hook in HOOKS if (why := read_text(trouble_file(host_root, hook)))}


def fabric_manager_version(root: Path) -> str | None:
    for program in (str(root / path) for path in _FABRIC_MANAGERS):
        if os.path.exists(program) and not first_untrusted_path(program):
            version = re.search(r"\d{3}\.\d+(\.\d+)?", run_command([program, "--version"], _VERSION_TIMEOUT_S).output)
            return version[0] if version else None
    return None
