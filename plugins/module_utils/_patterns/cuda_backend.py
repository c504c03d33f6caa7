"""The engine's back end on CUDA, through CuPy raw kernels."""

from __future__ import annotations

from collections.abc import Sequence

from .._hardware.cuda.device import Cuda
from .._hardware.cuda.errors import OUT_OF_MEMORY, error_code
from .kernels import GROUP_SIZE, SOURCE, VECTORS_PER_THREAD
from .region import Launch


class CudaBackend:
    name = "cuda"
    device_type = "gpu"

    def __init__(self, cuda: Cuda) -> None:
        self.cuda = cuda
        self.cuda.start()
        self._kernels = self.cuda.kernels(SOURCE, tuple(VECTORS_PER_THREAD))
        self.total_bytes = self.largest_buffer_bytes = int(self.cuda.runtime.memGetInfo()[1])
        self.cache_bytes = self.cuda.attribute("L2CacheSize")
        self.shares_host_memory = bool(self.cuda.attribute("Integrated"))

    def free_bytes(self) -> int:
        # CUDA counts the page cache as taken where memory is shared; the host's own figure rules there.
        return self.total_bytes if self.shares_host_memory else self.cuda.free_bytes()

    def allocate(self, size_bytes: int) -> int | None:
        try:
            return int(self.cuda.runtime.malloc(size_bytes))
        except Exception as error:
            if error_code(error) != OUT_OF_MEMORY:
                raise
            return None

    def release(self, buffer: int) -> None:
        self.cuda.runtime.free(buffer)

    def run(self, launches: Sequence[Launch]) -> float:
        def queue() -> None:
            for kernel, threads, memory, tally, scalars in launches:
                self._kernels[kernel]((threads // GROUP_SIZE,), (GROUP_SIZE,), (memory, tally, *scalars))

        return self.cuda.timed(queue)

    def read(self, buffer: int, offset: int, size_bytes: int) -> bytes:
        return self.cuda.read(buffer + offset, size_bytes)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self.cuda.write(buffer + offset, data)
