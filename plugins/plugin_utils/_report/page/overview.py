"""The data of the page's fleet-wide sections: the map and table of nodes, NVLink domains, probes and versions."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT, Status, severity
from ....module_utils._core.tray import tray_of
from ....module_utils._probes.declarations import METRICS
from ..._settings.hostlists import natural_order
from ..._state.traits import TRAITS, hosts_by_trait_value
from ..document import HostReport
from ..report import Report
from ..summary import missed_load_note

# The metrics in the table of nodes. Those that are compared across the fleet come first.
COLUMNS = sorted(
    (metric for metric in METRICS.values() if metric.column), key=lambda metric: not metric.comparable_when
)
TraitValues = list[tuple[str, list[str]]]  # each value with the hosts that have it, the commonest value first


class NodeRow(NamedTuple):
    """A node's row in the table and its cell on the map."""

    place: int  # the node's index in name order, by which the script finds its cell and its details
    name: str
    rack: str | None
    status: Status
    severity: int
    missed_load: str | None  # set if the node is fit, but was not put under load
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
        missed_load=None if host["status"] in UNFIT else missed_load_note(host),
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


class DomainRow(NamedTuple):
    domain: str | None  # None for the trays that are in no domain
    racks: list[str]
    hosts: list[str]
    unfit: list[str]
    gpu_count: int


def domain_rows(report: Report) -> list[DomainRow]:
    """Return a row for each NVLink domain that this run's trays are in. Those with unfit trays come first."""
    members: dict[str | None, dict[str, HostReport]] = defaultdict(dict)
    for name, host in report.hosts.items():
        if host["info"] and (tray := tray_of(host["info"]["gpus"])):
            members[tray["domain"]][name] = host
    rows = [
        DomainRow(
            domain,
            racks=list(dict.fromkeys(host["rack"] for host in hosts.values() if host["rack"])),
            hosts=list(hosts),
            unfit=[name for name, host in hosts.items() if host["status"] in UNFIT],
            gpu_count=sum(len(host["gpus"]) for host in hosts.values()),
        )
        for domain, hosts in members.items()
    ]
    return sorted(rows, key=lambda row: not row.unfit)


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
