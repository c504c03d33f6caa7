"""The NCCL probe's part of a record."""

from __future__ import annotations

from typing import TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.options import NcclOptions
from ..._core.record import PartEntry, View

# The ids of a record's two `NcclGroup` entries: all GPUs over NVLink or PCIe, and all GPUs through the EFA cards.
ALL_GPUS, EFA_LOOPBACK = "all", "loopback"


class NcclParameters(NcclOptions):
    loopback: bool


class TeamChecks(TypedDict):
    """The keys that the result of every NCCL run has, whether it used all GPUs, a pair of GPUs or a port's loopback."""

    wrong_elements: int
    self_check: bool  # True if the data check noticed an element that was corrupted on purpose.
    transports: list[str]  # how NCCL's log says that data moved, such as "P2P" or "SHM"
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
    all_reduce_gbs: float | None  # Each rate is a bus bandwidth, as nccl-tests defines it.
    all_gather_gbs: float | None
    reduce_scatter_gbs: float | None
    all_to_all_gbs: float | None
    all_reduce_us: float | None  # Each latency is of one call with 16 bytes for each rank.
    all_gather_us: float | None
    reduce_scatter_us: float | None
    all_to_all_us: float | None
    size_bytes: int | None  # On a slow path or a small GPU this is less than the option `size`.
    nccl_version: str | None
    nvls: bool  # NCCL has NVLS, in which the NVSwitches do a collective's sums.
    nvls_expected: bool | None  # The GPUs and their NVSwitches support NVLS.
    nvls_turned_off: bool | None  # The site's settings turn NVLS off.
    # CUDA's error from setting up NVLS. If it stopped NCCL, the other keys are from a second try without NVLS.
    nvls_failure: str | None
    over_nvlink: list[str]  # the ids of the GPU-to-GPU connections that NCCL made where there should be NVLinks
    fell_back: list[str]  # the links in `over_nvlink` on which NCCL did not use the NVLinks
    peer_access_settings: list[str]  # the site's NCCL variables that can keep NCCL off the NVLinks
    pairs: list[PairTrial]  # Pairs are tried only if the whole group did badly.


class NcclPort(PartEntry, TeamChecks):
    gpus: list[str]  # the two GPUs between which the loopback ran
    rate_gbit: float | None
    distances: list[str]  # how far the port is from each of the two GPUs in the PCIe tree, such as "switch"
    gpu_direct: int  # how many of the two GPUs used GPUDirect RDMA
    loopback_gbs: float | None  # twice the bus bandwidth, as both ranks send through the port
    first_loopback_gbs: float | None  # the first try's rate, if there was a second try
    first_trouble: Trouble | None  # why one of two tries did not finish, if the other did
    # If the port did badly between `gpus` but well between two other GPUs, these are the other two.
    better_between: list[str] | None
    jointly: bool  # The port was tested only in the loopback of all EFA cards, so it has no rate of its own.
    # The percentage of the bytes sent by NCCL that showed up in the port's traffic counter.
    carried_percent: float | None
    ports_in_log: list[str]  # the ports that NCCL's log names
    new_errors: dict[str, int]  # the counters that grew during `watched_s`
    watched_s: float


GroupView = View[NcclParameters, NcclGroup]
PortView = View[NcclParameters, NcclPort]
