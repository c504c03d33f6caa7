"""The heat maps of the whole fleet: a row for each node, and a column for each rail. scripts/maps.js draws them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....module_utils._core.metric import Metric
from ....module_utils._core.status import Status, severity, worst
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._probes.vocabulary import METRICS
from ..document import HostReport, known_records
from ..report import Report
from ..subjects import Examined
from ..text import one_line
from .formats import anchor


class _Cell(NamedTuple):
    id: str
    status: Status
    value: float | None
    past: Status | None  # the bound that the value is past


class _Row(NamedTuple):
    name: str
    anchor: str
    status: Status
    cells: list[_Cell | None]


def _cells(metric: Metric[Any, Any], subjects: list[Examined]) -> Iterator[tuple[Any, _Cell]]:
    """Each with its column."""
    for examined in subjects:
        for result in examined.results:
            if metric in result.scope.metrics:
                reading = next((each for each in result.readings if each.metric is metric), None)
                past = reading.status if reading and reading.crossed else None
                own = _Cell(
                    one_line(examined.subject["id"] or ""), examined.status, reading.value if reading else None, past
                )
                yield result.entry.get(metric.mapped_by or ""), own


def _status(metric: Metric[Any, Any], host: HostReport) -> Status:
    """That of the probe behind the map. A fault of the whole node, or of a path, shows in no cell."""
    probes = {name for name, probe in PROBES.items() if any(metric in scope.metrics for scope in probe.scopes)}
    records = (record for record in known_records(host).values() if record["probe"] in probes)
    return worst((record["status"] or "error" for record in records), default="skip")


def _urgency(row: _Row) -> tuple[int, int]:
    """One slow group warns on every node, so among equals those with a marked cell come first."""
    marks = (mark for cell in row.cells if cell for mark in (cell.status, cell.past) if mark)
    return severity(row.status), severity(worst(marks))


def fleet_maps(report: Report) -> list[Json]:
    """The nodes that need a look come first."""
    maps = []
    for metric in (metric for metric in METRICS.values() if metric.mapped_by):
        cells = {name: dict(_cells(metric, subjects)) for name, subjects in report.subjects.items()}
        if columns := sorted({column for own in cells.values() for column in own}):
            rows = [
                _Row(one_line(name), anchor(name), _status(metric, report.hosts[name]), list(map(own.get, columns)))
                for name, own in cells.items()
            ]
            rows.sort(key=_urgency)
            maps.append(
                {"label": metric.label, "unit": metric.unit, "by": metric.mapped_by, "columns": columns, "rows": rows}
            )
    return maps
