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
from ..._core.probe import Probe, Scope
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
from .worker import WINDOW_S, WINDOWS, NumaJob, copy_on_numa_node, unmeasured

_NAME = "host_memory"
_CPUS = "sys/devices/system/cpu"


def _cpus_by_numa_node(root: Path) -> dict[int | None, set[int]]:
    """A NUMA node with no CPU is a GPU's memory or a CXL card, and is left out."""
    online = parse_cpu_list(read_text(root / _CPUS / "online"))
    folders = {int(each.name[4:]): each for each in (root / "sys/devices/system/node").glob("node[0-9]*")}
    found: dict[int | None, set[int]] = {
        number: online & parse_cpu_list(read_text(folders[number] / "cpulist")) for number in sorted(folders)
    }
    return {number: cpus for number, cpus in (found or {None: online}).items() if cpus}


def _one_cpu_a_core(root: Path, cpus: set[int]) -> list[int]:
    cores: dict[object, int] = {}
    for cpu in sorted(cpus):
        cores.setdefault(read_text(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu, cpu)
    return list(cores.values())


def _assignments(root: Path) -> list[NumaJob]:
    numa_nodes, allowed = _cpus_by_numa_node(root), os.sched_getaffinity(0)
    share_bytes = spare_bytes(str(root)) // max(len(numa_nodes), 1)
    return [
        NumaJob(str(root), number, sorted(cpus), _one_cpu_a_core(root, cpus & allowed), share_bytes)
        for number, cpus in numa_nodes.items()
    ]


def _numa_copy(root: Path, job: NumaJob, result: CopyResult) -> NumaCopy:
    socket = read_integer(root / _CPUS / f"cpu{job.cpus[0]}/topology/physical_package_id")
    return {"id": job.numa_node or 0, "socket": socket, "threads": len(job.cores), **result}


def _cpu_model(root: Path) -> str | None:
    """Arm processors tell only a number."""
    match = re.search(r"^(?:model name|CPU part)\s*: (.+)", read_text(root / "proc/cpuinfo") or "", re.MULTILINE)
    return match[1] if match else None


def _copy_on_all(context: ProbeContext[HostMemoryParameters], has_a_job: bool) -> Json:
    """Keys for the node's entry."""
    root = Path(context.settings.host_root)
    jobs = _assignments(root)
    outcomes = context.run([Task(copy_on_numa_node, job._asdict()) for job in jobs if job.cores])
    problem = next(filter(None, (outcome.problem for outcome in outcomes)), None)
    numa_nodes, remaining = [], iter(outcomes)
    for job in jobs:
        if job.cores:
            result = cast(CopyResult, next(remaining).data) or unmeasured("its worker gave no result")
        else:
            result = unmeasured("this process may use none of its CPUs")
        if has_a_job and not result["unmeasured"]:
            result["disturbed"] = "a job was using the GPUs"
        numa_nodes.append(_numa_copy(root, job, result))
    found: Json = {
        "problem": problem,
        "numa_nodes": numa_nodes,
        "shared": any(each["disturbed"] for each in numa_nodes),
    }
    if not numa_nodes:
        found["not_applicable"] = "sysfs lists no CPU"
    return found


def measure(context: ProbeContext[HostMemoryParameters]) -> Measurements:
    root = Path(context.settings.host_root)
    has_a_job = any(readings.get(_NAME, {}).get("in_use") for readings in context.survey.readings.values())
    # Neither a driver's problem nor the choice of GPUs bears on the host's memory.
    node: Json = {"problem": None, "unselected": [], "numa_nodes": [], "shared": False}
    node |= {"virtual": is_virtual(root), "cpu_model": _cpu_model(root), "libc": " ".join(platform.libc_ver()).strip()}
    if has_a_job and not context.settings.allow_busy:
        return Measurements({}, {**node, "skipped": "another process is using a GPU"})
    return Measurements({}, node | _copy_on_all(context, has_a_job))


def _cores_used(record: Record) -> int:
    numa_nodes = cast(HostMemoryNode, record["node"])["numa_nodes"] or []
    return sum(numa["threads"] for numa in numa_nodes if numa["copy_gbs"] is not None)


def tested_again(newer: Record, older: Record, _finding: Finding) -> bool:
    """A few cores, as in a job's cgroup, cannot fill a slow memory. Nor is a socket tested whose CPUs are offline."""
    return not newer["node"]["problem"] and _cores_used(newer) >= max(_cores_used(older), 1)


def _panels(node: HostMemoryNode, _view: HostMemoryView) -> Iterator[Panel]:
    for numa in node["numa_nodes"] or []:
        if numa["copy_gbs"] is not None:
            yield Fact(f"NUMA node {numa['id']}", f"{numa['copy_gbs']:,.1f} GB/s on {plural(numa['threads'], 'core')}")


HOST_MEMORY: Probe[HostMemoryParameters] = Probe(
    name=_NAME,
    module="gpu_host_memory",
    levels={"standard": {}, "soak": {}},
    loads=True,
    libraries=("nvml",),  # to see whether a job has the node
    read_gpu=read_use,
    any_vendor=True,
    arguments={},
    parse=lambda _options: {},
    describe=lambda _parameters: f"{WINDOWS * WINDOW_S:g} s of copies",
    work_s=lambda _parameters: 1.0,
    covers=lambda _newer, _older: True,
    tested_again=tested_again,
    measure=measure,
    thresholds=(rules.MIN_BALANCE,),
    scopes=(Scope("node", HostMemoryNode, rules.judge, metrics=(rules.LOWEST_RATE,), panels=_panels),),
)
