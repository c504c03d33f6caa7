import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import read_log

MCE, DIMM = "mce: [Hardware Error]:", "CPU_SrcID#0_MC#1_Chan#2_DIMM#0"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/uptime").write_text("5000.00 1.00\n")

    def host_events(*lines, stamp="[ 4000.000000] "):
        (tmp_path / "log").write_text("".join(f"{stamp}{line}\n" for line in lines))
        return read_log(str(tmp_path / "log"), str(tmp_path), 86400)["host_events"]

    return host_events


def kinds(events):
    return [(event["kind"], event["uncorrected"], event["device"]) for event in events]


WORDINGS = {
    ("machine_check", False, None): [
        f"{MCE} Machine check events logged",
        "[Hardware Error]: Corrected error, no action required.",
    ],
    ("machine_check", True, None): [
        "[Hardware Error]: Uncorrected, software restartable error.",
        "[Hardware Error]: Deferred error, no action required.",
        "{1}[Hardware Error]: event severity: fatal",
    ],
    ("machine_check", False, "CPU 3"): [
        f"{MCE} CPU 3: Machine Check: 0 Bank 7: 9c00004001010090",
        f"{MCE} CPU 3: Machine Check: 0 Bank 6: ee0000000040110a",
    ],
    ("machine_check", True, "CPU 3"): [
        f"{MCE} CPU 3: Machine Check Exception: 5 Bank 4: b200000000070f0f",
        f"{MCE} CPU 3: Machine Check: 0 Bank 13: ac00000000a000c0",
    ],
    ("memory", False, DIMM): [f"EDAC MC1: 1 CE memory read error on {DIMM} (channel:2 slot:0 page:0x1 grain:32)"],
    ("memory", True, DIMM): [f"EDAC MC1: 1 UE memory scrubbing error on {DIMM} (channel:2 slot:0)"],
    ("memory", False, "mc#0csrow#2channel#1"): ["EDAC MC0: 1 CE on mc#0csrow#2channel#1 (csrow:2 channel:1)"],
    ("memory", True, None): [
        "mce: Uncorrected hardware memory error in user-access at 3f5a8c400",
        "Memory failure: 0x3f5a8c: recovery action for dirty LRU page: Recovered",
    ],
    ("disk", True, "sda"): [
        "blk_update_request: I/O error, dev sda, sector 2048 op 0x1:(WRITE) flags 0x800 phys_seg 1 prio class 0",
        "critical medium error, dev sda, sector 99 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2",
        "sd 0:0:0:0: [sda] tag#7 Sense Key : Medium Error [current]",
        "Buffer I/O error on dev sda, logical block 12, lost async page write",
        "md/raid1:md0: Disk failure on sda, disabling device.",
    ],
    ("disk", False, "nvme0"): [
        "nvme nvme0: I/O tag 22 (2016) opcode 0x2 (I/O Cmd) QID 4 timeout, reset controller",
        "nvme nvme0: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0x10",
    ],
    ("disk", True, "nvme0"): ["nvme nvme0: Disabling device after reset failure: -19"],
    ("disk", False, "nvme0c1n1"): ["I/O error, dev nvme0c1n1, sector 8 op 0x0:(READ) flags 0x0"],
    ("disk", False, "0:0:1:0"): ["sd 0:0:1:0: attempting device reset! scmd(0x00000000a1b2c3d4)"],
    ("disk", True, "0:0:1:0"): ["sd 0:0:1:0: Device offlined - not ready after error recovery"],
    ("disk", False, "ata1.00"): ["ata1.00: exception Emask 0x0 SAct 0x4 SErr 0x0 action 0x6 frozen"],
    ("file_system", True, "dm-0"): [
        "EXT4-fs (dm-0): Remounting filesystem read-only",
        "XFS (dm-0): Log I/O Error Detected. Shutting down filesystem",
        "XFS (dm-0): Filesystem has been shut down due to log error (0x2).",
        "BTRFS info (device dm-0: state EA): forced readonly",
    ],
}


@pytest.mark.parametrize(("line", "expected"), [(line, key) for key, lines in WORDINGS.items() for line in lines])
def test_wordings(read, line, expected):
    assert kinds(read(line)) == [expected]


def test_harmless_lines_are_left_out(read):
    lines = (
        "mce: CPU supports 20 MCE banks",
        "EDAC MC: Ver: 3.0.0",
        "EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0: DEV 0000:3a:0a.0",
        "GHES: APEI firmware first mode is enabled by APEI bit and WHEA _OSC.",
        "blk_update_request: I/O error, dev fd0, sector 0 op 0x0:(READ) flags 0x0",
        "I/O error, dev loop3, sector 0 op 0x0:(READ) flags 0x80700",
        "Buffer I/O error on dev sr0, logical block 0, async page read",
        "sr 1:0:0:0: [sr0] tag#0 Sense Key : Medium Error [current]",
        "critical target error, dev sda, sector 8 op 0x3:(DISCARD) flags 0x800",
        "operation not supported error, dev nvme0n1, sector 8 op 0x9:(WRITE_ZEROES) flags 0x800",
        "sd 0:0:0:0: [sda] tag#0 Sense Key : Illegal Request [current]",
        "nvme nvme0: I/O 5 QID 2 timeout, completion polled",
        "nvme nvme0: Shutdown timeout set to 8 seconds",
        "XFS (dm-3): User initiated shutdown received. Shutting down filesystem",
        "XFS (dm-0): Ending clean mount",
        "EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro",
        "sudo: ops : COMMAND=/usr/bin/grep 'EDAC MC0: 1 UE' /var/log/kern.log",
    )
    assert read(*lines) == []


@pytest.mark.parametrize(
    ("severity", "section", "expected"),
    [
        ("corrected", "section_type: memory error", [("memory", False, None)]),
        ("recoverable", "section_type: memory error", [("memory", True, None)]),
        ("fatal", "section_type: ARM processor error", [("machine_check", True, None)]),
        ("recoverable", "section type: unknown, 6d5244f2-2712-11ec", [("machine_check", False, None)]),
        ("recoverable", "section_type: PCIe error", []),
        ("info", "section type: unknown, 6d5244f2-2712-11ec", []),
    ],
)
def test_a_firmware_record_is_one_event(read, severity, section, expected):
    lines = f"event severity: {severity}", f" Error 0, type: {severity}", f"  {section}"
    events = read(*(f"{{2}}[Hardware Error]: {line}" for line in lines))
    assert (kinds(events), [event["before_boot"] for event in events]) == (expected, [False] * len(expected))
    kept_from_the_last_boot = read(*(f"[Hardware Error]: {line}" for line in lines))
    assert [event["before_boot"] for event in kept_from_the_last_boot] == [True] * len(expected)


def test_events_are_counted_and_placed_in_their_boot(read):
    def logged(age_s, count):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age_s)) + f" EDAC MC0: {count} CE on A1 ("

    events = read(logged(90000, 1), logged(6000, 2), logged(60, 30), logged(50, 4), stamp="")
    assert [(event["count"], event["before_boot"]) for event in events] == [(2, True), (34, False)]


def test_a_flood_of_devices_stays_small_and_hides_nothing(read):
    flood = [f"EDAC MC0: 1 CE on DIMM{number} (page:0x1)" for number in range(3000)]
    events = read(*flood, "EDAC MC0: 1 UE on A1 (page:0x1)")
    assert (len(events) < 300, sum(event["count"] for event in events)) == (True, 3001)
    assert kinds(events)[-1] == ("memory", True, "A1")


def test_an_unreadable_log_has_none(tmp_path):
    assert read_log(str(tmp_path / "absent"), str(tmp_path), 60)["host_events"] is None
