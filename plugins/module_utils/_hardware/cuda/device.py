"""CUDA through CuPy, for workers: one GPU, found by its PCI address."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..._core import problem as problems
from ..._core.problem import Problem
from .compiler import CompileTarget, compile_for, target_for
from .errors import NO_SUCH_GPU, cuda_errors_explained, error_code
from .libraries import preload

_OWN_MASK = "FLEETCHECK_VISIBLE_DEVICES"  # It tells a worker that the mask is ours, and not the operator's.
_reclaimable_bytes: dict[int, int] = {}  # by ordinal
# Home may be read-only or shared between nodes, so the driver may cache nothing there.
WORKER_ENVIRONMENT = {"CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}


def only_these_gpus(uuids: Sequence[str]) -> dict[str, str]:
    """CUDA starts faster with few GPUs in view, and a faulty neighbour cannot stop it. An operator's mask is kept."""
    if not uuids or "CUDA_VISIBLE_DEVICES" in os.environ:
        return {}
    return dict.fromkeys(("CUDA_VISIBLE_DEVICES", _OWN_MASK), ",".join(uuids))


@contextlib.contextmanager
def _compiler_errors_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if error_code(error) is not None:
            raise
        cause = " ".join(str(error).split())[:300]
        raise Problem(problems.LIBRARY, f"NVRTC is missing, or cannot compile for this GPU: {cause}") from None


def _import_cupy(*libraries: str) -> Any:
    spec = importlib.util.find_spec("cupy")
    wheels = sorted(Path(spec.origin).parent.parent.glob("cupy*.dist-info")) if spec and spec.origin else []
    if len(wheels) > 1:
        names = " and ".join(wheel.name.partition("-")[0] for wheel in wheels)
        raise Problem(problems.LIBRARY, f"{sys.executable} has {names}, which break each other. Keep only one.")
    preload(*libraries)
    import cupy

    return cupy


def import_ahead() -> None:
    """This calls no driver, so it is safe beside a job, and the GPUs can still be chosen afterwards."""
    import pynvml  # noqa: F401

    _import_cupy("nvrtc")


class Cuda:
    """Creating this starts the driver but no context, which is the state that CUPTI must be set up in."""

    def __init__(self, pci_address: str, *libraries: str) -> None:
        self.cupy = _import_cupy(*libraries)
        self.runtime = self.cupy.cuda.runtime
        self._held = contextlib.ExitStack()
        with cuda_errors_explained(at_the_start=True):
            try:
                self.ordinal = self.runtime.deviceGetByPCIBusId(pci_address)
            except Exception as error:
                mask = os.environ.get("CUDA_VISIBLE_DEVICES")
                if error_code(error) not in NO_SUCH_GPU or mask in (None, os.environ.get(_OWN_MASK)):
                    raise
                message = f"CUDA does not see the GPU (CUDA_VISIBLE_DEVICES is {mask!r})."
                raise Problem(problems.HIDDEN, message) from None

    def start(self) -> None:
        self.runtime.setDevice(self.ordinal)
        self.runtime.free(0)

    def note_reclaimable(self, size_bytes: int) -> None:
        """CUDA still counts managed memory that was freed, but gives it up when it is asked for more."""
        _reclaimable_bytes[self.ordinal] = size_bytes

    def free_bytes(self) -> int:
        """For a caller that is about to take them."""
        return int(self.runtime.memGetInfo()[0]) + _reclaimable_bytes.pop(self.ordinal, 0)

    def allocate(self, size_bytes: int) -> int:
        """Device memory that lasts until the end of the `with` block, or else of the process."""
        pointer = int(self.runtime.malloc(size_bytes))
        self._held.callback(self.runtime.free, pointer)
        return pointer

    def allocate_pinned(self, size_bytes: int) -> int:
        pointer = int(self.runtime.hostAlloc(size_bytes, self.runtime.hostAllocPortable))
        self._held.callback(self.runtime.freeHost, pointer)
        return pointer

    def __enter__(self) -> Cuda:
        self.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_details: object) -> None:
        """The worker's next probe must find the memory free. After an error there is no next."""
        if not error:
            self._held.close()

    def attribute(self, name: str) -> int:
        return int(self.runtime.deviceGetAttribute(getattr(self.runtime, f"cudaDevAttr{name}"), self.ordinal))

    @property
    def coherent(self) -> bool:
        """The GPU reaches host memory through the host's own page tables, not over PCIe."""
        return bool(self.attribute("PageableMemoryAccessUsesHostPageTables"))

    @property
    def architecture(self) -> int:
        return int(self.cupy.cuda.Device(self.ordinal).compute_capability)

    @functools.cached_property
    def target(self) -> CompileTarget:
        with _compiler_errors_explained():
            return target_for(self.cupy.cuda.nvrtc, self.architecture)

    def modules(self, sources: Sequence[str]) -> list[Any]:
        """They are compiled at the same time."""
        compile_one = functools.partial(compile_for, self.cupy.cuda.nvrtc, target=self.target)
        with _compiler_errors_explained(), ThreadPoolExecutor() as threads:
            images = list(threads.map(compile_one, sources))
        modules = [self.cupy.cuda.Module() for _ in images]
        for module, image in zip(modules, images):
            module.load(image)
        return modules

    def kernels(self, source: str, names: tuple[str, ...]) -> dict[str, Any]:
        """Python integers reach a kernel as 64-bit values, so pointers and scalars are all declared that wide."""
        (module,) = self.modules([source])
        return {name: module.get_function(name) for name in names}

    def allow_shared_memory(self, kernel: Any, size_bytes: int) -> None:
        driver = self.cupy.cuda.driver
        driver.funcSetAttribute(kernel.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size_bytes)

    def start_timer(self, work: Callable[[], object], stream: int = 0) -> Callable[[], float]:
        """Queue the work. The function that is returned waits for it, and gives its seconds on the device."""
        runtime = self.runtime
        start, end = runtime.eventCreate(), runtime.eventCreate()
        runtime.eventRecord(start, stream)
        work()
        runtime.eventRecord(end, stream)

        def seconds() -> float:
            runtime.eventSynchronize(end)
            milliseconds = runtime.eventElapsedTime(start, end)
            runtime.eventDestroy(start)
            runtime.eventDestroy(end)
            return max(float(milliseconds) / 1000, 1e-9)

        return seconds

    def timed(self, work: Callable[[], object], stream: int = 0) -> float:
        return self.start_timer(work, stream)()

    def read(self, pointer: int, size_bytes: int) -> bytes:
        host = ctypes.create_string_buffer(size_bytes)
        self.runtime.memcpy(ctypes.addressof(host), pointer, size_bytes, self.runtime.memcpyDeviceToHost)
        return host.raw

    def write(self, pointer: int, data: bytes) -> None:
        host = ctypes.create_string_buffer(data, len(data))
        self.runtime.memcpy(pointer, ctypes.addressof(host), len(data), self.runtime.memcpyHostToDevice)
