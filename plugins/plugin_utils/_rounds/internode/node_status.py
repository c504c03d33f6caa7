"""Each node's status after the rounds so far: whether it needs a retest, and whether it is a known good partner."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ....module_utils._probes.internode.diagnosis import (
    RailDiagnoses,
    diagnose_rails,
    is_finished,
    pair_showing_unreachable,
)
from ....module_utils._probes.internode.record import InternodePair
from .network_test import NetworkTest, RoundsNode, planned_trials
from .pairs import fell_back_to_sockets, missed_plugins, pairs_by_host, rails_that_lead_nowhere

FIRST_RETEST_ROUND = 3


@dataclass
class NodeStatus:
    """What the rounds have shown about one node. In a set of rail numbers, None stands for all rails together."""

    node: RoundsNode
    pairs: list[InternodePair]
    rails_over_sockets: set[int]  # NCCL used sockets in place of these rails.
    rails_leading_nowhere: set[int]
    # The name of the NCCL plugin's network, if a partner used one while this node fell back to sockets.
    missed_plugin: str | None
    is_lost: bool

    @property
    def has_dropped_out(self) -> bool:
        """Whether the node has a fault that no new partner could change, and so gets no more pairs."""
        return bool(
            self.is_lost or self.rails_over_sockets or self.missed_plugin or self.node.discovery["ports_left_out"]
        )

    @cached_property
    def rails(self) -> RailDiagnoses:
        return diagnose_rails(self.pairs, bool(self.node.rack_mates), self.node.limits)

    @cached_property
    def partners(self) -> set[str]:
        return {pair["partner"] for pair in self.pairs}

    @cached_property
    def finished_pairs(self) -> int:
        return sum(map(is_finished, self.pairs))

    @cached_property
    def suspect_rails(self) -> set[int | None]:
        """The rails that did badly, and that no retest has yet shown to be good or to be at fault."""
        return {
            number
            for number, rail in self.rails.items()
            if rail.bad and not any(graded.pair["round"] >= FIRST_RETEST_ROUND for graded in rail.good + rail.proof)
        }

    @cached_property
    def untested_rails(self) -> set[int]:
        """The rails that have had no trial of their own, as when no partner so far had that rail."""
        testable = {number for number in self.node.rails if not self.node.is_efa(number)}
        return testable - set(self.rails) - self.rails_leading_nowhere

    @cached_property
    def seems_unreachable(self) -> bool:
        return pair_showing_unreachable(self.pairs) is not None

    @cached_property
    def needs_another_pair(self) -> bool:
        if self.suspect_rails:
            return True
        is_blamed = any(rail.proof for rail in self.rails.values())
        retest_could_not_connect = any(pair["unmet"] for pair in self.pairs if pair["round"] >= FIRST_RETEST_ROUND)
        if is_blamed or (self.seems_unreachable and retest_could_not_connect):
            return False
        # Ask for another pair if the node has had too few, or lacks a trial. It lacks the trial of all rails together
        # if each partner so far had a bad rail.
        is_incomplete = self.finished_pairs < 2 or None not in self.rails or bool(self.untested_rails)
        listened_in_vain = any(pair["unmet_here"] for pair in self.pairs)
        was_reached = any(pair["reached_here"] for pair in self.pairs)
        return is_incomplete or (listened_in_vain and not was_reached)

    @cached_property
    def is_sound(self) -> bool:
        """Whether the node is known to be good: it finished a test with a partner, and nothing counts against it."""
        if not self.finished_pairs or self.has_dropped_out or self.seems_unreachable:
            return False
        return all(rail.is_cleared and not rail.unexplained_wrong_data for rail in self.rails.values())

    def is_proven_on(self, rails: set[int | None]) -> bool:
        """Return whether this node is known to be good on these rails, so that a bad trial is its partner's fault."""
        if None in rails or not rails:
            return self.is_sound
        are_cleared = all(number in self.rails and self.rails[number].is_cleared for number in rails)
        return are_cleared and not self.seems_unreachable

    def never_failed_on(self, rails: set[int | None]) -> bool:
        return not any(self.rails[number].bad for number in rails if number in self.rails)


def _rails_over_sockets(test: NetworkTest) -> dict[str, set[int]]:
    """Return, by host name, the rails on which NCCL fell back to TCP sockets instead of using RDMA."""
    by_host: dict[str, set[int]] = {name: set() for name in test.nodes}
    for pairing in test.pairings:
        for trial in planned_trials(pairing, test.nodes):
            for host in pairing["hosts"]:
                if (result := test.result(host, trial)) and fell_back_to_sockets(trial, result):
                    by_host[host].update(trial.rails)
    return by_host


def statuses_by_host(test: NetworkTest) -> dict[str, NodeStatus]:
    pairs, over_sockets = pairs_by_host(test), _rails_over_sockets(test)
    dead_ends, plugins = rails_that_lead_nowhere(test), missed_plugins(test)
    return {
        name: NodeStatus(
            node,
            pairs[name],
            rails_over_sockets=over_sockets[name],
            rails_leading_nowhere={number for number in node.rails if (node.group, number) in dead_ends},
            missed_plugin=plugins.get(name),
            is_lost=name in test.lost,
        )
        for name, node in test.nodes.items()
    }
