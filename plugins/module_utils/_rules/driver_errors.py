"""Rules for what the kernel log says of a GPU outside its Xids.

Rules for the kernel's reports of a lockup, a hung task or an oops in NVIDIA's driver. They name no GPU.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding, Status
from .._core.log_events import WRONG_MODULE_KINDS, KernelLog, NoticeEvent, TraceKind
from .._core.problem import DRIVER_NOT_LOADED, LOST, MISSING
from .._core.subject import NODE, gpu_subject
from .._core.units import plural

_RESET = "Reset the GPUs or reboot the node, then retest."
_REBOOT = "Reboot the node, then retest."

DRIVER_TROUBLE = Check(
    "kernel_log.driver",
    "warn: since it loaded, the driver logged that a GPU needs a reset, did not start, or cannot find its NVLink peers",
    "The driver can be stuck without logging an Xid, and jobs then hang or fail to start.",
    _RESET,
)
BUS_ERROR = Check(
    "kernel_log.pcie",
    "warn: an uncorrected PCIe error on a GPU or a port above it; fail if fatal or unrecovered under our own load",
    "The link lost data or went down, and may do so again.",
    "Reboot the node and retest. If it happens again, reseat the GPU and its riser or cable.",
)

_TROUBLE = {
    "nvlink_discovery": ("it could not find a GPU's NVLink peers", _REBOOT),
    "reset_required": ("a GPU needs a reset", _RESET),
    "unreachable": ("it could not reach a GPU", _REBOOT),
    "locked_up": ("a GPU seems to have locked up", _RESET),
    "start_failed": ("a GPU failed to start", _REBOOT),
}
_BUS_ERRORS = {  # worst first
    "pcie_fatal": "a fatal PCIe error",
    "pcie_unrecovered": "a PCIe error that it could not recover from",
    "pcie_error": "an uncorrected PCIe error",
}
_RIGHT_MODULE = {
    "needs_proprietary_module": (
        "Install and load NVIDIA's proprietary kernel module. The open one refuses a GPU that has no GSP."
    ),
    "needs_open_module": "Install and load NVIDIA's open kernel module. The proprietary one refuses this GPU.",
}


def notice_findings(log: KernelLog, during_load: bool) -> Iterator[Finding]:
    notices, refused = log["notices"] or [], _refused(log)
    for notice in notices:
        address = notice["pci_address"]
        over = notice["before_boot"] or notice["before_reload"]
        if notice["kind"] in _TROUBLE and not over and address not in refused:
            words, action = _TROUBLE[notice["kind"]]
            subject = gpu_subject(address) if address else NODE
            message = f"The driver logged that {words}."
            yield DRIVER_TROUBLE.warn(message, measured=notice["count"], action=action, subject=subject)
    yield from trace_findings(notices)
    # One error logs several lines, so each GPU gets one finding, for the worst.
    worst: dict[str | None, NoticeEvent] = {}
    bus_errors = (notice for kind in _BUS_ERRORS for notice in notices if notice["kind"] == kind)
    for notice in sorted(bus_errors, key=lambda notice: notice["before_boot"]):
        worst.setdefault(notice["pci_address"], notice)
    yield from (_bus_error(notice, _port_at_fault(notice, notices), during_load) for notice in worst.values())


def _port_at_fault(notice: NoticeEvent, notices: list[NoticeEvent]) -> str | None:
    """None for the GPU itself. The kernel says "can't recover" of every device below the port that had the error."""
    if notice["kind"] != "pcie_unrecovered" or notice["port"]:
        return notice["port"]
    sources = [
        other["port"]
        for other in notices
        if other["kind"] == "pcie_error"
        if (other["pci_address"], other["before_boot"]) == (notice["pci_address"], notice["before_boot"])
    ]
    return sources[0] if sources and all(sources) else None


def _bus_error(notice: NoticeEvent, port: str | None, during_load: bool) -> Finding:
    where = f"at {port}, on the GPU's path" if port else "on the GPU"
    when = " before this boot" if notice["before_boot"] else " during the test" if during_load else ""
    return BUS_ERROR.finding(
        "fail" if during_load and notice["kind"] != "pcie_error" else "warn",
        f"The kernel logged {_BUS_ERRORS[notice['kind']]} {where}{when}.",
        subject=gpu_subject(notice["pci_address"]) if notice["pci_address"] else NODE,
    )


def _refused(log: KernelLog) -> dict[str | None, str]:
    """The action for each GPU that the kernel module refused in this boot."""
    return {
        notice["pci_address"]: _RIGHT_MODULE[notice["kind"]]
        for notice in log["notices"] or ()
        if notice["kind"] in WRONG_MODULE_KINDS and not notice["before_boot"]
    }


def with_the_right_module(finding: Finding, log: KernelLog) -> Finding:
    """No reboot brings back a GPU that the kernel module refuses, so the action names the other module."""
    if finding["check"] not in (DRIVER_NOT_LOADED.name, MISSING.name, LOST.name):
        return finding
    for address, action in _refused(log).items():
        if None in (address, finding["gpu"]) or address == finding["gpu"]:
            return {**finding, "action": action}
    return finding


_REBOOT_AND_REPORT = (
    "Reboot the node, then retest. If it happens again, update the driver, and send NVIDIA the kernel log."
)
# Pinning much memory can hold a sound node's CPU for one report. A CPU that stays stuck is reported twice a minute.
_STUCK_FOR_GOOD = 10

LOCKUP = Check(
    "kernel_log.lockup",
    "warn: since NVIDIA's driver loaded, a CPU or a task was stuck in it; "
    f"fail: a hard lockup, or {_STUCK_FOR_GOOD} soft lockups or RCU stalls",
    "The driver can be stuck without logging an Xid. Jobs then hang, and cannot be killed.",
    _REBOOT_AND_REPORT,
)
OOPS = Check(
    "kernel_log.oops",
    "fail: a kernel oops in NVIDIA's driver in this boot; warn: one before it, or a BUG after which the kernel went on",
    "An oops ends a task in the middle of the driver's work, and leaves its locks held.",
    _REBOOT_AND_REPORT,
)

_LOCKUPS = {  # worst first
    "hard_lockup": "hard lockup",
    "soft_lockup": "soft lockup",
    "rcu_stall": "RCU stall",
    "hung_task": "hung task",
}
_CRASHES = {"oops": "kernel oops report", "kernel_bug": "kernel BUG report"}


def trace_findings(notices: list[NoticeEvent]) -> Iterator[Finding]:
    # The driver cannot be unloaded while something is stuck in it. But no reload undoes an oops.
    lockups = [each for each in _of(_LOCKUPS, notices) if not (each["before_boot"] or each["before_reload"])]
    if lockups:
        stalls = sum(each["count"] for each in lockups if each["kind"] in ("soft_lockup", "rcu_stall"))
        status: Status = "fail" if lockups[0]["kind"] == "hard_lockup" or stalls >= _STUCK_FOR_GOOD else "warn"
        yield _finding(LOCKUP, status, lockups[0])
    crashes = [each for each in _of(_CRASHES, notices) if each["kind"] == "oops" or not each["before_boot"]]
    if crashes:
        worst = min(crashes, key=lambda each: each["before_boot"])
        yield _finding(OOPS, "fail" if worst["kind"] == "oops" and not worst["before_boot"] else "warn", worst)


def kind_logged_once(finding: Finding) -> TraceKind | None:
    """The kind of report behind a failure, if the kernel does not repeat it. It does repeat a soft lockup."""
    if finding["check"] == OOPS.name:
        return "oops"
    is_a_hard_lockup = finding["check"] == LOCKUP.name and _LOCKUPS["hard_lockup"] in finding["message"]
    return "hard_lockup" if is_a_hard_lockup else None


def _of(kinds: dict[str, str], notices: list[NoticeEvent]) -> list[NoticeEvent]:
    return [notice for kind in kinds for notice in notices if notice["kind"] == kind]


def _finding(check: Check, status: Status, event: NoticeEvent) -> Finding:
    what = plural(event["count"], (_LOCKUPS | _CRASHES)[event["kind"]])
    when = " before this boot" if event["before_boot"] else ""
    action = "If it happens again, update the driver, and send NVIDIA the kernel log." if when else None
    message = f"{what} in NVIDIA's driver{when}. The last: {event['message']}"
    return check.finding(status, message, measured=event["count"], action=action)
