"""The UVM probe's worker: send managed memory from the CPU to the GPU and back, while CUPTI traces it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from collections.abc import Iterator
from typing import cast

from ..._core.problem import NO_MEMORY, Problem
from ..._core.task import LoadRequest
from ..._core.units import MIB, format_bytes
from ..._core.untyped import Json
from ..._hardware import host
from ..._hardware.compute import ApiCall, Compute, Kernel
from ..._hardware.drivers import open_compute
from ..._runtime import packages
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .kernels import GROUP_SIZE, SOURCE
from .record import UvmMeasurements, UvmParameters

_FREE_MEMORY_DIVISOR = 16  # Use only a small part of the free memory: too much managed memory can hang a GPU.
# The driver keeps up to this much freed managed memory in a pool. Any further loss is due to another process.
_MAX_RECLAIMABLE = 128 * MIB
_INVERTED = bytes(255 - value for value in range(256))


class _StepFailed(Exception):
    """A managed-memory call failed. Its error is already in the list of steps."""


class _RoundTrip:
    """The CPU writes random data to managed memory, the GPU inverts every bit, and the CPU checks the result."""

    def __init__(self, compute: Compute, kernel: Kernel, size_bytes: int, steps: list[ApiCall]) -> None:
        self._compute, self._kernel, self._size, self._steps = compute, kernel, size_bytes, steps
        # This tile is repeated over the memory. Its size is odd, so a page at a wrong address does not match.
        self._tile = os.urandom(MIB - 3)
        self._memory, self._free_before = 0, compute.free_bytes()
        self.intact: bool | None = None

    @contextlib.contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """Add the block's outcome to the steps. An error that is unrelated to managed memory is passed on."""
        try:
            yield
        except Exception as error:
            code = self._compute.managed_memory_error_code(error)
            if code is None:
                raise
            self._steps.append({"name": name, "api": "cuda", "code": code, "error": str(error)})
            raise _StepFailed from None
        self._steps.append({"name": name, "api": "cuda", "code": 0, "error": None})

    def _tiles(self) -> Iterator[tuple[int, int]]:
        for offset in range(0, self._size, len(self._tile)):
            yield self._memory + offset, min(len(self._tile), self._size - offset)

    def _invert_on_gpu(self, words: int) -> float:
        groups = max(words // GROUP_SIZE, 1)
        return self._compute.timed(lambda: self._kernel.launch(groups, GROUP_SIZE, (self._memory, words)))

    def _verify_on_cpu(self) -> None:
        self._tile = self._tile.translate(_INVERTED)
        matches = [ctypes.string_at(address, size) == self._tile[:size] for address, size in self._tiles()]
        self.intact = all(matches) and self.intact is not False

    def _gbs(self, seconds: float) -> float:
        return round(self._size / seconds / 1e9, 2)

    def on_demand(self) -> UvmMeasurements:
        """Allocate the memory, and time a round trip in which page faults move the pages."""
        with self._step("allocate"):
            self._memory = self._compute.allocate_managed(self._size)
            self._invert_on_gpu(0)  # The first launch loads the kernel, which must not count as migration time.
            self._compute.synchronize()
        with self._step("cpu_write"):
            for address, size in self._tiles():
                ctypes.memmove(address, self._tile, size)
        with self._step("gpu_touch"):
            to_device_s = self._invert_on_gpu(self._size // 4)
            self._compute.synchronize()
        with self._step("cpu_read"):
            started = time.perf_counter()
            self._verify_on_cpu()
            to_host_s = time.perf_counter() - started
        return {"demand_h2d_gbs": self._gbs(to_device_s), "demand_d2h_gbs": self._gbs(to_host_s)}

    def prefetched(self) -> UvmMeasurements:
        """Time a prefetch of the memory to the GPU, and check the data after another round trip."""
        with self._step("prefetch"):
            started = time.perf_counter()
            self._compute.queue_prefetch(self._memory, self._size)
            self._compute.synchronize()
            to_device_s = time.perf_counter() - started
        with self._step("prefetched_round_trip"):
            self._invert_on_gpu(self._size // 4)
            self._compute.synchronize()
            self._verify_on_cpu()
        return {"prefetch_h2d_gbs": self._gbs(to_device_s)}

    def release(self) -> None:
        self._compute.free(self._memory)
        still_counted = self._free_before - self._compute.free_bytes()
        self._compute.note_reclaimable(min(max(still_counted, 0), _MAX_RECLAIMABLE))


def _safe_size(compute: Compute, request: LoadRequest[UvmParameters]) -> int:
    free = host.spare_bytes(request.host_root)
    if not compute.shares_host_memory:
        free = min(free, compute.free_bytes())
    size = min(request.parameters["size_bytes"], free // _FREE_MEMORY_DIVISOR) // MIB * MIB
    if not size:
        raise Problem(NO_MEMORY, f"Only {format_bytes(free)} is free: too little to use managed memory safely.")
    return int(size)


def _cupti_expected(compute: Compute) -> bool:
    return packages.has_cupti_wheel(packages.this_node(compute.runtime_major_version))


def _trace(channel: Channel[UvmMeasurements], request: LoadRequest[UvmParameters], steps: list[ApiCall]) -> None:
    with claimed(channel, request):
        compute = open_compute(request.target, "nvrtc", "cupti")
        steps.append({"name": "init", "api": "cuda", "code": 0, "error": None})
        tracer = compute.migration_tracer(steps)
        traced = not request.confidential_computing and tracer.start()
        attributes = compute.managed_memory_support()
        coherent = attributes["uses_host_page_tables"] or attributes["integrated"]
        channel.report(
            {
                "platform": "coherent" if coherent else "discrete",
                "attributes": attributes,
                "compute_capability": request.gpu["compute_capability"],
                "traced": traced,
                "cupti_absent_because": tracer.absent_because,
                "cupti_expected": _cupti_expected(compute) if tracer.absent_because else None,
                "steps": steps,
            }
        )
        if not attributes["managed_memory"]:
            return
        compute.start()
        size = _safe_size(compute, request)
        trip = _RoundTrip(compute, compute.kernels(SOURCE, ("invert",))["invert"], size, steps)
        with contextlib.suppress(_StepFailed):
            channel.report({**trip.on_demand(), "touched_bytes": size, "data_intact": trip.intact})
            if traced:
                channel.report(cast(UvmMeasurements, tracer.stop()))
            if attributes["concurrent_managed_access"]:
                channel.report(trip.prefetched())
            trip.release()
        channel.report({"steps": steps, "data_intact": trip.intact})


def trace_round_trip(channel: Channel[UvmMeasurements], arguments: Json) -> None:
    steps: list[ApiCall] = []
    _trace(channel, LoadRequest(**arguments), steps)
    if any(step["code"] for step in steps):  # CUDA or CUPTI may be left in a state that would fail the next probe.
        channel.do_not_keep()
