"""The values that are compared across a fleet and between runs, each with what makes it like others."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...module_utils._core.record import Record
from .._runs.baseline import Sample
from .._runs.run import Host, Run
from .sheets import Alike, Batch, GroupKey, Sheet, sheets_of


def group_key(sample: Sample) -> GroupKey:
    return sample.kind, sample.model, sample.metric, sample.platform


def samples_in(host: str, sheet: Sheet, batch: Batch) -> Iterator[Sample]:
    kind, model, metric, platform, method, sort = batch.alike
    for place, value in zip(batch.places, batch.values):
        own_id = sheet.ids[place]
        lasting_id = sheet.view.peers[place]["uuid"] if kind == "gpu" else f"{host} {own_id}"
        yield Sample(host, own_id, lasting_id, model, metric, platform, value, kind, method, sort)


@dataclass
class Samples:
    """Those of one host."""

    host: str
    sheets: list[Sheet]

    @property
    def batches(self) -> list[tuple[Sheet, Batch]]:
        return [(sheet, batch) for sheet in self.sheets for own in sheet.batches.values() for batch in own]

    @property
    def count(self) -> int:
        return sum(len(batch.values) for _sheet, batch in self.batches)

    @property
    def spoiled(self) -> int:
        """How many values must not be compared, as of a GPU that was shared or overheated."""
        columns = (sheet.columns[metric] for sheet in self.sheets for metric in sheet.batches)
        return sum(len(column) - column.count(None) for column in columns) - self.count

    @property
    def values(self) -> list[Sample]:
        return [sample for sheet, batch in self.batches for sample in samples_in(self.host, sheet, batch)]

    @functools.cached_property
    def alike(self) -> dict[Alike, list[Sample]]:
        found: dict[Alike, list[Sample]] = defaultdict(list)
        for sheet, batch in self.batches:
            found[batch.alike] += samples_in(self.host, sheet, batch)
        return dict(found)


def samples_of(host: Host, records: Iterable[Record] | None = None) -> Samples:
    keyed = host.records.items() if records is None else ((record["probe"], record) for record in records)
    return Samples(host.name, [sheet for key, record in keyed for sheet in sheets_of(key, record, host.info)])


def samples_by_host(run: Run) -> dict[str, Samples]:
    return {name: samples_of(host) for name, host in run.hosts.items()}
