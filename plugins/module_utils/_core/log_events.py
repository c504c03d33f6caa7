"""The types in which a record stores what was found in the kernel log.

An Xid is a numbered error report from NVIDIA's driver. Repeated log lines are stored as one event with a count.
"""

from __future__ import annotations

from typing import Literal, TypedDict, cast, get_args


class _ResetKey(TypedDict, total=False):
    before_reset: bool  # Present only if true: the playbook `repair` reset the GPU after these lines, in this boot.


class XidEvent(_ResetKey):
    """All log lines that report one Xid code on one device."""

    code: int | None
    pci_address: str | None
    fatal: bool | None
    recovery_action: str | None
    caused_by: int | None  # the code of the earlier Xid that the line names as its cause
    registers: list[int] | None  # the NVLink error registers that Xid 74 prints
    count: int | None
    before_boot: bool
    before_reload: bool  # The driver was reloaded after these lines were logged.
    first_seen: str | None
    last_seen: str | None
    message: str


class _LineTimes(TypedDict, total=False):
    times: list[int]  # the Unix times of the first few hundred lines, in the log of a job's period only


class LoggedLines(_LineTimes):
    """How often and when a group of similar lines was logged. `message` is the last of those lines."""

    count: int
    before_boot: bool
    first_seen: str | None
    last_seen: str | None
    message: str


HostErrorKind = Literal["machine_check", "memory", "disk", "file_system"]


class HostEvent(LoggedLines):
    """All log lines about one kind of host error, such as a disk error, on one device."""

    kind: HostErrorKind
    uncorrected: bool  # Data was lost, or the hardware could not carry on.
    device: str | None


TraceKind = Literal["soft_lockup", "hard_lockup", "hung_task", "rcu_stall", "oops", "kernel_bug"]
NicKind = Literal[
    "nic_hardware_error",
    "nic_unreachable",
    "nic_fatal_error",
    "nic_heartbeat_lost",
    "nic_start_failed",
    "nic_overheated",
    "nic_firmware_error",
    "nic_command_timeout",
    "nic_queue_timeout",
    "nic_no_power",
    "nic_cable_error",
]
NIC_KINDS: tuple[NicKind, ...] = get_args(NicKind)
CABLE_KINDS: tuple[NicKind, ...] = ("nic_no_power", "nic_cable_error")
CARD_STOPPED: tuple[NicKind, ...] = ("nic_hardware_error", "nic_unreachable", "nic_fatal_error")
# A network card's firmware sends the driver a heartbeat, which a paused virtual machine misses too. So a lost heartbeat
# means that the card has stopped only if one of these kinds of error was also logged.
CONFIRM_A_LOST_HEARTBEAT: tuple[NicKind, ...] = ("nic_firmware_error", "nic_command_timeout", "nic_overheated")
AmdKind = Literal[
    "amd_worn_out",
    "amd_lost",
    "amd_start_failed",
    "amd_reset_failed",
    "amd_uncorrectable",
    "amd_poison_consumed",
    "amd_overheated",
    "amd_fatal_event",
    "amd_hive_reset_failed",
    "amd_nearly_worn_out",
    "amd_deferred",
    "amd_hang",
    "amd_reset",
    "amd_throttled",
]
AMD_KINDS: tuple[AmdKind, ...] = get_args(AmdKind)  # worst first
# These show a broken card. A fatal event, or a hive's failed reset, is logged for cards that may be sound.
AMD_CARD_FAULTS = AMD_KINDS[: AMD_KINDS.index("amd_fatal_event")]
AMD_HIVE_FAULTS: tuple[AmdKind, ...] = ("amd_fatal_event", "amd_hive_reset_failed")
# The driver logs these while it starts, so its start does not end them.
AMD_WEAR: tuple[AmdKind, ...] = ("amd_worn_out", "amd_nearly_worn_out")
NoticeKind = Literal[
    "nvlink_discovery",
    "reset_required",
    "unreachable",
    "locked_up",
    "start_failed",
    "needs_proprietary_module",
    "needs_open_module",
    "pcie_fatal",
    "pcie_unrecovered",
    "pcie_error",
    TraceKind,
    NicKind,
    AmdKind,
]
WRONG_MODULE_KINDS: tuple[NoticeKind, ...] = ("needs_proprietary_module", "needs_open_module")
ENDED_BY_A_RESET: tuple[NoticeKind, ...] = ("reset_required", "locked_up", "nvlink_discovery", "start_failed")


class NoticeEvent(LoggedLines):
    """All log lines of one kind, other than Xids, that report trouble with a GPU, its driver or a network card."""

    kind: NoticeKind
    pci_address: str | None  # the GPU's or the card's, if the line names it
    # For a PCIe error, the address that the log names, usually a bridge above the GPU. None if the log names the GPU
    # itself.
    port: str | None
    before_lookback: bool  # All these lines are older than the option `xid_lookback`.
    # After these lines, the driver, the GPU or the network card restarted, or the card's cable was plugged in.
    before_reload: bool


class NicEvent(NoticeEvent):
    """Log lines about trouble with a network card. `kind` is one of NIC_KINDS."""

    rdma_ports: list[str]  # the ports of the card's PCI function, or only the port with the bad cable
    carries_jobs: bool  # whether the card is meant for users' jobs; a best guess if the card is dead
    port_rate_gbit: float | None  # the rate of the card's fastest active port


class ExceptionSite(TypedDict):
    """The TPC (a small group of SMs) of a GPU on which programs most often crashed with Xid 13."""

    pci_address: str
    gpc: int
    tpc: int
    crashes: int  # how many crashes were logged on this TPC and no other
    programs: int  # how many different programs had those crashes, counted up to 16
    all_crashes: int


RING_WRAPPED = "the ring buffer has wrapped, and the journal does not fill the gap"


class KernelLog(TypedDict):
    """The result of reading the kernel log once."""

    source: str
    unreadable: str | None  # why the log could not be read at all; the lists below are then None
    gap: str | None  # why a part of the log is missing
    events: list[XidEvent] | None
    switch_events: list[XidEvent] | None  # fatal errors of NVSwitches (SXids)
    other_switch_events: list[XidEvent] | None  # NVSwitch errors that the log does not call fatal
    notices: list[NoticeEvent] | None
    exception_sites: list[ExceptionSite] | None
    host_events: list[HostEvent] | None


def nic_events(log: KernelLog) -> list[NicEvent]:
    return [cast(NicEvent, notice) for notice in log["notices"] or () if notice["kind"] in NIC_KINDS]


def was_read(log: KernelLog | None) -> bool:
    """Whether the log was read, even if only in part."""
    return bool(log and not log["unreadable"])
