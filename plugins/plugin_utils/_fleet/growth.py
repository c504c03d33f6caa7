"""Error counters that have grown since an earlier run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._core.comparison import Counters
from ...module_utils._core.finding import Finding, about
from ...module_utils._core.record import Record
from ...module_utils._core.threshold import limits_for_part
from ...module_utils._core.units import unix_time
from ...module_utils._judging.fleet_checks import GROWTH
from ...module_utils._probes.catalog import PROBES
from .._saved.baseline import Counts
from .._saved.run import Run


def counts_by_host(run: Run) -> dict[str, dict[str, Counts]]:
    found: dict[str, dict[str, Counts]] = {}
    for name, host in run.hosts.items():
        for record in sorted(host.records.values(), key=lambda record: record["started_at"]):
            counters = PROBES[record["probe"]].counters
            if counters and (counts := {each.lifetime: dict(each.counts) for each in counters.read(record)}):
                found.setdefault(name, {})[record["probe"]] = {"at": record["started_at"], "by_lifetime": counts}
    return found


def _grown(before: Mapping[str, int], now: Mapping[str, int]) -> dict[str, int]:
    """A counter that fell was reset in between, so all that it holds is new."""
    new = {
        name: count - before[name] if count >= before[name] else count for name, count in now.items() if name in before
    }
    return {name: count for name, count in new.items() if count}


def _growth(record: Record, counters: Counters, earlier: Counts) -> Iterator[Finding]:
    seconds = unix_time(record["started_at"]) - unix_time(earlier["at"])
    for counted in counters.read(record) if seconds > 0 else ():
        if grown := _grown(earlier["by_lifetime"].get(counted.lifetime, {}), counted.counts):
            models = record["node"]["model"], counted.model
            limits = limits_for_part(record["thresholds"], record["model_thresholds"], *models)
            for finding in counters.judge(grown, seconds, limits):
                yield about(counted.subject, {**finding, "check": GROWTH.name})


def with_growth(record: Record, earlier: Mapping[str, Counts]) -> Record:
    """The record, with findings for what has grown. `earlier` has its host's counts by probe."""
    counters = PROBES[record["probe"]].counters
    if not (counters and record["probe"] in earlier):
        return record
    found = list(_growth(record, counters, earlier[record["probe"]]))
    replaced = [(check.name, finding["subject"]) for finding in found for check in counters.in_place_of]
    kept = [finding for finding in record["findings"] if (finding["check"], finding["subject"]) not in replaced]
    return {**record, "findings": [*kept, *found]}
