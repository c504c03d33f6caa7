"""The NCCL probe's metrics and their floors (lowest accepted rates). A rate below its floor is retried, then judged."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Sequence

from ..._collectives.definitions import COLLECTIVES, Collective, collective_label
from ..._core.metric import Method, Metric, Platform, Series, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits
from ..._core.units import MIB, format_bytes
from ..._hardware.nccl.log import SOCKETS
from . import checks
from .record import ALL_GPUS, GroupView, NcclGroup, NcclParameters, NcclPort, PortView, TeamChecks, WeakestRoute

_FULL_RATE_FROM_BYTES = 256 * MIB
_CALL_OVERHEAD_S = 100e-6  # Every call costs this fixed time, so faster links need a larger size to reach their rate.
_OTHER_COLLECTIVES_SHARE = 0.75  # The other collectives' floors are this share of an all-reduce's.
# Over PCIe the floors are multiplied by this, as a healthy ring through two CPU sockets and host memory is that slow.
_PCIE_SHARE = 0.125
# When a port is compared with the node's similar ports, it fails below this share of the rate at which it warns.
_PEER_FAIL_SHARE = 0.75


def why_no_floor(parameters: NcclParameters, shared: bool) -> str | None:
    """Return why a sound node could be slow in this run, or None if rates can be judged."""
    if shared:
        return "a GPU is shared with others"
    if parameters["size_bytes"] < _FULL_RATE_FROM_BYTES:
        return "under 256 MiB the rate has not reached its plateau"
    return None


def highest_floor(bounds: Bounds) -> float:
    return max(bounds["warn"] or 0, bounds["fail"] or 0)


def ran_over_rdma(run: TeamChecks) -> bool:
    transports = run["transports"]
    return bool(transports) and all(name.startswith("NET/") and name != SOCKETS for name in transports)


def is_broken(run: TeamChecks) -> bool:
    """Return whether a run did not finish, or gave wrong data."""
    return bool(run["trouble"] or run["wrong_elements"])


def _warn_percent(route: WeakestRoute, size_bytes: int, limits: Limits) -> float:
    """Return the share of the links' rate below which an all-reduce warns.

    NVSwitches let a GPU use all its links towards any peer, so their floor is higher than that of direct links.
    """
    general, switched = checks.WARN_PERCENT, checks.SWITCHED_WARN_PERCENT
    if route["medium"] != "nvswitch" or (limits.is_stated(general) and not limits.is_stated(switched)):
        return limits[general]
    overhead_bytes = (route["line_rate_gbs"] or 0) * 1e9 * _CALL_OVERHEAD_S
    return limits[switched] * size_bytes / (size_bytes + overhead_bytes)


def collective_floors(collective: Collective, route: WeakestRoute, size_bytes: int, limits: Limits) -> Bounds:
    share = 1 if collective == "all_reduce" else _OTHER_COLLECTIVES_SHARE
    if route["medium"] == "pcie":
        share *= _PCIE_SHARE
    gbs_per_percent = (route["line_rate_gbs"] or 0) * share / 100
    warn = round(gbs_per_percent * _warn_percent(route, size_bytes, limits), 2)
    fail = round(gbs_per_percent * limits[checks.FAIL_PERCENT], 2)
    return floors(warn=warn, fail=fail, nominal=route["line_rate_gbs"])


def _port_conditions(port: NcclPort) -> tuple[object, ...]:
    return port["name"], port["rate_gbit"], *port["distances"], port["gpu_direct"]


def rates_of_like_ports(port: NcclPort, ports: Sequence[NcclPort]) -> list[float]:
    """Return the loopback rates of the node's other ports that ran under the same conditions."""
    others = (other for other in ports if other["id"] != port["id"] and other["tested"] and ran_over_rdma(other))
    like_ports = (other for other in others if _port_conditions(other) == _port_conditions(port))
    return [other["loopback_gbs"] for other in like_ports if other["loopback_gbs"]]


def loopback_floors(nominal_gbs: float, like_rates: list[float], limits: Limits) -> Bounds:
    """Return a loopback's floors: shares of the port's nominal rate or of similar ports' rates, whichever is higher."""
    warn = nominal_gbs * limits[checks.LOOPBACK_WARN_PERCENT] / 100
    fail = nominal_gbs * limits[checks.LOOPBACK_FAIL_PERCENT] / 100
    if like_rates:
        warn_by_peers = statistics.median(like_rates) * limits[checks.LOOPBACK_PEER_PERCENT] / 100
        warn = max(warn, warn_by_peers)
        if len(like_rates) > 1:  # One other port is too little evidence to fail a card.
            fail = max(fail, warn_by_peers * _PEER_FAIL_SHARE)
    return floors(warn=round(warn, 2), fail=round(fail, 2), nominal=nominal_gbs or None)


def port_floors(port: NcclPort, ports: Sequence[NcclPort], limits: Limits) -> Bounds:
    return loopback_floors((port["rate_gbit"] or 0) / 8, rates_of_like_ports(port, ports), limits)


def group_floors(collective: Collective, group: NcclGroup, parameters: NcclParameters, limits: Limits) -> Bounds | None:
    if not group["tested"] or group["shared"]:
        return None
    has_floor = not why_no_floor(parameters, shared=False)
    if group["id"] != ALL_GPUS:
        is_judged = collective == "all_reduce" and ran_over_rdma(group) and has_floor
        return loopback_floors(group["line_rate_gbs"] or 0, [], limits) if is_judged else None
    stated_gbs = (limits[checks.MIN_ALL_REDUCE] or 0) if collective == "all_reduce" else 0
    # If NCCL avoided the NVLinks, another finding says so and explains a low rate. Only the user's own floor applies.
    if not has_floor or group["fell_back"]:
        return floors(fail=stated_gbs)
    derived = collective_floors(collective, group, parameters["size_bytes"], limits)
    return floors(warn=derived["warn"], fail=max(derived["fail"] or 0, stated_gbs), nominal=derived["nominal"])


def _group_bounds(collective: Collective, group: NcclGroup, view: GroupView, limits: Limits) -> Bounds | None:
    return group_floors(collective, group, view.parameters, limits)


def _size_method(parameters: NcclParameters) -> Method:
    size = format_bytes(parameters["size_bytes"])
    return Method(size, size)


def _like_groups(group: NcclGroup, view: GroupView, platform: Platform) -> tuple[object, ...] | None:
    # The probe's own findings already explain this group's rate. Comparing it with the fleet would report it twice.
    if group["pairs"] or group["fell_back"]:
        return None
    medium = group["medium"] if group["id"] == ALL_GPUS else "the network"
    ranks = Method(f"{len(group['gpus'])} GPUs over {medium}", f"{len(group['gpus'])} GPUs")
    return platform.server, ranks, _size_method(view.parameters), f"NCCL {group['nccl_version']}"


RATES: dict[Collective, Metric[NcclParameters, NcclGroup]] = {
    collective: Metric(
        f"{collective}_gbs",
        f"{collective_label(collective).capitalize()} bus bandwidth",
        "GB/s",
        comparable_when=_like_groups,
        bounds=functools.partial(_group_bounds, collective),
        series=Series("group_bus_bytes_per_second", "Bus bandwidth of a collective.", (("collective", collective),)),
    )
    for collective in COLLECTIVES
}
LATENCIES: list[Metric[NcclParameters, NcclGroup]] = [
    Metric(
        f"{collective}_us",
        f"{collective_label(collective).capitalize()} latency",
        "µs",
        better="lower",
        comparable_when=_like_groups,
        noise_percent=100,
        series=Series("group_latency_seconds", "Time of a small collective.", (("collective", collective),)),
    )
    for collective in COLLECTIVES
]


def _port_bounds(port: NcclPort, view: PortView, limits: Limits) -> Bounds | None:
    has_own_rate = port["tested"] and ran_over_rdma(port) and not port["jointly"]
    if not has_own_rate or why_no_floor(view.parameters, port["shared"]):
        return None
    return port_floors(port, view.peers, limits)


def _like_ports(port: NcclPort, view: PortView, platform: Platform) -> tuple[object, ...] | None:
    if not ran_over_rdma(port):
        return None
    # Whether GPUDirect RDMA was used is not a condition, so that a node without it is compared with nodes that have it.
    distances = f"GPUs by {' and '.join(port['distances'])}"
    return platform.server, f"{port['rate_gbit'] or 0:g} Gb/s", distances, _size_method(view.parameters)


LOOPBACK_RATE: Metric[NcclParameters, NcclPort] = Metric(
    "loopback_gbs", "Loopback rate", "GB/s", comparable_when=_like_ports, bounds=_port_bounds, noise_percent=10
)
