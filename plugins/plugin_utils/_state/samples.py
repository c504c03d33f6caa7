"""The values that are compared across a fleet and between runs, each with what makes it like others.

A record's measurements by column. A fleet has millions of values, and a list is far quicker than each on its own.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...module_utils._core.info import Info
from ...module_utils._core.metric import Method, Metric, Platform
from ...module_utils._core.probe import Scope
from ...module_utils._core.record import Bounds, Record, View, entries_of, ids_of
from ...module_utils._core.subject import Kind
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Sample
from .._runs.run import Host, Run

GroupKey = tuple[Kind, str, str, str]  # the kind of subject, its model, the metric and the platform
Column = list["float | None"]
_NO_BOUNDS: dict[str, Bounds] = {}


class MeasurementKey(NamedTuple):
    """What values have in common that were measured in the same way on like parts."""

    kind: Kind
    model: str
    metric: str
    platform: str  # all the conditions, in words
    method: str
    sort: str

    @property
    def group(self) -> GroupKey:
        return self[:4]


class Batch(NamedTuple):
    """The values of one column that may be compared with each other."""

    key: MeasurementKey
    indexes: Sequence[int]  # of their entries
    values: list[float]


class ColumnTable(NamedTuple):
    """One record's entries of one kind."""

    key: str  # the record's: the probe's name, with a number from its second run on
    scope: Scope[Any, Any]
    view: View[Any, Any]
    ids: list[str | None]
    bounds: list[dict[str, Bounds]]  # those of each entry, or one for all
    columns: dict[Metric[Any, Any], Column]  # only of the metrics that have a value
    batches: dict[Metric[Any, Any], list[Batch]]  # A value that must not be compared is in none.


@functools.lru_cache(maxsize=1024)
def _alike(kind: Kind, model: str | None, metric: str, conditions: tuple[object, ...]) -> MeasurementKey:
    methods = [condition for condition in conditions if isinstance(condition, Method)]
    return MeasurementKey(
        kind,
        model or "unknown",
        metric,
        ", ".join(str(condition) for condition in conditions if condition),
        ", ".join(method.words for method in methods),
        ", ".join(method.sort for method in methods if method.sort),
    )


_Places = dict[tuple["str | None", tuple[object, ...]], list[int]]  # of entries, by their model and conditions


def _by_conditions(
    view: View[Any, Any], conditions_of: Callable[..., tuple[object, ...] | None], platforms: list[Platform]
) -> _Places:
    places: _Places = defaultdict(list)
    for place, (entry, platform) in enumerate(zip(view.peers, platforms)):
        if entry["tested"] and not entry.get("shared"):
            conditions = conditions_of(entry, view, platform)
            if conditions is not None:
                places[entry["name"], conditions].append(place)
    return places


def _batches(kind: Kind, metric: str, column: list[Any], by_conditions: _Places) -> Iterator[Batch]:
    for (model, conditions), places in by_conditions.items():
        if len(places) == len(column) and None not in column:
            yield Batch(_alike(kind, model, metric, conditions), places, column)
        elif measured := [place for place in places if column[place] is not None]:
            yield Batch(_alike(kind, model, metric, conditions), measured, [column[place] for place in measured])


def _platforms(kind: Kind, ids: list[str | None], info: Info | None) -> list[Platform]:
    server = info["product"] if info else None
    if not (info and kind == "gpu"):
        return [Platform(server, None)] * len(ids)
    gpus = {gpu["pci_address"]: gpu for gpu in info["gpus"]}
    return [Platform(server, gpus.get(address)) for address in ids]


def _bounds(view: View[Any, Any]) -> list[dict[str, Bounds]]:
    bounds = [entry.get("bounds") or _NO_BOUNDS for entry in view.peers]
    return bounds[:1] if bounds.count(bounds[0]) == len(bounds) else bounds


def _sheet(key: str, scope: Scope[Any, Any], view: View[Any, Any], info: Info | None) -> ColumnTable:
    sheet = ColumnTable(key, scope, view, ids_of(scope.kind, view.peers), _bounds(view), {}, {})
    known: dict[object, _Places] = {}  # Metrics often share their conditions.
    for metric in scope.metrics:
        column = metric.values_in(view)
        if column[0] is None and column.count(None) == len(column):
            continue
        sheet.columns[metric] = column
        if when := metric.comparable_when:
            if when not in known:
                known[when] = _by_conditions(view, when, _platforms(scope.kind, sheet.ids, info))
            sheet.batches[metric] = list(_batches(scope.kind, metric.key, column, known[when]))
    return sheet


def column_tables_of(key: str, record: Record, info: Info | None) -> list[ColumnTable]:
    scopes = PROBES[record["probe"]].scopes
    return [_sheet(key, scope, View(record, scope.kind), info) for scope in scopes if entries_of(record, scope.kind)]


def group_key(sample: Sample) -> GroupKey:
    return sample.kind, sample.model, sample.metric, sample.platform


def samples_in(host: str, sheet: ColumnTable, batch: Batch) -> Iterator[Sample]:
    kind, model, metric, platform, method, sort = batch.key
    for place, value in zip(batch.indexes, batch.values):
        own_id = sheet.ids[place]
        lasting_id = sheet.view.peers[place]["uuid"] if kind == "gpu" else f"{host} {own_id}"
        yield Sample(host, own_id, lasting_id, model, metric, platform, value, kind, method, sort)


@dataclass
class Samples:
    """Those of one host."""

    host: str
    tables: list[ColumnTable]

    @property
    def batches(self) -> list[tuple[ColumnTable, Batch]]:
        return [(sheet, batch) for sheet in self.tables for own in sheet.batches.values() for batch in own]

    @property
    def count(self) -> int:
        return sum(len(batch.values) for _sheet, batch in self.batches)

    @property
    def spoiled(self) -> int:
        """How many values must not be compared, as of a GPU that was shared or overheated."""
        columns = (sheet.columns[metric] for sheet in self.tables for metric in sheet.batches)
        return sum(len(column) - column.count(None) for column in columns) - self.count

    @property
    def values(self) -> list[Sample]:
        return [sample for sheet, batch in self.batches for sample in samples_in(self.host, sheet, batch)]

    @functools.cached_property
    def by_key(self) -> dict[MeasurementKey, list[Sample]]:
        found: dict[MeasurementKey, list[Sample]] = defaultdict(list)
        for sheet, batch in self.batches:
            found[batch.key] += samples_in(self.host, sheet, batch)
        return dict(found)


def samples_of(host: Host, records: Iterable[Record] | None = None) -> Samples:
    keyed = host.records.items() if records is None else ((record["probe"], record) for record in records)
    return Samples(host.name, [sheet for key, record in keyed for sheet in column_tables_of(key, record, host.info)])


def samples_by_host(run: Run) -> dict[str, Samples]:
    return {name: samples_of(host) for name, host in run.hosts.items()}
