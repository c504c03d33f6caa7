"""The names of the vote's units, and what a vote saves in a record."""

from __future__ import annotations

from typing import TypedDict

INTEGER = "integer"
# Each unit's name, and the words for it in a finding.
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
    """Return the words for a unit. An unknown unit, which a later release may have saved, keeps its name."""
    return LABELS.get(unit, unit)


class Drill(TypedDict):
    """One unit of one SM."""

    sm: int
    unit: str


class WrongSm(Drill):
    rounds: int


class SlowSm(Drill):
    percent: float  # how much longer this SM takes than the median SM, in the unit where the gap is largest


class VoteResult(TypedDict, total=False):
    seed: int | None
    units: list[str] | None
    emulated_units: list[str] | None  # units that ran on another unit's hardware, which leaves their own untested
    rounds: int | None
    gpu_time_s: float | None
    sm_count: int | None
    sms_reached: int | None  # how many SMs ran every unit
    unnoticed_in: list[str] | None  # the units in which a planted fault was not found
    unlike_the_host_in: list[str] | None  # the units in which the GPU's result differs from the host's exact one
    rounds_without_majority: dict[str, int] | None  # for each unit, the rounds in which no result had a majority
    wrong_sms: list[WrongSm] | None  # the first few, in order of SM number
    wrong_sm_count: int | None
    slow_sms: list[SlowSm] | None  # the slowest first
    digests: dict[str, str] | None  # for each unit, a hash of every round's majority result, to compare GPUs by
