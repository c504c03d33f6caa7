"""The NCCL probe's metrics.

The floors of collectives and of loopbacks. The rules use them, and so does measuring, to know what to try again.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import functools
import statistics
from collections.abc import Sequence

from ..._collectives.definitions import COLLECTIVES, Collective, in_words
from ..._core.metric import Method, Metric, Platform, Series, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits
from ..._core.units import MIB, format_bytes
from ..._hardware.nccl.log import SOCKETS
from . import checks as thresholds
from .checks import MIN_ALL_REDUCE
from .record import ALL_GPUS, GroupView, NcclGroup, NcclParameters, NcclPort, PortView, TeamChecks, WeakestRoute

_PLATEAU_FROM_BYTES = 256 * MIB
# A call takes about this much longer than its bytes do, so faster links need a larger size to reach their plateau.
_OVERHEAD_S = 100e-6
_OTHER_COLLECTIVES = 0.75  # of an all-reduce's floor
_OVER_PCIE = 0.125  # A sound ring through two sockets and host memory can be this far below one over NVLink.
_FAILS_BELOW_PEERS = 0.75  # of the share that warns


def why_no_floor(parameters: NcclParameters, shared: bool) -> str | None:
    if shared:
        return "a GPU is shared with others"
    return (
        "under 256 MiB the rate has not reached its plateau" if parameters["size_bytes"] < _PLATEAU_FROM_BYTES else None
    )


def _warn_percent(path: WeakestRoute, size_bytes: int, limits: Limits) -> float:
    """NVSwitches give every GPU all of its links, so a board can be held closer to their rate than a mesh can."""
    general, switched = thresholds.WARN_PERCENT, thresholds.SWITCHED_WARN_PERCENT
    if path["medium"] != "nvswitch" or (limits.is_stated(general) and not limits.is_stated(switched)):
        return limits[general]
    overhead_bytes = (path["line_rate_gbs"] or 0) * 1e9 * _OVERHEAD_S
    return limits[switched] * size_bytes / (size_bytes + overhead_bytes)


def collective_floors(collective: Collective, path: WeakestRoute, size_bytes: int, limits: Limits) -> Bounds:
    share = (1 if collective == "all_reduce" else _OTHER_COLLECTIVES) * (_OVER_PCIE if path["medium"] == "pcie" else 1)
    reach = (path["line_rate_gbs"] or 0) * share / 100
    warn = round(reach * _warn_percent(path, size_bytes, limits), 2)
    fail = round(reach * limits[thresholds.FAIL_PERCENT], 2)
    return floors(warn=warn, fail=fail, nominal=path["line_rate_gbs"])


def over_rdma(port: TeamChecks) -> bool:
    return bool(port["transports"]) and all(each.startswith("NET/") and each != SOCKETS for each in port["transports"])


def is_broken(run: TeamChecks) -> bool:
    return bool(run["trouble"] or run["wrong_elements"])


def likeness(port: NcclPort) -> tuple[object, ...]:
    return port["name"], port["rate_gbit"], *port["distances"], port["gpu_direct"]


def rates_of_like_ports(port: NcclPort, ports: Sequence[NcclPort]) -> list[float]:
    others = (each for each in ports if each["id"] != port["id"] and each["tested"] and over_rdma(each))
    return [each["loopback_gbs"] for each in others if each["loopback_gbs"] and likeness(each) == likeness(port)]


def loopback_floors(port: NcclPort, ports: Sequence[NcclPort], limits: Limits) -> Bounds:
    return floors_of_a_loop((port["rate_gbit"] or 0) / 8, rates_of_like_ports(port, ports), limits)


def floors_of_a_loop(nominal: float, like: list[float], limits: Limits) -> Bounds:
    by_peers = statistics.median(like) * limits[thresholds.LOOPBACK_PEER_PERCENT] / 100 if like else 0
    warn = max(nominal * limits[thresholds.LOOPBACK_WARN_PERCENT] / 100, by_peers)
    # One other port is too little to fail a card by.
    fail = max(
        nominal * limits[thresholds.LOOPBACK_FAIL_PERCENT] / 100, by_peers * _FAILS_BELOW_PEERS * (len(like) > 1)
    )
    return floors(warn=round(warn, 2), fail=round(fail, 2), nominal=nominal or None)


def group_bounds(collective: Collective, group: NcclGroup, parameters: NcclParameters, limits: Limits) -> Bounds | None:
    if not group["tested"] or group["shared"]:
        return None
    if group["id"] != ALL_GPUS:
        is_judged = collective == "all_reduce" and over_rdma(group) and not why_no_floor(parameters, shared=False)
        return floors_of_a_loop(group["line_rate_gbs"] or 0, [], limits) if is_judged else None
    stated = (limits[MIN_ALL_REDUCE] or 0) * (collective == "all_reduce")
    # A fall back is a finding of its own, and explains any rate.
    if why_no_floor(parameters, group["shared"]) or group["fell_back"]:
        return floors(fail=stated)
    derived = collective_floors(collective, group, parameters["size_bytes"], limits)
    return floors(warn=derived["warn"], fail=max(derived["fail"] or 0, stated), nominal=derived["nominal"])


def _bounds(collective: Collective, group: NcclGroup, view: GroupView, limits: Limits) -> Bounds | None:
    return group_bounds(collective, group, view.parameters, limits)


def _size(parameters: NcclParameters) -> Method:
    size = format_bytes(parameters["size_bytes"])
    return Method(size, size)


def _like_groups(group: NcclGroup, view: GroupView, platform: Platform) -> tuple[object, ...] | None:
    if group["pairs"] or group["fell_back"]:  # The probe has named the cause already.
        return None
    over = "the network" if group["id"] != ALL_GPUS else group["medium"]
    ranks = Method(f"{len(group['gpus'])} GPUs over {over}", f"{len(group['gpus'])} GPUs")
    return platform.server, ranks, _size(view.parameters), f"NCCL {group['nccl_version']}"


RATES: dict[Collective, Metric[NcclParameters, NcclGroup]] = {
    collective: Metric(
        f"{collective}_gbs",
        f"{in_words(collective).capitalize()} bus bandwidth",
        "GB/s",
        comparable_when=_like_groups,
        bounds=functools.partial(_bounds, collective),
        series=Series("group_bus_bytes_per_second", "Bus bandwidth of a collective.", (("collective", collective),)),
    )
    for collective in COLLECTIVES
}
LATENCIES: list[Metric[NcclParameters, NcclGroup]] = [
    Metric(
        f"{collective}_us",
        f"{in_words(collective).capitalize()} latency",
        "µs",
        better="lower",
        comparable_when=_like_groups,
        noise_percent=100,
        series=Series("group_latency_seconds", "Time of a small collective.", (("collective", collective),)),
    )
    for collective in COLLECTIVES
]


def _loopback_bounds(port: NcclPort, view: PortView, limits: Limits) -> Bounds | None:
    if not (port["tested"] and over_rdma(port)) or port["jointly"] or why_no_floor(view.parameters, port["shared"]):
        return None
    return loopback_floors(port, view.peers, limits)


def _like_ports(port: NcclPort, view: PortView, platform: Platform) -> tuple[object, ...] | None:
    if not over_rdma(port):
        return None
    # GPUDirect RDMA is no condition: a node that has lost it would be compared only with itself.
    way = f"GPUs by {' and '.join(port['distances'])}"
    return platform.server, f"{port['rate_gbit'] or 0:g} Gb/s", way, _size(view.parameters)


LOOPBACK_RATE: Metric[NcclParameters, NcclPort] = Metric(
    "loopback_gbs", "Loopback rate", "GB/s", comparable_when=_like_ports, bounds=_loopback_bounds, noise_percent=10
)
