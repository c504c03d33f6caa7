"""The peer probe's part of a record."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._core.problem import SavedProblem
from ..._core.record import LoadedGpu, NodeEntry, PartEntry, View
from ..._hardware.pci.links import Distance, HopErrors
from ..._rules.blame import Link

Pair = tuple[str, str]  # two GPUs' addresses, the lower first
Means = Literal["copy_engine", "kernel_stores", "kernel_loads"]
FailureKind = Literal["no_access", "hung", "device_error", "crashed", "nothing_arrived", "wrong_sender", "corrupt"]
STALLS: tuple[FailureKind, ...] = ("hung", "device_error", "crashed")  # After these a worker cannot go on.
_PCIE_SIZE_DIVISOR = 8  # PCIe has about an eighth of NVLink's rate, so its copies take as long.


class P2pParameters(TypedDict):
    size_bytes: int
    copies: int


class _FaultDetails(TypedDict, total=False):
    means: Means
    wrong_bytes: int
    sender: str  # the GPU whose data arrived
    message: str  # how the worker ended


class LinkFailure(_FaultDetails):
    kind: FailureKind


class LinkMeasurements(TypedDict, total=False):
    p2p_gbs: float | None
    p2p_both_ways_gbs: float | None  # of both directions together
    p2p_latency_us: float | None
    fault: LinkFailure | None


class P2pLink(PartEntry, LinkMeasurements):
    medium: str
    nvlinks: int
    distance: Distance | None
    line_rate_gbs: float | None
    shared: bool  # Others used one of its GPUs too.


class NewErrors(TypedDict, total=False):
    """Only the counters that grew, and the hops that had errors."""

    nvlink_errors: dict[str, int] | None
    pcie_counters: dict[str, int] | None
    pcie_hops: list[HopErrors] | None
    watched_s: float | None


class P2pGpu(LoadedGpu, NewErrors, total=False):
    p2p_send_gbs: float | None
    p2p_receive_gbs: float | None
    # Read only where one of its links has a fault.
    iommu_mode: str | None
    acs_redirect_at: list[str] | None


class P2pNode(NodeEntry, total=False):
    interruption: SavedProblem  # what ended a worker, if no GPU or pair was found to cause it


LinkView = View[P2pParameters, P2pLink]
GpuView = View[P2pParameters, P2pGpu]


def copy_bytes(parameters: P2pParameters, nvlinks: int) -> int:
    return parameters["size_bytes"] // (1 if nvlinks else _PCIE_SIZE_DIVISOR)


def pair_of(link: Link) -> Pair:
    return min(link), max(link)
