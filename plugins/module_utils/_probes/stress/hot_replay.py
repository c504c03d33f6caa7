"""Replays training steps between the stress test's products, while the GPU is hot."""

from __future__ import annotations

import time

from ..._hardware.compute import Compute
from ..._replay.comparison import Replay
from ..._replay.record import ReplayResult
from .record import StressParameters

_STEP_EVERY_S = 1.0  # On an H100 the replay then takes about 2% of the time, so the GPU stays at its power limit.


class HotReplay:
    """The number of steps depends only on the test's duration, so that like GPUs do the same work and can be compared.

    Steps that fall due during a rest are made up after it, one after each batch of products.
    """

    def __init__(self, compute: Compute, parameters: StressParameters) -> None:
        assert parameters["replay_seed"] is not None, "parse always gives one"
        steps = max(int(parameters["duration_s"] / _STEP_EVERY_S), 1)
        self._replay = Replay(compute, parameters["replay_seed"], steps)
        self._started_at: float | None = None

    def run_if_due(self) -> bool:
        """Return False if a step differed from its second pass."""
        now = time.monotonic()
        self._started_at = self._started_at or now
        if self._replay.is_finished or now < self._started_at + self._replay.steps * _STEP_EVERY_S:
            return True
        return self._replay.run_step()

    def finish(self) -> None:
        while not self._replay.is_finished:
            self._replay.run_step()

    def result(self) -> ReplayResult:
        return self._replay.result()
