"""Who a part's or a node's peers are, and what they last measured. Without that, a node retested alone has no peers."""

from __future__ import annotations

import datetime
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from typing import Any

from ...module_utils._core.comparison import Feature
from ...module_utils._probes.catalog import PROBES
from .._runs.codec import encode
from .._runs.past import Features, FeatureVotes, Sample, Traits
from .._runs.run import Host
from .samples import GroupKey, Samples
from .traits import model_and_server, traits_of

ENOUGH_PEERS = 64
_VALUES_FRESH_DAYS = 30
_FEATURES_FRESH_DAYS = 90  # A node that has not been seen for longer has probably left the fleet.

Cohort = dict[str, tuple[str, Any]]  # by host, the latest last: when it was seen, and its samples or its features
Cohorts = MutableMapping[str, Cohort]
NodeGroup = tuple[str, tuple[str, int]]  # a probe, and a kind of node


def date_days_before(at: str, days: int) -> str:
    return (datetime.date.fromisoformat(at[:10]) - datetime.timedelta(days)).isoformat()


def cohort_key(group: GroupKey | NodeGroup) -> str:
    return encode(group).decode()


def kind_of_node(traits: Traits) -> tuple[str, int]:
    """A cloud's guests of 1, 2, 4 and 8 GPUs can have one name. A node that has lost a GPU stays with its kind."""
    return model_and_server(traits), (int(traits.get("gpu_count") or 1) - 1).bit_length()


def features_of_host(host: Host) -> Features:
    """What each probe compares among like nodes."""
    found: Features = {}
    for record in sorted(host.records.values(), key=lambda record: "from_run" not in record):
        rules = PROBES[record["probe"]].twin_rules
        if rules and (features := rules.features(record)) is not None:
            found[record["probe"]] = dict(features)
    return found


def _node_groups(host: Host) -> dict[NodeGroup, Mapping[str, Feature]]:
    if not (traits := traits_of(host.info, host.records.values())):
        return {}
    return {(probe, kind_of_node(traits)): own for probe, own in features_of_host(host).items()}


def _sample_groups(measured: Iterable[Samples]) -> dict[GroupKey, list[Sample]]:
    groups: dict[GroupKey, list[Sample]] = defaultdict(list)
    for samples in measured:
        for alike, own in samples.by_key.items():
            groups[alike.group] += own
    return groups


def _join(cohorts: Cohorts, key: str, host: str, at: str, content: object) -> Cohort:
    cohort = cohorts.get(key) or {}
    cohort.pop(host, None)
    cohort[host] = at, content
    cohorts[key] = cohort
    return cohort


def join_cohorts(cohorts: Cohorts, host: Host, samples: Samples, at: str) -> None:
    for group, own in _sample_groups([samples]).items():
        cohort = _join(cohorts, cohort_key(group), host.name, at, own)
        if len(cohort) > ENOUGH_PEERS:
            del cohort[next(iter(cohort))]
    for node_group, features in _node_groups(host).items():
        _join(cohorts, cohort_key(node_group), host.name, at, features)


def _others(cohorts: Cohorts, group: GroupKey | NodeGroup, hosts: Collection[str], since: str) -> list[Any]:
    """None is a host of the run, whose earlier parts may have been taken out for being slow."""
    cohort = cohorts.get(cohort_key(group)) or {}
    return [content for host, (at, content) in cohort.items() if at >= since and host not in hosts]


def remembered_samples(cohorts: Cohorts, measured: Mapping[str, Samples], at: str) -> list[list[Any]]:
    """For the groups of which the run itself has few values."""
    sizes = Counter[GroupKey]()
    for samples in measured.values():
        for _sheet, batch in samples.batches:
            sizes[batch.key.group] += len(batch.values)
    peers = []
    for group in (group for group, size in sizes.items() if size < ENOUGH_PEERS):
        others = [
            list(each)
            for own in _others(cohorts, group, measured, date_days_before(at, _VALUES_FRESH_DAYS))
            for each in own
        ]
        # Every so many are taken, so that they come from many hosts.
        peers += others[:: max(len(others) // ENOUGH_PEERS, 1)][-ENOUGH_PEERS:]
    return peers


def votes_of(nodes: Collection[Mapping[str, Feature]]) -> FeatureVotes:
    counts: dict[str, Counter[Feature]] = defaultdict(Counter)
    for node in nodes:
        for feature, value in node.items():
            counts[feature][value] += 1
    return {"voters": len(nodes), "counts": {feature: list(values.items()) for feature, values in counts.items()}}


def remembered_votes(cohorts: Cohorts, hosts: Mapping[str, Host], at: str) -> dict[str, dict[str, FeatureVotes]]:
    """By host and probe, where the like nodes that are not in the run outnumber those that are."""
    members: dict[NodeGroup, list[str]] = defaultdict(list)
    for name, host in hosts.items():
        for group in _node_groups(host):
            members[group].append(name)
    found: dict[str, dict[str, FeatureVotes]] = defaultdict(dict)
    for group, names in members.items():
        others = _others(cohorts, group, hosts, date_days_before(at, _FEATURES_FRESH_DAYS))
        if len(others) > len(names):
            votes = votes_of(others)
            for name in names:
                found[name][group[0]] = votes
    return found
