"""What a GPU's NVLink and fabric state mean. It is judged beside its peers, never by its model's name."""

from __future__ import annotations

from collections.abc import Iterator

from .._findings import Check, Finding, Json
from .._input import plural
from .._problems import FABRIC_NOT_READY
from .._thresholds import Limits

_CHECK_SWITCHES = (
    "Look for a failed NVSwitch in the fabric manager's log. If this is by design, state expected_nvlinks."
)

LINKS = Check(
    "nvlink.down",
    "fail: fewer links are up than stated, or than on a fabric's other GPUs; warn if all lack some, or if bridged",
    "Collective operations run at the pace of the weakest GPU. Unbridged cards and MIG have no links up by design.",
    "Reset the GPUs and restart the fabric manager. If the links stay down, reseat the GPU or its bridges.",
    ("expected_nvlinks",),
)
ERRORS = Check(
    "nvlink.errors",
    "warn: link recoveries, or replays and CRC errors past the threshold; fail: a recovery failed",
    "A marginal link stalls or kills jobs that span GPUs.",
    "Reset the GPUs and watch the counters under load. If they grow again, reseat the GPU or its bridges.",
    ("max_nvlink_errors",),
)
FABRIC = Check(
    "fabric.failed",
    "fail: the GPU's registration with the fabric has not started, or ended in an error",
    "CUDA will not start on this GPU.",
    "Start nvidia-fabricmanager at the driver's version and read its log, then retest.",
)


def links_down(gpu: Json, record: Json, limits: Limits) -> Finding | None:
    if gpu["mig_enabled"]:
        return None
    up, stated = gpu["nvlink"]["up"] or 0, limits["expected_nvlinks"]
    peers = [peer for peer in record["gpus"] if peer["tested"] and peer["name"] == gpu["name"]]
    should = max(peer["nvlink"]["up"] or 0 for peer in peers) if stated is None else stated
    on_fabric = any(peer["nvlink"]["to_switch"] or peer["fabric"]["state"] for peer in peers)
    if stated is None and up >= should and gpu["nvlink"]["to_switch"] and (down := len(gpu["nvlink"]["down"])):
        message = f"The GPU has {plural(up, 'NVLink')} up and {down} down, and none of its peers has more."
        return LINKS.warn(message, measured=up, limit=up + down, action=_CHECK_SWITCHES)
    if up >= should or not (stated or on_fabric or up):
        return None
    reason = f"{should} are expected" if stated else f"its peers have {should}"
    status = "fail" if stated or on_fabric else "warn"
    return LINKS.finding(status, f"The GPU has {plural(up, 'NVLink')} up; {reason}.", measured=up, limit=should)


def link_errors(nvlink: Json, limits: Limits) -> Finding | None:
    if count := nvlink["failed_recoveries"]:
        return ERRORS.fail(f"An NVLink failed to recover {plural(count, 'time')}.", measured=count, limit=0)
    if count := nvlink["recoveries"]:
        return ERRORS.warn(f"An NVLink had to recover {plural(count, 'time')}.", measured=count, limit=0)
    count, limit = max(nvlink["replays"] or 0, nvlink["crc_errors"] or 0), limits["max_nvlink_errors"]
    if count <= limit:
        return None
    return ERRORS.warn(f"{count:,} NVLink replays or CRC errors since the driver loaded.", measured=count, limit=limit)


def fabric(state: Json) -> Finding | None:
    if state["state"] == "not_started":
        return FABRIC.fail("The GPU has not begun to register with the NVLink fabric.")
    if state["state"] == "in_progress":
        return FABRIC_NOT_READY.error("The GPU is still registering with the NVLink fabric.")
    if state["status"]:
        return FABRIC.fail(f"Registration with the NVLink fabric ended in NVML error {state['status']}.")
    return None


def judge(gpu: Json, record: Json, limits: Limits) -> Iterator[Finding | None]:
    yield links_down(gpu, record, limits)
    yield link_errors(gpu["nvlink"], limits)
    yield fabric(gpu["fabric"])
