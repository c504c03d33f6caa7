"""What to do with each unfit node. Nodes that need the same share a row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT, Finding, Status, affects_verdict, severity
from ....module_utils._core.subject import kind_noun, subject_label
from ....module_utils._core.units import plural
from ..document import HostReport
from ..gate import GateRow
from ..report import Report
from ..tickets.files import ticket_files

_UNEXPLAINED = "Open the node to see what was not tested, then retest."


class Step(NamedTuple):
    checks: Sequence[str]
    where: str  # the parts at fault; empty in a row of several nodes, as each has its own
    action: str


class ToDo(NamedTuple):
    status: Status
    decision: str | None  # the gate's
    tickets: dict[str, str]  # the path of each node's ticket, by its name
    steps: list[Step]


def _faults_by_action(host: HostReport) -> dict[str, list[Finding]]:
    faults = defaultdict(list)
    for finding in host["findings"]:
        if affects_verdict(finding) and finding["status"] in UNFIT:
            faults[finding["action"]].append(finding)
    return faults


def _where(faults: list[Finding], host: HostReport) -> str:
    names = {gpu["pci_address"]: f"GPU {gpu['index']}" for gpu in host["gpus"] if gpu["index"] is not None}
    by_kind: dict[str, set[str]] = defaultdict(set)
    for subject in (finding["subject"] for finding in faults):
        if label := subject_label(subject):
            by_kind[subject["kind"]].add(names.get(label, label))
    return ", ".join(min(own) if len(own) == 1 else plural(len(own), kind_noun(kind)) for kind, own in by_kind.items())


def _steps(host: HostReport, is_alone: bool) -> list[Step]:
    return [
        Step(list(dict.fromkeys(each["check"] for each in faults)), _where(faults, host) if is_alone else "", action)
        for action, faults in _faults_by_action(host).items()
    ] or [Step([], "", _UNEXPLAINED)]


def _steps_for_racks(report: Report) -> dict[str, list[Step]]:
    """By host, where a fault that makes it unfit gathers in its rack."""
    steps = defaultdict(list)
    for cause in report.causes:
        if cause.rack:
            step = Step((), f"Rack {cause.rack['rack']}", cause.rack["action"])
            for name in {name for name, finding in cause.findings if finding["status"] in UNFIT}:
                steps[name].append(step)
    return steps


def to_dos(report: Report, gate: list[GateRow]) -> list[ToDo]:
    """The worst first, then the most widespread."""
    decisions, for_racks = {row.host: row.decision for row in gate}, _steps_for_racks(report)
    alike: dict[Hashable, dict[str, str]] = defaultdict(dict)
    for path, name in ticket_files(report).items():
        host = report.hosts[name]
        needs = frozenset((each["check"], action) for action, own in _faults_by_action(host).items() for each in own)
        alike[host["status"], decisions.get(name), needs, tuple(for_racks[name])][name] = path
    rows = []
    for tickets in alike.values():
        host = report.hosts[name := next(iter(tickets))]
        steps = for_racks[name] + _steps(host, is_alone=len(tickets) == 1)
        rows.append(ToDo(host["status"], decisions.get(name), tickets, steps))
    return sorted(rows, key=lambda row: (severity(row.status), -len(row.tickets)))
