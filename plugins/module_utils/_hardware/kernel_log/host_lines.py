"""Parses the lines that report errors of the host's own processors, memory, disks and file systems."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ..._core.log_events import HostErrorKind
from .timestamps import Timestamp

# Bits of an x86 machine check's status.
_UNCORRECTED, _ENABLED, _CONTEXT_CORRUPT = 1 << 61, 1 << 60, 1 << 57
# Errors on these devices come from an empty drive, an ejected image or a closed container, and are ignored.
_NOT_A_REAL_DISK = re.compile(r"(?:fd|loop|sr|nbd|ram|zram)[0-9]")
# A healthy disk may refuse these requests.
_OPTIONAL_REQUEST = re.compile(r"\((?:DISCARD|WRITE_ZEROES|WRITE_SAME|SECURE_ERASE)\)")
_ONE_OF_SEVERAL_PATHS = re.compile(r"nvme[0-9]+c[0-9]+n")
_NAME = r"[\w.!-]{1,40}"


class HostError(NamedTuple):
    """The kind, severity and device of a host error in the log. Lines with equal values are counted together."""

    kind: HostErrorKind
    uncorrected: bool
    device: str | None = None


class HostErrorLine(NamedTuple):
    error: HostError
    prefix: str  # what the logger put before the kernel's message, such as a timestamp
    text: str
    errors: int = 1  # how many errors the line reports
    before_boot: bool = False


_ErrorParser = Callable[["re.Match[str]"], "HostError | None"]


def _machine_check_error(match: re.Match[str]) -> HostError:
    status = int(match["status"], 16)
    # Some firmware leaves a status with _CONTEXT_CORRUPT set and _ENABLED clear in healthy processors, and the kernel
    # logs it at each boot. Do not count that as an uncorrected error.
    left_over = status & _CONTEXT_CORRUPT and not status & _ENABLED
    return HostError("machine_check", bool(status & _UNCORRECTED and not left_over), match["device"])


def _is_from_the_last_boot(match: re.Match[str]) -> bool:
    """Whether the line reports the machine check that ended the previous boot.

    A machine check with _CONTEXT_CORRUPT stops the kernel at once. If the line says "Machine Check:" and not "Machine
    Check Exception:", the kernel only found it stored in the processor, so it happened before this boot.
    """
    status = match.groupdict().get("status")
    return bool(status and int(status, 16) & _CONTEXT_CORRUPT and "Machine Check: " in match[0])


def _block_io_error(match: re.Match[str]) -> HostError | None:
    if _OPTIONAL_REQUEST.search(match.string):
        return None
    retried = match["why"] in ("timeout", "recoverable transport") or _ONE_OF_SEVERAL_PATHS.match(match["device"])
    return HostError("disk", not retried, match["device"])


def _parser_for(kind: HostErrorKind, uncorrected: bool | None = None) -> _ErrorParser:
    """Return a parser for one kind of error.

    If `uncorrected` is None, an error is uncorrected when the regular expression's group `lost` has matched.
    """

    def parse(match: re.Match[str]) -> HostError:
        is_uncorrected = bool(match["lost"]) if uncorrected is None else uncorrected
        return HostError(kind, is_uncorrected, match.groupdict().get("device"))

    return parse


_HARDWARE = "[Hardware Error]: "
# Each format has a keyword that all its lines contain, a pattern, and the function that turns a match into an error.
_LINE_FORMATS: tuple[tuple[str, str, _ErrorParser], ...] = (
    (
        _HARDWARE,
        r"(?P<device>CPU \d{1,5}): Machine Check[^:]{0,12}: \w+ Bank \d+: (?P<status>[0-9a-f]{16})",
        _machine_check_error,
    ),
    (_HARDWARE, r"Machine check events logged", _parser_for("machine_check", False)),
    (  # AMD's decoder prints these messages in place of the "Machine Check ... Bank" line.
        _HARDWARE,
        r"Corrected error, no action|(?P<lost>Uncorrected, software|Deferred error, no action|System Fatal error)",
        _parser_for("machine_check"),
    ),
    ("hardware memory error", r"Uncorrected hardware memory error", _parser_for("memory", True)),
    ("Memory failure: ", r"Memory failure: 0x[0-9a-f]+: ", _parser_for("memory", True)),
    (
        "EDAC MC",
        r"EDAC MC\d+: (?:(?P<count>\d{1,9}) )?(?:CE|(?P<lost>UE))\b(?:.{0,100}? on (?P<device>[^(]{1,80}?) ?(?:\(|$))?",
        _parser_for("memory"),
    ),
    (
        " error, dev ",
        r"(?P<why>I/O|critical (?:medium|target|space allocation)|protection|device offline|timeout"
        rf"|recoverable transport) error, dev (?P<device>{_NAME}), sector",
        _block_io_error,
    ),
    ("Buffer I/O error on dev", rf"Buffer I/O error on dev(?:ice)? (?P<device>{_NAME}),", _parser_for("disk", True)),
    (
        "nvme nvme",
        r"nvme (?P<device>nvme\d{1,4}): .{0,80}?(?:timeout, reset controller|controller is down; will reset|(?P<lost>"
        r"timeout, disable controller|Removing after probe failure|Disabling device after reset failure))",
        _parser_for("disk"),
    ),
    (
        "Sense Key : ",
        r"\[(?P<device>sd[a-z]{1,4})\] (?:tag#\d+ )?Sense Key : (?:Medium|Hardware) Error",
        _parser_for("disk", True),
    ),
    ("Device offlined - ", r"sd (?P<device>[\d:]{7,24}): Device offlined - ", _parser_for("disk", True)),
    (
        " reset! scmd",
        r"(?P<device>[\w:]{1,30}): [Aa]ttempting (?:device|target|host) reset!",
        _parser_for("disk", False),
    ),
    (": exception Emask ", r"(?P<device>ata\d{1,3}\.\d\d): exception Emask .*frozen", _parser_for("disk", False)),
    (": Disk failure on ", r"md/raid\S{0,40}: Disk failure on (?P<device>[\w-]{1,40})", _parser_for("disk", True)),
    (
        "Remounting filesystem read-only",
        rf"[\w-]{{1,12}} \((?P<device>{_NAME})\): Remounting filesystem read-only",
        _parser_for("file_system", True),
    ),
    (
        "): forced readonly",
        rf"BTRFS \w+ \(device (?P<device>{_NAME})[^)]{{0,20}}\): forced readonly",
        _parser_for("file_system", True),
    ),
    (
        "XFS (",
        rf"XFS \((?P<device>{_NAME})\): (?!User initiated).{{0,200}}?(?:Shutting down filesystem|has been shut down)",
        _parser_for("file_system", True),
    ),
)
_PATTERNS = [(keyword, re.compile(pattern, re.ASCII), read) for keyword, pattern, read in _LINE_FORMATS]
HOST_KEYWORDS = tuple(dict.fromkeys(keyword for keyword, _, _ in _LINE_FORMATS))


def parse_host_line(line: str) -> HostErrorLine | None:
    for keyword, pattern, read in _PATTERNS:
        if keyword in line and (match := pattern.search(line)):
            error = read(match)
            if error is None or _NOT_A_REAL_DISK.match(error.device or ""):
                return None
            start = min(match.start(), line.find(keyword))
            count = max(int(match.groupdict().get("count") or 1), 1)
            return HostErrorLine(error, line[:start], line[start:], count, _is_from_the_last_boot(match))
    return None


_APEI_LINE = re.compile(
    r"(?P<number>\{\d+\})?\[Hardware Error\]: +"
    r"(?:event severity: (?P<event>\w+)|Error \d+, type: (?P<part>\w+)|section[_ ]type: (?P<section>.*))"
)


class FirmwareErrorParser:
    """Parses the hardware errors that the firmware reports through ACPI (APEI).

    Each error record spans several log lines: a severity, and then a section for each affected component.
    """

    def __init__(self, add: Callable[[HostErrorLine, Timestamp | None, bool], None]) -> None:
        """`add` is called with each error, its line's timestamp, and whether the error is from before this boot."""
        self._add = add
        self._severity = ""
        self._without_section: tuple[re.Match[str], Timestamp | None] | None = None

    def read(self, line: str, stamp: Timestamp | None) -> None:
        match = _APEI_LINE.search(line)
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
        """End the current error record. If no section of it was logged, count it as a processor error."""
        if self._without_section:
            self._report(*self._without_section, section="processor")
        self._severity, self._without_section = "", None

    def _report(self, match: re.Match[str], stamp: Timestamp | None, section: str) -> None:
        # Skip PCIe errors: the kernel logs each again as an AER line, which has the device's address.
        if self._severity not in ("corrected", "recoverable", "fatal") or "PCIe" in section:
            return
        is_memory_or_cpu = "memory" in section or "processor" in section
        uncorrected = self._severity == "fatal" or (is_memory_or_cpu and self._severity == "recoverable")
        error = HostError("memory" if "memory" in section else "machine_check", uncorrected)
        text = match.string[match.start() :]
        if match["section"]:
            text += f" ({self._severity})"
        # The lines of a live error start with a number such as "{1}". Without one, the firmware saved the error from
        # the previous boot, in ACPI's boot error table (BERT).
        self._add(HostErrorLine(error, match.string[: match.start()], text), stamp, not match["number"])
