"""Finds nodes that differ from most like nodes ("twins": the same GPU model, server model and about as many GPUs).

`judge_drift` compares *traits*: versions and settings, such as the driver's version. `TwinJudge` compares *features*,
which each probe defines for itself, such as which network ports are up, and the digests of like GPUs' results.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TypedDict

from ...module_utils._core.comparison import Feature, Majority, Twins
from ...module_utils._core.digests import DigestVotes
from ...module_utils._core.finding import Finding
from ...module_utils._core.record import Record
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import DRIFT, DRIFT_AGREE_PERCENT, DRIFT_MIN_NODES
from .._runs.past import Features, FeatureVotes, Traits
from .._runs.run import Host, Run
from .._state.cohorts import ENOUGH_PEERS, NodeGroup, features_of_host, kind_of_node, votes_of
from .._state.traits import TRAITS, hosts_by_trait_value
from .outliers import HostFinding, LimitsOf, PeerCounts

_CHANGED_SERIAL_ACTION = (
    "If the part was replaced, nothing. Otherwise check that the inventory name still leads to the same machine."
)


class Drift(TypedDict):
    """A version or setting on which like nodes disagree, as the report shows it."""

    model: str
    trait: str
    label: str
    values: dict[str, int]  # how many nodes have each value


def judge_drift(
    traits: dict[str, Traits], baseline: dict[str, Traits], limits_of: LimitsOf, peers: PeerCounts
) -> tuple[list[Drift], list[HostFinding]]:
    """Return the versions and settings on which like nodes disagree, and findings for the nodes in the minority.

    Nodes that are in the baseline but not in this run also count towards the majority.
    """
    table: list[Drift] = []
    findings: list[HostFinding] = []
    voting = traits | {host: node for host, node in baseline.items() if host not in traits}
    for (kind, key), values in sorted(hosts_by_trait_value(voting).items()):
        trait, counts = TRAITS[key], {value: len(hosts) for value, hosts in values}
        if len(values) > 1:
            table.append({"model": kind, "trait": key, "label": trait.label, "values": counts})
        usual, voters, comparison = values[0][0], sum(counts.values()), f"{DRIFT.name} {key}"
        hosts_in_run = ((host, value) for value, hosts in values for host in hosts if host in traits)
        for host, value in hosts_in_run:
            limits = limits_of(host, traits[host]["model"])
            if trait.threshold and limits[trait.threshold] is not None:
                # The user has stated the right value, so the majority does not matter. Record that there were enough
                # like nodes, so that this run can clear an earlier finding.
                peers[host][comparison] = ENOUGH_PEERS
            elif value == usual:
                peers[host][comparison] = voters
            elif voters >= limits[DRIFT_MIN_NODES] and 100 * counts[usual] >= limits[DRIFT_AGREE_PERCENT] * voters:
                peers[host][comparison] = voters
                actual = traits[host][key]
                message = f"The {trait.label} is {actual}; {counts[usual]:,} of {voters:,} like nodes have {usual}."
                findings.append((host, {**DRIFT.warn(message, measured=actual, limit=usual), "trait": key}))
    for host, node in traits.items():
        findings += [(host, finding) for finding in _changed_unique_traits(baseline.get(host, {}), node)]
    return table, findings


def _changed_unique_traits(baseline: Traits, node: Traits) -> Iterator[Finding]:
    """Yield a warning for each value unique to the node, such as its serial, that differs from the baseline."""
    for key, trait in TRAITS.items():
        if trait.unique and node.get(key) and baseline.get(key) not in (None, node[key]):
            message = f"The {trait.label} is {node[key]}; in the baseline it was {baseline[key]}."
            yield DRIFT.warn(message, measured=node[key], limit=baseline[key], action=_CHANGED_SERIAL_ACTION)


def features_by_host(run: Run) -> dict[str, Features]:
    return {name: features for name, host in run.hosts.items() if (features := features_of_host(host))}


class TwinJudge:
    """Applies the probes' rules that compare a node with most like nodes, such as to find a port down only here.

    The majority includes nodes that are only in the baseline. It also includes the history's other nodes, if they
    outnumber those of the run. Digests are compared only within the run.
    """

    def __init__(self, run: Run, traits: dict[str, Traits], limits_of: LimitsOf) -> None:
        self._hosts, self._traits, self._limits_of = run.hosts, traits, limits_of
        baseline_features = run.baseline["features"] if run.baseline else {}
        all_traits = (run.baseline["traits"] if run.baseline else {}) | traits
        groups: dict[NodeGroup, dict[str, Mapping[str, Feature]]] = defaultdict(dict)  # The inner key is the host.
        for host, by_probe in (*baseline_features.items(), *features_by_host(run).items()):
            if host in all_traits:
                for probe, features in by_probe.items():
                    groups[probe, kind_of_node(all_traits[host])][host] = features
        self._votes = {group: votes_of(nodes.values()) for group, nodes in groups.items()}
        self._twins = {group: _count_majorities(votes) for group, votes in self._votes.items()}
        by_probe_name: dict[str, list[Record]] = defaultdict(list)
        for record in (record for host in run.hosts.values() for record in host.records.values()):
            by_probe_name[record["probe"]].append(record)
        self._digest_votes = {
            name: [DigestVotes(rules, records) for rules in PROBES[name].fleet_rules.digest_rules]
            for name, records in by_probe_name.items()
        }

    def rejudged(self, host: str, record: Record) -> Record:
        """Return the record, with findings that take like nodes into account in place of those the node made alone."""
        replaced: set[str] = set()
        compared: list[Finding] = []
        rules = PROBES[record["probe"]].fleet_rules.twin_rules
        if rules and (twins := self._twins_if_enough(host, record["probe"])):
            replaced.update(check.name for check in rules.checks)
            compared += rules.judge(record, twins)
        for votes in self._digest_votes[record["probe"]]:
            replaced.update(check.name for check in votes.rules.checks)
            compared += votes.findings(record)
        if not replaced:
            return record
        kept = [finding for finding in record["findings"] if finding["check"] not in replaced]
        return {**record, "findings": kept + compared}

    def peer_counts(self, host: Host) -> dict[str, int]:
        """Return, by check, how many like nodes the host was compared with. For digests, count those nodes' GPUs."""
        counts = {}
        for record in host.records.values():
            rules = PROBES[record["probe"]].fleet_rules.twin_rules
            if rules and (twins := self._twins_if_enough(host.name, record["probe"])):
                counts.update({check.name: twins.voters for check in rules.checks})
            for votes in self._digest_votes[record["probe"]]:
                if voters := votes.voters_on_other_nodes(record):
                    counts |= {votes.rules.outvoted.name: voters, votes.rules.undecided.name: voters}
        return counts

    def _twins_if_enough(self, host: str, probe: str) -> Twins | None:
        traits = self._traits.get(host)
        if not (traits and (twins := self._twins_of(host, probe, traits))):
            return None
        limits = self._limits_of(host, traits["model"])
        if twins.voters < limits[DRIFT_MIN_NODES]:
            return None
        return twins._replace(agree_percent=limits[DRIFT_AGREE_PERCENT])

    def _twins_of(self, host: str, probe: str, traits: Traits) -> Twins | None:
        group, past = (probe, kind_of_node(traits)), self._hosts[host].past
        from_history = past["twins"].get(probe) if past else None
        if group in self._votes and from_history and from_history["voters"] > self._votes[group]["voters"]:
            return _count_majorities(self._votes[group], from_history)
        return self._twins.get(group)


def _count_majorities(*all_votes: FeatureVotes) -> Twins:
    """Find each feature's commonest value among like nodes. A node that lacks the feature counts as having None."""
    voters = sum(votes["voters"] for votes in all_votes)
    totals: dict[str, Counter[Feature]] = defaultdict(Counter)
    for votes in all_votes:
        for feature, counts in votes["counts"].items():
            totals[feature].update(dict(counts))
    for values in totals.values():
        values[None] += voters - sum(values.values())
    commonest = {feature: Majority(*values.most_common(1)[0], voters) for feature, values in totals.items()}
    usual = tuple(feature for feature, majority in commonest.items() if majority.value is not None)
    return Twins(commonest, voters, DRIFT_AGREE_PERCENT.default, usual)
