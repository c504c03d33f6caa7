"""The network test's messages between a node and the controller: the node's ports, its trials, and their results."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.rendezvous import MultiNodeRanks
from ..._core.telemetry import MemoryErrorsUnderLoad
from ..._hardware.pci.links import Distance
from ..._hardware.rdma.counters import PortLoad

# The kinds of trial (one NCCL measurement). Two nodes test one rail alone ("rail"), all rails at once ("together"), or
# one node's rail against a different rail of the other ("crossing"). Many nodes test all rails at once ("group").
# Over NVLink, two trays of a rack run together ("trays"), and then all trays of an NVLink domain ("domain").
TrialKind = Literal["rail", "together", "crossing", "group", "trays", "domain"]
OVER_NVLINK: tuple[TrialKind, ...] = ("trays", "domain")


class Rail(TypedDict):
    """An RDMA port and its nearest GPU."""

    port: str
    slot: str  # the PCI address of the port's card, and the port's number
    model: str | None
    fabric: str
    rate_gbit: float | None
    plane: int | None  # Some fabrics are split into separate networks, called planes. This is the port's plane.
    gpu: str
    distance: Distance  # on the PCIe tree, between the port and the GPU
    gpu_link_gbs: float | None  # what the GPU's PCIe link can carry


class NvlinkDiscovery(TypedDict):
    """A tray's NVLink domain, and what keeps NCCL from using it."""

    domain: str
    turned_off_by: list[str]  # the names of the site's NCCL variables that turn multi-node NVLink off
    lacks_imex: str | None  # what the tray lacks: IMEX itself, or a channel


class NetworkDiscovery(TypedDict):
    """What the controller must know about a node to plan its network tests."""

    address: str  # the IP address at which other nodes can connect to this node
    rails: list[Rail]
    ports_left_out: list[str]  # the node's RDMA ports, if NCCL_IB_HCA selects none of them
    plugin: str | None  # the network or the plugin that the site's settings name for NCCL
    gpus: list[str]
    memory_bytes: int | None  # the memory of the GPU that has the least
    rack: str | None  # as the hardware names it
    nvlink: NvlinkDiscovery | None  # None unless the node is a tray in an NVLink domain


class RankAssignment(MultiNodeRanks):
    """The ranks that this node runs in one trial."""

    trial: str  # the trial's id
    kind: TrialKind
    gpus: list[str]
    ports: list[str]  # If this is empty, the trial runs over the network that the site's NCCL chooses.
    # Make NCCL use TCP, because the nodes have no rail in common, though some of them have RDMA ports.
    force_sockets: bool


class SchedulePhase(TypedDict):
    """Trials that run at the same time within one pairing (two or more nodes that are tested together).

    A node's schedule is a list of such phases.
    """

    pairing: str  # the pairing's id
    assignments: list[RankAssignment]
    wait_until_s: float  # Wait for the other nodes until this long after the probe job began.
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
    met: bool  # The nodes reached each other over TCP, which they do before NCCL starts.
    connected: bool  # After the nodes had reached each other, NCCL connected the ranks.
    trouble: Trouble | None
    shared: bool  # Another process was using one of the GPUs.
    over_nvswitches: bool  # NVSwitches join this node's GPUs in the trial.
    in_node_gbs: float | None  # the rate that NCCL's ring algorithm can reach on the links between this node's own GPUs
    sent_bytes: int
    loads: dict[str, PortLoad]  # what each port sent and the errors that it counted, by port id


class ScheduleResults(TypedDict):
    trials: dict[str, TrialResult]  # by trial id
    ecc: dict[str, MemoryErrorsUnderLoad]  # by PCI address, for the GPUs that had new memory errors
