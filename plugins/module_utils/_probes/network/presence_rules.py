"""Judges whether the node has all of its ports, and which of the ports that are down should be up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.address import card_of
from ..._core.comparison import Twins
from ..._core.finding import Finding, Status
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._rules.ports import is_ignored
from .checks import COUNT, DOWN, EXPECTED_PORTS, LENT, NO_GID, NOT_CONFIGURED, UNUSED
from .comparison import (
    PORT_COUNT,
    RATE_GBIT,
    is_in_use,
    is_judged,
    is_unused_by_twins,
    looks_needed,
    positions_in_use,
    siblings,
    usual_name,
    usual_number,
    was_up,
    why_it_looks_unused,
)
from .record import NetworkNode, NetworkPort, address_in, cannot_send, is_active, planes_of, port_subject, position_of

CHECKS = (DOWN, NOT_CONFIGURED, NO_GID, COUNT, LENT, UNUSED)
_STATE_THEM_ALL = "Raise expected_ports, or name the ports that jobs do not use in ignore_ports."
_LOAD_THE_DRIVER = (
    "Load the card's RDMA driver, such as mlx5_ib or efa, and read the kernel log. If unused, state expected_ports."
)


class _Shortfall(NamedTuple):
    """How many active ports the node lacks, and what shows that."""

    missing: int
    because: str  # the end of a sentence, such as "8 are expected"


class _PresenceJudge:
    """Compares one node's ports with expected_ports and, where they are known, with the ports of like nodes (twins).

    First it works out how many ports are missing. Then it fails the inactive ports that explain that number. If more
    are missing, the node itself fails for having too few. Any other inactive port gets a skip if it looks unused.
    """

    def __init__(self, node: NetworkNode, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> None:
        self._ports, self._limits, self._twins = ports, limits, twins
        self._cards_without_ports = node["cards_without_ports"] or []
        self._in_use = [port for port in ports if is_in_use(port, ports, limits, twins)]
        self._lent = node["lent_cards"] or []
        # The ports that are down or cannot send, by position.
        self._inactive = {
            position_of(port): port
            for port in ports
            if is_judged(port, limits) and (not is_active(port) or cannot_send(port))
        }
        # A port that does not answer has its own finding. Count it as present, so that it is not reported twice.
        self._unresponsive = sum(not port["tested"] for port in ports)
        self._count, self._stated = len(self._in_use) + self._unresponsive, limits[EXPECTED_PORTS]
        # A "lent" card is in another network namespace, such as a pod's, so it cannot be read. Its ports may make up
        # for missing ones. They never count as too many, because the card might not be meant for users' jobs.
        self._max_lent_ports = 0
        if self._lent:
            planes = max((len(planes_of(port, ports)) for port in self._in_use), default=0)
            self._max_lent_ports = len(self._lent) * max(planes, 1)
        self._is_as_stated = self._stated == self._count
        self._twin_positions = {} if self._is_as_stated else positions_in_use(twins)
        self._missing_positions = self._find_missing_positions()
        self._substitutes = self._count_substitutes()

    def _find_missing_positions(self) -> list[str]:
        """Return the positions at which the twins use a port and this node does not."""
        here = {position_of(port) for port in self._ports if port["role"] == "data"}

        def is_missing(position: str) -> bool:
            if position in here:
                return position in self._inactive
            if address_in(position) in self._lent:
                return False
            return not (self._unresponsive or is_ignored(usual_name(self._twins, position), self._limits))

        return sorted(filter(is_missing, self._twin_positions))

    def _count_substitutes(self) -> int:
        """Count the working ports that may be the missing ones at a new PCI address, as when a card changes slot."""

        def could_replace(port: NetworkPort, position: str) -> bool:
            if position in self._inactive and self._inactive[position]["name"] != port["name"]:
                return False
            usual = usual_number(self._twins, RATE_GBIT + position)
            return not usual or (port["port_rate_gbit"] or 0) >= usual[0]

        elsewhere = (port for port in self._in_use if position_of(port) not in self._twin_positions)
        return sum(any(could_replace(port, position) for position in self._missing_positions) for port in elsewhere)

    def _is_ignored_but_counted_by_twins(self, port: NetworkPort) -> bool:
        if port["role"] != "data" or not is_ignored(port["id"], self._limits):
            return False
        return bool(port["carries_jobs"] or (not is_active(port) and looks_needed(port, self._ports, self._limits)))

    def _shortfall(self) -> _Shortfall | None:
        """Return how many ports are missing, or None if none is.

        Go by expected_ports, or else by the PCI addresses at which like nodes have ports, or else by their number of
        ports.
        """
        if self._stated is not None and self._stated >= self._count:
            missing = self._stated - self._count - self._max_lent_ports
            return _Shortfall(missing, f"{self._stated} are expected") if missing > 0 else None
        if (missing := len(self._missing_positions) - self._substitutes) > 0:
            return _Shortfall(missing, f"like nodes have {self._count + self._max_lent_ports + missing}")
        # In some clouds no two nodes have their cards at the same addresses. Then only the twins' count can be used.
        usual = None if self._twin_positions else usual_number(self._twins, PORT_COUNT)
        ignored = sum(map(self._is_ignored_but_counted_by_twins, self._ports))
        if usual and (missing := int(usual[0]) - ignored - self._count - self._max_lent_ports) > 0:
            return _Shortfall(missing, f"{usual[1]} have {usual[0]:g}")
        return None

    def _what_twins_do(self, position: str) -> str:
        return "use it" if cannot_send(self._inactive[position]) else "have it up"

    def _ports_to_blame(self, shortfall: _Shortfall) -> dict[str, str]:
        """Return the positions of the inactive ports that explain the shortfall, each with the reason.

        The result is empty if there are more suspects than missing ports, as it is then unknown which are at fault.
        """
        if self._missing_positions and not self._substitutes:
            return {
                position: f"{self._twin_positions[position]} {self._what_twins_do(position)}"
                for position in self._missing_positions
                if position in self._inactive
            }

        def is_suspect(position: str, port: NetworkPort) -> bool:
            if not self._in_use:
                return not why_it_looks_unused(port, self._ports, self._limits)
            return looks_needed(port, self._ports, self._limits) and not is_unused_by_twins(self._twins, position)

        suspects = [position for position, port in self._inactive.items() if is_suspect(position, port)]
        if len(suspects) > shortfall.missing:
            return {}
        why = f"the node has {plural(len(self._in_use), 'active port')}, and {shortfall.because}"
        return dict.fromkeys(suspects, why)

    def _why_unused(self, port: NetworkPort) -> str | None:
        """Return why it is fine that this port is inactive, as the end of a sentence, or None if it may be a fault."""
        if (port["state"] != "DOWN" and not cannot_send(port)) or position_of(port) in self._twin_positions:
            return None
        is_needed = looks_needed(port, self._ports, self._limits)
        is_as_stated_with_lent = self._stated is not None and 0 < self._stated - self._count <= self._max_lent_ports
        if self._is_as_stated or (is_as_stated_with_lent and not is_needed):
            return "the node has the active ports that are expected"
        # Do not excuse this port even if it is inactive on like nodes too. On every node at once, one bad switch can
        # take down the same port of a multi-plane card, and one bad OS image can leave all RoCE ports without a GID.
        if is_needed and (planes_of(port, self._ports) or (cannot_send(port) and not self._in_use)):
            return None
        # Like nodes do not excuse a port that was up and went down, as a failed switch affects all of them.
        if cannot_send(port) or not was_up(port):
            usual = usual_number(self._twins, PORT_COUNT)
            if is_unused_by_twins(self._twins, position_of(port)) or (
                usual and usual[0] <= self._count and not self._missing_positions
            ):
                return "like nodes do not use it either"
        return why_it_looks_unused(port, self._ports, self._limits)

    def _unblamed_port_finding(self, port: NetworkPort) -> Finding:
        """Return the finding for an inactive port that is not blamed for a shortfall."""
        if why := self._why_unused(port):
            what = "has no RoCE GID" if cannot_send(port) else "is down"
            return UNUSED.skip(f"The port {what}, and {why}.", subject=port_subject(port))
        if others := siblings(port, self._ports, self._limits):
            may_be_spare = port["state"] == "DOWN" or cannot_send(port) or self._is_as_stated
            may_be_spare = may_be_spare or is_unused_by_twins(self._twins, position_of(port))
            why = f"the node has {plural(len(others), 'active port')} of its type"
            return _inactive_port_finding(port, "warn" if may_be_spare else "fail", why)
        if cannot_send(port):
            return _inactive_port_finding(port, "warn", "the node has no other port for jobs")
        return _inactive_port_finding(
            port, "warn", "it has been up" if was_up(port) else "nothing shows whether it is needed"
        )

    def _too_few_finding(self, shortfall: _Shortfall) -> Finding:
        count = len(self._in_use)
        message = f"The node has {plural(count, 'active port')}; {shortfall.because}."
        active = sum(is_judged(port, self._limits) and position_of(port) not in self._inactive for port in self._ports)
        if not self._substitutes and (
            gone := [position for position in self._missing_positions if position not in self._inactive]
        ):
            descriptions = (f"{address_in(position)} (their {usual_name(self._twins, position)})" for position in gone)
            message += f" It has no port at {', '.join(descriptions)}."
        elif self._cards_without_ports:
            message += f" No driver has started the card at {', '.join(self._cards_without_ports)}."
        elif active > count:
            message += " Slow Ethernet ports count only if they reach a stated expected_port_rate_gbit."
        return COUNT.fail(message, measured=count, limit=self._count + self._max_lent_ports + shortfall.missing)

    def _count_warnings(self) -> Iterator[Finding]:
        """Yield warnings for more active ports than stated, and for cards that no driver has started."""
        if self._stated is not None and (count := len(self._in_use)) > self._stated:
            message = f"The node has {plural(count, 'active port')}; with {self._stated} expected, a loss would pass."
            yield COUNT.warn(message, measured=count, limit=self._stated, action=_STATE_THEM_ALL)
        cards = self._cards_without_ports
        # A card with no driver is a spare if it has none on like nodes either. But if several cards lack a driver and
        # no port works, report them anyway: the OS image of all nodes probably lacks the driver.
        if self._in_use or len(set(map(card_of, cards))) < 2:
            cards = [address for address in cards if not is_unused_by_twins(self._twins, address)]
        if cards and not self._is_as_stated:
            yield COUNT.warn(f"No driver has started the card at {', '.join(cards)}.", action=_LOAD_THE_DRIVER)

    def _needs_lent_cards(self) -> bool:
        """Whether the node reaches the expected count only with cards that are in another network namespace."""
        usual = usual_number(self._twins, PORT_COUNT)
        return bool(self._lent) and max(self._stated or 0, usual[0] if usual else 0) > self._count

    def findings(self) -> Iterator[Finding]:
        shortfall = self._shortfall()
        blamed = self._ports_to_blame(shortfall) if shortfall else {}
        for position, port in self._inactive.items():
            if position in blamed:
                yield _inactive_port_finding(port, "fail", blamed[position])
            else:
                yield self._unblamed_port_finding(port)
        if self._needs_lent_cards():
            yield LENT.skip(f"Present, but in another network namespace, and so not read: {', '.join(self._lent)}.")
        if not shortfall:
            yield from self._count_warnings()
        elif shortfall.missing > len(blamed):
            yield self._too_few_finding(shortfall)


def _inactive_port_finding(port: NetworkPort, status: Status, why: str) -> Finding:
    if cannot_send(port):
        return NO_GID.finding(status, f"The port is up, but has no RoCE GID; {why}.", subject=port_subject(port))
    if port["state"] == "DOWN":
        check, message = DOWN, f"The port is down ({port['physical_state'] or 'no link'}); {why}."
    else:
        check, message = NOT_CONFIGURED, f"The port has a link, but is stuck in {port['state']}; {why}."
    return check.finding(status, message, measured=port["state"], limit="ACTIVE", subject=port_subject(port))


def _unjudged_port_finding(port: NetworkPort, limits: Limits) -> Finding | None:
    """Return a finding with the status skip for a port that is in ignore_ports, or that only manages switches."""
    if port["tested"] and is_ignored(port["id"], limits):
        return UNUSED.skip("The port is in ignore_ports.", subject=port_subject(port))
    if port["role"] == "management":
        return UNUSED.skip("The port manages switches, and carries no jobs.", subject=port_subject(port))
    return None


def judge(node: NetworkNode, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> Iterator[Finding]:
    if node["tested"]:
        yield from filter(None, (_unjudged_port_finding(port, limits) for port in ports))
        yield from _PresenceJudge(node, ports, limits, twins).findings()
