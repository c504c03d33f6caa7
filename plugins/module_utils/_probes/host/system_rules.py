"""Judges whether the host's CPUs, memory and BIOS are as they should be, and whether it is set up for GPU jobs.

A setting that only affects speed gives a warning at most, and only on a machine where it makes a difference.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.approved import Approved, approved_names, format_approved, matches_version, size_in_bytes, size_with_unit
from ..._core.finding import Check, Finding
from ..._core.input import parse_integer, parse_number
from ..._core.repair import CONFIGURE, NO_REPAIR, REBOOT, SERVICE
from ..._core.threshold import Limits, Threshold, percentage
from ..._core.units import GIB, MIB, format_bytes, plural
from ..._rules.host_errors import MAX_CORRECTED, MEMORY_ERRORS, logged_host_errors, per_day
from .record import FileSystem, HostNode, HostView, MemoryController

# Firmware and the kernel keep about 2% of the memory, and a crash kernel some GiB more, all on the first socket.
_KEPT_SHARE, _KEPT_BYTES = 0.025, 2 * GIB
_UNEVEN_SHARE, _UNEVEN_BYTES = 0.03, 6 * GIB


EXPECTED_CPUS: Threshold[int | None] = Threshold(
    "expected_cpu_count", parse_integer, None, "Logical CPUs that must be online, as lscpu counts them."
)
EXPECTED_MEMORY: Threshold[str | None] = Threshold(
    "expected_host_memory", size_with_unit, None, "The least memory that must be installed, such as 2TB."
)
EXPECTED_BIOS: Threshold[Approved | None] = Threshold(
    "expected_bios_version", approved_names, None, "The BIOS version or its first parts, or a list of approved ones."
)
HARDWARE_THRESHOLDS = (EXPECTED_CPUS, EXPECTED_MEMORY, EXPECTED_BIOS)

CPUS = Check(
    "host.cpus",
    "fail: the number of CPUs differs from the one stated; warn: CPUs are offline, or sockets differ",
    "Jobs are placed by the CPUs that the node should have.",
    "Look in the BMC's event log for a disabled CPU, and compare the BIOS settings with a sound node's.",
    repair=SERVICE,
    thresholds=(EXPECTED_CPUS,),
)
MEMORY = Check(
    "host.memory",
    "fail: less memory than stated, or on bare metal a socket has less than another",
    "A DIMM that fails its training is left out in silence, and takes a channel's bandwidth with it.",
    "Reseat or replace the DIMM that the BMC lists as missing. If this is by design, state expected_host_memory.",
    repair=SERVICE,
    thresholds=(EXPECTED_MEMORY,),
)
BIOS = Check(
    "host.bios",
    "fail: the BIOS version is not one of those stated",
    "Nodes that differ from the plan give results that differ.",
    "Update the BIOS, or correct expected_bios_version.",
    repair=CONFIGURE,
    thresholds=(EXPECTED_BIOS,),
)


def wrong_cpu_count(node: HostNode, limits: Limits) -> Finding | None:
    online, stated = node["cpus_online"], limits[EXPECTED_CPUS]
    if stated is not None:
        if online == stated:
            return None
        hint = " That is its number of cores; the threshold counts threads." if node["cores"] == stated else ""
        message = f"The host has {online or 'an unknown number of'} CPUs online; {stated} are expected.{hint}"
        return CPUS.fail(message, measured=online, limit=stated)
    if node["virtual"]:
        return None
    if offline := node["cpus_offline"]:
        return CPUS.warn(f"{offline} of the host's CPUs are offline.", measured=offline, limit=0)
    sizes = [socket["cpus"] for socket in node["sockets"]]
    if len(set(sizes)) > 1:
        message = f"The sockets have {' and '.join(map(str, sizes))} CPUs online."
        return CPUS.warn(message, measured=min(sizes), limit=max(sizes))
    return None


def missing_memory(node: HostNode, limits: Limits) -> Finding | None:
    """Fail if the host has less memory than the user expects or, if that is unset, one socket has far less."""
    installed = node["memory_bytes"]
    if stated := limits[EXPECTED_MEMORY]:
        least = int(size_in_bytes(stated) * (1 - _KEPT_SHARE) - _KEPT_BYTES)
        if installed and installed >= least:
            return None
        amount = format_bytes(installed) if installed else "an unknown amount"
        message = f"The host has {amount} of memory; {stated} are expected."
        return MEMORY.fail(message, measured=installed, limit=least, action="Reseat or replace the missing DIMMs.")
    sizes = [(size, socket["id"]) for socket in node["sockets"] if (size := socket["memory_bytes"]) is not None]
    if node["virtual"] or not sizes:
        return None
    (smallest, smallest_id), (largest, largest_id) = min(sizes), max(sizes)
    least = int(largest - max(largest * _UNEVEN_SHARE, _UNEVEN_BYTES))
    if smallest >= least:
        return None
    message = (
        f"Socket {smallest_id} has {format_bytes(smallest)} of memory; socket {largest_id} has {format_bytes(largest)}."
    )
    return MEMORY.fail(message, measured=smallest, limit=least)


def wrong_bios(node: HostNode, limits: Limits) -> Finding | None:
    approved, version = limits[EXPECTED_BIOS], node["bios_version"]
    if not approved or matches_version(version, approved):
        return None
    return BIOS.fail(
        f"The BIOS is {version or 'unknown'}; {format_approved(approved)} is expected.",
        measured=version,
        limit=approved,
    )


def counted_memory_errors(controller: MemoryController, limits: Limits) -> Finding | None:
    """Judge the errors that one memory controller has counted."""
    where = controller["worst_dimm"] or f"memory controller {controller['name']}"
    if count := controller["uncorrected"]:
        return MEMORY_ERRORS.fail(f"{plural(count, 'uncorrected memory error')} on {where}.", measured=count, limit=0)
    count = controller["corrected"] or 0
    if (rate := per_day(count, controller["counted_s"])) <= limits[MAX_CORRECTED]:
        return None
    message = f"{plural(count, 'corrected memory error')}, most of them on {where}."
    return MEMORY_ERRORS.warn(message, measured=rate, limit=limits[MAX_CORRECTED])


def judge_hardware(node: HostNode, view: HostView, limits: Limits) -> Iterator[Finding | None]:
    yield from (wrong_cpu_count(node, limits), missing_memory(node, limits), wrong_bios(node, limits))
    counted = list(filter(None, (counted_memory_errors(controller, limits) for controller in node["edac"])))
    yield from counted
    reported = {(finding["check"], finding["status"]) for finding in counted}
    for finding in logged_host_errors(node["kernel_log"], view.parameters["xid_lookback_s"], limits):
        # Do not report an error twice if both the memory controller's counters and the kernel log show it.
        if (finding["check"], finding["status"]) not in reported:
            yield finding


# The rest of this file is about how the host is set up.
_NO_ROOM_BYTES, _ROOMY_BYTES = 16 * MIB, 10 * GIB
_MIN_LOCKED_BYTES = _MIN_SHM_BYTES = GIB
_TRANSLATING = ("DMA", "DMA-FQ")
# With these drivers the processor sets its own speed, so the governor "powersave" does not slow it down.
_SELF_GOVERNING = ("intel_pstate", "amd-pstate-epp")

MAX_THROTTLING: Threshold[float] = Threshold(
    "max_cpu_throttles_per_day", parse_number, 1000, "Times a day that a CPU was slowed down by heat."
)
MIN_FREE_SPACE: Threshold[float] = Threshold(
    "min_free_space_percent", percentage, 5, "Free space on a root or scratch file system that has under 10 GiB free."
)
SETUP_THRESHOLDS = (MAX_THROTTLING, MIN_FREE_SPACE)

THROTTLING = Check(
    "host.cpu_throttling",
    "warn: on bare metal, a CPU was often slowed down by heat",
    "A slow CPU starves its GPUs of data.",
    "Check the CPU's heat sink, the fans and the airflow.",
    repair=SERVICE,
    thresholds=(MAX_THROTTLING,),
    of_heat=True,
)
GOVERNOR = Check(
    "host.cpu_governor",
    "warn: on bare metal, the governor holds CPUs at their lowest speed",
    "A slow CPU starves its GPUs of data. With intel_pstate or amd-pstate-epp, powersave does not do that.",
    "Set the governor to performance.",
    repair=CONFIGURE,
)
FILE_SYSTEM = Check(
    "host.file_system",
    "fail: a root or scratch file system is not mounted, read-only, full or does not answer; "
    "warn: it is nearly full, or on bare metal one marked nofail is not mounted",
    "Jobs cannot write there.",
    "Free some space, and retest.",
    repair=CONFIGURE,
    thresholds=(MIN_FREE_SPACE,),
    is_transient=True,
)
ACS = Check(
    "host.acs",
    "warn: on bare metal, ACS redirects traffic on a PCIe switch that a GPU shares with another GPU or an RDMA NIC",
    "Their traffic then detours through the CPU, which slows or hangs it. Reading ACS needs root.",
    "Turn ACS off in the BIOS or with setpci, unless this host runs guests.",
    repair=CONFIGURE,
)
IOMMU = Check(
    "host.iommu",
    "warn: on bare-metal x86, the IOMMU translates for GPUs that have peers on PCIe",
    "Traffic between GPUs, or to an RDMA NIC, can be slow or get lost.",
    "Boot with iommu=pt, or turn the IOMMU off.",
    repair=CONFIGURE,
)
LOCKED_MEMORY = Check(
    "host.locked_memory",
    "warn: the host has an RDMA NIC, and this user may lock under 1 GiB of memory",
    "NCCL and MPI then fail to register their buffers.",
    "Set memlock to unlimited in limits.conf, and in the scheduler's service.",
    repair=CONFIGURE,
)
SHARED_MEMORY = Check(
    "host.shm",
    "warn: the host has several GPUs, and /dev/shm holds under 1 GiB",
    "NCCL and data loaders keep their buffers there.",
    "Mount /dev/shm with a larger size.",
    repair=CONFIGURE,
)
FABRIC_MANAGER = Check(
    "host.fabric_manager",
    "warn: the host has NVSwitches, and Fabric Manager's version differs from the loaded driver's",
    "It refuses to start with another driver, and without it CUDA does not start.",
    "Install Fabric Manager at the driver's version, and restart it.",
    repair=CONFIGURE,
)
HOOK = Check(
    "host.hook",
    "warn: one of Slurm's hooks could not check the node when it last ran",
    "A fault of the hook's own set-up stops no job, so jobs start unchecked.",
    "Mend the cause, or run the playbook setup again. The warning goes once that hook has checked the node.",
    repair=NO_REPAIR,
)
UNRESTORED = Check(
    "host.unrestored",
    "fail: a repair step of this boot has stopped a service or changed a GPU's setting, and has not put it back",
    "Jobs would run without that service, or under another power limit or compute mode than the site's.",
    "Reboot the node. Or put it back by hand, and delete /var/lib/fleetcheck-gpu/repair/unrestored.json.",
    repair=REBOOT,
)


def processor_tuning(node: HostNode, limits: Limits) -> Iterator[Finding]:
    count = node["cpu_throttle_count"] or 0
    if (rate := per_day(count, node["uptime_s"])) > limits[MAX_THROTTLING]:
        message = f"A CPU was slowed down by heat {plural(count, 'time')} since the boot."
        yield THROTTLING.warn(message, measured=rate, limit=limits[MAX_THROTTLING])
    if "powersave" in node["cpu_governors"] and node["cpu_frequency_driver"] not in _SELF_GOVERNING:
        yield GOVERNOR.warn("The governor powersave holds CPUs at their lowest speed.", measured="powersave")


def peer_traffic(node: HostNode) -> Iterator[Finding]:
    """Warn of ACS and IOMMU settings that slow the traffic between a GPU and another GPU or a NIC on PCIe."""
    has_nic_peers = node["gpus_on_bus"] and node["rdma_nics"]
    has_gpu_peers = node["gpus_on_bus"] >= 2 and not node["nvswitches"]  # With NVSwitches, GPUs do not talk over PCIe.
    if not (has_nic_peers or has_gpu_peers):
        return
    if ports := node["acs_redirects"]:
        yield ACS.warn(
            f"ACS redirects peer traffic on {plural(len(ports), 'switch port')}, first {ports[0]}.",
            measured=len(ports),
            limit=0,
        )
    if node["iommu_mode"] in _TRANSLATING and node["machine"] == "x86_64":  # Grace, on Arm, needs its IOMMU on.
        yield IOMMU.warn(
            f"The IOMMU translates the GPUs' transfers (mode {node['iommu_mode']}).", measured=node["iommu_mode"]
        )


def unusable_file_system(file_system: FileSystem, limits: Limits) -> Finding | None:
    mount, free, size = file_system["mount"], file_system["free_bytes"], file_system["size_bytes"]
    if file_system["trouble"]:
        message, action = f"The file system at {mount} {file_system['trouble']}.", "Check its disk or its server."
        return FILE_SYSTEM.finding("warn" if file_system["optional"] else "fail", message, action=action)
    if file_system["read_only_by_design"]:
        return None
    if file_system["read_only"]:
        action = "Read the kernel log for the cause. Repair the file system or replace its disk, and reboot."
        return FILE_SYSTEM.fail(f"The file system at {mount} has gone read-only.", action=action, repair=SERVICE)
    if file_system["free_inodes"] == 0:
        return FILE_SYSTEM.fail(f"The file system at {mount} has no free inode.", measured=0)
    if free is None or not size:
        return None
    least = min(size * limits[MIN_FREE_SPACE] / 100, _ROOMY_BYTES)
    if free >= least:
        return None
    message = f"The file system at {mount} has {format_bytes(free)} free of {format_bytes(size)}."
    return FILE_SYSTEM.finding("fail" if free < _NO_ROOM_BYTES else "warn", message, measured=free, limit=int(least))


def low_memory_limits(node: HostNode) -> Iterator[Finding]:
    locked, shm = node["locked_memory_limit_bytes"], node["shm_bytes"]
    if node["rdma_nics"] and locked is not None and locked < _MIN_LOCKED_BYTES:
        message = f"This user may lock only {format_bytes(locked)} of memory."
        yield LOCKED_MEMORY.warn(message, measured=locked, limit=_MIN_LOCKED_BYTES)
    if node["gpus_on_bus"] > 1 and shm is not None and shm < _MIN_SHM_BYTES:
        yield SHARED_MEMORY.warn(f"/dev/shm holds only {format_bytes(shm)}.", measured=shm, limit=_MIN_SHM_BYTES)


def wrong_fabric_manager(node: HostNode) -> Finding | None:
    version, driver = node["fabric_manager_version"], node["kernel_module_version"]
    if not (version and driver) or matches_version(driver, version):
        return None
    return FABRIC_MANAGER.warn(f"Fabric Manager is {version}; the driver is {driver}.", measured=version, limit=driver)


def judge_setup(node: HostNode, limits: Limits) -> Iterator[Finding | None]:
    if not node["virtual"]:
        yield from processor_tuning(node, limits)
        yield from peer_traffic(node)
    for file_system in node["file_systems"]:
        # In a guest, skip an unmounted disk that fstab marks nofail: cloud images list scratch disks that may not
        # exist.
        if not (file_system["optional"] and node["virtual"]):
            yield unusable_file_system(file_system, limits)
    yield from low_memory_limits(node)
    yield wrong_fabric_manager(node)
    if node["unrestored"]:
        yield UNRESTORED.fail(" ".join(["A repair step has not restored the node.", *node["unrestored"]]))
    for hook, why in (node["hook_troubles"] or {}).items():
        yield HOOK.warn(f"The hook {hook} could not check the node. {why}")
