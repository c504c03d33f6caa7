"""Reads a GPU's NVLinks, its place in their fabric, and its links to a Grace CPU."""

from __future__ import annotations

from ..._core.untyped import Json
from ..._hardware.nvml.device import Device
from ..._hardware.nvml.nvlinks import MOST_NVLINKS, REMOTE_IS_SWITCH, error_counts, is_up
from .record import Fabric, NvLinks

_FABRIC_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}
# The newest first. Drivers of the 525 and 535 branches have only the last, which says nothing of health.
_FABRIC_CALLS = (
    ("GetGpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t", "nvmlGpuFabricInfo_v3"),
    ("GetGpuFabricInfoV", "c_nvmlGpuFabricInfoV_t", "nvmlGpuFabricInfo_v2"),
    ("GetGpuFabricInfo", "c_nvmlGpuFabricInfo_t", None),
)
_RATES = {name: f"NVLINK_{name}" for name in ("COUNT_EFFECTIVE_BER", "COUNT_SYMBOL_BER")}


def _worst_rate(links: dict[int, Json], field: str) -> float | None:
    """NVML packs a bit error rate: its mantissa is in bits 8 to 11, and its negative exponent in bits 0 to 7."""
    packed = [int(fields[field]) for fields in links.values() if fields[field] is not None]
    return max((float(f"{rate >> 8 & 0xF}e-{rate & 0xFF}") for rate in packed), default=None)


def read_nvlinks(device: Device) -> NvLinks:
    states = {link: is_up(device, link) for link in range(MOST_NVLINKS)}
    up = {link: device.fields(_RATES, scope=link) for link, state in states.items() if state}
    counts = error_counts(device, list(up))
    return {
        "up": len(up) if any(state is not None for state in states.values()) else None,
        "down": [link for link, state in states.items() if state is False],
        "to_switch": device.ask("GetNvLinkRemoteDeviceType", min(up)) == REMOTE_IS_SWITCH if up else None,
        "replays": counts["replays"],
        "recoveries": counts["recoveries"],
        "crc_errors": counts["crc_errors"],
        "failed_recoveries": counts["failed_recoveries"],
        "integrity_errors": counts["integrity_errors"],
        "receive_errors": counts["receive_errors"],
        "effective_ber": _worst_rate(up, "COUNT_EFFECTIVE_BER"),
        "symbol_ber": _worst_rate(up, "COUNT_SYMBOL_BER"),
    }


def read_fabric(device: Device) -> Fabric:
    info = next(filter(None, (device.fill(*call) for call in _FABRIC_CALLS)), None)
    state = _FABRIC_STATES.get(info.state) if info else None
    completed = info if state == "completed" else None  # Until then the other fields mean nothing.
    return {
        "state": state,
        "status": getattr(completed, "status", None),
        "health_mask": getattr(completed, "healthMask", None),
        "health_summary": getattr(completed, "healthSummary", None),
    }


def c2c_links_down(device: Device) -> list[int] | None:
    count = device.field("C2C_LINK_COUNT")
    return [link for link in range(count) if device.field("C2C_LINK_GET_STATUS", link) == 0] if count else None
