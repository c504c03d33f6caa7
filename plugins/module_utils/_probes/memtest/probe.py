"""The memory test: writes and checks patterns over a device's memory, through CUDA or OpenCL.

This file has the options, the choice of devices and back end, and the probe's declaration.
"""

from __future__ import annotations

import math
import secrets
from collections.abc import Mapping
from dataclasses import replace

from ..._core.entries import gpu_entry, untested_entries
from ..._core.info import GpuIdentity, GpuInfo, all_amd, is_amd
from ..._core.input import (
    BadInput,
    Size,
    as_list,
    parse_boolean,
    parse_choice,
    parse_duration,
    parse_integer,
    parse_size,
    shown,
)
from ..._core.probe import Execution, Judging, MigRules, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.problem import CANCELLED, HUNG, Problem
from ..._core.record import GpuEntry
from ..._core.task import Task
from ..._core.units import format_bytes, plural
from ..._core.untyped import Json
from ..._hardware.opencl.devices import OpenClDevice, listing, temporary_caches
from ..._patterns.kernels import MAX_SAMPLES
from . import opencl, record, rules, worker
from .record import Flip, MemtestGpu, MemtestParameters
from .suites import SUITES, TESTS, resolve

BACKENDS = ["auto", "cuda", "opencl"]
ARGUMENTS: Json = {
    "size": {"type": "str", "default": "max"},
    "tests": {"type": "list", "elements": "str", "default": ["quick"]},
    "iterations": {"type": "int"},
    "duration": {"type": "str"},
    "fade_time": {"type": "str", "default": "60s"},
    "hot": {"type": "bool", "default": False},
    "seed": {"type": "int"},
    "backend": {"type": "str", "choices": BACKENDS, "default": "auto"},
    "platform": {"type": "str"},
    "device": {"type": "str"},
    "allow_cpu": {"type": "bool", "default": False},
    "inject": {
        "type": "list",
        "elements": "dict",
        "options": {"offset": {"type": "int", "required": True}, "bit": {"type": "int", "required": True}},
    },
}
# The time of one sweep over a data-centre GPU's memory. It varies little, because larger cards are also faster.
_PASS_S = 0.05
_SLOW_DEVICE_GBS = 2.0


def _parse_inject(given: object, size: Size) -> list[Flip]:
    flips = set()
    for flip in as_list(given or None):
        if not isinstance(flip, Mapping) or set(flip) != {"offset", "bit"}:
            raise BadInput(f"inject has {shown(flip)}; each entry is {{offset: BYTE, bit: 0 to 7}}.")
        offset = parse_integer(flip["offset"], "inject's offset")
        if size.bytes and offset >= size.bytes:
            raise BadInput(f"inject has the offset {offset}, which is beyond the size of {format_bytes(size.bytes)}.")
        flips.add((offset, parse_integer(flip["bit"], "inject's bit", most=7)))
    if len(flips) > MAX_SAMPLES:
        raise BadInput(f"inject has {len(flips)} entries; the most is {MAX_SAMPLES}.")
    return [{"offset": offset, "bit": bit} for offset, bit in sorted(flips)]


def parse(options: Json) -> MemtestParameters:
    size = parse_size(options["size"])
    duration_s = None if options["duration"] is None else parse_duration(options["duration"], "duration")
    iterations = None if duration_s else 1
    if options["iterations"] is not None:
        iterations = parse_integer(options["iterations"], "iterations", 1, 1_000_000)
    backend = parse_choice(options["backend"], "backend", BACKENDS)
    opencl_choice = {key: None if options[key] is None else str(options[key]).strip() for key in ("platform", "device")}
    if backend == "cuda" and any(opencl_choice.values()):
        raise BadInput("platform and device choose an OpenCL device. With backend cuda, choose GPUs with gpus.")
    inject = _parse_inject(options["inject"], size)
    return {
        "size_bytes": size.bytes,
        "size_percent": size.percent,
        "tests": resolve(options["tests"]),
        "iterations": iterations,
        "duration_s": duration_s,
        "fade_time_s": parse_duration(options["fade_time"], "fade_time"),
        "hot": parse_boolean(options["hot"], "hot"),
        "seed": secrets.randbits(32) if options["seed"] is None else parse_integer(options["seed"], "seed"),
        "backend": "opencl" if any(opencl_choice.values()) else backend,
        "platform": opencl_choice["platform"],
        "device": opencl_choice["device"],
        "allow_cpu": parse_boolean(options["allow_cpu"], "allow_cpu"),
        "inject": inject,
        "drill": bool(inject),
    }


def describe(parameters: MemtestParameters) -> str:
    words = f"{plural(len(parameters['tests']), 'test')}, seed {parameters['seed']}"
    return f"{words}, drill" if parameters["drill"] else words


def _covers_the_size(newer: MemtestParameters, older: MemtestParameters) -> bool:
    if newer["size_bytes"] and older["size_bytes"]:
        return newer["size_bytes"] >= older["size_bytes"]
    if newer["size_percent"] and older["size_percent"]:
        return newer["size_percent"] >= older["size_percent"]
    # Bytes cannot be compared with a percentage without the card's size, so only size "max" is surely enough.
    return newer["size_bytes"] is None and newer["size_percent"] is None


def _covers_the_repeats(newer: MemtestParameters, older: MemtestParameters) -> bool:
    """Return whether the newer run repeated the tests at least as often as the older run.

    A run ends at its iterations or its duration, whichever comes first, so both newer limits must be large enough.
    """
    if older["iterations"] == 1:  # Every test runs at least once.
        return True
    enough_iterations = not newer["iterations"] or newer["iterations"] >= (older["iterations"] or math.inf)
    enough_time = not newer["duration_s"] or newer["duration_s"] >= (older["duration_s"] or math.inf)
    return enough_iterations and enough_time


def covers(newer: MemtestParameters, older: MemtestParameters) -> bool:
    waits = any(step.after_wait for name in older["tests"] if name in TESTS for step in TESTS[name].plan(0))
    return (
        set(newer["tests"]) >= set(older["tests"])
        and newer["hot"] >= older["hot"]
        and _covers_the_size(newer, older)
        and _covers_the_repeats(newer, older)
        and (not waits or newer["fade_time_s"] >= older["fade_time_s"])
    )


def shorten_options(options: Json) -> Json:
    """Return the options with test names folded into suites: "quick" replaces all the tests of that suite."""
    tests, suites = list(options["tests"]), []
    for name, members in sorted(SUITES.items(), key=lambda suite: -len(suite[1])):
        if set(members) <= set(tests):
            suites.append(name)
            tests = [test for test in tests if test not in members]
    return {**options, "tests": suites + tests}


def work_s(parameters: MemtestParameters, size_bytes: int = 0, gbs: float = _SLOW_DEVICE_GBS) -> float:
    """Estimate the test's seconds. Pass the region's size and the device's rate if they are known."""
    pass_s = max(_PASS_S, 2 * size_bytes / gbs / 1e9)
    passes = [step for name in parameters["tests"] for step in TESTS[name].plan(0)]
    iteration_s = sum(pass_s + parameters["fade_time_s"] if step.after_wait else pass_s for step in passes)
    if parameters["duration_s"] is None:
        return float(iteration_s * (parameters["iterations"] or 1))
    return float(min(parameters["duration_s"] + iteration_s, iteration_s * (parameters["iterations"] or 1e9)))


def check_fits(parameters: MemtestParameters, total_bytes: int | None, name: str | None) -> None:
    """Raise BadInput if the size or an offset in `inject` is beyond the device's memory."""
    if not total_bytes:
        return
    has = f"{name} has {format_bytes(total_bytes)}"
    if parameters["size_bytes"] and parameters["size_bytes"] > total_bytes:
        raise BadInput(f"size is {format_bytes(parameters['size_bytes'])}, but {has}. Use max for all that is free.")
    for flip in parameters["inject"]:
        if flip["offset"] >= total_bytes:
            raise BadInput(f"inject has the offset {flip['offset']}, but {has}.")


_Context = ProbeContext[MemtestParameters]
_Environment = dict[str, str]  # environment variables

# A GPU that shares the host's memory reports no memory size or bandwidth. Assume these values to set its timeout.
_UNKNOWN_BYTES, _UNKNOWN_GBS = 64 << 30, 200


def _amd_task(context: _Context, gpu: GpuInfo, environment: _Environment) -> Task:
    return replace(context.task(worker.on_amd_card, gpu), environment=environment, worker_kind="new")


def _by_vendor(context: _Context) -> list[GpuEntry]:
    """Test AMD's cards through OpenCL, and NVIDIA's through CUDA."""
    if not any(map(is_amd, context.gpus)):
        return context.load(worker.through_cuda, record.of_the_parent, once_for_each_memory=True)
    with temporary_caches() as environment:
        return context.load_whole_gpus(
            lambda gpu: _amd_task(context, gpu, environment) if is_amd(gpu) else context.task(worker.through_cuda, gpu)
        )


def _nvidia_through_opencl(
    context: _Context, devices: list[OpenClDevice], chosen: list[OpenClDevice], environment: _Environment
) -> list[GpuEntry]:
    """Test the NVIDIA GPUs through OpenCL. If the options name a platform or device, test only the GPUs that match."""
    offered = {device["pci_address"]: device for device in chosen}
    if chosen and (context.parameters["platform"] or context.parameters["device"]):
        context = replace(context, gpus=[gpu for gpu in context.gpus if gpu["pci_address"] in offered])
        if not context.gpus:
            raise BadInput(f"gpus leaves out the device that was chosen. {listing(devices)}")

    def task_for(gpu: GpuInfo) -> Task:
        if is_amd(gpu):
            return _amd_task(context, gpu, environment)
        task = context.task(worker.through_opencl, gpu)
        arguments = {"request": task.arguments, "device": offered.get(gpu["pci_address"]), "devices": devices}
        return replace(task, arguments=arguments, environment=environment, worker_kind="new")

    return context.load_whole_gpus(task_for)


def _other_devices(context: _Context, chosen: list[OpenClDevice], environment: _Environment) -> list[GpuEntry]:
    """Test the devices that NVML does not know: other vendors' cards, or a CPU."""
    for device in chosen:
        check_fits(context.parameters, device["total_bytes"], device["name"])
    # These devices' speed is unknown, so the deadline assumes the speed of slow host memory.
    largest = context.parameters["size_bytes"] or max(device["total_bytes"] for device in chosen)
    context = replace(context, work_s=work_s(context.parameters, largest))
    arguments = {"parameters": context.parameters, "host_root": context.settings.host_root, "worker_count": len(chosen)}
    outcomes = context.run(
        [Task(worker.on_other_device, {"device": device, **arguments}, environment) for device in chosen]
    )
    entries = []
    for device, outcome in zip(chosen, outcomes):
        if device["type"] == "cpu" and outcome.problem and outcome.problem["check"] == HUNG.name:
            outcome.problem["check"] = CANCELLED.name  # A CPU that misses its deadline is busy, not hung.
        identity: GpuIdentity = {
            "index": None,
            "uuid": None,
            "pci_address": device["pci_address"],
            "name": device["name"],
        }
        entries.append(gpu_entry(identity, outcome))
    return entries


def _through_opencl(context: _Context, node: Json) -> list[GpuEntry]:
    """List the OpenCL devices, test the chosen ones and return their entries. Facts about the node go into `node`."""
    parameters, nvidia = context.parameters, {gpu["pci_address"] for gpu in context.survey.gpus}
    with temporary_caches() as environment:
        (listed,) = context.run([Task(worker.list_opencl_devices, {}, environment)])
        if listed.problem:
            node["problem"] = listed.problem
            return untested_entries(context.gpus)
        devices = node["opencl_devices"] = listed.data["devices"]
        allow_cpu = parameters["allow_cpu"] and not context.survey.has_gpu
        chosen = opencl.choose(devices, parameters["platform"], parameters["device"], allow_cpu)
        others = [device for device in chosen if device["pci_address"] not in nvidia]
        if nvidia and not (parameters["platform"] or parameters["device"]):
            return _nvidia_through_opencl(context, devices, chosen, environment)
        gpus = _nvidia_through_opencl(context, devices, chosen, environment) if len(others) < len(chosen) else []
        if not nvidia:
            node["gpu_count"] = len(opencl.cards(devices))
        if others:
            gpus += _other_devices(context, others, environment)
        return gpus


def measure(context: _Context) -> Measurements:
    backend = context.parameters["backend"]
    for gpu in context.gpus:
        check_fits(context.parameters, gpu["memory_total_bytes"], f"GPU {gpu['pci_address']}")
        rate_gbs, size = gpu["nominal_bandwidth_gbs"] or _UNKNOWN_GBS, gpu["memory_total_bytes"] or _UNKNOWN_BYTES
        if is_amd(gpu):  # Its rate has not met hardware, and a partition's is lower still.
            rate_gbs = _UNKNOWN_GBS
        context.work_s = max(context.work_s, work_s(context.parameters, size, rate_gbs))
    node: Json = {"opencl_devices": None}
    only_amd = all_amd(context.gpus)
    if only_amd and (context.parameters["platform"] or context.parameters["device"]):
        raise BadInput("platform and device do not choose among AMD Instinct cards. Choose those with gpus.")
    if only_amd or context.survey.problem or backend == "cuda" or (backend == "auto" and context.gpus):
        return Measurements({"gpu": _by_vendor(context)}, node)
    try:
        return Measurements({"gpu": _through_opencl(context, node)}, node)
    except Problem as problem:
        return Measurements({"gpu": untested_entries(context.gpus)}, node | {"problem": problem.saved()})


MEMTEST: Probe[MemtestParameters] = Probe(
    name="memtest",
    module="gpu_memtest",
    loads=True,
    required_by_gate=True,
    options=Options(
        arguments=ARGUMENTS,
        parse=parse,
        levels={
            "prolog": {"tests": ["own_address", "random_blocks"]},
            "quick": {"tests": "quick"},
            "standard": {"tests": "full", "hot": True},
            "soak": {"tests": "full", "hot": True},
        },
        describe=describe,
        shorten=shorten_options,
        fills_the_soak=True,
    ),
    execution=Execution(
        measure=measure,
        work_s=work_s,
        libraries=("nvml", "cupy", "nvrtc", "opencl"),
        worker_kind="kept",
        needs_no_gpu=True,
    ),
    judging=Judging(
        scopes=(Scope("gpu", MemtestGpu, rules.judge, record.METRICS, record.panels, mig=MigRules(rules.judge)),),
        thresholds=rules.THRESHOLDS,
        needs_kernel_log=True,
    ),
    retest=Retest(
        covers=covers,
        needs_the_same_gpus=lambda parameters, _check: parameters["hot"],
        least_options={},
    ),
)
