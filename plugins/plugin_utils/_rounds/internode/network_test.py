"""A node that takes part in the rounds.

A meeting of two or more nodes, and the trials that it consists of.

All that the rounds have found so far.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypedDict

from ....module_utils._core.problem import SavedProblem
from ....module_utils._core.threshold import Limits
from ....module_utils._probes.internode.record import InternodeParameters
from ....module_utils._probes.internode.schedule import NetworkDiscovery, Rail, TrialResult


@dataclass
class RoundsNode:
    name: str
    model: str | None  # of its GPUs
    parameters: InternodeParameters
    roll_call: NetworkDiscovery
    limits: Limits
    rails: dict[int, Rail] = field(default_factory=dict)  # by the number that like rails have on all nodes
    rack_mates: int = 0

    @property
    def group(self) -> str | None:
        return self.parameters["group"]

    @property
    def rack(self) -> str | None:
        return self.parameters["rack"]

    @cached_property
    def main_rails(self) -> list[int]:
        """Those of the kind of card with the highest total rate. A storage network's cannot join their ring."""
        by_kind: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for number, rail in self.rails.items():
            by_kind[rail["fabric"], rail["model"]].append(number)

        def merit(numbers: list[int]) -> tuple[float, bool, int]:
            total_gbit = sum(self.rails[number]["rate_gbit"] or 0 for number in numbers)
            return total_gbit, self.rails[numbers[0]]["fabric"] != "RoCE", len(numbers)

        return max(by_kind.values(), key=merit, default=[])


def by_group(entrants: Iterable[RoundsNode]) -> list[list[RoundsNode]]:
    groups: dict[str | None, list[RoundsNode]] = defaultdict(list)
    for entrant in entrants:
        groups[entrant.group].append(entrant)
    return list(groups.values())


def line_up(entrants: list[RoundsNode]) -> dict[str, RoundsNode]:
    """Numbers their rails by slot, so that a port that is down on one node does not shift its others."""
    for group in by_group(entrants):
        slots = {each.name: tuple(rail["slot"] for rail in each.roll_call["rails"]) for each in group}
        layouts = sorted(Counter(slots.values()).items(), key=lambda pair: (-len(pair[0]), -pair[1]))
        racks = Counter(each.rack for each in group)
        for each in group:
            layout = next(layout for layout, _count in layouts if set(slots[each.name]) <= set(layout))
            each.rails = {layout.index(rail["slot"]): rail for rail in each.roll_call["rails"]}
            each.rack_mates = racks[each.rack] - 1 if each.rack else 0
    return {each.name: each for each in entrants}


def common_rails(members: Iterable[RoundsNode]) -> list[int]:
    first, *others = members
    return [
        number
        for number, rail in first.rails.items()
        if all(number in other.rails and other.rails[number]["fabric"] == rail["fabric"] for other in others)
    ]


class NetworkPairing(TypedDict):
    id: str
    round: int
    hosts: list[str]  # The first listens first.
    far: bool
    label: str | None  # a group's; None for a pair


class PlannedTrial(NamedTuple):
    """One team across a meeting's nodes."""

    trial: str
    rail: int | None  # None for all together
    rails: list[int]  # Empty if the nodes have none in common.
    listener: int  # its place among the meeting's hosts
    crosses_to: int | None = None  # the second host's rail, if that is another

    def rails_of(self, place: int) -> list[int]:
        return [self.crosses_to] if place and self.crosses_to is not None else self.rails


def bouts_of(meeting: NetworkPairing, entrants: Mapping[str, RoundsNode]) -> list[PlannedTrial]:
    members = [entrants[name] for name in meeting["hosts"]]
    common = common_rails(members)
    together = [number for number in members[0].main_rails if number in common]
    # EFA's plugin cannot be held to one card.
    alone = [] if meeting["label"] else [number for number in common if members[0].rails[number]["fabric"] != "EFA"]
    # Each node of a pair listens once, so that a closed port shows on either.
    last = PlannedTrial(f"{meeting['id']}/all", None, together, listener=1 if alone else 0)
    return [*(PlannedTrial(f"{meeting['id']}/{number}", number, [number], 0) for number in alone), last]


def crossings_of(meeting: NetworkPairing, entrants: Mapping[str, RoundsNode]) -> list[PlannedTrial]:
    """From each main rail of a pair to another of its plane, if both nodes ask. Each round takes other ones."""
    members = [entrants[name] for name in meeting["hosts"]]
    if meeting["label"] or not all(each.parameters["cross_rails"] for each in members):
        return []
    *alone, together = bouts_of(meeting, entrants)
    planes: dict[tuple[int | None, ...], list[int]] = defaultdict(list)
    for rail in (bout.rails[0] for bout in alone if bout.rail in together.rails):
        planes[tuple(each.rails[rail]["plane"] for each in members)].append(rail)
    ends: list[tuple[int, int]] = []
    for rails in planes.values():
        if len(rails) > 1:
            step = 1 + (meeting["round"] - 1) % (len(rails) - 1)
            ends += zip(rails, rails[step:] + rails[:step])
    return [PlannedTrial(f"{meeting['id']}/{one} to {other}", one, [one], 0, crosses_to=other) for one, other in ends]


def forces_sockets(bout: PlannedTrial, members: Sequence[RoundsNode]) -> bool:
    """Left to itself, NCCL would take RDMA on one node and not on the other."""
    return not bout.rails and any(each.rails or each.roll_call["ports_left_out"] for each in members)


@dataclass
class NetworkTest:
    entrants: dict[str, RoundsNode]  # in the inventory's order
    meetings: list[NetworkPairing] = field(default_factory=list)
    sittings: dict[str, dict[str, TrialResult]] = field(default_factory=dict)  # by host, then by trial
    lost: dict[str, SavedProblem] = field(default_factory=dict)  # the hosts that left, each with its own problem

    def sitting(self, host: str, trial: str) -> TrialResult | None:
        return self.sittings.get(host, {}).get(trial)
