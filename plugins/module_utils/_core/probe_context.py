"""What a probe's `measure` is given to work with, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, cast

from .info import GpuIdentity, GpuInfo, Survey, gpu_identity
from .log_events import KernelLog
from .mig import Instance, layout_in_words, one_for_each_memory, percent_left_out, siblings_of
from .problem import BUSY, SavedProblem, problem
from .record import Entry, GpuEntry, LoadedGpu, P, PartEntry
from .settings import Settings
from .subject import Kind
from .task import LoadRequest, LoadTarget, Task, WorkerFunction, WorkerKind, WorkerOutcome, whole_gpu
from .telemetry import MemoryErrorsUnderLoad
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


def _instance_entry(gpu: GpuInfo, instance: Instance, result: WorkerOutcome | str) -> GpuEntry:
    """`result` is the worker's outcome, or why the instance was skipped."""
    name = f"{gpu['name']} MIG {instance['profile']}"
    identity: GpuIdentity = {**gpu_identity(gpu), "uuid": instance["uuid"], "name": name}
    entry = gpu_entry(identity, skipped=result) if isinstance(result, str) else gpu_entry(identity, result)
    return {**entry, "instance": instance}


def _parent_entry(gpu: GpuInfo, instances: list[LoadedGpu], is_complete: bool) -> LoadedGpu:
    """Return the entry of a GPU under MIG. It counts as tested only if all its instances were.

    Every worker has read the parent's ECC counters. The parent takes the reading with the most new errors.
    """
    readings = [reading for instance in instances if (reading := instance.pop("ecc", None))]
    layout = gpu["instances"] or []
    return {
        **gpu_entry(gpu),
        "tested": is_complete and all(instance["tested"] for instance in instances),
        "shared": not is_complete or any(instance.get("shared") for instance in instances),
        "ecc": max(readings, key=_new_errors, default=None),
        "mig": {
            "layout": layout_in_words(layout),
            "leaves_nothing_out": not any(percent_left_out(layout)),
            "instances": instances,
        },
    }


def _new_errors(ecc: MemoryErrorsUnderLoad) -> list[int]:
    worst_first = ecc["new_uncorrected"], ecc["new_uncorrected_rows"], ecc["new_corrected"], ecc["new_corrected_rows"]
    return [count or 0 for count in worst_first]


def _why_leave_alone(
    instance: Instance, gpu: GpuInfo, selected: list[Instance], allow_busy: bool
) -> WorkerOutcome | str | None:
    """A load takes memory, so it keeps off an instance whose memory another instance's job may need."""
    siblings = siblings_of(instance, gpu["instances"] or ())
    if any(sibling not in selected for sibling in siblings):
        return "it shares its memory with an instance that was not selected"
    if not allow_busy and any(sibling["in_use"] for sibling in siblings):
        return WorkerOutcome(problem=problem(BUSY, "Its memory is in use by another compute instance's process."))
    return None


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
        in_common: Callable[[list[Any]], Mapping[str, object]] = lambda _instances: {},
        *,
        once_for_each_memory: bool = False,
    ) -> list[GpuEntry]:
        """Run the worker on all whole GPUs and MIG instances at once, and return an entry for every selected GPU.

        `in_common` takes the entries of a GPU's instances, and returns the measurements for their parent's entry.
        With `once_for_each_memory`, only one of the instances that share their memory is loaded.
        """
        tasks = {str(gpu["uuid"]): self.task(worker, gpu) for gpu in self.gpus if self.loadable(gpu)}
        results: dict[str, WorkerOutcome | str] = {}
        for gpu in self.gpus:
            selected, leads = self.selected_instances(gpu), True
            for instance in one_for_each_memory(selected) if once_for_each_memory else selected:
                if why := _why_leave_alone(instance, gpu, selected, self.settings.allow_busy):
                    results[instance["uuid"]] = why
                    continue
                task = self.task(worker, gpu, {"uuid": instance["uuid"], "pci_address": None})
                tasks[instance["uuid"]], leads = replace(task, arguments=task.arguments | {"leads": leads}), False
        outcomes = dict(zip(tasks, self.run(list(tasks.values()))))
        results |= outcomes

        def entry(gpu: GpuInfo) -> GpuEntry:
            if not (selected := self.selected_instances(gpu)):
                return gpu_entry(gpu, outcomes[str(gpu["uuid"])]) if self.loadable(gpu) else self.left_out(gpu)
            entries = [
                _instance_entry(gpu, each, results[each["uuid"]]) for each in selected if each["uuid"] in results
            ]
            parent = _parent_entry(gpu, cast("list[LoadedGpu]", entries), is_complete=selected == gpu["instances"])
            return cast(GpuEntry, {**parent, **in_common(entries)})

        return [entry(gpu) for gpu in self.gpus]

    def selected_instances(self, gpu: GpuInfo) -> list[Instance]:
        if self.survey.problem or gpu["problem"] or not gpu["instances"]:
            return []
        return self.survey.select_instances(gpu, self.settings.gpus)

    def load_with(self, task_for: Callable[[GpuInfo], Task]) -> list[GpuEntry]:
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


def _why_not_under_mig(gpu: GpuInfo) -> str:
    if gpu["instances"] is None:
        return "MIG is on, and its instances cannot be listed"
    return "MIG is on, and these options need a whole GPU" if gpu["instances"] else "MIG is on, and it has no instance"
