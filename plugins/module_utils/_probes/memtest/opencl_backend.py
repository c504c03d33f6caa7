"""The engine's back end on OpenCL, through pyopencl."""

from __future__ import annotations

import contextlib
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._core.problem import CRASHED, FAULT, LIBRARY, Problem
from ..._patterns.backend import Launch
from ..._patterns.kernels import GROUP_SIZE, SOURCE, VECTORS_PER_THREAD

_NO_ROOM = (-4, -5, -6, -61)
_DEVICE_FAULTS = (-5, -14, -36, -9999)
_USABLE_SHARE = 0.95  # OpenCL cannot say how much is free, and some runtimes spill to the host when it runs out.


class OpenClBackend:
    name = "opencl"

    def __init__(self, device: Any, device_type: str, free_bytes: Callable[[], int | None] = lambda: None) -> None:
        import pyopencl

        self.cl: Any = pyopencl
        self.device_type = device_type
        self.total_bytes = int(device.global_mem_size)
        self.cache_bytes = int(device.global_mem_cache_size)
        self.largest_buffer_bytes = int(device.max_mem_alloc_size)
        self.shares_host_memory = device_type == "cpu" or bool(device.host_unified_memory)
        self._free_bytes = free_bytes
        try:
            self._context = self.cl.Context([device])
            profiling = self.cl.command_queue_properties.PROFILING_ENABLE
            self.queue = self.cl.CommandQueue(self._context, properties=profiling)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                program = self.cl.Program(self._context, SOURCE).build(cache_dir=False)
        except self.cl.Error as error:
            raise Problem(LIBRARY, f"OpenCL cannot compile for {device.name}: {str(error)[:500]}") from None
        self._kernels = {name: self.cl.Kernel(program, name) for name in VECTORS_PER_THREAD}
        limit = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        largest = min(kernel.get_work_group_info(limit, device) for kernel in self._kernels.values())
        self._group_size = min(GROUP_SIZE, 1 << largest.bit_length() - 1)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            check = FAULT if error.code in _DEVICE_FAULTS and self.device_type != "cpu" else CRASHED
            raise Problem(check, f"OpenCL error {error.code} ({error}).") from None

    def free_bytes(self) -> int:
        known = self._free_bytes()
        return int(self.total_bytes * _USABLE_SHARE) if known is None else known

    def allocate(self, size_bytes: int) -> Any | None:
        buffer = None
        with self._explained():
            try:
                buffer = self.cl.Buffer(self._context, self.cl.mem_flags.READ_WRITE, size_bytes)
                # Allocation is lazy: only a kernel's use of the buffer shows whether there was room.
                self._enqueue(Launch("fill", GROUP_SIZE, buffer, buffer, (0,) * 9)).wait()
            except self.cl.Error as error:
                if error.code not in _NO_ROOM:
                    raise
                if buffer is not None:
                    buffer.release()
                return None
        return buffer

    def release(self, buffer: Any) -> None:
        buffer.release()

    def _enqueue(self, launch: Launch) -> Any:
        kernel = self._kernels[launch.kernel]
        for place, value in enumerate((launch.memory, launch.tally, *(struct.pack("Q", n) for n in launch.scalars))):
            kernel.set_arg(place, value)
        return self.cl.enqueue_nd_range_kernel(self.queue, kernel, (launch.threads,), (self._group_size,))

    def run(self, launches: Sequence[Launch]) -> float:
        with self._explained():
            events = [self._enqueue(launch) for launch in launches]
            self.cl.wait_for_events(events)
            return max(float(events[-1].profile.end - events[0].profile.start) / 1e9, 1e-9)

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        with self._explained():
            self.cl.enqueue_copy(self.queue, data, buffer, src_offset=offset)
        return bytes(data)

    def write(self, buffer: Any, offset: int, data: bytes) -> None:
        with self._explained():
            self.cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)
