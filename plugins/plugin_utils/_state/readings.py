"""What the state remembers of a host's measurements: each part's trends, last error counts and recent values.

A GPU's readings are stored under its UUID, so they follow the GPU to another node. The readings of all other parts are
stored under the host's key.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, MutableMapping
from typing import Any, TypedDict

from ...module_utils._core.comparison import CounterReading
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject, subject_label
from ...module_utils._core.units import unix_time
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import BASELINE_SINCE, GROWTH, REGRESSION_PERCENT
from .._runs.past import DatedCounts, Machine, RecentValues, SavedCounts
from .._runs.run import Host
from .._runs.versions import Upgrade
from .machines import gpu_slots
from .observation import Observation
from .samples import ColumnTable
from .thresholds import limits_of_host
from .trends import Trends

Figures = dict[str, dict[str, float]]  # a validation's values, by the subject's label and then by metric
_MAX_RECENT_VALUES = 5
_DAY_S = 86400
# No figures are kept for links between GPUs (8 GPUs have 56), or for pairs of nodes (they change in each run). The
# GPUs' and the ports' own values summarize those.
_KINDS_WITH_FIGURES = ("node", "gpu", "port", "group")


class SavedReadings(TypedDict):
    """The stored readings of one GPU or one host. A part is named by its UUID if it is a GPU, or else by its label."""

    trends: list[list[Any]]
    counts: dict[str, dict[str, SavedCounts]]  # The inner key is a `count_key`.
    recent: RecentValues


def figures_of(tables: list[ColumnTable]) -> Figures:
    figures: Figures = {}
    for table in tables:
        if table.scope.kind not in _KINDS_WITH_FIGURES or not table.scope.metrics:
            continue
        labels = (subject_label({"kind": table.scope.kind, "id": subject_id}) or "" for subject_id in table.ids)
        rows = [figures.setdefault(label, {}) for label in labels]
        for metric, column in table.columns.items():
            for row, value in zip(rows, column):
                if value is not None:
                    row[metric.key] = metric.of_two_runs(row.get(metric.key), value)
    return figures


def counter_readings(host: Host) -> Iterator[tuple[Record, CounterReading]]:
    """Yield each reading of a part's error counters in this validation, with the record that holds it."""
    for record in host.own_records:
        if counters := PROBES[record["probe"]].fleet_rules.counters:
            for reading in counters.read(record):
                yield record, reading


def count_key(probe: str, lifetime: str) -> str:
    """Return a key that is equal for two readings of error counters if the counters did not restart in between."""
    return f"{probe} {lifetime}"


def host_key(name: str) -> str:
    """Return a host's key for a mapping that also has parts as keys. The prefix keeps the two from clashing."""
    return f"host {name}"


class Readings:
    """The stored readings of one host and of the GPUs that are in it now."""

    def __init__(
        self, saved: MutableMapping[str, SavedReadings], host: Host, machine: Machine | None, is_new_machine: bool
    ) -> None:
        self._saved, self._host = saved, host
        self._slots = gpu_slots(machine)
        self._uuids = {slot: uuid for uuid, slot in self._slots.items() if slot}
        owners = list(self._slots) if is_new_machine else [host_key(host.name), *self._slots]
        rows = [row for owner in owners if (row := saved.get(owner))]
        self.trends = Trends([trend for row in rows for trend in row["trends"]])
        self._counts = {part: dict(counts) for row in rows for part, counts in row["counts"].items()}
        self._recent = {part: dict(values) for row in rows for part, values in row["recent"].items()}
        if since := limits_of_host(host)[BASELINE_SINCE]:
            self.trends.forget_before(since)

    def _part_name(self, label: str | None) -> str:
        return self._uuids.get(label or "", label or "")

    def _new_counts(self) -> Iterator[tuple[Subject, dict[str, SavedCounts], str, SavedCounts]]:
        """For each reading of error counters, yield the part, its stored counts, the `count_key` and the new counts."""
        for record, reading in counter_readings(self._host):
            stored = self._counts.setdefault(self._part_name(subject_label(reading.subject)), {})
            new: SavedCounts = {"at": record["started_at"], "counts": dict(reading.counts)}
            yield reading.subject, stored, count_key(record["probe"], reading.lifetime), new

    def changed_counts(self) -> dict[str, SavedCounts]:
        """Return the stored error counts that differ from this validation's, by `count_key`."""
        return {
            key: stored[key]
            for _subject, stored, key, new in self._new_counts()
            if key in stored and stored[key]["counts"] != new["counts"]
        }

    def recent(self) -> RecentValues:
        """Return each part's recent values, keyed by the label of the slot that the part is in now."""
        return {self._slots.get(part, part) or "": values for part, values in self._recent.items() if values}

    def learn(self, observation: Observation, figures: Figures, upgrades: list[Upgrade]) -> None:
        """Add the validation's values and error counts to the readings, and store the result."""
        percent_of = functools.cache(lambda model: limits_of_host(self._host, model)[REGRESSION_PERCENT])
        is_guest = bool(observation.machine and observation.machine["guest"])
        self.trends.learn(observation.samples, observation.at, is_guest, percent_of, observation.scatter, upgrades)
        self._learn_counts(observation)
        for label, values in figures.items():
            recent = self._recent.setdefault(self._part_name(label), {})
            for metric, value in values.items():
                earlier = recent.get(metric, [])
                if earlier != [value]:  # A value that has never changed is stored once, and not once per run.
                    recent[metric] = [*earlier, value][-_MAX_RECENT_VALUES:]
        self._saved.update(split_by_owner(self._host.name, list(self._slots), self.trends, self._counts, self._recent))

    def _learn_counts(self, observation: Observation) -> None:
        # A run that did not use the history has not checked whether the error counts grew. Then keep the old counts, so
        # that the next run still sees the growth.
        growth_was_judged = self._host.past and self._host.past["from_history"]
        findings = observation.verdict["findings"]
        failed = [each["subject"] for each in findings if (each["check"], each["status"]) == (GROWTH.name, "fail")]
        for subject, stored, key, new in self._new_counts():
            if key not in stored:  # The counters have restarted, as after a boot. The probe's older counts are useless.
                probe = key.split()[0]
                for old_key in [old_key for old_key in stored if old_key.split()[0] == probe]:
                    del stored[old_key]
                stored[key] = new
            elif growth_was_judged:
                # A counter that could not be read this time keeps its older count for the next comparison.
                latest: SavedCounts = {**new, "counts": stored[key]["counts"] | new["counts"]}
                # A failure starts a new day, so that the same errors do not fail the part again after its repair.
                if subject not in failed and (day_start := _day_start(stored[key], latest)):
                    latest["day_start"] = day_start
                stored[key] = latest


def _day_start(before: SavedCounts, latest: SavedCounts) -> DatedCounts | None:
    """Return the reading from which a day's errors are counted, or None if they are counted from the latest one."""
    start = before.get("day_start") or before
    if start["counts"] == latest["counts"] or not 0 <= unix_time(latest["at"]) - unix_time(start["at"]) < _DAY_S:
        return None
    return start


def split_by_owner(
    host: str, uuids: list[str], trends: Trends, counts: dict[str, dict[str, SavedCounts]], recent: RecentValues
) -> dict[str, SavedReadings]:
    """Split a host's readings into the form in which they are stored: one item for each GPU, and one for the rest."""

    def owner_of(part: str) -> str:
        return part if part in uuids else host_key(host)

    saved_trends = trends.saved(owner_of)
    return {
        owner: {
            "trends": saved_trends.get(owner, []),
            "counts": {part: part_counts for part, part_counts in counts.items() if owner_of(part) == owner},
            "recent": {part: values for part, values in recent.items() if owner_of(part) == owner},
        }
        for owner in (host_key(host), *uuids)
    }
