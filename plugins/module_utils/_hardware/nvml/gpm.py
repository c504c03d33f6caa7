"""Reads how busy a GPU is from NVML's performance monitoring (GPM), which Hopper and later GPUs have."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ..._core.units import MIB
from ..device import Activity
from .calls import Handle

# For each key of an Activity: its metric, without the prefix NVML_GPM_METRIC_, and the factor to our unit.
_METRICS = {
    "sm_percent": ("SM_UTIL", 1.0),
    "tensor_percent": ("ANY_TENSOR_UTIL", 1.0),
    "memory_percent": ("DRAM_BW_UTIL", 1.0),
    "pcie_sent_gbs": ("PCIE_TX_PER_SEC", MIB / 1e9),
    "nvlink_sent_gbs": ("NVLINK_TOTAL_TX_PER_SEC", MIB / 1e9),
}


def _activity_between(gpu: Handle, first: Any, second: Any) -> Activity:
    binding = gpu.nvml.binding
    request = binding.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = binding.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
    request.sample1, request.sample2 = first, second
    for metric, (name, _factor) in zip(request.metrics, _METRICS.values()):
        metric.metricId = getattr(binding, f"NVML_GPM_METRIC_{name}")
    if gpu.nvml.ask("GpmMetricsGet", request) is None:
        return {}
    return {
        key: round(metric.value * factor, 1)
        for metric, (key, (_name, factor)) in zip(request.metrics, _METRICS.items())
        if metric.nvmlReturn == 0 and math.isfinite(metric.value)
    }


@contextlib.contextmanager
def measuring_activity(gpu: Handle) -> Iterator[Activity]:
    activity: Activity = {}
    samples = [gpu.nvml.ask("GpmSampleAlloc") for _ in range(2)]
    if any(sample is None for sample in samples):
        yield activity
        return
    has_begun = gpu.nvml.ask("GpmSampleGet", gpu.handle, samples[0]) is not None
    yield activity
    if has_begun and gpu.nvml.ask("GpmSampleGet", gpu.handle, samples[1]) is not None:
        activity.update(_activity_between(gpu, *samples))
    for sample in samples:
        gpu.nvml.ask("GpmSampleFree", sample)
