"""The mixed load's worker, for one GPU.

One thread runs the products and the memory patterns, and another the host copies. The main thread runs the
collectives, watches those two, and reports.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from ..._collectives.rank import RankArguments, allow_locked_memory, join_team
from ..._core.problem import HUNG, Problem
from ..._core.task import LoadRequest
from ..._core.units import format_duration
from ..._core.untyped import Json
from ..._hardware.compute import Compute
from ..._hardware.drivers import open_compute
from ..._hardware.nccl.library import Nccl, nccl_errors_explained
from ..._loads import sensors
from ..._loads.hot_memory import HotMemory, free_memory
from ..._loads.precisions import PRECISIONS
from ..._loads.products import MatrixBuffers, Products
from ..._worker import sampler
from ..._worker.child import Channel
from ..._worker.claim import Claim, claimed
from .loads import Collectives, HostCopies
from .record import MixedMeasurements, MixedParameters

_POLL_S = 0.1
_PROGRESS_EVERY_S = 10.0


class _LoadThread:
    """Calls `work` over and over, at least once, while `goes_on` says so."""

    def __init__(self, compute: Compute, what: str, work: Callable[[], None], goes_on: Callable[[], bool]) -> None:
        self._what, self._called_at = what, time.monotonic()

        def repeat() -> None:
            compute.make_current()  # Each thread has its own current GPU.
            work()
            while goes_on():
                self._called_at = time.monotonic()
                work()

        self._future = ThreadPoolExecutor(1).submit(repeat)

    def is_running(self, limit_s: float) -> bool:
        """Raises the error that ended the thread, or Problem if one call has taken longer than the limit."""
        if self._future.done():
            self._future.result()
            return False
        if time.monotonic() - self._called_at > limit_s:
            raise Problem(HUNG, f"The GPU did not finish {self._what} within {format_duration(limit_s)}.")
        return True


class _MixedLoad:
    def __init__(
        self,
        channel: Channel[MixedMeasurements],
        request: LoadRequest[MixedParameters],
        claim: Claim,
        rank: RankArguments | None,
    ) -> None:
        self._channel, self._claim, self._parameters = channel, claim, request.parameters
        self._idle, seed = sensors.sample(claim.device), request.parameters["seed"]
        self._compute = compute = open_compute(request.target, "nvrtc", "cublas")
        nccl = Nccl(request.parameters["nccl_library"]) if rank else None
        compute.start()
        self._precision = "bf16" if compute.architecture >= PRECISIONS["bf16"].since else "fp16"
        self._products = Products(MatrixBuffers(compute, [self._precision]), self._precision, seed)
        self._copies = HostCopies(compute, request)
        self._collectives = None
        if rank and nccl:
            checked = join_team(channel, compute, nccl, rank, compute.new_stream())
            self._collectives = Collectives(channel, checked, rank["ranks"], request.parameters)
        self._memory = HotMemory(free_memory(compute, request, claim.shared), seed)
        self._overheated = False
        channel.report({"precision": self._precision, "power_limit_w": claim.device.enforced_power_limit_w()})

    def _multiply(self) -> None:
        self._products.run_batch()
        self._memory.run()

    def _error_count(self) -> int:
        products = self._products.result()
        counts = [products["wrong_words"], products["wrong_in_reference"], self._memory.result()["bit_errors"]]
        counts.append(self._copies.result["corrupt_bytes"])
        if self._collectives:
            counts.append(self._collectives.result["wrong_elements"])
        return sum(counts)

    def _report(self, samples: list[Json], loaded_s: float) -> None:
        """This does not call CUDA, so it works after a fault too."""
        taken = list(samples)  # Copy the list, because the sampling thread keeps adding to it.
        self._channel.report(
            {
                **cast(MixedMeasurements, sensors.summary(self._idle, taken)),
                "loaded_s": round(loaded_s, 2),
                "products": self._products.result(sensors.mean_clock_mhz(taken, self._precision)),
                "hot_memory": self._memory.result(),
                "copies": self._copies.result,
                "collectives": self._collectives.result if self._collectives else None,
                "overheated": self._overheated,
            }
        )
        self._claim.report_memory_errors()

    def _run_until_the_end(self, samples: list[Json], started: float) -> None:
        def goes_on() -> bool:
            if sensors.too_hot(samples):
                self._overheated = True
            return not self._overheated and time.monotonic() - started < self._parameters["duration_s"]

        threads = [
            _LoadThread(self._compute, "a batch of products", self._multiply, goes_on),
            _LoadThread(self._compute, "a host copy", self._copies.run, goes_on),
        ]
        is_running, reported_at, reported_errors = True, started, 0
        while is_running:
            if self._collectives:
                self._collectives.run()
            else:
                time.sleep(_POLL_S)
            states = [thread.is_running(self._parameters["step_timeout_s"]) for thread in threads]
            # Report a wrong result at once, because a faulty GPU may hang next.
            if self._error_count() > reported_errors or time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                reported_at, reported_errors = time.monotonic(), self._error_count()
                self._report(samples, reported_at - started)
            # All ranks must make the same calls, so each goes on with the collectives until all have ended their loads.
            is_running = any(self._channel.share(any(states)) if self._collectives else states)

    def run(self) -> None:
        def sample() -> Json:
            return {"precision": self._precision, **sensors.sample(self._claim.device)}

        self._channel.together()
        self._report([], 0)
        started = time.monotonic()
        with sampler.sampling(sample, sensors.interval_s(self._parameters["duration_s"])) as samples:
            try:
                self._run_until_the_end(samples, started)
            finally:
                loaded_s = time.monotonic() - started
                self._report(samples, loaded_s)
        if self._collectives:
            self._collectives.count_errors()
        self._copies.finish()
        if not self._overheated:
            self._memory.run(everything=True)
        self._report(samples, loaded_s)


def load_alone(channel: Channel[MixedMeasurements], arguments: Json) -> None:
    request: LoadRequest[MixedParameters] = LoadRequest(**arguments)
    with claimed(channel, request) as claim:
        _MixedLoad(channel, request, claim, rank=None).run()


def load_as_a_rank(channel: Channel[MixedMeasurements], arguments: Json) -> None:
    rank: RankArguments = RankArguments(**arguments)  # type: ignore[typeddict-item]
    request: LoadRequest[MixedParameters] = LoadRequest(**rank["request"])
    allow_locked_memory()
    with claimed(channel, request) as claim, nccl_errors_explained():
        _MixedLoad(channel, request, claim, rank).run()
