"""Rules for what the kernel log says of a GPU outside its Xids."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding
from .._core.log_events import WRONG_MODULE_KINDS, KernelLog, NoticeEvent
from .._core.problem import DRIVER_NOT_LOADED, LOST, MISSING
from .._core.subject import NODE, gpu_subject
from .driver_traces import trace_findings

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
