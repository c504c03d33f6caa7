"""CUDA through CuPy, for workers: one GPU, found by its PCI address, and errors put into words."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._core import problem as problems
from ..._core.problem import Problem
from .libraries import preload

OUT_OF_MEMORY = 2
_CAUSES = {
    OUT_OF_MEMORY: problems.NO_MEMORY,
    46: problems.BUSY,
    214: problems.ECC_FAULT,
    802: problems.FABRIC_NOT_READY,
    **dict.fromkeys((100, 101), problems.HIDDEN),
    **dict.fromkeys((209, 222), problems.LIBRARY),
    803: problems.DRIVER_MISMATCH,
    **dict.fromkeys((35, 804), problems.DRIVER_TOO_OLD),
    **dict.fromkeys((220, 226, 700, 702, 714, 715, 716, 717, 718, 719, 999), problems.FAULT),
}
_CUBLAS_CAUSES = {3: problems.NO_MEMORY, 13: problems.FAULT}


def worker_environment(uuids: Sequence[str]) -> dict[str, str]:
    # Home may be read-only or shared between nodes, so nothing is cached there.
    environment = {"CUPY_CACHE_IN_MEMORY": "1", "CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}
    # CUDA starts faster with few GPUs in view, and a faulty neighbour cannot stop it. An operator's own mask is kept.
    if uuids and "CUDA_VISIBLE_DEVICES" not in os.environ:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
    return environment


def error_code(error: BaseException) -> int | None:
    is_cuda = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
    return getattr(error, "status", None) if is_cuda else None


@contextlib.contextmanager
def cuda_errors_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "CUBLASError":
            check = _CUBLAS_CAUSES.get(getattr(error, "status", 0), problems.CRASHED)
            raise Problem(check, f"cuBLAS failed: {error}.") from None
        if type(error).__name__ == "OutOfMemoryError":
            raise Problem(problems.NO_MEMORY, str(error)) from None
        code = error_code(error)
        if code is None:
            raise
        raise Problem(_CAUSES.get(code, problems.CRASHED), f"CUDA error {code} ({error}).") from None


def _import_cupy(*libraries: str) -> Any:
    spec = importlib.util.find_spec("cupy")
    wheels = sorted(Path(spec.origin).parent.parent.glob("cupy*.dist-info")) if spec and spec.origin else []
    if len(wheels) > 1:
        names = " and ".join(wheel.name.partition("-")[0] for wheel in wheels)
        raise Problem(problems.LIBRARY, f"{sys.executable} has {names}, which break each other. Keep only one.")
    preload(*libraries)
    import cupy

    return cupy


class Cuda:
    """Creating this starts the driver but no context, which is the state that CUPTI must be set up in."""

    def __init__(self, pci_address: str, *libraries: str) -> None:
        self.cupy = _import_cupy(*libraries)
        self.runtime = self.cupy.cuda.runtime
        try:
            self.ordinal = self.runtime.deviceGetByPCIBusId(pci_address)
        except Exception as error:
            if error_code(error) == 999:  # Before any context exists, this nearly always means a missing module.
                message = "CUDA cannot start (error 999). Is nvidia_uvm loaded, and /dev/nvidia-uvm there?"
                raise Problem(problems.HIDDEN, message) from None
            if error_code(error) not in (1, 100, 101):
                raise
            mask = os.environ.get("CUDA_VISIBLE_DEVICES")
            raise Problem(problems.HIDDEN, f"CUDA does not see the GPU (CUDA_VISIBLE_DEVICES is {mask!r}).") from None

    def start(self) -> None:
        self.runtime.setDevice(self.ordinal)
        self.runtime.free(0)

    def attribute(self, name: str) -> int:
        return int(self.runtime.deviceGetAttribute(getattr(self.runtime, f"cudaDevAttr{name}"), self.ordinal))

    @property
    def coherent(self) -> bool:
        """The GPU reaches host memory through the host's own page tables, not over PCIe."""
        return bool(self.attribute("PageableMemoryAccessUsesHostPageTables"))

    def _older_architecture(self) -> int | None:
        """If NVRTC does not know this GPU, the newest architecture before it that it does know."""
        own = int(self.cupy.cuda.Device(self.ordinal).compute_capability)
        known = self.cupy.cuda.nvrtc.getSupportedArchs()
        return None if own in known else max((each for each in known if each < own), default=None)

    def _through_ptx(self, source: str, architecture: int) -> Any:
        """The driver finishes compiling PTX, and it knows every GPU that it runs."""
        nvrtc, module = self.cupy.cuda.nvrtc, self.cupy.cuda.Module()
        program = nvrtc.createProgram(source, "kernels.cu", (), ())
        nvrtc.compileProgram(program, [f"-arch=compute_{architecture}", "--device-as-default-execution-space"])
        module.load(nvrtc.getPTX(program))
        return module

    def kernels(self, source: str, names: tuple[str, ...]) -> dict[str, Any]:
        """Python integers reach a kernel as 64-bit values, so pointers and scalars are all declared that wide."""
        try:
            older = self._older_architecture()
            module = self._through_ptx(source, older) if older else self.cupy.RawModule(code=source)
            return {name: module.get_function(name) for name in names}
        except Exception as error:
            if error_code(error) is not None:
                raise
            cause = " ".join(str(error).split())[:300]
            raise Problem(problems.LIBRARY, f"NVRTC is missing, or cannot compile for this GPU: {cause}") from None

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
