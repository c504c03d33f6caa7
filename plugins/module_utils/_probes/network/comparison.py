"""Compares a port with the node's other ports and with the ports of twins (like nodes), to tell if jobs need it.

sysfs does not say which ports a site means to use. A port that is down may be a fault, or a spare that never had a
cable.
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
from .record import (
    NetworkNode,
    NetworkPort,
    cannot_send,
    card_address,
    is_active,
    planes_of,
    position_of,
    position_on_card,
)

# Names of the values ("features") that are compared between twins, which are nodes with the same hardware.
PORT_COUNT = "count"
_LOWEST_RATE_GBIT = "least rate "  # followed by a type of card
# Each of these prefixes is followed by a port's position (PCI address and port number), as in "rate 0000:3b:00.0/1".
CARRIES_JOBS, INACTIVE, NAME = "jobs ", "inactive ", "name "
RATE_GBIT, PCIE_GBS, MEMBERS_DOWN = "rate ", "pcie ", "members down "


def ports_of(record: Record) -> list[NetworkPort]:
    return cast("list[NetworkPort]", entries_of(record, "port"))


def pcie_gbs(port: NetworkPort) -> float | None:
    return line_rate_gbs(port["pcie"]["gen"], port["pcie"]["width"]) if port["pcie"] else None


def port_features(record: Record) -> dict[str, Feature] | None:
    """Return the values by which this node's ports are compared with its twins', or None if it was not tested."""
    # Leave out the ports that only manage switches. One may have the same PCI address and number as a data port.
    ports = [port for port in ports_of(record) if port["role"] == "data"]
    node = cast(NetworkNode, record["node"])
    if not node["tested"]:
        return None
    features: dict[str, Feature] = {PORT_COUNT: sum(bool(port["carries_jobs"]) for port in ports)}
    features |= {INACTIVE + position_of(port): 1 for port in ports if not is_active(port) or cannot_send(port)}
    features |= {INACTIVE + address: 1 for address in node["cards_without_ports"] or ()}
    for port in filter(is_active, ports):
        of_this_port: dict[str, Feature] = {
            RATE_GBIT: port["port_rate_gbit"],
            MEMBERS_DOWN: len(port["bond_members_down"] or ()),
        }
        if port["carries_jobs"]:
            of_this_port |= {CARRIES_JOBS: 1, NAME: port["id"], PCIE_GBS: pcie_gbs(port)}
        features |= {feature + position_of(port): value for feature, value in of_this_port.items() if value}
    working = [port for port in ports if port["carries_jobs"] and port["port_rate_gbit"]]
    # Ports on the same type of card get the same dict key. Put the slowest last, so that its rate is the one kept.
    slowest_last = sorted(working, key=lambda port: -(port["port_rate_gbit"] or 0))
    return features | {lowest_rate_feature(port): port["port_rate_gbit"] for port in slowest_last}


def lowest_rate_feature(port: NetworkPort) -> str:
    """Return the name of the feature that holds a node's lowest rate among ports of this port's type."""
    return f"{_LOWEST_RATE_GBIT}{port['name']} {port['fabric']}"


def usual_number(twins: Twins, feature: str) -> tuple[float, Majority] | None:
    """Return the value that most like nodes have for a numeric feature, and how many agree. None if too few agree."""
    majority = twins.agreed(feature)
    return (majority.value, majority) if majority and isinstance(majority.value, (int, float)) else None


def positions_in_use(twins: Twins) -> dict[str, Majority]:
    """Return the positions (PCI address and port number) at which most like nodes have a port for users' jobs.

    Each maps to how many of those nodes agree.
    """
    agreed = ((feature, twins.agreed(feature)) for feature in twins.usual_features if feature.startswith(CARRIES_JOBS))
    return {feature.removeprefix(CARRIES_JOBS): majority for feature, majority in agreed if majority}


def usual_name(twins: Twins, position: str) -> str:
    """Return the name, such as mlx5_0/1, that most like nodes give the port at this position, or else the position."""
    majority = twins.commonest.get(NAME + position)
    return str(majority.value) if majority and majority.value else position


def is_unused_by_twins(twins: Twins, position: str) -> bool:
    """Whether most twins have an inactive port, or a card with no port, at this position."""
    return usual_number(twins, INACTIVE + position) is not None


def is_judged(port: NetworkPort, limits: Limits) -> bool:
    """Whether the rules apply to the port: it is not a management port, and not in ignore_ports."""
    return port["role"] == "data" and not is_ignored(port["id"], limits)


def siblings(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> list[NetworkPort]:
    """Return the node's other ports that carry jobs and are on the same type of card."""
    return [
        other
        for other in ports
        if other["carries_jobs"] and (other["name"], other["fabric"]) == (port["name"], port["fabric"])
        if other is not port and not is_ignored(other["id"], limits)
    ]


def is_in_use(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits, twins: Twins) -> bool:
    """Whether the port works and users' jobs use it.

    A slow Ethernet port is assumed not to be for jobs, unless it reaches expected_port_rate_gbit, or jobs use the same
    port on like nodes or on this node's other cards of its type.
    """
    if not (is_active(port) and is_judged(port, limits)) or cannot_send(port):
        return False
    stated = limits[EXPECTED_RATE]
    return bool(
        port["carries_jobs"]
        or (stated and (port["port_rate_gbit"] or 0) >= stated)
        or usual_number(twins, CARRIES_JOBS + position_of(port))
        or _is_used_on_sibling_cards(port, ports, limits)
    )


def _is_used_on_sibling_cards(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> bool:
    """Whether users' jobs use the corresponding port (say, the second) on another of the node's cards of this type."""
    return any(position_on_card(other) == position_on_card(port) for other in siblings(port, ports, limits))


def was_up(port: NetworkPort) -> bool:
    """Whether the port's counters show that it had a link earlier."""
    drops_at_start = 1 if port["fabric"] == "RoCE" else 0  # An Ethernet driver counts one drop as it starts.
    return (drops_in(port["counters"] or {}) or 0) > drops_at_start


def looks_needed(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> bool:
    """Whether a port that is inactive or cannot send looks meant for jobs, going by this node alone."""
    if cannot_send(port):
        is_all_the_node_has = not any(
            other["carries_jobs"] or (other["role"] == "data" and other["fabric"] != "RoCE") for other in ports
        )
        is_fast = (port["port_rate_gbit"] or 0) >= FAST_ETHERNET_GBIT
        return _is_used_on_sibling_cards(port, ports, limits) or (is_fast and is_all_the_node_has)
    if any(map(is_active, planes_of(port, ports))):
        return True
    if port["state"] != "DOWN" or _is_used_on_sibling_cards(port, ports, limits):
        return True
    return was_up(port) and not _is_plain_ethernet(port)


def _is_plain_ethernet(port: NetworkPort) -> bool:
    """Whether the port is on an Ethernet card with under 16 PCIe lanes, which is likely not meant for users' jobs.

    The lanes stand in for the port's rate, which cannot be read while the port is down.
    """
    width = port["pcie"]["device"]["width"] if port["pcie"] else None
    return port["fabric"] == "RoCE" and (width or 0) < FULL_WIDTH


def why_it_looks_unused(port: NetworkPort, ports: Sequence[NetworkPort], limits: Limits) -> str | None:
    """Return why an inactive port looks unused, as the end of a sentence, or None if nothing shows that."""
    if looks_needed(port, ports, limits):
        return None
    if cannot_send(port):
        return "nothing shows that jobs need it"
    if any(is_active(other) and card_address(other) == card_address(port) for other in ports):
        return "it is a spare port of a card that is in use"
    return "it is on a plain Ethernet card" if _is_plain_ethernet(port) else None
