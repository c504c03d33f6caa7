"""The NCCL probe's part of a record."""

from __future__ import annotations

from typing import TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.options import NcclOptions
from ..._core.record import PartEntry, View

# The ids of the two groups: all GPUs over their own links, and all GPUs through the node's EFA cards.
ALL_GPUS, EFA_LOOPBACK = "all", "loopback"


class NcclParameters(NcclOptions):
    loopback: bool


class TeamChecks(TypedDict):
    """The keys that every run of a team has, whether it is of all GPUs, of a pair or of a loopback."""

    wrong_elements: int
    self_check: bool  # An element that was spoiled on purpose was noticed.
    transports: list[str]
    trouble: Trouble | None
    shared: bool  # Another process was using one of the GPUs.


class WeakestRoute(TypedDict):
    """Some GPUs, and the slowest of the routes that join them."""

    gpus: list[str]
    medium: str
    line_rate_gbs: float | None


class PairTrial(WeakestRoute, TeamChecks):
    all_reduce_gbs: float | None


class NcclGroup(PartEntry, WeakestRoute, TeamChecks):
    all_reduce_gbs: float | None
    all_gather_gbs: float | None
    reduce_scatter_gbs: float | None
    all_to_all_gbs: float | None
    all_reduce_us: float | None
    all_gather_us: float | None
    reduce_scatter_us: float | None
    all_to_all_us: float | None
    size_bytes: int | None  # On a slow path or a small GPU this is less than the option `size`.
    nccl_version: str | None
    nvls: bool  # NCCL has NVLS, in which the NVSwitches do a collective's sums.
    nvls_expected: bool | None  # The GPUs and their NVSwitches support NVLS.
    nvls_turned_off: bool | None  # The site's settings turn NVLS off.
    nvls_failure: str | None  # CUDA's error. If it stopped NCCL, the other keys are from a second try without NVLS.
    over_nvlink: list[str]  # the links between GPUs that NCCL used and that have NVLinks
    fell_back: list[str]  # the links in `over_nvlink` on which NCCL did not use the NVLinks
    peer_access_settings: list[str]  # the site's NCCL variables that can cause such a fallback
    pairs: list[PairTrial]  # Pairs are tried only if the whole group did badly.


class NcclPort(PartEntry, TeamChecks):
    gpus: list[str]  # the two GPUs between which the loopback ran
    rate_gbit: float | None
    distances: list[str]  # on the PCIe tree, from the port to each of the two GPUs
    gpu_direct: int  # how many of the two GPUs used GPUDirect RDMA
    loopback_gbs: float | None
    first_loopback_gbs: float | None  # the first try's rate, if there was a second try
    first_trouble: Trouble | None  # why one of two tries did not finish, if the other did
    better_between: list[str] | None  # two other GPUs, between which the port did well
    jointly: bool  # The port was tested only in the loopback of all EFA cards, so it has no rate of its own.
    carried_percent: float | None  # the share of the test's bytes that the port's own counter shows
    ports_in_log: list[str]
    new_errors: dict[str, int]
    watched_s: float


GroupView = View[NcclParameters, NcclGroup]
PortView = View[NcclParameters, NcclPort]
