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
from .comparison import limits_of, past_a_bound
from .formats import anchor


class _Cell(NamedTuple):
    id: str
    status: Status
    value: float | None
    past: str | None  # the bound that the value is past


class _Row(NamedTuple):
    name: str
    anchor: str
    status: Status
    cells: list[_Cell | None]


def _cells(metric: Metric[Any, Any], subjects: Subjects) -> Iterator[tuple[Any, _Cell]]:
    """Each with its column."""
    for sheet, rows in subjects.sheets:
        if metric in sheet.scope.metrics:
            values = sheet.columns.get(metric) or [None] * len(rows)
            marks = past_a_bound(metric, values, limits_of(metric, sheet))
            for place, (row, entry) in enumerate(zip(rows, sheet.view.peers)):
                own = _Cell(one_line(subjects.ids[row] or ""), subjects.statuses[row], values[place], marks.get(place))
                yield entry.get(metric.mapped_by), own


def _status(probes: set[str], host: HostReport) -> Status:
    """That of the probe behind the map. A fault of the whole node, or of a path, shows in no cell."""
    records = (record for record in known_records(host).values() if record["probe"] in probes)
    return worst((record["status"] or "error" for record in records), default="skip")


def _urgency(row: _Row) -> tuple[int, int]:
    """One slow group warns on every node, so among equals those with a marked cell come first."""
    marks: set[Any] = {mark for cell in row.cells if cell for mark in (cell.status, cell.past) if mark}
    return severity(row.status), severity(worst(marks))


def fleet_maps(report: Report) -> list[Json]:
    """The nodes that need a look come first."""
    maps = []
    for kind, metric in ((kind, metric) for (kind, _key), metric in METRICS.items() if metric.mapped_by):
        probes = {name for name, probe in PROBES.items() if any(metric in scope.metrics for scope in probe.scopes)}
        cells = {name: dict(_cells(metric, own[kind]) if kind in own else ()) for name, own in report.subjects.items()}
        if columns := sorted({column for own in cells.values() for column in own}):
            rows = [
                _Row(one_line(name), anchor(name), _status(probes, report.hosts[name]), list(map(own.get, columns)))
                for name, own in cells.items()
            ]
            rows.sort(key=_urgency)
            maps.append(
                {"label": metric.label, "unit": metric.unit, "by": metric.mapped_by, "columns": columns, "rows": rows}
            )
    return maps
