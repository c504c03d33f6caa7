"""One GPU or MIG instance, driven through CuPy. `Compute`, in ../compute.py, says what each method does."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, Literal

from ..compute import DEFAULT_STREAM, ApiCall, CompileTarget, Compute, Kernel
from .compiler import compile_for, compiler_errors_explained, target_for
from .cublas import Cublas
from .cupti import CuptiTracer
from .errors import NO_SUCH_GPU, NOT_ABOUT_MANAGED_MEMORY, NOT_READY, OUT_OF_MEMORY, cuda_errors_explained, error_code
from .libraries import import_cupy
from .visibility import hidden_by_the_mask, operator_set_the_mask

_MANAGED_MEMORY_ATTRIBUTES = {
    "managed_memory": "ManagedMemory",
    "concurrent_managed_access": "ConcurrentManagedAccess",
    "pageable_memory_access": "PageableMemoryAccess",
    "uses_host_page_tables": "PageableMemoryAccessUsesHostPageTables",
    "direct_access_from_host": "DirectManagedMemAccessFromHost",
    "integrated": "Integrated",
}
# The sizes given to `note_reclaimable`, by CUDA's number for the GPU. This is global because the next probe in the same
# process needs them, and makes its own Cuda object.
_reclaimable_bytes: dict[int, int] = {}


class _CudaKernel:
    def __init__(self, cupy: Any, function: Any) -> None:
        self._driver, self._function = cupy.cuda.driver, function

    def launch(
        self, groups: int, threads: int, arguments: Sequence[int], shared_bytes: int = 0, stream: int = DEFAULT_STREAM
    ) -> None:
        in_stream = SimpleNamespace(ptr=stream) if stream else None  # CuPy reads only the handle of a stream object.
        self._function((groups,), (threads,), tuple(arguments), shared_mem=shared_bytes, stream=in_stream)

    def allow_shared_memory(self, size_bytes: int) -> None:
        attribute = self._driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._driver.funcSetAttribute(self._function.ptr, attribute, size_bytes)

    def prefer_l1_cache(self) -> None:
        attribute = self._driver.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        self._driver.funcSetAttribute(self._function.ptr, attribute, 0)


class _EventTimer:
    """Times work with two CUDA events, one queued before the work and one after."""

    def __init__(self, runtime: Any) -> None:
        self._runtime = runtime
        self._start, self._end = runtime.eventCreate(), runtime.eventCreate()

    def start(self, work: Callable[[], object], stream: int) -> None:
        self._runtime.eventRecord(self._start, stream)
        work()
        self._runtime.eventRecord(self._end, stream)

    def _wait(self) -> float:
        self._runtime.eventSynchronize(self._end)  # Unlike eventQuery, this raises if the work ended in a fault.
        return max(float(self._runtime.eventElapsedTime(self._start, self._end)) / 1000, 1e-9)

    def poll(self) -> float | None:
        return None if self._runtime.eventQuery(self._end) == NOT_READY else self._wait()

    def wait_and_close(self) -> float:
        seconds = self._wait()
        self._runtime.eventDestroy(self._start)
        self._runtime.eventDestroy(self._end)
        return seconds


def _ordinal_of(peer: Compute) -> int:
    assert isinstance(peer, Cuda), "CUDA reaches only other CUDA devices"
    return peer.ordinal


class Cuda:
    def __init__(self, pci_address: str | None, *libraries: str) -> None:
        """Start the driver, but make no context yet. With no address, take the only device that CUDA sees."""
        self.cupy = import_cupy(*libraries)
        self.runtime = self.cupy.cuda.runtime
        self._allocations = contextlib.ExitStack()
        with cuda_errors_explained(at_the_start=True):
            self.ordinal = self._find(pci_address)

    def _find(self, pci_address: str | None) -> int:
        """Return CUDA's number for the device."""
        try:
            if pci_address is None:
                self.runtime.getDeviceCount()  # This starts the driver, and raises if it sees no device.
                return 0
            return int(self.runtime.deviceGetByPCIBusId(pci_address))
        except Exception as error:
            if error_code(error) in NO_SUCH_GPU and operator_set_the_mask():
                raise hidden_by_the_mask() from None
            raise

    def make_current(self) -> None:
        self.runtime.setDevice(self.ordinal)

    def start(self) -> None:
        self.make_current()
        self.runtime.free(0)  # Freeing nothing is the usual way to make CUDA create its context.

    def __enter__(self) -> Cuda:
        self.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        """Free the memory for the next probe in this process. After an error, the process ends and so frees it."""
        if not error:
            self._allocations.close()

    def _attribute(self, name: str) -> int:
        return int(self.runtime.deviceGetAttribute(getattr(self.runtime, f"cudaDevAttr{name}"), self.ordinal))

    @property
    def architecture(self) -> int:
        return int(self.cupy.cuda.Device(self.ordinal).compute_capability)

    @functools.cached_property
    def compile_target(self) -> CompileTarget:
        with compiler_errors_explained():
            return target_for(self.cupy.cuda.nvrtc, self.architecture)

    @property
    def compiler_version(self) -> str:
        with compiler_errors_explained():
            return ".".join(map(str, self.cupy.cuda.nvrtc.getVersion()))

    @property
    def runtime_major_version(self) -> int:
        return int(self.runtime.runtimeGetVersion()) // 1000

    @property
    def sm_count(self) -> int:
        return self._attribute("MultiProcessorCount")

    @property
    def cache_bytes(self) -> int:
        return self._attribute("L2CacheSize")

    @property
    def max_shared_bytes(self) -> int:
        return self._attribute("MaxSharedMemoryPerBlockOptin")

    @property
    def fp32_over_fp64_rate(self) -> int:
        return self._attribute("SingleToDoublePrecisionPerfRatio")

    @property
    def shares_host_memory(self) -> bool:
        return bool(self._attribute("Integrated"))

    @property
    def coherent(self) -> bool:
        return bool(self._attribute("PageableMemoryAccessUsesHostPageTables"))

    def total_bytes(self) -> int:
        return int(self.runtime.memGetInfo()[1])

    def free_bytes(self) -> int:
        return int(self.runtime.memGetInfo()[0])

    def allocatable_bytes(self) -> int:
        return self.free_bytes() + _reclaimable_bytes.pop(self.ordinal, 0)

    def allocate(self, size_bytes: int) -> int:
        address = int(self.runtime.malloc(size_bytes))
        self._allocations.callback(self.runtime.free, address)
        return address

    def allocate_pinned(self, size_bytes: int) -> int:
        address = int(self.runtime.hostAlloc(size_bytes, self.runtime.hostAllocPortable))
        self._allocations.callback(self.runtime.freeHost, address)
        return address

    def try_allocate(self, size_bytes: int) -> int | None:
        try:
            return int(self.runtime.malloc(size_bytes))
        except Exception as error:
            if error_code(error) != OUT_OF_MEMORY:
                raise
            return None

    def free(self, address: int) -> None:
        self.runtime.free(address)

    def zero(self, address: int, size_bytes: int) -> None:
        self.runtime.memset(address, 0, size_bytes)

    def read(self, address: int, size_bytes: int) -> bytes:
        host = ctypes.create_string_buffer(size_bytes)
        self.runtime.memcpy(ctypes.addressof(host), address, size_bytes, self.runtime.memcpyDeviceToHost)
        return host.raw

    def write(self, address: int, data: bytes) -> None:
        host = ctypes.create_string_buffer(data, len(data))
        self.runtime.memcpy(address, ctypes.addressof(host), len(data), self.runtime.memcpyHostToDevice)

    def _load_modules(self, sources: Sequence[str]) -> list[Any]:
        compile_one = functools.partial(compile_for, self.cupy.cuda.nvrtc, target=self.compile_target)
        with compiler_errors_explained(), ThreadPoolExecutor() as threads:
            images = list(threads.map(compile_one, sources))
        modules = [self.cupy.cuda.Module() for _ in images]
        for module, image in zip(modules, images):
            module.load(image)
        return modules

    def kernels(self, source: str, names: Sequence[str]) -> dict[str, Kernel]:
        (module,) = self._load_modules([source])
        return {name: _CudaKernel(self.cupy, module.get_function(name)) for name in names}

    def kernel_from_each(self, sources: Sequence[str], name: str) -> list[Kernel]:
        return [_CudaKernel(self.cupy, module.get_function(name)) for module in self._load_modules(sources)]

    def matrix_library(self) -> Cublas:
        return Cublas(self.cupy, self.allocate)

    def new_stream(self) -> int:
        return int(self.runtime.streamCreateWithFlags(self.runtime.streamNonBlocking))

    def queue_copy(self, direction: Literal["h2d", "d2h"], to: int, source: int, size: int, stream: int) -> None:
        kind = self.runtime.memcpyHostToDevice if direction == "h2d" else self.runtime.memcpyDeviceToHost
        self.runtime.memcpyAsync(to, source, size, kind, stream)

    def synchronize(self) -> None:
        self.runtime.deviceSynchronize()

    def mark_queue(self, stream: int = DEFAULT_STREAM) -> Callable[[], bool]:
        event = self.runtime.eventCreate()
        self.runtime.eventRecord(event, stream)

        def has_ended() -> bool:
            if self.runtime.eventQuery(event) == NOT_READY:
                return False
            self.runtime.eventSynchronize(event)  # Unlike eventQuery, this raises if the work ended in a fault.
            self.runtime.eventDestroy(event)
            return True

        return has_ended

    def new_timer(self) -> _EventTimer:
        return _EventTimer(self.runtime)

    def start_timer(self, work: Callable[[], object], stream: int = DEFAULT_STREAM) -> Callable[[], float]:
        timer = self.new_timer()
        timer.start(work, stream)
        return timer.wait_and_close

    def timed(self, work: Callable[[], object]) -> float:
        return self.start_timer(work)()

    def can_reach(self, peer: Compute) -> bool:
        return bool(self.runtime.deviceCanAccessPeer(self.ordinal, _ordinal_of(peer)))

    def enable_peer_access(self, peer: Compute) -> None:
        self.runtime.deviceEnablePeerAccess(_ordinal_of(peer))

    def disable_peer_access(self, peer: Compute) -> None:
        self.runtime.deviceDisablePeerAccess(_ordinal_of(peer))

    def queue_peer_copy(self, peer: Compute, to: int, source: int, size: int, stream: int) -> None:
        self.runtime.memcpyPeerAsync(to, _ordinal_of(peer), source, self.ordinal, size, stream)

    def managed_memory_support(self) -> dict[str, bool]:
        return {key: bool(self._attribute(name)) for key, name in _MANAGED_MEMORY_ATTRIBUTES.items()}

    def allocate_managed(self, size_bytes: int) -> int:
        return int(self.runtime.mallocManaged(size_bytes))

    def queue_prefetch(self, address: int, size_bytes: int) -> None:
        self.runtime.memPrefetchAsync(address, size_bytes, self.ordinal, DEFAULT_STREAM)

    def note_reclaimable(self, size_bytes: int) -> None:
        _reclaimable_bytes[self.ordinal] = size_bytes

    def migration_tracer(self, calls: list[ApiCall]) -> CuptiTracer:
        return CuptiTracer(self.ordinal, calls)

    def managed_memory_error_code(self, error: Exception) -> int | None:
        code = error_code(error)
        return None if code in NOT_ABOUT_MANAGED_MEMORY else code
