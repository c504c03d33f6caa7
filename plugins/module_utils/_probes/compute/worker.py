"""The compute probe's worker."""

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


def hold_the_vote(channel: Channel[VoteResult], arguments: Json) -> None:
    request: LoadRequest[ComputeParameters] = LoadRequest(**arguments)
    parameters = request.parameters
    with claimed(channel, request), open_compute(request.target, "nvrtc") as compute:
        polls = VoteLauncher(compute, parameters["units"], parameters["seed"])
        if not polls.units:
            raise Problem(INVALID, f"This GPU has none of the units {', '.join(parameters['units'])}.")
        election, reported_at = SmComparison(polls, parameters["inject"]), 0.0
        while left := parameters["rounds"] - election.rounds:
            agreed = election.run(min(left, election.most_rounds_at_once), against_the_host=not election.rounds)
            # A GPU that is wrong may hang in the next round, so that is reported at once.
            if (
                not agreed
                or election.rounds == parameters["rounds"]
                or time.monotonic() - reported_at > _PROGRESS_EVERY_S
            ):
                channel.report(election.result())
                reported_at = time.monotonic()
