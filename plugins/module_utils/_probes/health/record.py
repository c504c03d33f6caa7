"""What the health probe saves of each GPU, its metrics, and its panels on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict, cast

from ..._core.metric import Metric, Series
from ..._core.panel import Fact, Panel
from ..._core.record import GpuEntry, NodeEntry, View
from ..._core.telemetry import GpuProcess, PowerAndTemperature
from ..._core.tray import Imex, Tray, position_of
from ..._core.units import with_unit
from ..._hardware.device import Ecc, Fabric, NvLinks, Ras, Xgmi
from ..._rules.expectations import GpuHardware, GpuSettings


class HealthParameters(TypedDict):
    xid_lookback_s: float


class HealthMeasurements(PowerAndTemperature):
    slowdown_margin_c: int | None  # the degrees left until the GPU slows itself
    memory_temperature_c: int | None
    max_memory_temperature_c: int | None  # the memory's limit
    clock_events: list[str] | None  # the reasons for a lower clock now
    ecc: Ecc | None
    recovery_action: str | None  # what the driver asks for, such as "none" or "gpu_reset"
    nvlink: NvLinks | None
    fabric: Fabric | None
    processes: list[GpuProcess] | None  # up to 32
    inforom_valid: bool | None
    failed_calls: list[str] | None  # the driver calls that gave an unknown error or timed out
    ras: Ras | None  # AMD: the error counters of each block, and the bad pages
    xgmi: Xgmi | None  # AMD: the links to other cards
    c2c_links_down: list[int] | None  # the inactive links to a Grace CPU
    power_source: str | None  # "mains", "battery" or "undersized"
    memory_used_bytes: int | None  # not counting what the driver reserves
    mig_instances: int | None
    licensed: bool | None  # whether a vGPU has its licence
    accepts_work: bool | None  # whether the GPU is ready under confidential computing


class FromGpuInfo(GpuSettings, GpuHardware):
    """The keys that each GPU's entry copies from the Ansible fact gpu_info, because the rules see only the record."""

    mig_enabled: bool | None
    partition_mode: str | None  # AMD: the compute and memory partition modes, such as "CPX/NPS4"
    persistence_mode: bool | None
    compute_mode: str | None
    default_power_limit_w: float | None
    architecture: str | None
    virtualization: str | None
    c2c: bool | None
    tray: Tray | None


class HealthGpu(GpuEntry, FromGpuInfo, HealthMeasurements):
    pass


class HealthNode(NodeEntry):
    """The node's entry. A record in which no GPU was tested may lack these keys."""

    nvswitch_count: int | None  # NVSwitches on the PCI bus, without any that are set aside for a guest
    fabric_manager_running: bool | None
    imex: Imex | None  # None outside an NVLink rack


HealthView = View[HealthParameters, HealthGpu]


def node_entry(view: HealthView) -> HealthNode:
    return cast(HealthNode, view.node)


def _ecc_metric(key: str, ecc_key: str, label: str, help_text: str) -> Metric[HealthParameters, HealthGpu]:
    """Declare a metric that exports one count from the entry's `ecc`."""
    return Metric(
        key,
        label,
        "",
        better="lower",
        comparable_when=None,
        value=lambda gpu, _view: cast("int | None", gpu["ecc"].get(ecc_key)) if gpu["ecc"] else None,
        series=Series(f"gpu_{key}", help_text),
    )


METRICS = (
    _ecc_metric("ecc_corrected", "corrected", "Corrected ECC errors", "Corrected ECC errors since the driver loaded."),
    _ecc_metric(
        "ecc_uncorrected", "uncorrected", "Uncorrectable ECC errors", "Uncorrectable errors since the driver loaded."
    ),
    _ecc_metric(
        "ecc_lifetime_corrected", "lifetime_corrected", "Lifetime corrected ECC errors", "Corrected ECC errors, ever."
    ),
    _ecc_metric(
        "ecc_lifetime_uncorrected",
        "lifetime_uncorrected",
        "Lifetime uncorrectable ECC errors",
        "Uncorrectable errors, ever.",
    ),
    _ecc_metric(
        "remapped_rows_corrected",
        "corrected_rows",
        "Rows remapped, corrected",
        "Memory rows remapped for corrected errors.",
    ),
    _ecc_metric(
        "remapped_rows_uncorrected",
        "uncorrected_rows",
        "Rows remapped, uncorrectable",
        "Memory rows remapped for uncorrectable errors.",
    ),
    _ecc_metric("retired_pages", "retired_pages", "Retired pages", "Memory pages that the driver has retired."),
)


def _counts_in_words(*counts: tuple[int | None, str]) -> str | None:
    """Return text such as "3 corrected, 0 uncorrected", or None if no count is known."""
    return ", ".join(f"{count:,} {word}" for count, word in counts if count is not None) or None


def panels(gpu: HealthGpu, _view: HealthView) -> Iterator[Panel]:
    yield Fact("Temperature at rest", with_unit(gpu["temperature_c"], "°C"))
    if ecc := gpu["ecc"]:
        yield Fact("ECC errors", _counts_in_words((ecc["corrected"], "corrected"), (ecc["uncorrected"], "uncorrected")))
        rows = _counts_in_words((ecc["corrected_rows"], "correctable"), (ecc["uncorrected_rows"], "uncorrectable"))
        yield Fact("Remapped rows", rows)
    if (links := gpu["nvlink"]) and links["up"] is not None:
        yield Fact("NVLinks", f"{links['up']} up, {len(links['down'])} down")
    if tray := gpu.get("tray"):
        yield Fact("NVLink domain", tray["domain"] or "none")
        yield Fact("Position", position_of(tray))
    if xgmi := gpu["xgmi"]:
        yield Fact("xGMI links", xgmi["links"])
    yield Fact("Partition mode", gpu["partition_mode"])
    yield Fact("MIG instances", gpu["mig_instances"])
