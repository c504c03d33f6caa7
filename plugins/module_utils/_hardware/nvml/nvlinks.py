"""Reads a GPU's NVLinks: whether they are up, where they lead, their errors, and the state of the NVSwitch fabric."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ..._core.address import canonical_address
from ..._core.untyped import Json
from ..device import SWITCH, Bundles, Fabric, NvLinks
from .calls import Handle

_MOST_LINKS = 36
_REMOTE_IS_SWITCH = 2
_ASLEEP, _TRAFFIC_DISABLED = 2, 3
# Each count is the sum of these NVML fields. GPUs up to Hopper have the ERROR_DL ones, and later GPUs the COUNT ones.
_FIELDS_OF_COUNT = {
    "replays": ("ERROR_DL_REPLAY",),
    "recoveries": ("ERROR_DL_RECOVERY", "COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS"),
    "crc_errors": ("ERROR_DL_CRC",),
    "failed_recoveries": ("COUNT_LINK_RECOVERY_FAILED_EVENTS",),
    "integrity_errors": ("COUNT_LOCAL_LINK_INTEGRITY_ERRORS",),
    "receive_errors": (
        "COUNT_MALFORMED_PACKET_ERRORS",
        "COUNT_BUFFER_OVERRUN_ERRORS",
        "COUNT_RCV_ERRORS",
        "COUNT_RCV_REMOTE_ERRORS",
        "COUNT_RCV_GENERAL_ERRORS",
        "COUNT_SYMBOL_ERRORS",
    ),
}
_ERROR_FIELDS = {name: f"NVLINK_{name}" for names in _FIELDS_OF_COUNT.values() for name in names}
# The counter ids for GetNvLinkErrorCounter, which is used on a GPU that lacks the NVML fields above. CRC errors have
# two ids: one for flow control and one for data.
_OLDER_COUNTERS = {"replays": (0,), "recoveries": (1,), "crc_errors": (2, 3)}
_BIT_ERROR_RATE_FIELDS = {name: f"NVLINK_{name}" for name in ("COUNT_EFFECTIVE_BER", "COUNT_SYMBOL_BER")}
_FABRIC_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}
# The newest call comes first. Drivers 525 and 535 have only the last, which says nothing of the fabric's health.
_FABRIC_CALLS = (
    ("GetGpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t", "nvmlGpuFabricInfo_v3"),
    ("GetGpuFabricInfoV", "c_nvmlGpuFabricInfoV_t", "nvmlGpuFabricInfo_v2"),
    ("GetGpuFabricInfo", "c_nvmlGpuFabricInfo_t", None),
)


def link_numbers(gpu: Handle) -> list[int]:
    return [link for link in range(_MOST_LINKS) if gpu.flag("GetNvLinkState", link) is not None]


def _is_up(gpu: Handle, link: int) -> bool | None:
    """Return None if the GPU has no such link."""
    active = gpu.flag("GetNvLinkState", link)
    if active is None:
        return None
    state = gpu.field("NVLINK_GET_STATE", link)
    return state == _ASLEEP or (active and state != _TRAFFIC_DISABLED)  # A sound link sleeps when idle, to save power.


def _far_end(gpu: Handle, link: int) -> str | None:
    """Return the PCI address of the GPU that the link leads to, or SWITCH."""
    if gpu.ask("GetNvLinkRemoteDeviceType", link) == _REMOTE_IS_SWITCH:
        return SWITCH
    remote = gpu.ask("GetNvLinkRemotePciInfo", link)
    if not remote:
        return None
    address = os.fsdecode(remote.busId)
    if address.lower().startswith("ffff"):  # A virtual machine gets this address for a switch that it cannot see.
        return SWITCH
    return canonical_address(address)


def read_bundles(gpu: Handle) -> Bundles:
    speeds_mbps: dict[str, list[int | None]] = {}
    common_speed = gpu.field("NVLINK_SPEED_MBPS_COMMON")
    for link in range(_MOST_LINKS):
        if _is_up(gpu, link) and (far_end := _far_end(gpu, link)):
            speeds_mbps.setdefault(far_end, []).append(gpu.field("NVLINK_GET_SPEED", link) or common_speed)
    return {
        far_end: {"count": len(speeds), "gbs": sum(filter(None, speeds)) / 1000 if all(speeds) else None}
        for far_end, speeds in speeds_mbps.items()
    }


def _error_count(gpu: Handle, fields_by_link: dict[int, Json], name: str) -> int | None:
    counts = [fields[field] for fields in fields_by_link.values() for field in _FIELDS_OF_COUNT[name]]
    if all(count is None for count in counts):
        counters = _OLDER_COUNTERS.get(name, ())
        counts = [gpu.ask("GetNvLinkErrorCounter", link, counter) for link in fields_by_link for counter in counters]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def error_counts(gpu: Handle, links: Sequence[int]) -> dict[str, int | None]:
    fields_by_link = {link: gpu.fields(_ERROR_FIELDS, scope=link) for link in links}
    return {name: _error_count(gpu, fields_by_link, name) for name in _FIELDS_OF_COUNT}


def _worst_bit_error_rate(fields_by_link: dict[int, Json], field: str) -> float | None:
    """NVML packs a rate into an integer: the mantissa in bits 8 to 11, and the negative exponent in bits 0 to 7."""
    packed = [int(fields[field]) for fields in fields_by_link.values() if fields[field] is not None]
    return max((float(f"{rate >> 8 & 0xF}e-{rate & 0xFF}") for rate in packed), default=None)


def read_nvlinks(gpu: Handle) -> NvLinks:
    states = {link: _is_up(gpu, link) for link in range(_MOST_LINKS)}
    up = [link for link, state in states.items() if state]
    down = [link for link, state in states.items() if state is False]
    rates = {link: gpu.fields(_BIT_ERROR_RATE_FIELDS, scope=link) for link in up}
    counts = error_counts(gpu, up)
    return {
        "up": len(up) if up or down else None,
        "down": down,
        "to_switch": gpu.ask("GetNvLinkRemoteDeviceType", up[0]) == _REMOTE_IS_SWITCH if up else None,
        "replays": counts["replays"],
        "recoveries": counts["recoveries"],
        "crc_errors": counts["crc_errors"],
        "failed_recoveries": counts["failed_recoveries"],
        "integrity_errors": counts["integrity_errors"],
        "receive_errors": counts["receive_errors"],
        "effective_ber": _worst_bit_error_rate(rates, "COUNT_EFFECTIVE_BER"),
        "symbol_ber": _worst_bit_error_rate(rates, "COUNT_SYMBOL_BER"),
    }


def fabric_info(gpu: Handle) -> Any:
    return next(filter(None, (gpu.structure(*call) for call in _FABRIC_CALLS)), None)


def fabric_state(info: Any) -> str | None:
    return _FABRIC_STATES.get(info.state) if info else None


def read_fabric(gpu: Handle) -> Fabric:
    info = fabric_info(gpu)
    state = fabric_state(info)
    if state != "completed":  # The struct's other fields are valid only once the GPU has registered with the fabric.
        return {"state": state, "status": None, "health_mask": None, "health_summary": None}
    return {
        "state": state,
        "status": getattr(info, "status", None),
        "health_mask": getattr(info, "healthMask", None),
        "health_summary": getattr(info, "healthSummary", None),
    }
