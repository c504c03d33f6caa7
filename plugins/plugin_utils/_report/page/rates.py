"""A sheet's values, each against its limits and its peers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....module_utils._core.metric import Metric
from ..._state.samples import Column, ColumnTable
from .peers import Limits, Marks, Standings, past_a_bound

_IN_BULK = ("link", "port")  # They make one heat map and one table, which show every figure.
_NO_LIMITS = (None, None, None)


class Rates(NamedTuple):
    """One column. The limits and the medians are those of each entry, or one for all."""

    metric: Metric[Any, Any]
    values: Column
    limits: list[Limits]
    medians: list[float | None]
    marks: Marks


def limits_of(metric: Metric[Any, Any], sheet: ColumnTable) -> list[Limits]:
    key, bounds = metric.key, sheet.bounds
    limits = [(own["warn"], own["fail"], own["nominal"]) if (own := each.get(key)) else _NO_LIMITS for each in bounds]
    return limits[:1] if limits.count(limits[0]) == len(limits) else limits


def rates_in(host: str, sheet: ColumnTable, standings: Standings) -> Iterator[Rates]:
    shows_all = sheet.scope.kind in _IN_BULK
    shown = [metric for metric in sheet.columns if shows_all or metric.comparable_when or metric.bounds]
    for metric in shown:
        column, limits = sheet.columns[metric], limits_of(metric, sheet)
        marks, batches = past_a_bound(metric, column, limits), sheet.batches.get(metric, ())
        placed = [(batch.indexes, standings.place(host, sheet, batch, limits, marks)) for batch in batches]
        if not placed or len(placed[0][0]) == len(column):
            medians = [placed[0][1] if placed else None]
        else:
            by_place = {place: median for places, median in placed for place in places}
            medians = list(map(by_place.get, range(len(column))))
        yield Rates(metric, column, limits, medians, marks)
