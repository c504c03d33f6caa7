"""The ring buffer, through stand-ins for the system calls that read it."""

from __future__ import annotations

import ctypes
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log import sources
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import LogWatch, read_log

DAY = 86400


class Kernel:
    def __init__(self) -> None:
        self.records: list[tuple[int, int, str]] = []
        self.device = os.makedev(1, 11)
        self.kmsg_errno = self.syslog_errno = self.sequence = 0
        self.reading: Iterator[bytes | OSError] = iter(())

    def log(self, code: int, at_s: int = 5) -> None:
        self.sequence += 1
        self.records.append((self.sequence, at_s, f"NVRM: Xid (PCI:0000:3b:00): {code}, record {self.sequence}"))

    def open(self, path: str, flags: int) -> int:
        assert (path, flags) == ("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        if self.kmsg_errno:
            raise OSError(self.kmsg_errno, os.strerror(self.kmsg_errno))
        records = (f"4,{number},{at_s}000000,-;{text}\n SUBSYSTEM=pci\n" for number, at_s, text in self.records)
        self.reading = iter([BrokenPipeError(), *(record.encode() for record in records), BlockingIOError()])
        return 99

    def read(self, _descriptor: int, _size: int) -> bytes:
        record = next(self.reading)
        if isinstance(record, OSError):
            raise record
        return record

    def klogctl(self, action: int, buffer: Any, _size: int) -> int:
        assert action in (3, 10), "the other actions consume, clear or configure the log"
        if self.syslog_errno:
            ctypes.set_errno(self.syslog_errno)
            return -1
        if action == 10:
            return 4096
        buffer.value = "".join(f"<4>[{at_s:12.6f}] {text}\n" for _number, at_s, text in self.records).encode()
        return len(buffer.value)


@pytest.fixture(params=["kmsg", "syslog"])
def kernel(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Kernel:
    kernel = Kernel()
    kernel.kmsg_errno = errno.ENOENT if request.param == "syslog" else 0
    calls = {
        "stat": lambda _path: SimpleNamespace(st_rdev=kernel.device),
        "open": kernel.open,
        "read": kernel.read,
        "close": lambda _descriptor: None,
    }
    monkeypatch.setattr(sources, "os", SimpleNamespace(**vars(os) | calls))
    monkeypatch.setattr(ctypes, "CDLL", lambda *_names, **_options: kernel)
    return kernel


def codes(log: dict[str, Any]) -> list[int]:
    return [event["code"] for event in log["events"]]


@pytest.mark.parametrize("uptime_s", [3 * DAY, 9 * DAY], ids=["always on", "was suspended"])
def test_the_lookback(kernel: Kernel, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, uptime_s: int) -> None:
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/uptime").write_text(f"{uptime_s}.00 1.00\n")
    monkeypatch.setattr(time, "monotonic", lambda: 3 * DAY)
    kernel.log(62, at_s=DAY)
    kernel.log(79, at_s=3 * DAY - 60)
    log = read_log(None, str(tmp_path), DAY)
    assert (log["source"], codes(log), log["events"][0]["before_boot"]) == ("ring buffer", [79], False)


def test_the_device_may_be_named(kernel: Kernel, tmp_path: Path) -> None:
    kernel.log(79)
    assert codes(read_log("/dev/kmsg", str(tmp_path), DAY)) == [79]


def test_without_permission(kernel: Kernel, tmp_path: Path) -> None:
    kernel.kmsg_errno = kernel.kmsg_errno or errno.EPERM
    kernel.syslog_errno = errno.EPERM
    for log in (read_log(None, str(tmp_path), DAY), LogWatch(None, str(tmp_path)).new_errors()):
        assert (log["unreadable"], log["events"]) == ("operation not permitted", None)


def test_a_masked_device_is_not_a_clean_log(kernel: Kernel, tmp_path: Path) -> None:
    kernel.device, kernel.syslog_errno = os.makedev(1, 3), errno.ENOSYS
    assert "not the kernel's" in read_log(None, str(tmp_path), DAY)["unreadable"]


@pytest.mark.parametrize("before", [[], [62, 64]])
def test_watching(kernel: Kernel, tmp_path: Path, before: list[int]) -> None:
    for code in before:
        kernel.log(code)
    watch = LogWatch(None, str(tmp_path))
    assert codes(watch.new_errors()) == []
    del kernel.records[:1]
    kernel.log(48)
    assert (codes(watch.new_errors()), watch.new_errors()["gap"]) == ([48], None)


def test_an_overrun_is_a_gap(kernel: Kernel, tmp_path: Path) -> None:
    kernel.log(62)
    watch = LogWatch(None, str(tmp_path))
    kernel.log(48)
    kernel.log(13)
    del kernel.records[:2]
    assert codes(watch.new_errors()) == [13]
    assert "overran" in watch.new_errors()["gap"]
