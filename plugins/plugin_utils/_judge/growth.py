"""Finds error counters that have grown since an earlier run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._core.comparison import CounterReading, Counters
from ...module_utils._core.event_order import is_after
from ...module_utils._core.finding import Finding, with_subject, worst
from ...module_utils._core.record import Record
from ...module_utils._core.threshold import Limits, limits_for_part
from ...module_utils._core.units import unix_time
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GROWTH
from .._runs.past import Baseline, BaselineCounts, SavedCounts, end_moment
from .._runs.run import Host, Run
from .._state.readings import count_key, counter_readings


def counts_by_host(run: Run) -> dict[str, dict[str, BaselineCounts]]:
    """Return the run's error counts, by host and then by probe, in the form that a baseline keeps."""
    by_host: dict[str, dict[str, BaselineCounts]] = {}
    for name, host in run.hosts.items():
        for record, reading in counter_readings(host):
            by_probe = by_host.setdefault(name, {})
            counts = by_probe.setdefault(record["probe"], {"at": "", "ended": {}, "by_lifetime": {}})
            counts["at"], counts["ended"] = record["started_at"], end_moment(record)
            counts["by_lifetime"][reading.lifetime] = dict(reading.counts)
    return by_host


def earlier_counts(host: Host, baseline: Baseline | None) -> dict[str, SavedCounts]:
    """Return the host's earlier error counts, by `count_key`. A baseline that the user named wins over the history."""
    earlier = dict(host.past["counts"]) if host.past else {}
    in_baseline = baseline["counts"].get(host.name, {}) if baseline else {}
    for probe, saved in in_baseline.items():
        if probe in host.records and _was_read_before(saved, host.records[probe]):
            for lifetime, counts in saved["by_lifetime"].items():
                earlier[count_key(probe, lifetime)] = {"at": saved["at"], "counts": counts}
    return earlier


def _was_read_before(counts: BaselineCounts, record: Record) -> bool:
    by_counters = is_after(record["order"]["began"], counts["ended"]) if "order" in record else None
    return counts["at"] < record["started_at"] if by_counters is None else by_counters


def with_growth(record: Record, earlier: Mapping[str, SavedCounts]) -> Record:
    """Return the record with a finding for each error counter that has grown since the `earlier` counts.

    Such a finding replaces the node's own finding about the counter's total.
    """
    counters = PROBES[record["probe"]].fleet_rules.counters
    if not (counters and earlier) or "from_run" in record:
        return record
    growth = list(_growth_findings(record, counters, earlier))
    replaced = [(check.name, finding["subject"]) for finding in growth for check in counters.in_place_of]
    kept = [finding for finding in record["findings"] if (finding["check"], finding["subject"]) not in replaced]
    return {**record, "findings": [*kept, *growth]}


def _growth_findings(record: Record, counters: Counters, earlier: Mapping[str, SavedCounts]) -> Iterator[Finding]:
    for reading in counters.read(record):
        before = earlier.get(count_key(record["probe"], reading.lifetime))
        if not before or before["counts"] == reading.counts:
            continue
        seconds = unix_time(record["started_at"]) - unix_time(before["at"])
        # If the dates are out of order, the "earlier" counts may be the later ones. A lower count now then does not
        # prove that the counter was reset.
        never_reset = counters.lasting if seconds > 0 else tuple(reading.counts)
        if new_errors := _new_errors(before["counts"], reading.counts, never_reset):
            models = record["node"]["model"], reading.model
            limits = limits_for_part(record["thresholds"], record["model_thresholds"], *models)
            findings = list(counters.judge(new_errors, max(seconds, 1), limits))
            status = worst(finding["status"] for finding in findings)
            for finding in _daily_findings(counters, before, reading, record["started_at"], limits):
                if worst([status, finding["status"]]) != status:
                    findings.append(finding)
            for finding in findings:
                yield with_subject(reading.subject, {**finding, "check": GROWTH.name})


def _daily_findings(
    counters: Counters, before: SavedCounts, reading: CounterReading, at: str, limits: Limits
) -> Iterator[Finding]:
    """Judge the growth over the last day's runs, for the counters that have grown again since the last of them."""
    day_start = before.get("day_start")
    if not (counters.judge_daily and day_start) or at <= before["at"]:
        return
    still_growing = _new_errors(before["counts"], reading.counts, counters.lasting)
    counts = {name: reading.counts[name] for name in still_growing}
    grown = _new_errors(day_start["counts"], counts, counters.lasting)
    yield from counters.judge_daily(grown, unix_time(at) - unix_time(day_start["at"]), limits)


def _new_errors(before: Mapping[str, int], now: Mapping[str, int], never_reset: tuple[str, ...]) -> dict[str, int]:
    """Return by how much each counter has grown. Counters that have not grown are left out."""
    growth = {}
    for name, count in now.items():
        if name not in before:
            continue
        if count > before[name]:
            growth[name] = count - before[name]
        elif 0 < count < before[name] and name not in never_reset:  # The counter was reset, so its whole count is new.
            growth[name] = count
    return growth
