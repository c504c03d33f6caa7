"""The section "What to do": for each unfit node, what is wrong with each of its parts, and that part's next step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT, Finding, Status, original_check, severity
from ..._runs.repair_wording import RepairState
from ..advice import faults_by_part
from ..repairs import RepairRow
from ..report import Report
from ..summary import GateRow
from ..text import first_sentences
from ..tickets.ticket import ticket_files
from .formats import PartLink, part_link

_LONGEST_MESSAGE = 160


class Symptom(NamedTuple):
    """What is wrong, in the words of a finding. Parts of one node that have the same message share a symptom."""

    message: str
    parts: tuple[PartLink, ...]  # empty if it is about the whole node


@dataclass
class Step:
    action: str
    checks: dict[str, None] = field(default_factory=dict)  # of all the findings of the step's parts, in order
    symptoms: dict[Symptom, list[str]] = field(default_factory=dict)  # each with the hosts that have it

    def add(self, other: Step) -> None:
        self.checks |= other.checks
        for symptom, hosts in other.symptoms.items():
            self.symptoms.setdefault(symptom, []).extend(hosts)


@dataclass
class ToDo:
    """A row of the section. Unfit nodes that need the same steps share a row."""

    status: Status
    decision: str | None  # the gate's decision
    repair: RepairState | None
    tickets: dict[str, str | None] = field(default_factory=dict)  # by host name: the path of its ticket, if it has one
    steps: dict[Hashable, Step] = field(default_factory=dict)


def _short_message(finding: Finding) -> str:
    return first_sentences(finding["message"], _LONGEST_MESSAGE)


def _step(name: str, groups: list[list[Finding]], report: Report) -> Step:
    """Return one node's step for the parts whose first findings have the same check and action."""
    parts_by_message: dict[str, list[PartLink]] = {}
    for first, *others in groups:
        if part := part_link(first["subject"], report.hosts[name]):
            parts_by_message.setdefault(_short_message(first), []).append(part)
        else:
            parts_by_message |= {_short_message(finding): [] for finding in (first, *others)}
    return Step(
        groups[0][0]["action"],
        dict.fromkeys(original_check(finding) for group in groups for finding in group),
        {Symptom(message, tuple(parts)): [name] for message, parts in parts_by_message.items()},
    )


def _own_steps(name: str, report: Report) -> dict[Hashable, Step]:
    alike: dict[Hashable, list[list[Finding]]] = defaultdict(list)
    for group in faults_by_part(report.hosts[name]["findings"]):
        alike[original_check(group[0]), group[0]["action"]].append(group)
    if not alike:
        symptom = Symptom("A probe gave no result for a part of the node.", ())
        return {None: Step("Open the node to see what was not tested, then retest.", symptoms={symptom: [name]})}
    return {key: _step(name, groups, report) for key, groups in alike.items()}


def _rack_steps_by_host(report: Report) -> dict[str, dict[Hashable, Step]]:
    """A host has a step about its rack if it is unfit for a cause that is common in that rack."""
    steps: dict[str, dict[Hashable, Step]] = defaultdict(dict)
    for cause in report.causes:
        if cause.rack:
            symptom = Symptom(cause.rack["message"], ())
            for name in {name for name, finding in cause.findings if finding["status"] in UNFIT}:
                steps[name][symptom] = Step(cause.rack["action"], symptoms={symptom: [name]})
    return steps


def to_dos(report: Report, gate: list[GateRow], repairs: list[RepairRow]) -> list[ToDo]:
    """Return the rows with the worst status first, and then those with the most nodes."""
    decisions, for_racks = {row.host: row.decision for row in gate}, _rack_steps_by_host(report)
    tickets = {name: path for path, name in ticket_files(report).items()}
    repair_states = {row.host: row.state for row in repairs if row.state != "back"}
    rows: dict[Hashable, ToDo] = {}
    for name, host in report.hosts.items():
        if host["status"] not in UNFIT:
            continue
        steps = for_racks[name] | _own_steps(name, report)
        state = host["status"], decisions.get(name), repair_states.get(name)
        row = rows.setdefault((state, frozenset(steps)), ToDo(*state))
        row.tickets[name] = tickets.get(name)
        for key, step in steps.items():
            row.steps.setdefault(key, Step(step.action)).add(step)
    return sorted(rows.values(), key=lambda row: (severity(row.status), -len(row.tickets)))
