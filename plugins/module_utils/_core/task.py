"""A task for a worker, and its outcome. A worker is a child process that makes the calls to a GPU's driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypedDict

from .info import GpuInfo
from .mig import Instance, siblings_of
from .problem import SavedProblem
from .record import P
from .untyped import Json

WorkerFunction = Callable[[Any, Json], None]  # It is called with its channel to the parent, and the task's arguments.

# Which worker does a task. Starting a worker takes seconds, so most are started before they are needed.
#   new              A worker that is started for this task, so that it has the task's environment from its start.
#   reader           A prestarted worker that only reads sensors. It ends with the task.
#   spare            A prestarted worker that has imported CuPy, but not called the driver. It ends with the task.
#   spare_then_kept  A spare that is kept for the GPU's next task. The task must free all the memory that it takes.
#   kept             The worker that was kept from the GPU's last task, or else a spare. It is kept again.
WorkerKind = Literal["new", "reader", "spare", "spare_then_kept", "kept"]
KEPT_AFTER_TASK: tuple[WorkerKind, ...] = ("spare_then_kept", "kept")


@dataclass
class Task:
    function: WorkerFunction
    arguments: Json
    environment: dict[str, str] = field(default_factory=dict)
    target_uuids: Sequence[str] = ()  # CUDA hides all other GPUs from the worker, unless the operator set a mask.
    # The workers of a team depend on each other, as NCCL's ranks do. If one fails, the others are told to give up.
    team: str | None = None
    worker_kind: WorkerKind = "new"


@dataclass
class WorkerOutcome:
    """All that a worker reported, and the problem that ended it early, if any."""

    data: Json = field(default_factory=dict)
    problem: SavedProblem | None = None
    step: str | None = None  # the step (see Channel.step) in which the worker ended early
    gave_up: bool = False  # The worker was sound but waited in vain, so the fault may lie with another worker.
    interrupted: bool = False  # The worker was told to stop waiting before its deadline, as a teammate had failed.


class LoadTarget(TypedDict):
    """What a worker loads: a whole GPU, or a part of a GPU such as a MIG instance."""

    uuid: str
    pci_address: str | None  # None for a part of a GPU, which has no address of its own


def whole_gpu(gpu: GpuInfo) -> LoadTarget:
    assert gpu["pci_address"], "a GPU without an address has a problem, so it is never loaded"
    return {"uuid": gpu["uuid"] or "", "pci_address": gpu["pci_address"]}


@dataclass
class LoadRequest(Generic[P]):
    """The arguments of a worker that loads one target."""

    target: LoadTarget
    gpu: GpuInfo  # the GPU that the target is, or is a part of. Sensors and error counters belong to this GPU.
    parameters: P
    host_root: str
    allow_busy: bool
    confidential_computing: bool | None
    worker_count: int  # at most this many workers run at once, and each may take only its share of host memory
    thresholds: Json  # the thresholds for this GPU's model
    leads: bool = True  # Of the workers on one GPU's instances, only one leads. It measures what they have in common.

    @property
    def instance(self) -> Instance | None:
        return next((each for each in self.gpu["instances"] or () if each["uuid"] == self.target["uuid"]), None)

    @property
    def shares_its_memory(self) -> bool:
        """Whether the target is a MIG instance whose memory other instances use too."""
        return bool(self.instance and siblings_of(self.instance, self.gpu["instances"] or ()))

    @property
    def gpu_address(self) -> str:
        assert self.gpu["pci_address"], "a GPU without an address has a problem, so it is never loaded"
        return self.gpu["pci_address"]
