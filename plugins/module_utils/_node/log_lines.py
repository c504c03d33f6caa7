"""What a line of the kernel log says about a GPU, in the wordings of old and new drivers."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from .address import canonical

OFF_THE_BUS = 79
RECOVERY_ACTION = 154
NVLINK_CODES = range(144, 151)

# Every line that matters holds one of these, so that a log can be searched without being split into lines.
NEEDLES = (b"Xid", b"fallen off", b"The NVIDIA GPU")

_XID = re.compile(
    r"(?:NVRM:\s{0,8}Xid(?=\s{0,8}\(|:? [0-9])|Xid(?<![A-Za-z]Xid)(?= \(PCI:))\s{0,8}"
    r"(?:\(([^)\s]{0,40})[^)]{0,60}\)?)?[:\s]{0,8}([0-9]{1,3}(?![0-9]))?"
)
_OFF_THE_BUS = re.compile(r"fallen off\s+the\s+bus")
_ADDRESS = re.compile(r"GPU\s+(?:at\s+)?(?:PCI:)?((?:[0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}(?:\.[0-7])?)")
_SEVERITY = re.compile(r"(?<![\w=])(non[-_ ]?)?fatal\b", re.IGNORECASE)
_NEW_ACTION = re.compile(r"\bto\s+(?:0x[0-9A-Fa-f]+\s*)?\(([^)]{1,40})\)")
_REPEATED = re.compile(r"message repeated ([0-9]{1,9}) times")
# Syslog also records the commands of people who search for Xids.
_COMMAND = re.compile(r"COMMAND=|Invoked with ")


class Xid(NamedTuple):
    code: int | None
    pci_address: str | None
    fatal: bool | None = None
    recovery_action: str | None = None


class Report(NamedTuple):
    xid: Xid
    prefix: str  # what the logger put before the driver's words
    text: str


def reports(line: str) -> list[Report]:
    """One for each Xid: a log that lost its line ends has several on a line."""
    matches = list(_XID.finditer(line))
    if not matches:
        return _off_the_bus(line)
    prefix = line[: matches[0].start()]
    if _COMMAND.search(prefix):
        return []
    found = []
    for match, end in zip(matches, [match.start() for match in matches[1:]] + [len(line)]):
        text = line[match.start() : end]
        found.append(Report(_xid(match, text), prefix, text))
        prefix = ""
    return found


def _xid(match: re.Match[str], text: str) -> Xid:
    code = int(match[2]) if match[2] else OFF_THE_BUS if _OFF_THE_BUS.search(text) else None
    address = _address(match[1] or "")
    if code in NVLINK_CODES:
        words = _SEVERITY.findall(text)
        return Xid(code, address, fatal="" in words if words else None)
    if code == RECOVERY_ACTION:
        action = _NEW_ACTION.search(text)
        return Xid(code, address, recovery_action=action[1].strip() if action else None)
    return Xid(code, address)


@lru_cache(maxsize=256)
def _address(text: str) -> str | None:
    return canonical(text)


def _off_the_bus(line: str) -> list[Report]:
    if not _OFF_THE_BUS.search(line):
        return []
    address = named_gpu(line)
    start = line.find("NVRM:")
    if start < 0:
        start = line.find("GPU ") if address else -1
    if start < 0 or _COMMAND.search(line, 0, start):
        return []
    return [Report(Xid(OFF_THE_BUS, address), line[:start], line[start:])]


def named_gpu(line: str) -> str | None:
    match = _ADDRESS.search(line)
    return _address(match[1]) if match else None


def repeats(prefix: str) -> int:
    """How many lines rsyslog folded into this one."""
    match = _REPEATED.search(prefix)
    return max(int(match[1]), 1) if match else 1


def trimmed(text: str) -> str:
    """One short printable line. Each transport escapes the line ends within a message in its own way."""
    text = re.sub(r"\x1b\[[0-9;]*m|\\x0a|#012", " ", text)
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= 240 else text[:237] + "..."
