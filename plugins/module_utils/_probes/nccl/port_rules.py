"""What a loopback through a port means."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from ..._core.finding import Finding
from ..._core.problem import NCCL_ERROR
from ..._core.threshold import Limits
from ..._judging.ports import is_ignored, port_errors
from .checks import CHECK_THE_CARD, LOOPBACK, NOT_JUDGED, TRANSPORT, UNCONFIRMED, UNFINISHED, WRONG
from .floors import over_rdma, rates_of_like_ports, why_no_floor
from .group_rules import INSTALL_RDMA, bad_data
from .metrics import LOOPBACK_RATE
from .record import NcclPort, PortView

_LEAST_CARRIED_PERCENT = 50


def _worked(port: NcclPort) -> bool:
    return port["tested"] and over_rdma(port) and not port["trouble"]


def _carried(port: NcclPort) -> bool:
    return (port["carried_percent"] or 0) >= _LEAST_CARRIED_PERCENT


def _not_over_rdma(port: NcclPort, view: PortView) -> Finding:
    """Where no port works the cause is the node's software, which jobs may bring along themselves."""
    others_work = any(map(_worked, view.peers))
    if trouble := port["trouble"]:
        if others_work:
            return UNFINISHED.fail(f"The loopback failed twice. {trouble['message']}", action=CHECK_THE_CARD)
        return NCCL_ERROR.error(f"No loopback worked. {trouble['message']}")
    used = " and ".join(port["transports"]) or "a transport that its log does not name"
    message = f"NCCL runs over {used}, and not over this port."
    if others_work:
        return TRANSPORT.fail(message, measured=used, action="Check that ibv_devinfo lists this port as active.")
    return TRANSPORT.warn(message, measured=used, action=INSTALL_RDMA)


def _unconfirmed(port: NcclPort, view: PortView) -> Finding | None:
    if _carried(port):
        return None
    if any(each["tested"] and _carried(each) for each in view.peers) or port["ports_in_log"] != [port["id"]]:
        share = "none that can be read" if port["carried_percent"] is None else f"{port['carried_percent']:.0f}%"
        message = f"Of the loopback's bytes, the port counted {share}."
        return UNCONFIRMED.warn(message, measured=port["carried_percent"], limit=_LEAST_CARRIED_PERCENT)
    return UNCONFIRMED.skip("The node's ports do not count a loopback. NCCL's log names this port alone.")


def _slow(port: NcclPort, view: PortView) -> Finding | None:
    if why := why_no_floor(view.parameters, port["shared"]):
        return NOT_JUDGED.skip(f"The loopback's rate is not judged: {why}.")
    reading = LOOPBACK_RATE.read(port, view)
    if not (reading and reading.crossed):
        return None
    (status, floor), like = reading.crossed, rates_of_like_ports(port, view.peers)
    beside = f", and the node's like ports reach {statistics.median(like):.1f}" if like else ""
    message = f"A loopback runs at {reading.value:.1f} GB/s; the port can carry {reading.nominal or 0:.1f}{beside}."
    return LOOPBACK.finding(status, message, measured=reading.value, limit=floor)


def judge(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if not port["tested"] or is_ignored(port["id"], limits):
        return
    if wrong := bad_data(port, "in a loopback through this port"):
        yield {**wrong, "action": CHECK_THE_CARD} if wrong["check"] == WRONG.name else wrong
    yield from port_errors(port["new_errors"], port["watched_s"], limits, "under load")
    if _worked(port):
        yield _unconfirmed(port, view)
        yield _slow(port, view)
    else:
        yield _not_over_rdma(port, view)
