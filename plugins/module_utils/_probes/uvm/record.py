"""The UVM probe's part of a record."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._core.record import LoadedGpu, View


class UvmParameters(TypedDict):
    size_bytes: int


class UvmStep(TypedDict):
    name: str
    api: Literal["cuda", "cupti"]
    code: int
    error: str | None


class UvmMeasurements(TypedDict, total=False):
    platform: str | None
    attributes: dict[str, bool] | None
    compute_capability: str | None
    traced: bool | None
    cupti_absent_because: str | None
    cupti_expected: bool | None  # where it is absent: whether it exists for this Python and processor
    steps: list[UvmStep] | None
    touched_bytes: int | None
    data_intact: bool | None
    h2d_bytes: int | None
    d2h_bytes: int | None
    cpu_faults: int | None
    gpu_faults: int | None
    records: int | None
    dropped_records: int | None
    demand_h2d_gbs: float | None
    demand_d2h_gbs: float | None
    prefetch_h2d_gbs: float | None


class UvmGpu(LoadedGpu, UvmMeasurements):
    diagnosis: str | None


UvmView = View[UvmParameters, UvmGpu]
