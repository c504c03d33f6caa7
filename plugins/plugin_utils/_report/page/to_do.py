"""The section "What to do": for each unfit node, what is wrong with each of its parts, and that part's next step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT, Finding, Status, makes_unfit, original_check, severity
from ....module_utils._core.subject import subject_label
from ..._runs.past import Fault
from ..._runs.repair_wording import RepairState
from ..advice import faults_by_part, with_consistent_actions
from ..repairs import RepairRow
from ..report import Report
from ..summary import GateRow
from ..text import first_sentences
from ..tickets.swapped_out import faults_behind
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
    retests: dict[str, None] = field(default_factory=dict)  # what clears the failures of earlier runs, in order

    def add(self, other: Step) -> None:
        self.checks |= other.checks
        self.retests |= other.retests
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


def _as_first_found(finding: Finding, faults: list[Fault], gpu_uuids: set[str | None]) -> Finding:
    """Give an uncleared failure the words and the action that it first had, unless its part has been replaced."""
    for fault in faults:
        first = fault["finding"]
        # A repair that has run out of steps changes the ladder, and its action is the newer one.
        has_same_ladder = list(first["repair"]) == list(finding.get("repair", ()))
        if has_same_ladder and (not fault["part"] or fault["part"] in gpu_uuids):
            message = f"Not cleared since {fault['first']['at'][:10]}: {first['message']}"
            found: Finding = {**finding, "check": first["check"], "message": message, "action": first["action"]}
            del found["earlier"]
            return found
    return finding


def _unfit_findings(name: str, report: Report) -> list[Finding]:
    host, past = report.hosts[name], report.run.hosts[name].past
    uuids = {gpu["uuid"] for gpu in host["gpus"]}
    unfit = filter(makes_unfit, host["findings"])
    return with_consistent_actions([_as_first_found(each, faults_behind(each, past), uuids) for each in unfit])


def _retests(name: str, part: list[Finding], report: Report) -> list[str]:
    """Return what clears each of the part's earlier failures, which may take several probes."""
    label = subject_label(part[0]["subject"])
    checks = {original_check(finding) for finding in part}
    return [
        finding["action"]
        for finding in filter(makes_unfit, report.hosts[name]["findings"])
        if "earlier" in finding and subject_label(finding["subject"]) == label and original_check(finding) in checks
    ]


def _separate_faults(part: list[Finding]) -> list[Finding]:
    """Return the part's first finding, and those of another family of checks that need another remedy."""
    faults = part[:1]
    for finding in part[1:]:
        family = original_check(finding).partition(".")[0]
        is_told = any(
            original_check(told).startswith(f"{family}.") or told["action"] == finding["action"] for told in faults
        )
        if finding.get("repair") and not is_told:
            faults.append(finding)
    return faults


def _step(name: str, groups: list[list[Finding]], report: Report) -> Step:
    """Return one node's step for the parts whose first findings have the same check and action."""
    parts_by_message: dict[str, list[PartLink]] = {}
    for first, *others in groups:
        if part := part_link(first["subject"], report.hosts[name]):
            for message in dict.fromkeys(map(_short_message, _separate_faults([first, *others]))):
                parts_by_message.setdefault(message, []).append(part)
        else:
            parts_by_message |= {_short_message(finding): [] for finding in (first, *others)}
    return Step(
        groups[0][0]["action"],
        dict.fromkeys(original_check(finding) for group in groups for finding in group),
        {Symptom(message, tuple(parts)): [name] for message, parts in parts_by_message.items()},
        dict.fromkeys(retest for group in groups for retest in _retests(name, group, report)),
    )


def _own_steps(name: str, report: Report) -> dict[Hashable, Step]:
    alike: dict[Hashable, list[list[Finding]]] = defaultdict(list)
    for group in faults_by_part(_unfit_findings(name, report)):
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
