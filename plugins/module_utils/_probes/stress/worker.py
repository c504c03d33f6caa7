"""The stress test's worker.

What is read from the card during the stress test, and its summary.

Patterns in the memory that the products leave free, checked a little at a time while the card is hot.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from random import Random
from typing import cast

from ..._core.problem import INVALID, Problem
from ..._core.task import LoadRequest
from ..._core.units import GIB
from ..._core.untyped import Json
from ..._hardware.compute import Compute
from ..._hardware.device import CLOCK_EVENTS, Device
from ..._hardware.drivers import open_compute
from ..._patterns.cuda_backend import CudaBackend
from ..._patterns.region import Pass, Region, noise, room_bytes
from ..._vote.comparison import SmComparison
from ..._vote.launcher import VoteLauncher
from ..._vote.record import LABELS
from ..._worker import sampler
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .products import MatrixBuffers, Products
from .record import HotMemoryResult, HotWordError, StressMeasurements, StressParameters
from .schedule import PRECISIONS, phases

_FEWEST_FOR_A_CLOCK = 5


def sample(device: Device) -> Json:
    now = device.power_and_temperature()
    return {
        **now,
        **device.clocks(),
        "memory_temperature_c": device.memory_temperature_c(),
        "margin_c": device.slowdown_margin_c(now["temperature_c"]),
        "events": device.clock_events(),
    }


def throttled_percent(events: list[list[str] | None]) -> dict[str, float] | None:
    """Each reason's share of the samples. A hardware slowdown in one sample alone is only a clock change."""
    known = [names for names in events if names is not None]
    if not known:
        return None
    lasting = [
        {name for name in now if name != "hardware_slowdown" or name in before or name in after}
        for before, now, after in zip([[], *known], known, [*known[1:], []])
    ]
    shares = {name: sum(name in names for names in lasting) / len(lasting) for name in CLOCK_EVENTS}
    return {name: round(100 * share, 2) for name, share in shares.items()}


def too_hot(samples: list[Json]) -> bool:
    return any(margin <= 0 for margin in sampler.known_values(samples[-3:], "margin_c"))


def clock_during(samples: list[Json], precision: str) -> float | None:
    own = [each for each in samples if each["precision"] == precision]
    return sampler.mean(own, "sm_mhz") if len(own) >= _FEWEST_FOR_A_CLOCK else None


def summary(idle: Json, samples: list[Json]) -> StressMeasurements:
    """Only the series shows the rests."""
    loaded = [each for each in samples if each["precision"]]
    return {
        "power_w": sampler.summarise_reading(idle, loaded, "power_w"),
        "temperature_c": sampler.summarise_reading(idle, loaded, "temperature_c"),
        "memory_temperature_c": sampler.summarise_reading(idle, loaded, "memory_temperature_c"),
        "sm_mhz": sampler.summarise_reading(idle, loaded, "sm_mhz"),
        "least_margin_c": min(sampler.known_values(samples, "margin_c"), default=None),
        "throttled_percent": throttled_percent([each["events"] for each in loaded]),
        "series": sampler.series(samples, "power_w", "temperature_c", "sm_mhz", "memory_mhz", "memory_temperature_c"),
    }


_CHUNKS_AT_A_TIME = 2  # about a twentieth of the time, so that the products keep the card at its power limit


class HotMemory:
    def __init__(self, region: Region, seed: int) -> None:
        self._region, self._rng = region, Random(f"{seed}/memory")
        self._holds = [noise(self._rng)] * len(region.chunks)
        self._turns = itertools.count()
        self._checked_bytes = self._bit_errors = 0
        self._first_error: HotWordError | None = None
        region.sweep(Pass("fill", new=self._holds[0]))
        self._self_check = self._sees_a_planted_flip()

    def _sees_a_planted_flip(self) -> bool:
        region, counts = self._region, []
        for _ in range(2):  # The second flip mends the first.
            region.flip(region.size_bytes - 1, 0)
            region.sweep(Pass("check", self._holds[-1]), region.chunks[-1:])
            counts.append(region.collect().bits)
        return counts[0] > counts[1]

    def run(self, everything: bool = False) -> bool:
        """Checks the next chunks, and gives them the complement or new data, in turn. False if a bit was wrong."""
        chunks = self._region.chunks
        for turn in itertools.islice(self._turns, len(chunks) if everything else _CHUNKS_AT_A_TIME):
            lap, place = divmod(turn, len(chunks))
            old = self._holds[place]
            self._holds[place] = noise(self._rng) if lap % 2 else ~old
            self._region.sweep(Pass("rewrite", old, self._holds[place]), [chunks[place]])
            self._checked_bytes += chunks[place].size_bytes
        tally = self._region.collect()
        self._bit_errors += tally.bits
        if tally.samples and not self._first_error:
            offset, expected, actual = tally.samples[0]
            self._first_error = {"offset": offset, "expected": expected, "actual": actual}
        return not tally.bits

    def result(self) -> HotMemoryResult:
        return {
            "tested_bytes": self._region.size_bytes,
            "passes": round(self._checked_bytes / self._region.size_bytes, 1),
            "bit_errors": self._bit_errors,
            "first_error": self._first_error,
            "self_check": self._self_check,
        }


_MOST_SAMPLES, _SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 2000, 0.1, 2.0
_PROGRESS_EVERY_S = 10.0
_VOTE_EVERY_S, _ROUNDS_AT_A_TIME = 1.0, 4
_LEFT_FOR_CUBLAS = GIB  # It loads each kernel when it first needs it.
_HOT_MEMORY_WHEN_SHARED = GIB
# With these, cuBLAS would work a product out in another precision than the one that was asked for.
_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION", "CUBLAS_EMULATE_DOUBLE_PRECISION")


class _Load:
    """The products, and between their batches the tests that need the heat."""

    def __init__(self, compute: Compute, request: LoadRequest[StressParameters], shared: bool) -> None:
        asked, seed = request.parameters["precisions"], request.parameters["seed"]
        assert seed is not None, "parse always picks one"
        self.names = [name for name in asked if compute.architecture >= PRECISIONS[name].since]
        if not self.names:
            raise Problem(INVALID, f"This GPU has none of the precisions {', '.join(asked)}.")
        shop = MatrixBuffers(compute, self.names)
        self._products = {name: Products(shop, name, seed) for name in self.names}
        self._election, self._vote_at = SmComparison(VoteLauncher(compute, LABELS, seed)), 0.0
        backend = CudaBackend(compute)
        room = room_bytes(backend, _LEFT_FOR_CUBLAS, request.host_root, request.worker_count)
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
        results = {name: each.result(clock_during(samples, name)) for name, each in self._products.items()}
        return {
            **cast(StressMeasurements, {f"{name}_tflops": result["tflops"] for name, result in results.items()}),
            "precisions": results,
            "hot_memory": self.memory.result(),
            # Its rounds go by the clock, so no other GPU has the same digests.
            "hot_vote": {**self._election.result(), "digests": None, "slow_sms": None},
        }


def stress(channel: Channel[StressMeasurements], arguments: Json) -> None:
    request: LoadRequest[StressParameters] = LoadRequest(**arguments)
    for name in _OVERRIDES:
        os.environ.pop(name, None)
    with claimed(channel, request) as claim, contextlib.ExitStack() as memory:
        device = claim.device
        idle = sample(device)
        compute = memory.enter_context(open_compute(request.target, "nvrtc", "cublas"))
        load, rests = _Load(compute, request, claim.shared), 0
        memory.callback(load.region.release)

        def report(samples: list[Json]) -> None:
            taken = list(samples)
            channel.report({**load.results(taken), **summary(idle, taken), "rests": rests})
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
        interval_s = min(
            max(request.parameters["duration_s"] / _MOST_SAMPLES, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S
        )
        overheated, planned = too_hot([idle]), phases(request.parameters, load.names)
        precision = planned[0].precision
        with sampler.sampling(lambda: {"precision": precision, **sample(device)}, interval_s) as samples:
            deadline = reported_at = time.monotonic()
            for precision, seconds in planned:
                deadline += seconds
                if not (precision or overheated):
                    report(samples)
                    time.sleep(max(deadline - time.monotonic(), 0))
                    rests += 1
                while precision and not overheated:
                    all_right = load.run_batch(precision)
                    overheated = too_hot(samples)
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
