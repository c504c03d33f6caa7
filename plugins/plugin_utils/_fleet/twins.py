"""Applies each probe's rules that need to know what like nodes have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from ...module_utils._core.comparison import Feature, Majority, Twins
from ...module_utils._core.record import Record
from ...module_utils._judging.fleet_checks import DRIFT_AGREE_PERCENT, DRIFT_MIN_NODES
from ...module_utils._probes.catalog import PROBES
from .._saved.baseline import Features, Traits
from .._saved.run import Host, Run
from .outliers import LimitsOf
from .traits import on_its_server


def _features(host: Host) -> Features:
    found: Features = {}
    for record in sorted(host.records.values(), key=lambda record: record["started_at"]):
        rules = PROBES[record["probe"]].twin_rules
        if rules and (features := rules.features(record)) is not None:
            found[record["probe"]] = dict(features)
    return found


def features_by_host(run: Run) -> dict[str, Features]:
    return {name: features for name, host in run.hosts.items() if (features := _features(host))}


def _count_votes(nodes: list[Mapping[str, Feature]]) -> Twins:
    votes: dict[str, Counter[Feature]] = defaultdict(Counter)
    for node in nodes:
        for feature, value in node.items():
            votes[feature][value] += 1
    for values in votes.values():
        values[None] += len(nodes) - sum(values.values())
    commonest = {feature: Majority(*values.most_common(1)[0], len(nodes)) for feature, values in votes.items()}
    usual = tuple(feature for feature, majority in commonest.items() if majority.value is not None)
    return Twins(commonest, len(nodes), DRIFT_AGREE_PERCENT.default, usual)


def _kind_of_node(traits: Traits) -> tuple[str, int]:
    """A cloud's guests of 1, 2, 4 and 8 GPUs can have one name. A node that has lost a GPU stays with its kind."""
    return on_its_server(traits), (int(traits.get("gpu_count") or 1) - 1).bit_length()


class TwinJudge:
    """Like nodes have one size, and one model of GPU and of server. Those that only the baseline has vote too."""

    def __init__(self, run: Run, traits: dict[str, Traits], limits_of: LimitsOf) -> None:
        self._traits, self._limits_of = traits, limits_of
        earlier = run.baseline.get("features", {}) if run.baseline else {}
        all_traits = (run.baseline["traits"] if run.baseline else {}) | traits
        groups: dict[tuple[str, tuple[str, int]], dict[str, Mapping[str, Feature]]] = defaultdict(dict)
        voters: Iterable[tuple[str, Features]] = (*earlier.items(), *features_by_host(run).items())
        for host, by_probe in voters:
            for probe, features in by_probe.items() if host in all_traits else ():
                groups[probe, _kind_of_node(all_traits[host])][host] = features
        self._twins = {group: _count_votes(list(nodes.values())) for group, nodes in groups.items()}

    def judged(self, host: str, record: Record) -> Record:
        """The record, with the findings that stand once the host's twins are known."""
        rules, traits = PROBES[record["probe"]].twin_rules, self._traits.get(host)
        if not (rules and traits and (twins := self._twins.get((record["probe"], _kind_of_node(traits))))):
            return record
        limits = self._limits_of(host, traits["model"])
        if twins.voters < limits[DRIFT_MIN_NODES]:
            return record
        replaced = {check.name for check in rules.checks}
        kept = [finding for finding in record["findings"] if finding["check"] not in replaced]
        found = rules.judge(record, twins._replace(agree_percent=limits[DRIFT_AGREE_PERCENT]))
        return {**record, "findings": [*kept, *found]}
