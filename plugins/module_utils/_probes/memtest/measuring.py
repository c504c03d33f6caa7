"""Which devices the memory test runs on, and through which back end."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from ..._core.bench import Bench, Measured, gpu_entry, untested_entries
from ..._core.info import GpuIdentity, GpuInfo
from ..._core.input import BadInput
from ..._core.problem import CANCELLED, HUNG, NO_MEMORY, Problem
from ..._core.record import GpuEntry
from ..._core.untyped import Json
from ..._core.work import Task
from . import opencl_devices, options, workers
from .record import MemtestParameters, OpenClDevice

_Bench = Bench[MemtestParameters]
_Caches = dict[str, str]  # environment variables

# A GPU that shares the host's memory tells neither its size nor its rate. Its deadline assumes these.
_UNKNOWN_BYTES, _UNKNOWN_GBS = 64 << 30, 200


@contextlib.contextmanager
def _private_caches() -> Iterator[_Caches]:
    """OpenCL runtimes keep compiled code under home, which may be read-only or shared."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="fleetcheck-opencl-")
    except OSError as error:
        raise Problem(NO_MEMORY, f"OpenCL needs a temporary folder to compile in: {error}.") from None
    with scratch as folder:
        yield {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": os.environ.get("POCL_CACHE_DIR", folder)}


def _nvidia_through_opencl(
    bench: _Bench, devices: list[OpenClDevice], chosen: list[OpenClDevice], caches: _Caches
) -> list[GpuEntry]:
    offered = {device["pci_address"]: device for device in chosen}
    if chosen and (bench.parameters["platform"] or bench.parameters["device"]):
        bench = replace(bench, gpus=[gpu for gpu in bench.gpus if gpu["pci_address"] in offered])
        if not bench.gpus:
            raise BadInput(f"gpus leaves out the device that was chosen. {opencl_devices.listing(devices)}")

    def task_for(gpu: GpuInfo) -> Task:
        task = bench.task(workers.through_opencl, gpu)
        arguments = {"order": task.arguments, "device": offered.get(gpu["pci_address"]), "devices": devices}
        return replace(task, arguments=arguments, environment=caches, process="own")

    return bench.load(task_for)


def _other_devices(bench: _Bench, chosen: list[OpenClDevice], caches: _Caches) -> list[GpuEntry]:
    for device in chosen:
        options.check_fits(bench.parameters, device["total_bytes"], device["name"])
    # Nothing is known of these devices' speed, so the deadline assumes that of slow host memory.
    largest = bench.parameters["size_bytes"] or max(device["total_bytes"] for device in chosen)
    bench = replace(bench, work_s=options.work_s(bench.parameters, largest))
    shared = {"parameters": bench.parameters, "host_root": bench.settings.host_root, "sharers": len(chosen)}
    outcomes = bench.run([Task(workers.on_other_device, {"device": device, **shared}, caches) for device in chosen])
    entries = []
    for device, outcome in zip(chosen, outcomes):
        if device["type"] == "cpu" and outcome.problem and outcome.problem["check"] == HUNG.name:
            outcome.problem["check"] = CANCELLED.name  # A CPU that misses its deadline is only busy.
        named: GpuIdentity = {"index": None, "uuid": None, "pci_address": device["pci_address"], "name": device["name"]}
        entries.append(gpu_entry(named, outcome))
    return entries


def _through_opencl(bench: _Bench, node: Json) -> list[GpuEntry]:
    parameters, nvidia = bench.parameters, {gpu["pci_address"] for gpu in bench.survey.gpus}
    with _private_caches() as caches:
        (listed,) = bench.run([Task(workers.list_opencl_devices, {}, caches)])
        if listed.problem:
            node["problem"] = listed.problem
            return untested_entries(bench.gpus)
        devices = node["opencl_devices"] = listed.data["devices"]
        allow_cpu = parameters["allow_cpu"] and not bench.survey.has_nvidia_gpu
        chosen = opencl_devices.choose(devices, parameters["platform"], parameters["device"], allow_cpu)
        others = [device for device in chosen if device["pci_address"] not in nvidia]
        if nvidia and not (parameters["platform"] or parameters["device"]):
            return _nvidia_through_opencl(bench, devices, chosen, caches)
        gpus = _nvidia_through_opencl(bench, devices, chosen, caches) if len(others) < len(chosen) else []
        if not nvidia:
            node["gpu_count"] = len(opencl_devices.cards(devices))
        return gpus + (_other_devices(bench, others, caches) if others else [])


def measure(bench: _Bench) -> Measured:
    backend = bench.parameters["backend"]
    for gpu in bench.gpus:
        options.check_fits(bench.parameters, gpu["memory_total_bytes"], f"GPU {gpu['pci_address']}")
        rate_gbs, size = gpu["nominal_bandwidth_gbs"] or _UNKNOWN_GBS, gpu["memory_total_bytes"] or _UNKNOWN_BYTES
        bench.work_s = max(bench.work_s, options.work_s(bench.parameters, size, rate_gbs))
    node: Json = {"opencl_devices": None}
    if bench.survey.problem or backend == "cuda" or (backend == "auto" and bench.gpus):
        return Measured({"gpu": bench.load(lambda gpu: bench.task(workers.through_cuda, gpu))}, node)
    try:
        return Measured({"gpu": _through_opencl(bench, node)}, node)
    except Problem as problem:
        return Measured({"gpu": untested_entries(bench.gpus)}, node | {"problem": problem.saved()})
