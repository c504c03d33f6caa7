"""Whether the node has all of its ports, and which of those that are down should be up."""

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
    is_unused_by,
    looks_needed,
    places_in_use,
    siblings,
    usual_name,
    usual_number,
    was_up,
    why_it_looks_unused,
)
from .record import NetworkNode, NetworkPort, cannot_send, is_active, place, planes_of, subject

CHECKS = (DOWN, NOT_CONFIGURED, NO_GID, COUNT, LENT, UNUSED)
_STATE_THEM_ALL = "Raise expected_ports, or name the ports that jobs do not use in ignore_ports."
_LOAD_THE_DRIVER = (
    "Load the card's RDMA driver, such as mlx5_ib or efa, and read the kernel log. If unused, state expected_ports."
)


class Shortfall(NamedTuple):
    missing: int
    because: str  # as in "8 are expected"


class Presence:
    """One node's ports, held against the stated count and, where they are known, against its twins' ports."""

    def __init__(self, node: NetworkNode, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> None:
        self._ports, self._limits, self._twins = ports, limits, twins
        self._cards_without_ports = node["cards_without_ports"] or []
        self._in_use = [port for port in ports if is_in_use(port, ports, limits, twins)]
        self._lent = node["lent_cards"] or []
        self._inactive = {
            place(port): port
            for port in ports
            if is_judged(port, limits) and (not is_active(port) or cannot_send(port))
        }
        # A port that does not answer has a finding of its own, and must not be missed a second time.
        self._silent = sum(not port["tested"] for port in ports)
        self._count, self._stated = len(self._in_use) + self._silent, limits[EXPECTED_PORTS]
        # A lent card may be one that jobs do not use, so it only fills what is missing.
        planes = max((len(planes_of(port, ports)) for port in self._in_use), default=0) if self._lent else 0
        self._most_lent = len(self._lent) * (planes or 1)
        self._is_as_stated = self._stated == self._count
        self._usual = {} if self._is_as_stated else places_in_use(twins)
        self._lacking = self._lacking_places()
        self._stand_ins = self._count_stand_ins()

    def _lacking_places(self) -> list[str]:
        """Where like nodes use a port, and this one does not."""
        here = {place(port) for port in self._ports if port["role"] == "data"}

        def lacks(where: str) -> bool:
            if where in here:
                return where in self._inactive
            if where.partition("/")[0] in self._lent:
                return False
            return not (self._silent or is_ignored(usual_name(self._twins, where), self._limits))

        return sorted(filter(lacks, self._usual))

    def _count_stand_ins(self) -> int:
        """Ports like the lacking ones that are in use elsewhere, as when a card sits in another slot."""

        def is_like(port: NetworkPort, where: str) -> bool:
            if where in self._inactive and self._inactive[where]["name"] != port["name"]:
                return False
            usual = usual_number(self._twins, RATE_GBIT + where)
            return not usual or (port["port_rate_gbit"] or 0) >= usual[0]

        elsewhere = (port for port in self._in_use if place(port) not in self._usual)
        return sum(any(is_like(port, where) for where in self._lacking) for port in elsewhere)

    def _is_ignored_but_counted_by_twins(self, port: NetworkPort) -> bool:
        if port["role"] != "data" or not is_ignored(port["id"], self._limits):
            return False
        return bool(port["carries_jobs"] or (not is_active(port) and looks_needed(port, self._ports, self._limits)))

    def _shortfall(self) -> Shortfall | None:
        if self._stated is not None and self._stated >= self._count:
            missing = self._stated - self._count - self._most_lent
            return Shortfall(missing, f"{self._stated} are expected") if missing > 0 else None
        if (missing := len(self._lacking) - self._stand_ins) > 0:
            return Shortfall(missing, f"like nodes have {self._count + self._most_lent + missing}")
        # In some clouds no two nodes have their cards at the same addresses.
        usual = None if self._usual else usual_number(self._twins, PORT_COUNT)
        ignored = sum(map(self._is_ignored_but_counted_by_twins, self._ports))
        if usual and (missing := int(usual[0]) - ignored - self._count - self._most_lent) > 0:
            return Shortfall(missing, f"{usual[1]} have {usual[0]:g}")
        return None

    def _what_twins_do(self, where: str) -> str:
        return "use it" if cannot_send(self._inactive[where]) else "have it up"

    def _to_blame(self, shortfall: Shortfall) -> dict[str, str]:
        """The places of the inactive ports that explain it, each with the reason. None if they are too many."""
        if self._lacking and not self._stand_ins:
            return {
                where: f"{self._usual[where]} {self._what_twins_do(where)}"
                for where in self._lacking
                if where in self._inactive
            }

        def is_suspect(where: str, port: NetworkPort) -> bool:
            if not self._in_use:
                return not why_it_looks_unused(port, self._ports, self._limits)
            return looks_needed(port, self._ports, self._limits) and not is_unused_by(self._twins, where)

        suspects = [where for where, port in self._inactive.items() if is_suspect(where, port)]
        why = f"the node has {plural(len(self._in_use), 'active port')}, and {shortfall.because}"
        return dict.fromkeys(suspects if len(suspects) <= shortfall.missing else (), why)

    def _why_unused(self, port: NetworkPort) -> str | None:
        if (port["state"] != "DOWN" and not cannot_send(port)) or place(port) in self._usual:
            return None
        is_needed = looks_needed(port, self._ports, self._limits)
        is_as_stated_with_lent = self._stated is not None and 0 < self._stated - self._count <= self._most_lent
        if self._is_as_stated or (is_as_stated_with_lent and not is_needed):
            return "the node has the active ports that are expected"
        # One image, or one switch, can take a plane or all of RoCE from every node alike.
        if is_needed and (planes_of(port, self._ports) or (cannot_send(port) and not self._in_use)):
            return None
        # When a switch fails, its ports go down on every node at once.
        if cannot_send(port) or not was_up(port):
            usual = usual_number(self._twins, PORT_COUNT)
            if is_unused_by(self._twins, place(port)) or (usual and usual[0] <= self._count and not self._lacking):
                return "like nodes do not use it either"
        return why_it_looks_unused(port, self._ports, self._limits)

    def _not_missed(self, port: NetworkPort) -> Finding:
        """For an inactive port that no count calls for."""
        if why := self._why_unused(port):
            what = "has no RoCE GID" if cannot_send(port) else "is down"
            return UNUSED.skip(f"The port {what}, and {why}.", subject=subject(port))
        if others := siblings(port, self._ports, self._limits):
            may_be_spare = port["state"] == "DOWN" or cannot_send(port) or self._is_as_stated
            may_be_spare = may_be_spare or is_unused_by(self._twins, place(port))
            why = f"the node has {plural(len(others), 'active port')} of its type"
            return _inactive_port(port, "warn" if may_be_spare else "fail", why)
        if cannot_send(port):
            return _inactive_port(port, "warn", "the node has no other port for jobs")
        return _inactive_port(port, "warn", "it has been up" if was_up(port) else "nothing shows whether it is needed")

    def _too_few(self, shortfall: Shortfall) -> Finding:
        count = len(self._in_use)
        message = f"The node has {plural(count, 'active port')}; {shortfall.because}."
        active = sum(is_judged(port, self._limits) and place(port) not in self._inactive for port in self._ports)
        if not self._stand_ins and (gone := [where for where in self._lacking if where not in self._inactive]):
            named = (f"{where.partition('/')[0]} (their {usual_name(self._twins, where)})" for where in gone)
            message += f" It has no port at {', '.join(named)}."
        elif self._cards_without_ports:
            message += f" No driver has started the card at {', '.join(self._cards_without_ports)}."
        elif active > count:
            message += " Slow Ethernet ports count only if they reach a stated expected_port_rate_gbit."
        return COUNT.fail(message, measured=count, limit=self._count + self._most_lent + shortfall.missing)

    def _doubts_about_the_count(self) -> Iterator[Finding]:
        if self._stated is not None and (count := len(self._in_use)) > self._stated:
            message = f"The node has {plural(count, 'active port')}; with {self._stated} expected, a loss would pass."
            yield COUNT.warn(message, measured=count, limit=self._stated, action=_STATE_THEM_ALL)
        cards = self._cards_without_ports
        # Like nodes excuse a spare card. They do not excuse an image that lacks the driver of all cards.
        if self._in_use or len(set(map(card_of, cards))) < 2:
            cards = [address for address in cards if not is_unused_by(self._twins, address)]
        if cards and not self._is_as_stated:
            yield COUNT.warn(f"No driver has started the card at {', '.join(cards)}.", action=_LOAD_THE_DRIVER)

    def _counts_on_lent_cards(self) -> bool:
        usual = usual_number(self._twins, PORT_COUNT)
        return bool(self._lent) and max(self._stated or 0, usual[0] if usual else 0) > self._count

    def findings(self) -> Iterator[Finding]:
        shortfall = self._shortfall()
        blamed = self._to_blame(shortfall) if shortfall else {}
        for where, port in self._inactive.items():
            yield _inactive_port(port, "fail", blamed[where]) if where in blamed else self._not_missed(port)
        if self._counts_on_lent_cards():
            yield LENT.skip(f"Present, but in another network namespace, and so not read: {', '.join(self._lent)}.")
        if not shortfall:
            yield from self._doubts_about_the_count()
        elif shortfall.missing > len(blamed):
            yield self._too_few(shortfall)


def _inactive_port(port: NetworkPort, status: Status, why: str) -> Finding:
    if cannot_send(port):
        return NO_GID.finding(status, f"The port is up, but has no RoCE GID; {why}.", subject=subject(port))
    if port["state"] == "DOWN":
        check, message = DOWN, f"The port is down ({port['physical_state'] or 'no link'}); {why}."
    else:
        check, message = NOT_CONFIGURED, f"The port has a link, but is stuck in {port['state']}; {why}."
    return check.finding(status, message, measured=port["state"], limit="ACTIVE", subject=subject(port))


def _left_alone(port: NetworkPort, limits: Limits) -> Finding | None:
    if port["tested"] and is_ignored(port["id"], limits):
        return UNUSED.skip("The port is in ignore_ports.", subject=subject(port))
    if port["role"] == "management":
        return UNUSED.skip("The port manages switches, and carries no jobs.", subject=subject(port))
    return None


def judge(node: NetworkNode, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> Iterator[Finding]:
    if node["tested"]:
        yield from filter(None, (_left_alone(port, limits) for port in ports))
        yield from Presence(node, ports, limits, twins).findings()
