"""The types of the GPU readings that several probes put in their records."""

from __future__ import annotations

from typing import TypedDict

SLOWDOWNS = ("hardware_slowdown", "software_thermal", "hardware_thermal", "power_brake")


class MemoryErrors(TypedDict):
    """ECC errors since the driver loaded, and remapped rows."""

    corrected: int | None
    uncorrected: int | None
    corrected_rows: int | None
    uncorrected_rows: int | None
    remap_pending: bool | None
    remap_failed: bool | None


class MemoryErrorsUnderLoad(MemoryErrors):
    """The counts after a load. The `new_` keys say how much each count grew during the load."""

    new_corrected: int | None
    new_uncorrected: int | None
    new_corrected_rows: int | None
    new_uncorrected_rows: int | None


class _InstanceKey(TypedDict, total=False):
    instance: str  # the id of the MIG instance that the process runs on


class GpuProcess(_InstanceKey):
    pid: int
    name: str | None
    kind: str
    memory_bytes: int | None


class Clocks(TypedDict):
    graphics_mhz: int | None
    sm_mhz: int | None
    memory_mhz: int | None
    pstate: int | None


class PowerAndTemperature(TypedDict):
    power_w: float | None
    temperature_c: int | None


class ReadingSummary(TypedDict):
    """A summary of one sensor's readings, such as the temperature, before and during a load test."""

    before: float | None
    mean: float | None
    peak: float | None
    end: float | None
    change: float | None


class Sampled(TypedDict, total=False):
    """The keys that a probe adds to a GPU's entry if it samples power and temperature during its load."""

    power_w: ReadingSummary | None
    temperature_c: ReadingSummary | None
    series: dict[str, list[float | None]] | None  # the samples of each reading, and their times under `time_s`
