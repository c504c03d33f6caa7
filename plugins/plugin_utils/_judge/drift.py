"""Nodes whose versions or settings differ from their peers'.

Applies each probe's rules that need to know what like nodes have.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypedDict

from ...module_utils._core.comparison import Feature, Majority, Twins
from ...module_utils._core.finding import Finding
from ...module_utils._core.record import Record
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import DRIFT, DRIFT_AGREE_PERCENT, DRIFT_MIN_NODES
from .._runs.past import Features, FeatureVotes, Traits
from .._runs.run import Host, Run
from .._state.cohorts import ENOUGH_PEERS, NodeGroup, features_of_host, kind_of_node, votes_of
from .._state.traits import TRAITS, hosts_by_trait_value
from .outliers import HostFinding, LimitsOf, PeerCounts

_REPLACED = (
    "If the part was replaced, nothing. Otherwise check that the inventory name still leads to the same machine."
)


class Drift(TypedDict):
    model: str
    trait: str
    label: str
    values: dict[str, int]  # how many nodes have each


def _changed_since(earlier: Traits, node: Traits) -> Iterator[Finding]:
    for key, trait in TRAITS.items():
        if trait.unique and node.get(key) and earlier.get(key) not in (None, node[key]):
            message = f"The {trait.label} is {node[key]}; in the baseline it was {earlier[key]}."
            yield DRIFT.warn(message, measured=node[key], limit=earlier[key], action=_REPLACED)


def judge_drift(
    traits: dict[str, Traits], earlier: dict[str, Traits], limits_of: LimitsOf, peers: PeerCounts
) -> tuple[list[Drift], list[HostFinding]]:
    """Every trait on which like nodes disagree, and the findings. Nodes that only `earlier` has vote too."""
    table: list[Drift] = []
    findings: list[HostFinding] = []
    voting = traits | {host: node for host, node in earlier.items() if host not in traits}
    for (kind, key), values in sorted(hosts_by_trait_value(voting).items()):
        trait, counted = TRAITS[key], {value: len(hosts) for value, hosts in values}
        if len(values) > 1:
            table.append({"model": kind, "trait": key, "label": trait.label, "values": counted})
        (usual, usual_hosts), voters = values[0], sum(counted.values())
        for value, host in ((value, host) for value, hosts in values for host in hosts if host in traits):
            limits, comparison = limits_of(host, traits[host]["model"]), f"{DRIFT.name} {key}"
            if trait.threshold and limits[trait.threshold] is not None:  # What is stated outweighs any vote.
                peers[host][comparison] = ENOUGH_PEERS
            elif value == usual:
                peers[host][comparison] = voters
            elif voters >= limits[DRIFT_MIN_NODES] and 100 * len(usual_hosts) >= limits[DRIFT_AGREE_PERCENT] * voters:
                peers[host][comparison], own = voters, traits[host][key]
                message = f"The {trait.label} is {own}; {len(usual_hosts):,} of {voters:,} like nodes have {usual}."
                findings.append((host, {**DRIFT.warn(message, measured=own, limit=usual), "trait": key}))
    findings += [
        (host, found) for host, node in traits.items() for found in _changed_since(earlier.get(host, {}), node)
    ]
    return table, findings


def features_by_host(run: Run) -> dict[str, Features]:
    return {name: features for name, host in run.hosts.items() if (features := features_of_host(host))}


def _twins(*all_votes: FeatureVotes) -> Twins:
    voters = sum(each["voters"] for each in all_votes)
    votes: dict[str, Counter[Feature]] = defaultdict(Counter)
    for feature, counts in (item for each in all_votes for item in each["counts"].items()):
        votes[feature].update(dict(counts))
    for values in votes.values():
        values[None] += voters - sum(values.values())
    commonest = {feature: Majority(*values.most_common(1)[0], voters) for feature, values in votes.items()}
    usual = tuple(feature for feature, majority in commonest.items() if majority.value is not None)
    return Twins(commonest, voters, DRIFT_AGREE_PERCENT.default, usual)


Groups = dict[NodeGroup, dict[str, Mapping[str, Feature]]]  # and then by host


def _like_nodes(features: Iterable[tuple[str, Features]], traits: dict[str, Traits]) -> Groups:
    """They have one size, and one model of GPU and of server."""
    groups: Groups = defaultdict(dict)
    for host, by_probe in features:
        for probe, own in by_probe.items() if host in traits else ():
            groups[probe, kind_of_node(traits[host])][host] = own
    return groups


class TwinJudge:
    """Nodes that only the baseline has vote too. So do those of the history, if they outnumber the run's."""

    def __init__(self, run: Run, traits: dict[str, Traits], limits_of: LimitsOf) -> None:
        self._hosts, self._traits, self._limits_of = run.hosts, traits, limits_of
        earlier = run.baseline["features"] if run.baseline else {}
        all_traits = (run.baseline["traits"] if run.baseline else {}) | traits
        groups = _like_nodes((*earlier.items(), *features_by_host(run).items()), all_traits)
        self._votes = {key: votes_of(nodes.values()) for key, nodes in groups.items()}
        self._twins = {key: _twins(votes) for key, votes in self._votes.items()}

    def _twins_of(self, host: str, probe: str, traits: Traits) -> Twins | None:
        key, past = (probe, kind_of_node(traits)), self._hosts[host].past
        remembered = past["twins"].get(probe) if past else None
        if key in self._votes and remembered and remembered["voters"] > self._votes[key]["voters"]:
            return _twins(self._votes[key], remembered)
        return self._twins.get(key)

    def _enough_twins(self, host: str, probe: str) -> Twins | None:
        traits = self._traits.get(host)
        if not (PROBES[probe].twin_rules and traits and (twins := self._twins_of(host, probe, traits))):
            return None
        limits = self._limits_of(host, traits["model"])
        if twins.voters < limits[DRIFT_MIN_NODES]:
            return None
        return twins._replace(agree_percent=limits[DRIFT_AGREE_PERCENT])

    def peers_of(self, host: Host) -> dict[str, int]:
        """By check, among how many like nodes it was judged."""
        return {
            check.name: twins.voters
            for record in host.records.values()
            if (rules := PROBES[record["probe"]].twin_rules)
            and (twins := self._enough_twins(host.name, record["probe"]))
            for check in rules.checks
        }

    def judged(self, host: str, record: Record) -> Record:
        """The record, with the findings that stand once the host's twins are known."""
        rules = PROBES[record["probe"]].twin_rules
        if not (rules and (twins := self._enough_twins(host, record["probe"]))):
            return record
        replaced = {check.name for check in rules.checks}
        kept = [finding for finding in record["findings"] if finding["check"] not in replaced]
        return {**record, "findings": [*kept, *rules.judge(record, twins)]}
