"""The versions and settings of each GPU model's nodes, and which nodes have which."""

from __future__ import annotations

from collections import defaultdict

from ..._state.traits import TRAITS, hosts_by_trait_value
from ..report import Report

Values = list[tuple[str, list[str]]]  # each with its hosts, the commonest first


def versions_by_model(report: Report) -> dict[str, dict[str, Values]]:
    nodes = {name: traits for name in report.hosts if (traits := report.fleet.traits.get(name))}
    found: dict[str, dict[str, Values]] = defaultdict(dict)
    order = list(TRAITS)
    for (kind, key), values in sorted(
        hosts_by_trait_value(nodes).items(), key=lambda pair: (pair[0][0], order.index(pair[0][1]))
    ):
        found[kind][TRAITS[key].label] = values
    return found
