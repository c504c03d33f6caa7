"""The record of the network test. The controller puts it together from what both nodes of each pair measured.

A node's record includes its partners' results with other nodes. So the rules need no other node's record, and it can
be judged again and merged like any other record.
"""

from __future__ import annotations

from typing import Optional, TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.options import NcclOptions
from ..._core.record import JudgedNode, PartEntry, View
from ..._core.telemetry import MemoryErrorsUnderLoad
from .schedule import NvlinkDiscovery, SchedulePhase

# A trial (one NCCL measurement) in the short form that records store:
# [GB/s, nominal GB/s, typical GB/s, wrong elements].
# The first figure is 0 if the trial did not finish or gave wrong data.
TrialSummary = list[Optional[float]]


class InternodeParameters(NcclOptions):
    group: str | None
    rack: str | None
    address: str | None
    ports: list[int]  # the first and the last TCP port on which the node may listen
    cross_rails: bool
    # The trials that the node runs in this round. If empty, the node only reports its ports and its address.
    agenda: list[SchedulePhase]


class CommonCause(TypedDict):
    """What several bad network paths have in common, such as the rack that they leave or the rail that they use."""

    racks: list[str]
    rails: list[int]
    bad_paths: int
    paths: int


class Trial(TypedDict):
    """A pair's result on one rail, or on all rails together."""

    rail: int | None  # None for all rails together
    port: str | None
    gbs: float | None  # the all-reduce's bus bandwidth
    nominal_gbs: float | None  # what the ports can carry
    # The usual rate of the same trial on similar pairs across the fleet. None if rates are not judged.
    typical_gbs: float | None
    latency_us: float | None
    wrong_elements: int
    self_check: bool
    transport: str | None
    gpu_direct: bool | None  # None over sockets
    partner_gpu_direct: bool | None
    trouble: Trouble | None
    partner_elsewhere: list[TrialSummary]  # the partner's trials on this rail with other nodes
    common_cause: CommonCause | None


class Crossing(TypedDict):
    """A trial from one rail of this node to another rail of its partner. Each of the two rails did well alone."""

    rail: int
    partner_rail: int
    gbs: float | None
    rails_gbs: float | None  # what the slower of the two rails reached alone. None if rates are not judged.
    wrong_elements: int
    self_check: bool
    trouble: Trouble | None


class InternodePair(PartEntry):
    partner: str
    partner_rack: str | None
    round: int
    far: bool  # The two nodes are in different racks or, without racks, far apart in the inventory.
    over_sockets: bool  # The pair ran over TCP: the nodes have no rail in common, and NCCL used no network plugin.
    trials: list[Trial]
    crossings: list[Crossing] | None  # None without the option cross_rails
    void: str | None  # why the pair gave no result, such as that the partner died
    unmet: str | None  # why the two nodes could not connect
    unmet_here: bool  # This node listened for a trial, and the partner could not connect to it.
    reached_here: bool  # This node listened for a trial, and the partner connected to it.


class InternodePort(PartEntry):
    rail: int
    rail_gbs: float | None  # the port's best rate with any partner
    over_sockets: bool  # NCCL used sockets in place of this port.
    lacks_gpu_direct: bool | None  # The port should have used GPUDirect RDMA, and did not.
    # No pair of nodes could exchange data over this rail, and it is not on the node's main kind of card. It may be a
    # storage port, for example.
    leads_nowhere: bool
    new_errors: dict[str, int]
    watched_s: float


class InternodeGroup(PartEntry):
    """An all-reduce over the good nodes of a rack, or of the whole fleet."""

    nodes: int
    internode_gbs: float | None
    internode_us: float | None
    typical_gbs: float | None  # the median rate that these nodes reached in their good pairs
    wrong_elements: int
    self_check: bool
    trouble: Trouble | None
    void: str | None  # why the group gave no result, such as that a node died


class InternodeDomain(PartEntry):
    """What a tray measured over NVLink with other trays of its NVLink domain."""

    nvlink_gbs: float | None  # the tray's best rate with any other tray
    pairs: list[InternodePair]  # each has one trial, of all GPUs of both trays
    trays_with_same_fault: list[str]  # if this tray did badly: it, and the domain's others with the same symptom
    collective: InternodeGroup | None  # over all the domain's sound trays
    collective_fell_back: bool  # Some of that collective's data went over the network.


class NvlinkParticipation(NvlinkDiscovery):
    trays: int  # how many trays of the domain were in the rounds
    able_trays: int  # how many of those had IMEX, and settings that allow NVLink


class InternodeNode(JudgedNode):
    rack: str | None  # the rack that the user names, or else the hardware
    nvlink: NvlinkParticipation | None  # None unless the node is a tray in an NVLink domain
    address: str | None  # where the node listened
    ports_left_out: list[str] | None  # the node's RDMA ports, if NCCL_IB_HCA selects none of them
    plugin: str | None  # the network or the plugin that the site's settings name for NCCL
    # If this node fell back to TCP sockets while a partner used an NCCL plugin: the name of that plugin's network.
    partners_network: str | None
    rack_mates: int | None  # how many other nodes of its rack took part
    ecc: dict[str, MemoryErrorsUnderLoad] | None  # the GPUs whose counters grew


NodeView = View[InternodeParameters, InternodeNode]
PortView = View[InternodeParameters, InternodePort]
PairView = View[InternodeParameters, InternodePair]
DomainView = View[InternodeParameters, InternodeDomain]
GroupView = View[InternodeParameters, InternodeGroup]
