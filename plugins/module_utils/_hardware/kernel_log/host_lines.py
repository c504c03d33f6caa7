"""What a line of the kernel log says about the host's own processors, memory, disks and file systems.

Errors that the firmware reports through APEI. A record has many lines: a severity, then a section for each part.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ..._core.log_events import HostErrorKind
from .timestamps import Stamp

# Bits of an x86 machine check's status.
_UNCORRECTED, _ENABLED, _CONTEXT_CORRUPT = 1 << 61, 1 << 60, 1 << 57
# An empty drive, an ejected image or a closed container gives errors on these.
_NO_DISK = re.compile(r"(?:fd|loop|sr|nbd|ram|zram)[0-9]")
_OPTIONAL_REQUEST = re.compile(r"\((?:DISCARD|WRITE_ZEROES|WRITE_SAME|SECURE_ERASE)\)")
_ONE_OF_SEVERAL_PATHS = re.compile(r"nvme[0-9]+c[0-9]+n")
_NAME = r"[\w.!-]{1,40}"


class HostError(NamedTuple):
    kind: HostErrorKind
    uncorrected: bool
    device: str | None = None


class HostErrorLine(NamedTuple):
    error: HostError
    prefix: str  # what the logger put before the kernel's words
    text: str
    errors: int = 1  # how many the line stands for
    before_boot: bool = False


_Reading = Callable[["re.Match[str]"], "HostError | None"]


def _bank(match: re.Match[str]) -> HostError:
    status = int(match["status"], 16)
    # Firmware leaves this pattern behind in some healthy processors, and the kernel prints it at each boot.
    left_over = status & _CONTEXT_CORRUPT and not status & _ENABLED
    return HostError("machine_check", bool(status & _UNCORRECTED and not left_over), match["device"])


def _is_from_the_last_boot(match: re.Match[str]) -> bool:
    """A corrupt context stops the kernel. So one that was found by polling, not by an exception, caused this boot."""
    status = match.groupdict().get("status")
    return bool(status and int(status, 16) & _CONTEXT_CORRUPT and "Machine Check: " in match[0])


def _request(match: re.Match[str]) -> HostError | None:
    if _OPTIONAL_REQUEST.search(match.string):
        return None
    retried = match["why"] in ("timeout", "recoverable transport") or _ONE_OF_SEVERAL_PATHS.match(match["device"])
    return HostError("disk", not retried, match["device"])


def _as(kind: HostErrorKind, uncorrected: bool | None = None) -> _Reading:
    """Unless it is given, an error is uncorrected if the pattern's group `lost` took part."""
    return lambda match: HostError(
        kind, bool(match["lost"]) if uncorrected is None else uncorrected, match.groupdict().get("device")
    )


_HARDWARE = "[Hardware Error]: "
# Each has a text that all its lines hold, so that a log can be searched without being split into lines.
_WORDINGS: tuple[tuple[str, str, _Reading], ...] = (
    (_HARDWARE, r"(?P<device>CPU \d{1,5}): Machine Check[^:]{0,12}: \w+ Bank \d+: (?P<status>[0-9a-f]{16})", _bank),
    (_HARDWARE, r"Machine check events logged", _as("machine_check", False)),
    (  # AMD's decoder prints these in place of the bank's line.
        _HARDWARE,
        r"Corrected error, no action|(?P<lost>Uncorrected, software|Deferred error, no action|System Fatal error)",
        _as("machine_check"),
    ),
    ("hardware memory error", r"Uncorrected hardware memory error", _as("memory", True)),
    ("Memory failure: ", r"Memory failure: 0x[0-9a-f]+: ", _as("memory", True)),
    (
        "EDAC MC",
        r"EDAC MC\d+: (?:(?P<count>\d{1,9}) )?(?:CE|(?P<lost>UE))\b(?:.{0,100}? on (?P<device>[^(]{1,80}?) ?(?:\(|$))?",
        _as("memory"),
    ),
    (
        " error, dev ",
        r"(?P<why>I/O|critical (?:medium|target|space allocation)|protection|device offline|timeout"
        rf"|recoverable transport) error, dev (?P<device>{_NAME}), sector",
        _request,
    ),
    ("Buffer I/O error on dev", rf"Buffer I/O error on dev(?:ice)? (?P<device>{_NAME}),", _as("disk", True)),
    (
        "nvme nvme",
        r"nvme (?P<device>nvme\d{1,4}): .{0,80}?(?:timeout, reset controller|controller is down; will reset|(?P<lost>"
        r"timeout, disable controller|Removing after probe failure|Disabling device after reset failure))",
        _as("disk"),
    ),
    (
        "Sense Key : ",
        r"\[(?P<device>sd[a-z]{1,4})\] (?:tag#\d+ )?Sense Key : (?:Medium|Hardware) Error",
        _as("disk", True),
    ),
    ("Device offlined - ", r"sd (?P<device>[\d:]{7,24}): Device offlined - ", _as("disk", True)),
    (" reset! scmd", r"(?P<device>[\w:]{1,30}): [Aa]ttempting (?:device|target|host) reset!", _as("disk", False)),
    (": exception Emask ", r"(?P<device>ata\d{1,3}\.\d\d): exception Emask .*frozen", _as("disk", False)),
    (": Disk failure on ", r"md/raid\S{0,40}: Disk failure on (?P<device>[\w-]{1,40})", _as("disk", True)),
    (
        "Remounting filesystem read-only",
        rf"[\w-]{{1,12}} \((?P<device>{_NAME})\): Remounting filesystem read-only",
        _as("file_system", True),
    ),
    (
        "): forced readonly",
        rf"BTRFS \w+ \(device (?P<device>{_NAME})[^)]{{0,20}}\): forced readonly",
        _as("file_system", True),
    ),
    (
        "XFS (",
        rf"XFS \((?P<device>{_NAME})\): (?!User initiated).{{0,200}}?(?:Shutting down filesystem|has been shut down)",
        _as("file_system", True),
    ),
)
_PATTERNS = [(needle, re.compile(pattern, re.ASCII), read) for needle, pattern, read in _WORDINGS]
HOST_NEEDLES = tuple(dict.fromkeys(needle for needle, _, _ in _WORDINGS))


def host_report(line: str) -> HostErrorLine | None:
    for needle, pattern, read in _PATTERNS:
        if needle in line and (match := pattern.search(line)):
            error = read(match)
            if error is None or _NO_DISK.match(error.device or ""):
                return None
            start = min(match.start(), line.find(needle))
            count = max(int(match.groupdict().get("count") or 1), 1)
            return HostErrorLine(error, line[:start], line[start:], count, _is_from_the_last_boot(match))
    return None


_LINE = re.compile(
    r"(?P<number>\{\d+\})?\[Hardware Error\]: +"
    r"(?:event severity: (?P<event>\w+)|Error \d+, type: (?P<part>\w+)|section[_ ]type: (?P<section>.*))"
)


class FirmwareRecords:
    def __init__(self, add: Callable[[HostErrorLine, Stamp | None, bool], None]) -> None:
        """`add` gets an error, the stamp that came with its line, and whether it is from before this boot."""
        self._add = add
        self._severity = ""
        self._without_section: tuple[re.Match[str], Stamp | None] | None = None

    def read(self, line: str, stamp: Stamp | None) -> None:
        match = _LINE.search(line)
        if not match:
            return
        if match["event"]:
            self.finish()
            self._severity, self._without_section = match["event"], (match, stamp)
        elif match["part"]:
            self._severity = match["part"]
        else:
            self._without_section = None
            self._report(match, stamp, match["section"])

    def finish(self) -> None:
        """A record whose sections are missing from the log still counts."""
        if self._without_section:
            self._report(*self._without_section, section="processor")
        self._severity, self._without_section = "", None

    def _report(self, match: re.Match[str], stamp: Stamp | None, section: str) -> None:
        # The kernel logs a PCIe error again as AER, with the address of the device.
        if self._severity not in ("corrected", "recoverable", "fatal") or "PCIe" in section:
            return
        known = "memory" in section or "processor" in section
        lost = self._severity == "fatal" or (known and self._severity == "recoverable")
        error = HostError("memory" if "memory" in section else "machine_check", lost)
        text = match.string[match.start() :] + (f" ({self._severity})" if match["section"] else "")
        # Records have a number, except those that the firmware kept from the boot before (BERT).
        self._add(HostErrorLine(error, match.string[: match.start()], text), stamp, not match["number"])
