"""Runs each training step twice on one GPU, and notes where the two passes differ."""

from __future__ import annotations

import statistics
from random import Random

from .._core.problem import INVALID, Problem
from .._hardware.compute import Compute
from .graph import Launch, Product
from .launcher import PlantedBit, StepLauncher, StepResult, first_difference
from .model import SHAPES, model_digest, precisions_of, training_step
from .record import Difference, Place, ReplayResult
from .summary import Summary

_FREE_OVER_USED = 2.5  # The full shape is used if it leaves most of the free memory to cuBLAS and to other tests.


class Replay:
    def __init__(
        self, compute: Compute, seed: int, steps: int, drill: Place | None = None, *, may_be_full: bool = True
    ) -> None:
        self._seed, self._planned_steps = seed, steps
        precisions, shape = precisions_of(compute.compile_target.architecture), "full"
        needed_bytes = _FREE_OVER_USED * training_step(SHAPES[shape], precisions).size_bytes
        if not may_be_full or needed_bytes > compute.free_bytes():
            shape = "small"
        graph = training_step(SHAPES[shape], precisions)
        self._operations, self._launcher = graph.operations, StepLauncher(compute, graph)
        self._conditions: ReplayResult = {
            "seed": seed,
            "shape": shape,
            "precisions": list(precisions),
            "sm_count": compute.sm_count,
            "cublas_version": self._launcher.library_version,
            "nvrtc_version": compute.compiler_version,
            "model_digest": model_digest(graph),
        }
        self._rng = Random(f"{seed}/planted")
        self._drills = {drill["step"]: self._launcher.random_bit(self._index_of(drill), self._rng)} if drill else {}
        self._summary = Summary(steps, len(self._operations))
        self.steps = self._wrong_steps = 0
        self._first_difference: Difference | None = None
        self._self_check: bool | None = None
        self._step_seconds: list[float] = []
        self._gpu_time_s = 0.0

    @property
    def is_finished(self) -> bool:
        return self.steps == self._planned_steps

    def _index_of(self, place: Place) -> int:
        for index, operation in enumerate(self._operations):
            if (operation.layer, operation.name) == (place["layer"], place["operation"]):
                return index
        raise Problem(INVALID, f"inject names {place['operation']}, which needs FP8. This GPU has none.")

    def _run_pass(self, planted: PlantedBit | None = None) -> StepResult:
        result = self._launcher.run(Random(f"{self._seed}/{self.steps}").getrandbits(62), planted)
        self._gpu_time_s += result.seconds
        return result

    def _run_self_check(self, sound: StepResult) -> int | None:
        """Flip a bit after one of our kernels and after one of cuBLAS's, to prove that a fault is found and placed.

        A difference before the planted bit is a real fault. Return its operation, if there is one.
        """
        noticed = []
        for kind in (Launch, Product):
            of_kind = [index for index, operation in enumerate(self._operations) if isinstance(operation.work, kind)]
            planted = self._launcher.random_bit(self._rng.choice(of_kind), self._rng)
            differs_at = first_difference(sound, self._run_pass(planted))
            if differs_at is not None and differs_at < planted.operation:
                return differs_at
            noticed.append(differs_at == planted.operation)
        self._self_check = all(noticed)
        return None

    def run_step(self) -> bool:
        """Run the next step twice. Return False if the two passes differ."""
        self.steps += 1
        first, second = self._run_pass(), self._run_pass(self._drills.get(self.steps))
        self._step_seconds.append(second.seconds)  # In the very first pass, cuBLAS also loads its kernels.
        self._summary.add(self.steps, first.hashes)
        differs_at = first_difference(first, second)
        if differs_at is None and self._self_check is None:
            differs_at = self._run_self_check(first)
        if differs_at is None:
            return True
        self._wrong_steps += 1
        operation = self._operations[differs_at]
        self._first_difference = self._first_difference or Difference(
            step=self.steps, layer=operation.layer, operation=operation.name, precision=operation.precision
        )
        return False

    def result(self) -> ReplayResult:
        is_comparable = self.is_finished and not self._wrong_steps
        return {
            **self._conditions,
            "steps": self.steps,
            "step_ms": round(1000 * statistics.median(self._step_seconds), 3) if self.steps else None,
            "gpu_time_s": round(self._gpu_time_s, 3),
            "self_check": self._self_check,
            "wrong_steps": self._wrong_steps,
            "first_difference": self._first_difference,
            "step_digests": self._summary.step_digests if is_comparable else None,
            "operation_digests": self._summary.operation_digests if is_comparable else None,
        }
