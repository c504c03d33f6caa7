"""Lines that are no Xids and yet tell of a GPU's trouble: the driver's other words, and the kernel's on PCIe errors.

The kernel's reports of a lockup, a hung task or an oops in NVIDIA's driver: a heading, then a call trace.

Only the instruction pointer and the sure frames blame the driver. Every report lists it among the loaded modules, and a
frame with "?" before it is an old address that was left on the stack.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._core.address import canonical_address, card_of
from ..._core.log_events import (
    CARD_STOPPED,
    CONFIRM_A_LOST_HEARTBEAT,
    WRONG_MODULE_KINDS,
    NoticeEvent,
    NoticeKind,
    TraceKind,
)
from ..pci.sysfs import nvidia_gpus
from .timestamps import Stamp
from .xid_lines import is_command, named_gpu

NOTICE_NEEDLES = ("NVRM: ", "AER: ", "PCIe Bus Error", "DPC: containment event")

_OF_THE_DRIVER: dict[str, NoticeKind] = {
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
_LAST_THE_BOOT = ("oops", "hard_lockup", *CARD_STOPPED, "nic_heartbeat_lost", *CONFIRM_A_LOST_HEARTBEAT)
ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
# Newer kernels say "Uncorrectable" for "Uncorrected". A root port that received an error names where it came from.
_OF_THE_BUS = re.compile(
    rf"(?<!\S)(?:[\w-]{{1,30}} )?(?P<device>{ADDRESS}): "
    r"(?:(?P<stopped>AER: can't recover|AER: [dD]evice recovery failed|DPC: containment event)"
    r"|(?:AER: )?(?:Multiple |PCIe Bus Error: severity=)?Uncorrect(?:ed|able) "
    rf"\((?P<severity>Fatal|Non-Fatal)\)(?: error (?:received:|message received from) (?P<source>{ADDRESS}))?)"
)


class LogNotice(NamedTuple):
    kind: NoticeKind
    pci_address: str | None
    before_reload: bool = False


class NoticeLine(NamedTuple):
    notice: LogNotice
    prefix: str  # what the logger put before the kernel's words
    text: str


def notice_report(line: str) -> NoticeLine | None:
    start = line.find("NVRM: ")
    if start >= 0:
        kind = next((kind for words, kind in _OF_THE_DRIVER.items() if words in line), None)
        notice = LogNotice(kind, named_gpu(line)) if kind else None
    elif match := _OF_THE_BUS.search(line):
        kind = (
            "pcie_unrecovered" if match["stopped"] else "pcie_fatal" if match["severity"] == "Fatal" else "pcie_error"
        )
        start, notice = match.start(), LogNotice(kind, canonical_address(match["source"] or match["device"]))
    else:
        return None
    return NoticeLine(notice, line[:start], line[start:]) if notice and not is_command(line[:start]) else None


def outlasts_the_lookback(notice: LogNotice, *, before_boot: bool) -> bool:
    """The driver refuses a GPU once, when it loads. An oops or a card's death is logged once too, and stays so."""
    return notice.kind in WRONG_MODULE_KINDS or (notice.kind in _LAST_THE_BOOT and not before_boot)


def on_the_gpus(events: list[NoticeEvent], host_root: str) -> list[NoticeEvent]:
    """Give a port's PCIe error to each GPU below it, and drop those of devices that are on no GPU's path."""
    of_the_bus = [event for event in events if event["kind"].startswith("pcie_")]
    found = [event for event in events if event not in of_the_bus]
    gpus = nvidia_gpus(host_root) if of_the_bus else []
    paths = {gpu.address: {bridge.address for bridge in gpu.bridges()} for gpu in gpus}
    for event in of_the_bus:
        device = event["pci_address"] or ""
        # A GPU's other functions, such as its audio, share its link.
        hit = [gpu for gpu, ports in paths.items() if device in ports or card_of(device) == card_of(gpu)]
        if not hit and event["message"].startswith("nvidia "):  # It has since left the bus.
            hit = [device]
        found += [{**event, "pci_address": gpu or None, "port": None if gpu == device else device} for gpu in hit]
    return found


# Each has a text that all its lines hold. The first that fits decides.
_WORDINGS: tuple[tuple[str, str, TraceKind], ...] = (
    ("BUG: ", r"BUG: soft lockup", "soft_lockup"),
    ("hard LOCKUP", r"(?:Watchdog detected |self-detected )?hard LOCKUP", "hard_lockup"),
    ("INFO: task ", r"INFO: task .{1,40} blocked (?:in I/O wait )?for more than", "hung_task"),
    # Not "expedited stalls", which some kernels report after 20 ms.
    ("INFO: rcu_", r"INFO: rcu_\w{1,20} (?:self-)?detected stall", "rcu_stall"),
    # Every oops has this line, with its number: a bad pointer, a general protection fault, or "kernel BUG at".
    (" [#", r"(?:(?:Oops|Internal|general protection).{0,80}|[a-z][a-z3 ]{3,30}): [0-9a-f]{4,16} \[#\d", "oops"),
    # The kernel goes on after these. Its other "BUG:" lines start an oops, or come from a debug kernel's own checks.
    ("BUG: ", r"BUG: (?:Bad page (?:state|map)|scheduling while atomic)", "kernel_bug"),
)
_HEADINGS = [(needle, re.compile(pattern, re.ASCII), kind) for needle, pattern, kind in _WORDINGS]
HEADING_NEEDLES = tuple(dict.fromkeys(needle for needle, _, _ in _WORDINGS))

_TRACE_STARTS = ("Call Trace:", "Call trace:")
# These end a report, or start one that does not count. Healthy drivers cause warnings.
_REPORT_ENDS = ("---[ end trace", "[ cut here ]", "WARNING: CPU")
# One of these comes before the trace of another CPU or task. Only in an RCU stall's report is that one stuck too.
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
# The words to look for after a heading.
TRACE_NEEDLES = (*_TRACE_STARTS, *_REPORT_ENDS, *_NEXT_CPU, " [nv", " [gdrdrv")
# Newer kernels may put the module's build ID after its name.
_FRAME = re.compile(
    rf"(?<![\w.])(\? )?([\w.]{{1,200}}\+0x[0-9a-f]+/0x[0-9a-f]+) \[({'|'.join(_MODULES)})[\] ]", re.ASCII
)


class Heading(NamedTuple):
    kind: TraceKind
    prefix: str  # what the logger put before the kernel's words
    text: str
    stamp: Stamp | None


class Traces:
    def __init__(self) -> None:
        self._heading: Heading | None = None
        self._in_its_trace = False

    @property
    def is_in_a_report(self) -> bool:
        return self._heading is not None

    def read(self, line: str, stamp: Stamp | None) -> tuple[NoticeLine, Stamp | None] | None:
        """At the first frame that blames the driver, gives the report and the stamp that came with its heading."""
        if heading := _heading(line, stamp):
            self._heading, self._in_its_trace = heading, False
            return None
        heading = self._heading
        if heading is None:
            return None
        if (frame := _FRAME.search(line)) and not frame[1]:
            self.end_report()
            text = f"{heading.text[:150].strip()}, in {frame[2]} [{frame[3]}]"
            return NoticeLine(LogNotice(heading.kind, None), heading.prefix, text), heading.stamp
        if any(words in line for words in _TRACE_STARTS):
            if self._in_its_trace:  # This one has a heading that does not count, such as a failed allocation.
                self.end_report()
            self._in_its_trace = True
        elif any(words in line for words in _REPORT_ENDS):
            self.end_report()
        elif self._in_its_trace and any(words in line for words in _NEXT_CPU):
            if heading.kind != "rcu_stall":
                self.end_report()
            self._in_its_trace = False
        return None

    def end_report(self) -> None:
        self._heading = None


def is_a_frame(line: str) -> bool:
    """Of a module, such as "uvm_ioctl+0x939/0x1370 [nvidia_uvm]"."""
    return line.endswith("]") and "/0x" in line


def _heading(line: str, stamp: Stamp | None) -> Heading | None:
    for needle, pattern, kind in _HEADINGS:
        if needle in line and (match := pattern.search(line)):
            prefix = line[: match.start()]
            return None if is_command(prefix) else Heading(kind, prefix, line[match.start() :], stamp)
    return None
