"""Error counters that have grown since an earlier run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._core.comparison import Counters
from ...module_utils._core.event_order import is_after
from ...module_utils._core.finding import Finding, with_subject
from ...module_utils._core.record import Record
from ...module_utils._core.threshold import limits_for_part
from ...module_utils._core.units import unix_time
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GROWTH
from .._runs.past import Baseline, BaselineCounts, SavedCounts
from .._runs.run import Host, Run
from .._state.readings import count_key, counter_readings


def counts_by_host(run: Run) -> dict[str, dict[str, BaselineCounts]]:
    found: dict[str, dict[str, BaselineCounts]] = {}
    for name, host in run.hosts.items():
        for record, counted in counter_readings(host):
            own = found.setdefault(name, {}).setdefault(record["probe"], {"at": "", "ended": {}, "by_lifetime": {}})
            own["at"], own["by_lifetime"][counted.lifetime] = record["started_at"], dict(counted.counts)
            own["ended"] = record["order"]["ended"] if "order" in record else {}
    return found


def _is_earlier(counts: BaselineCounts, record: Record) -> bool:
    after = is_after(record["order"]["began"], counts["ended"]) if "order" in record else None
    return counts["at"] < record["started_at"] if after is None else after


def earlier_counts(host: Host, baseline: Baseline | None) -> dict[str, SavedCounts]:
    """By count_key. A baseline that the user has named wins over the history."""
    named = baseline["counts"].get(host.name, {}) if baseline else {}
    return (host.past["counts"] if host.past else {}) | {
        count_key(probe, lifetime): {"at": own["at"], "counts": counts}
        for probe, own in named.items()
        if probe in host.records and _is_earlier(own, host.records[probe])
        for lifetime, counts in own["by_lifetime"].items()
    }


def _grown(before: Mapping[str, int], now: Mapping[str, int], lasting: tuple[str, ...]) -> dict[str, int]:
    """A counter that fell was reset in between, so all that it holds is new."""
    new = {
        name: count - before[name] if count >= before[name] else 0 if name in lasting else count
        for name, count in now.items()
        if name in before
    }
    return {name: count for name, count in new.items() if count}


def _growth(record: Record, counters: Counters, earlier: Mapping[str, SavedCounts]) -> Iterator[Finding]:
    for counted in counters.read(record):
        before = earlier.get(count_key(record["probe"], counted.lifetime))
        if not before or before["counts"] == counted.counts:
            continue
        seconds = unix_time(record["started_at"]) - unix_time(before["at"])
        # The node's clock may have been set back. Then only a rise is sure to be new.
        if grown := _grown(
            before["counts"], counted.counts, counters.lasting if seconds > 0 else tuple(counted.counts)
        ):
            models = record["node"]["model"], counted.model
            limits = limits_for_part(record["thresholds"], record["model_thresholds"], *models)
            for finding in counters.judge(grown, max(seconds, 1), limits):
                yield with_subject(counted.subject, {**finding, "check": GROWTH.name})


def with_growth(record: Record, earlier: Mapping[str, SavedCounts]) -> Record:
    """The record, with findings for what has grown."""
    counters = PROBES[record["probe"]].counters
    if not (counters and earlier) or "from_run" in record:
        return record
    found = list(_growth(record, counters, earlier))
    replaced = [(check.name, finding["subject"]) for finding in found for check in counters.in_place_of]
    kept = [finding for finding in record["findings"] if (finding["check"], finding["subject"]) not in replaced]
    return {**record, "findings": [*kept, *found]}
