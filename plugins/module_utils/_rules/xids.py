"""Judges the Xids of GPUs and NVSwitches in the kernel log, and reports a log that cannot be read.

A GPU reset leaves no line in the log. The playbook `repair` notes its own resets, and the reader marks the Xids before
them. For anyone else's reset, `findings_after_resets` works out from the run's other results whether it happened.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from .._core.event_order import is_after
from .._core.finding import UNFIT as UNFIT_STATUSES
from .._core.finding import Check, Finding, Status, severity
from .._core.input import parse_boolean
from .._core.log_events import RING_WRAPPED, ExceptionSite, KernelLog, XidEvent, was_read
from .._core.problem import BUSY
from .._core.record import GpuEntry, Record, loaded_entries
from .._core.repair import NO_REPAIR, REBOOT, RESET, SERVICE
from .._core.subject import NODE, gpu_subject
from .._core.telemetry import MemoryErrors
from .._core.threshold import Limits, Threshold
from .._core.units import plural, unix_time
from .._hardware.kernel_log.xid_lines import OFF_THE_BUS, RECOVERY_ACTION
from .amd_errors import amd_findings
from .driver_errors import notice_findings
from .xid_catalogue import (
    APPLICATION,
    COUNTED_UNTIL_RESET,
    FLAGGED_UNTIL_RESET,
    NO_FAULT,
    RESET_OR_REBOOT,
    STOPS_UNTIL_RESET,
    UNFIT,
    WATCH,
    XidMeaning,
    meaning_of,
    switch_meaning,
)

_CLEARED_BY_A_LOAD = "A reset clears this finding only if the retest has a load probe; a driver reload always does."
_CLEARED_BY_A_RELOAD = "A reset by hand leaves no trace, so reload the driver or reboot to clear this finding."
_ONE_INCIDENT_S = 10 * 60
_MIN_PROGRAMS, _MIN_SHARE_OF_CRASHES = 3, 0.75

GpuModels = Mapping["str | None", "str | None"]  # each GPU's model, by PCI address

REQUIRE_KERNEL_LOG = Threshold(
    "require_kernel_log", parse_boolean, False, "An unreadable kernel log is an error, not a warning."
)

FATAL = Check(
    "xid.fatal",
    "fail: an Xid of this boot, within xid_lookback, marks the GPU as unfit or asks for a recovery action",
    "The driver reported a fault of the GPU itself, and jobs on it will crash or hang.",
    RESET_OR_REBOOT.action,
    repair=RESET,
    stops_jobs=True,
)
WARNING = Check(
    "xid.warning",
    "warn: any other Xid or SXid that needs attention. An application's own, such as 13, counts only under our load",
    "The GPU still works, but may be starting to fail.",
    WATCH.action,
    repair=NO_REPAIR,
)
SWITCH = Check(
    "xid.switch",
    "fail: an NVSwitch logged a fatal SXid in this boot, within xid_lookback",
    "Jobs that use several GPUs through that switch will crash or hang.",
    "Reboot the node, then retest. If it happens again, report the SXid and the Fabric Manager's log to the vendor.",
    repair=REBOOT,
)
BEFORE_BOOT = Check(
    "xid.before_boot",
    "warn: an Xid that marks the GPU as unfit, or a fatal SXid, was logged within xid_lookback, but before this boot",
    "A reboot clears the symptom, and not always the cause.",
    "If the node was repaired since, nothing. Otherwise run the soak level before handing it to users.",
    repair=NO_REPAIR,
)
RECOVERED = Check(
    "xid.recovered",
    "warn: a fatal Xid or SXid of this boot was followed by a driver reload, by a reset from the playbook repair, "
    "or by another reset and passed load probes",
    "A reset clears the symptom, and not always the cause.",
    "Run the soak level before handing the node to users. If it happens again, the part is a candidate for return.",
    repair=NO_REPAIR,
)
SAME_TPC = Check(
    "xid.same_tpc",
    f"warn: {_MIN_PROGRAMS} or more programs crashed (Xid 13) on one TPC, which has three quarters of such crashes",
    "A program's own fault strikes anywhere on the GPU, so this may be the hardware.",
    "Run the soak level and the vendor's field diagnostic. If it goes on, the GPU is a candidate for return.",
    repair=SERVICE,
)
UNREADABLE = Check(
    "kernel_log.unreadable",
    "warn: the kernel log, or a part of it, cannot be read; error with require_kernel_log",
    "Some faults show only as Xids in that log.",
    "Run with become, or set the sysctl kernel.dmesg_restrict to 0, or name a readable log file in kernel_log.",
    repair=NO_REPAIR,
    thresholds=(REQUIRE_KERNEL_LOG,),
)


def gpu_models(record: Record) -> GpuModels:
    return {gpu["pci_address"]: gpu["name"] or record["node"]["model"] for gpu in record["gpus"]}


def _had_other_users(record: Record) -> bool:
    """Whether another process used a GPU or a MIG instance, beside the load or so that the load left it alone."""
    problems = filter(None, (entry["problem"] for entry in loaded_entries(record["gpus"])))
    return any(gpu.get("shared") for gpu in record["gpus"]) or any(each["check"] == BUSY.name for each in problems)


def log_findings(log: KernelLog, record: Record, loads: bool) -> list[Finding]:
    """Return all findings about GPUs and NVSwitches in the log. `loads` says that it covers just a load probe's run."""
    only_our_load = loads and not _had_other_users(record)
    return [
        *xid_findings(log, only_our_load, gpu_models(record)),
        *notice_findings(log, loads),
        *amd_findings(log, only_our_load),
    ]


def xid_findings(log: KernelLog, under_load: bool = False, models: GpuModels | None = None) -> list[Finding]:
    """Return the findings for the log's Xids and SXids, worst first.

    `under_load` says that only a probe used the GPUs. Xids that are normally a user program's fault then count too.
    """
    meanings = _meanings(log, models or {})
    fatal = [event for event, meaning in meanings if _is_fatal(event, meaning)]
    gpus = {event["pci_address"] for event in fatal}
    relapsed = {gpu for gpu in gpus if has_relapsed([event for event in fatal if event["pci_address"] == gpu])}
    findings = [
        _gpu_finding(event, meaning, under_load, event["pci_address"] in relapsed) for event, meaning in meanings
    ]
    switch_events = (*(log["switch_events"] or ()), *(log["other_switch_events"] or ()))
    findings += [_switch_finding(event, under_load) for event in switch_events]
    findings += _same_tpc_findings(log["exception_sites"] or [])
    return sorted((finding for finding in findings if finding), key=lambda finding: severity(finding["status"]))


def fatal_xids(log: KernelLog, models: GpuModels) -> list[tuple[XidEvent, str]]:
    """Return this boot's fatal Xids, oldest first, each with the message of its finding."""
    return [
        (event, _message(event, meaning, under_load=False))
        for event, meaning in _meanings(log, models)
        if _is_fatal(event, meaning)
    ]


def _is_fatal(event: XidEvent, meaning: XidMeaning) -> bool:
    return meaning.kind == UNFIT and not event["before_boot"]


def has_relapsed(fatal: list[XidEvent]) -> bool:
    """Whether one GPU had fatal Xids in more than one incident. Passing a load test then does not clear that GPU."""
    if any(_was_reloaded_since(event) or event.get("before_reset") for event in fatal):
        return True
    times = [time for event in fatal for time in (event["first_seen"], event["last_seen"])]
    if not all(times):
        return any((event["count"] or 1) > 1 for event in fatal)
    moments = [unix_time(str(time)) for time in times]
    return bool(moments) and max(moments) - min(moments) > _ONE_INCIDENT_S


def _meanings(log: KernelLog, models: GpuModels) -> list[tuple[XidEvent, XidMeaning]]:
    """Return each of the GPUs' Xids with its meaning."""
    events = log["events"] or []
    events = _causes_not_logged(events) + events
    return [(event, meaning_of(events, index, models.get(event["pci_address"]))) for index, event in enumerate(events)]


def _was_reloaded_since(event: XidEvent) -> bool:
    """Whether the event is from this boot, and the driver was loaded again after it."""
    return event["before_reload"] and not event["before_boot"]


def _causes_not_logged(events: list[XidEvent]) -> list[XidEvent]:
    """Return an event for each Xid that is known only because an Xid 45 names it as its cause.

    A flood of Xid 45 lines can push the cause's own line out of the ring buffer.
    """

    def gpu_and_period(event: XidEvent) -> tuple[object, ...]:
        return event["pci_address"], event["before_boot"], _was_reloaded_since(event), event.get("before_reset")

    logged = {(event["code"], gpu_and_period(event)) for event in events}
    return [
        {**event, "code": event["caused_by"], "count": None}
        for event in events
        if event["caused_by"] and (event["caused_by"], gpu_and_period(event)) not in logged
    ]


def _how_often(event: XidEvent, under_load: bool) -> str:
    when = ""
    if event["before_boot"]:
        when = " before this boot"
    elif _was_reloaded_since(event):
        when = " before the driver was reloaded"
    elif event.get("before_reset"):
        when = " before the GPU was reset"
    elif under_load:
        when = " during the test"
    if event["count"] is None:
        return f"named as the cause of a later Xid{when}"
    return f"logged {'once' if event['count'] == 1 else plural(event['count'], 'time')}{when}"


def _switch_finding(event: XidEvent, under_load: bool) -> Finding | None:
    meaning = switch_meaning(event)
    if meaning.kind == NO_FAULT:
        return None
    switch = f"NVSwitch {event['pci_address']}" if event["pci_address"] else "an NVSwitch"
    message = f"SXid {event['code']}: {meaning.words} {switch} ({_how_often(event, under_load)})."
    if meaning.kind != UNFIT:
        return WARNING.warn(message, measured=event["count"], action=meaning.action, repair=meaning.repair)
    if event["before_boot"]:
        return BEFORE_BOOT.warn(message, measured=event["count"])
    if _was_reloaded_since(event):
        return RECOVERED.warn(message, measured=event["count"])
    return SWITCH.fail(message, measured=event["count"])


def _message(event: XidEvent, meaning: XidMeaning, under_load: bool) -> str:
    name = "An Xid" if event["code"] is None else f"Xid {event['code']}"
    return f"{name}: {meaning.words} ({_how_often(event, under_load)})."


def _gpu_finding(event: XidEvent, meaning: XidMeaning, under_load: bool, relapsed: bool) -> Finding | None:
    if meaning.kind == NO_FAULT or (meaning.kind == APPLICATION and not under_load):
        return None
    message, action = _message(event, meaning, under_load), meaning.action
    subject = gpu_subject(event["pci_address"]) if event["pci_address"] else NODE
    details = {"measured": event["count"], "subject": subject}
    ended_by_a_reset = meaning.advises_a_reset and event.get("before_reset")
    if meaning.kind != UNFIT:
        return WARNING.warn(message, action=action, repair=NO_REPAIR if ended_by_a_reset else meaning.repair, **details)
    if event["before_boot"]:
        return BEFORE_BOOT.warn(message, **details)
    if _was_reloaded_since(event) or ended_by_a_reset:
        return RECOVERED.warn(message, **details)
    if meaning.advises_a_reset and not under_load:
        reset_would_show = (
            event["code"] in (*STOPS_UNTIL_RESET, *FLAGGED_UNTIL_RESET, *COUNTED_UNTIL_RESET) and not relapsed
        )
        action = f"{action} {_CLEARED_BY_A_LOAD if reset_would_show else _CLEARED_BY_A_RELOAD}"
    return FATAL.fail(message, action=action, repair=meaning.repair, **details)


def _same_tpc_findings(sites: list[ExceptionSite]) -> Iterator[Finding]:
    for site in sites:
        if site["programs"] >= _MIN_PROGRAMS and site["crashes"] >= _MIN_SHARE_OF_CRASHES * site["all_crashes"]:
            share = f"{site['crashes']} of {site['all_crashes']} crashes"
            message = f"Xid 13: {share} were on GPC {site['gpc']}, TPC {site['tpc']}. It may be the hardware."
            yield SAME_TPC.warn(message, measured=site["crashes"], subject=gpu_subject(site["pci_address"]))


def unreadable_log(log: KernelLog, limits: Limits) -> Finding | None:
    """Return a finding if the log is unreadable or has a gap.

    The message leaves out the log's path, so that it is the same on all hosts and the report can group them.
    """
    status: Status = "error" if limits[REQUIRE_KERNEL_LOG] else "warn"
    if log["events"] is None:
        return UNREADABLE.finding(
            status, f"Xids were not checked: the kernel log cannot be read ({log['unreadable']})."
        )
    if log["gap"]:
        message = f"Xids may have been missed: a part of the kernel log was lost ({log['gap']})."
        action = "Retest, with a whole log file named in kernel_log."
        if log["gap"] == RING_WRAPPED:
            action = "Run with become so that the journal can be read, name a whole log file, or shorten xid_lookback."
        return UNREADABLE.finding(status, message, action=action)
    return None


def lost_gpus(log: KernelLog) -> set[str]:
    """Return the addresses of the GPUs that fell off the bus since the driver loaded."""
    return {
        event["pci_address"]
        for event in log["events"] or []
        if OFF_THE_BUS in (event["code"], event["caused_by"]) and event["pci_address"]
        if not (event["before_boot"] or _was_reloaded_since(event))
    }


def findings_after_resets(record: Record, loads: Sequence[Record]) -> list[Finding]:
    """Return a passive probe's findings, with each fatal Xid turned into a warning if its GPU was reset since.

    `loads` are the records of the same run's load probes. An Xid becomes a warning only if its GPU passed those probes.
    """
    log = record["node"]["kernel_log"]
    if not log or not any(finding["check"] == FATAL.name for finding in record["findings"]):
        return record["findings"]
    fatal = fatal_xids(log, gpu_models(record))
    cleared: set[tuple[str, str | None, str]] = set()
    standing: set[tuple[str, str | None, str]] = set()
    for gpu in record["gpus"]:
        gpu_xids = [(event, message) for event, message in fatal if event["pci_address"] == gpu["pci_address"]]
        relapsed = has_relapsed([event for event, _ in gpu_xids])
        if gpu["pci_address"] and gpu["tested"] and not relapsed and _passed_the_loads(gpu, record, loads):
            for index, (event, message) in enumerate(gpu_xids):
                was_reset = _was_reset(gpu, event, [later for later, _ in gpu_xids[index:]])
                (cleared if was_reset else standing).add((FATAL.name, gpu["pci_address"], message))
    return [
        _as_recovered(finding)
        if (finding["check"], finding["gpu"], finding["message"]) in cleared - standing
        else finding
        for finding in record["findings"]
    ]


def _began_later(load: Record, record: Record) -> bool:
    """Whether the probe of `load` began after the probe of `record`.

    Clocks can jump, so go by the sequence counters in the records' key `order`, and by the clock only if they cannot
    tell.
    """
    later = None
    if "order" in load and "order" in record:
        later = is_after(load["order"]["began"], record["order"]["began"])
    return load["started_at"] >= record["started_at"] if later is None else later


def _passed_the_loads(gpu: GpuEntry, record: Record, loads: Sequence[Record]) -> bool:
    """Whether the GPU passed a load probe that began after `record`'s probe, and no load probe found trouble.

    Trouble is a failure, an error or any finding from the kernel log, about this GPU or about no particular GPU.
    """
    address, passed = gpu["pci_address"], False
    for load in loads:
        for finding in load["findings"]:
            from_the_log = finding["check"].startswith(("xid.", "kernel_log."))
            if finding["gpu"] in (address, None) and (from_the_log or finding["status"] in UNFIT_STATUSES):
                return False
        log = load["node"]["kernel_log"]
        if log and was_read(log) and not log["gap"] and _began_later(load, record):
            entries = (entry for entry in load["gpus"] if entry["pci_address"] == address)
            passed = passed or any(entry["tested"] and entry["status"] in ("pass", "warn") for entry in entries)
    return passed


def _was_reset(gpu: GpuEntry, event: XidEvent, from_then_on: list[XidEvent]) -> bool:
    """Whether the GPU was provably reset after this Xid. Some Xids leave a symptom that only a reset removes."""
    recovery_action, ecc = gpu.get("recovery_action"), cast("MemoryErrors | None", gpu.get("ecc"))
    uncorrected = ecc["uncorrected"] if ecc else None
    if recovery_action not in (None, "none") or uncorrected:
        return False
    flagged = event["code"] in FLAGGED_UNTIL_RESET or any(later["code"] == RECOVERY_ACTION for later in from_then_on)
    return (
        event["code"] in STOPS_UNTIL_RESET
        or (flagged and recovery_action == "none")
        or (event["code"] in COUNTED_UNTIL_RESET and uncorrected == 0)
    )


def _as_recovered(finding: Finding) -> Finding:
    message = f"{finding['message']} The GPU has recovered since, and passed its load probes."
    return RECOVERED.warn(message, measured=finding["measured"], subject=finding["subject"])
