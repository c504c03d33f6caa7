"""Judges the kernel log's errors of the host's memory, processors and disks, from before a run or during a load."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding
from .._core.input import parse_number
from .._core.log_events import HostEvent, KernelLog, nic_events
from .._core.repair import SERVICE
from .._core.threshold import Limits, Threshold
from .._core.units import plural
from .nic_errors import nic_findings

_DAY_S = 86400

MAX_CORRECTED: Threshold[float] = Threshold(
    "max_host_corrected_per_day", parse_number, 100, "Corrected memory errors or machine checks of the host, a day."
)

MEMORY_ERRORS = Check(
    "host.memory_errors",
    "fail: an uncorrected memory error in this boot; warn: one before it, or corrected ones past the threshold",
    "An uncorrected error kills a job or spoils its data, and many corrected ones often come before one.",
    "Find the DIMM in the BMC's event log, replace it, and retest.",
    repair=SERVICE,
    thresholds=(MAX_CORRECTED,),
)
MACHINE_CHECK = Check(
    "host.machine_check",
    "fail: an uncorrected machine check in this boot; warn: one before it, or corrected ones past the threshold",
    "The processor reported a fault of its own, of its caches or of a bus.",
    "Read the BMC's event log for the part, and report it to the vendor.",
    repair=SERVICE,
    thresholds=(MAX_CORRECTED,),
)
DISK_ERRORS = Check(
    "host.disk_errors",
    "warn: the kernel log has errors of a disk or a file system",
    "A failing disk stalls jobs and loses checkpoints.",
    "Read the disk's SMART log, and replace the disk if it shows errors.",
    repair=SERVICE,
)


def per_day(count: int, seconds: float | None) -> float:
    """Return the daily rate. Less than a day counts as a day, so a few errors soon after a boot give no high rate."""
    return round(count / max((seconds or 0) / _DAY_S, 1), 1)


def _logged_error(event: HostEvent, covered_s: float | None, limits: Limits) -> Finding | None:
    count, place = event["count"], f" on {event['device']}" if event["device"] else ""
    when = " before this boot" if event["before_boot"] else ""
    details = f"{place}{when}. The last: {event['message']}"
    if event["kind"] in ("disk", "file_system"):
        return DISK_ERRORS.warn(f"{plural(count, event['kind'].replace('_', ' ') + ' error')}{details}", measured=count)
    check, what = (MEMORY_ERRORS, "memory error") if event["kind"] == "memory" else (MACHINE_CHECK, "machine check")
    if event["uncorrected"]:
        message = f"{plural(count, f'uncorrected {what}')}{details}"
        return check.finding("warn" if event["before_boot"] else "fail", message, measured=count, limit=0)
    if (rate := per_day(count, covered_s)) <= limits[MAX_CORRECTED]:
        return None
    return check.warn(f"{plural(count, f'corrected {what}')}{details}", measured=rate, limit=limits[MAX_CORRECTED])


def logged_host_errors(log: KernelLog | None, covered_s: float | None, limits: Limits) -> Iterator[Finding]:
    """Yield the findings for the host and its network cards. `covered_s` is the time that the log spans."""
    if log:
        yield from filter(None, (_logged_error(event, covered_s, limits) for event in log["host_events"] or ()))
        yield from nic_findings(nic_events(log), limits)
