"""What a probe is given to measure with, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, cast

from .info import GpuIdentity, GpuInfo, Survey, gpu_identity
from .log_events import KernelLog
from .problem import SavedProblem
from .record import Entry, GpuEntry, P, PartEntry
from .settings import Settings
from .subject import Kind
from .task import LoadRequest, Task, WorkerFunction, WorkerKind, WorkerOutcome
from .threshold import Limits, limits_for

_START_UP_S = 120.0  # Importing CUDA from a network home is slow when every GPU's worker does it at once.


def default_timeout_s(work_s: float) -> float:
    return _START_UP_S + min(10 * work_s, 2 * work_s + 600)


def gpu_entry(
    gpu: GpuIdentity,
    outcome: WorkerOutcome | None = None,
    problem: SavedProblem | None = None,
    skipped: str | None = None,
) -> GpuEntry:
    """The GPU counts as tested only if a worker ran to its end."""
    entry = {
        **gpu_identity(gpu),
        "status": None,
        "tested": outcome is not None and not outcome.problem,
        "problem": outcome.problem if outcome else problem,
        "skipped": skipped,
    }
    return cast(GpuEntry, entry | outcome.data if outcome else entry)


def uuids_of(gpus: Sequence[GpuIdentity]) -> list[str]:
    return [gpu["uuid"] for gpu in gpus if gpu["uuid"]]


def untested_entries(gpus: list[GpuInfo]) -> list[GpuEntry]:
    return [gpu_entry(gpu, problem=gpu["problem"]) for gpu in gpus]


def part_entry(part_id: str, model: str | None, problem: SavedProblem | None = None) -> PartEntry:
    """For a link, a port, a pair or a group. With a problem it counts as untested."""
    return {"id": part_id, "name": model, "status": None, "tested": not problem, "problem": problem, "skipped": None}


@dataclass
class Measurements:
    entries: Mapping[Kind, Sequence[Entry]]
    node: Mapping[str, object] = field(default_factory=dict)  # keys for the node's entry, such as `skipped`


@dataclass
class ProbeContext(Generic[P]):
    """The node as one probe finds it."""

    settings: Settings
    parameters: P
    survey: Survey
    gpus: list[GpuInfo]  # those selected
    work_s: float  # how long the work should take
    run_with_deadline: Callable[[list[Task], float], list[WorkerOutcome]]
    kernel_log: Callable[[float], KernelLog]  # for a lookback in seconds; probes that ask for the same share one read
    check_mode: bool
    process: WorkerKind = "own"

    def order(self, gpu: GpuInfo) -> LoadRequest[P]:
        return LoadRequest(
            gpu,
            self.parameters,
            self.settings.host_root,
            self.settings.allow_busy,
            self.survey.machine["confidential_computing"],
            sharers=len(self.gpus),
            thresholds=self.limits(gpu["name"]).given,
        )

    def limits(self, model: str | None) -> Limits:
        return limits_for(self.settings.thresholds, self.settings.model_thresholds, model)

    def task(self, worker: WorkerFunction, gpu: GpuInfo) -> Task:
        """The worker gets the fields of an Order."""
        return Task(worker, vars(self.order(gpu)), gpu_uuids=uuids_of([gpu]), process=self.process)

    def run(self, tasks: list[Task]) -> list[WorkerOutcome]:
        return self.run_with_deadline(tasks, self.settings.timeout_s or default_timeout_s(self.work_s))

    def load(self, task_for: Callable[[GpuInfo], Task]) -> list[GpuEntry]:
        """Run a worker on each selected GPU that may be loaded, and give an entry for every selected GPU."""
        outcomes = iter(self.run([task_for(gpu) for gpu in self.gpus if self.loadable(gpu)]))
        return [gpu_entry(gpu, next(outcomes)) if self.loadable(gpu) else self.left_out(gpu) for gpu in self.gpus]

    def loadable(self, gpu: GpuInfo) -> bool:
        return not (self.survey.problem or gpu["problem"] or gpu["mig_enabled"])

    def left_out(self, gpu: GpuInfo) -> GpuEntry:
        """The entry of a GPU that was not loaded. If it could have been, a probe of several GPUs had no other."""
        why = "no other GPU could join it" if self.loadable(gpu) else "MIG is on" if gpu["mig_enabled"] else None
        return gpu_entry(gpu, problem=gpu["problem"], skipped=why)
