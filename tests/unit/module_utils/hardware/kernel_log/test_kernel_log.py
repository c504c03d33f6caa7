from __future__ import annotations

import gzip
import json
import os
import random
import struct
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.event_counter import EventCounter
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.scanner import Scanner
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.timestamps import (
    Clock,
    Timestamp,
    parse_timestamp,
)

Json = dict[str, Any]

HOUR, DAY = 3600, 86400
# Soon after New Year, so that a day's lookback reaches into a year that syslog does not name.
NOW = datetime(2026, 1, 1, 3, tzinfo=timezone.utc).timestamp()
ZONE = timezone(timedelta(hours=2))
GPU = "0000:3b:00.0"
BOOT, OLD_BOOT = "1f" * 16, "2e" * 16
seeded = settings(derandomize=True, database=None, deadline=None)


def xid(code: int, bus: int = 0x3B) -> str:
    return f"NVRM: Xid (PCI:0000:{bus:02x}:00): {code}, pid=41, name=train, details"


class Node:
    def __init__(self, root: Path) -> None:
        self.root, self.log = root, root / "kern.log"

    def boot(self, uptime_s: float) -> None:
        (self.root / "proc/sys/kernel/random").mkdir(parents=True, exist_ok=True)
        (self.root / "proc/uptime").write_text(f"{uptime_s:.2f} 99.00\n")
        (self.root / "proc/stat").write_text(f"intr{' 0' * 50_000}\nbtime {NOW - uptime_s:.0f}\n")
        (self.root / "proc/sys/kernel/random/boot_id").write_text(f"{BOOT[:8]}-{BOOT[8:]}\n")

    def read(self, content: str | bytes | None = None) -> Json:
        if content is not None:
            self.log.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(str(self.log), str(self.root), DAY)

    def seen(self, *lines: str) -> list[tuple[int, bool]]:
        return [(event["code"], event["before_boot"]) for event in self.read("\n".join(lines))["events"]]


@pytest.fixture
def node(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Node]:
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: NOW)
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield Node(tmp_path)
    time.tzset()


def dated(pattern: str) -> Callable[[float, str], str]:
    return lambda at, text: datetime.fromtimestamp(at, ZONE).strftime(pattern) + text


def journal(at: float, boot_id: str = OLD_BOOT) -> Json:
    return {"__REALTIME_TIMESTAMP": f"{at:.0f}000000", "_BOOT_ID": boot_id}


def export(at: float, message_field: str) -> str:
    return f"__CURSOR=s=1\n__REALTIME_TIMESTAMP={at:.0f}000000\n{message_field}\nPRIORITY=4\n"


DATED: dict[str, Callable[[float, str], str]] = {
    "dmesg -T": dated("[%a %b %e %H:%M:%S %Y] "),
    "dmesg -xT": dated("kern  :warn  : [%a %b %e %H:%M:%S %Y] "),
    "dmesg iso": dated("%Y-%m-%dT%H:%M:%S,000000+02:00 "),
    "syslog": dated("%b %e %H:%M:%S n1 kernel: [   12.000000] "),
    "syslog RFC 3339": dated("%Y-%m-%dT%H:%M:%S.000000+02:00 n1 kernel: "),
    "syslog RFC 5424": lambda at, text: dated("<4>1 %Y-%m-%dT%H:%M:%SZ n1 kernel - - - ")(at - 2 * HOUR, text),
    "west of UTC": lambda at, text: dated("%Y-%m-%dT%H:%M:%S-03:30 n1 kernel: ")(at - 5.5 * HOUR, text),
    "short": dated("%b %d %H:%M:%S n1 kernel: "),
    "short-precise": dated("%b %d %H:%M:%S.000000 n1 kernel: "),
    "short-iso": dated("%Y-%m-%dT%H:%M:%S%z n1 kernel: "),
    "short-full": dated("%a %Y-%m-%d %H:%M:%S EET n1 kernel: "),
    "short-unix": lambda at, text: f"{at:.6f} n1 kernel: {text}",
    "json": lambda at, text: json.dumps({"MESSAGE": text} | journal(at)),
    "json bytes": lambda at, text: json.dumps(journal(at) | {"MESSAGE": [*text.encode(), 255]}, separators=(",", ":")),
    "export": lambda at, text: export(at, f"MESSAGE={text}"),
    "export binary": lambda at, text: export(at, f"MESSAGE\n{struct.pack('<Q', len(text)).decode()}{text}"),
}
SINCE_BOOT: dict[str, Callable[[float, str], str]] = {
    "dmesg": lambda at, text: f"[{at:12.6f}] {text}",
    "dmesg -r": lambda at, text: f"<4>[{at:12.6f}] {text}",
    "dmesg -x": lambda at, text: f"kern  :warn  : [{at:12.6f}] {text}",
    "dmesg -d": lambda at, text: f"[{at:12.6f} <    0.000100>] {text}",
    "caller id": lambda at, text: f"[{at:12.6f}][  T812] {text}",
    "colour": lambda at, text: f"\x1b[32m[{at:12.6f}] \x1b[0m" + text.replace("NVRM: ", "\x1b[33mNVRM: \x1b[0m"),
    "kmsg": lambda at, text: f"4,901,{at * 1e6:.0f},-;{text}",
    "short-monotonic": lambda at, text: f"[{at:12.6f}] n1 kernel: {text}",
}


def test_an_event(node: Node) -> None:
    node.boot(HOUR)
    assert node.read(f"[ 60.000000] {xid(48)} one\n[ 120.000000] {xid(48)} two\n") == {
        "source": str(node.log),
        "unreadable": None,
        "gap": None,
        "switch_events": [],
        "other_switch_events": [],
        "notices": [],
        "exception_sites": [],
        "host_events": [],
        "events": [
            {
                "code": 48,
                "pci_address": GPU,
                "count": 2,
                "fatal": None,
                "recovery_action": None,
                "caused_by": None,
                "registers": None,
                "before_reload": False,
                "before_boot": False,
                "last_seen": "2026-01-01T02:02:00Z",
                "first_seen": "2026-01-01T02:01:00Z",
                "message": f"{xid(48)} two",
            }
        ],
    }


@pytest.mark.parametrize("form", DATED)
def test_dated_forms(node: Node, form: str) -> None:
    node.boot(HOUR)
    lines = [DATED[form](NOW - age_s, xid(code)) for age_s, code in ((DAY + 60, 62), (DAY - 60, 48), (60, 79))]
    assert node.seen(*lines) == [(48, True), (79, False)]
    assert [event["last_seen"] for event in node.read()["events"]] == ["2025-12-31T03:01:00Z", "2026-01-01T02:59:00Z"]
    assert node.read(DATED[form](NOW, "usb 1-1: new device"))["events"] == []


@pytest.mark.parametrize("form", SINCE_BOOT)
def test_forms_stamped_since_boot(node: Node, form: str) -> None:
    node.boot(3 * DAY)
    assert node.seen(SINCE_BOOT[form](DAY, xid(62)), SINCE_BOOT[form](3 * DAY - 60, xid(79))) == [(79, False)]
    assert node.read()["events"][0]["last_seen"] == "2026-01-01T02:59:00Z"
    assert node.read(SINCE_BOOT[form](1, "usb 1-1: new device"))["events"] == []


@pytest.mark.parametrize(
    "stamp",
    [
        "",
        "[Do Dez 25 10:00:00 2025] ",
        "[  +0.000012] ",
        "[999999.000000] ",
        "2025-13-45T10:00:00Z ",
        "2025-01-01T10:00:00+99:00 ",
        "1970-01-01T00:00:09Z ",
    ],
)
def test_a_line_whose_time_cannot_be_told_counts(node: Node, stamp: str) -> None:
    node.boot(3 * DAY)
    assert node.seen(stamp + xid(79)) == [(79, False)]
    assert node.read()["events"][0]["last_seen"] is None


def test_without_proc_nothing_is_placed_before_boot(node: Node) -> None:
    lines = DATED["syslog"](NOW - 2 * DAY, xid(62)), DATED["syslog"](NOW - HOUR, xid(48)), f"[ 1.000000] {xid(79)}"
    assert node.seen(*lines) == [(48, False), (79, False)]


@pytest.mark.parametrize("missing", ["uptime", "stat"])
def test_either_proc_file_is_enough(node: Node, missing: str) -> None:
    node.boot(HOUR)
    (node.root / "proc" / missing).unlink()
    assert node.seen(DATED["short"](NOW - 2 * HOUR, xid(48)), f"[ 60.000000] {xid(79)}") == [(48, True), (79, False)]
    assert node.read()["events"][1]["last_seen"] == "2026-01-01T02:01:00Z"


def test_a_stamp_from_a_zone_ahead_of_ours_is_not_last_years(node: Node) -> None:
    node.boot(HOUR)
    assert node.seen(DATED["syslog"](NOW + 12 * HOUR, xid(79))) == [(79, False)]


def test_a_container_reads_stamps_in_the_hosts_zone(node: Node) -> None:
    node.boot(HOUR)
    (node.root / "etc").mkdir()
    eight_hours_west = struct.pack(">4s16x6llBB4s", b"TZif", 0, 0, 0, 0, 1, 4, -8 * HOUR, 0, 0, b"PST")
    (node.root / "etc/localtime").write_bytes(eight_hours_west)
    assert node.seen(f"Dec 31 18:30:00 n1 kernel: {xid(79)}") == [(79, False)]


def test_a_leap_day_without_a_year() -> None:
    stamp = parse_timestamp("Feb 29 00:00:00 n1 kernel: ", Clock(NOW, zone=timezone.utc))
    assert stamp == Timestamp(datetime(2024, 2, 29, tzinfo=timezone.utc).timestamp())


@pytest.mark.parametrize("marker", [f"-- Boot {BOOT} --", "-- Reboot --", "[    0.000000] Linux version 6.8.0"])
def test_a_reboot_in_the_log_places_undated_lines(node: Node, marker: str) -> None:
    lines = f"[ 900.000000] {xid(79)}", marker, f"[ 30.000000] {xid(48)}"
    assert node.seen(*lines) == [(79, True), (48, False)]
    node.boot(HOUR)
    assert node.seen(*lines) == [(79, True), (48, False)]
    assert node.read()["events"][0]["last_seen"] is None


def test_a_boot_that_ended_before_the_lookback_is_left_out(node: Node) -> None:
    node.boot(2 * DAY)
    assert node.seen(f"[{9 * DAY}.000000] {xid(79)}", "-- Reboot --") == []


@pytest.mark.parametrize("newest", [DATED["short"](NOW - 60, xid(79)), f"[ 900.000000] {xid(79)}"])
def test_a_reversed_journal_keeps_this_boots_xids(node: Node, newest: str) -> None:
    node.boot(HOUR)
    older = DATED["short"](NOW - 2 * HOUR, xid(48))
    assert node.seen(newest, f"-- Boot {OLD_BOOT} --", older) == [(48, True), (79, False)]


def test_this_boots_id_outweighs_a_wrong_clock(node: Node) -> None:
    node.boot(HOUR)
    assert node.seen(json.dumps(journal(NOW - 9 * DAY, BOOT) | {"MESSAGE": xid(79)})) == [(79, False)]
    assert node.seen(f"-- Boot {BOOT} --", DATED["short"](NOW - 9 * DAY, xid(79))) == [(79, False)]


CANNOT_START = (
    "NVRM: The NVIDIA GPU 0000:3b:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)


@pytest.mark.parametrize(
    "log",
    [
        "\n".join(f"[ 60.000000] {line}" for line in CANNOT_START),
        "[ 60.000000] " + "\n             ".join(CANNOT_START),
        "3,7,60000000,-;" + "\\x0a".join(CANNOT_START),
        "Jan  1 04:01:00 n1 kernel: " + "#012".join(CANNOT_START),
        DATED["json"](NOW - HOUR + 60, "\n".join(CANNOT_START)),
        export(NOW - HOUR + 60, "MESSAGE\n\x7f\0\0\0\0\0\0\0" + "\n".join(CANNOT_START)),
    ],
)
def test_the_message_of_several_lines_is_one_event(node: Node, log: str) -> None:
    node.boot(HOUR)
    (event,) = node.read(log)["events"]
    assert (event["code"], event["pci_address"], event["count"]) == (79, GPU, 1)
    assert event["last_seen"] == "2026-01-01T02:01:00Z"


def test_lines_that_rsyslog_folded_are_counted(node: Node) -> None:
    log = f"Jan  1 04:01:00 n1 kernel: message repeated 7 times: [ {xid(92)}]"
    assert node.read(log)["events"][0]["count"] == 7


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text[:30].encode()) + gzip.compress(text[30:].encode()),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: b"\0" * 600_000 + b"\xff" + text.encode(),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda text: text.rstrip(),
    ],
)
def test_however_it_was_saved(node: Node, save: Callable[[str], str | bytes]) -> None:
    node.boot(HOUR)
    text = f"[ 1.000000] {xid(13)}\n[ 2.000000] {xid(79)}\n"
    expected = node.read(text)
    assert len(expected["events"]) == 2
    assert node.read(save(text)) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("form", [*DATED, *SINCE_BOOT])
def test_every_form_as_windows_saves_it(node: Node, form: str, encoding: str) -> None:
    node.boot(HOUR)
    for message, count in ((xid(79), 1), (f"NVRM: GPU {GPU}: GPU has fallen off the bus.", 1), ("usb 1-1: new", 0)):
        text = (DATED[form](NOW - 60, message) if form in DATED else SINCE_BOOT[form](60, message)) + "\n"
        expected = node.read(text)
        assert len(expected["events"]) == count
        assert node.read(text.replace("\n", "\r\n").encode(encoding)) == expected
        if form != "export binary":  # The binary format's length field can be the same byte as a space.
            assert node.read(text.replace(" ", "\N{NO-BREAK SPACE}").encode(encoding)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "",
        " \r\n\n",
        "\n".encode("utf-8-sig"),
        "\r\n".encode("utf-16"),
        bytes(4096),
        gzip.compress(b"", mtime=0),
        "-- No entries --\n",
        "No journal files were found.\n-- No entries --\n",
        "-- Logs begin at Mon 2025-12-01 08:00:00 UTC, end at Thu 2026-01-01 02:00:00 UTC. --\n-- No entries --\n",
        "Hint: You are currently not seeing messages from other users and the system.\n"
        "      Users in groups 'adm', 'systemd-journal' can see all messages.\n"
        "      Pass -q to turn off this notice.\n-- No entries --\n",
    ],
    ids=range(10),
)
def test_a_log_with_no_entry_is_unreadable(node: Node, content: str | bytes) -> None:
    log = node.read(content)
    assert (log["events"], log["unreadable"]) == (None, "it is empty")


def test_one_entry_after_nuls_or_a_remark_is_a_clean_log(node: Node) -> None:
    for start in ("\0" * (1 << 19), "-- Logs begin at Mon 2025-12-01 08:00:00 UTC. --\n"):
        assert node.read(f"{start}[   12.000000] eth0: link up\n")["events"] == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (Path.mkdir, "a folder"),
        (os.mkfifo, "a pipe"),
        (lambda path: path.symlink_to(os.devnull), "a device"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: path.write_bytes(b"LPKSHHRH\0\0MESSAGE=" + xid(13).encode()), "binary journal"),
        (lambda path: path.write_bytes(b"\xfd7zXZ\0\0"), "xz"),
        (lambda path: path.write_bytes(b"\x1f\x8bnot gzip at all"), "damaged"),
        (lambda path: path.write_bytes(random.Random(1).randbytes(1 << 20)), "no line"),
        (lambda path: path.write_text("dmesg: read kernel buffer failed: Operation not permitted\n"), "no line"),
    ],
)
def test_what_is_no_log_is_unreadable(node: Node, make: Callable[[Path], object], cause: str) -> None:
    make(node.log)
    log = node.read()
    assert log["events"] is None
    assert cause in log["unreadable"]
    assert str(node.root) not in log["unreadable"]


def test_the_loggers_own_queue_is_left_alone(node: Node) -> None:
    node.boot(HOUR)
    node.log = node.root / "proc/kmsg"
    assert "system's logger" in node.read(xid(13))["unreadable"]


def test_a_damaged_archive_keeps_its_events_and_says_so(node: Node) -> None:
    text = xid(79) + "".join(f"\n[ {number}.000000] noise" for number in range(5000))
    log = node.read(gzip.compress(text.encode())[:-500])
    assert [event["code"] for event in log["events"]] == [79]
    assert "damaged" in log["gap"]


def test_a_flood_of_harmless_xids_hides_no_fatal_one(node: Node) -> None:
    flood = [f"NVRM: Xid (PCI:{domain:04x}:01:00): 13, x" for domain in range(5000)]
    actions = [f"NVRM: Xid (PCI:0000:01:00): 154, changed to 0x1 (Reset {number})" for number in range(500)]
    events = node.read("\n".join([*flood, *actions, xid(79), *flood]))["events"]
    assert len(events) < 300
    assert sum(event["count"] for event in events) == 10_501
    assert [event["pci_address"] for event in events if event["code"] == 79] == [GPU]


@pytest.mark.parametrize(
    "filler",
    [f"[ 1.000000] {xid(13)}\n" + "[ 1.000000] usb 1-1: new device\n" * 30, "x" * 1000],
    ids=["lines", "endless"],
)
def test_memory_does_not_grow_with_the_log(node: Node, filler: str) -> None:
    node.log.write_text(filler * 12_000 + xid(79) + filler * 100)
    tracemalloc.start()
    try:
        events = node.read()["events"]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [event["count"] for event in events if event["code"] == 79] == [1]
    assert peak_bytes < 3 << 20


def scan(*chunks: bytes) -> list[Json]:
    tally = EventCounter(Clock(NOW), DAY)
    Scanner(tally).scan(chunks)
    return tally.events()


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 200), st.integers(0, 255)), max_size=12),
    st.sampled_from(sorted(DATED)),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(20, 300),
)
def test_each_xid_counts_once_wherever_chunks_end(
    logged: list[tuple[int, int]], form: str, end: str, size: int
) -> None:
    text = "".join(DATED[form](NOW + DAY / 2, xid(code, bus)) + "\n" for code, bus in logged)
    data = text.replace("\n", end).encode()
    events = scan(*(data[at : at + size] for at in range(0, len(data), size)))
    counts = {(event["code"], int(event["pci_address"][5:7], 16)): event["count"] for event in events}
    assert counts == Counter(logged)
    assert all(event["last_seen"] for event in events)


@seeded
@given(st.integers(0, 3000))
def test_an_endless_line_is_not_cut_through_an_xid(from_the_end: int) -> None:
    data = b"x" * 70_000 + xid(119).encode() + b"x" * 3000
    cut = 70_000 + from_the_end
    assert [(event["code"], event["count"]) for event in scan(data[:cut], data[cut:])] == [(119, 1)]


FRAGMENTS = [b"NVRM: Xid (", b"PCI:0000:", b"): ", b"154", b"{", b'{"MESSAGE":', b'"Xid"}', b"\n", b"\r", b"__CURSOR="]
junk = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=8), max_size=12).map(b"".join)


@seeded
@given(junk, junk)
def test_no_junk_around_it_hides_an_xid(before: bytes, after: bytes) -> None:
    events = scan(before + b"\n" + xid(79).encode() + b"\n" + after)
    assert 79 in [event["code"] for event in json.loads(json.dumps(events))]
