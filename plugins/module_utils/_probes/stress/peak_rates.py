"""The rate that a GPU is built for: SMs x operations per clock and SM x the clock during the run."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.threshold import names_model
from .record import StressGpu


def _operations(tensor_fp16: int | None, fp32: int, fp64: int | None) -> dict[str, int | None]:
    """Dense, with sums in FP32. The other tensor-core rates follow from FP16's."""
    half, double = (tensor_fp16 // 2, tensor_fp16 * 2) if tensor_fp16 else (None, None)
    return {"fp16": tensor_fp16, "bf16": tensor_fp16, "tf32": half, "fp8": double, "fp32": fp32, "fp64": fp64}


# Where the models of an architecture differ, this is the slower kind, so that no sound card fails.
# From 8.6 on, half of a graphics chip's 256 FP32 operations share their unit with integers, and are not counted.
_BY_ARCHITECTURE = {
    "7.0": _operations(1024, 128, 64),
    "7.5": _operations(None, 128, 4),  # Some have no tensor cores.
    "8.0": _operations(2048, 128, 128),
    "8.6": _operations(512, 128, 4),
    "8.9": _operations(512, 128, 4),
    "9.0": _operations(4096, 256, 256),
    "10.0": _operations(8192, 256, 128),
    "10.3": _operations(8192, 256, None),
    "12.0": _operations(512, 128, 4),
}
_BY_MODEL = {
    **dict.fromkeys(("T4", "A10", "A40", "L4", "L40S"), _operations(1024, 128, 4)),
    # Export models, whose rates are cut on purpose.
    "H800": _operations(4096, 256, None),
    "H20": _operations(1024, 256, None),
}


class Shares(NamedTuple):
    warn: float
    fail: float


_MEASURED_ARCHITECTURE = "9.0"
_MEASURED = Shares(0.62, 0.55)  # A sound card gets 0.76 to 0.98, so one at half speed gets 0.49 at most.
_NEVER_MEASURED = Shares(0.5, 0.3)


def _cut_model(gpu: StressGpu) -> dict[str, int | None] | None:
    return next((each for model, each in _BY_MODEL.items() if names_model(model, gpu["name"])), None)


def operations_per_clock(gpu: StressGpu, precision: str) -> int | None:
    known = _BY_ARCHITECTURE.get(gpu["compute_capability"] or "")
    return (_cut_model(gpu) or known).get(precision) if known else None


def peak_tflops(gpu: StressGpu, precision: str) -> float | None:
    result, operations = (gpu["precisions"] or {}).get(precision), operations_per_clock(gpu, precision)
    mhz, sms = result and result["sm_mhz"], gpu["sm_count"]
    return sms * operations * mhz / 1e6 if sms and operations and mhz else None


def shares_for(gpu: StressGpu) -> Shares:
    measured = gpu["compute_capability"] == _MEASURED_ARCHITECTURE and not _cut_model(gpu)
    return _MEASURED if measured else _NEVER_MEASURED
