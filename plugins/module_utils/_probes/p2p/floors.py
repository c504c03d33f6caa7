"""What a link is held to: its line rate, and the node's like links."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, get_args

from ..._core.metric import floors
from ..._core.record import Bounds
from ..._core.threshold import Limits
from ..._core.units import MIB
from .record import P2pLink, P2pParameters
from .thresholds import FAIL_PERCENT, LIKE_FAIL_PERCENT, LIKE_WARN_PERCENT, MIN_RATE, WARN_PERCENT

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


class Yardstick:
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
