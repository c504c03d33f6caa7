"""How each node stands after the rounds so far, as far as the plan needs to know."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ....module_utils._probes.internode.diagnosis import RailDiagnosis, closed_meeting, is_finished, standings
from ....module_utils._probes.internode.record import InternodePair
from .network_test import NetworkTest, RoundsNode, bouts_of
from .pairs import fell_back, pairs_by_host, partners_networks, rails_that_lead_nowhere

FIRST_RETEST = 3  # the round


@dataclass
class NodeStatus:
    entrant: RoundsNode
    pairs: list[InternodePair]
    has_left: bool  # It has a problem of its own, which no partner could change.
    leading_nowhere: set[int]

    @cached_property
    def rails(self) -> dict[int | None, RailDiagnosis]:
        return standings(self.pairs, bool(self.entrant.rack_mates), self.entrant.limits)

    @cached_property
    def partners(self) -> set[str]:
        return {pair["partner"] for pair in self.pairs}

    @cached_property
    def finished(self) -> int:
        return sum(map(is_finished, self.pairs))

    @cached_property
    def doubts(self) -> set[int | None]:
        """The rails that did badly, and have neither been blamed nor passed a retest."""
        return {
            rail
            for rail, standing in self.rails.items()
            if standing.bad and not any(leg.pair["round"] >= FIRST_RETEST for leg in (*standing.good, *standing.proof))
        }

    @cached_property
    def untested(self) -> set[int]:
        """The rails that no partner has had so far."""
        alone = {number for number, rail in self.entrant.rails.items() if rail["fabric"] != "EFA"}
        return alone - set(self.rails) - self.leading_nowhere

    @cached_property
    def is_closed(self) -> bool:
        """It could not be met, also when it was tried again."""
        return bool(closed_meeting(self.pairs)) and any(
            pair["unmet"] for pair in self.pairs if pair["round"] >= FIRST_RETEST
        )

    @cached_property
    def wants_a_pair(self) -> bool:
        is_blamed = any(standing.proof for standing in self.rails.values())
        # All rails together are not run, or not counted, beside a partner's bad rail.
        is_incomplete = self.finished < 2 or None not in self.rails or bool(self.untested)
        was_not_met = any(pair["unmet_here"] for pair in self.pairs) and not any(
            pair["reached_here"] for pair in self.pairs
        )
        return bool(self.doubts) or ((is_incomplete or was_not_met) and not (is_blamed or self.is_closed))

    @cached_property
    def is_sound(self) -> bool:
        """Nothing is held against it."""
        cleared = all(each.good and not (each.proof or each.unexplained) for each in self.rails.values())
        return bool(self.finished) and cleared and not (self.has_left or closed_meeting(self.pairs))

    def proves(self, rails: set[int | None]) -> bool:
        """Whether a bad result with it would speak against its partner. All rails together need every rail sound."""
        if None in rails or not rails:
            return self.is_sound
        own = [self.rails.get(rail) for rail in rails]
        return all(each and each.good and not each.proof for each in own) and not closed_meeting(self.pairs)

    def is_spotless(self, rails: set[int | None]) -> bool:
        return not any(self.rails[rail].bad for rail in rails if rail in self.rails)


def ports_over_sockets(contest: NetworkTest) -> dict[str, set[int]]:
    """By host, the rails in whose place its own NCCL chose sockets."""
    found: dict[str, set[int]] = {name: set() for name in contest.entrants}
    for meeting in contest.meetings:
        for bout in bouts_of(meeting, contest.entrants):
            for host in meeting["hosts"]:
                if (sitting := contest.sitting(host, bout.trial)) and fell_back(bout, sitting):
                    found[host].update(bout.rails)
    return found


def forms_of(contest: NetworkTest) -> dict[str, NodeStatus]:
    over_sockets, nowhere = ports_over_sockets(contest), rails_that_lead_nowhere(contest)
    missed_the_plugin = partners_networks(contest)

    def form(node: RoundsNode, pairs: list[InternodePair]) -> NodeStatus:
        falls_back = over_sockets[node.name] or node.roll_call["ports_left_out"] or node.name in missed_the_plugin
        has_left = node.name in contest.lost or bool(falls_back)
        return NodeStatus(node, pairs, has_left, {rail for rail in node.rails if (node.group, rail) in nowhere})

    return {name: form(contest.entrants[name], pairs) for name, pairs in pairs_by_host(contest).items()}
