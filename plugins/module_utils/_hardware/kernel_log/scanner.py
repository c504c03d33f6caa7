"""Finds the errors and reboots in a log of any size. It searches for keywords, and parses only the lines with one."""

from __future__ import annotations

import codecs
import functools
import json
import re
import string
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..._core.log_events import WRONG_MODULE_KINDS
from .amd_lines import AMD_DRIVER, AMD_KEYWORDS, parse_amd_line
from .driver_lines import (
    HEADING_KEYWORDS,
    NOTICE_KEYWORDS,
    TRACE_KEYWORDS,
    CallTraceParser,
    DeviceRestart,
    NoticeLine,
    is_module_frame,
    parse_notice_line,
)
from .event_counter import EventCounter
from .host_lines import HOST_KEYWORDS, FirmwareErrorParser, HostErrorLine, parse_host_line
from .nic_lines import NIC_KEYWORDS, NicLineParser
from .timestamps import Timestamp, journal_timestamp, parse_timestamp
from .xid_lines import OFF_THE_BUS, XID_KEYWORDS, gpu_address_in, is_logged_command, parse_xid_lines, repeat_count

_LONGEST_RECORD = 1 << 16
_BOOT_KEYWORDS = ("-- Boot ", "-- Reboot ", "Linux version ")
# NVIDIA's driver logs _LOAD_BEGINS, then looks for its GPUs, and then logs _LOADED. The load is dated by the first
# line, so that errors in between do not count as errors from before the load.
_LOAD_BEGINS, _LOADED = "Nvlink Core is being initialized", "NVRM: loading NVIDIA"
_KEYWORDS = (*XID_KEYWORDS, *NOTICE_KEYWORDS, *HOST_KEYWORDS, *HEADING_KEYWORDS, *_BOOT_KEYWORDS, _LOAD_BEGINS)
# journalctl -o json writes a message that is not UTF-8 as a list of bytes. These are the bytes of "NVRM".
_BYTE_LIST_KEYWORDS = ("78,86,82,77", "78, 86, 82, 77")

_LEFT_OUT_OF_AN_OUTLINE = f"{string.digits}abcdef .,:=".encode()

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
_MARKER = re.compile(r"-- (?:Boot ([0-9a-f]+)|Reboot) --")
# Matches any line with text, except journalctl's own remarks such as "-- No entries --".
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
    """Whether the chunk has log lines. Blank lines and remarks such as "-- No entries --" do not count."""
    return any(_ENTRY.search(_cleaned(text)) for text in _decoded([chunk]))


def looks_like_a_log(chunk: bytes) -> bool:
    """Whether the chunk's start or end has a timestamp or another sign of dmesg, syslog or journalctl."""
    ends = chunk[:_LONGEST_RECORD], chunk[-_LONGEST_RECORD:]
    return any(_LOG_LIKE.search(_cleaned(text).lstrip()) for text in _decoded(ends))


class OtherLines(NamedTuple):
    """Asks a Scanner for further lines: `note` is called with each boot's first line, and each that has a keyword."""

    keywords: tuple[str, ...]
    note: Callable[[str, Timestamp], None]


class Scanner:
    """Scans one log, and adds what it finds to an EventCounter.

    A record is one line, or one entry of several lines in the format of journalctl -o export. `entry_stamp` is the time
    of a journal entry that has a field for it. Without it the time is parsed from the line.
    """

    def __init__(self, counter: EventCounter, other: OtherLines | None = None) -> None:
        self._counter, self._other = counter, other
        self._is_export = False  # whether the log is in the format of journalctl -o export
        # The GPU that the log named last, and when. Some driver messages give the address a line or two before the
        # error.
        self._last_named_gpu: tuple[str | None, Timestamp] | None = None
        self._load_began: Timestamp | None = None
        self._firmware = FirmwareErrorParser(self._add_host_error)
        self._nics, self._traces = NicLineParser(), CallTraceParser()

    def scan(self, chunks: Iterable[bytes]) -> None:
        rest = ""
        try:
            for number, chunk in enumerate(_decoded(chunks)):
                block = _cleaned(rest + chunk)
                self._is_export = self._is_export or (number == 0 and bool(_EXPORT.match(block)))
                cut = self._end_of_whole_records(block)
                self._scan_block(block[:cut])
                rest = block[cut:]
        finally:
            self._scan_block(rest)
            self._firmware.finish()

    @property
    def _separator(self) -> str:
        return "\n\n" if self._is_export else "\n"

    def _end_of_whole_records(self, block: str) -> int:
        """Return the offset after the block's last complete line or journal entry.

        If the incomplete rest is too long to keep in memory, return a later offset that does not split an Xid message.
        """
        end = block.rfind(self._separator)
        end = 0 if end < 0 else end + len(self._separator)
        if len(block) - end <= _LONGEST_RECORD:
            return end
        near_the_end = len(block) - 1024
        message = block.find("NVRM", near_the_end - 1024)
        return near_the_end if message < 0 else message

    def _possible_keywords(self, block: str) -> list[str]:
        """Return the keywords that may be in this block of log text. The block is then searched once for each."""
        outline = _outline(block)

        def possible(keywords: Iterable[str]) -> list[str]:
            return [keyword for keyword in keywords if _outline_of_a_keyword(keyword) in outline]

        keywords = possible(_KEYWORDS)
        if self._other:
            keywords += possible(self._other.keywords)
        if block.lstrip().startswith("{"):
            keywords += _BYTE_LIST_KEYWORDS
        for driver, driver_keywords in (*NIC_KEYWORDS.items(), (AMD_DRIVER, AMD_KEYWORDS)):
            if driver in block:
                keywords += possible(driver_keywords)
        if self._traces.is_in_a_report or any(keyword in HEADING_KEYWORDS for keyword in keywords):
            keywords += possible(TRACE_KEYWORDS)
        return keywords

    def _scan_block(self, block: str) -> None:
        for record in _records_with(block, self._possible_keywords(block), self._separator):
            text = record.lstrip()  # This also drops the 0x1E that starts each entry of journalctl -o json-seq.
            if self._is_export:
                self._scan_export_entry(text)
            elif entry := _parse_json_entry(text):
                self._scan_line(*entry)
            else:
                self._scan_line(text)

    def _scan_export_entry(self, text: str) -> None:
        fields = dict(_EXPORT_FIELD.findall(text))
        messages = _EXPORT_MESSAGE.findall(text)
        stamp = journal_timestamp(fields.get("__REALTIME_TIMESTAMP"), fields.get("_BOOT_ID"))
        for message in messages or [text]:
            self._scan_line(message, stamp if len(messages) == 1 else Timestamp())

    def _scan_line(self, line: str, entry_stamp: Timestamp | None = None) -> None:
        if self._other and any(keyword in line for keyword in (*self._other.keywords, *_BOOT_KEYWORDS)):
            # A boot's first line ends with the kernel's build date, which would be taken for the timestamp.
            prefix = line.partition("Linux version ")[0]
            self._other.note(line, entry_stamp or parse_timestamp(prefix, self._counter.clock))
        xids = parse_xid_lines(line)
        for xid, prefix, text in xids:
            stamp = entry_stamp or parse_timestamp(prefix, self._counter.clock)
            if xid.code == OFF_THE_BUS and self._last_named_gpu:
                if xid.pci_address is None and "not responding" in text:
                    xid = xid._replace(pci_address=self._last_named_gpu[0])
                    stamp = self._last_named_gpu[1] if stamp == Timestamp() else stamp
                self._last_named_gpu = None
            self._counter.add(xid, stamp, text, repeat_count(prefix))
        if xids:
            return
        if "The NVIDIA GPU" in line:
            self._last_named_gpu = gpu_address_in(line), entry_stamp or parse_timestamp(line, self._counter.clock)
        if is_module_frame(line):  # Tested first for speed: a stuck CPU floods the log with stack frames.
            self._scan_trace_line(line, entry_stamp)
        elif notice := parse_notice_line(line):
            self._add_notice(notice, entry_stamp)
        elif _LOAD_BEGINS in line or _LOADED in line:
            self._driver_load(line, entry_stamp)
        elif marker := _MARKER.match(line.lstrip()):
            self._end_of_boot()
            self._counter.boot_marker(marker[1])
        elif "Linux version " in line and _BANNER.search(line):
            self._end_of_boot()
            self._counter.reboot()
        elif parsed := parse_host_line(line):
            self._add_host_error(parsed, entry_stamp)
        elif device_line := parse_amd_line(line) or self._nics.read(line):
            self._add_device_line(device_line, entry_stamp)
        else:
            self._scan_trace_line(line, entry_stamp)
            self._firmware.read(line, entry_stamp)

    def _scan_trace_line(self, line: str, entry_stamp: Timestamp | None) -> None:
        if trace := self._traces.read(line, entry_stamp):
            self._add_notice(*trace)

    def _end_of_boot(self) -> None:
        self._firmware.finish()
        self._traces.end_report()

    def _add_device_line(self, device_line: NoticeLine | DeviceRestart, entry_stamp: Timestamp | None) -> None:
        if isinstance(device_line, DeviceRestart):
            self._counter.device_restart(
                entry_stamp or parse_timestamp(device_line.prefix, self._counter.clock),
                device_line.pci_address,
                device_line.ends,
            )
        else:
            self._add_notice(device_line, entry_stamp)

    def _add_notice(self, parsed: NoticeLine, entry_stamp: Timestamp | None) -> None:
        notice, stamp = parsed.notice, entry_stamp or parse_timestamp(parsed.prefix, self._counter.clock)
        if notice.kind in WRONG_MODULE_KINDS and notice.pci_address is None and self._last_named_gpu:
            notice = notice._replace(pci_address=self._last_named_gpu[0])
            stamp = self._last_named_gpu[1] if stamp == Timestamp() else stamp
        self._counter.add(notice, stamp, parsed.text, repeat_count(parsed.prefix))

    def _driver_load(self, line: str, entry_stamp: Timestamp | None) -> None:
        # Drop the rest of the line: it ends with the driver's build date, which would be taken for the timestamp.
        prefix = line.partition(_LOADED)[0]
        if is_logged_command(prefix):
            return
        stamp = entry_stamp or parse_timestamp(prefix, self._counter.clock)
        if _LOADED in line:
            self._counter.driver_load(self._load_began or stamp)
        self._load_began = None if _LOADED in line else stamp

    def _add_host_error(self, parsed: HostErrorLine, entry_stamp: Timestamp | None, before_boot: bool = False) -> None:
        if not is_logged_command(parsed.prefix):
            stamp = entry_stamp or parse_timestamp(parsed.prefix, self._counter.clock)
            count = parsed.errors * repeat_count(parsed.prefix)
            self._counter.add(parsed.error, stamp, parsed.text, count, before_boot=before_boot or parsed.before_boot)


def _parse_json_entry(text: str) -> tuple[str, Timestamp] | None:
    """Return the message and the time of an entry of journalctl -o json, or None if the text is no such entry."""
    if not text.startswith("{"):
        return None
    try:
        entry = json.loads(text)
        message = entry["MESSAGE"]
        if not isinstance(message, str):
            message = bytes(list(message)).decode(errors="replace")
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return message, journal_timestamp(entry.get("__REALTIME_TIMESTAMP"), entry.get("_BOOT_ID"))


def _decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    return codecs.iterdecode(chunks, "utf-8-sig", errors="replace")


def _cleaned(block: str) -> str:
    """Remove stray characters that could keep an Xid line from matching.

    A crash leaves NULs in a file, a terminal adds colours, and a web page turns spaces into no-break spaces. Bytes that
    were not UTF-8 become spaces. The driver writes ASCII, so these steps also make a log saved as UTF-16 readable.
    """
    block = block.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").replace("\N{REPLACEMENT CHARACTER}", " ")
    if "\x1b" in block:  # Looking for one character is much faster than running the pattern.
        block = _COLOUR.sub("", block)
    if "\r" in block:
        block = block.replace("\r\n", "\n")
        block = block[:-1].replace("\r", "\n") + block[-1:]  # Keep a final CR: its LF may be in the next chunk.
    return block


def _outline(text: str) -> bytes:
    """Return the text's distinct lines after removing hex digits, spaces and some punctuation.

    A large log repeats a few messages with different numbers, so the result is short and quick to search. If a
    keyword's outline is not in the log's outline, then the keyword is not in the log.
    """
    return b"\n".join(set(text.encode("ascii", "ignore").translate(None, _LEFT_OUT_OF_AN_OUTLINE).split(b"\n")))


_outline_of_a_keyword = functools.cache(_outline)


def _records_with(block: str, keywords: Iterable[str], separator: str) -> Iterator[str]:
    """Yield the block's lines or journal entries that contain any of the keywords, in order."""
    ends = {}
    for keyword in keywords:
        at = block.find(keyword)
        while at >= 0:
            end = block.find(separator, at)
            end = len(block) if end < 0 else end
            ends[end] = at
            at = block.find(keyword, end)
    for end in sorted(ends):
        start = block.rfind(separator, 0, ends[end])
        yield block[0 if start < 0 else start + len(separator) : end]
