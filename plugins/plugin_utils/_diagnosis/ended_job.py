"""The diagnosis of a job that has ended: its nodes' events in order, and which of them was the first fault."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, cast

from ...module_utils._core.finding import Finding, check_and_subject, check_named, shows_breakage
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject
from ...module_utils._core.units import format_duration, plural, unix_time, utc_at
from ...module_utils._probes.job_log.probe import EventKind, JobLogNode, LogEvent
from ...module_utils._runner.journal import is_standalone
from .._runs.run import Host, Verdict
from .._settings.hostlists import fold_hosts
from .._settings.job import Period, UserJob
from .diagnosis import (
    Cause,
    Diagnosis,
    EventRole,
    Suspect,
    by_reason,
    capitalised,
    failures_and_warnings,
    finding_in_words,
    first_few,
    place_of,
    unseen_nodes,
)

# A job that has lost a link hangs until its collectives time out, which PyTorch allows up to 30 minutes.
_HANG_S = 35 * 60
_LOGGED_AFTER_END_S = 60
# An epilog's finding, or the boot of a node that failed, comes this much later.
_FOUND_AFTER_END_S = 15 * 60
_ONE_INCIDENT_S = 60  # A link's drop this shortly before a fatal error is taken for its cause.
_TEARDOWN_S = 120  # A launcher ends a job this soon after one of its ranks has died.
_CLOCK_TOLERANCE_S = 2
_MOST_EVENTS = 200
_SUCCEEDED = ("COMPLETED", "Succeeded")
_NOT_ENDED_BY_A_LINK = (*_SUCCEEDED, "OUT_OF_MEMORY")
_LOST_A_NODE = ("NODE_FAIL", "REQUEUED", "Failed", "Unknown")  # the states that a node's crash can lead to
_FROM_THE_KERNEL_LOG = ("xid.", "kernel_log.")


class _Event(NamedTuple):
    at: float
    last_at: float
    host: Host
    subject: Subject
    kind: EventKind
    text: str
    # A crash is seen only at the next boot, and a failure only at the next check. The fault itself came earlier.
    is_seen_late: bool

    @property
    def where(self) -> str:
        return place_of(self.host, self.subject)


def _clock_error_s(host: Host, record: Record) -> float:
    """Return the least by which the node's clock is ahead. Its probe ran after the plan, and before its result came."""
    if not (host.plan["at"] and host.arrived):
        return 0
    by_the_node = unix_time(record["started_at"])
    error_s = by_the_node - min(max(by_the_node, unix_time(host.plan["at"])), unix_time(host.arrived))
    return error_s if abs(error_s) > _CLOCK_TOLERANCE_S else 0


def _logged_events(host: Host, logged: list[LogEvent], error_s: float, period: Period) -> Iterator[_Event]:
    for event in logged:
        may_be_a_crash = event["kind"] == "reboot" and period["state"] in _LOST_A_NODE
        latest = period["end"] + (_FOUND_AFTER_END_S if may_be_a_crash else _LOGGED_AFTER_END_S)
        if times := [at - error_s for at in event["times"] if period["start"] <= at - error_s <= latest]:
            yield _Event(times[0], times[-1], host, event["subject"], event["kind"], event["text"], may_be_a_crash)


def _dated_failures(host: Host, verdict: Verdict, clock_error_s: float) -> Iterator[tuple[Finding, float]]:
    """Yield the node's failures, with when each was first found: by a hook, by an earlier run, or only by this one."""
    for fault in host.past_faults:
        if at := fault["first"]["at"]:
            yield fault["finding"], unix_time(at) - (clock_error_s if is_standalone(fault["first"]["run"]) else 0)
    still_open = {check_and_subject(fault["finding"]) for fault in host.past_faults if not fault["ending"]}
    for finding in verdict["findings"]:
        is_new = finding.get("probe") and check_and_subject(finding) not in still_open
        if is_new and host.arrived and not finding["check"].startswith(_FROM_THE_KERNEL_LOG):
            yield finding, unix_time(host.arrived)


def _found_events(
    host: Host, failures: Iterable[tuple[Finding, float]], period: Period, logged: list[LogEvent]
) -> Iterator[_Event]:
    """Yield the failures that were first found on the node while the job ran, or just after."""
    seen = set()
    for finding, found_at in failures:
        if not shows_breakage(finding) or "waived" in finding:
            continue
        is_in_the_log = finding["check"].startswith(_FROM_THE_KERNEL_LOG) and any(
            event["subject"] == finding["subject"] and event["kind"] == "fatal" for event in logged
        )
        key = check_and_subject(finding)
        if period["start"] <= found_at <= period["end"] + _FOUND_AFTER_END_S and not is_in_the_log and key not in seen:
            seen.add(key)
            text = f"a check found {finding_in_words(finding)}"
            yield _Event(found_at, found_at, host, finding["subject"], _kind_of(finding), text, is_seen_late=True)


def _kind_of(finding: Finding) -> EventKind:
    check = check_named(finding["check"])
    if "service" not in finding["repair"] and not (check and check.stops_jobs):  # It is no fault of the hardware.
        return "minor"
    if finding["subject"]["kind"] == "port":
        return "link_drop"
    is_a_broken_gpu = finding["subject"]["kind"] == "gpu" and not (check and check.of_heat)
    return "fatal" if is_a_broken_gpu or (check and check.stops_jobs) else "minor"


def _first_fault(events: list[_Event], period: Period) -> _Event | None:
    """Return the first fatal event. A job may survive a link's drop, so that counts only if it fits the job's end."""
    fatal = next((event for event in events if event.kind in ("fatal", "reboot")), None)
    if period["state"] in _NOT_ENDED_BY_A_LINK:
        return fatal
    since, until = (fatal.at - _ONE_INCIDENT_S, fatal.at) if fatal else (period["end"] - _HANG_S, math.inf)
    return next((event for event in events if event.kind == "link_drop" and since <= event.at < until), fatal)


def _role(event: _Event, first: _Event | None) -> EventRole:
    if event is first:
        return "first"
    if first and event.at >= first.at:
        return "followed"
    is_of_a_program = event.kind in ("application", "crash", "clean_up")
    if is_of_a_program and first and first.is_seen_late and event.at >= first.at - _FOUND_AFTER_END_S:
        return "followed"
    return "application" if event.kind == "application" else "other"


def _when(event: _Event, period: Period) -> str:
    before_s = round(period["end"] - event.at)
    return f"{utc_at(event.at)}, {format_duration(abs(before_s))} {'before' if before_s >= 0 else 'after'} its end"


def _ended_the_job(event: _Event, period: Period) -> bool:
    """Whether a program's error is the job's own. The log does not say, so the job's end must fit the error."""
    if event.kind != "application":
        return False
    failed_right_after = period["state"] in ("FAILED", "Failed") and event.last_at >= period["end"] - _TEARDOWN_S
    return failed_right_after or period["state"] == "OUT_OF_MEMORY"


def _answer(job: UserJob, period: Period, events: list[_Event], first: _Event | None, unread: str) -> tuple[Cause, str]:
    start = f"{capitalised(job['title'])} ended as {period['state']}."
    own = [event for event in events if _role(event, first) == "application"]
    if first:
        was = "was seen" if first.is_seen_late else "was"
        text = f"{start} The first fault {was} on {first.where} at {_when(first, period)}: {first.text.rstrip('.')}."
        if followed := sum(_role(event, first) == "followed" for event in events):
            text += f" {plural(followed, 'other event')} followed it."
        if own:
            text += f" Before it, programs had {plural(len(own), 'error')} of their own."
        return "hardware", text
    # An error that the job survived for long is not what ended it.
    near_the_end = [event for event in events if event.last_at >= period["end"] - _HANG_S]
    errors = [event for event in near_the_end if event.kind in ("application", "crash")]
    lesser = ""
    if count := sum(event.kind in ("minor", "link_drop") for event in near_the_end):
        lesser = f" Near its end came {plural(count, 'event')} of a kind that a job can survive."
    if unread:  # A fault on one node makes the application fail on all the others.
        text = f"No fatal fault shows on the nodes that were read, but it may be on {unread}, not read in full."
        return "unknown", f"{start} {text}{lesser}"
    if error := next((event for event in errors if _ended_the_job(event, period)), None):
        text = f"The application's own error came on {error.where} at {_when(error, period)}: {error.text}."
        return "application", f"{start} {text} No fatal fault of the hardware shows on its nodes.{lesser}"
    if errors and period["state"] not in _SUCCEEDED:
        text = f"A program had an error on {errors[-1].where} at {_when(errors[-1], period)}: {errors[-1].text}."
        whose = "The log does not say whether that program was the job's."
        return "unknown", f"{start} No fatal fault of the hardware shows on its nodes. {text} {whose}{lesser}"
    return "nothing", f"{start} Nothing stands out on its nodes.{lesser}"


def _present_findings(hosts: list[Host], verdicts: Mapping[str, Verdict]) -> Iterator[str]:
    findings = [(host, finding) for host in hosts for finding in failures_and_warnings(verdicts[host.name])]
    for host, finding in sorted(findings, key=lambda pair: pair[1]["status"] != "fail"):
        yield f"{place_of(host, finding['subject'])} now has {finding_in_words(finding)}."


def _suspects(first: _Event | None, silent: list[Host]) -> list[Suspect]:
    if not first:
        return [{"host": host.name, "gpu": None, "port": None, "rank": None, "pid": None} for host in silent]
    kind, part = first.subject["kind"], first.subject["id"]
    gpu, port = (part if kind == "gpu" else None), (part if kind == "port" else None)
    return [{"host": first.host.name, "gpu": gpu, "port": port, "rank": None, "pid": None}]


def diagnose_ended_job(
    job: UserJob, period: Period, hosts: list[Host], records: Mapping[str, Record], verdicts: Mapping[str, Verdict]
) -> Diagnosis:
    events: list[_Event] = []
    gaps, clock_errors = {}, {}
    for host in hosts:
        error_s, logged = 0.0, []
        if record := records.get(host.name):
            entry = cast(JobLogNode, record["node"])
            logged = entry["events"] or []
            if entry["log_gap"]:
                gaps[host.name] = entry["log_gap"]
            elif any(not event["times"] for event in logged):
                gaps[host.name] = "some of its errors have no time"
            if error_s := _clock_error_s(host, record):
                clock_errors[host.name] = f"{format_duration(abs(error_s))} {'ahead' if error_s > 0 else 'behind'}"
        events += _logged_events(host, logged, error_s, period)
        failures = _dated_failures(host, verdicts[host.name], error_s)
        events += _found_events(host, failures, period, logged)
    # Logs have whole seconds. Within one, a fatal error is more likely the cause of the others than their effect.
    events.sort(key=lambda event: (int(event.at), event.kind != "fatal", event.at))
    first, silent = _first_fault(events, period), [host for host in hosts if host.name not in records]
    unread = ",".join(filter(None, [fold_hosts([*gaps, *(host.name for host in silent)]), job["left_out"]]))
    cause, answer = _answer(job, period, events, first, unread)
    shown_from = max(events.index(first) - _MOST_EVENTS // 2, 0) if first else max(len(events) - _MOST_EVENTS, 0)
    not_seen = [
        *unseen_nodes(job, silent),
        *by_reason(gaps, "Events may be missing from the kernel log of {hosts}: {reason}."),
        *by_reason(clock_errors, "The clock of {hosts} is at least {reason}. Its times are corrected by that much."),
    ]
    if len(events) > _MOST_EVENTS:
        not_seen.append(f"Only {_MOST_EVENTS} of the {len(events):,} events are listed.")
    ran = f"It ran from {utc_at(period['start'])} to {utc_at(period['end'])}. Read: {plural(len(records), 'node')}."
    return {
        "job": job["title"],
        "at": utc_at(job["watch_at"]),
        "is_running": False,
        "cause": cause,
        "answer": answer,
        "evidence": [ran, *first_few(_present_findings(hosts, verdicts))],
        "not_seen": not_seen,
        "suspects": _suspects(first, silent),
        "ranks": [],
        "events": [
            {"at": utc_at(e.at), "host": e.host.name, "where": e.where, "text": e.text, "role": _role(e, first)}
            for e in events[shown_from : shown_from + _MOST_EVENTS]
        ],
    }
