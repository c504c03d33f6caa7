"""Takes from systemd's journal the lines of this boot that the ring buffer has lost."""

from __future__ import annotations

import contextlib
import subprocess
import threading
from collections.abc import Generator, Iterator

from ..._core.log_events import RING_WRAPPED
from .sources import Unreadable
from .times import Clock, parse_stamp

_DEADLINE_S = 10.0
_BATCH_BYTES = 1 << 18
# journald and the driver start within this time of the kernel.
_START_UP_S = 300.0


def with_lost_lines(ring: bytes, clock: Clock, host_root: str, lookback_s: float) -> Iterator[bytes]:
    """Yield the lines before the ring, then the ring. Then raise Unreadable if they cover less than the lookback."""
    ring_from_s = _since_boot_s(ring[:200], clock)
    wanted_from_s = max((clock.uptime_s or 0) - lookback_s, 0)
    # A large machine overruns the ring while it boots. No Xid is lost by that if the driver loaded later.
    if ring_from_s is None or ring_from_s <= max(wanted_from_s, _START_UP_S if b"NVRM: loading" in ring else 1):
        yield ring
        return
    whole = False
    if clock.boot_id:
        query = [f"--root={host_root}", "_TRANSPORT=kernel", f"_BOOT_ID={clock.boot_id}"]
        with contextlib.closing(_journal(query)) as lines:
            journal_from_s = _since_boot_s(next(lines, b""), clock)
        if journal_from_s is not None:
            since = [f"--since=@{clock.now - lookback_s:.0f}"] if wanted_from_s else []
            reaches_the_ring = yield from _lines_before(ring_from_s, [*query, *since], clock)
            whole = reaches_the_ring and journal_from_s <= max(wanted_from_s, _START_UP_S)
    yield ring
    if not whole:
        raise Unreadable(RING_WRAPPED)


def _since_boot_s(line: bytes, clock: Clock) -> float | None:
    # Only the stamp is passed on, because a date in the message would be taken for the line's.
    end = line.find(b";" if line[:1].isdigit() else b"]")
    return parse_stamp(line[: end + 1].decode(errors="replace"), clock).since_boot_s


def _lines_before(end_s: float, query: list[str], clock: Clock) -> Generator[bytes, None, bool]:
    """Returns whether the journal went on to that time."""
    batch, reached = bytearray(), False
    with contextlib.closing(_journal(query)) as lines:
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


def _journal(query: list[str]) -> Generator[bytes, None, None]:
    """The lines that journalctl gives before the deadline. There are none if it is absent or may not read."""
    command = ["journalctl", "--quiet", "--no-pager", "--all", "--output=short-monotonic", *query]
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return
    deadline = threading.Timer(_DEADLINE_S, process.kill)
    deadline.start()
    with process:
        try:
            yield from process.stdout or ()
        finally:
            deadline.cancel()
            process.kill()
