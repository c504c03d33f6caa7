"""PCIe links: what a link can carry, which links join two devices, and what a record keeps of each link."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypedDict, get_args

from .sysfs import LinkSpeed, PciDevice, PciSettings

# How far apart two devices are: under one PCIe switch, on one CPU socket, or on different sockets. In most virtual
# machines the real PCI tree is hidden, and the distance is unknown.
Distance = Literal["switch", "socket", "sockets", "unknown"]
NEAREST_FIRST: tuple[Distance, ...] = get_args(Distance)
_LANE_GBS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.4, 7: 14.8}  # GB/s of one lane, by PCIe generation


def line_rate_gbs(gen: int | None, width: int | None) -> float | None:
    """Return the GB/s that a link carries each way, before packet overhead."""
    return round(_LANE_GBS[gen] * width, 2) if gen in _LANE_GBS and gen and width else None


def link_in_words(link: LinkSpeed) -> str | None:
    return f"Gen{link['gen']} x{link['width']}" if link["gen"] and link["width"] else None


class PciLink(NamedTuple):
    downstream: PciDevice
    upstream: PciDevice

    def capable(self) -> LinkSpeed:
        """Return the highest generation and width that both ends support."""
        lower, upper = self.downstream.link("max"), self.upstream.link("max")
        return {
            "gen": min(lower["gen"], upper["gen"]) if lower["gen"] and upper["gen"] else None,
            "width": min(lower["width"], upper["width"]) if lower["width"] and upper["width"] else None,
        }


def links_above(device: PciDevice) -> list[PciLink]:
    """Return the links from the device up to its root port, nearest first.

    The step from a switch's downstream port to its own upstream port is not a link, so the bridges are taken in pairs.
    """
    chain = [device, *device.bridges()]
    return [PciLink(*ends) for ends in zip(chain[0::2], chain[1::2])]


class PciPath(NamedTuple):
    distance: Distance
    up: list[PciLink]  # from the source up to the switch or root complex where the path turns
    down: list[PciLink]  # from that turning point down to the target


def _distance_by_socket(source_socket: int | None, target_socket: int | None) -> Distance:
    if source_socket is None or target_socket is None:
        return "unknown"
    return "socket" if source_socket == target_socket else "sockets"


def path_between(source: PciDevice, target: PciDevice) -> PciPath:
    up, down = links_above(source), links_above(target)
    shared = {link.upstream.address for link in up} & {link.upstream.address for link in down}
    distance: Distance = "switch" if shared else _distance_by_socket(source.socket, target.socket)
    up, down = ([link for link in links if link.upstream.address not in shared] for links in (up, down))
    return PciPath(distance, up, down[::-1])


def nearness(source: PciDevice, target: PciDevice) -> tuple[int, bool, int]:
    """A sort key that puts the nearest target first."""
    path = path_between(source, target)
    return NEAREST_FIRST.index(path.distance), source.numa_node != target.numa_node, len(path.up) + len(path.down)


class NewAerErrors(TypedDict):
    """The errors that PCIe's Advanced Error Reporting (AER) counted at both ends of a link during a load."""

    correctable: int | None
    nonfatal: int | None
    fatal: int | None
    by_name: dict[str, int]


class HopErrors(TypedDict):
    """The speed and the new errors of one hop: one of the PCIe links on the path from a GPU up to its root port."""

    downstream: str
    upstream: str | None
    gen: int | None  # The generation and the width are read under load.
    width: int | None
    aer: NewAerErrors


class Hop(HopErrors):
    """One PCIe link above a GPU: its errors, its settings, its top speed, and its speed before and after the load."""

    capable_gen: int | None
    capable_width: int | None
    gen_before: int | None
    width_before: int | None
    gen_after: int | None
    width_after: int | None
    config: dict[str, PciSettings]  # keyed by the PCI address of each end


def hop_name(hop: HopErrors) -> str:
    return f"{hop['upstream'] or 'host'} -> {hop['downstream']}"
