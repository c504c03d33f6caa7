"""Nodes whose versions or settings differ from their peers'."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ...module_utils._core.finding import Finding
from ...module_utils._judging.fleet_checks import DRIFT, DRIFT_AGREE_PERCENT, DRIFT_MIN_NODES
from .._runs.baseline import Traits
from .._state.traits import TRAITS, votes
from .outliers import HostFinding, LimitsOf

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
    traits: dict[str, Traits], earlier: dict[str, Traits], limits_of: LimitsOf
) -> tuple[list[Drift], list[HostFinding]]:
    """Every trait on which like nodes disagree, and the findings. Nodes that only `earlier` has vote too."""
    table: list[Drift] = []
    findings: list[HostFinding] = []
    voting = traits | {host: node for host, node in earlier.items() if host not in traits}
    for (kind, key), values in sorted(votes(voting).items()):
        if len(values) < 2:
            continue
        trait, counted = TRAITS[key], {value: len(hosts) for value, hosts in values}
        table.append({"model": kind, "trait": key, "label": trait.label, "values": counted})
        usual, voters = values[0][0], sum(counted.values())
        for host in (host for _value, hosts in values[1:] for host in hosts if host in traits):
            value, limits, agreeing = traits[host][key], limits_of(host, traits[host]["model"]), counted[usual]
            settled = voters >= limits[DRIFT_MIN_NODES] and 100 * agreeing >= limits[DRIFT_AGREE_PERCENT] * voters
            if settled and (trait.threshold is None or limits[trait.threshold] is None):
                message = f"The {trait.label} is {value}; {agreeing:,} of {voters:,} like nodes have {usual}."
                findings.append((host, DRIFT.warn(message, measured=value, limit=usual)))
    findings += [
        (host, found) for host, node in traits.items() for found in _changed_since(earlier.get(host, {}), node)
    ]
    return table, findings
