"""Work for a child process, and what comes back from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from .info import GpuInfo
from .problem import SavedProblem
from .record import P
from .untyped import Json

WorkerFunction = Callable[[Any, Json], None]  # (its channel to the parent, its arguments)

# Which process does a task:
#   own     one that is started for it, with the task's environment
#   reader  one that was started ahead, and has only started NVML. It ends with the task.
#   spare   one that was started ahead, and has imported CuPy but not called the driver. It ends with the task.
#   first   a spare, which is kept afterwards. The task must free all that it takes.
#   kept    the one that was kept from the same GPU's last task, or else as for `first`
WorkerKind = Literal["own", "reader", "spare", "first", "kept"]
KEPT_AFTER_TASK: tuple[WorkerKind, ...] = ("first", "kept")


@dataclass
class Task:
    function: WorkerFunction
    arguments: Json
    environment: dict[str, str] = field(default_factory=dict)
    gpu_uuids: Sequence[str] = ()  # the GPUs that CUDA should show it; by default all
    # Members wait only for each other. When one ends with a problem, the others are told to give up.
    team: str | None = None
    process: WorkerKind = "own"


@dataclass
class WorkerOutcome:
    """All that a worker reported, and the problem that ended it early, if any."""

    data: Json = field(default_factory=dict)
    problem: SavedProblem | None = None
    step: str | None = None  # what it was doing when it ended early, if it had said so
    gave_up: bool = False  # It was alive, and waiting for something that did not come. So the fault may be another's.
    interrupted: bool = False  # The worker was told to stop waiting before its deadline, as a teammate had failed.


@dataclass
class LoadRequest(Generic[P]):
    """The arguments of a worker that loads one GPU."""

    gpu: GpuInfo
    parameters: P
    host_root: str
    allow_busy: bool
    confidential_computing: bool | None
    sharers: int  # how many workers take host memory at the same time
    thresholds: Json  # those for this GPU's model

    @property
    def address(self) -> str:
        assert self.gpu["pci_address"], "a GPU without an address is never loaded"
        return self.gpu["pci_address"]
