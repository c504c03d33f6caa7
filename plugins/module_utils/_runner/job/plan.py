"""What the controller tells a node's job to do."""

from __future__ import annotations

from typing import TypedDict

from ..._core.untyped import Json
from ..._runtime.command_lookup import WantedCommand
from ..._runtime.packages import NcclPolicy


class RuntimePlan(TypedDict):
    install: bool
    path: str | None
    wheelhouse: str | None
    carry_wheelhouse: str | None  # its path on the controller, if it is there
    cuda: str
    with_cublas: bool
    with_command: bool  # the libraries of the node command
    nccl: NcclPolicy


class _Refresh(TypedDict, total=False):
    content: Json  # all but the code
    code: str  # packed


class CommandPlan(_Refresh):
    """For the command fleetcheck-gpu, if the node has it. The content is sent only once the node has asked for it."""

    wanted: WantedCommand
    refreshes: bool


class _Stamps(TypedDict, total=False):
    command: CommandPlan | None
    run: str  # the controller process's id
    validation: str  # tells this validation of the host from an earlier one in the same playbook
    run_id: str  # the name of the run's folder
    begun_s_ago: float  # if it goes on with a validation that an earlier job began
    first_load: str | None  # the probe whose workers are started at once
    load_only: list[str] | None  # the addresses of a job's GPUs; the others do not count as untested
    lock_only: list[str]  # the GPUs that every load probe is given, by any name; others may load the rest meanwhile
    counts_as_a_load: bool  # for a patrol, which goes by when each node was last under load
    whole_node: bool  # A process on any GPU keeps the load off all of them.
    site_checks_stop_at: float  # on the monotonic clock, where a short deadline must leave time for the load
    login_stays: bool  # The controller keeps its ssh connection open until the job has ended.


class JobPlan(_Stamps):
    level: str
    probes: dict[str, Json]  # each one's options
    model_thresholds: dict[str, Json]
    runtime: RuntimePlan
    host_root: str
    allow_cpu: bool
    check_mode: bool
    delay_s: float
    lock_wait_s: float
    reconnect_s: float
    expected_s: float
    deadline_s: float
