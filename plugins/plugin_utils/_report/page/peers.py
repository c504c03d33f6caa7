"""Where each value on the page stands among its peers, and what each of the document's groups shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ....module_utils._core.metric import Platform, Reading
from ....module_utils._core.subject import subject_label
from ..._fleet.outliers import Group, key_of_group
from ..._fleet.samples import Conditions, model_of
from ..subjects import Examined


class Straggler(NamedTuple):
    value: float
    host: str
    label: str | None
    status: str


@dataclass
class Peers:
    group: Group
    median: float | None  # None for a subject that is alone in its group
    outliers: set[tuple[str, str | None, float]]  # host, id and value
    bounds: Counter[tuple[float | None, float | None]] = field(default_factory=Counter)  # warn and fail
    stragglers: list[Straggler] = field(default_factory=list)  # outliers, and subjects past a bound


def _peers(group: Group) -> Peers:
    median = group["median"] if len(group["values"]) + group["baseline_gpus"] > 1 else None
    return Peers(group, median, {(each["host"], each["subject"]["id"], each["value"]) for each in group["outliers"]})


class Standings:
    """The groups are whole once every subject has been placed. That takes one pass over a fleet's values, not two."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = {key_of_group(group): _peers(group) for group in groups}

    def place(
        self, host: str, examined: Examined, platform: Platform
    ) -> Iterator[tuple[str, Reading, float | None, str | None]]:
        """Each of the subject's readings: its record's key, itself, its peers' median, and a status or "outlier"."""
        subject = examined.subject
        for key, _scope, view, entry, readings in examined.results:
            conditions, model = Conditions(entry, view, platform), model_of(entry)
            for reading in readings:
                metric, value, warn, fail, _nominal = reading
                status: str | None = None if warn is None and fail is None else reading.status
                if (words := conditions[metric.comparable_when]) is None:
                    yield key, reading, None, status
                    continue
                peers = self.groups[subject["kind"], model, metric.key, words.platform]
                peers.bounds[warn, fail] += 1
                if peers.outliers and status in (None, "pass") and (host, subject["id"], value) in peers.outliers:
                    status = "outlier"
                if status not in (None, "pass"):
                    shown = "fail" if status == "fail" else "warn"
                    peers.stragglers.append(Straggler(value, host, subject_label(subject), shown))
                yield key, reading, peers.median, status
