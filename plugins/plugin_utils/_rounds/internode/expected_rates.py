"""What the ports of a trial can carry. The floors are shares of that.

Finds the rate that like trials reach, against which each is held.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ....module_utils._hardware.pci.links import NEAREST_FIRST
from ....module_utils._probes.internode.diagnosis import rate_of
from ....module_utils._probes.internode.record import Trial
from ....module_utils._probes.internode.schedule import Rail
from .network_test import NetworkPairing, PlannedTrial, RoundsNode


def _of_one_gpu(rails: list[Rail]) -> float:
    """NCCL gives a GPU all of its nearest ports, and they share the GPU's PCIe link."""
    nearest = min((rail["distance"] for rail in rails), key=NEAREST_FIRST.index)
    total_gbs = sum(rail["rate_gbit"] or 0 for rail in rails if rail["distance"] == nearest) / 8
    return min(total_gbs, rails[0]["gpu_link_gbs"] or total_gbs)


def _of_one_node(node: RoundsNode, numbers: Sequence[int], gpu_count: int) -> float:
    by_gpu: dict[str, list[Rail]] = defaultdict(list)
    for number in numbers:
        by_gpu[node.rails[number]["gpu"]].append(node.rails[number])
    return sum(sorted(map(_of_one_gpu, by_gpu.values()))[:gpu_count])


def capacity_gbs(numbers: Sequence[int], members: Sequence[RoundsNode]) -> float:
    """Of the rails with these numbers together, one way. 0 if it is not known."""
    gpu_count = min(len(each.roll_call["gpus"]) for each in members)
    return min(_of_one_node(each, numbers, gpu_count) for each in members)


_ENOUGH_PAIRS = 4


class Rated(NamedTuple):
    """A trial whose rate is judged, as one end has it."""

    host: str
    meeting: NetworkPairing
    trial: Trial
    likeness: Hashable
    kinship: Hashable  # Looser: it leaves out the details in which one node may differ from its twins.


def likeness_and_kinship(bout: PlannedTrial, members: Sequence[RoundsNode]) -> tuple[Hashable, Hashable]:
    def end(each: RoundsNode) -> str:
        rails = [each.rails[number] for number in bout.rails]
        gpus = None if bout.rail is not None else len(each.roll_call["gpus"])
        return repr((gpus, sorted({(rail["model"] or "", rail["rate_gbit"] or 0, rail["distance"]) for rail in rails})))

    size, models = min(each.parameters["size_bytes"] for each in members), frozenset(each.model for each in members)
    kinds = frozenset(
        (each.rails[rail]["fabric"], each.rails[rail]["rate_gbit"]) for each in members for rail in bout.rails
    )
    kin = members[0].group, size, models, kinds
    return (kin, len(bout.rails), *sorted(map(end, members))), (kin, bout.rail)


def _near_and_far(alike: list[Rated]) -> list[list[Rated]]:
    """Uplinks may be fewer by design, so paths between racks are compared only with each other, if there are enough."""
    spans = [[each for each in alike if each.meeting["far"] == far] for far in (False, True)]
    return spans if all(len({each.meeting["id"] for each in span}) >= _ENOUGH_PAIRS for span in spans) else [alike]


def _typical_gbs(alike: list[Rated]) -> float | None:
    """The upper quartile of each port's best. It is a sound pair's even where most pairs have a bad end."""
    best: dict[tuple[str, int | None], float] = {}
    for each in alike:
        if rate := rate_of(each.trial)[0]:
            best[each.host, each.trial["rail"]] = max(rate, best.get((each.host, each.trial["rail"]), 0))
    return sorted(best.values())[math.ceil(0.75 * len(best)) - 1] if best else None


def _compare_with_kin(alike: list[Rated], by_kinship: dict[Hashable, list[Rated]]) -> None:
    """A node that is one of a kind, as after a card was replaced, would else be compared only with itself."""
    odd = set.intersection(*(set(each.meeting["hosts"]) for each in alike))
    for each in alike if odd else ():
        kin = [other for other in by_kinship[each.kinship] if odd.isdisjoint(other.meeting["hosts"])]
        kin = [other for other in kin if other.meeting["far"] == each.meeting["far"]] or kin
        if shares := [gbs / (other.trial["nominal_gbs"] or 1) for other in kin if (gbs := other.trial["typical_gbs"])]:
            by_kin = round(statistics.median(shares) * (each.trial["nominal_gbs"] or 1), 2)
            each.trial["typical_gbs"] = max(by_kin, each.trial["typical_gbs"] or 0)


def add_typical_rates(rated: list[Rated]) -> None:
    by_likeness: dict[Hashable, list[Rated]] = defaultdict(list)
    by_kinship: dict[Hashable, list[Rated]] = defaultdict(list)
    for each in rated:
        by_likeness[each.likeness].append(each)
        by_kinship[each.kinship].append(each)
    for span in (span for alike in by_likeness.values() for span in _near_and_far(alike)):
        typical = _typical_gbs(span)
        for each in span:
            each.trial["typical_gbs"] = typical
    for alike in by_likeness.values():
        _compare_with_kin(alike, by_kinship)
