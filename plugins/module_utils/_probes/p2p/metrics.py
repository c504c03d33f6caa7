"""The peer probe's metrics.

The peer probe's thresholds.

What a link is held to: its line rate, and the node's like links.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, get_args

from ..._core.input import parse_number
from ..._core.metric import Method, Metric, Platform, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits, Threshold, floor_percentage, gigabytes_a_second
from ..._core.units import MIB, format_bytes, plural
from ..._rules.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE
from .record import LinkView, P2pGpu, P2pLink, P2pParameters, copy_bytes

MIN_RATE: Threshold[float | None] = Threshold("min_p2p_gbs", gigabytes_a_second, None, "Copy rate between two GPUs.")
WARN_PERCENT: Threshold[float] = Threshold(
    "p2p_warn_percent", floor_percentage, 60, "Peer copy rate that warns, as a share of the pair's line rate."
)
FAIL_PERCENT: Threshold[float] = Threshold(
    "p2p_fail_percent", floor_percentage, 35, "Peer copy rate that fails, as a share of the pair's line rate."
)
LIKE_WARN_PERCENT: Threshold[float] = Threshold(
    "p2p_like_warn_percent", floor_percentage, 80, "Peer copy rate that warns, as a share of the node's like pairs'."
)
LIKE_FAIL_PERCENT: Threshold[float] = Threshold(
    "p2p_like_fail_percent", floor_percentage, 55, "Peer copy rate that fails, as a share of the node's like pairs'."
)
NVLINK_ERRORS_FAIL: Threshold[float] = Threshold(
    "nvlink_errors_fail_per_s", parse_number, 100, "New NVLink replays, CRC errors or bad packets that fail."
)

RATE_THRESHOLDS = (MIN_RATE, WARN_PERCENT, FAIL_PERCENT, LIKE_WARN_PERCENT, LIKE_FAIL_PERCENT)
THRESHOLDS = (*RATE_THRESHOLDS, NVLINK_ERRORS_FAIL, ERRORS_WARN, ERRORS_FAIL, MAX_UNCORRECTABLE)


Key = Literal["p2p_gbs", "p2p_both_ways_gbs", "p2p_latency_us"]
KEYS: tuple[Key, ...] = get_args(Key)
FULL_RATE_FROM_BYTES = 128 * MIB
# Sound rates vary more both ways at once, and through a processor. There the shares are multiplied by this.
_LEEWAY = 0.75
# Where the line rate sets no floor, a crawl still warns: at this part of the usual share, so at 4% of the line rate.
_CRAWL = 1 / 15
_MOST_LATENCY_RATIO = 3


def _has_a_line_floor(link: P2pLink) -> bool:
    """A sound processor may pass on far less than the links on either side of it carry."""
    return bool(link["line_rate_gbs"]) and link["distance"] in (None, "switch")


def _crawl_gbs(link: P2pLink, limits: Limits) -> float:
    return round((link["line_rate_gbs"] or 0) * _CRAWL * limits[WARN_PERCENT] / 100, 1)


def why_not_judged(shared: bool | None, parameters: P2pParameters, confidential: bool | None) -> str | None:
    if confidential:
        return "confidential computing encrypts every copy"
    if shared:
        return "others are using a GPU"
    return "a size under 128 MiB does not fill the link" if parameters["size_bytes"] < FULL_RATE_FROM_BYTES else None


class LinkLimits:
    def __init__(self, links: Sequence[P2pLink], parameters: P2pParameters, confidential: bool | None) -> None:
        self._parameters, self._confidential = parameters, confidential
        self._on_switches = {link["name"] for link in links if link["medium"] == "nvswitch"}
        self._values: dict[tuple[Hashable, str], list[float]] = defaultdict(list)
        for link in links:
            for key in KEYS:
                if (value := link.get(key)) and not link["shared"]:
                    self._values[self._likeness(link), key].append(value)
        for (_likeness, name), values in self._values.items():
            values.sort(reverse=name != "p2p_latency_us")

    def _likeness(self, link: P2pLink) -> Hashable:
        """NVSwitches join all GPUs alike, so one that has lost links is still held against the others."""
        if link["name"] in self._on_switches:
            return link["name"]
        return link["name"], link["medium"], link["nvlinks"], link["distance"], link["line_rate_gbs"]

    def usual(self, link: P2pLink, key: str) -> float | None:
        """What the best quarter of its like links reach. The median would fall with one slow GPU in four."""
        values = self._values.get((self._likeness(link), key), [])
        return values[len(values) // 4] if len(values) > 2 else None

    def why_not_judged(self, link: P2pLink, limits: Limits) -> str | None:
        if why := why_not_judged(link["shared"], self._parameters, self._confidential):
            return why
        if _has_a_line_floor(link) or self.usual(link, "p2p_gbs") or limits[MIN_RATE]:
            return None
        if (link.get("p2p_gbs") or math.inf) < _crawl_gbs(link, limits):
            return None
        return "the path has no known rate, and the node no like pair"

    def _rate_bounds(self, link: P2pLink, key: Key, limits: Limits) -> Bounds:
        ways = 1 if key == "p2p_gbs" else 2
        nominal = ways * link["line_rate_gbs"] if link["line_rate_gbs"] and _has_a_line_floor(link) else None
        line = (nominal or 0) * (1 if ways == 1 else _LEEWAY)
        usual = (self.usual(link, key) or 0) * (1 if link["distance"] in (None, "switch") else _LEEWAY)
        warn = max(line * limits[WARN_PERCENT], usual * limits[LIKE_WARN_PERCENT]) / 100
        fail = max(line * limits[FAIL_PERCENT], usual * limits[LIKE_FAIL_PERCENT]) / 100
        if link["distance"] == "unknown":  # A guest cannot tell which pairs are alike.
            warn, fail = fail, 0
        stated, crawl = (limits[MIN_RATE] or 0, _crawl_gbs(link, limits)) if ways == 1 else (0, 0)
        return floors(
            warn=max(round(warn, 1), crawl), fail=max(round(fail, 1), stated), nominal=nominal and round(nominal, 1)
        )

    def bounds(self, link: P2pLink, key: Key, limits: Limits) -> Bounds | None:
        if link.get(key) is None or self.why_not_judged(link, limits):
            return None
        if key != "p2p_latency_us":
            return self._rate_bounds(link, key, limits)
        usual = self.usual(link, key)
        if not usual or link["distance"] not in (None, "switch"):
            return None
        return {"warn": round(usual * _MOST_LATENCY_RATIO, 2), "fail": None, "nominal": None}

    def is_slow(self, link: P2pLink, limits: Limits) -> bool:
        for key in KEYS if not link.get("fault") else ():
            value, bounds = link.get(key), self.bounds(link, key, limits)
            bound = bounds and (bounds["warn"] or bounds["fail"])
            if value is not None and bound and (value > bound if key == "p2p_latency_us" else value < bound):
                return True
        return False


_DISTANCES = {
    "switch": "under one PCIe switch",
    "socket": "on PCIe through one processor",
    "sockets": "on PCIe between NUMA nodes",
    "unknown": "on a hidden PCIe path",
}


@functools.lru_cache(maxsize=64)  # A fleet has tens of thousands of links, of a few kinds.
def _path(distance: str | None, nvlinks: int, medium: str | None) -> str:
    if distance:
        return _DISTANCES[distance]
    return f"on {plural(nvlinks, 'NVLink')}" + (" through NVSwitches" if medium == "nvswitch" else "")


def path_in_words(link: P2pLink) -> str:
    return _path(link["distance"], link["nvlinks"], link["medium"])


@functools.lru_cache(maxsize=64)
def _copies(copied_bytes: int, asked_bytes: int) -> Method:
    """Their sort goes by the option, as the size of the copies also shrinks when a pair loses its NVLinks."""
    return Method(format_bytes(copied_bytes), format_bytes(asked_bytes))


@functools.lru_cache(maxsize=1)
def yardstick_of(view: LinkView) -> LinkLimits:
    return LinkLimits(view.peers, view.parameters, view.node["confidential_computing"])


def _bounds(key: Key, link: P2pLink, view: LinkView, limits: Limits) -> Bounds | None:
    return yardstick_of(view).bounds(link, key, limits)


def _same_path_and_size(link: P2pLink, view: LinkView, platform: Platform) -> tuple[object, ...] | None:
    if link["distance"] == "unknown":  # Such paths differ, and nothing tells how.
        return None
    return (
        platform.server,
        view.node["confidential_computing"] and "confidential",
        path_in_words(link),
        link["distance"] and f"{link['line_rate_gbs'] or '?'} GB/s",
        _copies(copy_bytes(view.parameters, link["nvlinks"]), view.parameters["size_bytes"]),
    )


ONE_WAY: Metric[P2pParameters, P2pLink] = Metric(
    "p2p_gbs",
    "Peer copy rate",
    "GB/s",
    comparable_when=_same_path_and_size,
    bounds=functools.partial(_bounds, "p2p_gbs"),
)
BOTH_WAYS: Metric[P2pParameters, P2pLink] = Metric(
    "p2p_both_ways_gbs",
    "Peer copy rate, both ways",
    "GB/s",
    comparable_when=_same_path_and_size,
    bounds=functools.partial(_bounds, "p2p_both_ways_gbs"),
)
LATENCY: Metric[P2pParameters, P2pLink] = Metric(
    "p2p_latency_us",
    "Peer latency",
    "µs",
    better="lower",
    comparable_when=_same_path_and_size,
    bounds=functools.partial(_bounds, "p2p_latency_us"),
    noise_percent=50,
)
LINK_METRICS = (ONE_WAY, BOTH_WAYS, LATENCY)
LINK_COLUMNS = ("medium", "nvlinks", "distance", "line_rate_gbs")
GPU_METRICS: tuple[Metric[P2pParameters, P2pGpu], ...] = (
    Metric("p2p_send_gbs", "Median rate to peers", "GB/s", comparable_when=None),
    Metric("p2p_receive_gbs", "Median rate from peers", "GB/s", comparable_when=None),
)
