"""What a replay saves in a probe's record."""

from __future__ import annotations

from typing import TypedDict

DEFAULT_SEED = 1  # All runs use it unless told otherwise, so that a retest of one node can match an earlier majority.


class Place(TypedDict):
    """One operation of one step. In a drill, this is where the fault is planted."""

    step: int  # from 1
    layer: int | None  # from 1; None for an operation outside the layers
    operation: str


class Difference(Place):
    precision: str


class ReplayResult(TypedDict, total=False):
    seed: int | None
    shape: str | None  # "full" or "small"
    precisions: list[str] | None
    sm_count: int | None
    cublas_version: str | None
    nvrtc_version: str | None
    model_digest: str | None  # of the kernels' source and the list of operations
    steps: int | None  # how many have run
    step_ms: float | None  # the median time of one pass of a step
    gpu_time_s: float | None
    self_check: bool | None  # whether the bits that were flipped on purpose were traced to their operations
    wrong_steps: int | None  # in which the two passes differed
    first_difference: Difference | None
    step_digests: str | None  # 8 hex digits for each step or block of steps. None if a step was wrong or did not run.
    operation_digests: str | None  # 4 hex digits for each operation
