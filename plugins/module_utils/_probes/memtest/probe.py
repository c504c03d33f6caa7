"""The memory test: writes and checks patterns over a device's memory, through CUDA or OpenCL."""

from __future__ import annotations

from ..._core.probe import Probe, Scope
from . import display, metrics, options, rules
from .measuring import measure
from .record import MemtestGpu, MemtestParameters

MEMTEST: Probe[MemtestParameters] = Probe(
    name="memtest",
    module="gpu_memtest",
    levels={
        "prolog": {"tests": ["own_address", "random_blocks"]},
        "quick": {"tests": "quick"},
        "standard": {"tests": "full", "hot": True},
        "soak": {"tests": "full", "hot": True},
    },
    soaks=True,
    loads=True,
    process="kept",
    any_vendor=True,
    libraries=("nvml", "cupy", "nvrtc", "opencl"),
    arguments=options.ARGUMENTS,
    parse=options.parse,
    describe=display.describe,
    work_s=options.work_s,
    covers=options.covers,
    needs_the_same_gpus=lambda parameters, _check: parameters["hot"],
    least_retest={},
    shorten_options=options.with_suites,
    measure=measure,
    thresholds=rules.THRESHOLDS,
    scopes=(Scope("gpu", MemtestGpu, rules.judge, metrics.METRICS, display.panels),),
    needs_kernel_log=True,
    required_by_gate=True,
)
