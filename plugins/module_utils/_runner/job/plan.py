"""The plan that the controller sends to a node's probe job: what to install, and which probes to run."""

from __future__ import annotations

from typing import TypedDict

from ..._core.untyped import Json
from ..._runtime.command_lookup import WantedCommand
from ..._runtime.packages import NcclPolicy


class RuntimePlan(TypedDict):
    """How to set up the workers' environment. Most keys come from the variables gpu_runtime_*."""

    install: bool
    path: str | None
    wheelhouse: str | None
    carry_wheelhouse: str | None  # The wheelhouse's path on the controller, if the controller has one to copy.
    cuda: str
    with_cublas: bool
    with_command: bool  # Whether to install the libraries of the command fleetcheck-gpu too.
    nccl: NcclPolicy


class _CommandRefresh(TypedDict, total=False):
    """What is needed to update a node's fleetcheck-gpu. It is sent only after the node says that its copy is stale."""

    content: Json  # A CommandContent without its `code`.
    code: str  # The command's code, packed.


class CommandPlan(_CommandRefresh):
    """Lets the job find out whether the node's installed command fleetcheck-gpu is stale, and refresh it."""

    wanted: WantedCommand
    refreshes: bool  # Whether to refresh a stale command, and not only report it.


class _OptionalKeys(TypedDict, total=False):
    command: CommandPlan | None
    run: str  # The id of the controller's process. A run that is stopped uses it to cancel only its own probe jobs.
    validation: str  # Identifies this one validation of the host. A playbook may validate a host several times.
    id: str  # Identifies this one job. With rounds between nodes, a validation has several.
    run_id: str  # The name of the run's folder on the controller.
    begun_s_ago: float  # Seconds since the validation began. Set only if an earlier probe job began it.
    first_load: str | None  # The first load probe. Its workers are started while the probes are still being imported.
    # In a prolog: the GPUs of the user's job. The other GPUs get no load, and are not reported as untested.
    load_only: list[str] | None
    lock_only: list[str]  # Lock only these GPUs, so that other prologs may load the node's other GPUs meanwhile.
    # Whether to record the time of this load test on the node. A patrol reads that time to choose the nodes to test.
    counts_as_a_load: bool
    whole_node: bool  # If true, no GPU is loaded while another process is using any GPU of the node.
    # When the site's own check commands must end (monotonic clock), so that time is left for the load probes.
    site_checks_stop_at: float
    login_stays: bool  # The controller keeps its ssh connection open until the job has ended.


class JobPlan(_OptionalKeys):
    level: str
    probes: dict[str, Json]  # Each probe's options, keyed by the probe's name.
    model_thresholds: dict[str, Json]
    runtime: RuntimePlan
    host_root: str
    allow_cpu: bool
    check_mode: bool
    delay_s: float  # How long to wait before probing, so that the nodes do not all start their loads at once.
    lock_wait_s: float  # How long to wait for another run that is loading this node.
    reconnect_s: float  # How long the controller keeps trying to reach a node that has stopped answering.
    expected_s: float  # How long the job should take, for progress messages.
    deadline_s: float  # The job stops itself after this time.
