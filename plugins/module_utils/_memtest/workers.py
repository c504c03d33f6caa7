"""The memory test's workers."""

from __future__ import annotations

from .._findings import Json
from .._node.claim import claimed
from .._problems import NO_OPENCL_DEVICE, Problem
from .._worker.child import Channel
from . import opencl_devices
from .backend import Backend
from .cuda_backend import CudaBackend
from .engine import run_tests
from .opencl_backend import OpenClBackend


def list_opencl_devices(channel: Channel, _arguments: Json) -> None:
    channel.report(devices=[description for description, _device in opencl_devices.find_devices()])


def on_nvidia_gpu(channel: Channel, arguments: Json) -> None:
    gpu = arguments["gpu"]
    if arguments.get("not_offered"):
        raise Problem(NO_OPENCL_DEVICE, f"The GPU is not an OpenCL device. {arguments['not_offered']}")
    with claimed(channel, arguments) as claim:

        def report(measurements: Json) -> None:
            channel.report(**measurements)
            claim.report_memory_errors()

        backend: Backend
        if arguments.get("opencl"):
            device = opencl_devices.find_again(arguments["opencl"])
            backend = OpenClBackend(device, "gpu", lambda: getattr(claim.device.ask("GetMemoryInfo"), "free", None))
        else:
            backend = CudaBackend(gpu["pci_address"])
        channel.report(nominal_bandwidth_gbs=gpu["nominal_bandwidth_gbs"])
        run_tests(backend, arguments["parameters"], report, arguments["host_root"], arguments["sharers"])


def on_other_device(channel: Channel, arguments: Json) -> None:
    backend = OpenClBackend(opencl_devices.find_again(arguments["gpu"]), arguments["gpu"]["type"])
    run_tests(
        backend,
        arguments["parameters"],
        lambda measurements: channel.report(**measurements),
        arguments["host_root"],
        arguments["sharers"],
    )
