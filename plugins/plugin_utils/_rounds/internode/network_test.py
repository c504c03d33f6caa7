"""The state of a network test: its nodes, its pairings so far, the trials of each pairing, and their results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ....module_utils._collectives.definitions import Trouble
from ....module_utils._core.problem import SavedProblem
from ....module_utils._core.telemetry import MemoryErrorsUnderLoad
from ....module_utils._core.threshold import Limits
from ....module_utils._probes.internode.record import InternodeParameters
from ....module_utils._probes.internode.schedule import NetworkDiscovery, Rail, TrialResult
from ..protocol import Pairing


@dataclass
class RoundsNode:
    """A node that takes part in the rounds."""

    name: str
    model: str | None  # of its GPUs
    parameters: InternodeParameters
    discovery: NetworkDiscovery
    limits: Limits
    rails: dict[int, Rail] = field(default_factory=dict)  # by rail number, which is the same on like nodes
    rack_mates: int = 0  # how many other nodes of its rack take part

    @property
    def group(self) -> str | None:
        return self.parameters["group"]

    @property
    def rack(self) -> str | None:
        return self.parameters["rack"] or self.discovery["rack"]

    @property
    def gpu_count(self) -> int:
        return len(self.discovery["gpus"])

    def is_efa(self, rail: int) -> bool:
        """Whether the rail is AWS EFA. It then gets no trial alone: EFA's NCCL plugin cannot be limited to one card."""
        return self.rails[rail]["fabric"] == "EFA"

    @cached_property
    def main_rails(self) -> list[int]:
        """The rails on the kind of card with the highest total rate, which leaves out a storage card, for example.

        The trial of all rails together uses only these.
        """
        by_kind: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for number, rail in self.rails.items():
            by_kind[rail["fabric"], rail["model"]].append(number)

        def preference(numbers: list[int]) -> tuple[float, bool, int]:
            total_gbit = sum(self.rails[number]["rate_gbit"] or 0 for number in numbers)
            return total_gbit, self.rails[numbers[0]]["fabric"] != "RoCE", len(numbers)

        return max(by_kind.values(), key=preference, default=[])


def by_group(nodes: Iterable[RoundsNode]) -> list[list[RoundsNode]]:
    groups: dict[str | None, list[RoundsNode]] = defaultdict(list)
    for node in nodes:
        groups[node.group].append(node)
    return list(groups.values())


def number_the_rails(nodes: list[RoundsNode]) -> dict[str, RoundsNode]:
    """Fill in each node's `rails` and `rack_mates`, and return the nodes by name.

    Rails are numbered by PCI slot, as on the like node that has the most ports. So a port that is down on one node does
    not shift the numbers of that node's other ports.
    """
    for group in by_group(nodes):
        slots = {node.name: tuple(rail["slot"] for rail in node.discovery["rails"]) for node in group}
        nodes_with_layout = Counter(slots.values())
        layouts = sorted(nodes_with_layout, key=lambda layout: (-len(layout), -nodes_with_layout[layout]))
        nodes_in_rack = Counter(node.rack for node in group)
        for node in group:
            layout = next(layout for layout in layouts if set(slots[node.name]) <= set(layout))
            node.rails = {layout.index(rail["slot"]): rail for rail in node.discovery["rails"]}
            node.rack_mates = nodes_in_rack[node.rack] - 1 if node.rack else 0
    return {node.name: node for node in nodes}


class NetworkPairing(Pairing):
    """Two nodes, or a larger group, that are tested together. The first host is the first to listen for the others."""

    id: str
    round: int
    far: bool  # The two nodes are in different racks or, without racks, far apart in the inventory.
    group_label: str | None  # such as "rack a1". None for a pair.
    over_nvlink: bool  # The nodes are trays of one NVLink domain, and test that in place of the network.


class PlannedTrial(NamedTuple):
    """A trial: one run of NCCL across the nodes of a pairing, on one rail or on all rails together."""

    id: str
    rail: int | None  # None for all rails together
    rails: list[int]  # the rails that the trial uses. Empty if the nodes have none in common.
    listener: int  # the index in the pairing's hosts of the node that listens on a TCP port for the others
    crosses_to: int | None = None  # In a trial from one rail to another (a crossing), the second host uses this rail.
    over_nvlink: bool = False

    def rails_of(self, host_index: int) -> list[int]:
        return [self.crosses_to] if host_index > 0 and self.crosses_to is not None else self.rails


def _common_rails(members: Sequence[RoundsNode]) -> list[int]:
    first, *others = members
    return [
        number
        for number, rail in first.rails.items()
        if all(number in other.rails and other.rails[number]["fabric"] == rail["fabric"] for other in others)
    ]


def planned_trials(pairing: NetworkPairing, nodes: Mapping[str, RoundsNode]) -> list[PlannedTrial]:
    """Return a trial for each single rail, then one of all main rails together. A group of nodes gets only the last."""
    if pairing["over_nvlink"]:
        return [PlannedTrial(f"{pairing['id']}/all", None, [], listener=0, over_nvlink=True)]
    members = [nodes[name] for name in pairing["hosts"]]
    common = _common_rails(members)
    trials = []
    if not pairing["group_label"]:
        single_rails = [number for number in common if not members[0].is_efa(number)]
        trials = [PlannedTrial(f"{pairing['id']}/{number}", number, [number], listener=0) for number in single_rails]
    main_rails = [number for number in members[0].main_rails if number in common]
    # The nodes swap roles for the last trial. Each then listens at least once, so a firewall on either is found.
    return [*trials, PlannedTrial(f"{pairing['id']}/all", None, main_rails, listener=1 if trials else 0)]


def planned_crossings(pairing: NetworkPairing, nodes: Mapping[str, RoundsNode]) -> list[PlannedTrial]:
    """Return the crossings: a trial from each main rail to a different rail on the partner. Needs cross_rails on both.

    Both rails are in the same plane, since a fabric may have several planes with no route between them.
    """
    members = [nodes[name] for name in pairing["hosts"]]
    if pairing["group_label"] or pairing["over_nvlink"] or not all(node.parameters["cross_rails"] for node in members):
        return []
    *single_rails, all_rails = planned_trials(pairing, nodes)
    by_plane: dict[tuple[int | None, ...], list[int]] = defaultdict(list)
    for rail in (trial.rails[0] for trial in single_rails if trial.rail in all_rails.rails):
        by_plane[tuple(node.rails[rail]["plane"] for node in members)].append(rail)
    ends: list[tuple[int, int]] = []
    for rails in by_plane.values():
        if len(rails) > 1:
            shift = 1 + (pairing["round"] - 1) % (len(rails) - 1)  # Each round pairs the rails differently.
            ends += zip(rails, rails[shift:] + rails[:shift])
    return [
        PlannedTrial(f"{pairing['id']}/{source} to {target}", source, [source], listener=0, crosses_to=target)
        for source, target in ends
    ]


def clearest_trouble(results: Iterable[TrialResult]) -> Trouble | None:
    """Return why a trial did not finish. If one node had an error and another hung, prefer the error."""
    troubles = [trouble for result in results if (trouble := result["trouble"])]
    return min(troubles, key=lambda trouble: trouble["kind"] == "hung", default=None)


@dataclass
class NetworkTest:
    """All that the rounds have found so far. Every dict is keyed by host name."""

    nodes: dict[str, RoundsNode]  # in the inventory's order
    pairings: list[NetworkPairing] = field(default_factory=list)
    # By host, then by trial id.
    results: dict[str, dict[str, TrialResult]] = field(default_factory=lambda: defaultdict(dict))
    memory_errors: dict[str, dict[str, MemoryErrorsUnderLoad]] = field(default_factory=lambda: defaultdict(dict))
    lost: dict[str, SavedProblem] = field(default_factory=dict)  # the hosts that dropped out, and why
    over_nvlink: bool = False  # This is the test of NVLink between trays; see trays.py.

    def result(self, host: str, trial: PlannedTrial) -> TrialResult | None:
        return self.results[host].get(trial.id)
