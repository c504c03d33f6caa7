"""The kinds of work (units) on which the vote compares a GPU's SMs, and what a vote saves in a probe's record."""

from __future__ import annotations

from typing import TypedDict

INTEGER, L1_CACHE, L2_CACHE = "integer", "l1_cache", "l2_cache"
# The name of each kind of work, and how a finding's message writes that name.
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
    L1_CACHE: "L1-cache",
    L2_CACHE: "L2-cache",
}


def label(unit: str) -> str:
    """Return how a message writes a kind of work: "FP32" for "fp32". An unknown name is returned unchanged."""
    return LABELS.get(unit, unit)


class Drill(TypedDict):
    """Where a drill plants its fault."""

    sm: int | None  # None for the L2 cache, which belongs to no SM
    unit: str


class SmUnit(TypedDict):
    """One kind of work on one SM, such as FP32 on SM 7."""

    sm: int
    unit: str


class WrongSm(SmUnit):
    rounds: int


class WrongL2(TypedDict):
    """The wrong words that came out of the L2 cache."""

    words: int
    rounds: int
    read_by: list[int]  # the SMs that read them


class SlowSm(SmUnit):
    percent: float  # how much longer this SM takes than the median SM, in the work where the gap is largest


class VoteResult(TypedDict, total=False):
    seed: int | None
    units: list[str] | None  # the kinds of work that ran
    # Kinds of work that the GPU may have run on other hardware, such as FP8 on the FP16 multipliers.
    emulated_units: list[str] | None
    rounds: int | None
    gpu_time_s: float | None
    sm_count: int | None
    sms_reached: int | None  # how many SMs ran every kind of work
    unnoticed_in: list[str] | None  # the kinds of work in which the vote missed a fault planted to test it
    unlike_the_host_in: list[str] | None  # the kinds of work in which the GPU's result differs from the CPU's
    # For each kind of work, the number of rounds in which no result had a majority.
    rounds_without_majority: dict[str, int] | None
    wrong_sms: list[WrongSm] | None  # the first few, in order of SM number
    wrong_sm_count: int | None  # how many SMs were outvoted
    wrong_l2: WrongL2 | None  # None if no word was wrong
    slow_sms: list[SlowSm] | None  # the slowest first
    digests: dict[str, str] | None  # for each kind of work, a hash of the majority's results, for comparing GPUs
