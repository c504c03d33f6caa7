"""Which pairs of GPUs copy at the same time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ..._core.info import GpuInfo
from ..._hardware.nvml.nvlinks import Bundles
from ..._hardware.routes import Route, route_between
from ..._judging.blame import Link
from .record import Pair, pair_of


def routes_among(host_root: str, gpus: Sequence[GpuInfo], bundles: Mapping[str, Bundles]) -> dict[Link, Route]:
    return {
        (source["pci_address"] or "", target["pci_address"] or ""): route_between(host_root, source, target, bundles)
        for source, target in itertools.permutations(gpus, 2)
    }


def _as_in_a_tournament(gpus: list[str]) -> Iterator[Pair]:
    """Every pair, in an order in which each GPU has one partner before any has its next."""
    seats: list[str | None] = [*gpus, None] if len(gpus) % 2 else [*gpus]
    for _ in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats))
        yield from (pair_of((one, other)) for one, other in facing if one and other)
        seats.insert(1, seats.pop())


def rounds(routes: Mapping[Link, Route]) -> list[list[Pair]]:
    """`routes` has both ways of each pair to test. The pairs of one round share no GPU and no link."""
    planned: list[tuple[list[Pair], set[str]]] = []
    for pair in _as_in_a_tournament(sorted({source for source, _target in routes})):
        if pair not in routes:
            continue
        needs = {*pair, *routes[pair].uses, *routes[pair[1], pair[0]].uses}
        if not any(needs.isdisjoint(taken) for _pairs, taken in planned):
            planned.append(([], set()))
        pairs, taken = next(each for each in planned if needs.isdisjoint(each[1]))
        pairs.append(pair)
        taken |= needs
    return [pairs for pairs, _taken in planned]
