"""The watch probe: looks on for ten seconds while a user's job runs. It loads nothing, and signals no process."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.entries import gpu_entry, part_entry
from ..._core.input import BadInput, parse_boolean, parse_duration
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import PartEntry
from ..._core.task import Task, WorkerOutcome
from ..._core.untyped import Json
from ..._hardware.nccl.status import MAX_REPLY_S
from ..._hardware.rdma.counters import PortWatch
from ..._hardware.rdma.ports import RdmaPort, ports_with_a_cable
from ..._rules.ports import is_ignored
from . import record, rules
from .gpu_worker import read_processes, watch_gpu
from .nccl_worker import watch_nccl
from .process_worker import watch_processes
from .record import WatchedGpu, WatchedNode, WatchedPort, WatchParameters

_LONGEST_WATCH_S = 600
_OVERRUN_S = 3 * MAX_REPLY_S + 10  # The last sample's two replies, and the list of ranks, may each take their longest.


def parse(options: Json) -> WatchParameters:
    job = options["job"] or {}
    duration_s = parse_duration(options["duration"], "duration", most=_LONGEST_WATCH_S)
    if duration_s < 1:
        raise BadInput("duration must be 1 s or more.")
    return {
        "duration_s": duration_s,
        "slurm_ids": job.get("slurm_ids"),
        "pods": job.get("pods"),
        "asks_nccl": job.get("asks_nccl", True),
        "allow_old_nccl": parse_boolean(options["allow_old_nccl"], "allow_old_nccl"),
    }


def _port_entries(ports: list[RdmaPort], watch: PortWatch) -> Iterator[PartEntry]:
    for port, load in zip(ports, watch.result().values()):
        sent_gbs = None
        if load["sent_bytes"] is not None and load["watched_s"]:
            sent_gbs = round(load["sent_bytes"] / load["watched_s"] / 1e9, 2)
        entry = {**part_entry(port.id, port.model), "sent_gbs": sent_gbs, "new_errors": load["new_errors"]}
        yield cast(PartEntry, entry)


def _why_it_ended(outcome: WorkerOutcome) -> str | None:
    """A worker that reads the job's processes can hang with them. That is no fault of the node, so it is no problem."""
    return f"the worker ended early ({outcome.problem['check']})" if outcome.problem else None


def measure(context: ProbeContext[WatchParameters]) -> Measurements:
    parameters, root = context.parameters, context.settings.host_root
    limits = context.limits(context.survey.info()["model"])
    gpus = [gpu for gpu in context.gpus if gpu["uuid"] and not gpu["problem"]]
    readings = [context.survey.readings[gpu["pci_address"]][WATCH.name] for gpu in gpus]
    pids = sorted({process["pid"] for reading in readings for process in reading["processes"]})
    about_the_job = {"host_root": root, "parameters": parameters, "pids": pids}
    tasks = [Task(watch_gpu, {"gpu": gpu, "host_root": root, **parameters}, worker_kind="reader") for gpu in gpus]
    tasks.append(Task(watch_processes, about_the_job, worker_kind="reader"))
    if parameters["asks_nccl"]:
        tasks.append(Task(watch_nccl, about_the_job, worker_kind="reader"))
    cabled = [port for port in ports_with_a_cable(root).values() if port and port.role == "data"]
    ports = [port for port in cabled if not is_ignored(port.id, limits)]
    port_watch = PortWatch(ports)

    outcomes = iter(context.run_with_deadline(tasks, parameters["duration_s"] + _OVERRUN_S))

    entries = []
    for gpu in context.gpus:
        entry = gpu_entry(gpu, next(outcomes) if gpu in gpus else None, gpu["problem"])
        entries.append(cast(WatchedGpu, {**entry, "mig_enabled": gpu["mig_enabled"]}))
    of_processes, of_nccl = next(outcomes), next(outcomes, WorkerOutcome())
    node = {"why_no_processes": _why_it_ended(of_processes), "why_no_nccl": _why_it_ended(of_nccl)}
    node |= of_processes.data | of_nccl.data
    return Measurements({"gpu": entries, "port": list(_port_entries(ports, port_watch))}, node)


WATCH: Probe[WatchParameters] = Probe(
    name="watch",
    loads=False,
    for_a_job="running",
    options=Options(
        arguments={
            "duration": {"type": "str", "default": "10s"},
            "allow_old_nccl": {"type": "bool", "default": False},
            "job": {"type": "dict"},
        },
        parse=parse,
        levels={},
        describe=lambda _parameters: "Beside a user's job",
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda parameters: parameters["duration_s"],
        libraries=("nvml",),
        read_gpu=read_processes,
    ),
    judging=Judging(
        scopes=(
            Scope("gpu", WatchedGpu, rules.judge_gpu, panels=record.gpu_panels),
            Scope("port", WatchedPort, rules.judge_port, panels=record.port_panels),
            Scope("node", WatchedNode, lambda _node, _view, _limits: ()),
        ),
    ),
    retest=Retest(covers=lambda _newer, _older: True),
)
