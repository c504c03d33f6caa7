"""Finds the errors and reboots in a log of any size. It searches for key words, and parses only the lines with one."""

from __future__ import annotations

import codecs
import functools
import json
import re
import string
from collections.abc import Iterable, Iterator

from ..._core.log_events import WRONG_MODULE_KINDS
from .driver_lines import HEADING_NEEDLES, NOTICE_NEEDLES, TRACE_NEEDLES, NoticeLine, Traces, is_a_frame, notice_report
from .event_counter import EventCounter
from .host_lines import HOST_NEEDLES, FirmwareRecords, HostErrorLine, host_report
from .nic_lines import NIC_NEEDLES, NicLines, Restart
from .timestamps import Stamp, journal_stamp, parse_stamp
from .xid_lines import NEEDLES, OFF_THE_BUS, is_command, named_gpu, parse_xid_lines, repeats

_LONGEST_RECORD = 1 << 16
_BOOT_NEEDLES = ("-- Boot ", "-- Reboot ", "Linux version ")
# The driver logs the first when it begins to load, then finds its GPUs, and logs the second.
_LOAD_BEGINS, _LOADED = "Nvlink Core is being initialized", "NVRM: loading NVIDIA"
_NEEDLES = (*NEEDLES, *NOTICE_NEEDLES, *HOST_NEEDLES, *HEADING_NEEDLES, *_BOOT_NEEDLES, _LOAD_BEGINS)
# journalctl -o json writes a message that is not UTF-8 as a list of bytes. These are the bytes of "NVRM".
_BYTE_LIST_NEEDLES = ("78,86,82,77", "78, 86, 82, 77")

_LEFT_OUT_OF_AN_OUTLINE = f"{string.digits}abcdef .,:=".encode()

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
_MARKER = re.compile(r"-- (?:Boot ([0-9a-f]+)|Reboot) --")
# Any line with text, but for journalctl's own remarks.
_ENTRY = re.compile(
    r"^(?!-- (?:No entries|Logs begin|Journal begins)|No journal files were|Hint: You are currently not seeing"
    r"| +(?:Users in |Pass -q to turn off|turn off this notice)).*\S",
    re.MULTILINE,
)
_BANNER = re.compile(r"(?:^|0\.000000\] |kernel: |,0,-;)Linux version [0-9]")
_EXPORT = re.compile(r"\s*__(?:CURSOR|REALTIME_TIMESTAMP)=")
_EXPORT_FIELD = re.compile(r"^(__REALTIME_TIMESTAMP|_BOOT_ID)=(.*)$", re.MULTILINE)
_EXPORT_MESSAGE = re.compile(r"^MESSAGE(?:=|\n)(.*?)(?=^\w+=|\Z)", re.MULTILINE | re.DOTALL)
_LOG_LIKE = re.compile(
    r"\d:\d\d:\d\d|\[ *\+?\d{1,10}\.\d{3,9} *[\]<]|^\d{1,4},\d{1,20},\d{1,20},[-c+]|^\d{10}\.\d{1,9} "
    r"|__REALTIME_TIMESTAMP|^-- (?:Boot|Reboot)|NVRM: |kernel: |Linux version \d",
    re.MULTILINE | re.ASCII,
)


def has_entries(chunk: bytes) -> bool:
    """False of blank text, and of what journalctl prints for a journal that is empty or that it may not read."""
    return any(_ENTRY.search(_plain(text)) for text in _decoded([chunk]))


def looks_like_a_log(chunk: bytes) -> bool:
    ends = chunk[:_LONGEST_RECORD], chunk[-_LONGEST_RECORD:]
    return any(_LOG_LIKE.search(_plain(text).lstrip()) for text in _decoded(ends))


class Scanner:
    """Scans one log, and adds what it finds to a Tally."""

    def __init__(self, tally: EventCounter) -> None:
        self._tally = tally
        self._export = False  # Whether this is journalctl -o export, where a record has several lines.
        # The GPU that was last named. Some messages give the address a line or two before what happened.
        self._named: tuple[str | None, Stamp] | None = None
        self._load_began: Stamp | None = None
        self._firmware = FirmwareRecords(self._add_host_error)
        self._nics, self._traces = NicLines(), Traces()

    def scan(self, chunks: Iterable[bytes]) -> None:
        rest = ""
        try:
            for number, chunk in enumerate(_decoded(chunks)):
                block = _plain(rest + chunk)
                self._export = self._export or (number == 0 and bool(_EXPORT.match(block)))
                cut = self._cut(block)
                self._block(block[:cut])
                rest = block[cut:]
        finally:
            self._block(rest)
            self._firmware.finish()

    @property
    def _separator(self) -> str:
        return "\n\n" if self._export else "\n"

    def _cut(self, block: str) -> int:
        """Where the last whole record ends. To bound memory an overlong record is cut too, but not inside an Xid."""
        end = block.rfind(self._separator)
        end = 0 if end < 0 else end + len(self._separator)
        if len(block) - end <= _LONGEST_RECORD:
            return end
        near_the_end = len(block) - 1024
        message = block.find("NVRM", near_the_end - 1024)
        return near_the_end if message < 0 else message

    def _needles(self, block: str) -> list[str]:
        """Those that the block may hold. Each takes a pass over it, so most are ruled out first."""
        outline = _outline(block)

        def possible(needles: Iterable[str]) -> list[str]:
            return [needle for needle in needles if _outline_of_a_needle(needle) in outline]

        needles = possible(_NEEDLES)
        if block.lstrip().startswith("{"):
            needles += _BYTE_LIST_NEEDLES
        for driver, own in NIC_NEEDLES.items():
            if driver in block:
                needles += possible(own)
        if self._traces.is_in_a_report or any(needle in HEADING_NEEDLES for needle in needles):
            needles += possible(TRACE_NEEDLES)
        return needles

    def _block(self, block: str) -> None:
        for record in _records(block, self._needles(block), self._separator):
            text = record.lstrip()  # This also drops the 0x1E that starts each entry of journalctl -o json-seq.
            if self._export:
                self._export_entry(text)
            elif not (text.startswith("{") and self._json_entry(text)):
                self._line(text)

    def _export_entry(self, text: str) -> None:
        fields = dict(_EXPORT_FIELD.findall(text))
        messages = _EXPORT_MESSAGE.findall(text)
        stamp = journal_stamp(fields.get("__REALTIME_TIMESTAMP"), fields.get("_BOOT_ID"))
        for message in messages or [text]:
            self._line(message, stamp if len(messages) == 1 else Stamp())

    def _json_entry(self, text: str) -> bool:
        try:
            entry = json.loads(text)
            message = entry["MESSAGE"]
            if not isinstance(message, str):
                message = bytes(list(message)).decode(errors="replace")
        except (ValueError, KeyError, TypeError, RecursionError):
            return False
        self._line(message, journal_stamp(entry.get("__REALTIME_TIMESTAMP"), entry.get("_BOOT_ID")))
        return True

    def _line(self, line: str, given: Stamp | None = None) -> None:
        found = parse_xid_lines(line)
        for xid, prefix, text in found:
            stamp = given or parse_stamp(prefix, self._tally.clock)
            if xid.code == OFF_THE_BUS and self._named:
                if xid.pci_address is None and "not responding" in text:
                    xid = xid._replace(pci_address=self._named[0])
                    stamp = self._named[1] if stamp == Stamp() else stamp
                self._named = None
            self._tally.add(xid, stamp, text, repeats(prefix))
        if found:
            return
        if "The NVIDIA GPU" in line:
            self._named = named_gpu(line), given or parse_stamp(line, self._tally.clock)
        if is_a_frame(line):  # A stuck CPU floods the log with these.
            self._trace_line(line, given)
        elif notice := notice_report(line):
            self._add_notice(notice, given)
        elif _LOAD_BEGINS in line or _LOADED in line:
            self._driver_load(line, given)
        elif marker := _MARKER.match(line.lstrip()):
            self._end_of_boot()
            self._tally.boot_marker(marker[1])
        elif "Linux version " in line and _BANNER.search(line):
            self._end_of_boot()
            self._tally.reboot()
        elif report := host_report(line):
            self._add_host_error(report, given)
        elif of_a_nic := self._nics.read(line):
            self._add_nic_line(of_a_nic, given)
        else:
            self._trace_line(line, given)
            self._firmware.read(line, given)

    def _trace_line(self, line: str, given: Stamp | None) -> None:
        if trace := self._traces.read(line, given):
            self._add_notice(*trace)

    def _end_of_boot(self) -> None:
        self._firmware.finish()
        self._traces.end_report()

    def _add_nic_line(self, said: NoticeLine | Restart, given: Stamp | None) -> None:
        if isinstance(said, Restart):
            self._tally.nic_restart(given or parse_stamp(said.prefix, self._tally.clock), said.pci_address, said.ends)
        else:
            self._add_notice(said, given)

    def _add_notice(self, report: NoticeLine, given: Stamp | None) -> None:
        notice, stamp = report.notice, given or parse_stamp(report.prefix, self._tally.clock)
        if notice.kind in WRONG_MODULE_KINDS and notice.pci_address is None and self._named:
            notice = notice._replace(pci_address=self._named[0])
            stamp = self._named[1] if stamp == Stamp() else stamp
        self._tally.add(notice, stamp, report.text, repeats(report.prefix))

    def _driver_load(self, line: str, given: Stamp | None) -> None:
        # The line ends with the date on which the driver was built, which is not its stamp.
        prefix = line.partition(_LOADED)[0]
        if is_command(prefix):
            return
        stamp = given or parse_stamp(prefix, self._tally.clock)
        if _LOADED in line:
            self._tally.driver_load(self._load_began or stamp)
        self._load_began = None if _LOADED in line else stamp

    def _add_host_error(self, report: HostErrorLine, given: Stamp | None, before_boot: bool = False) -> None:
        if not is_command(report.prefix):
            stamp = given or parse_stamp(report.prefix, self._tally.clock)
            count = report.errors * repeats(report.prefix)
            self._tally.add(report.error, stamp, report.text, count, before_boot=before_boot or report.before_boot)


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    return codecs.iterdecode(chunks, "utf-8-sig", errors="replace")


def _plain(block: str) -> str:
    """Remove what gets into a log on its way to us and could hide an Xid.

    A crash leaves NULs in a file, a terminal adds colours, and a web page turns spaces into no-break spaces. Bytes that
    were not UTF-8 become spaces. The driver writes ASCII, so these steps also make a log saved as UTF-16 readable.
    """
    block = block.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").replace("\N{REPLACEMENT CHARACTER}", " ")
    if "\x1b" in block:  # Looking for one character is much faster than running the pattern.
        block = _COLOUR.sub("", block)
    if "\r" in block:
        block = block.replace("\r\n", "\n")
        block = block[:-1].replace("\r", "\n") + block[-1:]  # A final CR waits: its LF may be in the next chunk.
    return block


def _outline(text: str) -> bytes:
    """Its different lines, without their numbers. A large log repeats itself, so that is short and quick to search."""
    return b"\n".join(set(text.encode("ascii", "ignore").translate(None, _LEFT_OUT_OF_AN_OUTLINE).split(b"\n")))


_outline_of_a_needle = functools.cache(_outline)


def _records(block: str, needles: Iterable[str], separator: str) -> Iterator[str]:
    """The records that hold any of the needles, in order."""
    ends = {}
    for needle in needles:
        at = block.find(needle)
        while at >= 0:
            end = block.find(separator, at)
            end = len(block) if end < 0 else end
            ends[end] = at
            at = block.find(needle, end)
    for end in sorted(ends):
        start = block.rfind(separator, 0, ends[end])
        yield block[0 if start < 0 else start + len(separator) : end]
