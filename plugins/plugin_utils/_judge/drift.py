"""Nodes whose versions or settings differ from their peers'."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ...module_utils._core.finding import Finding
from ...module_utils._judging.fleet_checks import DRIFT, DRIFT_AGREE_PERCENT, DRIFT_MIN_NODES
from .._runs.baseline import Traits
from .._state.cohorts import ENOUGH_PEERS
from .._state.traits import TRAITS, votes
from .outliers import HostFinding, LimitsOf, Peers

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
    traits: dict[str, Traits], earlier: dict[str, Traits], limits_of: LimitsOf, peers: Peers
) -> tuple[list[Drift], list[HostFinding]]:
    """Every trait on which like nodes disagree, and the findings. Nodes that only `earlier` has vote too."""
    table: list[Drift] = []
    findings: list[HostFinding] = []
    voting = traits | {host: node for host, node in earlier.items() if host not in traits}
    for (kind, key), values in sorted(votes(voting).items()):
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
