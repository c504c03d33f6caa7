"""The one way from a worker to a GPU's driver. No other file imports the folders `cuda/` and `nvml/`."""

from __future__ import annotations

from .._core.info import GpuInfo, is_amd
from .._core.task import LoadTarget
from .amdgpu.device import AmdDevice
from .compute import Compute
from .cuda.device import Cuda
from .cuda.errors import cuda_errors_explained as compute_errors_explained
from .cuda.libraries import WORKER_ENVIRONMENT, import_cupy
from .cuda.visibility import only_these_targets, only_this_gpu, require_only_visible
from .device import Device, GpuDriver
from .nvml.driver import NvmlDriver, read_driver_without_packages

__all__ = [
    "WORKER_ENVIRONMENT",
    "compute_errors_explained",
    "import_libraries",
    "only_these_targets",
    "only_this_gpu",
    "open_compute",
    "open_device",
    "open_driver",
    "read_driver_without_packages",
]


def open_driver() -> GpuDriver:
    """Open NVIDIA's driver. Raises Problem if it does not answer."""
    return NvmlDriver()


def open_device(gpu: GpuInfo, host_root: str) -> Device:
    """Open a GPU of either vendor that the survey has found. Raises Problem."""
    if is_amd(gpu):
        return AmdDevice(host_root, gpu["pci_address"] or "")
    return open_driver().device_with(gpu["uuid"] or "")


def open_compute(target: LoadTarget, *libraries: str) -> Compute:
    """`libraries` are those that the probe will use, out of nvrtc, cublas and cupti."""
    if target["pci_address"] is None:
        require_only_visible(target["uuid"])
    return Cuda(target["pci_address"], *libraries)


def import_libraries() -> None:
    """Do the slow imports before a worker has its task. No driver is called, so this is safe beside a job."""
    import pynvml  # noqa: F401

    import_cupy("nvrtc")
