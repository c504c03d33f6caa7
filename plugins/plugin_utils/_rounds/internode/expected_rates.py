"""The two rates that a trial (one NCCL run) is judged against: its ports' capacity, and similar trials' rate."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ....module_utils._hardware.pci.links import NEAREST_FIRST
from ....module_utils._probes.internode.diagnosis import sound_gbs
from ....module_utils._probes.internode.record import Trial
from ....module_utils._probes.internode.schedule import Rail
from .network_test import NetworkPairing, PlannedTrial, RoundsNode

_ENOUGH_PAIRS = 4


def _gpu_capacity_gbs(rails: list[Rail]) -> float:
    """Return the GB/s that one GPU's rails can carry. NCCL uses only the nearest ports, which share the GPU's link."""
    nearest = min((rail["distance"] for rail in rails), key=NEAREST_FIRST.index)
    total_gbs = sum(rail["rate_gbit"] or 0 for rail in rails if rail["distance"] == nearest) / 8
    return min(total_gbs, rails[0]["gpu_link_gbs"] or total_gbs)


def _node_capacity_gbs(node: RoundsNode, rail_numbers: Sequence[int], gpu_count: int) -> float:
    by_gpu: dict[str, list[Rail]] = defaultdict(list)
    for number in rail_numbers:
        by_gpu[node.rails[number]["gpu"]].append(node.rails[number])
    return sum(sorted(map(_gpu_capacity_gbs, by_gpu.values()))[:gpu_count])


def capacity_gbs(rail_numbers: Sequence[int], members: Sequence[RoundsNode]) -> float:
    """Return what these rails together can carry in one direction, or 0 if that is not known."""
    gpu_count = min(node.gpu_count for node in members)
    return min(_node_capacity_gbs(node, rail_numbers, gpu_count) for node in members)


class ComparisonKeys(NamedTuple):
    """Trials with the same key are expected to reach the same rate."""

    exact: Hashable
    loose: Hashable  # ignores the card's model and PCIe position, for a node that no other node matches exactly


class RatedTrial(NamedTuple):
    """A trial whose rate is judged, as one of its two nodes sees it."""

    host: str
    pairing: NetworkPairing
    trial: Trial
    keys: ComparisonKeys


def comparison_keys(trial: PlannedTrial, members: Sequence[RoundsNode]) -> ComparisonKeys:
    def hardware_of(node: RoundsNode) -> str:
        rails = [node.rails[number] for number in trial.rails]
        cards = sorted({(rail["model"] or "", rail["rate_gbit"] or 0, rail["distance"]) for rail in rails})
        return repr((node.gpu_count if trial.rail is None else None, cards))

    size_bytes = min(node.parameters["size_bytes"] for node in members)
    gpu_models = frozenset(node.model for node in members)
    rails = [node.rails[number] for node in members for number in trial.rails]
    group = None if trial.over_nvlink else members[0].group  # An NVLink domain is compared with the others too.
    conditions = group, size_bytes, gpu_models, frozenset((r["fabric"], r["rate_gbit"]) for r in rails)
    return ComparisonKeys((conditions, len(trial.rails), *sorted(map(hardware_of, members))), (conditions, trial.rail))


def _split_near_and_far(like_trials: list[RatedTrial]) -> list[list[RatedTrial]]:
    """Separate trials within a rack from trials between racks, if there are enough pairs of each.

    Traffic between racks may be slower by design.
    """
    near = [rated for rated in like_trials if not rated.pairing["far"]]
    far = [rated for rated in like_trials if rated.pairing["far"]]
    if all(len({rated.pairing["id"] for rated in trials}) >= _ENOUGH_PAIRS for trials in (near, far)):
        return [near, far]
    return [like_trials]


def _typical_gbs(like_trials: list[RatedTrial]) -> float | None:
    """Return the upper quartile of the ports' best rates. That is a healthy rate even if most pairs have a bad node."""
    best: dict[tuple[str, int | None], float] = {}  # by host and rail
    for rated in like_trials:
        if gbs := sound_gbs(rated.trial):
            port = rated.host, rated.trial["rail"]
            best[port] = max(gbs, best.get(port, 0))
    return sorted(best.values())[math.ceil(0.75 * len(best)) - 1] if best else None


def _compare_unique_node_loosely(like_trials: list[RatedTrial], by_loose_key: dict[Hashable, list[RatedTrial]]) -> None:
    """If one node is in all of these trials, raise their `typical_gbs` to what trials with the same loose key reach.

    A node that is one of a kind, as after a card was replaced, would otherwise be compared only with itself.
    """
    unique_hosts = set.intersection(*(set(rated.pairing["hosts"]) for rated in like_trials))
    if not unique_hosts:
        return
    for rated in like_trials:
        similar = [other for other in by_loose_key[rated.keys.loose] if unique_hosts.isdisjoint(other.pairing["hosts"])]
        equally_far = [other for other in similar if other.pairing["far"] == rated.pairing["far"]]
        shares_of_nominal = [
            typical_gbs / (other.trial["nominal_gbs"] or 1)
            for other in equally_far or similar
            if (typical_gbs := other.trial["typical_gbs"])
        ]
        if shares_of_nominal:
            expected_gbs = round(statistics.median(shares_of_nominal) * (rated.trial["nominal_gbs"] or 1), 2)
            rated.trial["typical_gbs"] = max(expected_gbs, rated.trial["typical_gbs"] or 0)


def add_typical_rates(rated_trials: list[RatedTrial]) -> None:
    """Set each trial's `typical_gbs`, the rate that similar trials reach across the fleet."""
    by_exact_key: dict[Hashable, list[RatedTrial]] = defaultdict(list)
    by_loose_key: dict[Hashable, list[RatedTrial]] = defaultdict(list)
    for rated in rated_trials:
        by_exact_key[rated.keys.exact].append(rated)
        by_loose_key[rated.keys.loose].append(rated)
    for like_trials in by_exact_key.values():
        for comparable in _split_near_and_far(like_trials):
            typical_gbs = _typical_gbs(comparable)
            for rated in comparable:
                rated.trial["typical_gbs"] = typical_gbs
    for like_trials in by_exact_key.values():
        _compare_unique_node_loosely(like_trials, by_loose_key)
