"""The host memory probe: every NUMA node's cores copy its memory, all at once, and the data is checked."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from ..._core.finding import Finding
from ..._core.panel import Fact, Panel
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import Record
from ..._core.task import Task
from ..._core.units import plural
from ..._core.untyped import Json
from ..._hardware.files import read_integer, read_text
from ..._hardware.host import is_virtual, spare_bytes
from ..._hardware.pci.sysfs import parse_cpu_list
from ..._worker.claim import read_use
from . import rules
from .record import CopyResult, HostMemoryNode, HostMemoryParameters, HostMemoryView, NumaCopy
from .worker import WINDOW_S, WINDOWS, NumaJob, copy_on_numa_node, unmeasured_result

_NAME = "host_memory"
_CPUS = "sys/devices/system/cpu"


def _cpus_by_numa_node(root: Path) -> dict[int | None, set[int]]:
    """Return each NUMA node's online CPUs. A node with no CPU is a GPU's memory or a CXL card, and is left out."""
    online = parse_cpu_list(read_text(root / _CPUS / "online"))
    folders = {int(folder.name[4:]): folder for folder in (root / "sys/devices/system/node").glob("node[0-9]*")}
    by_number: dict[int | None, set[int]] = {
        number: online & parse_cpu_list(read_text(folders[number] / "cpulist")) for number in sorted(folders)
    }
    return {number: cpus for number, cpus in (by_number or {None: online}).items() if cpus}


def _one_cpu_per_core(root: Path, cpus: set[int]) -> list[int]:
    cores: dict[object, int] = {}
    for cpu in sorted(cpus):
        cores.setdefault(read_text(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu, cpu)
    return list(cores.values())


def _numa_jobs(root: Path) -> list[NumaJob]:
    numa_nodes, allowed = _cpus_by_numa_node(root), os.sched_getaffinity(0)
    share_bytes = spare_bytes(str(root)) // max(len(numa_nodes), 1)
    return [
        NumaJob(str(root), number, sorted(cpus), _one_cpu_per_core(root, cpus & allowed), share_bytes)
        for number, cpus in numa_nodes.items()
    ]


def _numa_copy(root: Path, job: NumaJob, result: CopyResult) -> NumaCopy:
    socket = read_integer(root / _CPUS / f"cpu{job.cpus[0]}/topology/physical_package_id")
    return {"id": job.numa_node or 0, "socket": socket, "threads": len(job.cores), **result}


def _cpu_model(root: Path) -> str | None:
    """Return the processor's name, or on Arm its part number, as Arm gives no name."""
    match = re.search(r"^(?:model name|CPU part)\s*: (.+)", read_text(root / "proc/cpuinfo") or "", re.MULTILINE)
    return match[1] if match else None


def _copy_on_all(context: ProbeContext[HostMemoryParameters], has_a_job: bool) -> Json:
    """Test all NUMA nodes at once, and return the keys to add to the node's entry."""
    root = Path(context.settings.host_root)
    jobs = _numa_jobs(root)
    outcomes = context.run([Task(copy_on_numa_node, job._asdict()) for job in jobs if job.cores])
    problem = next(filter(None, (outcome.problem for outcome in outcomes)), None)
    numa_nodes, remaining = [], iter(outcomes)
    for job in jobs:
        if job.cores:
            result = cast(CopyResult, next(remaining).data) or unmeasured_result("its worker gave no result")
        else:
            result = unmeasured_result("this process may use none of its CPUs")
        if has_a_job and not result["unmeasured"]:
            result["disturbed"] = "a job was using the GPUs"
        numa_nodes.append(_numa_copy(root, job, result))
    measured: Json = {
        "problem": problem,
        "numa_nodes": numa_nodes,
        "shared": any(numa["disturbed"] for numa in numa_nodes),
    }
    if not numa_nodes:
        measured["not_applicable"] = "sysfs lists no CPU"
    return measured


def measure(context: ProbeContext[HostMemoryParameters]) -> Measurements:
    root = Path(context.settings.host_root)
    has_a_job = any(readings.get(_NAME, {}).get("in_use") for readings in context.survey.readings.values())
    # A failed GPU driver and GPUs left out of the run do not affect this test, so reset those two keys.
    node: Json = {"problem": None, "unselected": [], "numa_nodes": [], "shared": False}
    node |= {"virtual": is_virtual(root), "cpu_model": _cpu_model(root), "libc": " ".join(platform.libc_ver()).strip()}
    if has_a_job and not context.settings.allow_busy:
        return Measurements({}, {**node, "skipped": "another process is using a GPU"})
    return Measurements({}, node | _copy_on_all(context, has_a_job))


def _cores_used(record: Record) -> int:
    numa_nodes = cast(HostMemoryNode, record["node"])["numa_nodes"] or []
    return sum(numa["threads"] for numa in numa_nodes if numa["copy_gbs"] is not None)


def tested_again(newer: Record, older: Record, _finding: Finding) -> bool:
    """Whether the newer run used at least as many cores as the run that found the fault.

    Fewer cores, as in a job's cgroup or with a socket offline, may not load the memory enough to show the fault.
    """
    return not newer["node"]["problem"] and _cores_used(newer) >= max(_cores_used(older), 1)


def _panels(node: HostMemoryNode, _view: HostMemoryView) -> Iterator[Panel]:
    for numa in node["numa_nodes"] or []:
        if numa["copy_gbs"] is not None:
            yield Fact(f"NUMA node {numa['id']}", f"{numa['copy_gbs']:,.1f} GB/s on {plural(numa['threads'], 'core')}")


HOST_MEMORY: Probe[HostMemoryParameters] = Probe(
    name=_NAME,
    module="gpu_host_memory",
    loads=True,
    options=Options(
        arguments={},
        parse=lambda _options: {},
        levels={"standard": {}, "soak": {}},
        describe=lambda _parameters: f"{WINDOWS * WINDOW_S:g} s of copies; the rate is compared only with peers",
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda _parameters: 1.0,
        libraries=("nvml",),  # to see whether a user's job is on the GPUs
        read_gpu=read_use,
        needs_no_gpu=True,
    ),
    judging=Judging(
        scopes=(Scope("node", HostMemoryNode, rules.judge, metrics=(rules.LOWEST_RATE,), panels=_panels),),
        thresholds=(rules.MIN_BALANCE,),
    ),
    retest=Retest(
        covers=lambda _newer, _older: True,
        tested_again=tested_again,
    ),
)
