"""Chooses the next stage's pairings from the results so far. However large the fleet, there are at most six rounds.

Stage 1    round 1 pairs neighbours in a rack, and round 2 pairs nodes of different racks
Stage 2    round 3 retests the nodes of bad pairs, each with a partner that has done well
Stage 3    round 4 retests the nodes that are still in doubt
Stage 4    round 5 runs the sound nodes of each rack together, and round 6 all sound nodes
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..protocol import STAGES
from .network_test import NetworkPairing, NetworkTest, RoundsNode, by_group
from .node_status import FIRST_RETEST_ROUND, NodeStatus, statuses_by_host

_NEAR_ROUND, _FAR_ROUND, _LAST_RETEST_ROUND, _RACKS_ROUND, _ALL_NODES_ROUND = 1, 2, 4, 5, 6
_NEIGHBOURS = 64  # To keep planning fast, seek a retest partner only this many nodes to either side, in rack order.

_Pair = tuple[RoundsNode, RoundsNode]


def _by_rack(nodes: Sequence[RoundsNode]) -> list[list[RoundsNode]]:
    racks: dict[str | None, list[RoundsNode]] = defaultdict(list)
    for node in nodes:
        racks[node.rack].append(node)
    return list(racks.values())


def _in_rack_order(nodes: Sequence[RoundsNode]) -> list[RoundsNode]:
    return [node for rack in _by_rack(nodes) for node in rack]


def _near_pairs(nodes: Sequence[RoundsNode]) -> list[_Pair]:
    """Pair neighbours in each rack. Racks with an odd number of nodes each have one left over; pair those together."""
    racks = _by_rack(nodes)
    left_over = [rack[-1] for rack in racks if len(rack) % 2]
    return [pair for row in (*racks, left_over) for pair in zip(row[0::2], row[1::2])]


def _far_pairs(nodes: Sequence[RoundsNode], near_pairs: list[_Pair]) -> list[_Pair]:
    """Pair the first half of the fleet with the second, so that each node has a new partner, in another rack."""
    earlier = {frozenset((one.name, other.name)) for one, other in near_pairs}

    def have_met(one: RoundsNode, other: RoundsNode) -> bool:
        return frozenset((one.name, other.name)) in earlier

    row = _in_rack_order(nodes)
    if len(row) % 2:  # With an odd count one node gets no partner. Do not pick the one that had none in round 1.
        paired = {name for pair in earlier for name in pair}
        row.remove(next(node for node in row if node.name in paired))
    first_half, second_half = row[: len(row) // 2], row[len(row) // 2 :]
    # Interleave the racks, so that each rack is paired with several others. That shows which rack has a bad uplink.
    if len(_by_rack(nodes)) > 2:
        second_half = [node for layer in itertools.zip_longest(*_by_rack(second_half)) for node in layer if node]
    pairs = list(zip(first_half, second_half))
    # Where two nodes have met before or share a rack, swap partners with another pair.
    for index, (one, other) in enumerate(pairs):
        if have_met(one, other) or (one.rack and one.rack == other.rack):
            for swap_index, (third, fourth) in enumerate(pairs):
                swapped = (one, fourth), (third, other)
                if swap_index != index and all(a.rack != b.rack and not have_met(a, b) for a, b in swapped):
                    pairs[index], pairs[swap_index] = swapped
                    break
    return [pair for pair in pairs if not have_met(*pair)]


def _proven_partner(status: NodeStatus, free: list[NodeStatus], is_last_retest: bool) -> NodeStatus | None:
    """Return the best partner that is new to this node, and that did well on the rails where this node did badly."""
    rack, suspect_rails = status.node.rack, status.suspect_rails
    new = [other for other in free if other.node.name not in status.partners]
    proven = [other for other in new if other.is_proven_on(suspect_rails)]
    # Only a partner in the same rack shows that the rack's uplink is not to blame. If none is free, wait for the next
    # round.
    if suspect_rails and status.node.rack_mates and not is_last_retest:
        proven = [other for other in proven if other.node.rack == rack]

    def preference(other: NodeStatus) -> tuple[int, ...]:
        newly_tested_rails = 0 if suspect_rails else len(status.untested_rails & set(other.node.rails))
        retests_both = (
            other.needs_another_pair
            and status.is_proven_on(other.suspect_rails)
            and status.never_failed_on(other.suspect_rails)
        )
        in_same_rack, never_failed = other.node.rack == rack, other.never_failed_on(suspect_rails)
        return newly_tested_rails, in_same_rack, never_failed, retests_both, not other.needs_another_pair

    return max(proven, key=preference, default=None)


def _any_partner(status: NodeStatus, free: list[NodeStatus]) -> NodeStatus | None:
    """Return a partner for a node that found no known good one. If the two do well together, both are shown good."""
    # A node that did badly gets no sound partner from another rack here. It waits for one in its own rack.
    if status.finished_pairs and status.suspect_rails:
        free = [other for other in free if not other.is_sound]
    candidates = [other for other in free if other.node.name not in status.partners]
    if not status.finished_pairs:  # A pair that never ran may be tried again.
        candidates += free
    return candidates[0] if candidates else None


def _retest_pairs(statuses: list[NodeStatus], is_last_retest: bool) -> Iterator[_Pair]:
    """Yield a pair for each node that needs a retest. That node comes first, so it listens and its partner connects."""
    by_name = {status.node.name: status for status in statuses if not status.has_dropped_out}
    row = [by_name[node.name] for node in _in_rack_order([status.node for status in by_name.values()])]
    positions = {status.node.name: position for position, status in enumerate(row)}
    taken: set[str] = set()

    def free_nearest_first(status: NodeStatus) -> list[NodeStatus]:
        position = positions[status.node.name]
        near = row[max(position - _NEIGHBOURS, 0) : position + _NEIGHBOURS]
        free = [other for other in near if other is not status and other.node.name not in taken]
        return sorted(free, key=lambda other: abs(positions[other.node.name] - position))

    suspects_first = sorted((status for status in row if status.needs_another_pair), key=lambda status: status.is_sound)
    for must_be_proven in (True, False):
        for status in suspects_first:
            if status.node.name in taken:
                continue
            free = free_nearest_first(status)
            partner = _proven_partner(status, free, is_last_retest) if must_be_proven else _any_partner(status, free)
            if partner:
                taken.update((status.node.name, partner.node.name))
                yield status.node, partner.node


def _id_suffix(test: NetworkTest) -> str:
    """The same nodes may meet on the network and over NVLink, and each pairing needs an id of its own."""
    return " over NVLink" if test.over_nvlink else ""


def _as_pairings(pairs: Sequence[_Pair], round_number: int, test: NetworkTest) -> list[NetworkPairing]:
    earlier_ids = {pairing["id"] for pairing in test.pairings}

    def pairing(one: RoundsNode, other: RoundsNode) -> NetworkPairing:
        pair_id = " + ".join(sorted((one.name, other.name))) + _id_suffix(test)
        if pair_id in earlier_ids:
            pair_id += f" (round {round_number})"
        far = one.rack != other.rack if one.rack or other.rack else round_number == _FAR_ROUND
        return {
            "id": pair_id,
            "round": round_number,
            "hosts": [one.name, other.name],
            "far": far,
            "group_label": None,
            "over_nvlink": test.over_nvlink,
        }

    return [pairing(*pair) for pair in pairs]


def _split_evenly(nodes: list[RoundsNode], batch_size: int) -> list[list[RoundsNode]]:
    """Split nodes into the fewest lists, of about equal length, that each fit in a batch."""
    count = math.ceil(len(nodes) / batch_size) if batch_size else 1
    return [nodes[len(nodes) * index // count : len(nodes) * (index + 1) // count] for index in range(count)]


def _group_pairings(statuses: list[NodeStatus], batch_size: int, test: NetworkTest) -> Iterator[NetworkPairing]:
    """Yield the groups of sound nodes for the large all-reduces: one for each rack, and then one of all nodes.

    Nodes of different hardware go into separate groups, as they would in a user's job.
    """
    by_kind: dict[object, list[RoundsNode]] = defaultdict(list)
    for status in statuses:
        node = status.node
        if status.is_sound and status.untested_rails.isdisjoint(node.main_rails):
            by_kind[node.group, node.model, node.gpu_count, tuple(node.main_rails)].append(node)
    of_racks: list[tuple[int, str, list[RoundsNode]]] = []  # (round, label, nodes)
    of_all: list[tuple[int, str, list[RoundsNode]]] = []
    for nodes in by_kind.values():
        for rack in _by_rack(nodes):
            if rack[0].rack and len(rack) < len(nodes):
                of_racks += [(_RACKS_ROUND, f"rack {rack[0].rack}", part) for part in _split_evenly(rack, batch_size)]
        of_all += [(_ALL_NODES_ROUND, "all nodes", part) for part in _split_evenly(nodes, batch_size) if len(part) > 2]
    for index, (round_number, label, nodes) in enumerate(of_racks + of_all):
        if len(nodes) > 1:
            hosts = [node.name for node in _in_rack_order(nodes)]
            yield {
                "id": f"{label} ({index}){_id_suffix(test)}",
                "round": round_number,
                "hosts": hosts,
                "far": False,
                "group_label": label,
                "over_nvlink": test.over_nvlink,
            }


def next_pairings(test: NetworkTest, stage: int, batch_size: int = 0) -> list[NetworkPairing]:
    """Return the pairings of a stage from 1 to STAGES. No node is in two pairings of the same round."""
    groups = [group for group in by_group(test.nodes.values()) if len(group) > 1]
    if stage == 1:
        near: list[_Pair] = []
        far: list[_Pair] = []
        for group in groups:
            near_in_group = _near_pairs(group)
            near += near_in_group
            far += _far_pairs(group, near_in_group)
        return _as_pairings(near, _NEAR_ROUND, test) + _as_pairings(far, _FAR_ROUND, test)
    statuses = statuses_by_host(test)
    if stage == STAGES:
        return list(_group_pairings(list(statuses.values()), batch_size, test))
    round_number = FIRST_RETEST_ROUND if stage == 2 else _LAST_RETEST_ROUND
    pairs: list[_Pair] = []
    for group in groups:
        pairs += _retest_pairs([statuses[node.name] for node in group], round_number == _LAST_RETEST_ROUND)
    return _as_pairings(pairs, round_number, test)
