"""The memory test as a probe: which devices are tested, and through which back end."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from .._findings import Json
from .._input import BadInput
from .._probe import Bench, Measured, Probe, entry
from .._problems import CANCELLED, HUNG, NO_MEMORY, Problem
from .._worker.pool import Task
from . import opencl_devices, options, rules, workers

# For the deadline of a GPU that tells neither, as those that share the host's memory do not.
_UNKNOWN_BYTES, _UNKNOWN_GBS = 64 << 30, 200


@contextlib.contextmanager
def _private_caches() -> Iterator[dict[str, str]]:
    """OpenCL runtimes keep compiled code under home, which may be read-only or shared."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="fleetcheck-opencl-")
    except OSError as error:
        raise Problem(NO_MEMORY, f"OpenCL needs a temporary folder to compile in: {error}.") from None
    with scratch as folder:
        yield {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": os.environ.get("POCL_CACHE_DIR", folder)}


def _with(task: Task, environment: dict[str, str]) -> Task:
    return replace(task, environment=task.environment | environment)


def _nvidia_through_opencl(bench: Bench, devices: list[Json], chosen: list[Json], caches: dict[str, str]) -> list[Json]:
    offered = {device["pci_address"]: device for device in chosen}
    if chosen and (bench.parameters["platform"] or bench.parameters["device"]):
        bench = replace(bench, gpus=[gpu for gpu in bench.gpus if gpu["pci_address"] in offered])
        if not bench.gpus:
            raise BadInput(f"gpus leaves out the device that was chosen. {opencl_devices.listing(devices)}")

    def task_for(gpu: Json) -> Task:
        device = offered.get(gpu["pci_address"])
        missing = None if device else opencl_devices.listing(devices)
        task = bench.task(workers.on_nvidia_gpu, gpu, opencl=device, not_offered=missing, sharers=len(bench.gpus))
        return _with(task, caches)

    return bench.load(task_for)


def _other_devices(bench: Bench, chosen: list[Json], caches: dict[str, str]) -> list[Json]:
    for device in chosen:
        options.check_fits(bench.parameters, device["total_bytes"], device["name"])
    # Nothing is known of these devices' speed, so the deadline allows for host memory's.
    largest = bench.parameters["size_bytes"] or max(device["total_bytes"] for device in chosen)
    bench = replace(bench, work_s=options.work_s(bench.parameters, largest))
    tasks = [_with(bench.task(workers.on_other_device, device, sharers=len(chosen)), caches) for device in chosen]
    outcomes = bench.run(tasks)
    for device, outcome in zip(chosen, outcomes):
        if device["type"] == "cpu" and outcome.problem and outcome.problem["check"] == HUNG.name:
            outcome.problem["check"] = CANCELLED.name  # A busy CPU is no hung GPU.
    return [entry(device, outcome) for device, outcome in zip(chosen, outcomes)]


def _through_opencl(bench: Bench, node: Json) -> list[Json]:
    parameters, nvidia = bench.parameters, {gpu["pci_address"] for gpu in bench.survey.gpus}
    with _private_caches() as caches:
        (listed,) = bench.run([Task(workers.list_opencl_devices, {}, caches)])
        if listed.problem:
            node["problem"] = listed.problem
            return [entry(gpu) for gpu in bench.gpus]
        devices = node["opencl_devices"] = listed.data["devices"]
        allow_cpu = parameters["allow_cpu"] and not bench.survey.node["pci_count"] and not nvidia
        chosen = opencl_devices.choose(devices, parameters["platform"], parameters["device"], allow_cpu)
        others = [device for device in chosen if device["pci_address"] not in nvidia]
        if nvidia and not (parameters["platform"] or parameters["device"]):
            return _nvidia_through_opencl(bench, devices, chosen, caches)
        gpus = _nvidia_through_opencl(bench, devices, chosen, caches) if len(others) < len(chosen) else []
        if not nvidia:
            node["gpu_count"] = len(opencl_devices.cards(devices))
        return gpus + (_other_devices(bench, others, caches) if others else [])


def measure(bench: Bench) -> Measured:
    backend = bench.parameters["backend"]
    for gpu in bench.gpus:
        options.check_fits(bench.parameters, gpu["memory_total_bytes"], f"GPU {gpu['pci_address']}")
        rate_gbs, size = gpu["nominal_bandwidth_gbs"] or _UNKNOWN_GBS, gpu["memory_total_bytes"] or _UNKNOWN_BYTES
        bench.work_s = max(bench.work_s, options.work_s(bench.parameters, size, rate_gbs))
    node: Json = {"opencl_devices": None}
    if bench.survey.problem or backend == "cuda" or (backend == "auto" and bench.gpus):
        return Measured(bench.load(lambda gpu: bench.task(workers.on_nvidia_gpu, gpu, sharers=len(bench.gpus))), node)
    try:
        return Measured(_through_opencl(bench, node), node)
    except Problem as problem:
        return Measured([entry(gpu) for gpu in bench.gpus], node | {"problem": problem.saved()})


MEMTEST = Probe(
    name="memtest",
    arguments=options.ARGUMENTS,
    parse=options.parse,
    work_s=options.work_s,
    measure=measure,
    rules=rules.judge,
    measurements=(
        "backend", "device_type", "shares_host_memory", "cache_bytes", "total_bytes", "asked_bytes", "tested_bytes",
        "nominal_bandwidth_gbs", "bandwidth_gbs", "self_check", "iterations", "failed_iterations", "test_time_s",
        "bit_errors", "word_errors", "bit_histogram", "errors", "tests",
    ),
)  # fmt: skip
