"""The peer-to-peer probe's thresholds and metrics, and the limits that a link is held to.

A link is compared with its line rate, and with *like links*: the node's other links of the same model and path.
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


MetricKey = Literal["p2p_gbs", "p2p_both_ways_gbs", "p2p_latency_us"]
_METRIC_KEYS: tuple[MetricKey, ...] = get_args(MetricKey)
FULL_RATE_FROM_BYTES = 128 * MIB
# Floors are multiplied by this for copies both ways at once or through a CPU, whose healthy rates vary more.
_LEEWAY = 0.75
# Every link warns below this share of p2p_warn_percent, even if it has no other floor. By default that is 60% / 15, or
# 4% of its line rate.
_CRAWL_SHARE = 1 / 15
_MAX_LATENCY_RATIO = 3


def _avoids_processors(link: P2pLink) -> bool:
    """Return whether the link bypasses the CPUs: it is on NVLink (`distance` is None), or under one PCIe switch."""
    return link["distance"] in (None, "switch")


def _has_a_line_floor(link: P2pLink) -> bool:
    """Return whether a floor can be derived from the link's line rate. A path through a CPU may be far slower."""
    return bool(link["line_rate_gbs"]) and _avoids_processors(link)


def _crawl_floor_gbs(link: P2pLink, limits: Limits) -> float:
    return round((link["line_rate_gbs"] or 0) * _CRAWL_SHARE * limits[WARN_PERCENT] / 100, 1)


def why_not_judged(shared: bool | None, parameters: P2pParameters, confidential: bool | None) -> str | None:
    """Return why these copies say nothing about a link's speed, or None if they can be judged."""
    if confidential:
        return "confidential computing encrypts every copy"
    if shared:
        return "others are using a GPU"
    return "a size under 128 MiB does not fill the link" if parameters["size_bytes"] < FULL_RATE_FROM_BYTES else None


class LinkLimits:
    """The limits on one node's link rates and latencies. The worker also uses them to choose links to measure again."""

    def __init__(self, links: Sequence[P2pLink], parameters: P2pParameters, confidential: bool | None) -> None:
        self._parameters, self._confidential = parameters, confidential
        self._models_on_switches = {link["name"] for link in links if link["medium"] == "nvswitch"}
        self._values_best_first: dict[tuple[Hashable, str], list[float]] = defaultdict(list)
        for link in links:
            for key in _METRIC_KEYS:
                if (value := link.get(key)) and not link["shared"]:
                    self._values_best_first[self._like_links_key(link), key].append(value)
        for (_like_links, metric_key), values in self._values_best_first.items():
            values.sort(reverse=metric_key != "p2p_latency_us")

    def _like_links_key(self, link: P2pLink) -> Hashable:
        """Return a key that is equal for links that should be equally fast.

        On NVSwitches that is all links of a GPU model, even those that have lost NVLinks.
        """
        if link["name"] in self._models_on_switches:
            return link["name"]
        return link["name"], link["medium"], link["nvlinks"], link["distance"], link["line_rate_gbs"]

    def usual(self, link: P2pLink, key: str) -> float | None:
        """Return what a healthy link of this kind measures: the upper quartile of the node's similar links.

        The median would not do, because one slow GPU in four slows half of the links. None if there are fewer than
        three.
        """
        values = self._values_best_first.get((self._like_links_key(link), key), [])
        return values[len(values) // 4] if len(values) > 2 else None

    def why_not_judged(self, link: P2pLink, limits: Limits) -> str | None:
        if why := why_not_judged(link["shared"], self._parameters, self._confidential):
            return why
        if _has_a_line_floor(link) or self.usual(link, "p2p_gbs") or limits[MIN_RATE]:
            return None
        if (link.get("p2p_gbs") or math.inf) < _crawl_floor_gbs(link, limits):
            return None
        return "the path has no known rate, and the node no like pair"

    def _rate_bounds(self, link: P2pLink, key: MetricKey, limits: Limits) -> Bounds:
        """Return the higher of the floors from the line rate and from like links."""
        one_way = key == "p2p_gbs"
        nominal = None
        if link["line_rate_gbs"] and _has_a_line_floor(link):
            nominal = link["line_rate_gbs"] if one_way else 2 * link["line_rate_gbs"]
        line, usual = nominal or 0, self.usual(link, key) or 0
        if not one_way:
            line *= _LEEWAY
        if not _avoids_processors(link):
            usual *= _LEEWAY
        warn = max(line * limits[WARN_PERCENT], usual * limits[LIKE_WARN_PERCENT]) / 100
        fail = max(line * limits[FAIL_PERCENT], usual * limits[LIKE_FAIL_PERCENT]) / 100
        # A virtual machine hides the PCIe path, so unlike links may have been compared. Only warn, at the failing rate.
        if link["distance"] == "unknown":
            warn, fail = fail, 0
        warn, fail = round(warn, 1), round(fail, 1)
        if one_way:
            warn, fail = max(warn, _crawl_floor_gbs(link, limits)), max(fail, limits[MIN_RATE] or 0)
        return floors(warn=warn, fail=fail, nominal=round(nominal, 1) if nominal else None)

    def bounds(self, link: P2pLink, key: MetricKey, limits: Limits) -> Bounds | None:
        if link.get(key) is None or self.why_not_judged(link, limits):
            return None
        if key != "p2p_latency_us":
            return self._rate_bounds(link, key, limits)
        usual = self.usual(link, key)
        if not usual or not _avoids_processors(link):
            return None
        return {"warn": round(usual * _MAX_LATENCY_RATIO, 2), "fail": None, "nominal": None}

    def is_slow(self, link: P2pLink, limits: Limits) -> bool:
        """Return whether a working link has a rate or a latency that would warn or fail."""
        if link.get("fault"):
            return False
        for key in _METRIC_KEYS:
            value, bounds = link.get(key), self.bounds(link, key, limits)
            if value is None or not bounds:
                continue
            bound = bounds["warn"] or bounds["fail"]
            if bound and (value > bound if key == "p2p_latency_us" else value < bound):
                return True
        return False


_DISTANCES = {
    "switch": "under one PCIe switch",
    "socket": "on PCIe through one processor",
    "sockets": "on PCIe between NUMA nodes",
    "unknown": "on a hidden PCIe path",
}


@functools.lru_cache(maxsize=64)  # A fleet has tens of thousands of links, but only a few kinds of path.
def _path_in_words(distance: str | None, nvlinks: int, medium: str | None) -> str:
    if distance:
        return _DISTANCES[distance]
    return f"on {plural(nvlinks, 'NVLink')}" + (" through NVSwitches" if medium == "nvswitch" else "")


def path_in_words(link: P2pLink) -> str:
    return _path_in_words(link["distance"], link["nvlinks"], link["medium"])


@functools.lru_cache(maxsize=64)
def _copy_method(copied_bytes: int, asked_bytes: int) -> Method:
    """Describe the size of the copies, for comparison with earlier runs.

    Runs count as comparable if they asked for the same size. The size really copied shrinks when a GPU loses its
    NVLinks, and that must not prevent the comparison.
    """
    return Method(format_bytes(copied_bytes), format_bytes(asked_bytes))


@functools.lru_cache(maxsize=1)
def link_limits_of(view: LinkView) -> LinkLimits:
    return LinkLimits(view.peers, view.parameters, view.node["confidential_computing"])


def _bounds(key: MetricKey, link: P2pLink, view: LinkView, limits: Limits) -> Bounds | None:
    return link_limits_of(view).bounds(link, key, limits)


def _link_conditions(link: P2pLink, view: LinkView, platform: Platform) -> tuple[object, ...] | None:
    """Return the conditions that two links must share to be compared across the fleet, or None for no comparison."""
    if link["distance"] == "unknown":  # A guest cannot see the path, so it cannot know which links are alike.
        return None
    return (
        platform.server,
        "confidential" if view.node["confidential_computing"] else None,
        path_in_words(link),
        f"{link['line_rate_gbs'] or '?'} GB/s" if link["distance"] else None,
        _copy_method(copy_bytes(view.parameters, link["nvlinks"]), view.parameters["size_bytes"]),
    )


ONE_WAY: Metric[P2pParameters, P2pLink] = Metric(
    "p2p_gbs",
    "Peer copy rate",
    "GB/s",
    comparable_when=_link_conditions,
    bounds=functools.partial(_bounds, "p2p_gbs"),
)
BOTH_WAYS: Metric[P2pParameters, P2pLink] = Metric(
    "p2p_both_ways_gbs",
    "Peer copy rate, both ways",
    "GB/s",
    comparable_when=_link_conditions,
    bounds=functools.partial(_bounds, "p2p_both_ways_gbs"),
)
LATENCY: Metric[P2pParameters, P2pLink] = Metric(
    "p2p_latency_us",
    "Peer latency",
    "µs",
    better="lower",
    comparable_when=_link_conditions,
    bounds=functools.partial(_bounds, "p2p_latency_us"),
    noise_percent=50,
)
LINK_METRICS = (ONE_WAY, BOTH_WAYS, LATENCY)
LINK_COLUMNS = ("medium", "nvlinks", "distance", "line_rate_gbs")
GPU_METRICS: tuple[Metric[P2pParameters, P2pGpu], ...] = (
    Metric("p2p_send_gbs", "Median rate to peers", "GB/s", comparable_when=None),
    Metric("p2p_receive_gbs", "Median rate from peers", "GB/s", comparable_when=None),
)
