"""The UVM probe's worker: send managed memory from the CPU to the GPU and back, while CUPTI traces it.

Counts CUPTI's unified-memory events.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..._core.problem import NO_MEMORY, Problem
from ..._core.task import LoadRequest
from ..._core.units import MIB, format_bytes
from ..._core.untyped import Json
from ..._hardware import host
from ..._hardware.cuda.device import Cuda
from ..._hardware.cuda.errors import error_code
from ..._runtime import packages
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .kernels import GROUP_SIZE, SOURCE
from .record import UvmMeasurements, UvmParameters, UvmStep

_BUFFER_BYTES = 1 << 20
_FORCED = 1
_TRANSFERS = {"BYTES_TRANSFER_HTOD": "h2d_bytes", "BYTES_TRANSFER_DTOH": "d2h_bytes"}
# A fault record's value is a program counter or a number of groups, so these are counted, never added up.
_FAULTS = {"CPU_PAGE_FAULT_COUNT": "cpu_faults", "GPU_PAGE_FAULT": "gpu_faults"}


class Tracer:
    """Start it after the driver but before the first context: in any other order CUPTI refuses or stays silent."""

    def __init__(self, steps: list[UvmStep]) -> None:
        self._steps = steps
        self._counts = dict.fromkeys((*_TRANSFERS.values(), *_FAULTS.values(), "records"), 0)
        self._cupti: Any = None
        self.absent_because: str | None = None

    def _step(self, name: str, call: Callable[[], object]) -> bool:
        code, error_text = 0, None
        try:
            call()
        except self._cupti.cuptiError as error:
            code, error_text = int(error.status), str(error)
        self._steps.append({"name": name, "api": "cupti", "code": code, "error": error_text})
        return code == 0

    def start(self, ordinal: int) -> bool:
        try:
            from cupti import cupti

            self._cupti = cupti
            register = cupti.activity_register_callbacks
            return (
                self._step("register_callbacks", lambda: register(lambda: (_BUFFER_BYTES, 0), self._take))
                and self._step("configure_counters", lambda: self._configure(ordinal))
                and self._step("enable", lambda: cupti.activity_enable(cupti.ActivityKind.UNIFIED_MEMORY_COUNTER))
            )
        except Exception as error:  # No binding, or no library under it. Managed memory can be tested all the same.
            self.absent_because = " ".join(str(error).split())[:200] or type(error).__name__
            return False

    def _configure(self, ordinal: int) -> None:
        cupti, names = self._cupti, [*_TRANSFERS, *_FAULTS]
        config = cupti.ActivityUnifiedMemoryCounterConfig(len(names))
        config.scope = [int(cupti.ActivityUnifiedMemoryCounterScope.PROCESS_SINGLE_DEVICE)] * len(names)
        config.kind = [int(cupti.ActivityUnifiedMemoryCounterKind[name]) for name in names]
        config.device_id = [ordinal] * len(names)
        config.enable = [1] * len(names)
        cupti.activity_configure_unified_memory_counter(config.ptr, len(names))

    def _take(self, activities: list[Any]) -> None:
        for activity in activities:
            if activity.kind == self._cupti.ActivityKind.UNIFIED_MEMORY_COUNTER:
                name = self._cupti.ActivityUnifiedMemoryCounterKind(activity.counter_kind).name
                self._counts["records"] += 1
                if name in _TRANSFERS:
                    self._counts[_TRANSFERS[name]] += int(activity.value)
                elif name in _FAULTS:
                    self._counts[_FAULTS[name]] += 1

    def stop(self) -> UvmMeasurements:
        cupti, dropped = self._cupti, ctypes.c_size_t()
        self._step("disable", lambda: cupti.activity_disable(cupti.ActivityKind.UNIFIED_MEMORY_COUNTER))
        self._step("flush", lambda: cupti.activity_flush_all(_FORCED))
        known = self._step("dropped", lambda: cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped)))
        return {
            "h2d_bytes": self._counts["h2d_bytes"],
            "d2h_bytes": self._counts["d2h_bytes"],
            "cpu_faults": self._counts["cpu_faults"],
            "gpu_faults": self._counts["gpu_faults"],
            "records": self._counts["records"],
            "dropped_records": dropped.value if known else None,
        }


_SHARE_OF_FREE = 16  # Asking for more managed memory than is free can hang a GPU, so stay far away from that.
_MOST_RECLAIMABLE = 128 * MIB  # The driver's pool. If more has gone, another process took it.
_INVERTED = bytes(255 - value for value in range(256))
_NOT_ABOUT_MANAGED_MEMORY = (2, 46, 214, 802)
_ATTRIBUTES = {
    "managed_memory": "ManagedMemory",
    "concurrent_managed_access": "ConcurrentManagedAccess",
    "pageable_memory_access": "PageableMemoryAccess",
    "uses_host_page_tables": "PageableMemoryAccessUsesHostPageTables",
    "direct_access_from_host": "DirectManagedMemAccessFromHost",
    "integrated": "Integrated",
}


class _StepFailed(Exception):
    pass


class _RoundTrip:
    def __init__(self, cuda: Cuda, kernel: Any, size_bytes: int, steps: list[UvmStep]) -> None:
        self._cuda, self._kernel, self._size, self._steps = cuda, kernel, size_bytes, steps
        self._tile = os.urandom(MIB - 3)
        self._memory, self._free_before = 0, cuda.runtime.memGetInfo()[0]
        self.intact: bool | None = None

    @contextlib.contextmanager
    def _step(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            code = error_code(error)
            if code is None or code in _NOT_ABOUT_MANAGED_MEMORY:
                raise
            self._steps.append({"name": name, "api": "cuda", "code": code, "error": str(error)})
            raise _StepFailed from None
        self._steps.append({"name": name, "api": "cuda", "code": 0, "error": None})

    def _tiles(self) -> Iterator[tuple[int, int]]:
        for offset in range(0, self._size, len(self._tile)):
            yield self._memory + offset, min(len(self._tile), self._size - offset)

    def _invert_on_gpu(self, words: int) -> float:
        grid = (max(words // GROUP_SIZE, 1),)
        return self._cuda.timed(lambda: self._kernel(grid, (GROUP_SIZE,), (self._memory, words)))

    def _read_on_cpu(self) -> None:
        self._tile = self._tile.translate(_INVERTED)
        matches = [ctypes.string_at(address, size) == self._tile[:size] for address, size in self._tiles()]
        self.intact = all(matches) and self.intact is not False

    def _gbs(self, seconds: float) -> float:
        return round(self._size / seconds / 1e9, 2)

    def on_demand(self) -> UvmMeasurements:
        with self._step("allocate"):
            self._memory = self._cuda.runtime.mallocManaged(self._size)
            self._invert_on_gpu(0)  # The first launch loads the kernel, which must not count as migration time.
            self._cuda.runtime.deviceSynchronize()
        with self._step("cpu_write"):
            for address, size in self._tiles():
                ctypes.memmove(address, self._tile, size)
        with self._step("gpu_touch"):
            to_device_s = self._invert_on_gpu(self._size // 4)
            self._cuda.runtime.deviceSynchronize()
        with self._step("cpu_read"):
            started = time.perf_counter()
            self._read_on_cpu()
            to_host_s = time.perf_counter() - started
        return {"demand_h2d_gbs": self._gbs(to_device_s), "demand_d2h_gbs": self._gbs(to_host_s)}

    def prefetched(self) -> UvmMeasurements:
        with self._step("prefetch"):
            started = time.perf_counter()
            self._cuda.runtime.memPrefetchAsync(self._memory, self._size, self._cuda.ordinal, 0)
            self._cuda.runtime.deviceSynchronize()
            to_device_s = time.perf_counter() - started
        with self._step("prefetched_round_trip"):
            self._invert_on_gpu(self._size // 4)
            self._cuda.runtime.deviceSynchronize()
            self._read_on_cpu()
        return {"prefetch_h2d_gbs": self._gbs(to_device_s)}

    def release(self) -> None:
        self._cuda.runtime.free(self._memory)
        still_counted = self._free_before - self._cuda.runtime.memGetInfo()[0]
        self._cuda.note_reclaimable(min(max(still_counted, 0), _MOST_RECLAIMABLE))


def _safe_size(cuda: Cuda, order: LoadRequest[UvmParameters]) -> int:
    free = host.spare_bytes(order.host_root)
    if not cuda.attribute("Integrated"):
        free = min(free, cuda.runtime.memGetInfo()[0])
    size = min(order.parameters["size_bytes"], free // _SHARE_OF_FREE) // MIB * MIB
    if not size:
        raise Problem(NO_MEMORY, f"Only {format_bytes(free)} is free: too little to use managed memory safely.")
    return int(size)


def _cupti_expected(cuda: Cuda) -> bool:
    return packages.has_cupti_wheel(packages.this_node(cuda.runtime.runtimeGetVersion() // 1000))


def _trace(channel: Channel[UvmMeasurements], order: LoadRequest[UvmParameters], steps: list[UvmStep]) -> None:
    with claimed(channel, order):
        cuda = Cuda(order.address, "nvrtc", "cupti")
        steps.append({"name": "init", "api": "cuda", "code": 0, "error": None})
        tracer = Tracer(steps)
        traced = not order.confidential_computing and tracer.start(cuda.ordinal)
        attributes = {key: bool(cuda.attribute(name)) for key, name in _ATTRIBUTES.items()}
        channel.report(
            {
                "platform": "coherent"
                if attributes["uses_host_page_tables"] or attributes["integrated"]
                else "discrete",
                "attributes": attributes,
                "compute_capability": order.gpu["compute_capability"],
                "traced": traced,
                "cupti_absent_because": tracer.absent_because,
                "cupti_expected": _cupti_expected(cuda) if tracer.absent_because else None,
                "steps": steps,
            }
        )
        if not attributes["managed_memory"]:
            return
        cuda.start()
        size = _safe_size(cuda, order)
        trip = _RoundTrip(cuda, cuda.kernels(SOURCE, ("invert",))["invert"], size, steps)
        with contextlib.suppress(_StepFailed):
            channel.report({**trip.on_demand(), "touched_bytes": size, "data_intact": trip.intact})
            if traced:
                channel.report(tracer.stop())
            if attributes["concurrent_managed_access"]:
                channel.report(trip.prefetched())
            trip.release()
        channel.report({"steps": steps, "data_intact": trip.intact})


def trace_round_trip(channel: Channel[UvmMeasurements], arguments: Json) -> None:
    steps: list[UvmStep] = []
    _trace(channel, LoadRequest(**arguments), steps)
    if any(step["code"] for step in steps):  # CUDA or CUPTI may be left in a state that would fail the next probe.
        channel.leave_afterwards()
