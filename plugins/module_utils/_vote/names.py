"""The units' names, and how a finding speaks of each."""

from __future__ import annotations

INTEGER = "integer"
LABELS = {
    INTEGER: "integer",
    "fp16": "FP16",
    "fp32": "FP32",
    "fp64": "FP64",
    "special": "special-function",
    "tensor_fp16": "FP16 tensor-core",
    "tensor_bf16": "BF16 tensor-core",
    "tensor_tf32": "TF32 tensor-core",
    "tensor_fp64": "FP64 tensor-core",
    "tensor_int8": "INT8 tensor-core",
    "tensor_e4m3": "FP8 (E4M3) tensor-core",
    "tensor_e5m2": "FP8 (E5M2) tensor-core",
    "shuffle": "shuffle",
    "atomic": "atomic",
    "registers": "register-file",
    "shared_memory": "shared-memory",
}


def label(unit: str) -> str:
    """A later release may have saved a unit that this one lacks."""
    return LABELS.get(unit, unit)
