"""The replay probe's worker: runs each training step twice on one GPU, and reports as it goes."""

from __future__ import annotations

import time

from ..._core.task import LoadRequest
from ..._core.untyped import Json
from ..._hardware.drivers import open_compute
from ..._replay.comparison import Replay
from ..._replay.record import ReplayResult
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .record import ReplayParameters

_PROGRESS_EVERY_S = 2.0


def replay_steps(channel: Channel[ReplayResult], arguments: Json) -> None:
    request: LoadRequest[ReplayParameters] = LoadRequest(**arguments)
    parameters = request.parameters
    seed, steps, reported_at = parameters["seed"], parameters["steps"], 0.0
    with claimed(channel, request) as claim, open_compute(request.target, "nvrtc", "cublas") as compute:
        shares_memory = claim.shared or request.shares_its_memory
        replay = Replay(compute, seed, steps, parameters["inject"], may_be_full=not shares_memory)
        while not replay.is_finished:
            # Report a wrong result at once, because a faulty GPU may hang in the next step.
            if not replay.run_step() or time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                channel.report(replay.result())
                reported_at = time.monotonic()
        channel.report(replay.result())
