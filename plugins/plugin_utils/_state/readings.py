"""What the state holds of a host's measurements: each part's trends, its last error counts and its recent figures.

A GPU's are kept under its UUID, so that they go where it goes. Those of all other parts are kept under the host's name.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, MutableMapping
from typing import Any, TypedDict

from ...module_utils._core.comparison import CounterReading
from ...module_utils._core.record import Record
from ...module_utils._core.subject import subject_label
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import BASELINE_SINCE, REGRESSION_PERCENT
from .._runs.past import Machine, RecentValues, SavedCounts
from .._runs.run import Host
from .machines import gpu_slots
from .observation import Observation
from .samples import ColumnTable
from .thresholds import limits_of_host
from .trends import Trends

Figures = dict[str, dict[str, float]]  # by the subject's label, and the metric
_RECENT = 5
# A node has 56 links and another partner in each run. The medians of its GPUs and the rates of its ports sum them up.
_KINDS_WITH_FIGURES = ("node", "gpu", "port", "group")


class SavedReadings(TypedDict):
    """All is by the part's name: a GPU's UUID, or else the subject's label."""

    trends: list[list[Any]]
    counts: dict[str, dict[str, SavedCounts]]  # and then by count_key
    recent: RecentValues


def figures_of(sheets: list[ColumnTable]) -> Figures:
    figures: Figures = {}
    for sheet in (each for each in sheets if each.scope.kind in _KINDS_WITH_FIGURES and each.scope.metrics):
        labels = (subject_label({"kind": sheet.scope.kind, "id": each}) or "" for each in sheet.ids)
        rows = [figures.setdefault(label, {}) for label in labels]
        for metric, column in sheet.columns.items():
            for own, value in zip(rows, column):
                if value is not None:
                    own[metric.key] = metric.of_two_runs(own.get(metric.key), value)
    return figures


def counter_readings(host: Host) -> Iterator[tuple[Record, CounterReading]]:
    for record in host.own_records:
        if counters := PROBES[record["probe"]].counters:
            yield from ((record, counted) for counted in counters.read(record))


def count_key(probe: str, lifetime: str) -> str:
    return f"{probe} {lifetime}"


def host_key(name: str) -> str:
    """Where things are kept both by part and by host, it keeps the two apart."""
    return f"host {name}"


class Readings:
    """Those of one host and of the GPUs that are in it."""

    def __init__(
        self, saved: MutableMapping[str, SavedReadings], host: Host, machine: Machine | None, is_new_machine: bool
    ) -> None:
        self._saved, self._host = saved, host
        self._slots = gpu_slots(machine) if machine else {}
        self._uuids = {slot: uuid for uuid, slot in self._slots.items() if slot}
        owners = list(self._slots) if is_new_machine else [host_key(host.name), *self._slots]
        rows = [row for owner in owners if (row := saved.get(owner))]
        self.trends = Trends([trend for row in rows for trend in row["trends"]])
        self._counts = {name: dict(own) for row in rows for name, own in row["counts"].items()}
        self._recent = {name: dict(own) for row in rows for name, own in row["recent"].items()}
        if since := limits_of_host(host)[BASELINE_SINCE]:
            self.trends.forget_before(since)

    def _name(self, label: str | None) -> str:
        return self._uuids.get(label or "", label or "")

    def _counts_now(self) -> Iterator[tuple[dict[str, SavedCounts], str, SavedCounts]]:
        """Each with the part's earlier counts, and its key among them."""
        for record, counted in counter_readings(self._host):
            earlier = self._counts.setdefault(self._name(subject_label(counted.subject)), {})
            now: SavedCounts = {"at": record["started_at"], "counts": dict(counted.counts)}
            yield earlier, count_key(record["probe"], counted.lifetime), now

    def changed_counts(self) -> dict[str, SavedCounts]:
        """The earlier counts, where they differ from the host's."""
        return {
            key: earlier[key]
            for earlier, key, now in self._counts_now()
            if key in earlier and earlier[key]["counts"] != now["counts"]
        }

    def recent(self) -> RecentValues:
        """By the subject's label."""
        return {self._slots.get(name, name) or "": values for name, values in self._recent.items() if values}

    def _learn_counts(self) -> None:
        growth_was_judged = self._host.past and self._host.past["from_history"]
        for earlier, key, now in self._counts_now():
            if key not in earlier:  # The probe's counters have begun a new life, as after a boot.
                for ended in [each for each in earlier if each.split()[0] == key.split()[0]]:
                    del earlier[ended]
                earlier[key] = now
            elif growth_was_judged:  # Otherwise the next run must judge it.
                # A counter that could not be read this time is compared with its older count next time.
                earlier[key] = {**now, "counts": earlier[key]["counts"] | now["counts"]}

    def learn(self, observation: Observation, figures: Figures) -> None:
        machine = observation.machine
        percent_of = functools.cache(lambda model: limits_of_host(self._host, model)[REGRESSION_PERCENT])
        is_a_guest = bool(machine and machine["guest"])
        self.trends.learn(observation.samples, observation.at, is_a_guest, percent_of, observation.scatter)
        self._learn_counts()
        for label, values in figures.items():
            recent = self._recent.setdefault(self._name(label), {})
            for metric, value in values.items():
                if (earlier := recent.get(metric, [])) != [value]:  # Most never change, and are kept once.
                    recent[metric] = [*earlier, value][-_RECENT:]
        for owner, readings in split_by_owner(
            self._host.name, list(self._slots), self.trends, self._counts, self._recent
        ):
            self._saved[owner] = readings


def split_by_owner(
    host: str, uuids: list[str], trends: Trends, counts: dict[str, dict[str, SavedCounts]], recent: RecentValues
) -> Iterator[tuple[str, SavedReadings]]:
    def owner_of(name: str) -> str:
        return name if name in uuids else host_key(host)

    saved_trends = trends.saved(owner_of)
    for owner in (host_key(host), *uuids):
        yield (
            owner,
            {
                "trends": saved_trends.get(owner, []),
                "counts": {name: own for name, own in counts.items() if owner_of(name) == owner},
                "recent": {name: own for name, own in recent.items() if owner_of(name) == owner},
            },
        )
