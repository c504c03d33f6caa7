"""Each node's cell on the map and its row in the table."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ....module_utils._core.finding import Status, severity
from ....module_utils._probes.declarations import METRICS
from ..report import Report
from ..text import natural_order

# The metrics that are compared come first.
COLUMNS = sorted(
    (metric for metric in METRICS.values() if metric.column), key=lambda metric: not metric.comparable_when
)


class NodeRow(NamedTuple):
    place: int  # in the order of names, which the map and the embedded details share
    name: str
    rack: str | None
    status: Status
    severity: int
    gpu_statuses: list[Status]
    model: str
    driver: str
    figures: list[float | None]  # for each of COLUMNS, the worst of the node's subjects
    causes: list[int]
    checks: list[str]


def _row(place: int, name: str, report: Report, causes: list[int]) -> NodeRow:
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
    return [_row(place, name, report, causes[name]) for place, name in enumerate(report.hosts)]


def by_rack(nodes: list[NodeRow]) -> dict[str | None, list[NodeRow]]:
    """The nodes without a rack come last."""
    racks: dict[str | None, list[NodeRow]] = defaultdict(list)
    for node in nodes:
        racks[node.rack or None].append(node)
    return {rack: racks[rack] for rack in sorted(racks, key=lambda rack: (rack is None, natural_order(rack or "")))}
