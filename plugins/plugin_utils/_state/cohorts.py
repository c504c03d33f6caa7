"""Cohorts: what like parts last measured, and which features like nodes last had, remembered from earlier runs.

A feature is a property on which like nodes should agree, such as a port's rate.

A node that is retested alone has no other node in its run to be compared with, so it is compared with its cohorts.
"""

from __future__ import annotations

import datetime
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, MutableMapping
from typing import Any

from ...module_utils._core.comparison import Feature
from ...module_utils._core.tray import rack_of
from ...module_utils._probes.catalog import PROBES
from .._runs.codec import encode
from .._runs.past import Features, FeatureVotes, KnownTray, Sample, Traits
from .._runs.run import Host
from .samples import GroupKey, Samples
from .traits import model_and_server, traits_of

ENOUGH_PEERS = 64
_MAX_SAMPLE_AGE_DAYS = 30
_MAX_FEATURE_AGE_DAYS = 90  # A node that has not been seen for longer has probably left the fleet.
_TRAYS = "trays"  # the key of the cohort that has every tray of an NVLink rack

Cohort = dict[str, tuple[str, Any]]  # by host, oldest first: when the host was seen, and its samples or its features
Cohorts = MutableMapping[str, Cohort]  # by `cohort_key`
NodeGroup = tuple[str, tuple[str, int]]  # a probe's name, and a `kind_of_node`


def date_days_before(at: str, days: int) -> str:
    return (datetime.date.fromisoformat(at[:10]) - datetime.timedelta(days)).isoformat()


def cohort_key(group: GroupKey | NodeGroup) -> str:
    return encode(group).decode()


def kind_of_node(traits: Traits) -> tuple[str, int]:
    """Return a value that is equal for like nodes: the GPU and server models, and a size class.

    A cloud's virtual machines with 1, 2, 4 and 8 GPUs can share a server model, so size matters. The class rounds the
    GPU count up to a power of two, so that a node that has lost one of 8 GPUs is still compared with 8-GPU nodes.
    """
    size_class = (int(traits.get("gpu_count") or 1) - 1).bit_length()
    return model_and_server(traits), size_class


def features_of_host(host: Host) -> Features:
    """Return, by probe, the host's features that the probe compares among like nodes."""
    by_probe: Features = {}
    # This validation's records come last, so they win over older records that a merge of runs has added.
    for record in sorted(host.records.values(), key=lambda record: "from_run" not in record):
        rules = PROBES[record["probe"]].fleet_rules.twin_rules
        if rules and (features := rules.features(record)) is not None:
            by_probe[record["probe"]] = dict(features)
    return by_probe


def _features_by_group(host: Host) -> dict[NodeGroup, Mapping[str, Feature]]:
    if not (traits := traits_of(host.info, host.records.values())):
        return {}
    return {(probe, kind_of_node(traits)): features for probe, features in features_of_host(host).items()}


def known_tray(host: Host) -> KnownTray | None:
    if not (host.info and (tray := host.tray)):
        return None
    return {"rack": rack_of(tray), "domain": tray["domain"], "model": host.info["model"]}


def remembered_trays(cohorts: Cohorts, at: str) -> dict[str, KnownTray]:
    since = date_days_before(at, _MAX_FEATURE_AGE_DAYS)
    return {host: tray for host, (seen_at, tray) in (cohorts.get(_TRAYS) or {}).items() if seen_at >= since}


def join_cohorts(cohorts: Cohorts, host: Host, samples: Samples, at: str) -> None:
    """Put the host's new samples and features into their cohorts, in place of its earlier ones."""
    by_group: dict[GroupKey, list[Sample]] = defaultdict(list)
    for key, key_samples in samples.by_key.items():
        by_group[key.group] += key_samples
    for group, group_samples in by_group.items():
        cohort = _join(cohorts, cohort_key(group), host.name, at, group_samples)
        if len(cohort) > ENOUGH_PEERS:
            oldest_host = next(iter(cohort))
            del cohort[oldest_host]
    for node_group, features in _features_by_group(host).items():
        _join(cohorts, cohort_key(node_group), host.name, at, features)
    if tray := known_tray(host):
        _join(cohorts, _TRAYS, host.name, at, tray)


def _join(cohorts: Cohorts, key: str, host: str, at: str, content: object) -> Cohort:
    """Make the host the newest member of one cohort, and return that cohort."""
    cohort = cohorts.get(key) or {}
    cohort.pop(host, None)
    cohort[host] = at, content
    cohorts[key] = cohort
    return cohort


def _from_other_hosts(cohorts: Cohorts, group: GroupKey | NodeGroup, hosts: Collection[str], since: str) -> list[Any]:
    """Return the cohort's entries since this date, without those of `hosts`, the hosts of the present run.

    Their remembered entries may describe parts that have since been replaced.
    """
    cohort = cohorts.get(cohort_key(group)) or {}
    return [content for host, (at, content) in cohort.items() if at >= since and host not in hosts]


def remembered_samples(cohorts: Cohorts, measured: Mapping[str, Samples], at: str) -> list[list[Any]]:
    """Return other hosts' samples, as lists, for each group of like parts in which the run itself has few values."""
    sizes = Counter[GroupKey]()
    for samples in measured.values():
        for _table, batch in samples.batches:
            sizes[batch.key.group] += len(batch.values)
    peers = []
    for group, size in sizes.items():
        if size < ENOUGH_PEERS:
            by_host = _from_other_hosts(cohorts, group, measured, date_days_before(at, _MAX_SAMPLE_AGE_DAYS))
            others = [list(sample) for host_samples in by_host for sample in host_samples]
            step = max(len(others) // ENOUGH_PEERS, 1)  # Take every nth sample, so that they come from many hosts.
            peers += others[::step][-ENOUGH_PEERS:]
    return peers


def votes_of(nodes: Collection[Mapping[str, Feature]]) -> FeatureVotes:
    """Count how many of the nodes have each value of each feature."""
    counts: dict[str, Counter[Feature]] = defaultdict(Counter)
    for node in nodes:
        for feature, value in node.items():
            counts[feature][value] += 1
    return {"voters": len(nodes), "counts": {feature: list(values.items()) for feature, values in counts.items()}}


def remembered_votes(cohorts: Cohorts, hosts: Mapping[str, Host], at: str) -> dict[str, dict[str, FeatureVotes]]:
    """Return, by host and probe, how many like nodes outside this run have each value of each feature.

    A host gets these counts only if more of its like nodes are outside the run than in it.
    """
    members: dict[NodeGroup, list[str]] = defaultdict(list)
    for name, host in hosts.items():
        for group in _features_by_group(host):
            members[group].append(name)
    votes_by_host: dict[str, dict[str, FeatureVotes]] = defaultdict(dict)
    for group, names in members.items():
        others = _from_other_hosts(cohorts, group, hosts, date_days_before(at, _MAX_FEATURE_AGE_DAYS))
        if len(others) > len(names):
            probe, votes = group[0], votes_of(others)
            for name in names:
                votes_by_host[name][probe] = votes
    return votes_by_host
