"""What a node and the controller tell each other: the node's discovery, its schedule of trials, and their results."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.rendezvous import MultiNodeRanks
from ..._core.telemetry import MemoryErrorsUnderLoad
from ..._hardware.pci.links import Distance
from ..._hardware.rdma.counters import PortLoad

# A pair runs one rail alone, all rails together, and perhaps a crossing from one rail to another.
# A group of many nodes runs all rails together.
TrialKind = Literal["rail", "together", "crossing", "group"]


class Rail(TypedDict):
    """An RDMA port and its nearest GPU."""

    port: str
    slot: str  # the PCI address of the port's card, and the port's number
    model: str | None
    fabric: str
    rate_gbit: float | None
    plane: int | None  # A fabric may have several planes, with no route from one to another.
    gpu: str
    distance: Distance  # on the PCIe tree, between the port and the GPU
    gpu_link_gbs: float | None  # what the GPU's PCIe link can carry


class NetworkDiscovery(TypedDict):
    """What the controller must know of a node to plan its rounds."""

    address: str  # at which other nodes can connect to this node
    rails: list[Rail]
    ports_left_out: list[str]  # the node's RDMA ports, if NCCL_IB_HCA selects none of them
    plugin: str | None  # the network or the plugin that the site's settings name for NCCL
    gpus: list[str]
    memory_bytes: int | None  # of the smallest GPU


class RankAssignment(MultiNodeRanks):
    """The ranks that this node runs in one trial."""

    trial: str  # the trial's id
    kind: TrialKind
    gpus: list[str]
    ports: list[str]  # If this is empty, the trial runs over the network that the site's NCCL chooses.
    force_sockets: bool  # Some of the trial's nodes have RDMA ports, but the nodes have no rail in common.


class SchedulePhase(TypedDict):
    """Trials of one pairing that run at the same time. A node's schedule is a list of phases."""

    pairing: str  # the pairing's id
    assignments: list[RankAssignment]
    wait_until_s: float  # Wait for the other nodes until this long after the job began.
    size_bytes: int
    repeats: int
    step_timeout_s: float


class TrialResult(TypedDict):
    """What one node measured in one trial."""

    gbs: float | None
    latency_us: float | None
    wrong_elements: int
    self_check: bool
    transport: str | None
    gpu_direct: bool | None
    met: bool  # The nodes found each other at the rendezvous.
    connected: bool  # After the rendezvous, NCCL connected the ranks.
    trouble: Trouble | None
    shared: bool  # Another process was using one of the GPUs.
    over_nvswitches: bool  # NVSwitches join this node's GPUs in the trial.
    in_node_gbs: float | None  # the rate that a ring can reach on the links between this node's own GPUs
    sent_bytes: int
    loads: dict[str, PortLoad]  # by port


class ScheduleResults(TypedDict):
    trials: dict[str, TrialResult]  # by trial id
    ecc: dict[str, MemoryErrorsUnderLoad]  # by PCI address, for the GPUs that had new memory errors
