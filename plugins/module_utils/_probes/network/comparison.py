"""What like nodes' ports are compared by.

What a node's other ports tell of whether one is meant to be used.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ..._core.comparison import Feature, Majority, Twins
from ..._core.record import Record, entries_of
from ..._core.threshold import Limits
from ..._hardware.pci.links import line_rate_gbs
from ..._hardware.rdma.cards import FAST_ETHERNET_GBIT, FULL_WIDTH
from ..._rules.ports import EXPECTED_RATE, drops_in, is_ignored
from .record import NetworkNode, NetworkPort, cannot_send, card, is_active, place, planes_of, socket_on_card

PORT_COUNT = "count"
_LEAST_RATE_GBIT = "least rate "  # followed by a type of card
# Each of these is followed by a port's place.
CARRIES_JOBS, INACTIVE, NAME = "jobs ", "inactive ", "name "
RATE_GBIT, PCIE_GBS, MEMBERS_DOWN = "rate ", "pcie ", "members down "


def ports_of(record: Record) -> list[NetworkPort]:
    return cast("list[NetworkPort]", entries_of(record, "port"))


def pcie_gbs(port: NetworkPort) -> float | None:
    return line_rate_gbs(port["pcie"]["gen"], port["pcie"]["width"]) if port["pcie"] else None


def features(record: Record) -> dict[str, Feature] | None:
    # A card with several planes lists a management port at the place of its data port.
    ports = [port for port in ports_of(record) if port["role"] == "data"]
    node = cast(NetworkNode, record["node"])
    if not node["tested"]:
        return None
    found: dict[str, Feature] = {PORT_COUNT: sum(bool(port["carries_jobs"]) for port in ports)}
    found |= {INACTIVE + place(port): 1 for port in ports if not is_active(port) or cannot_send(port)}
    found |= {INACTIVE + address: 1 for address in node["cards_without_ports"] or ()}
    for port in filter(is_active, ports):
        own: dict[str, Feature] = {
            RATE_GBIT: port["port_rate_gbit"],
            MEMBERS_DOWN: len(port["bond_members_down"] or ()),
        }
        if port["carries_jobs"]:
            own |= {CARRIES_JOBS: 1, NAME: port["id"], PCIE_GBS: pcie_gbs(port)}
        found |= {feature + place(port): value for feature, value in own.items() if value}
    working = [port for port in ports if port["carries_jobs"] and port["port_rate_gbit"]]
    slowest_last = sorted(working, key=lambda port: -(port["port_rate_gbit"] or 0))
    return found | {least_rate_of_its_type(port): port["port_rate_gbit"] for port in slowest_last}


def least_rate_of_its_type(port: NetworkPort) -> str:
    """The feature to go by where like nodes have no port in its place."""
    return f"{_LEAST_RATE_GBIT}{port['name']} {port['fabric']}"


def usual_number(twins: Twins, feature: str) -> tuple[float, Majority] | None:
    majority = twins.agreed(feature)
    return (majority.value, majority) if majority and isinstance(majority.value, (int, float)) else None


def places_in_use(twins: Twins) -> dict[str, Majority]:
    """Where like nodes have a port that carries jobs."""
    agreed = ((feature, twins.agreed(feature)) for feature in twins.usual_features if feature.startswith(CARRIES_JOBS))
    return {feature.removeprefix(CARRIES_JOBS): majority for feature, majority in agreed if majority}


def usual_name(twins: Twins, where: str) -> str:
    majority = twins.commonest.get(NAME + where)
    return str(majority.value) if majority and majority.value else where


def is_unused_by(twins: Twins, where: str) -> bool:
    """Like nodes have a port or a card there too, and it is not active either."""
    return usual_number(twins, INACTIVE + where) is not None


def is_judged(port: NetworkPort, limits: Limits) -> bool:
    return port["role"] == "data" and not is_ignored(port["id"], limits)


def siblings(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> list[NetworkPort]:
    """The other ports that carry jobs on cards of its type."""
    return [
        other
        for other in ports
        if other["carries_jobs"] and (other["name"], other["fabric"]) == (port["name"], port["fabric"])
        if other is not port and not is_ignored(other["id"], limits)
    ]


def is_in_use(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> bool:
    """A slow Ethernet port is the node's plain network, unless something shows that it is meant for jobs."""
    if not (is_active(port) and is_judged(port, limits)) or cannot_send(port):
        return False
    stated = limits[EXPECTED_RATE]
    return bool(
        port["carries_jobs"]
        or (stated and (port["port_rate_gbit"] or 0) >= stated)
        or usual_number(twins, CARRIES_JOBS + place(port))
        or _has_a_sibling_in_its_socket(port, ports, limits)
    )


def _has_a_sibling_in_its_socket(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> bool:
    return any(socket_on_card(other) == socket_on_card(port) for other in siblings(port, ports, limits))


def was_up(port: NetworkPort) -> bool:
    """An Ethernet driver counts one drop as it starts."""
    return (drops_in(port["counters"] or {}) or 0) > (port["fabric"] == "RoCE")


def looks_needed(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> bool:
    """For a port that is not active, or cannot send."""
    if cannot_send(port):
        is_all_the_node_has = not any(
            other["carries_jobs"] or (other["role"] == "data" and other["fabric"] != "RoCE") for other in ports
        )
        is_fast = (port["port_rate_gbit"] or 0) >= FAST_ETHERNET_GBIT
        return _has_a_sibling_in_its_socket(port, ports, limits) or (is_fast and is_all_the_node_has)
    if any(map(is_active, planes_of(port, ports))):
        return True
    has_a_link = port["state"] != "DOWN"
    return has_a_link or _has_a_sibling_in_its_socket(port, ports, limits) or (was_up(port) and not _is_plain(port))


def _is_plain(port: NetworkPort) -> bool:
    """A port that is down tells no rate, but Ethernet cards for jobs have all 16 lanes."""
    width = port["pcie"]["device"]["width"] if port["pcie"] else None
    return port["fabric"] == "RoCE" and (width or 0) < FULL_WIDTH


def why_it_looks_unused(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> str | None:
    if looks_needed(port, ports, limits):
        return None
    if cannot_send(port):
        return "nothing shows that jobs need it"
    if any(is_active(other) and card(other) == card(port) for other in ports):
        return "it is a spare port of a card that is in use"
    return "it is on a plain Ethernet card" if _is_plain(port) else None
