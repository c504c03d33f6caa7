"""Parses the lines that report a GPU's error (an Xid) or an NVSwitch's (an SXid), from old and new drivers."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from ..._core.address import canonical_address

# The Xid codes that need special handling.
EXCEPTION, STOPPED = 13, 43
CLEAN_UP = 45
NVLINK_ERROR = 74
OFF_THE_BUS = 79
CONTAINED = 94
RECOVERY_ACTION = 154
NVLINK_CODES = range(144, 151)
SWITCH_CODES = range(10_000, 100_000)  # NVSwitch errors (SXids) have five digits.

# Every line that this file parses contains one of these keywords.
XID_KEYWORDS = ("Xid", "fallen off", "The NVIDIA GPU")

# Matches "NVRM: Xid (address): code" and its variants, capturing the address and the code. It starts at "Xid" and
# looks back for "NVRM:", because a pattern that starts with plain text is searched several times faster.
_XID = re.compile(
    r"Xid(?:(?:(?<=NVRM: Xid)|(?<=NVRM:Xid)|(?<=NVRM:  Xid))(?=\s{0,8}\(|:? [0-9])|(?<![A-Za-z]Xid)(?=\s{0,8}\(PCI:))"
    r"\s{0,8}(?:\(([^)\s]{0,40})[^)]{0,60}\)?)?[:\s]{0,8}([0-9]{1,3}(?![0-9]))?"
)
# An SXid line that goes on with "Severity" or "Data" only adds details to the line before it, and does not match.
_SXID = re.compile(r"SXid \(([^)\s]{0,40})\): ([1-9][0-9]{4})\b(?!, (?:Severity |Data \{))")
_SWITCH_SEVERITY = re.compile(r", (?:(fatal)|non-?fatal|correctable)\b|.{0,100}(shutting down)", re.IGNORECASE)
_REGISTERS = re.compile(r"link [0-9]{1,2} ?\(((?:0x[0-9A-Fa-f]{1,8}, ?){6}0x[0-9A-Fa-f]{1,8})\)")
_CAUSE = re.compile(r"caused by previous Xid ([0-9]{1,3})\b")
_OFF_THE_BUS = re.compile(r"fallen off\s+the\s+bus")
_ADDRESS = re.compile(r"GPU\s+(?:at\s+)?(?:PCI:)?((?:[0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}(?:\.[0-7])?)")
_SEVERITY = re.compile(r"(?<![\w=])(non[-_ ]?)?fatal\b", re.IGNORECASE)
_PROCESS_NAME = re.compile(r"name=[^,]{0,100},")
_NEW_ACTION = re.compile(r"\bto\s+(?:0x[0-9A-Fa-f]+\s*)?\(([^)]{1,40})\)")
_REPEATED = re.compile(r"message repeated ([0-9]{1,9}) times")


class Xid(NamedTuple):
    """The values parsed from one error line of a GPU (Xid) or an NVSwitch (SXid). Equal ones are counted together."""

    code: int | None
    pci_address: str | None
    fatal: bool | None = None
    recovery_action: str | None = None
    caused_by: int | None = None
    registers: tuple[int, ...] | None = None
    before_reload: bool = False
    before_reset: bool = False


class XidLine(NamedTuple):
    xid: Xid
    prefix: str  # what the logger put before the driver's message, such as a timestamp
    text: str


def parse_xid_lines(line: str) -> list[XidLine]:
    """Return each Xid and SXid on the line. There can be several if the log lost its line breaks."""
    xids = _parse_gpu_xids(line)
    if "SXid" in line:
        xids += _parse_switch_xids(line)
    return xids


def _parse_switch_xids(line: str) -> list[XidLine]:
    xids = []
    for match in _SXID.finditer(line):
        prefix, text = line[: match.start()], line[match.start() :]
        severity = _SWITCH_SEVERITY.match(line, match.end())
        fatal = any(severity.groups()) if severity else None
        if not is_logged_command(prefix):
            xids.append(XidLine(Xid(int(match[2]), _address(match[1]), fatal), prefix, text))
    return xids


def _parse_gpu_xids(line: str) -> list[XidLine]:
    match = _XID.search(line)
    if not match:
        return _parse_off_the_bus(line)
    xids, prefix = [], line[: match.start()]
    if is_logged_command(prefix):
        return []
    while match:
        following = _XID.search(line, match.end())
        text = line[match.start() : following.start() if following else None]
        xids.append(XidLine(_xid_details(match, text), prefix, f"NVRM: {text}"))
        match, prefix = following, ""
    return xids


def is_logged_command(prefix: str) -> bool:
    """Whether sudo or Ansible logged this line. A logged command, such as a grep for an Xid, is not an error."""
    return "COMMAND=" in prefix or "Invoked with " in prefix


def _xid_details(match: re.Match[str], text: str) -> Xid:
    code = int(match[2]) if match[2] else None
    if code is None and _OFF_THE_BUS.search(text):
        code = OFF_THE_BUS
    address = _address(match[1] or "")
    if code in NVLINK_CODES:
        # `prefixes` has "non-" for each "non-fatal" in the line, and "" for each plain "fatal". The process's name is
        # removed first, as it could contain that word.
        prefixes = _SEVERITY.findall(_PROCESS_NAME.sub("", text, count=1))
        return Xid(code, address, fatal=("" in prefixes) if prefixes else None)
    if code == RECOVERY_ACTION:
        action = _NEW_ACTION.search(text)
        return Xid(code, address, recovery_action=action[1].strip() if action else None)
    if code == NVLINK_ERROR and (registers := _REGISTERS.search(text)):
        return Xid(code, address, registers=tuple(int(word, 16) for word in registers[1].split(",")))
    if code == CONTAINED and "RST: Yes" in text:
        return Xid(code, address, fatal=True)
    cause = _CAUSE.search(text) if code == CLEAN_UP else None
    return Xid(code, address, caused_by=int(cause[1]) if cause else None)


@lru_cache(maxsize=256)
def _address(text: str) -> str | None:
    return canonical_address(text)


def _parse_off_the_bus(line: str) -> list[XidLine]:
    """Return an Xid 79 if the line says that a GPU has fallen off the bus without naming an Xid."""
    if not _OFF_THE_BUS.search(line):
        return []
    address = gpu_address_in(line)
    start = line.find("NVRM:")
    if start < 0 and address:
        start = line.find("GPU ")
    if start < 0 or is_logged_command(line[:start]):
        return []
    return [XidLine(Xid(OFF_THE_BUS, address), line[:start], line[start:])]


def gpu_address_in(line: str) -> str | None:
    match = _ADDRESS.search(line)
    return _address(match[1]) if match else None


def repeat_count(prefix: str) -> int:
    """Return how many equal lines this line stands for. rsyslog folds them into "message repeated N times"."""
    match = _REPEATED.search(prefix)
    return max(int(match[1]), 1) if match else 1


def short_line(text: str) -> str:
    """Return the text as one short printable line. Line breaks that /dev/kmsg or rsyslog escaped become spaces."""
    text = re.sub(r"\\x0a|#012", " ", text)
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= 240 else text[:237] + "..."
