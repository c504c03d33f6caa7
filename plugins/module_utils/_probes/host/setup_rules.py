"""Is the host set up for GPU jobs? Tuning only warns, and only on a machine where it makes a difference."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.approved import matches_version
from ..._core.finding import Check, Finding
from ..._core.input import parse_number
from ..._core.threshold import Limits, Threshold, percentage
from ..._core.units import GIB, MIB, format_bytes, plural
from ..._judging.host_errors import per_day
from .record import FileSystem, HostNode

_NO_ROOM_BYTES, _ROOMY_BYTES = 16 * MIB, 10 * GIB
_LEAST_LOCKED_BYTES = _LEAST_SHM_BYTES = GIB
_TRANSLATING = ("DMA", "DMA-FQ")
# With these drivers the processor sets its own speed, and "powersave" is the usual name for that.
_SELF_GOVERNING = ("intel_pstate", "amd-pstate-epp")

MAX_THROTTLING: Threshold[float] = Threshold(
    "max_cpu_throttles_per_day", parse_number, 1000, "Times a day that a CPU was slowed down by heat."
)
MIN_FREE_SPACE: Threshold[float] = Threshold(
    "min_free_space_percent", percentage, 5, "Free space on a root or scratch file system that has under 10 GiB free."
)
THRESHOLDS = (MAX_THROTTLING, MIN_FREE_SPACE)

THROTTLING = Check(
    "host.cpu_throttling",
    "warn: on bare metal, a CPU was often slowed down by heat",
    "A slow CPU starves its GPUs of data.",
    "Check the CPU's heat sink, the fans and the airflow.",
    (MAX_THROTTLING,),
    of_heat=True,
)
GOVERNOR = Check(
    "host.cpu_governor",
    "warn: on bare metal, the governor holds CPUs at their lowest speed",
    "A slow CPU starves its GPUs of data. With intel_pstate or amd-pstate-epp, powersave does not do that.",
    "Set the governor to performance.",
)
FILE_SYSTEM = Check(
    "host.file_system",
    "fail: a root or scratch file system is not mounted, read-only, full or does not answer; "
    "warn: it is nearly full, or on bare metal one marked nofail is not mounted",
    "Jobs cannot write there.",
    "Free some space, and retest.",
    (MIN_FREE_SPACE,),
    can_pass=True,
)
ACS = Check(
    "host.acs",
    "warn: on bare metal, ACS redirects traffic on a PCIe switch that a GPU shares with another GPU or an RDMA NIC",
    "Their traffic then detours through the CPU, which slows or hangs it. Reading ACS needs root.",
    "Turn ACS off in the BIOS or with setpci, unless this host runs guests.",
)
IOMMU = Check(
    "host.iommu",
    "warn: on bare-metal x86, the IOMMU translates for GPUs that have peers on PCIe",
    "Traffic between GPUs, or to an RDMA NIC, can be slow or get lost.",
    "Boot with iommu=pt, or turn the IOMMU off.",
)
LOCKED_MEMORY = Check(
    "host.locked_memory",
    "warn: the host has an RDMA NIC, and this user may lock under 1 GiB of memory",
    "NCCL and MPI then fail to register their buffers.",
    "Set memlock to unlimited in limits.conf, and in the scheduler's service.",
)
SHARED_MEMORY = Check(
    "host.shm",
    "warn: the host has several GPUs, and /dev/shm holds under 1 GiB",
    "NCCL and data loaders keep their buffers there.",
    "Mount /dev/shm with a larger size.",
)
FABRIC_MANAGER = Check(
    "host.fabric_manager",
    "warn: the host has NVSwitches, and Fabric Manager's version differs from the loaded driver's",
    "It refuses to start with another driver, and without it CUDA does not start.",
    "Install Fabric Manager at the driver's version, and restart it.",
)
HOOK = Check(
    "host.hook",
    "warn: one of Slurm's hooks could not check the node when it last ran",
    "A fault of the hook's own set-up stops no job, so jobs start unchecked.",
    "Mend the cause, or run the playbook setup again. The warning goes once that hook has checked the node.",
)


def processor_tuning(node: HostNode, limits: Limits) -> Iterator[Finding]:
    count = node["cpu_throttle_count"] or 0
    if (rate := per_day(count, node["uptime_s"])) > limits[MAX_THROTTLING]:
        message = f"A CPU was slowed down by heat {plural(count, 'time')} since the boot."
        yield THROTTLING.warn(message, measured=rate, limit=limits[MAX_THROTTLING])
    if "powersave" in node["cpu_governors"] and node["cpu_frequency_driver"] not in _SELF_GOVERNING:
        yield GOVERNOR.warn("The governor powersave holds CPUs at their lowest speed.", measured="powersave")


def peer_traffic(node: HostNode) -> Iterator[Finding]:
    # GPUs on NVSwitches do not use PCIe to reach each other.
    if not (node["gpus_on_bus"] and node["rdma_nics"]) and (node["gpus_on_bus"] < 2 or node["nvswitches"]):
        return
    if ports := node["acs_redirects"]:
        yield ACS.warn(
            f"ACS redirects peer traffic on {plural(len(ports), 'switch port')}, first {ports[0]}.",
            measured=len(ports),
            limit=0,
        )
    if node["iommu_mode"] in _TRANSLATING and node["machine"] == "x86_64":  # Grace needs its IOMMU.
        yield IOMMU.warn(
            f"The IOMMU translates the GPUs' transfers (mode {node['iommu_mode']}).", measured=node["iommu_mode"]
        )


def file_system(found: FileSystem, limits: Limits) -> Finding | None:
    mount, free, size = found["mount"], found["free_bytes"], found["size_bytes"]
    if found["trouble"]:
        report = FILE_SYSTEM.warn if found["optional"] else FILE_SYSTEM.fail
        return report(f"The file system at {mount} {found['trouble']}.", action="Check its disk or its server.")
    if found["read_only_by_design"]:
        return None
    if found["read_only"]:
        cure = "Read the kernel log for the cause. Repair the file system or replace its disk, and reboot."
        return FILE_SYSTEM.fail(f"The file system at {mount} has gone read-only.", action=cure)
    if found["free_inodes"] == 0:
        return FILE_SYSTEM.fail(f"The file system at {mount} has no free inode.", measured=0)
    if free is None or not size or free >= (least := min(size * limits[MIN_FREE_SPACE] / 100, _ROOMY_BYTES)):
        return None
    message = f"The file system at {mount} has {format_bytes(free)} free of {format_bytes(size)}."
    return FILE_SYSTEM.finding("fail" if free < _NO_ROOM_BYTES else "warn", message, measured=free, limit=int(least))


def limits_for_jobs(node: HostNode) -> Iterator[Finding]:
    locked, shm = node["locked_memory_limit_bytes"], node["shm_bytes"]
    if node["rdma_nics"] and locked is not None and locked < _LEAST_LOCKED_BYTES:
        message = f"This user may lock only {format_bytes(locked)} of memory."
        yield LOCKED_MEMORY.warn(message, measured=locked, limit=_LEAST_LOCKED_BYTES)
    if node["gpus_on_bus"] > 1 and shm is not None and shm < _LEAST_SHM_BYTES:
        yield SHARED_MEMORY.warn(f"/dev/shm holds only {format_bytes(shm)}.", measured=shm, limit=_LEAST_SHM_BYTES)


def fabric_manager(node: HostNode) -> Finding | None:
    version, driver = node["fabric_manager_version"], node["kernel_module_version"]
    if not (version and driver) or matches_version(driver, version):
        return None
    return FABRIC_MANAGER.warn(f"Fabric Manager is {version}; the driver is {driver}.", measured=version, limit=driver)


def judge(node: HostNode, limits: Limits) -> Iterator[Finding | None]:
    if not node["virtual"]:
        yield from processor_tuning(node, limits)
        yield from peer_traffic(node)
    for found in node["file_systems"]:
        if not (found["optional"] and node["virtual"]):  # Cloud images list scratch disks that a guest may not have.
            yield file_system(found, limits)
    yield from limits_for_jobs(node)
    yield fabric_manager(node)
    for hook, why in (node["hook_troubles"] or {}).items():
        yield HOOK.warn(f"The hook {hook} could not check the node. {why}")
