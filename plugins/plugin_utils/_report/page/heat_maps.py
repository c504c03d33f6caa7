"""The heat maps of the whole fleet: a row for each node, and a column for each rail. scripts/maps.js draws them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....module_utils._core.finding import Status, severity, worst
from ....module_utils._core.metric import Metric
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._probes.declarations import METRICS
from ..document import HostReport, known_records
from ..report import Report
from ..subjects import Subjects
from ..text import one_line
from .comparison import limits_of, marks_past_limits
from .formats import anchor


class _Cell(NamedTuple):
    id: str
    status: Status
    value: float | None
    mark: str | None  # "warn" or "fail" if the value is past that limit


class _Row(NamedTuple):
    name: str
    anchor: str
    status: Status
    cells: list[_Cell | None]


def _cells(metric: Metric[Any, Any], subjects: Subjects) -> Iterator[tuple[Any, _Cell]]:
    """Yield each cell of one node's row, together with its column's heading, such as the rail's number."""
    for table, rows in subjects.tables:
        if metric in table.scope.metrics:
            values = table.columns.get(metric) or [None] * len(rows)
            marks = marks_past_limits(metric, values, limits_of(metric, table))
            for index, (row, entry) in enumerate(zip(rows, table.view.peers)):
                cell = _Cell(one_line(subjects.ids[row] or ""), subjects.statuses[row], values[index], marks.get(index))
                yield entry.get(metric.mapped_by), cell


def _probe_status(probes: set[str], host: HostReport) -> Status:
    """Return the row's status. It is the whole probe's, as a fault of the node or of a network path has no cell."""
    records = (record for record in known_records(host).values() if record["probe"] in probes)
    return worst((record["status"] or "error" for record in records), default="skip")


def _urgency(row: _Row) -> tuple[int, int]:
    """Return a sort key: the row's status, then its worst cell.

    Status alone is not enough, because one slow all-reduce over many nodes gives a warning to each of them.
    """
    marks: set[Any] = {mark for cell in row.cells if cell for mark in (cell.status, cell.mark) if mark}
    return severity(row.status), severity(worst(marks))


def _rows(
    report: Report, metric: Metric[Any, Any], cells: dict[str, dict[Any, _Cell]], columns: list[Any]
) -> list[_Row]:
    """The nodes that need attention come first."""
    probes = {name for name, probe in PROBES.items() if any(metric in scope.metrics for scope in probe.judging.scopes)}
    rows = [
        _Row(one_line(name), anchor(name), _probe_status(probes, report.hosts[name]), list(map(own.get, columns)))
        for name, own in cells.items()
    ]
    return sorted(rows, key=_urgency)


def fleet_maps(report: Report) -> list[Json]:
    maps = []
    for (kind, _key), metric in METRICS.items():
        if not metric.mapped_by:
            continue
        cells = {name: dict(_cells(metric, own[kind])) if kind in own else {} for name, own in report.subjects.items()}
        if columns := sorted({column for own in cells.values() for column in own}):
            rows = _rows(report, metric, cells, columns)
            maps.append(
                {"label": metric.label, "unit": metric.unit, "by": metric.mapped_by, "columns": columns, "rows": rows}
            )
    return maps
