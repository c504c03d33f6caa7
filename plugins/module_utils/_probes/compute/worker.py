"""The compute probe's worker: has all SMs of one GPU repeat the same work, and reports their results as it goes."""

from __future__ import annotations

import time

from ..._core.problem import INVALID, Problem
from ..._core.task import LoadRequest
from ..._core.untyped import Json
from ..._hardware.drivers import open_compute
from ..._vote.comparison import SmComparison
from ..._vote.launcher import VoteLauncher
from ..._vote.record import VoteResult
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .record import ComputeParameters

_PROGRESS_EVERY_S = 2.0


def compare_sms(channel: Channel[VoteResult], arguments: Json) -> None:
    request: LoadRequest[ComputeParameters] = LoadRequest(**arguments)
    parameters = request.parameters
    with claimed(channel, request), open_compute(request.target, "nvrtc") as compute:
        launcher = VoteLauncher(compute, parameters["units"], parameters["seed"])
        if not launcher.units:
            raise Problem(INVALID, f"This GPU has none of the units {', '.join(parameters['units'])}.")
        comparison = SmComparison(launcher, parameters["inject"])
        reported_at = 0.0
        while remaining := parameters["rounds"] - comparison.rounds:
            rounds = min(remaining, comparison.max_rounds_at_once)
            all_agreed = comparison.run(rounds, against_the_host=comparison.rounds == 0)
            finished = comparison.rounds == parameters["rounds"]
            # Report a wrong result at once, because a faulty GPU may hang in the next round.
            if not all_agreed or finished or time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                channel.report(comparison.result())
                reported_at = time.monotonic()
