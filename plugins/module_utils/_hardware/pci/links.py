"""The PCIe links between two devices, and what they can carry.

What is recorded of the PCIe links between a GPU and its root port.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypedDict, get_args

from .sysfs import LinkSpeed, PciDevice, PciSettings

# Under one switch; under one socket's root complex; on different sockets; or hidden, as in most guests.
Distance = Literal["switch", "socket", "sockets", "unknown"]
NEAREST_FIRST: tuple[Distance, ...] = get_args(Distance)
_LANE_GBS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.4, 7: 14.8}


def line_rate_gbs(gen: int | None, width: int | None) -> float | None:
    return round(_LANE_GBS[gen] * width, 2) if gen in _LANE_GBS and gen and width else None


def link_in_words(link: LinkSpeed) -> str | None:
    return f"Gen{link['gen']} x{link['width']}" if link["gen"] and link["width"] else None


class PciLink(NamedTuple):
    downstream: PciDevice
    upstream: PciDevice

    def capable(self) -> LinkSpeed:
        """What both ends can do."""
        lower, upper = self.downstream.link("max"), self.upstream.link("max")
        return {
            "gen": min(lower["gen"], upper["gen"]) if lower["gen"] and upper["gen"] else None,
            "width": min(lower["width"], upper["width"]) if lower["width"] and upper["width"] else None,
        }


def links_above(device: PciDevice) -> list[PciLink]:
    """The nearest first. The step between a switch's own ports is no link, so ports are taken in pairs."""
    chain = [device, *device.bridges()]
    return [PciLink(*ends) for ends in zip(chain[0::2], chain[1::2])]


class PciPath(NamedTuple):
    distance: Distance
    up: list[PciLink]  # from the source to where the path turns
    down: list[PciLink]  # from there to the target


def path_between(source: PciDevice, target: PciDevice) -> PciPath:
    up, down = links_above(source), links_above(target)
    shared = {link.upstream.address for link in up} & {link.upstream.address for link in down}
    distance: Distance = "switch"
    if not shared:
        sockets = source.socket, target.socket
        distance = "unknown" if None in sockets else "socket" if sockets[0] == sockets[1] else "sockets"
    up, down = ([link for link in links if link.upstream.address not in shared] for links in (up, down))
    return PciPath(distance, up, down[::-1])


def nearness(source: PciDevice, target: PciDevice) -> tuple[int, bool, int]:
    """A sort key that puts the nearest target first."""
    path = path_between(source, target)
    return NEAREST_FIRST.index(path.distance), source.numa_node != target.numa_node, len(path.up) + len(path.down)


class NewAerErrors(TypedDict):
    correctable: int | None
    nonfatal: int | None
    fatal: int | None
    by_name: dict[str, int]


class HopErrors(TypedDict):
    downstream: str
    upstream: str | None
    gen: int | None  # under load, as is the width
    width: int | None
    aer: NewAerErrors


class Hop(HopErrors):
    capable_gen: int | None
    capable_width: int | None
    gen_before: int | None
    width_before: int | None
    gen_after: int | None
    width_after: int | None
    config: dict[str, PciSettings]  # by each end's address


def hop_name(hop: HopErrors) -> str:
    return f"{hop['upstream'] or 'host'} -> {hop['downstream']}"
