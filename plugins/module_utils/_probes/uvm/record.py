"""What the unified-memory (UVM) probe saves of each GPU, and its panel on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.panel import Fact, Panel
from ..._core.record import LoadedGpu, View
from ..._hardware.compute import ApiCall


class UvmParameters(TypedDict):
    size_bytes: int


class UvmMeasurements(TypedDict, total=False):
    platform: str | None  # "discrete" if pages must migrate; "coherent" if the GPU can use them in host memory
    attributes: dict[str, bool] | None
    compute_capability: str | None
    traced: bool | None  # whether CUPTI began to trace
    cupti_absent_because: str | None
    cupti_expected: bool | None  # If CUPTI is absent: whether a wheel of it exists for this Python and processor.
    steps: list[ApiCall] | None
    touched_bytes: int | None
    data_intact: bool | None  # whether the bytes survived the way to the GPU and back
    h2d_bytes: int | None  # what migrated to the GPU; None without a trace
    d2h_bytes: int | None
    cpu_faults: int | None
    gpu_faults: int | None
    records: int | None  # the number of unified-memory events that CUPTI delivered
    dropped_records: int | None
    demand_h2d_gbs: float | None  # migration by page faults; none of these rates is judged
    demand_d2h_gbs: float | None
    prefetch_h2d_gbs: float | None


class UvmGpu(LoadedGpu, UvmMeasurements):
    # "events_flow", "silent" (CUPTI saw none) or "broken"; "unsupported", "not_traced", "no_privileges" and
    # "tracing_failed" say why there was no trace.
    diagnosis: str | None


UvmView = View[UvmParameters, UvmGpu]


def panels(gpu: UvmGpu, _view: UvmView) -> Iterator[Panel]:
    yield Fact("Unified memory", gpu["diagnosis"].replace("_", " ") if gpu["diagnosis"] else None)
