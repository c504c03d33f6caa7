"""Reads one GPU at rest. It puts no load on the GPU, so it is safe beside running jobs."""

from __future__ import annotations

import time

from ..._hardware.device import Device
from .record import HealthMeasurements

_MOST_PROCESSES = 32


def _lasting_clock_events(device: Device) -> list[str] | None:
    """Return why the GPU's clocks are lowered. Recheck a hardware slowdown, as any clock change briefly shows one."""
    events = device.clock_events()
    for _ in range(3):
        if events and "hardware_slowdown" in events:
            time.sleep(0.05)
            events = device.clock_events()
    return events


def read_health(device: Device) -> HealthMeasurements:
    now = device.power_and_temperature()
    # Read the used memory before and after the processes, and take the lower figure.
    # Otherwise a job that starts or ends just now would look like memory that no process owns.
    used_before = device.memory_used_bytes()
    processes = device.other_processes()
    used_after = device.memory_used_bytes()
    instances = device.mig_instances()
    return {
        **now,
        "slowdown_margin_c": device.slowdown_margin_c(now["temperature_c"]),
        "memory_temperature_c": device.memory_temperature_c(),
        "max_memory_temperature_c": device.max_memory_temperature_c(),
        "clock_events": _lasting_clock_events(device),
        "ecc": device.ecc(),
        "recovery_action": device.recovery_action(),
        "nvlink": device.nvlinks(),
        "fabric": device.fabric(),
        "ras": device.ras(),
        "xgmi": device.xgmi(),
        "c2c_links_down": device.c2c_links_down(),
        "power_source": device.power_source(),
        "processes": processes[:_MOST_PROCESSES],
        "memory_used_bytes": None if used_before is None or used_after is None else min(used_before, used_after),
        "mig_instances": None if instances is None else len(instances),
        "licensed": device.licensed(),
        "accepts_work": device.accepts_work(),
        "inforom_valid": device.inforom_valid(),
        "failed_calls": device.failed_calls(),
    }
