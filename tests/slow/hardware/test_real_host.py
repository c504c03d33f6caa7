"""The host's checks with the real nvme-cli, smartctl and ipmitool, on a real Linux kernel in a QEMU guest."""

import time

import pytest

from tests.support.guest import bmc
from tests.support.guest.machine import PCI
from tests.support.probes import checks, finding

TOO_HOT, UNRELIABLE = 2, 4  # bits of SMART's Critical Warning


def checks_of(found, *prefixes):
    """Leaves out what other tests have put in the kernel log."""
    return [each for each in checks(found, skips=True) if each[0].startswith(prefixes)]


def test_sound_drives_are_read(at_boot):
    drives = at_boot["probes"]["host"]["node"]["nvme_drives"]
    assert [(each["pci_address"], each["slot"], each["serial"], each["state"]) for each in drives] == [
        (PCI["drive0"], "3", "DRIVE0", "live"),
        (PCI["drive1"], "4", "DRIVE1", "live"),
    ]
    assert [each["smart"] for each in drives] == [{"critical_warning": 0, "percent_used": 0, "media_errors": 0}] * 2
    assert drives[0]["link"] == drives[0]["capable_link"] == {"gen": 1, "width": 1}


def test_a_pulled_drive_and_a_failing_one_fail(guest, guest_node):
    with guest.drive_pulled("drive0"), guest.drive_warning("drive1", UNRELIABLE):
        found = guest_node.record("host", bmc="never", thresholds={"expected_nvme_count": 2})
    assert checks_of(found, "host.nvme") == [("host.nvme_count", "fail"), ("host.nvme_health", "fail")]
    assert finding(found, "host.nvme_count")["measured"] == 1
    assert "slot 4, serial DRIVE1) says that its reliability" in finding(found, "host.nvme_health")["message"]


def test_smartctl_serves_where_there_is_no_nvme_cli(guest, guest_node):
    nvme = guest.run("command -v nvme").stdout.strip()
    guest.run(f"mv {nvme} {nvme}.hidden")
    try:
        with guest.drive_warning("drive0", TOO_HOT):
            found = guest_node.record("host", bmc="never")
    finally:
        guest.run(f"mv {nvme}.hidden {nvme}")
    assert checks_of(found, "host.nvme") == [("host.nvme_health", "warn")]
    assert "serial DRIVE0) says that it is too hot" in finding(found, "host.nvme_health")["message"]


@pytest.fixture
def bmc_clock(guest):
    """Sets the BMC's clock. Afterwards its sensors are healthy and its log is empty."""
    yield lambda seconds: guest.run(f"ipmitool raw 0x0a 0x49 {' '.join(map(str, seconds.to_bytes(4, 'little')))}")
    guest.bmc.mend()
    guest.run("ipmitool sel clear")


def test_a_sound_bmc_is_read(at_boot):
    found = at_boot["probes"]["host"]["node"]["bmc"]
    assert (found["unread"], found["log_unread"], found["log_is_full"], found["events"]) == (None, None, False, [])
    assert {sensor["name"]: sensor["reading"] for sensor in found["sensors"]} == {
        **dict.fromkeys(("FAN1", "FAN2"), "8000 RPM"),
        **dict.fromkeys(("PS1 Status", "PS2 Status"), "Presence detected"),
        **dict.fromkeys(("Fan Redundancy", "PS Redundancy"), "Fully Redundant"),
    }


def test_a_stopped_fan_a_failed_supply_and_an_uncorrected_error_fail_despite_the_cache(guest, guest_node, bmc_clock):
    bmc_clock(int(time.time()))
    guest.bmc.set_reading("FAN2", 0)
    guest.bmc.set_state("PS1 Status", bmc.SUPPLY_FAILED)
    guest.bmc.set_state("DIMM A1", bmc.UNCORRECTABLE_ECC)
    found = guest_node.record("host", bmc="if_changed")
    assert checks_of(found, "host.bmc", "host.fan", "host.power") == [
        ("host.bmc_log", "fail"),
        ("host.fan", "fail"),
        ("host.power_supply", "fail"),
    ]
    assert finding(found, "host.fan")["message"] == "The BMC reads FAN2: 0 RPM."
    assert "PS1 Status: Presence detected, Failure detected" in finding(found, "host.power_supply")["message"]
    assert "Memory DIMM A1: Uncorrectable ECC" in finding(found, "host.bmc_log")["message"]


def test_lesser_faults_warn_and_old_or_harmless_entries_do_not_count_on_a_bmc_without_a_date(
    guest, guest_node, bmc_clock
):
    bmc_clock(1000)
    guest.bmc.set_state("PCIe Status", bmc.BUS_FATAL_ERROR)
    bmc_clock(1000 + 2 * 86400)
    guest.bmc.set_state("DIMM A1", bmc.CORRECTABLE_ECC)
    guest.bmc.set_reading("Inlet Temp", 43)
    guest.bmc.set_reading("Inlet Temp", 24)
    guest.bmc.set_reading("FAN1", 1200)
    guest.bmc.set_state("PS2 Status", bmc.SUPPLY_LOST_INPUT)
    found = guest_node.record("host")
    assert checks_of(found, "host.bmc", "host.fan", "host.power") == [
        ("host.bmc_log", "warn"),
        ("host.fan", "warn"),
        ("host.power_supply", "warn"),
    ]
    logged = finding(found, "host.bmc_log")
    assert (logged["measured"], "Inlet Temp: Upper Critical going high" in logged["message"]) == (1, True)


def test_a_mounted_share_passes_and_a_folder_beside_it_fails(guest, guest_node):
    share = guest.shared / "share"
    share.mkdir()
    found = guest_node.record("host", bmc="never", shared_storage=[str(share), "/home"], shared_storage_timeout="300s")
    assert "No shared storage is mounted for /home" in finding(found, "host.shared_storage")["message"]
    mounted = found["node"]["shared_storage"][0]
    assert (mounted["type"], mounted["data_matches"], list(share.iterdir())) == ("9p", True, [])


def test_a_server_that_keeps_its_callers_from_dying_does_not_keep_the_module(guest, guest_node):
    with guest.dead_mount("/mnt/dead"):
        found = guest_node.record(
            "host",
            bmc="never",
            shared_storage=["/mnt/dead/x"],
            shared_storage_timeout="10s",
            file_systems=["/mnt/dead"],
        )
    assert checks_of(found, "host.shared", "host.file") == [
        ("host.file_system", "fail"),
        ("host.shared_storage", "fail"),
    ]
    assert "did not end within" in finding(found, "host.shared_storage")["message"]


def test_each_numa_nodes_memory_is_copied(guest_node):
    found = guest_node.record("host_memory")["node"]["numa_nodes"]
    assert [
        (each["id"], each["socket"], each["threads"], each["unmeasured"], each["wrong_blocks"]) for each in found
    ] == [
        (0, 0, 1, None, 0),
        (1, 1, 1, None, 0),
    ]
