"""The health probe's part of a record.

The health probe's metrics: the memory's error counts.

What the page shows of a GPU at rest.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict, cast

from ..._core.metric import Metric, Series
from ..._core.panel import Fact, Panel
from ..._core.record import GpuEntry, NodeEntry, View
from ..._core.telemetry import GpuProcess, MemoryErrors, PowerAndTemperature
from ..._core.units import with_unit
from ..._rules.expectations import GpuHardware, GpuSettings


class HealthParameters(TypedDict):
    xid_lookback_s: float


class Ecc(MemoryErrors):
    lifetime_corrected: int | None
    lifetime_uncorrected: int | None
    enabled: bool | None
    enabled_after_reboot: bool | None
    enabled_by_default: bool | None
    retired_pages: int | None
    retirement_pending: bool | None
    sram_threshold_exceeded: bool | None
    repair_pending: bool | None
    unrepairable: bool | None


class NvLinks(TypedDict):
    up: int | None
    down: list[int]
    to_switch: bool | None
    replays: int | None
    recoveries: int | None
    crc_errors: int | None
    failed_recoveries: int | None
    # Only Blackwell and later have them; the rates are those of the worst link.
    integrity_errors: int | None
    receive_errors: int | None
    effective_ber: float | None
    symbol_ber: float | None


class Fabric(TypedDict):
    state: str | None
    status: int | None
    # As NVML gives them.
    health_mask: int | None
    health_summary: int | None


class HealthMeasurements(PowerAndTemperature):
    slowdown_margin_c: int | None
    memory_temperature_c: int | None
    max_memory_temperature_c: int | None
    clock_events: list[str] | None
    ecc: Ecc | None
    recovery_action: str | None
    nvlink: NvLinks | None
    fabric: Fabric | None
    processes: list[GpuProcess] | None
    inforom_valid: bool | None
    failed_calls: list[str] | None
    c2c_links_down: list[int] | None
    power_source: str | None
    memory_used_bytes: int | None
    mig_instances: int | None
    licensed: bool | None
    accepts_work: bool | None


class FromGpuInfo(GpuSettings, GpuHardware):
    mig_enabled: bool | None
    persistence_mode: bool | None
    compute_mode: str | None
    default_power_limit_w: float | None
    architecture: str | None
    virtualization: str | None
    c2c: bool | None


class HealthGpu(GpuEntry, FromGpuInfo, HealthMeasurements):
    pass


class HealthNode(NodeEntry):
    """A record that has no tested GPU may lack these."""

    nvswitch_count: int | None  # those on the bus that are not set aside for a guest
    fabric_manager_running: bool | None


HealthView = View[HealthParameters, HealthGpu]


def node_of(view: HealthView) -> HealthNode:
    return cast(HealthNode, view.node)


def _count(key: str, source: str, label: str, meaning: str) -> Metric[HealthParameters, HealthGpu]:
    return Metric(
        key,
        label,
        "",
        better="lower",
        comparable_when=None,
        value=lambda gpu, _view: cast("int | None", gpu["ecc"].get(source)) if gpu["ecc"] else None,
        series=Series(f"gpu_{key}", meaning),
    )


METRICS = (
    _count("ecc_corrected", "corrected", "Corrected ECC errors", "Corrected ECC errors since the driver loaded."),
    _count(
        "ecc_uncorrected", "uncorrected", "Uncorrectable ECC errors", "Uncorrectable errors since the driver loaded."
    ),
    _count(
        "ecc_lifetime_corrected", "lifetime_corrected", "Lifetime corrected ECC errors", "Corrected ECC errors, ever."
    ),
    _count(
        "ecc_lifetime_uncorrected",
        "lifetime_uncorrected",
        "Lifetime uncorrectable ECC errors",
        "Uncorrectable errors, ever.",
    ),
    _count(
        "remapped_rows_corrected",
        "corrected_rows",
        "Rows remapped, corrected",
        "Memory rows remapped for corrected errors.",
    ),
    _count(
        "remapped_rows_uncorrected",
        "uncorrected_rows",
        "Rows remapped, uncorrectable",
        "Memory rows remapped for uncorrectable errors.",
    ),
    _count("retired_pages", "retired_pages", "Retired pages", "Memory pages that the driver has retired."),
)


def _counts(*counts: tuple[int | None, str]) -> str | None:
    return ", ".join(f"{count:,} {word}" for count, word in counts if count is not None) or None


def panels(gpu: HealthGpu, _view: HealthView) -> Iterator[Panel]:
    yield Fact("Temperature at rest", with_unit(gpu["temperature_c"], "°C"))
    if ecc := gpu["ecc"]:
        yield Fact("ECC errors", _counts((ecc["corrected"], "corrected"), (ecc["uncorrected"], "uncorrected")))
        rows = _counts((ecc["corrected_rows"], "correctable"), (ecc["uncorrected_rows"], "uncorrectable"))
        yield Fact("Remapped rows", rows)
    if (links := gpu["nvlink"]) and links["up"] is not None:
        yield Fact("NVLinks", f"{links['up']} up, {len(links['down'])} down")
    yield Fact("MIG instances", gpu["mig_instances"])
