"""Reads a GPU's NVLinks, its place in their fabric, and its links to a Grace CPU.

Reads one GPU at rest. It only asks NVML, so it is safe beside running jobs.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import time

from ..._core.untyped import Json
from ..._hardware.nvml import readings
from ..._hardware.nvml.device import NOT_FOUND, Device
from ..._hardware.nvml.nvlinks import MOST_NVLINKS, REMOTE_IS_SWITCH, error_counts, is_up
from .record import Ecc, Fabric, HealthMeasurements, NvLinks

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


_PASSTHROUGH, _VGPU = 1, 2
_POWER_SOURCES = {0: "mains", 1: "battery", 2: "undersized"}
_RECOVERY_ACTIONS = {
    0: "none",
    1: "gpu_reset",
    2: "node_reboot",
    3: "drain_p2p",
    4: "drain_and_reset",
    5: "recover_imex_domain",
    6: "bus_reset",
    7: "system_reboot",
}
_OLDER_RECOVERY_FLAGS = {"drain_and_reset": "DRAIN_AND_RESET_STATUS", "gpu_reset": "RESET_STATUS"}


def _memory(device: Device) -> Ecc:
    mode, repairs = device.ask("GetEccMode"), device.ask("GetRepairStatus")
    sram = device.fill("GetSramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t", "nvmlEccSramErrorStatus_v1")
    retired = [pages for cause in (0, 1) if (pages := device.ask("GetRetiredPages", cause)) is not None]
    lifetime_corrected, lifetime_uncorrected = readings.lifetime_memory_errors(device)
    return {
        **readings.memory_errors(device),
        "lifetime_corrected": lifetime_corrected,
        "lifetime_uncorrected": lifetime_uncorrected,
        "enabled": bool(mode[0]) if mode else None,
        "enabled_after_reboot": bool(mode[1]) if mode else None,
        "enabled_by_default": device.flag("GetDefaultEccMode"),
        "retired_pages": sum(map(len, retired)) if retired else None,
        "retirement_pending": device.flag("GetRetiredPagesPendingStatus"),
        "sram_threshold_exceeded": None if sram is None else bool(sram.bThresholdExceeded),
        "repair_pending": None if repairs is None else any(repairs),
        "unrepairable": device.flag("GetUnrepairableMemoryFlag_v1"),
    }


def _recovery_action(device: Device) -> str | None:
    if (action := device.field("GET_GPU_RECOVERY_ACTION")) is not None:
        return _RECOVERY_ACTIONS.get(action, f"action_{action}")
    return next((name for name, is_set in device.fields(_OLDER_RECOVERY_FLAGS).items() if is_set), None)


def _memory_used_bytes(device: Device) -> int | None:
    """The first version of this call counts what the driver reserves for itself as used."""
    version = getattr(device.nvml.binding, "nvmlMemory_v2", None)
    memory = device.ask("GetMemoryInfo", version) if version else None
    return int(memory.used) if memory else None


def _mig_instances(device: Device) -> int | None:
    places = device.ask("GetMaxMigDeviceCount") if device.flag("GetMigMode") else None
    if not places:
        return None
    found = 0
    for place in range(places):
        if device.ask("GetMigDeviceHandleByIndex", place) is not None:
            found += 1
        elif device.errors.get("GetMigDeviceHandleByIndex") != NOT_FOUND:
            return None
    return found


def _licensed(device: Device) -> bool | None:
    """None where no licence is needed. A GPU that is passed through needs one only for a feature that is turned on."""
    mode = device.ask("GetVirtualizationMode")
    answer = device.ask("GetGridLicensableFeatures") if mode in (_PASSTHROUGH, _VGPU) else None
    if not (answer and answer.isGridLicenseSupported):
        return None
    features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount]
    in_use = [feature for feature in features if feature.featureEnabled] or (features if mode == _VGPU else [])
    return any(feature.featureState for feature in in_use) if in_use else None


def _accepts_work(device: Device) -> bool | None:
    """Under confidential computing, GPUs refuse work until they have been attested and marked ready."""
    confidential = device.nvml.ask("SystemGetConfComputeState")
    ready = device.nvml.ask("SystemGetConfComputeGpusReadyState") if confidential and confidential.ccFeature else None
    return None if ready is None else bool(ready)


def _lasting_clock_events(device: Device) -> list[str] | None:
    """A hardware slowdown is read again, because a mere clock change shows one for a moment."""
    events = readings.clock_events(device)
    for _ in range(3):
        if "hardware_slowdown" in (events or ()):
            time.sleep(0.05)
            events = readings.clock_events(device)
    return events


def read_health(device: Device) -> HealthMeasurements:
    now = readings.power_and_temperature(device)
    # Memory is read on both sides of the list, so that a job that starts or ends just now leaves none unclaimed.
    before, processes, after = _memory_used_bytes(device), readings.other_processes(device), _memory_used_bytes(device)
    validated = device.ask("ValidateInforom", otherwise=False) is not False
    return {
        **now,
        "slowdown_margin_c": readings.slowdown_margin_c(device, now["temperature_c"]),
        "memory_temperature_c": device.field("MEMORY_TEMP") or None,
        "max_memory_temperature_c": readings.temperature_threshold_c(device, readings.MEMORY_THRESHOLD),
        "clock_events": _lasting_clock_events(device),
        "ecc": _memory(device),
        "recovery_action": _recovery_action(device),
        "nvlink": read_nvlinks(device),
        "fabric": read_fabric(device),
        "c2c_links_down": c2c_links_down(device),
        "power_source": _POWER_SOURCES.get(device.ask("GetPowerSource")),
        "processes": processes[:32],
        "memory_used_bytes": None if before is None or after is None else min(before, after),
        "mig_instances": _mig_instances(device),
        "licensed": _licensed(device),
        "accepts_work": _accepts_work(device),
        "inforom_valid": False if device.corrupt_inforom else validated or None,
        "failed_calls": sorted(device.failed_calls),
    }
