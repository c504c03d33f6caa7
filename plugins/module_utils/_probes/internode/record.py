"""The record of the test between nodes. The controller puts it together from what both ends of each pair measured.

It holds enough of the partners' other results to be judged alone, so that it can be merged like any other record.
"""

from __future__ import annotations

from typing import Optional, TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.options import NcclOptions
from ..._core.record import JudgedNode, PartEntry, View
from ..._core.telemetry import MemoryErrorsUnderLoad
from .schedule import SchedulePhase

# GB/s, or 0 if it did not finish or was wrong; what the ports can carry; what like trials reach; and wrong elements.
TrialRate = list[Optional[float]]


class InternodeParameters(NcclOptions):
    group: str | None
    rack: str | None
    address: str | None
    ports: list[int]  # the first and the last
    cross_rails: bool
    agenda: list[SchedulePhase]


class CommonCause(TypedDict):
    racks: list[str]
    rails: list[int]
    bad_paths: int
    paths: int


class Trial(TypedDict):
    """One rail of a pair, or all together."""

    rail: int | None
    port: str | None
    gbs: float | None
    nominal_gbs: float | None
    typical_gbs: float | None
    latency_us: float | None
    wrong_elements: int
    self_check: bool
    transport: str | None
    gpu_direct: bool | None  # Null over sockets.
    partner_gpu_direct: bool | None
    trouble: Trouble | None
    partner_elsewhere: list[TrialRate]  # on this rail, with other nodes
    common_cause: CommonCause | None


class Crossing(TypedDict):
    """From one rail of this node to another rail of its partner. Both did well by themselves."""

    rail: int
    partner_rail: int
    gbs: float | None
    rails_gbs: float | None  # what the slower of the two reached, if rates are judged
    wrong_elements: int
    self_check: bool
    trouble: Trouble | None


class InternodePair(PartEntry):
    partner: str
    partner_rack: str | None
    round: int
    far: bool  # The two are in different racks, or far apart in the inventory.
    over_sockets: bool  # They have no rail in common, and NCCL used no plugin.
    trials: list[Trial]
    crossings: list[Crossing] | None  # if they were asked for
    void: str | None  # why it says nothing of this node
    unmet: str | None  # why the ranks could not connect
    unmet_here: bool  # It was this node that listened in vain.
    reached_here: bool


class InternodePort(PartEntry):
    rail: int
    rail_gbs: float | None  # its best with any partner
    over_sockets: bool
    lacks_gpu_direct: bool | None  # It did without, though it is built for it.
    leads_nowhere: bool  # It is beside the main rails, and no two nodes could use it.
    new_errors: dict[str, int]
    watched_s: float


class InternodeGroup(PartEntry):
    nodes: int
    internode_gbs: float | None
    internode_us: float | None
    typical_gbs: float | None  # of pairs
    wrong_elements: int
    self_check: bool
    trouble: Trouble | None
    void: str | None


class InternodeNode(JudgedNode):
    address: str | None
    ports_left_out: list[str] | None  # by NCCL_IB_HCA, if that leaves it none
    plugin: str | None  # the network or the plugin that its settings name for NCCL
    partners_network: str | None  # what a partner with no RDMA port ran over, while this node ran over sockets
    rack_mates: int | None  # the other nodes of its rack that took part
    ecc: dict[str, MemoryErrorsUnderLoad] | None


NodeView = View[InternodeParameters, InternodeNode]
PortView = View[InternodeParameters, InternodePort]
PairView = View[InternodeParameters, InternodePair]
GroupView = View[InternodeParameters, InternodeGroup]
