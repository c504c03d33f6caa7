"""The memory test's part of a record."""

from __future__ import annotations

from typing import TypedDict

from ..._core.record import LoadedGpu, View


class Flip(TypedDict):
    offset: int
    bit: int


class MemtestParameters(TypedDict):
    size_bytes: int | None  # With neither this nor a percentage, all that is free is tested.
    size_percent: float | None
    tests: list[str]
    iterations: int | None
    duration_s: float | None
    fade_time_s: float
    hot: bool
    seed: int
    backend: str
    platform: str | None
    device: str | None
    allow_cpu: bool
    inject: list[Flip]
    drill: bool


class OpenClDevice(TypedDict):
    platform: int
    platform_name: str
    device: int
    name: str
    type: str
    pci_address: str | None
    total_bytes: int


class WordError(TypedDict):
    test: str
    offset: int
    expected: int
    actual: int


class ResultOfTest(TypedDict):
    name: str
    bit_errors: int
    failed_iterations: int
    duration_s: float
    bandwidth_gbs: float | None


class MemtestMeasurements(TypedDict, total=False):
    backend: str | None
    device_type: str | None
    shares_host_memory: bool | None
    lends_memory_to_host: bool | None
    cache_bytes: int | None
    total_bytes: int | None
    asked_bytes: int | None
    tested_bytes: int | None
    nominal_bandwidth_gbs: float | None
    bandwidth_gbs: float | None
    self_check: bool | None
    iterations: int | None
    failed_iterations: int | None
    test_time_s: float | None
    bit_errors: int | None
    word_errors: int | None
    bit_histogram: list[int] | None
    errors: list[WordError] | None
    tests: list[ResultOfTest] | None


class MemtestGpu(LoadedGpu, MemtestMeasurements):
    pass


MemtestView = View[MemtestParameters, MemtestGpu]
