"""The memory test's workers: for an NVIDIA GPU, for an AMD card, and for any other OpenCL device."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._core.problem import NO_MEMORY, NO_OPENCL_DEVICE, Problem
from ..._core.task import LoadRequest
from ..._core.untyped import Json
from ..._hardware.amdgpu import kfd
from ..._hardware.device import Device
from ..._hardware.drivers import open_compute
from ..._hardware.files import read_text
from ..._hardware.opencl.devices import devices_of, find_devices, listing, require_the_right_card
from ..._patterns.cuda_backend import CudaBackend
from ..._patterns.region import Backend
from ..._worker.child import Channel
from ..._worker.claim import claimed
from . import opencl
from .opencl import OpenClBackend
from .record import MemtestMeasurements, MemtestParameters
from .tester import run_tests

_USABLE_ON_AMD = 0.99  # The driver keeps some of the free memory for its page tables.
_Channel = Channel[MemtestMeasurements]


def list_opencl_devices(channel: Channel[Json], _arguments: Json) -> None:
    channel.report({"devices": [description for description, _device in find_devices()]})


def _lends_memory_to_host(backend: Backend, request: LoadRequest[MemtestParameters]) -> bool:
    """Return whether Linux also uses this GPU's memory.

    On a Grace machine, the GPU's memory appears as a NUMA node without CPUs, unless the driver keeps it to itself.
    """
    coherent = request.gpu["c2c"] or (isinstance(backend, CudaBackend) and backend.compute.coherent)
    nodes = Path(request.host_root, "sys/devices/system/node")
    with_memory, with_cpus = read_text(nodes / "has_memory"), read_text(nodes / "has_cpu")
    kept_by_driver = with_memory is not None and with_memory == with_cpus
    return bool(coherent) and not (backend.shares_host_memory or kept_by_driver)


def _nominal_bandwidth_gbs(request: LoadRequest[MemtestParameters]) -> float | None:
    """A MIG instance has its share of the memory's channels. With fewer SMs than that, it cannot keep them busy."""
    of_the_gpu, instance = request.gpu["nominal_bandwidth_gbs"], request.instance
    if not (of_the_gpu and instance):
        return of_the_gpu
    return round(of_the_gpu * min(instance["memory_share"], instance["sm_share"]), 1)


def _claim_and_test(
    channel: _Channel, request: LoadRequest[MemtestParameters], open_backend: Callable[[Device], Backend]
) -> None:
    with claimed(channel, request) as claim:

        def report(measurements: MemtestMeasurements) -> None:
            channel.report(measurements)
            claim.report_memory_errors()

        backend = open_backend(claim.device)
        channel.report({"nominal_bandwidth_gbs": _nominal_bandwidth_gbs(request)})
        channel.report({"lends_memory_to_host": _lends_memory_to_host(backend, request)})
        run_tests([backend], request.parameters, report, request.host_root, request.worker_count)


def through_cuda(channel: _Channel, arguments: Json) -> None:
    request: LoadRequest[MemtestParameters] = LoadRequest(**arguments)
    _claim_and_test(channel, request, lambda _device: CudaBackend(open_compute(request.target, "nvrtc")))


def through_opencl(channel: _Channel, arguments: Json) -> None:
    if not arguments["device"]:
        raise Problem(NO_OPENCL_DEVICE, f"The GPU is not an OpenCL device. {listing(arguments['devices'])}")

    def open_backend(sensors: Device) -> Backend:
        device = opencl.find_again(arguments["device"])
        return OpenClBackend(device, "gpu", sensors.memory_free_bytes)

    _claim_and_test(channel, LoadRequest(**arguments["request"]), open_backend)


def _amd_backends(request: LoadRequest[MemtestParameters], card: Device) -> list[OpenClBackend]:
    """Return a back end for each partition. Each may take its share of the card's free memory."""
    devices, card_bytes = devices_of(request.gpu, request.host_root), request.gpu["memory_total_bytes"]
    free_bytes = card.memory_free_bytes()

    def backend_of(device: Any) -> OpenClBackend:
        if not card_bytes or free_bytes is None:
            return OpenClBackend(device, "gpu")
        share = int(free_bytes * _USABLE_ON_AMD * min(device.global_mem_size / card_bytes, 1 / len(devices)))
        return OpenClBackend(device, "gpu", lambda: share)

    backends = [backend_of(device) for device in devices]
    # AMD's OpenCL gives the size of the smallest cache.
    cache_bytes = kfd.partitions_of(request.host_root, request.gpu_address)[0].largest_cache_bytes
    for backend in backends:
        backend.cache_bytes = max(backend.cache_bytes, cache_bytes)
    return backends


def _temperature_margins_c(card: Device) -> list[int]:
    """Return how far the core and the memory are below their limits, as far as the card tells."""
    core_margin_c = card.slowdown_margin_c(card.power_and_temperature()["temperature_c"])
    memory_c, limit_c = card.memory_temperature_c(), card.max_memory_temperature_c()
    memory_margin_c = limit_c - memory_c if limit_c and memory_c else None
    return [margin_c for margin_c in (core_margin_c, memory_margin_c) if margin_c is not None]


def on_amd_card(channel: _Channel, arguments: Json) -> None:
    request: LoadRequest[MemtestParameters] = LoadRequest(**arguments)
    with claimed(channel, request) as claim:
        used_before = claim.device.memory_used_bytes()
        backends = _amd_backends(request, claim.device)
        margins_c: list[int] = []

        def require_on_the_card(tested_bytes: int) -> None:
            """If the card has no room for a buffer, AMD's OpenCL puts it in host memory without a word."""
            used = claim.device.memory_used_bytes()
            if used is None or used_before is None or backends[0].shares_host_memory:
                return
            if used - (0 if claim.shared else used_before) < tested_bytes * _USABLE_ON_AMD:
                raise Problem(NO_MEMORY, "OpenCL put some of the test's buffers in host memory, and not on the GPU.")

        def report(measurements: MemtestMeasurements) -> None:
            if tested_bytes := measurements.get("tested_bytes"):
                require_the_right_card(request.gpu, request.host_root, tested_bytes // 2)
                require_on_the_card(tested_bytes)
            margins_c.extend(_temperature_margins_c(claim.device))
            channel.report({**measurements, "least_margin_c": min(margins_c, default=None)})

        # No figure is known for what the partitions of a card should reach together.
        nominal_gbs = request.gpu["nominal_bandwidth_gbs"] if len(backends) == 1 else None
        channel.report({"nominal_bandwidth_gbs": nominal_gbs, "partitions": len(backends)})
        channel.report({"card_bytes": request.gpu["memory_total_bytes"]})
        run_tests(backends, request.parameters, report, request.host_root, request.worker_count)


def on_other_device(channel: _Channel, arguments: Json) -> None:
    """Test another vendor's card or a CPU. There is no driver to ask whether the device is busy or has ECC errors."""
    backend = OpenClBackend(opencl.find_again(arguments["device"]), arguments["device"]["type"])
    run_tests([backend], arguments["parameters"], channel.report, arguments["host_root"], arguments["worker_count"])
