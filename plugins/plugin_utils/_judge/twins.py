"""Applies each probe's rules that need to know what like nodes have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from ...module_utils._core.comparison import Feature, Majority, Twins
from ...module_utils._core.record import Record
from ...module_utils._judging.fleet_checks import DRIFT_AGREE_PERCENT, DRIFT_MIN_NODES
from ...module_utils._probes.catalog import PROBES
from .._runs.baseline import Features, Traits
from .._runs.past import Votes
from .._runs.run import Host, Run
from .._state.traits import on_its_server
from .outliers import LimitsOf


def _features(host: Host) -> Features:
    found: Features = {}
    for record in sorted(host.records.values(), key=lambda record: record["started_at"]):
        rules = PROBES[record["probe"]].twin_rules
        if rules and (features := rules.features(record)) is not None:
            found[record["probe"]] = dict(features)
    return found


def features_by_host(run: Run) -> dict[str, Features]:
    return {name: features for name, host in run.hosts.items() if (features := _features(host))}


def votes_of(nodes: Collection[Mapping[str, Feature]]) -> Votes:
    counts: dict[str, Counter[Feature]] = defaultdict(Counter)
    for node in nodes:
        for feature, value in node.items():
            counts[feature][value] += 1
    return {"voters": len(nodes), "counts": {feature: list(values.items()) for feature, values in counts.items()}}


def _twins(*all_votes: Votes) -> Twins:
    voters = sum(each["voters"] for each in all_votes)
    votes: dict[str, Counter[Feature]] = defaultdict(Counter)
    for feature, counts in (item for each in all_votes for item in each["counts"].items()):
        votes[feature].update(dict(counts))
    for values in votes.values():
        values[None] += voters - sum(values.values())
    commonest = {feature: Majority(*values.most_common(1)[0], voters) for feature, values in votes.items()}
    usual = tuple(feature for feature, majority in commonest.items() if majority.value is not None)
    return Twins(commonest, voters, DRIFT_AGREE_PERCENT.default, usual)


def _kind_of_node(traits: Traits) -> tuple[str, int]:
    """A cloud's guests of 1, 2, 4 and 8 GPUs can have one name. A node that has lost a GPU stays with its kind."""
    return on_its_server(traits), (int(traits.get("gpu_count") or 1) - 1).bit_length()


Groups = dict[tuple[str, tuple[str, int]], dict[str, Mapping[str, Feature]]]  # by probe and kind of node, then by host


def like_nodes(features: Iterable[tuple[str, Features]], traits: dict[str, Traits]) -> Groups:
    """They have one size, and one model of GPU and of server."""
    groups: Groups = defaultdict(dict)
    for host, by_probe in features:
        for probe, own in by_probe.items() if host in traits else ():
            groups[probe, _kind_of_node(traits[host])][host] = own
    return groups


class TwinJudge:
    """Nodes that only the baseline has vote too. So do those of the history, if they outnumber the run's."""

    def __init__(self, run: Run, traits: dict[str, Traits], limits_of: LimitsOf) -> None:
        self._hosts, self._traits, self._limits_of = run.hosts, traits, limits_of
        earlier = run.baseline.get("features", {}) if run.baseline else {}
        all_traits = (run.baseline["traits"] if run.baseline else {}) | traits
        features = features_by_host(run)
        self.of_the_run = like_nodes(features.items(), traits)
        groups = like_nodes((*earlier.items(), *features.items()), all_traits) if earlier else self.of_the_run
        self._votes = {key: votes_of(nodes.values()) for key, nodes in groups.items()}
        self._twins = {key: _twins(votes) for key, votes in self._votes.items()}

    def _twins_of(self, host: str, probe: str, traits: Traits) -> Twins | None:
        key, past = (probe, _kind_of_node(traits)), self._hosts[host].past
        remembered = past.get("twins", {}).get(probe) if past else None
        if key in self._votes and remembered and remembered["voters"] > self._votes[key]["voters"]:
            return _twins(self._votes[key], remembered)
        return self._twins.get(key)

    def judged(self, host: str, record: Record) -> Record:
        """The record, with the findings that stand once the host's twins are known."""
        rules, traits = PROBES[record["probe"]].twin_rules, self._traits.get(host)
        if not (rules and traits and (twins := self._twins_of(host, record["probe"], traits))):
            return record
        limits = self._limits_of(host, traits["model"])
        if twins.voters < limits[DRIFT_MIN_NODES]:
            return record
        replaced = {check.name for check in rules.checks}
        kept = [finding for finding in record["findings"] if finding["check"] not in replaced]
        found = rules.judge(record, twins._replace(agree_percent=limits[DRIFT_AGREE_PERCENT]))
        return {**record, "findings": [*kept, *found]}
