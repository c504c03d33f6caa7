"""The values behind failing outliers in runs that are merged, and whether a retest has cleared each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ...module_utils._core.record import Record
from ...module_utils._core.status import UNFIT
from ...module_utils._core.subject import Kind, link_ends
from ...module_utils._core.threshold import limits_for
from ...module_utils._judging.fleet_checks import OUTLIER
from ...module_utils._probes.vocabulary import METRICS
from .._saved.baseline import Sample, earlier_samples
from .._saved.run import Host, Run
from .judge import Fleet, judge_fleet
from .link_blame import explains
from .outliers import Group, Spread, outlier_limit, spread_of
from .samples import GroupKey, group_key, samples_in, samples_of

_Place = tuple[str, Kind, str | None, str]  # the host, the subject's kind and id, and the metric


def _place(sample: Sample) -> _Place:
    return sample.host, sample.kind, sample.id, sample.metric


def _listed(groups: list[Group]) -> set[_Place]:
    return {
        (each["host"], group["kind"], each["subject"]["id"], group["metric"])
        for group in groups
        for each in group["outliers"]
    }


def failing_outliers(fleet: Fleet, hosts: list[Host]) -> Iterator[Sample]:
    listed = _listed(fleet.groups)
    for host in hosts:
        findings = fleet.verdicts[host.name]["findings"]
        failing = [found for found in findings if found["check"] == OUTLIER.name and found["status"] in UNFIT]
        for sample in samples_of(host) if failing else ():
            folded = sample.kind == "link" and _place(sample) in listed
            if any(
                (found["subject"], found["measured"]) == (sample.subject, sample.value)
                or (folded and explains(found["subject"], link_ends(str(sample.id))))
                for found in failing
            ):
                yield sample


class RetestedOutliers:
    def __init__(self, runs: list[Run], failing: list[Sample]) -> None:
        """The oldest run comes first."""
        self._failing: dict[_Place, set[float]] = defaultdict(set)
        for sample in failing:
            self._failing[_place(sample)].add(sample.value)
        baselines = (sample for run in runs if run.baseline for sample in earlier_samples(run.baseline))
        measured = (sample for run in runs for host in run.hosts.values() for sample in samples_of(host))
        self._spreads = self._sound_spreads([*baselines, *measured]) if self._failing else {}

    def _sound_spreads(self, samples: Iterable[Sample]) -> dict[GroupKey, Spread]:
        """Of each subject's newest value. Slow parts that were retested together are no measure for each other."""
        groups: dict[GroupKey, dict[_Place, float]] = defaultdict(dict)
        for sample in samples:
            groups[group_key(sample)][_place(sample)] = sample.value
        return {
            key: spread_of(list(values.values()))
            for key, values in groups.items()
            if 2 * len(values.keys() & self._failing.keys()) <= len(values)
        }

    def held_by(self, host: Host, record: Record) -> list[Sample]:
        """The record's values that failed as outliers."""
        samples = samples_in(host.name, record, host.info) if self._failing else ()
        return [sample for sample in samples if sample.value in self._failing.get(_place(sample), ())]

    def clears(self, host: Host, retest: Record, failed: Sample) -> bool:
        """The retest has a value of that metric, it can be compared with enough twins, and it is no outlier."""
        for sample in samples_in(host.name, retest, host.info):
            if _place(sample) == _place(failed) and (spread := self._spreads.get(group_key(sample))):
                thresholds = retest["thresholds"] | host.plan["thresholds"]
                limits = limits_for(thresholds, host.plan["model_thresholds"], sample.model)
                metric = METRICS[sample.kind, sample.metric]
                limit = outlier_limit(metric, spread, limits)
                return limit is not None and not metric.is_worse(sample.value, limit)
        return False

    def bring_back_twins(self, merged: Run, runs: list[Run]) -> None:
        """An outlier that stands shows only beside its twins. If those were replaced, their records are kept too."""
        held = [
            each for host in merged.hosts.values() for own in host.records.values() for each in self.held_by(host, own)
        ]
        listed = _listed(judge_fleet(merged).groups) if held else set()
        lonely = {group_key(sample) for sample in held if _place(sample) not in listed}
        for run in reversed(runs) if lonely else ():
            for host in run.hosts.values():
                newest = merged.hosts[host.name]
                lacking = lonely - set(map(group_key, samples_of(newest)))
                for record in list(host.records.values()):
                    has_twins = lacking.intersection(map(group_key, samples_in(host.name, record, host.info)))
                    if has_twins and record["status"] not in UNFIT and not self.held_by(host, record):
                        newest.add_record(record)
