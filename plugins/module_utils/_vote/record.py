"""What a vote leaves in a record.

The units' names, and how a finding speaks of each.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from typing import TypedDict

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


class Drill(TypedDict):
    sm: int
    unit: str


class WrongSm(Drill):
    rounds: int


class SlowSm(Drill):
    percent: float  # how much longer it takes than the median SM, in the unit where that is most


class VoteResult(TypedDict, total=False):
    seed: int | None
    units: list[str] | None
    emulated_units: list[str] | None  # those of them that ran on other units' hardware, so that their own is untested
    rounds: int | None
    gpu_time_s: float | None
    sm_count: int | None
    sms_reached: int | None  # those that answered in every unit
    unnoticed_in: list[str] | None  # the units in which a planted fault was not found
    unlike_the_host_in: list[str] | None
    rounds_without_majority: dict[str, int] | None  # by unit
    wrong_sms: list[WrongSm] | None  # the first by number
    wrong_sm_count: int | None
    slow_sms: list[SlowSm] | None  # the slowest first
    digests: dict[str, str] | None  # of each unit's majorities
