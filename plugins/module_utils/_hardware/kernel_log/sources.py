"""Gets the kernel log's bytes from the ring buffer, systemd's journal or a file: all, or those after a saved position.

Reading never waits for new messages, and never takes messages away from the system's logger.
"""

from __future__ import annotations

import contextlib
import ctypes
import gzip
import os
import re
import stat
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from ..._core.commands import stream_lines
from ..._core.log_events import RING_WRAPPED
from .timestamps import Clock, parse_timestamp

KMSG = "/dev/kmsg"
_KMSG_DEVICE = os.makedev(1, 11)
_SYSLOG_READ_ALL, _SYSLOG_SIZE = 3, 10
_MAX_RECORDS = 1 << 20  # Stop here, because a kernel that floods its log would keep us reading forever.
_CHUNK_BYTES = 1 << 18

_NOT_TEXT = {
    b"LPKSHHRH": "it is a binary journal; save the output of journalctl -k instead",
    b"\xfd7zXZ": "it is compressed with xz; only gzip is read",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; only gzip is read",
    b"BZh": "it is compressed with bzip2; only gzip is read",
    b"\x1f\x8b": "it is compressed twice",
    b"PK\x03\x04": "it is a zip archive",
    b"\x7fELF": "it is a program",
}
_NOT_A_FILE = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}


class UnreadableLog(Exception):
    """The log, or a part of it, cannot be read. The message names no path, so that it is the same on every host."""


def _cause(error: Exception) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return text[:1].lower() + text[1:]


def read_ring() -> bytes:
    """Return the kernel's ring buffer, from /dev/kmsg or else the syslog system call. Raises UnreadableLog."""
    try:
        return _read_kmsg()
    except OSError as kmsg_error:
        try:
            return _read_syslog()
        except OSError as syslog_error:
            error = syslog_error if isinstance(syslog_error, PermissionError) else kmsg_error
            raise UnreadableLog(_cause(error)) from None


def _read_kmsg() -> bytes:
    # Some containers replace /dev/kmsg with /dev/null or the console, which would read as a clean log.
    if os.stat(KMSG).st_rdev != _KMSG_DEVICE:
        raise OSError("this system's /dev/kmsg is not the kernel's")
    descriptor = os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK)
    lines = bytearray()
    try:
        for _attempt in range(_MAX_RECORDS):
            try:
                record = os.read(descriptor, 1 << 14)
            except BrokenPipeError:  # The kernel overwrote this record. The next read gives the oldest one left.
                continue
            except BlockingIOError:
                break
            if not record:
                break
            lines += record.partition(b"\n")[0] + b"\n"
    finally:
        os.close(descriptor)
    return bytes(lines)


def _read_syslog() -> bytes:
    klogctl = ctypes.CDLL(None, use_errno=True).klogctl
    size = klogctl(_SYSLOG_SIZE, None, 0)
    if size >= 0:
        # Allow four times the ring's size, because the kernel adds a timestamp to each line as it copies it out.
        buffer = ctypes.create_string_buffer(min(4 * size, 1 << 28))
        size = klogctl(_SYSLOG_READ_ALL, buffer, len(buffer))
    if size < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return ctypes.string_at(buffer, size)


def open_file(path: str) -> BinaryIO:
    """Open a log file. Raises UnreadableLog for anything but a regular file, as reading that could block."""
    try:
        kind = stat.S_IFMT(os.stat(path).st_mode)
        if kind != stat.S_IFREG:
            raise UnreadableLog(f"it is {_NOT_A_FILE.get(kind, 'a device')}, not a file")
        if os.path.realpath(path).endswith("/proc/kmsg"):
            raise UnreadableLog("reading /proc/kmsg would take its messages from the system's logger")
        return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
    except (OSError, ValueError) as error:
        raise UnreadableLog(_cause(error)) from None


def file_chunks(file: BinaryIO, offset: int = 0) -> Iterator[bytes]:
    """Yield the file's bytes from this offset on, unpacked if they are gzip."""
    try:
        file.seek(offset)
        packed = file.read(2) == b"\x1f\x8b"
        file.seek(offset)
        # In a damaged archive, read1 returns the data before the damage, while read would discard it.
        read = gzip.GzipFile(fileobj=file).read1 if packed else file.read
        chunk = read(_CHUNK_BYTES)
        for magic, cause in _NOT_TEXT.items():
            if chunk.startswith(magic):
                raise UnreadableLog(cause)
        while chunk:
            yield chunk
            chunk = read(_CHUNK_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UnreadableLog("its gzip data is damaged or cut short") from None
    except OSError as error:
        raise UnreadableLog(_cause(error)) from None


_DEADLINE_S = 10.0
_BATCH_BYTES = 1 << 18
# journald and NVIDIA's driver are taken to start within this time after boot.
_START_UP_S = 300.0


def ring_with_lost_lines(ring: bytes, clock: Clock, host_root: str, lookback_s: float) -> Iterator[bytes]:
    """Yield the lines that the kernel's ring buffer has overwritten, from systemd's journal, and then the buffer.

    After that, raise UnreadableLog if the two together do not reach back `lookback_s` seconds, or to the boot.
    """
    ring_from_s = _since_boot_s(ring[:200], clock)
    wanted_from_s = max((clock.uptime_s or 0) - lookback_s, 0)
    # A large machine overwrites the start of the ring buffer while it boots. No Xid is lost by that if the buffer still
    # has the line on which NVIDIA's driver loads.
    harmless_loss_s = _START_UP_S if b"NVRM: loading" in ring else 1
    if ring_from_s is None or ring_from_s <= max(wanted_from_s, harmless_loss_s):
        yield ring
        return
    is_complete = False
    if clock.boot_id:
        query = [f"--root={host_root}", "_TRANSPORT=kernel", f"_BOOT_ID={clock.boot_id}"]
        with contextlib.closing(journal_lines(query)) as lines:
            journal_from_s = _since_boot_s(next(lines, b""), clock)
        if journal_from_s is not None:
            since = [f"--since=@{clock.now - lookback_s:.0f}"] if wanted_from_s else []
            reaches_the_ring = yield from _lines_before(ring_from_s, [*query, *since], clock)
            is_complete = reaches_the_ring and journal_from_s <= max(wanted_from_s, _START_UP_S)
    yield ring
    if not is_complete:
        raise UnreadableLog(RING_WRAPPED)


def _since_boot_s(line: bytes, clock: Clock) -> float | None:
    # Parse only the line's start, because a date in the message would be taken for the timestamp.
    end = line.find(b";" if line[:1].isdigit() else b"]")
    return parse_timestamp(line[: end + 1].decode(errors="replace"), clock).since_boot_s


def last_ring_time_s() -> float | None:
    """Return the timestamp of the ring buffer's last line, in seconds since boot. None if it cannot be read."""
    with contextlib.suppress(UnreadableLog):
        return _since_boot_s(read_ring().rstrip().rpartition(b"\n")[2], Clock(now=0))
    return None


def _lines_before(end_s: float, query: list[str], clock: Clock) -> Generator[bytes, None, bool]:
    """Yield the journal's lines up to `end_s` seconds after the boot. Return whether the journal reached that time."""
    batch, reached = bytearray(), False
    with contextlib.closing(journal_lines(query)) as lines:
        for line in lines:
            if line.startswith(b"[") and (_since_boot_s(line, clock) or 0) >= end_s:
                reached = True
                break
            batch += line
            if len(batch) >= _BATCH_BYTES:
                yield bytes(batch)
                batch.clear()
    yield bytes(batch) + b"\n"
    return reached


def journal_lines(query: list[str]) -> Generator[bytes, None, None]:
    """Yield the lines that journalctl prints before the deadline. Yield none if it is missing or lacks permission."""
    command = ["journalctl", "--quiet", "--no-pager", "--all", "--output=short-monotonic", *query]
    return stream_lines(command, _DEADLINE_S)


_ENDING_BYTES = 4096


class RingMark:
    """Remembers the ring buffer's last line, so that the lines after it can be read later."""

    def __init__(self) -> None:
        ring = read_ring()
        self._last_line = ring[ring.rfind(b"\n", 0, -1) + 1 :]

    def since(self) -> Iterator[bytes]:
        """Yield the lines logged since this mark was made. Then raise UnreadableLog if some may be lost."""
        ring = read_ring()
        at = ring.find(self._last_line)
        yield ring if at < 0 else ring[at + len(self._last_line) :]
        if at < 0:
            raise UnreadableLog("new messages overran the ring buffer")


class FileMark:
    """Remembers where a log file ends, so that later lines can be read even after it is rotated or truncated.

    The mark is that position. The file is recognised later by its last bytes before the mark. Its size is not enough,
    because a truncated file can grow back.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        with open_file(path) as file:
            status = os.fstat(file.fileno())
            self._target = Path(path).resolve()
            self._inode, self._size = status.st_ino, status.st_size
            self._ending = self._read_ending(file)

    def _read_ending(self, file: BinaryIO) -> bytes:
        length = min(self._size, _ENDING_BYTES)
        return os.pread(file.fileno(), length, self._size - length)

    def _has_the_mark(self, path: str) -> bool:
        try:
            with open_file(path) as file:
                if self._size == 0:
                    return os.fstat(file.fileno()).st_ino == self._inode
                return self._read_ending(file) == self._ending
        except (UnreadableLog, OSError):
            return False

    def _chunks_after_mark(self, file: BinaryIO) -> Iterator[bytes]:
        following = os.pread(file.fileno(), 2, self._size)
        # If the mark fell inside a line that was still being written, go back to the start of that line.
        is_mid_line = following and not following.startswith((b"\n", b"\r", b"\x1f\x8b"))
        back_bytes = len(self._ending.rpartition(b"\n")[2]) if is_mid_line else 0
        return file_chunks(file, self._size - back_bytes)

    def since(self) -> Iterator[bytes]:
        """Yield the lines logged since this mark was made, including those in rotated copies of the file.

        If the marked position is in none of those files, lines may be lost, so then raise UnreadableLog at the end.
        """
        paths = [self._path, *self._rotated_copies()]
        marked = next((number for number, path in enumerate(paths) if self._has_the_mark(path)), None)
        for number in range(marked or 0, -1, -1):
            with open_file(paths[number]) as file:
                yield from self._chunks_after_mark(file) if number == marked else file_chunks(file)
            yield b"\n"
        if marked is None:
            raise UnreadableLog("the file was cut or replaced while it was watched")

    def _rotated_copies(self) -> list[str]:
        """The file's rotated copies, such as kern.log.1 or kern.log-20260303.gz, newest first."""
        rotated = re.compile(re.escape(self._target.name) + r"[-._](?:[-_0-9]+|old)(?:\.gz)?")
        try:
            paths = [path for path in self._target.parent.iterdir() if rotated.fullmatch(path.name)]
            paths.sort(key=lambda path: (-path.stat().st_mtime_ns, path.name))
        except OSError:
            return []
        return [str(path) for path in paths]
