"""Which devices the memory test runs on, and through which back end."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from ..._core.info import GpuIdentity, GpuInfo
from ..._core.input import BadInput
from ..._core.probe_context import Measurements, ProbeContext, gpu_entry, untested_entries
from ..._core.problem import CANCELLED, HUNG, NO_MEMORY, Problem
from ..._core.record import GpuEntry
from ..._core.task import Task
from ..._core.untyped import Json
from . import opencl_devices, options, workers
from .record import MemtestParameters, OpenClDevice

_Bench = ProbeContext[MemtestParameters]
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
    context: _Bench, devices: list[OpenClDevice], chosen: list[OpenClDevice], caches: _Caches
) -> list[GpuEntry]:
    offered = {device["pci_address"]: device for device in chosen}
    if chosen and (context.parameters["platform"] or context.parameters["device"]):
        context = replace(context, gpus=[gpu for gpu in context.gpus if gpu["pci_address"] in offered])
        if not context.gpus:
            raise BadInput(f"gpus leaves out the device that was chosen. {opencl_devices.listing(devices)}")

    def task_for(gpu: GpuInfo) -> Task:
        task = context.task(workers.through_opencl, gpu)
        arguments = {"order": task.arguments, "device": offered.get(gpu["pci_address"]), "devices": devices}
        return replace(task, arguments=arguments, environment=caches, process="own")

    return context.load(task_for)


def _other_devices(context: _Bench, chosen: list[OpenClDevice], caches: _Caches) -> list[GpuEntry]:
    for device in chosen:
        options.check_fits(context.parameters, device["total_bytes"], device["name"])
    # Nothing is known of these devices' speed, so the deadline assumes that of slow host memory.
    largest = context.parameters["size_bytes"] or max(device["total_bytes"] for device in chosen)
    context = replace(context, work_s=options.work_s(context.parameters, largest))
    shared = {"parameters": context.parameters, "host_root": context.settings.host_root, "sharers": len(chosen)}
    outcomes = context.run([Task(workers.on_other_device, {"device": device, **shared}, caches) for device in chosen])
    entries = []
    for device, outcome in zip(chosen, outcomes):
        if device["type"] == "cpu" and outcome.problem and outcome.problem["check"] == HUNG.name:
            outcome.problem["check"] = CANCELLED.name  # A CPU that misses its deadline is only busy.
        named: GpuIdentity = {"index": None, "uuid": None, "pci_address": device["pci_address"], "name": device["name"]}
        entries.append(gpu_entry(named, outcome))
    return entries


def _through_opencl(context: _Bench, node: Json) -> list[GpuEntry]:
    parameters, nvidia = context.parameters, {gpu["pci_address"] for gpu in context.survey.gpus}
    with _private_caches() as caches:
        (listed,) = context.run([Task(workers.list_opencl_devices, {}, caches)])
        if listed.problem:
            node["problem"] = listed.problem
            return untested_entries(context.gpus)
        devices = node["opencl_devices"] = listed.data["devices"]
        allow_cpu = parameters["allow_cpu"] and not context.survey.has_nvidia_gpu
        chosen = opencl_devices.choose(devices, parameters["platform"], parameters["device"], allow_cpu)
        others = [device for device in chosen if device["pci_address"] not in nvidia]
        if nvidia and not (parameters["platform"] or parameters["device"]):
            return _nvidia_through_opencl(context, devices, chosen, caches)
        gpus = _nvidia_through_opencl(context, devices, chosen, caches) if len(others) < len(chosen) else []
        if not nvidia:
            node["gpu_count"] = len(opencl_devices.cards(devices))
        return gpus + (_other_devices(context, others, caches) if others else [])


def measure(context: _Bench) -> Measurements:
    backend = context.parameters["backend"]
    for gpu in context.gpus:
        options.check_fits(context.parameters, gpu["memory_total_bytes"], f"GPU {gpu['pci_address']}")
        rate_gbs, size = gpu["nominal_bandwidth_gbs"] or _UNKNOWN_GBS, gpu["memory_total_bytes"] or _UNKNOWN_BYTES
        context.work_s = max(context.work_s, options.work_s(context.parameters, size, rate_gbs))
    node: Json = {"opencl_devices": None}
    if context.survey.problem or backend == "cuda" or (backend == "auto" and context.gpus):
        return Measurements({"gpu": context.load(lambda gpu: context.task(workers.through_cuda, gpu))}, node)
    try:
        return Measurements({"gpu": _through_opencl(context, node)}, node)
    except Problem as problem:
        return Measurements({"gpu": untested_entries(context.gpus)}, node | {"problem": problem.saved()})
