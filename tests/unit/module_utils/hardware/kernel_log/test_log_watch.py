from __future__ import annotations

import gzip
import os
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import LogWatch


def line(code: int) -> str:
    return f"Mar  3 10:00:00 n1 kernel: NVRM: Xid (PCI:0000:3b:00): {code}, details\n"


def append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def watching(path: Path) -> LogWatch:
    return LogWatch(str(path), str(path.parent))


def news(watch: LogWatch) -> tuple[list[int], bool]:
    """Return the Xid codes that the watch saw, and whether some may be missing."""
    log = watch.new_errors()
    return [event["code"] for event in log["events"]], log["gap"] is not None


@pytest.fixture
def log(tmp_path: Path) -> Path:
    path = tmp_path / "kern.log"
    path.write_text(line(62))
    return path


def test_only_what_came_after_counts_whatever_its_stamp(log: Path) -> None:
    watch = watching(log)
    assert news(watch) == ([], False)
    append(log, line(48))
    assert news(watch) == ([48], False)
    append(log, line(79))
    assert news(watch) == ([48, 79], False)
    assert not any(event["before_boot"] for event in watch.new_errors()["events"])


def test_a_log_in_utf_16(log: Path) -> None:
    log.write_text(line(62), encoding="utf-16")
    watch = watching(log)
    log.write_text(line(62) + line(48), encoding="utf-16")
    assert news(watch) == ([48], False)


def test_a_huge_file_is_not_read(log: Path) -> None:
    os.truncate(log, 1 << 38)
    watch = watching(log)
    append(log, line(48))
    assert news(watch) == ([48], False)


def test_a_line_half_written_at_the_start_is_read_whole(log: Path) -> None:
    append(log, line(79)[:40])
    watch = watching(log)
    append(log, line(79)[40:])
    assert news(watch) == ([79], False)


def test_an_old_last_line_without_its_end_is_not_news(log: Path) -> None:
    append(log, line(79).rstrip())
    watch = watching(log)
    assert news(watch) == ([], False)
    append(log, "\n" + line(48))
    assert news(watch) == ([48], False)


@pytest.mark.parametrize("name", ["kern.log.1", "kern.log-20260303"])
@pytest.mark.parametrize("before", [line(62), ""])
def test_rotation(log: Path, name: str, before: str) -> None:
    log.write_text(before)
    log.with_name("kern.log.7").write_text(line(64))
    os.utime(log.with_name("kern.log.7"), (1, 1))
    watch = watching(log)
    append(log, line(48))
    log.rename(log.with_name(name))
    log.write_text(line(79))
    assert news(watch) == ([48, 79], False)


def test_two_rotations(log: Path) -> None:
    watch = watching(log)
    append(log, line(48))
    log.rename(log.with_name("kern.log.2"))
    log.with_name("kern.log.1").write_text(line(95))
    log.write_text(line(79))
    assert news(watch) == ([48, 95, 79], False)


def test_copy_and_truncate(log: Path) -> None:
    watch = watching(log)
    log.with_name("kern.log.1").write_text(line(62) + line(48))
    log.write_text(line(79) * 3)
    assert news(watch) == ([48, 79], False)


def test_truncation_without_a_copy_is_a_gap(log: Path) -> None:
    watch = watching(log)
    log.write_text(line(79) + line(13) * 3)
    assert news(watch) == ([79, 13], True)


def test_a_file_written_anew_with_the_same_start(log: Path) -> None:
    watch = watching(log)
    log.unlink()
    log.write_text(line(62) + line(48))
    assert news(watch) == ([48], False)


def test_an_archive_that_grows(log: Path) -> None:
    log.write_bytes(gzip.compress(line(62).encode()))
    watch = watching(log)
    assert news(watch) == ([], False)
    log.write_bytes(log.read_bytes() + gzip.compress(line(48).encode()))
    assert news(watch) == ([48], False)


def test_a_file_that_vanishes_is_unreadable(log: Path) -> None:
    watch = watching(log)
    log.unlink()
    assert watch.new_errors()["events"] is None


def test_what_is_no_log_is_unreadable(log: Path) -> None:
    log.write_text("[gpu]\nnode01\n")
    os.mkfifo(log.with_name("pipe"))
    assert "no line" in watching(log).new_errors()["unreadable"]
    assert "a pipe" in watching(log.with_name("pipe")).new_errors()["unreadable"]


def test_a_file_that_stays_empty_was_not_read(log: Path) -> None:
    log.write_text("")
    watch = LogWatch(str(log), str(log.parent))
    assert watch.new_errors()["unreadable"] == "it is empty"
    log.write_text("[   12.000000] eth0: link up\n")
    assert watch.new_errors()["events"] == []
