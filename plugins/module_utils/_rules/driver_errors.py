"""Judges the kernel log's lines about a GPU or NVIDIA's driver that are not Xids. The code calls them *notices*.

They are the driver's own messages, PCIe errors, and kernel stack traces of a lockup, hung task or oops in the driver.
"""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding, Status
from .._core.log_events import WRONG_MODULE_KINDS, KernelLog, NoticeEvent, TraceKind
from .._core.problem import DRIVER_NOT_LOADED, LOST, MISSING
from .._core.repair import CONFIGURE, NO_REPAIR, REBOOT, RESET
from .._core.subject import NODE, gpu_subject
from .._core.units import plural
from .xid_catalogue import Advice

_RESET = Advice("Reset the GPUs or reboot the node, then retest.", RESET)
_REBOOT = Advice("Reboot the node, then retest.", REBOOT)

DRIVER_TROUBLE = Check(
    "kernel_log.driver",
    "warn: since it loaded, the driver logged that a GPU needs a reset, did not start, or cannot find its NVLink peers",
    "The driver can be stuck without logging an Xid, and jobs then hang or fail to start.",
    _RESET.action,
    repair=_RESET.repair,
)
BUS_ERROR = Check(
    "kernel_log.pcie",
    "warn: an uncorrected PCIe error on a GPU or a port above it; fail if fatal or unrecovered under our own load",
    "The link lost data or went down, and may do so again.",
    "Reboot the node and retest. If it happens again, reseat the GPU and its riser or cable.",
    repair=REBOOT,
)

_DRIVER_TROUBLES = {  # For each kind of driver message in the log: how the finding words it, and the advice.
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
_MODULE_ACTIONS = {
    "needs_proprietary_module": (
        "Install and load NVIDIA's proprietary kernel module. The open one refuses a GPU that has no GSP."
    ),
    "needs_open_module": "Install and load NVIDIA's open kernel module. The proprietary one refuses this GPU.",
}


def notice_findings(log: KernelLog, during_load: bool) -> Iterator[Finding]:
    """Yield findings for the log's lines about GPUs and the driver, other than Xids.

    `during_load` says that the lines were logged while a load probe ran.
    """
    notices, refused = log["notices"] or [], _actions_for_refused_gpus(log)
    for notice in notices:
        address = notice["pci_address"]
        has_ended = notice["before_boot"] or notice["before_reload"]
        if notice["kind"] in _DRIVER_TROUBLES and not has_ended and address not in refused:
            words, (action, repair) = _DRIVER_TROUBLES[notice["kind"]]
            subject = gpu_subject(address) if address else NODE
            message = f"The driver logged that {words}."
            yield DRIVER_TROUBLE.warn(message, measured=notice["count"], action=action, repair=repair, subject=subject)
    yield from trace_findings(notices)
    # One PCIe error logs several lines, so each GPU gets one finding, for its worst line.
    worst: dict[str | None, NoticeEvent] = {}
    bus_errors = (notice for kind in _BUS_ERRORS for notice in notices if notice["kind"] == kind)
    for notice in sorted(bus_errors, key=lambda notice: notice["before_boot"]):
        worst.setdefault(notice["pci_address"], notice)
    yield from (_bus_error_finding(notice, _port_at_fault(notice, notices), during_load) for notice in worst.values())


def _port_at_fault(notice: NoticeEvent, notices: list[NoticeEvent]) -> str | None:
    """Return the PCIe port that had the error, or None if the GPU itself had it.

    The kernel logs "can't recover" for every device below a failed port, without naming the port. For that line, the
    port is taken from the GPU's other PCIe error lines.
    """
    if notice["kind"] != "pcie_unrecovered" or notice["port"]:
        return notice["port"]
    sources = [
        other["port"]
        for other in notices
        if other["kind"] == "pcie_error"
        if (other["pci_address"], other["before_boot"]) == (notice["pci_address"], notice["before_boot"])
    ]
    return sources[0] if sources and all(sources) else None


def _bus_error_finding(notice: NoticeEvent, port: str | None, during_load: bool) -> Finding:
    where = f"at {port}, on the GPU's path" if port else "on the GPU"
    when = ""
    if notice["before_boot"]:
        when = " before this boot"
    elif during_load:
        when = " during the test"
    return BUS_ERROR.finding(
        "fail" if during_load and notice["kind"] != "pcie_error" else "warn",
        f"The kernel logged {_BUS_ERRORS[notice['kind']]} {where}{when}.",
        subject=gpu_subject(notice["pci_address"]) if notice["pci_address"] else NODE,
    )


def _actions_for_refused_gpus(log: KernelLog) -> dict[str | None, str]:
    """Return advice, by PCI address, for each GPU that the loaded kernel module (open or proprietary) cannot drive."""
    return {
        notice["pci_address"]: _MODULE_ACTIONS[notice["kind"]]
        for notice in log["notices"] or ()
        if notice["kind"] in WRONG_MODULE_KINDS and not notice["before_boot"]
    }


def with_the_right_module(finding: Finding, log: KernelLog) -> Finding:
    """If a GPU is missing because it needs NVIDIA's other kernel module (open or proprietary), advise loading that."""
    if finding["check"] not in (DRIVER_NOT_LOADED.name, MISSING.name, LOST.name):
        return finding
    for address, action in _actions_for_refused_gpus(log).items():
        if None in (address, finding["gpu"]) or address == finding["gpu"]:
            return {**finding, "action": action, "repair": list(CONFIGURE)}
    return finding


_REBOOT_AND_REPORT = (
    "Reboot the node, then retest. If it happens again, update the driver, and send NVIDIA the kernel log."
)
# This many soft lockups or RCU stalls fail the node. A healthy node may log one when much memory is pinned, but a CPU
# that stays stuck logs two a minute.
_STALLS_THAT_FAIL = 10

LOCKUP = Check(
    "kernel_log.lockup",
    "warn: since NVIDIA's driver loaded, a CPU or a task was stuck in it; "
    f"fail: a hard lockup, or {_STALLS_THAT_FAIL} soft lockups or RCU stalls",
    "The driver can be stuck without logging an Xid. Jobs then hang, and cannot be killed.",
    _REBOOT_AND_REPORT,
    repair=REBOOT,
)
OOPS = Check(
    "kernel_log.oops",
    "fail: a kernel oops in NVIDIA's driver in this boot; warn: one before it, or a BUG after which the kernel went on",
    "An oops ends a task in the middle of the driver's work, and leaves its locks held.",
    _REBOOT_AND_REPORT,
    repair=REBOOT,
)

_LOCKUPS = {  # worst first
    "hard_lockup": "hard lockup",
    "soft_lockup": "soft lockup",
    "rcu_stall": "RCU stall",
    "hung_task": "hung task",
}
_CRASHES = {"oops": "kernel oops report", "kernel_bug": "kernel BUG report"}


def trace_findings(notices: list[NoticeEvent]) -> Iterator[Finding]:
    """Judge the kernel's stack traces through NVIDIA's driver: at most one finding for lockups, and one for crashes."""
    # A lockup is over once the driver was reloaded, as a stuck driver cannot be unloaded. An oops needs a reboot.
    lockups = [
        notice
        for notice in _notices_of_kinds(_LOCKUPS, notices)
        if not (notice["before_boot"] or notice["before_reload"])
    ]
    if lockups:
        stalls = sum(notice["count"] for notice in lockups if notice["kind"] in ("soft_lockup", "rcu_stall"))
        status: Status = "fail" if lockups[0]["kind"] == "hard_lockup" or stalls >= _STALLS_THAT_FAIL else "warn"
        yield _trace_finding(LOCKUP, status, lockups[0])
    crashes = [
        notice
        for notice in _notices_of_kinds(_CRASHES, notices)
        if notice["kind"] == "oops" or not notice["before_boot"]
    ]
    if crashes:
        worst = min(crashes, key=lambda notice: notice["before_boot"])
        yield _trace_finding(OOPS, "fail" if worst["kind"] == "oops" and not worst["before_boot"] else "warn", worst)


def kind_logged_once(finding: Finding) -> TraceKind | None:
    """Return "oops" or "hard_lockup" if the finding is about one, or else None.

    The kernel logs these only once, so the fault may persist after its lines have left the log.
    """
    if finding["check"] == OOPS.name:
        return "oops"
    # A saved finding has no field for the kind of lockup, so only its message can tell.
    is_a_hard_lockup = finding["check"] == LOCKUP.name and _LOCKUPS["hard_lockup"] in finding["message"]
    return "hard_lockup" if is_a_hard_lockup else None


def _notices_of_kinds(kinds: dict[str, str], notices: list[NoticeEvent]) -> list[NoticeEvent]:
    """Return the log events that have one of these kinds, sorted as the kinds are in `kinds`."""
    return [notice for kind in kinds for notice in notices if notice["kind"] == kind]


def _trace_finding(check: Check, status: Status, event: NoticeEvent) -> Finding:
    what = plural(event["count"], (_LOCKUPS | _CRASHES)[event["kind"]])
    when, action, repair = "", None, None
    if event["before_boot"]:
        when, action = " before this boot", "If it happens again, update the driver, and send NVIDIA the kernel log."
        repair = NO_REPAIR
    message = f"{what} in NVIDIA's driver{when}. The last: {event['message']}"
    return check.finding(status, message, measured=event["count"], action=action, repair=repair)
