"""The loads that run beside the matrix products. Each has a CUDA stream of its own, so none waits for another.

Reading an error count does wait for the products, so these loads do that only now and then.
"""

from __future__ import annotations

import time

from ..._collectives.checked_collectives import CheckedCollectives
from ..._collectives.definitions import COLLECTIVES, collective_label
from ..._core.problem import NO_MEMORY, Problem
from ..._core.task import LoadRequest
from ..._core.units import MIB, format_bytes
from ..._hardware import host
from ..._hardware.compute import Compute
from ..._loads.copier import CopyBatch, VerifiedCopier
from ..._worker.child import Channel
from .record import CollectivesResult, CopiesResult, MixedMeasurements, MixedParameters

_COUNT_EVERY_S = 2.0
_COPY_BYTES = 256 * MIB


class HostCopies:
    """Copies to the host and back, in both directions at once."""

    def __init__(self, compute: Compute, request: LoadRequest[MixedParameters]) -> None:
        spare_bytes = host.spare_bytes(request.host_root) // request.worker_count
        self._batch = CopyBatch(min(_COPY_BYTES, spare_bytes // 2 // MIB * MIB))
        if not self._batch.size_bytes:
            raise Problem(NO_MEMORY, f"The {format_bytes(spare_bytes)} of spare RAM are too little for host copies.")
        self._copier = VerifiedCopier(compute, self._batch.size_bytes, pinned=True, kernel_stream=compute.new_stream())
        self.result: CopiesResult = {
            "bytes_each_way": 0,
            "corrupt_bytes": 0,
            "self_check": self._copier.passes_self_check(),
        }
        self._copier.to_host(self._batch)
        self._counted_at = time.monotonic()

    def run(self) -> None:
        self._copier.both_ways(self._batch)
        self.result["bytes_each_way"] += self._batch.size_bytes
        if time.monotonic() - self._counted_at > _COUNT_EVERY_S:
            self.result["corrupt_bytes"], self._counted_at = self._copier.corrupt_bytes(), time.monotonic()

    def finish(self) -> None:
        self._copier.to_gpu(self._batch)  # This checks the last copy to the host.
        self.result["corrupt_bytes"] = self._copier.corrupt_bytes()


class Collectives:
    """The four collectives in turn. They wait for the other ranks, so each turn is a step with a deadline."""

    def __init__(
        self, channel: Channel[MixedMeasurements], checked: CheckedCollectives, ranks: int, parameters: MixedParameters
    ) -> None:
        self._channel, self._checked, self._parameters = channel, checked, parameters
        self._shapes = [checked.full_shape(collective) for collective in COLLECTIVES]
        # NCCL allocates memory in a collective's first call, so this must come before the free memory is taken.
        with channel.step("the first collectives", parameters["step_timeout_s"]):
            noticed = [checked.passes_self_check(shape) for shape in self._shapes]
        self.result: CollectivesResult = {
            "ranks": ranks,
            "sent_bytes": 0,
            "wrong_elements": 0,
            "self_check": all(noticed),
        }
        self._counted_at = time.monotonic()

    def run(self) -> None:
        for shape in self._shapes:
            with self._channel.step(f"the {collective_label(shape.collective)}", self._parameters["step_timeout_s"]):
                self._checked.repeat(shape, self._parameters["repeats"])
        if time.monotonic() - self._counted_at > _COUNT_EVERY_S:
            self.count_errors()

    def count_errors(self) -> None:
        with self._channel.step("the check of the collectives", self._parameters["step_timeout_s"]):
            self.result["wrong_elements"], all_inspected = self._checked.read_tally()
        self.result["self_check"] &= all_inspected
        self.result["sent_bytes"], self._counted_at = self._checked.sent_bytes, time.monotonic()
