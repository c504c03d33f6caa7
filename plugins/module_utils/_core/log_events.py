"""What a record keeps of the kernel log: Xids, driver notices and host errors."""

from __future__ import annotations

from typing import Literal, TypedDict, cast, get_args


class XidEvent(TypedDict):
    """All lines of one code on one device."""

    code: int | None
    pci_address: str | None
    fatal: bool | None
    recovery_action: str | None
    caused_by: int | None
    registers: list[int] | None  # of Xid 74
    count: int | None
    before_boot: bool
    before_reload: bool  # The driver was loaded again afterwards.
    first_seen: str | None
    last_seen: str | None
    message: str


class LoggedLines(TypedDict):
    """How often and when a group of lines was logged, and the last of them."""

    count: int
    before_boot: bool
    first_seen: str | None
    last_seen: str | None
    message: str


HostErrorKind = Literal["machine_check", "memory", "disk", "file_system"]


class HostEvent(LoggedLines):
    """All lines of one kind of error of the host itself, on one device."""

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
# A guest that was paused misses heartbeats too. So a lost heartbeat shows a stopped card only beside one of these.
CONFIRM_A_LOST_HEARTBEAT: tuple[NicKind, ...] = ("nic_firmware_error", "nic_command_timeout", "nic_overheated")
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
]
WRONG_MODULE_KINDS: tuple[NoticeKind, ...] = ("needs_proprietary_module", "needs_open_module")


class NoticeEvent(LoggedLines):
    """All lines of one kind that tell of trouble with a GPU, its driver or a network card, and are no Xids."""

    kind: NoticeKind
    pci_address: str | None  # the GPU's or the card's, if the line names it
    port: str | None  # where on the GPU's path a PCIe error was, if not on the GPU itself
    before_lookback: bool  # All its lines are older than the lookback.
    before_reload: bool  # The driver or the card started again afterwards, or the cable was plugged in.


class NicEvent(NoticeEvent):
    """A notice of one of the NIC_KINDS."""

    rdma_ports: list[str]  # those of the function, or the one of the cable
    carries_jobs: bool  # the card, as far as it can still be told
    port_rate_gbit: float | None  # of the card's fastest active port


class ExceptionSite(TypedDict):
    """The TPC of a GPU on which programs most often crashed with Xid 13."""

    pci_address: str
    gpc: int
    tpc: int
    crashes: int  # that named no other TPC
    programs: int  # the different ones among those, counted up to 16
    all_crashes: int


RING_WRAPPED = "the ring buffer has wrapped, and the journal does not fill the gap"


class KernelLog(TypedDict):
    source: str
    unreadable: str | None  # why none of it could be read; the events are then None
    gap: str | None  # why a part is missing
    events: list[XidEvent] | None
    switch_events: list[XidEvent] | None
    other_switch_events: list[XidEvent] | None  # those whose line does not call them fatal
    notices: list[NoticeEvent] | None
    exception_sites: list[ExceptionSite] | None
    host_events: list[HostEvent] | None


def nic_events(log: KernelLog) -> list[NicEvent]:
    return [cast(NicEvent, notice) for notice in log["notices"] or () if notice["kind"] in NIC_KINDS]


def was_read(log: KernelLog | None) -> bool:
    """True also of a log with a gap."""
    return bool(log and not log["unreadable"])
