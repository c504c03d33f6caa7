"""What a probe's `measure` is given to work with, and what it returns."""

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
from .task import LoadRequest, LoadTarget, Task, WorkerFunction, WorkerKind, WorkerOutcome, whole_gpu
from .threshold import Limits, limits_for

_START_UP_S = 120.0  # Importing CUDA from a network file system is slow when every GPU's worker does it at once.


def default_timeout_s(work_s: float) -> float:
    return _START_UP_S + min(10 * work_s, 2 * work_s + 600)


def gpu_entry(
    gpu: GpuIdentity,
    outcome: WorkerOutcome | None = None,
    problem: SavedProblem | None = None,
    skipped: str | None = None,
) -> GpuEntry:
    """Return a GPU's entry for a record. The GPU counts as tested only if its worker finished without a problem."""
    entry = {**gpu_identity(gpu), "status": None, "tested": False, "problem": problem, "skipped": skipped}
    if outcome:
        entry |= {"tested": not outcome.problem, "problem": outcome.problem, **outcome.data}
    return cast(GpuEntry, entry)


def uuids_of(gpus: Sequence[GpuIdentity]) -> list[str]:
    return [gpu["uuid"] for gpu in gpus if gpu["uuid"]]


def untested_entries(gpus: list[GpuInfo]) -> list[GpuEntry]:
    return [gpu_entry(gpu, problem=gpu["problem"]) for gpu in gpus]


def part_entry(part_id: str, model: str | None, problem: SavedProblem | None = None) -> PartEntry:
    """Return the entry of a link, a port, a pair or a group. With a problem, the part counts as untested."""
    return {"id": part_id, "name": model, "status": None, "tested": not problem, "problem": problem, "skipped": None}


@dataclass
class Measurements:
    entries: Mapping[Kind, Sequence[Entry]]
    node: Mapping[str, object] = field(default_factory=dict)  # keys for the node's entry, such as `skipped`


@dataclass
class ProbeContext(Generic[P]):
    """The node as one probe finds it, and the probe's way to run workers on it."""

    settings: Settings
    parameters: P
    survey: Survey
    gpus: list[GpuInfo]  # the GPUs that the option `gpus` selects
    work_s: float  # how long the probe's work should take. The workers' deadline follows from this.
    run_with_deadline: Callable[[list[Task], float], list[WorkerOutcome]]
    kernel_log: Callable[[float], KernelLog]  # reads the last so many seconds of the kernel log
    check_mode: bool
    worker_kind: WorkerKind = "new"

    def limits(self, model: str | None) -> Limits:
        return limits_for(self.settings.thresholds, self.settings.model_thresholds, model)

    def request(self, gpu: GpuInfo, target: LoadTarget | None = None) -> LoadRequest[P]:
        """Return the arguments for a worker that loads this target, or by default the whole GPU."""
        return LoadRequest(
            target or whole_gpu(gpu),
            gpu,
            self.parameters,
            self.settings.host_root,
            self.settings.allow_busy,
            self.survey.machine["confidential_computing"],
            worker_count=len(self.gpus),
            thresholds=self.limits(gpu["name"]).given,
        )

    def task(self, worker: WorkerFunction, gpu: GpuInfo, target: LoadTarget | None = None) -> Task:
        """Return a task whose arguments are the fields of a LoadRequest, and whose worker sees only the target."""
        request = self.request(gpu, target)
        return Task(worker, vars(request), target_uuids=[request.target["uuid"]], worker_kind=self.worker_kind)

    def run(self, tasks: list[Task]) -> list[WorkerOutcome]:
        return self.run_with_deadline(tasks, self.settings.timeout_s or default_timeout_s(self.work_s))

    def load(self, worker: WorkerFunction) -> list[GpuEntry]:
        """Run the worker on all loadable GPUs at once, and return an entry for every selected GPU."""
        return self.load_with(lambda gpu: self.task(worker, gpu))

    def load_with(self, task_for: Callable[[GpuInfo], Task]) -> list[GpuEntry]:
        """Like `load`, for a probe that makes its own tasks."""
        outcomes = iter(self.run([task_for(gpu) for gpu in self.gpus if self.loadable(gpu)]))
        return [gpu_entry(gpu, next(outcomes)) if self.loadable(gpu) else self.left_out(gpu) for gpu in self.gpus]

    def loadable(self, gpu: GpuInfo) -> bool:
        return not (self.survey.problem or gpu["problem"] or gpu["mig_enabled"])

    def left_out(self, gpu: GpuInfo) -> GpuEntry:
        """Return the entry of a GPU that was not loaded, with the reason."""
        if self.loadable(gpu):  # Only a probe that needs several GPUs leaves a loadable GPU out.
            return gpu_entry(gpu, skipped="no other GPU could join it")
        return gpu_entry(gpu, problem=gpu["problem"], skipped="MIG is on" if gpu["mig_enabled"] else None)
