"""What a loopback through a port means."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator

from ..._core.finding import Finding, with_subject
from ..._core.problem import NCCL_ERROR
from ..._core.subject import link_id
from ..._core.threshold import Limits
from ..._rules.ports import is_ignored, port_errors
from .checks import (
    CHECK_THE_CARD,
    LOOPBACK,
    NOT_JUDGED,
    NOT_REACHED,
    TRANSPORT,
    UNCONFIRMED,
    UNCOUNTED,
    UNFINISHED,
    WRONG,
)
from .floors import floors_of_a_loop, over_rdma, rates_of_like_ports, why_no_floor
from .gpu_direct import ports_that_lack_gpu_direct
from .group_rules import INSTALL_RDMA, bad_data
from .metrics import LOOPBACK_RATE
from .record import NcclPort, PortView

_LEAST_CARRIED_PERCENT = 50
_LEAST_OF_ITS_SHARE_PERCENT = 10  # in a joint loopback, which need not use all cards evenly
_CANNOT_LOCK_MEMORY = re.compile(r"ibv_(reg_mr|create_qp|create_cq)\w* failed.*Cannot allocate memory")
_CHECK_THE_PATH = "Check the PCIe path to these GPUs: its links, ACS, the IOMMU, and that GPUDirect RDMA works."


def _worked(port: NcclPort) -> bool:
    return port["tested"] and over_rdma(port) and not port["trouble"]


def _carried(port: NcclPort) -> bool:
    return (port["carried_percent"] or 0) >= (
        _LEAST_OF_ITS_SHARE_PERCENT if port["jointly"] else _LEAST_CARRIED_PERCENT
    )


def _not_over_rdma(port: NcclPort, view: PortView) -> Finding:
    """Where no port works the cause is the node's software, which jobs may bring along themselves."""
    others_work = any(map(_worked, view.peers))
    if trouble := port["trouble"]:
        if others_work or port["better_between"]:
            return UNFINISHED.fail(f"The loopback failed twice. {trouble['message']}", action=CHECK_THE_CARD)
        if _CANNOT_LOCK_MEMORY.search(trouble["message"]):
            action = "Set memlock to unlimited for this user in limits.conf, or run with --become."
            return TRANSPORT.warn(
                f"The port is untested, as NCCL may not lock memory. {trouble['message']}", action=action
            )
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
        return UNCONFIRMED.warn(f"Of the loopback's bytes, the port counted {share}.", measured=port["carried_percent"])
    return UNCOUNTED.skip("The node's ports do not count a loopback. NCCL's log names this port alone.")


def _slow(port: NcclPort, view: PortView, limits: Limits) -> Finding | None:
    if why := why_no_floor(view.parameters, port["shared"]):
        return NOT_JUDGED.skip(f"The loopback's rate is not judged: {why}.")
    reading = LOOPBACK_RATE.read(port, view)
    if not (reading and reading.crossed):
        return None
    like = rates_of_like_ports(port, view.peers)
    if port in ports_that_lack_gpu_direct(view.record):
        by_peers = floors_of_a_loop(0, like, limits)
        reading = reading._replace(warn=by_peers["warn"], fail=by_peers["fail"])
    if not reading.crossed:
        return NOT_JUDGED.skip("Without GPUDirect RDMA the loopback's rate is held only against like ports'.")
    status, floor = reading.crossed
    beside = f", and the node's like ports reach {statistics.median(like):.1f}" if like else ""
    message = f"A loopback runs at {reading.value:.1f} GB/s; the port can carry {reading.nominal or 0:.1f}{beside}."
    return LOOPBACK.finding(status, message, measured=reading.value, limit=floor)


def _of_its_loopback(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if wrong := bad_data(port, "in a loopback through this port"):
        yield {**wrong, "action": CHECK_THE_CARD} if wrong["check"] == WRONG.name else wrong
    if once := port["first_trouble"]:
        yield UNFINISHED.warn(f"The loopback failed in one try of two. {once['message']}", action=CHECK_THE_CARD)
    yield _slow(port, view, limits) if _worked(port) else _not_over_rdma(port, view)


def _with_its_gpus(finding: Finding, port: NcclPort, view: PortView) -> Finding | None:
    """For a port that did well between other GPUs. If the others on its GPUs did too, those GPUs are the cause."""
    beside = [each for each in view.peers if each["tested"] and set(each["gpus"]) == set(port["gpus"])]
    gpus, others = " and ".join(sorted(port["gpus"])), " and ".join(port["better_between"] or ())
    message = f"{finding['message']} That was between {gpus}; between {others} it did well."
    finding = {**finding, "message": message, "action": _CHECK_THE_PATH}
    if len(beside) < 2 or not all(each["better_between"] for each in beside):
        return finding
    message = f"{message} So it is with each of {', '.join(each['id'] for each in beside)}."
    is_first = port["id"] == beside[0]["id"]
    return (
        with_subject({"kind": "link", "id": link_id(*sorted(port["gpus"]))}, {**finding, "message": message})
        if is_first
        else None
    )


def judge(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if not port["tested"] or is_ignored(port["id"], limits):
        return
    yield from port_errors(port["new_errors"], port["watched_s"], limits, "under load")
    if _worked(port):
        yield _unconfirmed(port, view)
    elif port["jointly"]:
        yield NOT_REACHED.skip("The loopback of all cards did not run over them.")
    if port["jointly"]:
        return
    for finding in filter(None, _of_its_loopback(port, view, limits)):
        yield _with_its_gpus(finding, port, view) if finding["status"] != "skip" and port["better_between"] else finding
