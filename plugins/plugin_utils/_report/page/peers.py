"""Where each value on the page stands among its peers, and what each of the document's groups shows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....module_utils._core.metric import Metric, Reading
from ....module_utils._core.subject import subject_label
from ..._judge.outliers import MetricGroup, key_of_group
from ..._state.samples import Batch, ColumnTable

Limits = tuple["float | None", "float | None", "float | None"]  # warn, fail and nominal
Marks = dict[int, str]  # "fail", "warn" or "outlier", by the entry's place; a sound value has none


class Straggler(NamedTuple):
    value: float
    host: str
    label: str | None
    status: str


@dataclass
class Peers:
    group: MetricGroup
    median: float | None  # None for a subject that is alone in its group
    outliers: dict[str, set[tuple[str | None, float]]]  # by host: id and value
    bounds: Counter[tuple[float | None, float | None]] = field(default_factory=Counter)  # warn and fail
    stragglers: list[Straggler] = field(default_factory=list)  # outliers, and subjects past a bound


def _peers(group: MetricGroup) -> Peers:
    peers = Peers(group, group["median"] if len(group["values"]) + group["baseline_gpus"] > 1 else None, {})
    for each in group["outliers"]:
        peers.outliers.setdefault(each["host"], set()).add((each["subject"]["id"], each["value"]))
    return peers


def past_a_bound(metric: Metric[Any, Any], column: list[Any], limits: list[Limits]) -> Marks:
    """`limits` has those of each entry, or one for all."""
    if len(limits) == 1:
        worst = None if limits[0][:2] == (None, None) else metric.worst_known(column)
        if worst is None or Reading(metric, worst, *limits[0]).status == "pass":
            return {}
        limits = limits * len(column)
    readings = (
        (place, Reading(metric, value, *limits[place])) for place, value in enumerate(column) if value is not None
    )
    return {place: status for place, reading in readings if (status := reading.status) in ("fail", "warn")}


class Standings:
    """The groups are whole once every batch has been placed. That takes one pass over a fleet's values, not two."""

    def __init__(self, groups: list[MetricGroup]) -> None:
        self.groups = {key_of_group(group): _peers(group) for group in groups}

    def place(self, host: str, sheet: ColumnTable, batch: Batch, limits: list[Limits], marks: Marks) -> float | None:
        """Adds the batch's outliers to `marks`, and gives its peers' median."""
        peers = self.groups[batch.key.group]
        if len(limits) == 1:
            peers.bounds[limits[0][:2]] += len(batch.indexes)
        else:
            peers.bounds.update([limits[place][:2] for place in batch.indexes])
        outliers = peers.outliers.get(host, ())
        for place, value in zip(batch.indexes, batch.values) if marks or outliers else ():
            if (sheet.ids[place], value) in outliers:
                marks.setdefault(place, "outlier")
            if place in marks:
                label = subject_label({"kind": sheet.scope.kind, "id": sheet.ids[place]})
                peers.stragglers.append(Straggler(value, host, label, "fail" if marks[place] == "fail" else "warn"))
        return peers.median
