"""What the watch probe saves of a user's running job on one node, and its panels on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.panel import Fact, Panel
from ..._core.record import GpuEntry, JudgedNode, PartEntry, View
from ..._core.telemetry import GpuProcess
from ..._core.units import with_unit
from ..._hardware.device import Activity


class WatchParameters(TypedDict):
    duration_s: float
    # How to know the job's processes. If both are None, any process on a GPU may be one.
    slurm_ids: list[str] | None
    pods: list[str] | None
    asks_nccl: bool  # One reply covers the whole job, so only a few of its nodes ask.
    allow_old_nccl: bool


class GpuMeasurements(TypedDict):
    """Clocks, power and temperature are medians over the watch."""

    processes: list[GpuProcess] | None
    sm_mhz: float | None
    memory_mhz: float | None
    power_w: float | None
    temperature_c: float | None
    power_limit_w: float | None
    clock_events: dict[str, float] | None  # for each reason for a lower clock, the share of the samples that had it
    slowed_sm_mhz: float | None  # the clock during a slowdown
    activity: Activity | None  # what the GPU's performance monitoring (GPM) gives
    nvlink_errors: dict[str, int] | None  # only the counters that grew
    pcie_errors: dict[str, int] | None


class WatchedGpu(GpuEntry, GpuMeasurements):
    mig_enabled: bool | None


class WatchedPort(PartEntry):
    sent_gbs: float | None
    new_errors: dict[str, int] | None


class JobProcess(TypedDict):
    """A process that uses one of the node's GPUs."""

    pid: int
    own_pid: int  # the pid in the process's container, which is the one that NCCL gives
    parent: int
    started: int  # in clock ticks after the boot
    belongs_to_job: bool | None  # None if no scheduler's id tells
    rank: int | None  # from its environment
    addresses: list[str] | None  # of its network namespace; None if they are the node's
    has_ended: bool  # during the watch
    stopped: float  # This key and the next three are shares of the watch.
    waiting_for_cpu: float  # of the thread that waited longest
    waiting_for_storage: float
    children_waiting_for_storage: float  # such as a data loader's workers


class LastRank(TypedDict):
    """A rank that was the last to launch a collective, in one communicator."""

    rank: str  # see `rank_key`
    times: int
    still_s: float  # For this long at the end of the watch, the rank was last and launched nothing.


class UnevenCommunicator(TypedDict):
    """A communicator in which some ranks had launched a collective that others had not."""

    id: str
    shape: list[int]  # its nodes and its ranks
    like_communicators: int  # how many of the job's communicators have that shape
    times_uneven: int
    last: list[LastRank]
    still_s: float  # For this long at the end of the watch, its counts were uneven and did not change.
    members: list[str]  # as far as NCCL named them


class NcclWatch(TypedDict):
    """What NCCL said of the whole job during the watch."""

    version: str
    rank_count: int
    samples: int
    communicators: list[UnevenCommunicator]
    silent: list[str]
    troubles: dict[str, str]  # by rank: its error, or a state that most ranks are not in
    numbers: dict[str, int]  # by rank: its number in the job
    has_progressed: bool | None  # None if no reply had a count, as the text form has none while all ranks agree
    all_ranks: list[str] | None  # Only the JSON form gives this and `has_stages`.
    has_stages: bool | None  # Some communicator runs no collectives, as those between a pipeline's stages do not.


class NodeMeasurements(TypedDict):
    processes: list[JobProcess] | None
    addresses: list[str] | None
    nccl: NcclWatch | None
    why_no_nccl: str | None  # as a clause; None also if this node was not to ask
    why_no_processes: str | None


class WatchedNode(JudgedNode, NodeMeasurements):
    pass


GpuView = View[WatchParameters, WatchedGpu]
PortView = View[WatchParameters, WatchedPort]


def gpu_panels(gpu: WatchedGpu, _view: GpuView) -> Iterator[Panel]:
    activity = gpu["activity"] or {}
    yield Fact("SM clock", with_unit(gpu["sm_mhz"], "MHz"))
    yield Fact("Power", with_unit(gpu["power_w"], "W"))
    yield Fact("Temperature", with_unit(gpu["temperature_c"], "°C"))
    yield Fact("SM activity", with_unit(activity.get("sm_percent"), "%"))
    yield Fact("Tensor activity", with_unit(activity.get("tensor_percent"), "%"))
    yield Fact("Memory activity", with_unit(activity.get("memory_percent"), "%"))


def port_panels(port: WatchedPort, _view: PortView) -> Iterator[Panel]:
    yield Fact("Sent by the job", None if port["sent_gbs"] is None else f"{port['sent_gbs']:g} GB/s")
