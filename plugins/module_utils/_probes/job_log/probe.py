"""The job_log probe: lists what the kernel logged on a node since a job began, each event with its time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypedDict, cast

from ..._core.input import parse_number
from ..._core.log_events import (
    AMD_CARD_FAULTS,
    AMD_HIVE_FAULTS,
    CARD_STOPPED,
    NIC_KINDS,
    KernelLog,
    LoggedLines,
    XidEvent,
)
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import JudgedNode
from ..._core.subject import NODE, Subject, gpu_subject
from ..._core.threshold import Limits
from ..._core.units import unix_time
from ..._core.untyped import Json
from ..._hardware.kernel_log.period import PeriodLine, read_period
from ..._hardware.kernel_log.xid_lines import CLEAN_UP, CONTAINED
from ..._hardware.rdma.ports import RdmaPort, bond_members, ports_with_a_cable
from ..._rules.ports import is_ignored
from ..._rules.xid_catalogue import APPLICATION, NO_FAULT, UNFIT, XidMeaning, meaning_of, switch_meaning

# fatal        No job survives it.
# link_drop    A job may survive a short one.
# minor        The hardware reported it, and went on working.
# application  A program's own fault.
# crash        A segmentation fault, which may be of any program on the node.
# clean_up     The driver's clean-up after a program was killed.
EventKind = Literal["fatal", "reboot", "link_drop", "minor", "application", "crash", "clean_up"]
_KINDS_OF_XIDS: dict[int | None, EventKind] = {
    CONTAINED: "fatal",  # The GPU goes on working after a contained memory error, but the program is killed.
    CLEAN_UP: "clean_up",
}
_MOST_EVENTS = 500
_FATAL_NOTICES = {"reset_required", "unreachable", "locked_up", "pcie_fatal", "pcie_unrecovered", "hard_lockup", "oops"}
_FATAL_NOTICES.update(CARD_STOPPED)


class JobLogParameters(TypedDict):
    lookback_s: float


class LogEvent(TypedDict):
    kind: EventKind
    subject: Subject
    text: str
    times: list[float]  # of such lines, as Unix times by the node's clock. Empty if the log does not date them.


class JobLogNode(JudgedNode):
    events: list[LogEvent] | None  # those of the kernel log since the job began, up to 500
    log_gap: str | None  # why events may be missing, as a clause


def _event(kind: EventKind, subject: Subject, text: str, lines: LoggedLines | XidEvent) -> LogEvent:
    times = {unix_time(seen) for seen in (lines["first_seen"], lines["last_seen"]) if seen}
    times.update(cast(LoggedLines, lines).get("times", []))
    return {"kind": kind, "subject": subject, "text": text, "times": sorted(times)}


def _gpu_or_node(address: str | None) -> Subject:
    return gpu_subject(address) if address else NODE


def _xid_kind(meaning: XidMeaning) -> EventKind:
    if meaning.kind == APPLICATION:
        return "application"
    return "fatal" if meaning.kind == UNFIT else "minor"


def _error_events(log: KernelLog, model: str | None) -> Iterator[LogEvent]:
    xids = log["events"] or []
    for index, xid in enumerate(xids):
        if (meaning := meaning_of(xids, index, model)).kind != NO_FAULT:
            text = f"Xid {xid['code'] or '?'}: {meaning.words}"
            kind = _KINDS_OF_XIDS.get(xid["code"]) or _xid_kind(meaning)
            yield _event(kind, _gpu_or_node(xid["pci_address"]), text, xid)
    for xid in (*(log["switch_events"] or ()), *(log["other_switch_events"] or ())):
        if (meaning := switch_meaning(xid)).kind != NO_FAULT:
            yield _event(_xid_kind(meaning), NODE, f"SXid {xid['code']}: {meaning.words} an NVSwitch", xid)
    notices = log["notices"] or []
    # Any card of an AMD hive may log the hive's fault. That is the cause only if no card logged a fault of its own.
    a_card_failed = any(notice["kind"] in AMD_CARD_FAULTS for notice in notices)
    fatal = {*_FATAL_NOTICES, *AMD_CARD_FAULTS, *(() if a_card_failed else AMD_HIVE_FAULTS)}
    for notice in notices:
        subject = NODE if notice["kind"] in (*NIC_KINDS, *AMD_HIVE_FAULTS) else _gpu_or_node(notice["pci_address"])
        yield _event("fatal" if notice["kind"] in fatal else "minor", subject, notice["message"], notice)
    for error in log["host_events"] or ():
        is_fatal = error["uncorrected"] and error["kind"] in ("machine_check", "memory")
        yield _event("fatal" if is_fatal else "minor", NODE, error["message"], error)


def _port_named(name: str, ports: list[RdmaPort]) -> RdmaPort | None:
    """Return the RDMA port that the log names, by the port's own id or by its network interface."""
    for port in ports:
        interfaces = [*bond_members(port), *filter(None, [port.netdev])]
        if name in (port.id, *(interface.name for interface in interfaces)):
            return port
    return None


def _line_events(lines: list[PeriodLine], host_root: str, limits: Limits) -> Iterator[LogEvent]:
    ports = [port for port in ports_with_a_cable(host_root).values() if port]
    for line in lines:
        kind: EventKind = "application"
        subject = NODE
        if line.kind == "boot":
            kind, text = "reboot", "the node booted"
        elif line.kind == "link_down":
            port = _port_named(line.about, ports)
            if port and is_ignored(port.id, limits):
                continue
            if port:
                kind, subject, text = "link_drop", {"kind": "port", "id": port.id}, "the link went down"
            else:  # On a node that has RDMA ports, a job's collectives use no other link.
                kind, text = "minor" if ports else "link_drop", f"the link {line.about} went down"
        elif line.kind == "out_of_memory":
            text = f"the kernel killed {line.about} for lack of memory"
        else:
            kind, text = "crash", f"{line.about} had a segmentation fault"
        yield {"kind": kind, "subject": subject, "text": text, "times": [line.at]}


def measure(context: ProbeContext[JobLogParameters]) -> Measurements:
    root, lookback_s = context.settings.host_root, context.parameters["lookback_s"]
    log, lines = read_period(context.settings.kernel_log, root, lookback_s)
    model = context.survey.info()["model"]
    events = [*_error_events(log, model), *_line_events(lines, root, context.limits(model))]
    events.sort(key=lambda event: event["kind"] not in ("fatal", "reboot", "link_drop"))  # Cut the lesser ones first.
    return Measurements({}, {"events": events[:_MOST_EVENTS], "log_gap": log["unreadable"] or log["gap"]})


def parse(options: Json) -> JobLogParameters:
    return {"lookback_s": parse_number((options["job"] or {}).get("lookback_s", 0), "lookback_s")}


JOB_LOG: Probe[JobLogParameters] = Probe(
    name="job_log",
    loads=False,
    for_a_job="ended",
    options=Options(
        arguments={"job": {"type": "dict"}},
        parse=parse,
        levels={},
        describe=lambda _parameters: "The kernel log since a job began",
    ),
    execution=Execution(measure=measure, work_s=lambda _parameters: 0.2),
    judging=Judging(scopes=(Scope("node", JobLogNode, lambda _node, _view, _limits: ()),)),
    retest=Retest(covers=lambda _newer, _older: True),
)
