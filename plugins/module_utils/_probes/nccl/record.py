"""The NCCL probe's part of a record."""

from __future__ import annotations

from typing import TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.options import NcclOptions
from ..._core.record import PartEntry, View

ALL_GPUS, EFA_LOOPBACK = "all", "loopback"  # the groups' ids


class NcclParameters(NcclOptions):
    loopback: bool


class TeamChecks(TypedDict):
    """What every run of a team tells."""

    wrong_elements: int
    self_check: bool
    transports: list[str]
    trouble: Trouble | None
    shared: bool


class WeakestRoute(TypedDict):
    """The weakest of the routes among some GPUs."""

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
    size_bytes: int | None  # less than was asked for, on a slow path or a small card
    nccl_version: str | None
    nvls: bool
    nvls_expected: bool | None  # The GPUs and their switches have it.
    nvls_turned_off: bool | None  # by the site's settings
    nvls_failure: str | None  # CUDA's error. If that stopped NCCL, the other keys are of a second try without NVLS.
    over_nvlink: list[str]  # the links that NCCL connected and that have NVLinks
    fell_back: list[str]  # those of them that it did not run over NVLink
    peer_access_settings: list[str]  # the site's settings that can cause that
    pairs: list[PairTrial]  # only if the whole group was not sound


class NcclPort(PartEntry, TeamChecks):
    gpus: list[str]  # the two between which it looped
    rate_gbit: float | None
    distances: list[str]  # from the port to each of them
    gpu_direct: int  # how many of them it reached without a copy in host memory
    loopback_gbs: float | None
    first_loopback_gbs: float | None  # if it was tried again
    first_trouble: Trouble | None  # if the second try then finished
    better_between: list[str] | None  # two other GPUs, between which it did well
    jointly: bool  # It was one of many in the group's loopback, so it has no rate of its own.
    carried_percent: float | None  # of the test's bytes, by its own counter
    ports_in_log: list[str]
    new_errors: dict[str, int]
    watched_s: float


GroupView = View[NcclParameters, NcclGroup]
PortView = View[NcclParameters, NcclPort]
