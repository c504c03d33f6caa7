"""Whether a node's loopbacks did without GPUDirect RDMA. That has one cause, and it is not the cards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.finding import JointFinding
from ..._core.metric import Reading
from ..._core.record import Record
from ..._core.threshold import Limits, limits_for
from ..._rules.gpu_direct import BestRate, PortUse, gpu_direct_finding, ports_lacking_gpu_direct
from ..._rules.ports import is_ignored
from .floors import floors_of_a_loop, over_rdma, why_no_floor
from .metrics import LOOPBACK_RATE
from .record import LOOPBACK, NcclGroup, NcclParameters, NcclPort


def _groups(record: Record) -> list[NcclGroup]:
    return [group for group in cast("list[NcclGroup]", record.get("groups", [])) if group["tested"]]


def _limits(record: Record) -> Limits:
    return limits_for(record["thresholds"], record["model_thresholds"], record["node"]["model"])


def _rate(port: NcclPort, record: Record) -> Reading | None:
    """Against the port's own rate, and not its peers'. An EFA card has that of the loopback of all cards."""
    gbs, nominal = port["loopback_gbs"], (port["rate_gbit"] or 0) / 8
    if port["jointly"]:
        joint = next(group for group in _groups(record) if group["id"] == LOOPBACK)
        gbs, nominal = joint["all_reduce_gbs"], joint["line_rate_gbs"] or 0
    if not (gbs and nominal) or why_no_floor(cast(NcclParameters, record["parameters"]), port["shared"]):
        return None
    bounds = floors_of_a_loop(nominal, [], _limits(record))
    return Reading(LOOPBACK_RATE, gbs, bounds["warn"], bounds["fail"], nominal)


def _is_slow(port: NcclPort, record: Record) -> bool:
    reading = _rate(port, record)
    return bool(reading and reading.crossed)


def _ports_that_worked(record: Record) -> list[NcclPort]:
    limits = _limits(record)
    return [
        port
        for port in cast("list[NcclPort]", record.get("ports", []))
        if port["tested"] and over_rdma(port) and not port["trouble"] and not is_ignored(port["id"], limits)
    ]


def ports_that_lack_gpu_direct(record: Record) -> list[NcclPort]:
    ports = _ports_that_worked(record)
    uses = [
        PortUse(
            port["id"],
            used_gpu_direct=bool(port["gpu_direct"]),
            shares_a_switch="switch" in port["distances"],
            is_efa=port["jointly"],
            is_slow=not port["gpu_direct"] and _is_slow(port, record),
        )
        for port in ports
    ]
    has_nvswitches = any(group["medium"] == "nvswitch" for group in _groups(record))
    lacking = ports_lacking_gpu_direct(uses, record["node"]["model"], len(record["gpus"]), has_nvswitches)
    return [port for port in ports if port["id"] in lacking]


def judge_together(record: Record) -> Iterator[JointFinding]:
    if not (ports := ports_that_lack_gpu_direct(record)):
        return
    rate = None
    # The best counts, as a card that is slower than the others has a finding of its own.
    if best := max(filter(None, (_rate(port, record) for port in ports)), key=lambda each: each.value, default=None):
        status, floor = best.crossed or ("warn", None)
        rate = BestRate(f"It reaches {best.value:.1f} GB/s of {best.nominal:.1f}.", best.value, status, floor)
    ids = [port["id"] for port in ports]
    yield JointFinding(gpu_direct_finding(ids, len(_ports_that_worked(record)), "In a loopback", rate))
