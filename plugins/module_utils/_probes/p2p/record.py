"""What the peer-to-peer probe saves of each GPU and each link.

A *link* is one direction between two GPUs, and a *pair* is both directions.
"""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._core.problem import SavedProblem
from ..._core.record import LoadedGpu, NodeEntry, PartEntry, View
from ..._hardware.pci.links import Distance, HopErrors
from ..._rules.blame import Link

Pair = tuple[str, str]  # two GPUs' PCI addresses, the lower first
# How the data is moved.
Means = Literal["copy_engine", "kernel_stores", "kernel_loads"]
FailureKind = Literal["no_access", "hung", "device_error", "crashed", "nothing_arrived", "wrong_sender", "corrupt"]
STALLS: tuple[FailureKind, ...] = ("hung", "device_error", "crashed")  # failures that stop the worker
# Copies over PCIe are this many times smaller. PCIe is about that much slower than NVLink, so they take as long.
_PCIE_SIZE_DIVISOR = 8


class P2pParameters(TypedDict):
    size_bytes: int
    copies: int


class _FailureDetails(TypedDict, total=False):
    means: Means
    wrong_bytes: int
    sender: str  # for "wrong_sender": the GPU whose data arrived instead
    message: str  # for "device_error" and "crashed": how the worker ended


class LinkFailure(_FailureDetails):
    kind: FailureKind


class LinkMeasurements(TypedDict, total=False):
    p2p_gbs: float | None  # the copy engine's median rate, this way alone
    p2p_both_ways_gbs: float | None  # the total of both directions, copying at the same time
    p2p_latency_us: float | None  # the time that the target takes to load one word from the source
    fault: LinkFailure | None


class P2pLink(PartEntry, LinkMeasurements):
    medium: str  # "nvswitch", "nvlink" or "pcie"
    nvlinks: int
    distance: Distance | None  # on PCIe, what the path crosses
    line_rate_gbs: float | None  # the limit one way
    shared: bool  # Another process was using one of the link's GPUs.


class NewErrors(TypedDict, total=False):
    """A GPU's errors during the probe. Only the counters that grew and the PCIe hops that had errors are listed."""

    nvlink_errors: dict[str, int] | None
    pcie_counters: dict[str, int] | None
    pcie_hops: list[HopErrors] | None
    watched_s: float | None


class P2pGpu(LoadedGpu, NewErrors, total=False):
    p2p_send_gbs: float | None  # the median rate of its outgoing links
    p2p_receive_gbs: float | None  # the median rate of its incoming links
    iommu_mode: str | None  # only for a GPU that has a broken link
    acs_redirect_at: list[str] | None  # the ports above such a GPU where ACS redirects; None without root


class P2pNode(NodeEntry, total=False):
    interruption: SavedProblem  # why a worker ended early, if no GPU or pair could be blamed


LinkView = View[P2pParameters, P2pLink]
GpuView = View[P2pParameters, P2pGpu]


def copy_bytes(parameters: P2pParameters, nvlinks: int) -> int:
    """Return the size of each copy on a link with this many NVLinks."""
    return parameters["size_bytes"] // (1 if nvlinks else _PCIE_SIZE_DIVISOR)


def pair_of(link: Link) -> Pair:
    return min(link), max(link)
