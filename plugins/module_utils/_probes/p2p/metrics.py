"""The peer probe's metrics."""

from __future__ import annotations

import functools

from ..._core.metric import Method, Metric, Platform
from ..._core.record import Bounds
from ..._core.threshold import Limits
from ..._core.units import format_bytes, plural
from .floors import Key, Yardstick
from .record import LinkView, P2pGpu, P2pLink, P2pParameters, copy_bytes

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
def yardstick_of(view: LinkView) -> Yardstick:
    return Yardstick(view.peers, view.parameters, view.node["confidential_computing"])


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
