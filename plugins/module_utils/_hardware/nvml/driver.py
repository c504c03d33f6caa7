"""The NVIDIA driver as a whole: its versions, and the GPUs that it lists."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

from ..._core.info import Driver
from ..._core.untyped import Json
from .calls import Nvml
from .device import NvmlDevice


class NvmlDriver:
    def __init__(self) -> None:
        self._nvml = Nvml()

    def describe(self) -> Driver:
        cuda = self._nvml.ask("SystemGetCudaDriverVersion")
        confidential = self._nvml.ask("SystemGetConfComputeState")
        return {
            "driver_version": self._nvml.text("SystemGetDriverVersion"),
            "nvml_version": self._nvml.text("SystemGetNVMLVersion"),
            "cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            "confidential_computing": None if confidential is None else bool(confidential.ccFeature),
        }

    def gpu_count(self) -> int | None:
        count: int | None = self._nvml.ask("DeviceGetCount")
        return count

    def device_at(self, index: int) -> NvmlDevice:
        return NvmlDevice(self._nvml.handle_by("Index", index))

    def device_with(self, uuid: str) -> NvmlDevice:
        return NvmlDevice(self._nvml.handle_by("UUID", uuid.encode()))  # Old releases of pynvml take only bytes.


def read_driver_without_packages() -> Iterator[Json]:
    """Yield the driver's "version", the GPUs' compute "capabilities", and whether every GPU "answered".

    These are needed before pynvml is installed on the node, so NVML is called through ctypes. Each call returns 0 for
    success. The answers come one at a time, so that the earlier ones are kept if a later call hangs.
    """
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    version, count = ctypes.create_string_buffer(96), ctypes.c_uint()
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version)):
        return
    yield {"version": version.value.decode()}
    if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return
    capabilities = []
    for index in range(count.value):
        device, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        if not (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
            or nvml.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor))
        ):
            capabilities.append(major.value * 10 + minor.value)
            yield {"capabilities": capabilities}
    yield {"answered": len(capabilities) == count.value}
