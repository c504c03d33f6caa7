"""Host copies through OpenCL. `Copying`, in ../compute.py, says what each method does."""

from __future__ import annotations

import contextlib
import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ..compute import DEFAULT_STREAM, Kernel
from .context import OpenClContext

# OpenCL has buffers in place of addresses. So each buffer is given a range of made-up addresses, which lie above every
# number that a kernel takes as an argument.
_FIRST_ADDRESS, _RANGE = 1 << 63, 1 << 48


class _OpenClKernel:
    def __init__(self, copies: OpenClCopies, kernel: Any) -> None:
        self._copies, self._kernel = copies, kernel

    def launch(
        self, groups: int, threads: int, arguments: Sequence[int], shared_bytes: int = 0, stream: int = DEFAULT_STREAM
    ) -> None:
        self._copies.queue_kernel(self._kernel, groups, threads, arguments, stream)

    def allow_shared_memory(self, size_bytes: int) -> None:
        """OpenCL needs no such permission."""

    def prefer_l1_cache(self) -> None:
        """OpenCL has no such setting."""


class OpenClCopies:
    coherent = False

    def __init__(self, device: Any) -> None:
        self._opencl = OpenClContext(device)
        self._cl = self._opencl.cl
        self.shares_host_memory = bool(device.host_unified_memory)
        self._queues = [self._opencl.new_queue()]  # by the stream's number
        self._buffers: list[Any] = []
        self._events: list[Any] = []  # of the work that is being timed
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> OpenClCopies:
        self._cleanup.enter_context(self._opencl.errors_as_problems())
        return self

    def __exit__(self, *error: Any) -> None:
        self._cleanup.__exit__(*error)

    def _buffer_at(self, address: int) -> tuple[Any, int]:
        """Return the buffer that holds this address, and the offset in it."""
        number, offset = divmod(address - _FIRST_ADDRESS, _RANGE)
        return self._buffers[number], offset

    def allocate(self, size_bytes: int) -> int:
        self._buffers.append(self._cl.Buffer(self._opencl.context, self._cl.mem_flags.READ_WRITE, size_bytes))
        self._cleanup.callback(self._buffers[-1].release)
        return _FIRST_ADDRESS + _RANGE * (len(self._buffers) - 1)

    def allocate_pinned(self, size_bytes: int) -> int:
        """Both vendors lock the pages of a mapped buffer that the runtime has allocated on the host."""
        cl = self._cl
        buffer = cl.Buffer(self._opencl.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size_bytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _event = cl.enqueue_map_buffer(self._queues[DEFAULT_STREAM], buffer, access, 0, (size_bytes,), "u1")
        self._cleanup.callback(mapped.base.release)
        return int(mapped.ctypes.data)

    def zero(self, address: int, size_bytes: int) -> None:
        buffer, offset = self._buffer_at(address)
        self._cl.enqueue_copy(self._queues[DEFAULT_STREAM], buffer, bytes(size_bytes), dst_offset=offset)

    def read(self, address: int, size_bytes: int) -> bytes:
        (buffer, offset), data = self._buffer_at(address), bytearray(size_bytes)
        self._cl.enqueue_copy(self._queues[DEFAULT_STREAM], data, buffer, src_offset=offset)
        return bytes(data)

    def kernels(self, source: str, names: Sequence[str]) -> dict[str, Kernel]:
        program = self._opencl.compile(source)
        return {name: _OpenClKernel(self, self._cl.Kernel(program, name)) for name in names}

    def queue_kernel(self, kernel: Any, groups: int, threads: int, arguments: Sequence[int], stream: int) -> None:
        for index, value in enumerate(arguments):
            kernel.set_arg(index, self._buffer_at(value)[0] if value >= _FIRST_ADDRESS else struct.pack("Q", value))
        self._events.append(
            self._cl.enqueue_nd_range_kernel(self._queues[stream], kernel, (groups * threads,), (threads,))
        )

    def new_stream(self) -> int:
        self._queues.append(self._opencl.new_queue())
        return len(self._queues) - 1

    def queue_copy(self, direction: Literal["h2d", "d2h"], to: int, source: int, size: int, stream: int) -> None:
        on_the_host, on_the_gpu = (source, to) if direction == "h2d" else (to, source)
        host, queue = (ctypes.c_char * size).from_address(on_the_host), self._queues[stream]
        buffer, offset = self._buffer_at(on_the_gpu)
        if direction == "h2d":
            event = self._cl.enqueue_copy(queue, buffer, host, dst_offset=offset, is_blocking=False)
        else:
            event = self._cl.enqueue_copy(queue, host, buffer, src_offset=offset, is_blocking=False)
        self._events.append(event)

    def synchronize(self) -> None:
        for queue in self._queues:
            queue.finish()

    def start_timer(self, work: Callable[[], object], stream: int = DEFAULT_STREAM) -> Callable[[], float]:
        events = self._events = []
        work()
        self._queues[stream].flush()  # Otherwise the work might not start until it is waited for.
        return lambda: self._opencl.seconds_of(events)
