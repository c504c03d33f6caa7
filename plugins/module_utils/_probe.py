"""What a probe declares, and what it is given to measure with."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ._findings import Finding, Json
from ._node import cuda, inventory
from ._node.survey import Reader, Survey
from ._settings import Settings
from ._thresholds import Limits
from ._worker.pool import Outcome, Task, run_workers

IDENTITY = ("index", "uuid", "pci_address", "name")
_START_UP_S = 120.0  # A cold start from a network home, on a node with many GPUs, is slow.


def entry(gpu: Json, outcome: Outcome | None = None, skipped: str | None = None) -> Json:
    """A GPU's part of a record. It counts as tested only if a worker ran to its end."""
    return {
        **{key: gpu.get(key) for key in IDENTITY},
        "status": None,
        "tested": outcome is not None and not outcome.problem,
        "problem": outcome.problem if outcome else gpu.get("problem"),
        "skipped": skipped,
        **(outcome.data if outcome else {}),
    }


@dataclass
class Measured:
    gpus: list[Json]
    node: Json = field(default_factory=dict)


@dataclass
class Bench:
    """The node as one probe finds it."""

    settings: Settings
    parameters: Json
    survey: Survey
    gpus: list[Json]  # those selected
    work_s: float  # how long the work should take

    def loadable(self, gpu: Json) -> bool:
        return not (self.survey.problem or gpu["problem"] or gpu["mig_enabled"])

    def task(self, worker: Reader, gpu: Json, **more: object) -> Task:
        arguments = {
            "gpu": {key: value for key, value in gpu.items() if key != "health"},
            "parameters": self.parameters,
            "host_root": self.settings.host_root,
            "allow_busy": self.settings.allow_busy,
            **more,
        }
        return Task(worker, arguments, cuda.worker_environment(gpu.get("uuid")))

    def run(self, tasks: list[Task]) -> list[Outcome]:
        timeout_s = self.settings.timeout_s or default_timeout_s(self.work_s)
        return run_workers(tasks, self.settings.interpreter, timeout_s)

    def load(self, task_for: Callable[[Json], Task]) -> list[Json]:
        """Run a worker on each selected GPU that may be loaded, and give an entry for every one."""
        outcomes = iter(self.run([task_for(gpu) for gpu in self.gpus if self.loadable(gpu)]))
        return [
            entry(gpu, next(outcomes))
            if self.loadable(gpu)
            else entry(gpu, skipped="MIG is on" if gpu["mig_enabled"] else None)
            for gpu in self.gpus
        ]


def default_timeout_s(work_s: float) -> float:
    return _START_UP_S + min(10 * work_s, 2 * work_s + 600)


@dataclass(frozen=True)
class Probe:
    name: str
    arguments: Json  # its own options, as an Ansible argument spec
    parse: Callable[[Json], Json]  # options -> parameters; raises BadInput
    work_s: Callable[[Json], float]  # parameters -> about how long one GPU takes
    measure: Callable[[Bench], Measured]
    rules: Callable[[Json, Json, Limits], Iterable[Finding | None]]  # (GPU entry, record, limits) -> findings
    measurements: tuple[str, ...]  # keys that every GPU entry has, null where nothing was measured
    loads: bool = True
    reader: Reader = inventory.read_gpu  # what the survey asks of each GPU
    needs_kernel_log: bool = True
    annotate: Callable[[Json, list[Finding], Limits], None] | None = None  # adds judged keys to a GPU entry

    @property
    def fact(self) -> str:
        return f"gpu_{self.name}"

    def parameters(self, options: Json) -> Json:
        given = {name: options.get(name) for name in self.arguments}
        return self.parse(
            {name: self.arguments[name].get("default") if value is None else value for name, value in given.items()}
        )
