"""Decides which pairs of GPUs copy at the same time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ..._core.info import GpuInfo
from ..._hardware.device import Bundles
from ..._hardware.routes import Route, route_between
from ..._rules.blame import Link
from .record import Pair, pair_of


def routes_among(host_root: str, gpus: Sequence[GpuInfo], bundles: Mapping[str, Bundles]) -> dict[Link, Route]:
    return {
        (source["pci_address"] or "", target["pci_address"] or ""): route_between(host_root, source, target, bundles)
        for source, target in itertools.permutations(gpus, 2)
    }


def _round_robin_pairs(gpus: list[str]) -> Iterator[Pair]:
    """Yield every pair, in an order in which each GPU gets one partner before any GPU gets its next partner."""
    circle: list[str | None] = [*gpus]
    if len(gpus) % 2:
        circle.append(None)  # With an odd number of GPUs, one GPU is left without a partner each time.
    for _ in range(len(circle) - 1):
        for one, other in zip(circle[: len(circle) // 2], reversed(circle)):
            if one and other:
                yield pair_of((one, other))
        circle.insert(1, circle.pop())


def rounds(routes: Mapping[Link, Route]) -> list[list[Pair]]:
    """Group the pairs into rounds, so that the pairs of one round share no GPU and no physical link.

    `routes` has both directions of each pair to test.
    """
    planned: list[tuple[list[Pair], set[str]]] = []  # each round's pairs, and the GPUs and links that they use
    for pair in _round_robin_pairs(sorted({source for source, _target in routes})):
        if pair not in routes:
            continue
        needs = {*pair, *routes[pair].uses, *routes[pair[1], pair[0]].uses}
        for pairs, in_use in planned:
            if needs.isdisjoint(in_use):
                pairs.append(pair)
                in_use.update(needs)
                break
        else:
            planned.append(([pair], needs))
    return [pairs for pairs, _in_use in planned]
