"""The stress test's worker."""

from __future__ import annotations

import contextlib
import os
import time
from typing import cast

from ..._core.problem import INVALID, Problem
from ..._core.task import LoadRequest
from ..._core.units import GIB
from ..._core.untyped import Json
from ..._hardware.cuda.device import Cuda
from ..._patterns.cuda_backend import CudaBackend
from ..._patterns.region import Region, room_bytes
from ..._vote.election import Election
from ..._vote.names import LABELS
from ..._vote.polls import Polls
from ..._worker import sampler
from ..._worker.child import Channel
from ..._worker.claim import claimed
from . import telemetry
from .hot_memory import HotMemory
from .precisions import PRECISIONS
from .products import Products, Workshop
from .record import StressMeasurements, StressParameters
from .schedule import phases

_MOST_SAMPLES, _SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 2000, 0.1, 2.0
_PROGRESS_EVERY_S = 10.0
_VOTE_EVERY_S, _ROUNDS_AT_A_TIME = 1.0, 4
_LEFT_FOR_CUBLAS = GIB  # It loads each kernel when it first needs it.
_HOT_MEMORY_WHEN_SHARED = GIB
_SM_CLOCK = 1
# With these, cuBLAS would work a product out in another precision than the one that was asked for.
_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION", "CUBLAS_EMULATE_DOUBLE_PRECISION")


class _Load:
    """The products, and between their batches the tests that need the heat."""

    def __init__(self, cuda: Cuda, order: LoadRequest[StressParameters], shared: bool) -> None:
        asked, seed = order.parameters["precisions"], order.parameters["seed"]
        assert seed is not None, "parse always picks one"
        self.names = [name for name in asked if cuda.architecture >= PRECISIONS[name].since]
        if not self.names:
            raise Problem(INVALID, f"This GPU has none of the precisions {', '.join(asked)}.")
        shop = Workshop(cuda, self.names)
        self._products = {name: Products(shop, name, seed) for name in self.names}
        self._election, self._vote_at = Election(Polls(cuda, LABELS, seed)), 0.0
        backend = CudaBackend(cuda)
        room = room_bytes(backend, _LEFT_FOR_CUBLAS, order.host_root, order.sharers)
        self.region = Region(backend, min(room, _HOT_MEMORY_WHEN_SHARED) if shared else room)
        self.memory = HotMemory(self.region, seed)

    def run_batch(self, precision: str) -> bool:
        """False if anything was wrong."""
        right = [self._products[precision].run_batch(), self.memory.run()]
        if time.monotonic() >= self._vote_at:
            right.append(self._election.run(_ROUNDS_AT_A_TIME))
            self._vote_at = time.monotonic() + _VOTE_EVERY_S
        return all(right)

    def results(self, samples: list[Json]) -> StressMeasurements:
        results = {name: each.result(telemetry.clock_during(samples, name)) for name, each in self._products.items()}
        return {
            **cast(StressMeasurements, {f"{name}_tflops": result["tflops"] for name, result in results.items()}),
            "precisions": results,
            "hot_memory": self.memory.result(),
            # Its rounds go by the clock, so no other GPU has the same digests.
            "hot_vote": {**self._election.result(), "digests": None, "slow_sms": None},
        }


def stress(channel: Channel[StressMeasurements], arguments: Json) -> None:
    order: LoadRequest[StressParameters] = LoadRequest(**arguments)
    for name in _OVERRIDES:
        os.environ.pop(name, None)
    with claimed(channel, order) as claim, contextlib.ExitStack() as memory:
        device = claim.device
        idle = telemetry.sample(device)
        cuda = memory.enter_context(Cuda(order.address, "nvrtc", "cublas"))
        load, rests = _Load(cuda, order, claim.shared), 0
        memory.callback(load.region.release)

        def report(samples: list[Json]) -> None:
            taken = list(samples)
            channel.report({**load.results(taken), **telemetry.summary(idle, taken), "rests": rests})
            claim.report_memory_errors()

        channel.report(
            {
                "power_limit_w": device.watts("GetEnforcedPowerLimit"),
                "max_sm_mhz": device.ask("GetMaxClockInfo", _SM_CLOCK),
                "compute_capability": order.gpu["compute_capability"],
                "sm_count": cuda.attribute("MultiProcessorCount"),
            }
        )
        report([])
        channel.together()
        interval_s = min(max(order.parameters["duration_s"] / _MOST_SAMPLES, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
        overheated, planned = telemetry.too_hot([idle]), phases(order.parameters, load.names)
        precision = planned[0].precision
        with sampler.sampling(lambda: {"precision": precision, **telemetry.sample(device)}, interval_s) as samples:
            deadline = reported_at = time.monotonic()
            for precision, seconds in planned:
                deadline += seconds
                if not (precision or overheated):
                    report(samples)
                    time.sleep(max(deadline - time.monotonic(), 0))
                    rests += 1
                while precision and not overheated:
                    all_right = load.run_batch(precision)
                    overheated = telemetry.too_hot(samples)
                    if not all_right or time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                        report(samples)
                        reported_at = time.monotonic()
                    if time.monotonic() >= deadline:
                        break
                if overheated:
                    break
        if not overheated:
            load.memory.run(everything=True)
        channel.report({"overheated": overheated})
        report(samples)
