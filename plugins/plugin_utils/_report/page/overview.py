"""The data of the page's fleet-wide sections: what to do, the map and table of nodes, the probes, and the versions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT, Finding, Status, affects_verdict, severity
from ....module_utils._core.subject import kind_noun, subject_label
from ....module_utils._core.units import plural
from ....module_utils._probes.declarations import METRICS
from ..._settings.hostlists import natural_order
from ..._state.traits import TRAITS, hosts_by_trait_value
from ..document import HostReport
from ..report import Report
from ..summary import GateRow
from ..tickets.ticket import ticket_files

_UNEXPLAINED = "Open the node to see what was not tested, then retest."
# The metrics in the table of nodes. Those that are compared across the fleet come first.
COLUMNS = sorted(
    (metric for metric in METRICS.values() if metric.column), key=lambda metric: not metric.comparable_when
)
TraitValues = list[tuple[str, list[str]]]  # each value with the hosts that have it, the commonest value first


class ToDoStep(NamedTuple):
    checks: Sequence[str]
    where: str  # The parts at fault. Empty in a row of several nodes, as their parts differ.
    action: str


class ToDo(NamedTuple):
    """A row of the section "What to do". Unfit nodes that need the same steps share a row."""

    status: Status
    decision: str | None  # the gate's decision
    tickets: dict[str, str]  # the path of each node's ticket, by host name
    steps: list[ToDoStep]


def _faults_by_action(host: HostReport) -> dict[str, list[Finding]]:
    faults = defaultdict(list)
    for finding in host["findings"]:
        if affects_verdict(finding) and finding["status"] in UNFIT:
            faults[finding["action"]].append(finding)
    return faults


def _parts_at_fault(faults: list[Finding], host: HostReport) -> str:
    names = {gpu["pci_address"]: f"GPU {gpu['index']}" for gpu in host["gpus"] if gpu["index"] is not None}
    by_kind: dict[str, set[str]] = defaultdict(set)
    for subject in (finding["subject"] for finding in faults):
        if label := subject_label(subject):
            by_kind[subject["kind"]].add(names.get(label, label))
    return ", ".join(min(own) if len(own) == 1 else plural(len(own), kind_noun(kind)) for kind, own in by_kind.items())


def _steps(host: HostReport, is_alone: bool) -> list[ToDoStep]:
    steps = []
    for action, faults in _faults_by_action(host).items():
        checks = list(dict.fromkeys(fault["check"] for fault in faults))
        steps.append(ToDoStep(checks, _parts_at_fault(faults, host) if is_alone else "", action))
    return steps or [ToDoStep([], "", _UNEXPLAINED)]


def _rack_steps_by_host(report: Report) -> dict[str, list[ToDoStep]]:
    """Return, by host, the to-do steps about its rack. A host has one if it is unfit for a cause common in its rack."""
    steps = defaultdict(list)
    for cause in report.causes:
        if cause.rack:
            step = ToDoStep((), f"Rack {cause.rack['rack']}", cause.rack["action"])
            for name in {name for name, finding in cause.findings if finding["status"] in UNFIT}:
                steps[name].append(step)
    return steps


def to_dos(report: Report, gate: list[GateRow]) -> list[ToDo]:
    """Return the rows with the worst status first, and then those with the most nodes."""
    decisions, for_racks = {row.host: row.decision for row in gate}, _rack_steps_by_host(report)
    alike: dict[Hashable, dict[str, str]] = defaultdict(dict)
    paths = {name: path for path, name in ticket_files(report).items()}
    for name in (name for name, host in report.hosts.items() if host["status"] in UNFIT):
        host, path = report.hosts[name], paths.get(name, "")
        needs = frozenset((each["check"], action) for action, own in _faults_by_action(host).items() for each in own)
        alike[host["status"], decisions.get(name), needs, tuple(for_racks[name])][name] = path
    rows = []
    for tickets in alike.values():
        host = report.hosts[name := next(iter(tickets))]
        steps = for_racks[name] + _steps(host, is_alone=len(tickets) == 1)
        rows.append(ToDo(host["status"], decisions.get(name), tickets, steps))
    return sorted(rows, key=lambda row: (severity(row.status), -len(row.tickets)))


class NodeRow(NamedTuple):
    """A node's row in the table and its cell on the map."""

    place: int  # the node's index in name order, by which the script finds its cell and its details
    name: str
    rack: str | None
    status: Status
    severity: int
    gpu_statuses: list[Status]
    model: str
    driver: str
    figures: list[float | None]  # for each of COLUMNS, the worst value among the node's subjects
    causes: list[int]
    checks: list[str]


def _node_row(place: int, name: str, report: Report, causes: list[int]) -> NodeRow:
    host = report.hosts[name]
    shown = (found for found in host["findings"] if found["status"] != "skip")
    figures = [subjects.figures for subjects in report.subjects[name].values()]
    return NodeRow(
        place,
        name,
        host["rack"],
        host["status"],
        severity(host["status"]),
        gpu_statuses=[gpu["status"] for gpu in host["gpus"]],
        model=" + ".join(dict.fromkeys(gpu["name"] for gpu in host["gpus"] if gpu["name"])),
        driver=(host["info"]["driver_version"] if host["info"] else None) or "",
        figures=[metric.worst_known([v for own in figures for v in own.get(metric, ())]) for metric in COLUMNS],
        causes=causes,
        checks=list(dict.fromkeys(found["check"] + (" (waived)" if "waived" in found else "") for found in shown)),
    )


def node_rows(report: Report) -> list[NodeRow]:
    causes: dict[str, list[int]] = defaultdict(list)
    for number, cause in enumerate(report.causes):
        for name in cause.hosts:
            causes[name].append(number)
    return [_node_row(place, name, report, causes[name]) for place, name in enumerate(report.hosts)]


def by_rack(nodes: list[NodeRow]) -> dict[str | None, list[NodeRow]]:
    """The nodes without a rack come last."""
    racks: dict[str | None, list[NodeRow]] = defaultdict(list)
    for node in nodes:
        racks[node.rack or None].append(node)
    return {rack: racks[rack] for rack in sorted(racks, key=lambda rack: (rack is None, natural_order(rack or "")))}


class ProbeCoverage(NamedTuple):
    probe: str
    complete: int  # nodes on which the probe tested every subject
    skipped: int  # nodes on which the probe did not run, had nothing to test, or was allowed to skip a part
    incomplete: int


def _outcomes(host: HostReport) -> dict[str, str]:
    """Map each probe to "complete", "skipped" or "incomplete"."""
    outcomes = dict.fromkeys((record["probe"] for record in host["probes"].values()), "skipped")
    for probe in (record["probe"] for record in host["probes"].values() if record.get("status") != "skip"):
        if probe in host["tested"]:
            outcomes[probe] = "complete"
        elif host["status"] in UNFIT:
            outcomes[probe] = "incomplete"
    return outcomes


def probe_coverage(report: Report) -> list[ProbeCoverage]:
    tally = Counter(each for host in report.hosts.values() for each in _outcomes(host).items())
    probes = dict.fromkeys(probe for probe, _outcome in tally)
    return [
        ProbeCoverage(probe, tally[probe, "complete"], tally[probe, "skipped"], tally[probe, "incomplete"])
        for probe in probes
    ]


def versions_by_model(report: Report) -> dict[str, dict[str, TraitValues]]:
    """Return the versions and settings that the nodes have, by GPU model and then by label."""
    nodes = {name: traits for name in report.hosts if (traits := report.fleet.traits.get(name))}
    found: dict[str, dict[str, TraitValues]] = defaultdict(dict)
    order = list(TRAITS)
    by_trait = hosts_by_trait_value(nodes)
    for model, key in sorted(by_trait, key=lambda pair: (pair[0], order.index(pair[1]))):
        found[model][TRAITS[key].label] = by_trait[model, key]
    return found
