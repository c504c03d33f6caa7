"""Watches the speed and the error counters of every PCIe link between a GPU and its root port during a load."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Literal

from ..._core.info import GUEST_MODES, GpuInfo
from ..._core.untyped import Json
from ..device import Device, counter_growth
from . import sysfs
from .links import Hop, HopErrors, NewAerErrors
from .sysfs import LinkSpeed, parse_config

_AER_KINDS = ("correctable", "nonfatal", "fatal")


def aer_growth(before: dict[str, int] | None, after: dict[str, int] | None) -> dict[str, int] | None:
    """Return the new errors by name, and their "total". A name that `before` lacks counts from zero."""
    if before is None or after is None:
        return None
    grown = {name: new for name, count in after.items() if (new := counter_growth(before.get(name, 0), count))}
    # One error can be counted under several names, so the kernel's own total is better than their sum.
    return grown | {"total": grown.get("total") or sum(grown.values())}


def _lowest(*values: int | None) -> int | None:
    return min(filter(None, values), default=None)


def _highest(values: Iterable[int | None]) -> int | None:
    return max(filter(None, values), default=None)


def _first(values: Iterable[int | None]) -> int | None:
    return next(filter(None, values), None)


class PathWatch:
    """Watches each PCIe link ("hop") from a GPU up to its root port, listed in that order.

    It takes its first reading of the counters when it is created, so create it before the load.
    """

    def __init__(self, host_root: str, gpu: GpuInfo, device: Device) -> None:
        self._gpu, self._device = gpu, device
        self.endpoint = sysfs.pci_device(host_root, gpu["pci_address"] or "")
        # A hypervisor makes up the bridges that a guest sees, and their speeds.
        bridges = [] if gpu["virtualization"] in GUEST_MODES else self.endpoint.bridges()
        self.hidden = not bridges
        # The step between a switch's own two ports is not a link, so the ports are taken in pairs.
        chain = [self.endpoint, *bridges]
        self._hops = [chain[start : start + 2] for start in range(0, max(len(chain) - 1, 1), 2)]
        self._started = time.monotonic()
        self._links_before, self._aer_before = self.links(), self._aer()
        self._counters_before = device.pcie_error_counts()

    def links(self) -> list[LinkSpeed]:
        """Return each PCIe link's current speed. For the GPU's own link, prefer the GPU driver's reading to sysfs's."""
        links = []
        for ends in self._hops:
            speeds = [end.link("current") for end in ends]
            if ends[0] is self.endpoint:
                speeds.insert(0, self._device.pcie_link())
            links.append(
                LinkSpeed(
                    gen=_first(speed["gen"] for speed in speeds), width=_first(speed["width"] for speed in speeds)
                )
            )
        return links

    def _aer(self) -> Json:
        return {end.address: {kind: end.aer(kind) for kind in _AER_KINDS} for ends in self._hops for end in ends}

    def _capable(self, ends: list[sysfs.PciDevice], what: Literal["gen", "width"]) -> int | None:
        """Return the highest generation or width that both ends of a link support.

        For the GPU's own link, the maximum that the GPU driver reports is a limit too.
        """
        from_driver = self._gpu["max_pcie_gen"] if what == "gen" else self._gpu["max_pcie_width"]
        limits = [end.link("max")[what] for end in ends]
        from_sysfs = _lowest(*limits) if all(limits) and not self.hidden else None
        return _lowest(from_sysfs, from_driver if ends[0] is self.endpoint else None)

    def _new_aer(self, ends: list[sysfs.PciDevice], after: Json) -> NewAerErrors:
        totals: Json = dict.fromkeys(_AER_KINDS)
        names: dict[str, int] = {}
        for end in ends:
            for kind in _AER_KINDS:
                grown = aer_growth(self._aer_before[end.address][kind], after[end.address][kind])
                if grown is not None:
                    totals[kind] = (totals[kind] or 0) + grown.pop("total")
                    names |= {name: names.get(name, 0) + count for name, count in grown.items()}
        return NewAerErrors(
            correctable=totals["correctable"], nonfatal=totals["nonfatal"], fatal=totals["fatal"], by_name=names
        )

    @property
    def watched_s(self) -> float:
        return round(time.monotonic() - self._started, 2)

    def new_counts(self) -> dict[str, int | None]:
        """Return how much the GPU's own error counters have grown since the watch began."""
        counts = self._device.pcie_error_counts()
        return {name: counter_growth(self._counters_before[name], now) for name, now in counts.items()}

    def totals_before(self) -> dict[str, int]:
        """Return the error counts of the GPU's own link from when the watch began."""
        totals = {name: self._counters_before[name] for name in ("replays", *_AER_KINDS)}
        for kind in _AER_KINDS:
            ends = [grown for end in self._hops[0] if (grown := aer_growth({}, self._aer_before[end.address][kind]))]
            totals[f"aer_{kind}"] = sum(end["total"] for end in ends) if ends else None
        return {name: count for name, count in totals.items() if count is not None}

    def hop_errors(self, under_load: list[list[LinkSpeed]]) -> list[HopErrors]:
        """Return each hop's speed under load and its new errors.

        `under_load` holds the results of links() during the load. Only the later half is used, because a link takes a
        while to leave its idle speed.
        """
        awake, aer_after = under_load[len(under_load) // 2 :], self._aer()
        return [
            {
                "downstream": ends[0].address,
                "upstream": ends[1].address if len(ends) > 1 else None,
                "gen": _highest(links[index]["gen"] for links in awake),
                "width": _highest(links[index]["width"] for links in awake),
                "aer": self._new_aer(ends, aer_after),
            }
            for index, ends in enumerate(self._hops)
        ]

    def hops(self, under_load: list[list[LinkSpeed]]) -> list[Hop]:
        """Return what `hop_errors` does, plus each link's settings, its top speed, and its speed before and after."""
        links_after, errors = self.links(), self.hop_errors(under_load)
        return [
            {
                **errors[index],
                "capable_gen": self._capable(ends, "gen"),
                "capable_width": self._capable(ends, "width"),
                "gen_before": self._links_before[index]["gen"],
                "width_before": self._links_before[index]["width"],
                "gen_after": links_after[index]["gen"],
                "width_after": links_after[index]["width"],
                "config": {end.address: parse_config(end.config()) for end in ends},
            }
            for index, ends in enumerate(self._hops)
        ]
