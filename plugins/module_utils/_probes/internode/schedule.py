"""What the controller tells a node to do in a round, and what the node answers."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._collectives.definitions import MultiNodeRanks, Trouble
from ..._core.telemetry import MemoryErrorsUnderLoad
from ..._hardware.pci.links import Distance
from ..._hardware.rdma.counters import PortLoad

TrialKind = Literal["rail", "together", "crossing", "group"]


class Rail(TypedDict):
    """A port, and the GPU that drives it."""

    port: str
    slot: str  # its card's PCI address
    model: str | None
    fabric: str
    rate_gbit: float | None
    plane: int | None  # if the fabric has several. Nothing leads from one to another.
    gpu: str
    distance: Distance  # between the two
    gpu_link_gbs: float | None  # what the GPU's PCIe link can carry


class NetworkDiscovery(TypedDict):
    """What the controller must know of a node to plan its rounds."""

    address: str
    rails: list[Rail]
    ports_left_out: list[str]  # by NCCL_IB_HCA, if that leaves it no rail
    plugin: str | None  # the network or the plugin that the site's settings name for NCCL
    gpus: list[str]
    memory_bytes: int | None  # of the smallest GPU


class RankAssignment(MultiNodeRanks):
    """This node's part in one team."""

    trial: str
    kind: TrialKind
    gpus: list[str]
    ports: list[str]  # With none it runs over the network that the site's NCCL chooses.
    force_sockets: bool  # Some of the nodes have RDMA ports, but they have no rail in common.


class SchedulePhase(TypedDict):
    """Teams that run at the same time."""

    meeting: str
    seats: list[RankAssignment]
    by_s: float  # The other nodes must have come this long after the job began.
    size_bytes: int
    repeats: int
    step_timeout_s: float


class TrialResult(TypedDict):
    """What came of a seat."""

    gbs: float | None
    latency_us: float | None
    wrong_elements: int
    self_check: bool
    transport: str | None
    gpu_direct: bool | None
    met: bool  # at the venue
    connected: bool  # by NCCL
    trouble: Trouble | None
    shared: bool
    over_nvswitches: bool  # They join the node's own GPUs in this team.
    inner_gbs: float | None  # what a ring can get through the node's own links
    sent_bytes: int
    loads: dict[str, PortLoad]  # by port


class ScheduleResults(TypedDict):
    sittings: dict[str, TrialResult]  # by trial
    ecc: dict[str, MemoryErrorsUnderLoad]  # of the GPUs whose counters grew
