"""The host probe's part of a record. All of it is in the node's entry."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._core.record import JudgedNode, View
from ..._hardware.pci.sysfs import LinkSpeed

BmcMode = Literal["always", "if_changed", "never"]


class SiteCheck(TypedDict):
    name: str
    command: str | list[str]
    timeout_s: float
    on_failure: Literal["fail", "warn"]


class HostParameters(TypedDict):
    xid_lookback_s: float
    file_systems: list[str] | None  # None means the usual paths.
    site_checks: list[SiteCheck]
    shared_storage: list[str]
    shared_storage_timeout_s: float
    bmc: BmcMode


class SiteResult(TypedDict):
    name: str
    exit_code: int | None
    trouble: str | None  # why there is no exit code
    skipped: bool
    duration_s: float
    output: str | None  # the end of the output, kept only if the check did not pass


class CpuSocket(TypedDict):
    id: int
    cpus: int
    memory_bytes: int | None


class NumaNode(TypedDict):
    id: int
    cpus: int
    socket: int | None
    memory_bytes: int | None


class Processors(TypedDict):
    cpus_online: int | None  # counted in threads
    cpus_offline: int | None  # not counting hardware threads that are offline because SMT is off
    cores: int | None
    sockets: list[CpuSocket]
    numa_nodes: list[NumaNode]
    memory_bytes: int | None  # the host's RAM, without a GPU's or a CXL card's memory
    cpu_throttle_count: int | None  # the most times that any core or package was throttled for heat
    cpu_governors: list[str]
    cpu_frequency_driver: str | None


class MemoryController(TypedDict):
    name: str
    corrected: int | None
    uncorrected: int | None
    counted_s: int | None  # the time over which the errors were counted
    worst_dimm: str | None


class FileSystemSpace(TypedDict):
    trouble: str | None  # why the file system cannot be used at all
    size_bytes: int | None
    free_bytes: int | None
    free_inodes: int | None


class FileSystem(FileSystemSpace):
    mount: str
    type: str
    read_only: bool
    read_only_by_design: bool  # whether fstab, its type or dm-verity intends that
    optional: bool  # True if it is not mounted, fstab says nofail, and the user did not name it


class FolderMount(TypedDict):
    """The file system that holds a shared folder."""

    mount: str | None
    type: str | None
    is_mounted: bool | None  # False if the folder lies on the node's own disk


class SharedFolder(FolderMount):
    path: str
    data_matches: bool | None  # None unless the test file came back
    error: str | None  # as errno names it, such as ESTALE
    trouble: str | None  # why the test gave no result
    skipped: bool
    duration_s: float | None


class SmartLog(TypedDict):
    critical_warning: int
    percent_used: int
    media_errors: int


class Drive(TypedDict):
    pci_address: str
    slot: str | None
    driver: str | None
    name: str | None  # such as nvme0; None if the kernel's driver has not started the drive
    model: str | None
    serial: str | None
    firmware: str | None
    state: str | None
    link: LinkSpeed | None
    capable_link: LinkSpeed | None  # the highest speed that both ends support
    smart: SmartLog | None
    smart_unread: str | None  # why SMART was not read


class BmcSensor(TypedDict):
    type: str
    name: str
    status: str  # as ipmitool gives it: ok, ns, lcr and so on
    reading: str


class BmcEvent(TypedDict):
    """All entries of the BMC's event log that have one sensor and one text."""

    sensor: str  # the sensor's type followed by its name, such as "Fan #0x30"
    text: str
    count: int
    age_s: int  # the age of the latest such entry; negative if the BMC's clock has been set back since


class Bmc(TypedDict):
    unread: str | None  # why the sensors were not read
    sensors: list[BmcSensor]
    events: list[BmcEvent]  # the oldest first
    log_unread: str | None
    log_is_full: bool
    from_cache: bool


class PciBusFacts(TypedDict):
    nvswitches: int
    rdma_nics: int  # the cards with a port that carries jobs
    gpus_on_bus: int
    acs_redirects: list[str] | None  # switch ports that send a GPU's peer traffic via the CPU; None if unreadable
    iommu_mode: str | None


class FirmwareFacts(TypedDict):
    virtual: bool  # In a guest, tuning and balance are not judged.
    bios_version: str | None
    chassis_serial: str | None  # None without root
    board_serial: str | None  # None without root
    kernel: str | None
    kernel_command_line: str | None  # with passwords, keys and tokens masked


class HostMeasurements(Processors, PciBusFacts, FirmwareFacts):
    machine: str
    uptime_s: float | None
    edac: list[MemoryController]
    file_systems: list[FileSystem]
    shm_bytes: int | None
    locked_memory_limit_bytes: int | None  # None if the limit is unlimited or unknown
    kernel_module_version: str | None
    fabric_manager_version: str | None
    site_checks: list[SiteResult]
    shared_storage: list[SharedFolder] | None
    hook_troubles: dict[str, str] | None  # for each Slurm hook, why it could not check the node when it last ran
    unrestored: list[str] | None  # what the repair steps of this boot have changed, and have not put back
    nvme_drives: list[Drive] | None
    bmc: Bmc | None  # None if the node has no BMC, or the option bmc is "never"


class HostNode(JudgedNode, HostMeasurements):
    pass


HostView = View[HostParameters, HostNode]
