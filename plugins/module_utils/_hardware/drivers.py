"""The one way from a worker to a GPU's driver. No other file imports the folders `cuda/` and `nvml/`."""

from __future__ import annotations

from .._core.task import LoadTarget
from .compute import Compute
from .cuda.device import Cuda
from .cuda.errors import cuda_errors_explained as compute_errors_explained
from .cuda.libraries import WORKER_ENVIRONMENT, import_cupy
from .cuda.visibility import only_these_targets, only_this_gpu, require_only_visible
from .device import GpuDriver
from .nvml.driver import NvmlDriver, read_driver_without_packages

__all__ = [
    "WORKER_ENVIRONMENT",
    "compute_errors_explained",
    "import_libraries",
    "only_these_targets",
    "only_this_gpu",
    "open_compute",
    "open_driver",
    "read_driver_without_packages",
]


def open_driver() -> GpuDriver:
    """Raises Problem if the driver does not answer."""
    return NvmlDriver()


def open_compute(target: LoadTarget, *libraries: str) -> Compute:
    """`libraries` are those that the probe will use, out of nvrtc, cublas and cupti."""
    if target["pci_address"] is None:
        require_only_visible(target["uuid"])
    return Cuda(target["pci_address"], *libraries)


def import_libraries() -> None:
    """Do the slow imports before a worker has its task. No driver is called, so this is safe beside a job."""
    import pynvml  # noqa: F401

    import_cupy("nvrtc")
