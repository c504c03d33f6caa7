"""What the ports of a trial can carry. The floors are shares of that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...module_utils._hardware.pci.links import NEAREST_FIRST
from ...module_utils._probes.internode.agenda import Rail
from .entrant import Entrant


def _of_one_gpu(rails: list[Rail]) -> float:
    """NCCL gives a GPU all of its nearest ports, and they share the GPU's PCIe link."""
    nearest = min((rail["distance"] for rail in rails), key=NEAREST_FIRST.index)
    total_gbs = sum(rail["rate_gbit"] or 0 for rail in rails if rail["distance"] == nearest) / 8
    return min(total_gbs, rails[0]["gpu_link_gbs"] or total_gbs)


def _of_one_node(node: Entrant, numbers: Sequence[int], gpu_count: int) -> float:
    by_gpu: dict[str, list[Rail]] = defaultdict(list)
    for number in numbers:
        by_gpu[node.rails[number]["gpu"]].append(node.rails[number])
    return sum(sorted(map(_of_one_gpu, by_gpu.values()))[:gpu_count])


def capacity_gbs(numbers: Sequence[int], members: Sequence[Entrant]) -> float:
    """Of the rails with these numbers together, one way. 0 if it is not known."""
    gpu_count = min(len(each.roll_call["gpus"]) for each in members)
    return min(_of_one_node(each, numbers, gpu_count) for each in members)
