"""Groups of NVML readings that more than one probe takes."""

from __future__ import annotations

import os

from ..._core.telemetry import Clocks, GpuProcess, MemoryErrors, PowerAndTemperature
from ..host import process_name
from .device import Device

_CORRECTED, _UNCORRECTED = 0, 1
_SINCE_DRIVER_LOAD, _LIFETIME = 0, 1
_SLOWDOWN_THRESHOLD, MEMORY_THRESHOLD = 1, 2
_USUAL_LIMIT_C, _NEAR_C = 90, 5
_HEAT_EVENTS = {"software_thermal", "hardware_thermal"}
_REMAP_FIELDS = {name: f"REMAPPED_{name}" for name in ("COR", "UNC", "PENDING", "FAILURE")}
CLOCK_EVENTS = {
    "idle": 0x01,
    "application_clocks": 0x02,
    "power_cap": 0x04,
    "hardware_slowdown": 0x08,
    "sync_boost": 0x10,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
    "display_clocks": 0x100,
}


def counter_growth(before: int | None, after: int | None) -> int | None:
    """How far a counter moved. One that fell has wrapped at 32 bits if it was near the top; else it was cleared."""
    if before is None or after is None:
        return None
    if after >= before:
        return after - before
    wrapped = after + (1 << 32) - before
    return wrapped if 0 < wrapped < 1 << 20 else None


def memory_errors(device: Device) -> MemoryErrors:
    # A GPU with MIG instances may refuse the call. The same four values are also fields.
    rows = device.ask("GetRemappedRows") or list(device.fields(_REMAP_FIELDS).values())
    corrected_rows, uncorrected_rows, pending, failed = rows[:4]
    return {
        "corrected": device.ask("GetTotalEccErrors", _CORRECTED, _SINCE_DRIVER_LOAD),
        "uncorrected": device.ask("GetTotalEccErrors", _UNCORRECTED, _SINCE_DRIVER_LOAD),
        "corrected_rows": corrected_rows,
        "uncorrected_rows": uncorrected_rows,
        "remap_pending": None if pending is None else bool(pending),
        "remap_failed": None if failed is None else bool(failed),
    }


def lifetime_memory_errors(device: Device) -> tuple[int | None, int | None]:
    """Corrected, and uncorrected."""
    return device.ask("GetTotalEccErrors", _CORRECTED, _LIFETIME), device.ask(
        "GetTotalEccErrors", _UNCORRECTED, _LIFETIME
    )


def clocks(device: Device) -> Clocks:
    pstate = device.ask("GetPerformanceState")
    return {
        "graphics_mhz": device.ask("GetClockInfo", 0),
        "sm_mhz": device.ask("GetClockInfo", 1),
        "memory_mhz": device.ask("GetClockInfo", 2),
        "pstate": pstate if pstate in range(16) else None,
    }


def clock_events(device: Device) -> list[str] | None:
    mask = device.ask("GetCurrentClocksEventReasons")
    if mask is None:
        mask = device.ask("GetCurrentClocksThrottleReasons")
    return None if mask is None else [name for name, bit in CLOCK_EVENTS.items() if mask & bit]


def power_and_temperature(device: Device) -> PowerAndTemperature:
    # From Ampere on GetPowerUsage is a mean over one second, which is too slow for a short load.
    instant = device.field("POWER_INSTANT")
    return {
        "power_w": round(instant / 1000, 1) if instant else device.watts("GetPowerUsage"),
        "temperature_c": device.ask("GetTemperature", 0),
    }


def _shows_heat(device: Device, temperature_c: int | None) -> bool:
    """Whether heat slows it, or its core or memory is near its limit, or its temperature is unknown."""
    if temperature_c is None or _HEAT_EVENTS.intersection(clock_events(device) or ()):
        return True
    return any(
        (now_c or 0) >= (temperature_threshold_c(device, which) or _USUAL_LIMIT_C) - _NEAR_C
        for now_c, which in ((temperature_c, _SLOWDOWN_THRESHOLD), (device.field("MEMORY_TEMP"), MEMORY_THRESHOLD))
    )


def slowdown_margin_c(device: Device, temperature_c: int | None) -> int | None:
    """Degrees left until the card slows itself down. T.Limit values are margins, not temperatures."""
    margin, slowdown_at = device.ask("GetMarginTemperature"), device.field("TEMPERATURE_SLOWDOWN_TLIMIT")
    # Some cool GPUs report that no margin is left, so that is believed only if another reading bears it out.
    if margin is not None and slowdown_at is not None and (margin > 0 or _shows_heat(device, temperature_c)):
        return int(margin - slowdown_at)
    threshold = temperature_threshold_c(device, _SLOWDOWN_THRESHOLD)
    return None if threshold is None or temperature_c is None else threshold - temperature_c


def temperature_threshold_c(device: Device, which: int) -> int | None:
    threshold = device.ask("GetTemperatureThreshold", which)
    return int(threshold) if threshold and 40 < threshold < 150 else None


def lists_this_process(device: Device) -> bool:
    return any(each.pid == os.getpid() for each in device.ask("GetComputeRunningProcesses", otherwise=[]))


def other_processes(device: Device) -> list[GpuProcess]:
    found: dict[int, GpuProcess] = {}
    for kind in ("Graphics", "Compute"):
        for process in device.ask(f"Get{kind}RunningProcesses", otherwise=[]):
            if process.pid != os.getpid():
                name = device.nvml.text("SystemGetProcessName", process.pid) or process_name(process.pid) or ""
                found[process.pid] = {
                    "pid": process.pid,
                    "name": os.path.basename(name.partition(" ")[0])[:64] or None,
                    "kind": kind.lower(),
                    "memory_bytes": process.usedGpuMemory,
                }
    return list(found.values())
