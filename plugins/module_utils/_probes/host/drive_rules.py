"""Judges the NVMe drives: their number, their state, their PCIe links and their SMART warnings."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding, Status, worst
from ..._core.input import parse_integer
from ..._core.repair import CONFIGURE, NO_REPAIR, POWER_CYCLE, REBOOT, SERVICE
from ..._core.threshold import Limits, Threshold
from ..._core.units import plural
from ..._hardware.pci.links import line_rate_gbs, link_in_words
from .record import Drive, HostNode

# The bits of the SMART log's Critical Warning, from bit 0 on.
_WARNINGS: tuple[tuple[Status, str], ...] = (
    ("fail", "its spare blocks are nearly used up"),
    ("warn", "it is too hot or too cold"),
    ("fail", "its reliability is degraded"),
    ("fail", "it has gone read-only"),
    ("fail", "its protection against power loss has failed"),
    ("warn", "its persistent memory is read-only or unreliable"),
)
_DEAD_STATES = ("dead", "deleting")

EXPECTED_DRIVES: Threshold[int | None] = Threshold(
    "expected_nvme_count", parse_integer, None, "NVMe drives that the node must have, the boot drives too."
)

COUNT = Check(
    "host.nvme_count",
    "fail: the number of NVMe drives differs from the one stated",
    "A drive that is off the bus leaves no other trace.",
    "Power-cycle the node. If the drive stays missing, reseat or replace it. Or correct expected_nvme_count.",
    repair=POWER_CYCLE,
    thresholds=(EXPECTED_DRIVES,),
)
STATE = Check(
    "host.nvme_state",
    "fail: the driver has given an NVMe drive up; warn: the drive is being reset, or no driver has started it",
    "Nothing can be read from it.",
    "Read the kernel log for the cause. Power-cycle the node, and replace the drive if it stays so.",
    repair=POWER_CYCLE,
)
LINK = Check(
    "host.nvme_link",
    "warn: on bare metal, an NVMe drive's PCIe link is slower or narrower than both of its ends allow",
    "It slows the drive, and every array that the drive is part of.",
    "Reboot the node, or else reseat the drive and the backplane's cable. Waive this if the bay is wired that way.",
    repair=REBOOT,
)
HEALTH = Check(
    "host.nvme_health",
    "fail: SMART says that an NVMe drive is failing; warn: it is too hot, or past its rated life; "
    "skip: SMART cannot be read",
    "A failing drive stalls jobs and loses checkpoints.",
    "Replace the drive. If it is only too hot, check the airflow.",
    repair=SERVICE,
)
CHECKS = {check.name for check in (COUNT, STATE, LINK, HEALTH)}


def count_drives(drives: list[Drive]) -> int:
    """Count the drives by serial number, because a dual-port drive is on the bus twice."""
    return len({(drive["model"], drive["serial"] or drive["pci_address"]) for drive in drives})


def _drive_name(drive: Drive) -> str:
    """Return the start of a message about the drive, with what a technician needs to find it."""
    details = []
    if drive["name"]:
        details.append(drive["name"])
    if drive["slot"]:
        details.append(f"slot {drive['slot']}")
    if drive["serial"]:
        details.append(f"serial {drive['serial']}")
    name = f"The NVMe drive at {drive['pci_address']}"
    return f"{name} ({', '.join(details)})" if details else name


def wrong_count(drives: list[Drive], limits: Limits) -> Finding | None:
    count, expected = count_drives(drives), limits[EXPECTED_DRIVES]
    if expected is None or count == expected:
        return None
    message = f"The host has {plural(count, 'NVMe drive')}; {expected} are expected."
    if count > expected:
        return COUNT.fail(
            message, measured=count, limit=expected, action="Correct expected_nvme_count.", repair=CONFIGURE
        )
    return COUNT.fail(message, measured=count, limit=expected)


def not_working(drive: Drive) -> Finding | None:
    state = drive["state"]
    if drive["driver"] not in (None, "nvme"):  # The drive was given to a guest, or to a storage client in user space.
        return None
    if not drive["name"]:
        return STATE.warn(f"{_drive_name(drive)} is on the bus, but no driver has started it.")
    if state in (None, "live"):
        return None
    status: Status = "fail" if str(state).startswith(_DEAD_STATES) else "warn"
    return STATE.finding(status, f"{_drive_name(drive)} is in the state {state}.", measured=state, limit="live")


def slow_link(drive: Drive) -> Finding | None:
    link, capable = drive["link"], drive["capable_link"]
    if not (link and capable and drive["state"] == "live"):
        return None
    rate, capable_rate = line_rate_gbs(**link), line_rate_gbs(**capable)
    if not (rate and capable_rate) or rate >= capable_rate:
        return None
    now, best = link_in_words(link), link_in_words(capable)
    return LINK.warn(f"{_drive_name(drive)} runs at {now}; both ends can do {best}.", measured=now, limit=best)


def smart_warnings(drive: Drive) -> Finding | None:
    if not (smart := drive["smart"]):
        return None
    bits = smart["critical_warning"]
    warnings = [warning for bit, warning in enumerate(_WARNINGS) if bits >> bit & 1]
    if bits and not warnings:
        warnings.append(("warn", f"it has the critical warning {bits:#04x}"))
    if smart["percent_used"] >= 100:
        warnings.append(("warn", f"it has used {smart['percent_used']}% of its rated life"))
    if not warnings:
        return None
    message = f"{_drive_name(drive)} says that {', and that '.join(text for _status, text in warnings)}."
    return HEALTH.finding(worst(status for status, _text in warnings), message, measured=bits, limit=0)


def failed_drives_are_back(now: list[Drive], then: list[Drive], count_is_stated: bool) -> bool:
    """Whether the drives that failed in `then` work in `now`, and no drive has left the bus.

    A drive that no longer answers must not count as repaired. Fewer drives are fine if the user has stated how many to
    expect.
    """
    failed = {
        drive["pci_address"]
        for drive in then
        if any(finding and finding["status"] == "fail" for finding in (not_working(drive), smart_warnings(drive)))
    }
    if any(drive["pci_address"] in failed and drive["state"] != "live" for drive in now):
        return False
    return count_is_stated or count_drives(now) >= count_drives(then)


def unread_smart(drives: list[Drive]) -> Finding | None:
    if not (reasons := [drive["smart_unread"] for drive in drives if drive["smart_unread"]]):
        return None
    message = f"SMART was not read for {plural(len(reasons), 'NVMe drive')}. {' '.join(dict.fromkeys(reasons))}"
    return HEALTH.skip(message, action="Run as root, with nvme-cli or smartmontools installed.")


def judge(node: HostNode, limits: Limits) -> Iterator[Finding | None]:
    drives = node["nvme_drives"]
    if drives is None:
        if limits[EXPECTED_DRIVES] is not None:
            yield COUNT.error(
                "The saved run did not count the NVMe drives.", action="Test the node again.", repair=NO_REPAIR
            )
        return
    yield wrong_count(drives, limits)
    for drive in drives:
        yield not_working(drive)
        yield smart_warnings(drive)
        if not node["virtual"]:  # A hypervisor makes up the link speeds that a guest sees.
            yield slow_link(drive)
    yield unread_smart(drives)
