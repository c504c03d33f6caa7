"""Rules for the kernel's reports of a lockup, a hung task or an oops in NVIDIA's driver. They name no GPU."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding, Status
from .._core.log_events import NoticeEvent, TraceKind
from .._core.units import plural

_REBOOT = "Reboot the node, then retest. If it happens again, update the driver, and send NVIDIA the kernel log."
# Pinning much memory can hold a sound node's CPU for one report. A CPU that stays stuck is reported twice a minute.
_STUCK_FOR_GOOD = 10

LOCKUP = Check(
    "kernel_log.lockup",
    "warn: since NVIDIA's driver loaded, a CPU or a task was stuck in it; "
    f"fail: a hard lockup, or {_STUCK_FOR_GOOD} soft lockups or RCU stalls",
    "The driver can be stuck without logging an Xid. Jobs then hang, and cannot be killed.",
    _REBOOT,
)
OOPS = Check(
    "kernel_log.oops",
    "fail: a kernel oops in NVIDIA's driver in this boot; warn: one before it, or a BUG after which the kernel went on",
    "An oops ends a task in the middle of the driver's work, and leaves its locks held.",
    _REBOOT,
)

_LOCKUPS = {  # worst first
    "hard_lockup": "hard lockup",
    "soft_lockup": "soft lockup",
    "rcu_stall": "RCU stall",
    "hung_task": "hung task",
}
_CRASHES = {"oops": "kernel oops report", "kernel_bug": "kernel BUG report"}


def trace_findings(notices: list[NoticeEvent]) -> Iterator[Finding]:
    # The driver cannot be unloaded while something is stuck in it. But no reload undoes an oops.
    lockups = [each for each in _of(_LOCKUPS, notices) if not (each["before_boot"] or each["before_reload"])]
    if lockups:
        stalls = sum(each["count"] for each in lockups if each["kind"] in ("soft_lockup", "rcu_stall"))
        status: Status = "fail" if lockups[0]["kind"] == "hard_lockup" or stalls >= _STUCK_FOR_GOOD else "warn"
        yield _finding(LOCKUP, status, lockups[0])
    crashes = [each for each in _of(_CRASHES, notices) if each["kind"] == "oops" or not each["before_boot"]]
    if crashes:
        worst = min(crashes, key=lambda each: each["before_boot"])
        yield _finding(OOPS, "fail" if worst["kind"] == "oops" and not worst["before_boot"] else "warn", worst)


def kind_logged_once(finding: Finding) -> TraceKind | None:
    """The kind of report behind a failure, if the kernel does not repeat it. It does repeat a soft lockup."""
    if finding["check"] == OOPS.name:
        return "oops"
    is_a_hard_lockup = finding["check"] == LOCKUP.name and _LOCKUPS["hard_lockup"] in finding["message"]
    return "hard_lockup" if is_a_hard_lockup else None


def _of(kinds: dict[str, str], notices: list[NoticeEvent]) -> list[NoticeEvent]:
    return [notice for kind in kinds for notice in notices if notice["kind"] == kind]


def _finding(check: Check, status: Status, event: NoticeEvent) -> Finding:
    what = plural(event["count"], (_LOCKUPS | _CRASHES)[event["kind"]])
    when = " before this boot" if event["before_boot"] else ""
    action = "If it happens again, update the driver, and send NVIDIA the kernel log." if when else None
    message = f"{what} in NVIDIA's driver{when}. The last: {event['message']}"
    return check.finding(status, message, measured=event["count"], action=action)
