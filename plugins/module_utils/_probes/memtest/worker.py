"""The memory test's workers."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ..._core.problem import NO_OPENCL_DEVICE, Problem
from ..._core.task import LoadRequest
from ..._core.untyped import Json
from ..._hardware.cuda.device import Cuda
from ..._hardware.files import read_text
from ..._hardware.nvml.device import Device
from ..._patterns.cuda_backend import CudaBackend
from ..._patterns.region import Backend
from ..._worker.child import Channel
from ..._worker.claim import claimed
from . import opencl
from .opencl import OpenClBackend
from .record import MemtestMeasurements, MemtestParameters
from .tester import run_tests

_Channel = Channel[MemtestMeasurements]


def list_opencl_devices(channel: Channel[Json], _arguments: Json) -> None:
    channel.report({"devices": [description for description, _device in opencl.find_devices()]})


def _lends_memory_to_host(backend: Backend, order: LoadRequest[MemtestParameters]) -> bool:
    """A Grace machine's kernel uses the GPU's memory as a NUMA node with no CPU, unless the driver keeps it."""
    coherent = order.gpu["c2c"] or (isinstance(backend, CudaBackend) and backend.cuda.coherent)
    nodes = Path(order.host_root, "sys/devices/system/node")
    with_memory, with_cpus = read_text(nodes / "has_memory"), read_text(nodes / "has_cpu")
    kept_by_driver = with_memory is not None and with_memory == with_cpus
    return bool(coherent) and not (backend.shares_host_memory or kept_by_driver)


def _on_nvidia_gpu(
    channel: _Channel, order: LoadRequest[MemtestParameters], open_backend: Callable[[Device], Backend]
) -> None:
    with claimed(channel, order) as claim:

        def report(measurements: MemtestMeasurements) -> None:
            channel.report(measurements)
            claim.report_memory_errors()

        backend = open_backend(claim.device)
        channel.report({"nominal_bandwidth_gbs": order.gpu["nominal_bandwidth_gbs"]})
        channel.report({"lends_memory_to_host": _lends_memory_to_host(backend, order)})
        run_tests(backend, order.parameters, report, order.host_root, order.sharers)


def through_cuda(channel: _Channel, arguments: Json) -> None:
    order: LoadRequest[MemtestParameters] = LoadRequest(**arguments)
    _on_nvidia_gpu(channel, order, lambda _device: CudaBackend(Cuda(order.address, "nvrtc")))


def through_opencl(channel: _Channel, arguments: Json) -> None:
    if not arguments["device"]:
        listing = opencl.listing(arguments["devices"])
        raise Problem(NO_OPENCL_DEVICE, f"The GPU is not an OpenCL device. {listing}")

    def open_backend(in_nvml: Device) -> Backend:
        device = opencl.find_again(arguments["device"])
        return OpenClBackend(device, "gpu", lambda: getattr(in_nvml.ask("GetMemoryInfo"), "free", None))

    _on_nvidia_gpu(channel, LoadRequest(**arguments["order"]), open_backend)


def on_other_device(channel: _Channel, arguments: Json) -> None:
    backend = OpenClBackend(opencl.find_again(arguments["device"]), arguments["device"]["type"])
    run_tests(backend, arguments["parameters"], channel.report, arguments["host_root"], arguments["sharers"])
