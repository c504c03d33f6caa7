"""The kernel's reports of a lockup, a hung task or an oops in NVIDIA's driver: a heading, then a call trace.

Only the instruction pointer and the sure frames blame the driver. Every report lists it among the loaded modules, and a
frame with "?" before it is an old address that was left on the stack.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._core.log_events import TraceKind
from .lines import is_command
from .notices import Notice, NoticeReport
from .times import Stamp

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

    def read(self, line: str, stamp: Stamp | None) -> tuple[NoticeReport, Stamp | None] | None:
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
            return NoticeReport(Notice(heading.kind, None), heading.prefix, text), heading.stamp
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
