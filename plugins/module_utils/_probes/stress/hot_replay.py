"""Replays training steps between the stress test's products, while the GPU is hot."""

from __future__ import annotations

import time

from ..._core.units import GIB
from ..._hardware.compute import Compute
from ..._replay.comparison import Replay
from ..._replay.record import ReplayResult
from .record import StressParameters
from .schedule import phases

_LOAD_PER_STEP_S = 1.0  # On an H100 the replay then takes under 2% of the time, so the GPU stays at its power limit.
_CATCH_UP_S = 2.0
_LEAST_FOR_THE_FULL_SHAPE = 36 * GIB  # On a smaller GPU, it would take too much memory from the hot memory test.


class HotReplay:
    """The number of steps depends only on the test's options, so that like GPUs do the same work and can be compared.

    Steps that fall due during a rest are made up after it, one after each batch of products.
    """

    def __init__(self, compute: Compute, parameters: StressParameters, shared: bool) -> None:
        assert parameters["replay_seed"] is not None, "parse always gives one"
        load_s = sum(phase.seconds for phase in phases(parameters, ["fp16"]) if phase.precision)
        steps = max(int(load_s / _LOAD_PER_STEP_S), 1)
        may_be_full = not shared and compute.total_bytes() >= _LEAST_FOR_THE_FULL_SHAPE
        self._replay = Replay(compute, parameters["replay_seed"], steps, may_be_full=may_be_full)
        self._interval_s = parameters["duration_s"] / steps
        self._started_at: float | None = None

    def run_if_due(self) -> bool:
        """Return False if a step differed from its second pass."""
        now = time.monotonic()
        self._started_at = self._started_at or now
        if self._replay.is_finished or now < self._started_at + self._replay.steps * self._interval_s:
            return True
        return self._replay.run_step()

    def catch_up(self) -> None:
        """Run the steps that are left. A GPU that is far behind stays unfinished, so that the test ends on time."""
        deadline = time.monotonic() + _CATCH_UP_S
        while not self._replay.is_finished and time.monotonic() < deadline:
            self._replay.run_step()

    def result(self) -> ReplayResult:
        return self._replay.result()
