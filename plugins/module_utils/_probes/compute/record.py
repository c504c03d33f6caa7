"""The compute probe's part of a record."""

from __future__ import annotations

from typing import TypedDict

from ..._core.record import LoadedGpu, View
from ..._vote.record import Drill, VoteResult


class ComputeParameters(TypedDict):
    rounds: int
    units: list[str]
    seed: int
    inject: list[Drill]
    drill: bool


class ComputeGpu(LoadedGpu, VoteResult):
    pass


ComputeView = View[ComputeParameters, ComputeGpu]
