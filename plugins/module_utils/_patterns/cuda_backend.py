"""The `Backend` that runs the pattern kernels through CUDA."""

from __future__ import annotations

from collections.abc import Sequence

from .._hardware.compute import Compute
from .kernels import GROUP_SIZE, SOURCE, VECTORS_PER_THREAD
from .region import Launch


class CudaBackend:
    name = "cuda"
    device_type = "gpu"

    def __init__(self, compute: Compute) -> None:
        self.compute = compute
        self.compute.start()
        self._kernels = self.compute.kernels(SOURCE, tuple(VECTORS_PER_THREAD))
        self.total_bytes = self.largest_buffer_bytes = self.compute.total_bytes()
        self.cache_bytes = self.compute.cache_bytes
        self.shares_host_memory = self.compute.shares_host_memory

    def free_bytes(self) -> int:
        # On an integrated GPU, CUDA counts the host's page cache as used. `room_bytes` asks the host in that case.
        return self.total_bytes if self.shares_host_memory else self.compute.allocatable_bytes()

    def allocate(self, size_bytes: int) -> int | None:
        return self.compute.try_allocate(size_bytes)

    def release(self, buffer: int) -> None:
        self.compute.free(buffer)

    def run(self, launches: Sequence[Launch]) -> float:
        def queue() -> None:
            for kernel, threads, memory, tally, scalars in launches:
                self._kernels[kernel].launch(threads // GROUP_SIZE, GROUP_SIZE, (memory, tally, *scalars))

        return self.compute.timed(queue)

    def read(self, buffer: int, offset: int, size_bytes: int) -> bytes:
        return self.compute.read(buffer + offset, size_bytes)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self.compute.write(buffer + offset, data)
