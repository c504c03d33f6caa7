"""Reads one GPU's sensors and counters while a user's job runs on it. It puts no load on the GPU."""

from __future__ import annotations

import statistics
import time
from collections import Counter

from ..._core.telemetry import SLOWDOWNS, GpuProcess
from ..._core.untyped import Json
from ..._hardware.device import Device, counter_growth
from ..._hardware.drivers import open_device
from ..._worker.child import Channel
from ..._worker.claim import users_of
from ..._worker.sampler import known_values, sampling
from .record import GpuMeasurements

_INTERVAL_S = 0.25
_MOST_PROCESSES = 32


def read_processes(device: Device) -> dict[str, list[GpuProcess]]:
    return {"processes": users_of(device)[:_MOST_PROCESSES]}


def _grown(before: dict[str, int | None], after: dict[str, int | None]) -> dict[str, int]:
    return {name: growth for name, count in after.items() if (growth := counter_growth(before[name], count))}


def _median(samples: list[Json], key: str) -> float | None:
    values = known_values(samples, key)
    return round(statistics.median(values), 1) if values else None


def watch_gpu(channel: Channel[GpuMeasurements], arguments: Json) -> None:
    device = open_device(arguments["gpu"], arguments["host_root"])
    processes, links = read_processes(device)["processes"], device.nvlink_numbers()
    nvlink_before, pcie_before = device.nvlink_error_counts(links), device.pcie_error_counts()

    def read() -> Json:
        return {**device.clocks(), **device.power_and_temperature(), "events": device.clock_events() or []}

    with device.measuring_activity() as activity, sampling(read, _INTERVAL_S) as samples:
        time.sleep(arguments["duration_s"])
    events = Counter(event for sample in samples for event in sample["events"])
    slowed = [sample for sample in samples if set(sample["events"]).intersection(SLOWDOWNS)]
    channel.report(
        {
            "processes": processes,
            "sm_mhz": _median(samples, "sm_mhz"),
            "memory_mhz": _median(samples, "memory_mhz"),
            "power_w": _median(samples, "power_w"),
            "temperature_c": _median(samples, "temperature_c"),
            "power_limit_w": device.enforced_power_limit_w(),
            "clock_events": {event: round(count / len(samples), 2) for event, count in events.items()},
            "slowed_sm_mhz": _median(slowed, "sm_mhz"),
            "activity": activity,
            "nvlink_errors": _grown(nvlink_before, device.nvlink_error_counts(links)),
            "pcie_errors": _grown(pcie_before, device.pcie_error_counts()),
        }
    )
