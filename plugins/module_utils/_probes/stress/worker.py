"""The stress test's worker: loads one GPU with matrix products, and tests its memory and SMs while it is hot."""

from __future__ import annotations

import contextlib
import os
import time
from typing import cast

from ..._core.problem import INVALID, Problem
from ..._core.task import LoadRequest
from ..._core.untyped import Json
from ..._hardware.compute import Compute
from ..._hardware.drivers import open_compute
from ..._loads import sensors
from ..._loads.hot_memory import HotMemory, free_memory
from ..._loads.precisions import PRECISIONS
from ..._loads.products import MatrixBuffers, Products
from ..._vote.comparison import SmComparison
from ..._vote.launcher import VoteLauncher
from ..._vote.record import LABELS
from ..._worker import sampler
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .hot_replay import HotReplay
from .record import StressMeasurements, StressParameters
from .schedule import phases

_PROGRESS_EVERY_S = 10.0
_VOTE_EVERY_S, _ROUNDS_AT_A_TIME = 1.0, 4
# These environment variables would make cuBLAS multiply in a different precision than was asked for.
_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION", "CUBLAS_EMULATE_DOUBLE_PRECISION")


class _Load:
    """Runs batches of matrix products. Between batches it checks memory and compares the SMs' results ("the vote")."""

    def __init__(self, compute: Compute, request: LoadRequest[StressParameters], shared: bool) -> None:
        asked, seed = request.parameters["precisions"], request.parameters["seed"]
        assert seed is not None, "parse always picks a seed"
        self.precisions = [name for name in asked if compute.architecture >= PRECISIONS[name].since]
        if not self.precisions:
            raise Problem(INVALID, f"This GPU has none of the precisions {', '.join(asked)}.")
        buffers = MatrixBuffers(compute, self.precisions)
        self._products = {name: Products(buffers, name, seed) for name in self.precisions}
        self._vote = SmComparison(VoteLauncher(compute, LABELS, seed))
        self._next_vote_at = 0.0
        self.replay = HotReplay(compute, request.parameters, shared or request.shares_its_memory)
        self.region = free_memory(compute, request, shared)
        self.memory = HotMemory(self.region, seed)

    def run_batch(self, precision: str) -> bool:
        """Run a batch of products, a memory check and, when due, the replay and the vote. Return False on error."""
        passed = [self._products[precision].run_batch(), self.memory.run(), self.replay.run_if_due()]
        if time.monotonic() >= self._next_vote_at:
            passed.append(self._vote.run(_ROUNDS_AT_A_TIME))
            self._next_vote_at = time.monotonic() + _VOTE_EVERY_S
        return all(passed)

    def results(self, samples: list[Json]) -> StressMeasurements:
        results = {
            name: products.result(sensors.mean_clock_mhz(samples, name)) for name, products in self._products.items()
        }
        return {
            **cast(StressMeasurements, {f"{name}_tflops": result["tflops"] for name, result in results.items()}),
            "precisions": results,
            "hot_replay": self.replay.result(),
            "hot_memory": self.memory.result(),
            # Leave out the hashes of the SMs' results (`digests`). They depend on how many rounds ran, which differs
            # between GPUs, so they cannot be compared.
            "hot_vote": {**self._vote.result(), "digests": None, "slow_sms": None},
        }


def stress(channel: Channel[StressMeasurements], arguments: Json) -> None:
    request: LoadRequest[StressParameters] = LoadRequest(**arguments)
    for name in _OVERRIDES:
        os.environ.pop(name, None)
    with claimed(channel, request) as claim, contextlib.ExitStack() as cleanup:
        device = claim.device
        idle = sensors.sample(device)
        compute = cleanup.enter_context(open_compute(request.target, "nvrtc", "cublas"))
        load, rests = _Load(compute, request, claim.shared), 0
        cleanup.callback(load.region.release)

        def report(samples: list[Json]) -> None:
            taken = list(samples)  # Copy the list, because the sampling thread keeps adding to it.
            channel.report({**load.results(taken), **sensors.summary(idle, taken), "rests": rests})
            claim.report_memory_errors()

        channel.report(
            {
                "power_limit_w": device.enforced_power_limit_w(),
                "max_sm_mhz": device.max_sm_mhz(),
                "compute_capability": request.gpu["compute_capability"],
                "sm_count": compute.sm_count,
            }
        )
        report([])
        channel.together()
        interval_s = sensors.interval_s(request.parameters["duration_s"])
        overheated = sensors.too_hot([idle])
        planned = phases(request.parameters, load.precisions)
        # The sampling thread labels each sample with this variable, which the loop below keeps up to date.
        precision = planned[0].precision
        with sampler.sampling(lambda: {"precision": precision, **sensors.sample(device)}, interval_s) as samples:
            deadline = reported_at = time.monotonic()
            for precision, seconds in planned:
                deadline += seconds
                is_rest = precision is None
                if is_rest and not overheated:
                    report(samples)
                    time.sleep(max(deadline - time.monotonic(), 0))
                    rests += 1
                while precision and not overheated:
                    passed = load.run_batch(precision)
                    overheated = sensors.too_hot(samples)
                    if not passed or time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                        report(samples)
                        reported_at = time.monotonic()
                    if time.monotonic() >= deadline:
                        break
                if overheated:
                    break
        if not overheated:
            load.replay.catch_up()
            load.memory.run(everything=True)
        channel.report({"overheated": overheated})
        report(samples)
