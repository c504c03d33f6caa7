"""What a probe's `measure` is given to work with, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, cast

from .entries import gpu_entry, instance_entry, parent_entry
from .info import GpuIdentity, GpuInfo, Survey
from .log_events import KernelLog
from .mig import Instance, one_for_each_memory, siblings_of
from .problem import BUSY, problem
from .record import Entry, GpuEntry, LoadedGpu, P
from .settings import Settings
from .subject import Kind
from .task import LoadRequest, LoadTarget, Task, WorkerFunction, WorkerKind, WorkerOutcome, whole_gpu
from .threshold import Limits, limits_for

_START_UP_S = 120.0  # Importing CUDA from a network file system is slow when every GPU's worker does it at once.


def default_timeout_s(work_s: float) -> float:
    return _START_UP_S + min(10 * work_s, 2 * work_s + 600)


def uuids_of(gpus: Sequence[GpuIdentity]) -> list[str]:
    return [gpu["uuid"] for gpu in gpus if gpu["uuid"]]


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
            worker_count=sum(len(each["instances"] or [each]) for each in self.gpus),
            thresholds=self.limits(gpu["name"]).given,
        )

    def task(self, worker: WorkerFunction, gpu: GpuInfo, target: LoadTarget | None = None) -> Task:
        """Return a task whose arguments are the fields of a LoadRequest, and whose worker sees only the target."""
        request = self.request(gpu, target)
        return Task(worker, vars(request), target_uuids=[request.target["uuid"]], worker_kind=self.worker_kind)

    def run(self, tasks: list[Task]) -> list[WorkerOutcome]:
        return self.run_with_deadline(tasks, self.settings.timeout_s or default_timeout_s(self.work_s))

    def load(
        self,
        worker: WorkerFunction,
        of_the_parent: Callable[[list[Any]], Mapping[str, object]] = lambda _instances: {},
        *,
        once_for_each_memory: bool = False,
    ) -> list[GpuEntry]:
        """Run the worker on all whole GPUs and MIG instances at once, and return an entry for every selected GPU.

        `of_the_parent` takes the entries of a GPU's instances, and returns the measurements for their parent's entry.
        With `once_for_each_memory`, only one of the instances that share their memory is loaded.
        """
        tasks = {str(gpu["uuid"]): self.task(worker, gpu) for gpu in self.gpus if self.loadable(gpu)}
        for gpu in self.gpus:
            tasks |= self._instance_tasks(worker, gpu, once_for_each_memory)
        outcomes = dict(zip(tasks, self.run(list(tasks.values()))))

        def entry(gpu: GpuInfo) -> GpuEntry:
            if self.loadable(gpu):
                return gpu_entry(gpu, outcomes[str(gpu["uuid"])])
            if not (to_load := self._instances_to_load(gpu, once_for_each_memory)):
                return self.left_out(gpu)
            instances = [
                self._left_alone(gpu, each) or instance_entry(gpu, each, outcomes[each["uuid"]]) for each in to_load
            ]
            parent = parent_entry(gpu, instances, all_selected=self._selected_instances(gpu) == gpu["instances"])
            return cast(GpuEntry, {**parent, **of_the_parent(instances)})

        return [entry(gpu) for gpu in self.gpus]

    def load_whole_gpus(self, task_for: Callable[[GpuInfo], Task]) -> list[GpuEntry]:
        """Like `load`, for a probe that makes its own tasks. It loads no MIG instance."""
        outcomes = iter(self.run([task_for(gpu) for gpu in self.gpus if self.loadable(gpu)]))
        return [gpu_entry(gpu, next(outcomes)) if self.loadable(gpu) else self.left_out(gpu) for gpu in self.gpus]

    def loadable(self, gpu: GpuInfo) -> bool:
        """Whether the GPU can be loaded as a whole."""
        return not (self.survey.problem or gpu["problem"] or gpu["mig_enabled"])

    def left_out(self, gpu: GpuInfo) -> GpuEntry:
        """Return the entry of a GPU that was not loaded, with the reason."""
        if self.loadable(gpu):  # Only a probe that needs several GPUs leaves a loadable GPU out.
            return gpu_entry(gpu, skipped="no other GPU could join it")
        return gpu_entry(gpu, problem=gpu["problem"], skipped=_why_not_under_mig(gpu) if gpu["mig_enabled"] else None)

    def _selected_instances(self, gpu: GpuInfo) -> list[Instance]:
        if self.survey.problem or gpu["problem"] or not gpu["instances"]:
            return []
        return self.survey.select_instances(gpu, self.settings.gpus)

    def _instances_to_load(self, gpu: GpuInfo, once_for_each_memory: bool) -> list[Instance]:
        selected = self._selected_instances(gpu)
        if once_for_each_memory:
            return [instance for instance in selected if instance in one_for_each_memory(selected)]
        return selected

    def _instance_tasks(self, worker: WorkerFunction, gpu: GpuInfo, once_for_each_memory: bool) -> dict[str, Task]:
        """Return a task for each MIG instance that may be loaded, by its UUID. The first one leads."""
        tasks: dict[str, Task] = {}
        for instance in self._instances_to_load(gpu, once_for_each_memory):
            if not self._left_alone(gpu, instance):
                task = self.task(worker, gpu, {"uuid": instance["uuid"], "pci_address": None})
                tasks[instance["uuid"]] = replace(task, arguments=task.arguments | {"leads": not tasks})
        return tasks

    def _left_alone(self, gpu: GpuInfo, instance: Instance) -> LoadedGpu | None:
        """Return the instance's entry if it must not be loaded, because a job on another may need their memory."""
        siblings = siblings_of(instance, gpu["instances"] or ())
        if any(sibling not in self._selected_instances(gpu) for sibling in siblings):
            return instance_entry(gpu, instance, skipped="it shares its memory with an instance that was not selected")
        if not self.settings.allow_busy and any(sibling["in_use"] for sibling in siblings):
            busy = problem(BUSY, "Its memory is in use by another compute instance's process.")
            return instance_entry(gpu, instance, WorkerOutcome(problem=busy))
        return None


def _why_not_under_mig(gpu: GpuInfo) -> str:
    if gpu["instances"] is None:
        return "MIG is on, and its instances cannot be listed"
    return "MIG is on, and these options need a whole GPU" if gpu["instances"] else "MIG is on, and it has no instance"
