"""Remembers when the playbook `repair` last reset each GPU in this boot, because a reset leaves no line in the log."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..host import uptime_s
from ..repair_files import read_repair_file, write_repair_file
from .sources import last_ring_time_s
from .timestamps import DRIFT, Timestamp

_FILE = "resets.json"


class LogMoment(NamedTuple):
    """One moment, by each clock that a log's lines may be dated with."""

    unix_s: float
    uptime_s: float
    log_clock_s: float  # A line with at most these seconds since boot was logged before the moment.

    def is_after(self, stamp: Timestamp) -> bool:
        """Whether a line with this timestamp was surely logged before the moment."""
        if stamp.unix_s is not None:
            return stamp.unix_s + 1 <= self.unix_s  # A log may round its times down to whole seconds.
        return stamp.since_boot_s is not None and stamp.since_boot_s <= self.log_clock_s


def moment_in_the_log(host_root: str) -> LogMoment:
    """Return the present moment. The log's clock drifts from the uptime, so it is read from the log if possible."""
    up_s = uptime_s(Path(host_root)) or 0
    # The ring buffer is this machine's, which may not be the node under another root.
    log_clock_s = last_ring_time_s() if host_root == "/" else None
    return LogMoment(time.time(), up_s, log_clock_s or up_s * (1 - DRIFT))


def _saved_resets(host_root: str) -> dict[str, LogMoment]:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        saved = read_repair_file(host_root, _FILE)["gpus"]
        return {gpu: LogMoment(*map(float, moment)) for gpu, moment in saved.items()}
    return {}


def save_reset(host_root: str, gpus: Iterable[str], began: LogMoment) -> None:
    """Note a successful reset of the GPUs at these PCI addresses. Raises OSError."""
    resets = _saved_resets(host_root) | dict.fromkeys(gpus, began)
    write_repair_file(host_root, _FILE, {"gpus": resets})


def read_resets(host_root: str) -> dict[str, LogMoment]:
    """Return when each GPU was last reset in this boot, by PCI address."""
    booted_at = time.time() - (uptime_s(Path(host_root)) or 0)
    # If the clock was set back after a reset, date the reset by the new clock. Otherwise later lines would seem older.
    return {
        gpu: reset._replace(unix_s=min(reset.unix_s, booted_at + reset.uptime_s))
        for gpu, reset in _saved_resets(host_root).items()
    }
