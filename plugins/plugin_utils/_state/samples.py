"""A host's measured values, in the form in which they are compared across the fleet and between runs.

A fleet has millions of values. So they are held in column tables, with one list for each metric, which is far faster
than an object for each value. `Sample` objects are made only where single values are needed.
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

# The kind of part, its model, the metric, and the conditions ("platform") that must be equal to compare two values.
GroupKey = tuple[Kind, str, str, str]
Column = list["float | None"]
_IndexesByConditions = dict[tuple["str | None", tuple[object, ...]], list[int]]  # keyed by model and conditions
_NO_BOUNDS: dict[str, Bounds] = {}


class MeasurementKey(NamedTuple):
    """What was measured, on which model, and under which conditions. `Sample` explains the fields."""

    kind: Kind
    model: str
    metric: str
    platform: str
    method: str
    sort: str

    @property
    def group(self) -> GroupKey:
        return self[:4]


class Batch(NamedTuple):
    """Those values of one metric that may be compared with each other: they have the same model and conditions."""

    key: MeasurementKey
    indexes: Sequence[int]  # where each value is in the column
    values: list[float]


class ColumnTable(NamedTuple):
    """One record's entries of one kind, such as its GPUs, with a column of values for each metric."""

    key: str  # the record's key in `Host.records`: the probe's name, with a number if the probe ran twice
    scope: Scope[Any, Any]
    view: View[Any, Any]
    ids: list[str | None]
    # Each entry's limits for warning and failing, by metric. If all entries have the same limits, the list has one
    # item.
    bounds: list[dict[str, Bounds]]
    columns: dict[Metric[Any, Any], Column]  # Metrics that have no value at all are left out.
    # Each column's values, in groups that may be compared. A value from a shared GPU, for example, is in no group.
    batches: dict[Metric[Any, Any], list[Batch]]


def column_tables_of(key: str, record: Record, info: Info | None) -> list[ColumnTable]:
    """Return a table for each kind of subject that the record has entries for."""
    scopes = [scope for scope in PROBES[record["probe"]].judging.scopes if entries_of(record, scope.kind)]
    return [_column_table(key, scope, View(record, scope.kind), info) for scope in scopes]


def _column_table(key: str, scope: Scope[Any, Any], view: View[Any, Any], info: Info | None) -> ColumnTable:
    table = ColumnTable(key, scope, view, ids_of(scope.kind, view.peers), _bounds(view), {}, {})
    # A cache by `comparable_when`, the function that gives a metric's conditions. Many metrics have the same one.
    groupings: dict[object, _IndexesByConditions] = {}
    for metric in scope.metrics:
        column = metric.values_in(view)
        if column[0] is None and column.count(None) == len(column):
            continue
        table.columns[metric] = column
        if conditions_of := metric.comparable_when:
            if conditions_of not in groupings:
                platforms = _platforms(scope.kind, table.ids, info)
                groupings[conditions_of] = _indexes_by_conditions(view, conditions_of, platforms)
            table.batches[metric] = list(_batches(scope.kind, metric.key, column, groupings[conditions_of]))
    return table


def _bounds(view: View[Any, Any]) -> list[dict[str, Bounds]]:
    bounds = [entry.get("bounds") or _NO_BOUNDS for entry in view.peers]
    return bounds[:1] if bounds.count(bounds[0]) == len(bounds) else bounds


def _platforms(kind: Kind, ids: list[str | None], info: Info | None) -> list[Platform]:
    server = info["product"] if info else None
    if not (info and kind == "gpu"):
        return [Platform(server, None)] * len(ids)
    gpus = {gpu["pci_address"]: gpu for gpu in info["gpus"]}
    return [Platform(server, gpus.get(address)) for address in ids]


def _indexes_by_conditions(
    view: View[Any, Any], conditions_of: Callable[..., tuple[object, ...] | None], platforms: list[Platform]
) -> _IndexesByConditions:
    """Group the entries by model and conditions. Entries whose values must not be compared are left out."""
    indexes: _IndexesByConditions = defaultdict(list)
    for index, (entry, platform) in enumerate(zip(view.peers, platforms)):
        if entry["tested"] and not entry.get("shared"):
            conditions = conditions_of(entry, view, platform)
            if conditions is not None and "mig" in entry:  # The totals over a GPU's instances depend on its layout.
                layout = f"MIG {entry['mig']['layout']}"
                conditions = (*conditions, Method(layout, layout))
            if conditions is not None:
                indexes[entry["name"], conditions].append(index)
    return indexes


def _batches(kind: Kind, metric: str, column: list[Any], grouping: _IndexesByConditions) -> Iterator[Batch]:
    for (model, conditions), indexes in grouping.items():
        if len(indexes) == len(column) and None not in column:  # The usual case needs no copy of the column.
            yield Batch(_measurement_key(kind, model, metric, conditions), indexes, column)
        elif measured := [index for index in indexes if column[index] is not None]:
            values = [column[index] for index in measured]
            yield Batch(_measurement_key(kind, model, metric, conditions), measured, values)


@functools.lru_cache(maxsize=1024)
def _measurement_key(kind: Kind, model: str | None, metric: str, conditions: tuple[object, ...]) -> MeasurementKey:
    methods = [condition for condition in conditions if isinstance(condition, Method)]
    return MeasurementKey(
        kind=kind,
        model=model or "unknown",
        metric=metric,
        platform=", ".join(str(condition) for condition in conditions if condition),
        method=", ".join(method.words for method in methods),
        sort=", ".join(method.sort for method in methods if method.sort),
    )


def group_key(sample: Sample) -> GroupKey:
    return sample.kind, sample.model, sample.metric, sample.platform


def samples_in(host: str, table: ColumnTable, batch: Batch) -> Iterator[Sample]:
    kind, model, metric, platform, method, sort = batch.key
    for index, value in zip(batch.indexes, batch.values):
        subject_id = table.ids[index]
        lasting_id = table.view.peers[index]["uuid"] if kind == "gpu" else f"{host} {subject_id}"
        yield Sample(host, subject_id, lasting_id, model, metric, platform, value, kind, method, sort)


@dataclass
class Samples:
    """All the measured values of one host."""

    host: str
    tables: list[ColumnTable]

    @property
    def batches(self) -> list[tuple[ColumnTable, Batch]]:
        return [(table, batch) for table in self.tables for batches in table.batches.values() for batch in batches]

    @property
    def count(self) -> int:
        """How many values can be compared."""
        return sum(len(batch.values) for _table, batch in self.batches)

    @property
    def spoiled(self) -> int:
        """How many values must not be compared, for example because the GPU was shared or overheated."""
        columns = (table.columns[metric] for table in self.tables for metric in table.batches)
        return sum(len(column) - column.count(None) for column in columns) - self.count

    @property
    def values(self) -> list[Sample]:
        return [sample for table, batch in self.batches for sample in samples_in(self.host, table, batch)]

    @functools.cached_property
    def by_key(self) -> dict[MeasurementKey, list[Sample]]:
        samples: dict[MeasurementKey, list[Sample]] = defaultdict(list)
        for table, batch in self.batches:
            samples[batch.key] += samples_in(self.host, table, batch)
        return dict(samples)


def samples_of(host: Host, records: Iterable[Record] | None = None) -> Samples:
    """Return the values in `records`, or by default in all the host's records."""
    keyed = host.records.items() if records is None else ((record["probe"], record) for record in records)
    return Samples(host.name, [table for key, record in keyed for table in column_tables_of(key, record, host.info)])


def samples_by_host(run: Run) -> dict[str, Samples]:
    return {name: samples_of(host) for name, host in run.hosts.items()}
