"""Parses the kernel log's lines, other than Xids, that show trouble with a GPU or NVIDIA's driver.

Such a line is called a notice. There are three sorts: the driver's own messages, the kernel's PCIe errors, and kernel
stack traces that show a lockup, a hung task or an oops inside the driver.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._core.address import canonical_address, card_of
from ..._core.log_events import (
    AMD_WEAR,
    CARD_STOPPED,
    CONFIRM_A_LOST_HEARTBEAT,
    WRONG_MODULE_KINDS,
    NoticeEvent,
    NoticeKind,
    TraceKind,
)
from ..pci.sysfs import gpus_on_the_bus
from .timestamps import Timestamp
from .xid_lines import gpu_address_in, is_logged_command

NOTICE_KEYWORDS = ("NVRM: ", "AER: ", "PCIe Bus Error", "DPC: containment event")

_DRIVER_MESSAGES: dict[str, NoticeKind] = {
    "postRxDetLinkMask failed": "nvlink_discovery",
    "Failed to update Rx Detect Link mask": "nvlink_discovery",
    "NV_ERR_RESET_REQUIRED": "reset_required",
    "The GPU likely needs to be reset": "reset_required",
    "NV_ERR_GPU_IS_LOST": "unreachable",
    "GPU is probably locked": "locked_up",
    "RmInitAdapter failed": "start_failed",
    "because it does not include the required GPU": "needs_proprietary_module",
    "requires use of the NVIDIA open kernel modules": "needs_open_module",
}
_LASTING_UNTIL_REBOOT = ("oops", "hard_lockup", *CARD_STOPPED, "nic_heartbeat_lost", *CONFIRM_A_LOST_HEARTBEAT)
_LASTING_ON_AMD = (*AMD_WEAR, "amd_lost", "amd_start_failed", "amd_reset_failed", "amd_hive_reset_failed")
ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
# Newer kernels say "Uncorrectable" for "Uncorrected". If a root port logs an error that it received from another
# device, the group `source` is that device's address.
_PCIE_ERROR = re.compile(
    rf"(?<!\S)(?:[\w-]{{1,30}} )?(?P<device>{ADDRESS}): "
    r"(?:(?P<stopped>AER: can't recover|AER: [dD]evice recovery failed|DPC: containment event)"
    r"|(?:AER: )?(?:Multiple |PCIe Bus Error: severity=)?Uncorrect(?:ed|able) "
    rf"\((?P<severity>Fatal|Non-Fatal)\)(?: error (?:received:|message received from) (?P<source>{ADDRESS}))?)"
)


class LogNotice(NamedTuple):
    """The kind of trouble and the device in a log line that is not an Xid. Lines with equal values count together."""

    kind: NoticeKind
    pci_address: str | None
    before_reload: bool = False


class NoticeLine(NamedTuple):
    notice: LogNotice
    prefix: str  # what the logger put before the kernel's message, such as a timestamp
    text: str


class DeviceRestart(NamedTuple):
    """A log line that shows a network card or an AMD GPU starting afresh, which ends some of its earlier errors."""

    pci_address: str | None
    ends: tuple[NoticeKind, ...]
    prefix: str


def parse_notice_line(line: str) -> NoticeLine | None:
    """Parse a known error message of NVIDIA's driver, or a PCIe error. Return None for any other line."""
    start = line.find("NVRM: ")
    if start >= 0:
        kind = next((kind for words, kind in _DRIVER_MESSAGES.items() if words in line), None)
        if not kind:
            return None
        notice = LogNotice(kind, gpu_address_in(line))
    elif match := _PCIE_ERROR.search(line):
        start = match.start()
        notice = LogNotice(_pcie_error_kind(match), canonical_address(match["source"] or match["device"]))
    else:
        return None
    return None if is_logged_command(line[:start]) else NoticeLine(notice, line[:start], line[start:])


def _pcie_error_kind(match: re.Match[str]) -> NoticeKind:
    if match["stopped"]:
        return "pcie_unrecovered"
    return "pcie_fatal" if match["severity"] == "Fatal" else "pcie_error"


def outlasts_the_lookback(notice: LogNotice, *, before_boot: bool) -> bool:
    """Whether this trouble counts even if its log line is older than the option `xid_lookback`.

    Some trouble is logged once but lasts. That is true of a GPU that the kernel module refused. Until the next reboot,
    it is also true of an oops, a hard lockup, a dead network card, and an AMD card that is worn out or has stopped.
    """
    lasts_until_reboot = notice.kind in _LASTING_UNTIL_REBOOT or notice.kind in _LASTING_ON_AMD
    return notice.kind in WRONG_MODULE_KINDS or (lasts_until_reboot and not before_boot)


def assign_pcie_errors_to_gpus(events: list[NoticeEvent], host_root: str) -> list[NoticeEvent]:
    """Attribute each bridge's PCIe error to every GPU below that bridge. Drop the PCIe errors of other devices."""
    pcie_errors = [event for event in events if event["kind"].startswith("pcie_")]
    assigned = [event for event in events if event not in pcie_errors]
    gpus = gpus_on_the_bus(host_root) if pcie_errors else []
    paths = {gpu.address: {bridge.address for bridge in gpu.bridges()} for gpu in gpus}
    for event in pcie_errors:
        device = event["pci_address"] or ""
        # A GPU's other functions, such as its audio, share its link.
        affected = [gpu for gpu, ports in paths.items() if device in ports or card_of(device) == card_of(gpu)]
        # The line starts with the name of NVIDIA's driver, so it is about a GPU that has since left the PCI bus.
        if not affected and event["message"].startswith("nvidia "):
            affected = [device]
        assigned += [
            {**event, "pci_address": gpu or None, "port": None if gpu == device else device} for gpu in affected
        ]
    return assigned


# The heading is the line that says why the kernel prints a stack trace, such as "BUG: soft lockup". Each format has a
# keyword to search for, a pattern and the kind of trouble. The first format that matches is used.
_HEADING_FORMATS: tuple[tuple[str, str, TraceKind], ...] = (
    ("BUG: ", r"BUG: soft lockup", "soft_lockup"),
    ("hard LOCKUP", r"(?:Watchdog detected |self-detected )?hard LOCKUP", "hard_lockup"),
    ("INFO: task ", r"INFO: task .{1,40} blocked (?:in I/O wait )?for more than", "hung_task"),
    # This pattern leaves out "expedited stalls", which some kernels report after only 20 ms.
    ("INFO: rcu_", r"INFO: rcu_\w{1,20} (?:self-)?detected stall", "rcu_stall"),
    # Every oops has a line with a counter such as "[#1]", whether the cause is a bad pointer, a general protection
    # fault or "kernel BUG at".
    (" [#", r"(?:(?:Oops|Internal|general protection).{0,80}|[a-z][a-z3 ]{3,30}): [0-9a-f]{4,16} \[#\d", "oops"),
    # The kernel survives these two bugs. Other "BUG:" lines are left out, because they either start an oops, which is
    # matched above, or come from a debug kernel.
    ("BUG: ", r"BUG: (?:Bad page (?:state|map)|scheduling while atomic)", "kernel_bug"),
)
_HEADINGS = [(keyword, re.compile(pattern, re.ASCII), kind) for keyword, pattern, kind in _HEADING_FORMATS]
HEADING_KEYWORDS = tuple(dict.fromkeys(keyword for keyword, _, _ in _HEADING_FORMATS))

_TRACE_STARTS = ("Call Trace:", "Call trace:")
# These lines end a kernel stack trace, or start a kernel warning. A warning's trace is ignored, because healthy drivers
# cause warnings too.
_REPORT_ENDS = ("---[ end trace", "[ cut here ]", "WARNING: CPU")
# These lines start the stack trace of another CPU or task. After an RCU stall, that CPU or task is stuck too, so its
# trace is read. In all other cases its trace is ignored.
_NEXT_CPU = ("NMI backtrace for cpu", "Task dump for CPU", " running task ")
_MODULES = (
    "nvidia",
    "nvidia_uvm",
    "nvidia_modeset",
    "nvidia_drm",
    "nvidia_peermem",
    "nvidia_fs",
    "nv_peer_mem",
    "gdrdrv",
)
# The keywords to search for once a line such as "BUG: soft lockup" has announced a stack trace.
TRACE_KEYWORDS = (*_TRACE_STARTS, *_REPORT_ENDS, *_NEXT_CPU, " [nv", " [gdrdrv")
# Matches a stack frame in one of those modules. Newer kernels may put the module's build ID after its name.
_FRAME = re.compile(
    rf"(?<![\w.])(\? )?([\w.]{{1,200}}\+0x[0-9a-f]+/0x[0-9a-f]+) \[({'|'.join(_MODULES)})[\] ]", re.ASCII
)


class _Heading(NamedTuple):
    kind: TraceKind
    prefix: str
    text: str
    stamp: Timestamp | None


class CallTraceParser:
    """Reads kernel stack traces line by line, to find the lockups, hung tasks and oopses inside NVIDIA's driver.

    Here a report is a heading, such as "BUG: soft lockup", and the stack trace that follows it. The driver is blamed
    only if the instruction pointer or a stack frame is in one of its modules. A frame marked "?" does not count, as it
    is a stale address on the stack. Nor does "Modules linked in", which lists the driver in every report.
    """

    def __init__(self) -> None:
        self._heading: _Heading | None = None
        self._in_call_trace = False

    @property
    def is_in_a_report(self) -> bool:
        return self._heading is not None

    def read(self, line: str, stamp: Timestamp | None) -> tuple[NoticeLine, Timestamp | None] | None:
        """Take the next log line. Return None, unless it is a stack trace's first frame inside NVIDIA's driver.

        For that frame, return the trouble, such as a soft lockup, and the timestamp of the line that announced it.
        """
        if heading := _parse_heading(line, stamp):
            self._heading, self._in_call_trace = heading, False
            return None
        heading = self._heading
        if heading is None:
            return None
        if (frame := _FRAME.search(line)) and not frame[1]:
            self.end_report()
            text = f"{heading.text[:150].strip()}, in {frame[2]} [{frame[3]}]"
            return NoticeLine(LogNotice(heading.kind, None), heading.prefix, text), heading.stamp
        if any(words in line for words in _TRACE_STARTS):
            if self._in_call_trace:  # A second "Call Trace:" belongs to some other event, such as a failed allocation.
                self.end_report()
            self._in_call_trace = True
        elif any(words in line for words in _REPORT_ENDS):
            self.end_report()
        elif self._in_call_trace and any(words in line for words in _NEXT_CPU):
            if heading.kind != "rcu_stall":
                self.end_report()
            self._in_call_trace = False
        return None

    def end_report(self) -> None:
        self._heading = None


def is_module_frame(line: str) -> bool:
    """Whether the line is a stack frame in a kernel module, such as "uvm_ioctl+0x939/0x1370 [nvidia_uvm]"."""
    return line.endswith("]") and "/0x" in line


def _parse_heading(line: str, stamp: Timestamp | None) -> _Heading | None:
    for keyword, pattern, kind in _HEADINGS:
        if keyword in line and (match := pattern.search(line)):
            prefix = line[: match.start()]
            return None if is_logged_command(prefix) else _Heading(kind, prefix, line[match.start() :], stamp)
    return None
