"""From the results so far to the next rounds. There are six at the most, whatever the fleet's size."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .network_test import NetworkPairing, NetworkTest, RoundsNode, by_group
from .node_status import FIRST_RETEST, NodeStatus, forms_of

STAGES = 4  # The controller hears the results after each: rounds 1 and 2, each of two retests, and the groups.
WHOLE = "all nodes"
_LAST_RETEST, _RACKS, _ALL = 4, 5, 6
_NEIGHBOURS = 64  # A partner is sought among this many on either side, which keeps the plan linear.

_Pair = tuple[RoundsNode, RoundsNode]


def _by_rack(nodes: Sequence[RoundsNode]) -> list[list[RoundsNode]]:
    racks: dict[str | None, list[RoundsNode]] = defaultdict(list)
    for node in nodes:
        racks[node.rack].append(node)
    return list(racks.values())


def _near_pairs(nodes: Sequence[RoundsNode]) -> list[_Pair]:
    """Neighbours in a rack. The racks' odd nodes pair with each other."""
    racks = _by_rack(nodes)
    odd = [rack[-1] for rack in racks if len(rack) % 2]
    return [pair for row in (*racks, odd) for pair in zip(row[0::2], row[1::2])]


def _far_pairs(nodes: Sequence[RoundsNode], earlier: list[_Pair]) -> list[_Pair]:
    """Each rack meets several others, so that a bad uplink is not taken for the one at the other end."""
    paired = {node.name for pair in earlier for node in pair}
    met = {frozenset(node.name for node in pair) for pair in earlier}
    row = [node for rack in _by_rack(nodes) for node in rack]
    if len(row) % 2:  # Another node sits this round out than the last.
        row.remove(next(node for node in row if node.name in paired))
    first, second = row[: len(row) // 2], row[len(row) // 2 :]
    if len(_by_rack(nodes)) > 2:
        second = [node for layer in itertools.zip_longest(*_by_rack(second)) for node in layer if node]
    pairs = list(zip(first, second))
    for place, (one, other) in enumerate(pairs):
        if {one.name, other.name} in met or (one.rack and one.rack == other.rack):
            for at, (third, fourth) in enumerate(pairs):
                swapped = (one, fourth), (third, other)
                if at != place and all(a.rack != b.rack and {a.name, b.name} not in met for a, b in swapped):
                    pairs[place], pairs[at] = swapped
                    break
    return [pair for pair in pairs if {node.name for node in pair} not in met]


def _partner(form: NodeStatus, others: list[NodeStatus], is_last: bool) -> NodeStatus | None:
    """A proven node that it has not met, in its own rack if there is one, and better one that wants a pair too."""
    rack = form.entrant.rack
    strangers = [other for other in others if other.entrant.name not in form.partners]
    proven = [other for other in strangers if other.proves(form.doubts)]
    if form.doubts and form.entrant.rack_mates and not is_last:
        proven = [other for other in proven if other.entrant.rack == rack]

    def merit(other: NodeStatus) -> tuple[int, ...]:
        serves_both = other.wants_a_pair and form.proves(other.doubts) and form.is_spotless(other.doubts)
        brings = 0 if form.doubts else len(form.untested & set(other.entrant.rails))
        return brings, other.entrant.rack == rack, other.is_spotless(form.doubts), serves_both, not other.wants_a_pair

    return max(proven, key=merit, default=None)


def _retests(forms: list[NodeStatus], is_last: bool) -> Iterator[_Pair]:
    """The suspect comes first, and so listens first."""
    row = [form for form in forms if not form.has_left]
    order = {node.name: place for place, node in enumerate(itertools.chain(*_by_rack([form.entrant for form in row])))}
    row.sort(key=lambda form: order[form.entrant.name])
    taken: set[str] = set()

    def free_near(form: NodeStatus) -> list[NodeStatus]:
        place = order[form.entrant.name]
        near = row[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
        free = [other for other in near if other is not form and other.entrant.name not in taken]
        return sorted(free, key=lambda other: abs(order[other.entrant.name] - place))

    def any_other(form: NodeStatus) -> NodeStatus | None:
        """With no proven node at hand, a new partner may prove one. A pair that never ran may run again."""
        free = [other for other in free_near(form) if not other.is_sound or not form.finished or not form.doubts]
        new = [other for other in free if other.entrant.name not in form.partners]
        return next(iter(new if form.finished else new + free), None)

    wanting = sorted((form for form in row if form.wants_a_pair), key=lambda form: form.is_sound)
    for choose in (lambda form: _partner(form, free_near(form), is_last), any_other):
        for form in wanting:
            if form.entrant.name not in taken and (other := choose(form)):
                taken.update((form.entrant.name, other.entrant.name))
                yield form.entrant, other.entrant


def _pair_meetings(pairs: Sequence[_Pair], number: int, contest: NetworkTest) -> list[NetworkPairing]:
    used = {meeting["id"] for meeting in contest.meetings}

    def meeting(one: RoundsNode, other: RoundsNode) -> NetworkPairing:
        name = " + ".join(sorted((one.name, other.name)))
        far = one.rack != other.rack if one.rack or other.rack else number == 2
        if name in used:
            name += f" (round {number})"
        return {"id": name, "round": number, "hosts": [one.name, other.name], "far": far, "label": None}

    return [meeting(*pair) for pair in pairs]


def _chunks(nodes: list[RoundsNode], batch_size: int) -> list[list[RoundsNode]]:
    """As few as the batch allows, of even size."""
    count = -(-len(nodes) // batch_size) if batch_size else 1
    return [nodes[len(nodes) * place // count : len(nodes) * (place + 1) // count] for place in range(count)]


def _group_meetings(forms: list[NodeStatus], batch_size: int) -> Iterator[NetworkPairing]:
    """A job's nodes are alike, so each kind of node runs by itself."""
    kinds: dict[object, list[RoundsNode]] = defaultdict(list)
    for node in (form.entrant for form in forms if form.is_sound and form.untested.isdisjoint(form.entrant.main_rails)):
        kinds[node.group, node.model, len(node.roll_call["gpus"]), tuple(node.main_rails)].append(node)
    found: list[tuple[int, str, list[RoundsNode]]] = []
    for nodes in kinds.values():
        racks = [rack for rack in _by_rack(nodes) if rack[0].rack and len(rack) < len(nodes)]
        found += [(_RACKS, f"rack {rack[0].rack}", chunk) for rack in racks for chunk in _chunks(rack, batch_size)]
        found += [(_ALL, WHOLE, chunk) for chunk in _chunks(nodes, batch_size) if len(chunk) > 2]
    for place, (number, label, nodes) in enumerate(sorted(found, key=lambda each: each[0])):
        if len(nodes) > 1:
            hosts = [node.name for rack in _by_rack(nodes) for node in rack]
            yield {"id": f"{label} ({place})", "round": number, "hosts": hosts, "far": False, "label": label}


def next_meetings(contest: NetworkTest, stage: int, batch_size: int = 0) -> list[NetworkPairing]:
    """For a stage from 1 to STAGES. The meetings of one round share no node."""
    groups = [group for group in by_group(contest.entrants.values()) if len(group) > 1]
    if stage == 1:
        near = [_near_pairs(group) for group in groups]
        far = [pair for group, pairs in zip(groups, near) for pair in _far_pairs(group, pairs)]
        return _pair_meetings(list(itertools.chain(*near)), 1, contest) + _pair_meetings(far, 2, contest)
    forms = forms_of(contest)
    if stage == STAGES:
        return list(_group_meetings(list(forms.values()), batch_size))
    number = FIRST_RETEST + stage - 2
    pairs = [
        pair for group in groups for pair in _retests([forms[node.name] for node in group], number == _LAST_RETEST)
    ]
    return _pair_meetings(pairs, number, contest)
