"""The heat maps of the whole fleet: a row for each node, and a column for each rail. scripts/maps.js draws them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ....module_utils._core.metric import Metric
from ....module_utils._core.status import severity
from ....module_utils._core.untyped import Json
from ....module_utils._probes.vocabulary import METRICS
from ..report import Report
from ..subjects import Examined
from ..text import one_line
from .formats import anchor


def _cells(metric: Metric[Any, Any], subjects: list[Examined]) -> Iterator[tuple[Any, list[object]]]:
    """Each with its column. A cell is the subject's id and status, the value, and the bound that it is past."""
    for examined in subjects:
        for result in examined.results:
            if metric in result.scope.metrics:
                reading = next((each for each in result.readings if each.metric is metric), None)
                past = reading.status if reading and reading.crossed else None
                own = [one_line(examined.subject["id"] or ""), examined.status, reading and reading.value, past]
                yield result.entry.get(metric.mapped_by or ""), own


def fleet_maps(report: Report) -> list[Json]:
    """The nodes that need a look come first."""
    maps = []
    for metric in (metric for metric in METRICS.values() if metric.mapped_by):
        cells = {name: dict(_cells(metric, subjects)) for name, subjects in report.subjects.items()}
        if columns := sorted({column for own in cells.values() for column in own}):
            names = sorted(cells, key=lambda name: severity(report.hosts[name]["status"]))
            rows = [[one_line(name), anchor(name), [cells[name].get(column) for column in columns]] for name in names]
            maps.append(
                {"label": metric.label, "unit": metric.unit, "by": metric.mapped_by, "columns": columns, "rows": rows}
            )
    return maps
