"""Watches every link between a GPU and its root port."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Literal

from ..._core.info import GUEST_MODES, GpuInfo
from ..._core.untyped import Json
from ..nvml.device import Device
from ..nvml.readings import counter_growth
from . import sysfs
from .links import Hop, HopErrors, NewAerErrors
from .sysfs import LinkSpeed, parse_config

_AER_KINDS = ("correctable", "nonfatal", "fatal")
_COUNTERS = {
    "replays": "PCIE_REPLAY_COUNTER",
    "replay_rollovers": "PCIE_REPLAY_ROLLOVER_COUNTER",
    "recoveries": "PCIE_L0_TO_RECOVERY_COUNTER",
    "correctable": "PCIE_COUNT_CORRECTABLE_ERRORS",
    "nonfatal": "PCIE_COUNT_NON_FATAL_ERROR",
    "fatal": "PCIE_COUNT_FATAL_ERROR",
    "naks_sent": "PCIE_COUNT_NAKS_SENT",
    "naks_received": "PCIE_COUNT_NAKS_RECEIVED",
    "receiver_errors": "PCIE_COUNT_RECEIVER_ERROR",
    "bad_tlps": "PCIE_COUNT_BAD_TLP",
    "bad_dllps": "PCIE_COUNT_BAD_DLLP",
    "lcrc_errors": "PCIE_COUNT_LCRC_ERROR",
    "lane_errors": "PCIE_COUNT_LANE_ERROR",
    "unsupported_requests": "PCIE_COUNT_UNSUPPORTED_REQ",
}


def aer_growth(before: dict[str, int] | None, after: dict[str, int] | None) -> dict[str, int] | None:
    """New errors by name, and their "total". A name that was not there before starts from zero."""
    if before is None or after is None:
        return None
    grown = {name: new for name, count in after.items() if (new := counter_growth(before.get(name, 0), count))}
    # One error can set several bits, so the kernel's own total is the better count.
    return grown | {"total": grown.get("total") or sum(grown.values())}


def _lowest(*values: int | None) -> int | None:
    return min(filter(None, values), default=None)


def _highest(values: Iterable[int | None]) -> int | None:
    return max(filter(None, values), default=None)


def _first(values: Iterable[int | None]) -> int | None:
    return next(filter(None, values), None)


class PathWatch:
    """Create it before the load. Hops run from the GPU upwards."""

    def __init__(self, host_root: str, gpu: GpuInfo, device: Device) -> None:
        self._gpu, self._device = gpu, device
        self.endpoint = sysfs.pci_device(host_root, gpu["pci_address"] or "")
        # The ports that a hypervisor shows are made up, and so are their speeds.
        bridges = [] if gpu["virtualization"] in GUEST_MODES else self.endpoint.bridges()
        self.hidden = not bridges
        # A link joins two ports. The step between a switch's own ports is no link, so they are taken in pairs.
        chain = [self.endpoint, *bridges]
        self._hops = [chain[start : start + 2] for start in range(0, max(len(chain) - 1, 1), 2)]
        self._started = time.monotonic()
        self._links_before, self._aer_before, self._counters_before = self.links(), self._aer(), self._counters()

    def links(self) -> list[LinkSpeed]:
        links = []
        for ends in self._hops:
            seen = [end.link("current") for end in ends]
            if ends[0] is self.endpoint:
                gen, width = (self._device.ask(f"GetCurrPcieLink{what}") for what in ("Generation", "Width"))
                seen.insert(0, {"gen": gen or None, "width": sysfs.valid_width(width)})
            links.append(
                LinkSpeed(gen=_first(each["gen"] for each in seen), width=_first(each["width"] for each in seen))
            )
        return links

    def _aer(self) -> Json:
        return {end.address: {kind: end.aer(kind) for kind in _AER_KINDS} for ends in self._hops for end in ends}

    def _counters(self) -> Json:
        counters = self._device.fields(_COUNTERS)
        if counters["replays"] is None:
            counters["replays"] = self._device.ask("GetPcieReplayCounter")
        return counters

    def _capable(self, ends: list[sysfs.PciDevice], what: Literal["gen", "width"]) -> int | None:
        """What both ends can do. For the GPU's own link NVML knows that too, also where sysfs does not."""
        from_nvml = self._gpu["max_pcie_gen"] if what == "gen" else self._gpu["max_pcie_width"]
        limits = [end.link("max")[what] for end in ends]
        from_sysfs = _lowest(*limits) if all(limits) and not self.hidden else None
        return _lowest(from_sysfs, from_nvml if ends[0] is self.endpoint else None)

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
        """The growth of the GPU's own error counters."""
        return {name: counter_growth(self._counters_before[name], now) for name, now in self._counters().items()}

    def totals_before(self) -> dict[str, int]:
        """What the GPU's own link had counted when the watch began."""
        totals = {name: self._counters_before[name] for name in ("replays", *_AER_KINDS)}
        for kind in _AER_KINDS:
            ends = [grown for end in self._hops[0] if (grown := aer_growth({}, self._aer_before[end.address][kind]))]
            totals[f"aer_{kind}"] = sum(end["total"] for end in ends) if ends else None
        return {name: count for name, count in totals.items() if count is not None}

    def hop_errors(self, under_load: list[list[LinkSpeed]]) -> list[HopErrors]:
        """`under_load` is what links() gave while copies ran. Only the later half counts, as a link wakes slowly."""
        awake, aer_after = under_load[len(under_load) // 2 :], self._aer()
        return [
            {
                "downstream": ends[0].address,
                "upstream": ends[1].address if len(ends) > 1 else None,
                "gen": _highest(links[place]["gen"] for links in awake),
                "width": _highest(links[place]["width"] for links in awake),
                "aer": self._new_aer(ends, aer_after),
            }
            for place, ends in enumerate(self._hops)
        ]

    def hops(self, under_load: list[list[LinkSpeed]]) -> list[Hop]:
        """As `hop_errors`, with each link's settings and what it can do."""
        links_after, errors = self.links(), self.hop_errors(under_load)
        return [
            {
                **errors[place],
                "capable_gen": self._capable(ends, "gen"),
                "capable_width": self._capable(ends, "width"),
                "gen_before": self._links_before[place]["gen"],
                "width_before": self._links_before[place]["width"],
                "gen_after": links_after[place]["gen"],
                "width_after": links_after[place]["width"],
                "config": {end.address: parse_config(end.config()) for end in ends},
            }
            for place, ends in enumerate(self._hops)
        ]
