"""Finds what may slow each rank of a running job: its hardware, or something that competes with it.

Ranks that wait look busy and run at their top clock, and the busiest GPU is rightly held back by its power limit. So
neither a high utilisation nor a clock under a power cap is a cause.
"""

from __future__ import annotations

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, cast

from ...module_utils._core.finding import Finding, check_named
from ...module_utils._core.subject import gpu_subject
from ...module_utils._probes.watch.record import WatchedGpu
from ...module_utils._probes.watch.rules import LASTING_SHARE, NVLINK_ERRORS, PCIE_ERRORS, slowdown_of
from ...module_utils._rules.ports import ERRORS
from .._runs.run import Verdict
from .diagnosis import failures_and_warnings, finding_in_words
from .ranks import Rank

_LOW_SHARE_OF_USUAL = 0.9
_STORAGE_SHARE = 0.3
_CHILDRENS_STORAGE_SHARE = 0.5
# A GPU is much busier than the others if its SM activity is higher by both this factor and these percentage points.
_BUSIER_FACTOR, _BUSIER_POINTS = 1.25, 15
_FEWEST_TO_COMPARE = 3


class RankCause(NamedTuple):
    family: Literal["hardware", "contention"]
    kind: str  # equal for all ranks that have the same trouble
    words: str  # completes "rank 3, which ..."
    port: str | None = None
    delays_the_host: bool = False  # If this holds a rank up, the rank launches late, and NCCL shows that.


def reading_of(gpu: WatchedGpu, key: str) -> float | None:
    """Return one of the GPU's readings, or one of the figures of its activity."""
    return cast("float | None", gpu.get(key, (gpu["activity"] or {}).get(key)))


class LikeGpus:
    """The job's GPUs of each model. Host names that share one GPU count it once."""

    def __init__(self, ranks: Iterable[Rank]) -> None:
        self._by_model: dict[str | None, dict[str | None, WatchedGpu]] = defaultdict(dict)
        for rank in ranks:
            if rank.gpu and rank.gpu["tested"]:
                self._by_model[rank.gpu["name"]][rank.gpu["uuid"]] = rank.gpu
        self._usual_of_model = functools.cache(self._median)

    def count(self, gpu: WatchedGpu) -> int:
        return len(self._by_model[gpu["name"]])

    def usual(self, gpu: WatchedGpu, key: str) -> float | None:
        """Return the median reading of the like GPUs that are not in a slowdown. None if the GPU has no like."""
        return self._usual_of_model(gpu["name"], key) if self.count(gpu) > 1 else None

    def _median(self, model: str | None, key: str) -> float | None:
        readings = (reading_of(gpu, key) for gpu in self._by_model[model].values() if not slowdown_of(gpu))
        known = [reading for reading in readings if reading is not None]
        return statistics.median_high(known) if known else None


def _is_low(value: float | None, usual: float | None) -> bool:
    return bool(value and usual and value < _LOW_SHARE_OF_USUAL * usual)


def _clock_cause(gpu: WatchedGpu, like: LikeGpus) -> RankCause | None:
    usual_mhz, shares = like.usual(gpu, "sm_mhz"), gpu["clock_events"] or {}
    others = f"; the others run at {usual_mhz:,.0f}" if usual_mhz else ""
    if slowdown := slowdown_of(gpu):
        clock = f" at {gpu['slowed_sm_mhz']:,.0f} MHz{others}" if gpu["slowed_sm_mhz"] else ""
        return RankCause("hardware", slowdown[0], f"is in {slowdown[0]}{clock}")
    if shares.get("power_cap", 0) >= LASTING_SHARE:
        if _is_low(gpu["power_limit_w"], usual_w := like.usual(gpu, "power_limit_w")):
            words = f"is held at its power limit of {gpu['power_limit_w']:,.0f} W; the others may draw {usual_w:,.0f}"
            return RankCause("hardware", "a low power limit", words)
    elif shares.get("idle", 0) < LASTING_SHARE and _is_low(gpu["sm_mhz"], usual_mhz):
        return RankCause("hardware", "a low clock", f"runs at {gpu['sm_mhz']:,.0f} MHz{others}")
    if shares.get("idle", 0) < LASTING_SHARE and _is_low(gpu["memory_mhz"], usual := like.usual(gpu, "memory_mhz")):
        words = f"runs its memory at {gpu['memory_mhz']:,.0f} MHz; the others run theirs at {usual:,.0f}"
        return RankCause("hardware", "a low memory clock", words)
    return None


def _slows_a_job(finding: Finding) -> bool:
    """Whether the finding is of hardware that is failing now, and not of a setting or of an earlier run."""
    is_of_errors_under_the_job = finding["check"] in (NVLINK_ERRORS.name, PCIE_ERRORS.name, ERRORS.name)
    return (
        "service" in finding["repair"]
        and "earlier" not in finding
        and (finding["status"] == "fail" or is_of_errors_under_the_job)
    )


def _faults(rank: Rank, verdict: Verdict, has_a_slowdown: bool) -> Iterator[RankCause]:
    own_gpu = gpu_subject(rank.gpu["pci_address"]) if rank.gpu else None
    for finding in sorted(filter(_slows_a_job, failures_and_warnings(verdict)), key=lambda found: not found["gpu"]):
        subject, check = finding["subject"], check_named(finding["check"])
        if has_a_slowdown and check and check.of_heat:
            continue
        # If the rank's GPU is not known, a GPU that is lost or failing on its node is the likeliest.
        if subject == own_gpu or (subject["kind"] == "gpu" and not own_gpu):
            yield RankCause("hardware", finding["check"], f"has {finding_in_words(finding)}")
        elif subject["kind"] == "port":
            words = f"is on a node whose port {subject['id']} has {finding_in_words(finding)}"
            yield RankCause("hardware", finding["check"], words, subject["id"])
        elif subject["kind"] == "node":
            yield RankCause("hardware", finding["check"], f"is on a node that has {finding_in_words(finding)}")


def _contention(rank: Rank, is_late: bool) -> Iterator[RankCause]:
    if rank.other_users:
        users = ", ".join(f"{user['name'] or '?'} (pid {user['pid']})" for user in rank.other_users[:3])
        yield RankCause("contention", "another process on the GPU", f"shares its GPU with {users}, not of this job")
    if not (process := rank.process):
        return
    if (share := process["waiting_for_cpu"]) >= LASTING_SHARE:
        yield RankCause("contention", "a lack of CPU", f"waits for a CPU {share:.0%} of the time", delays_the_host=True)
    if (share := process["waiting_for_storage"]) >= _STORAGE_SHARE:
        yield RankCause(
            "contention", "a wait for storage", f"waits for storage {share:.0%} of the time", delays_the_host=True
        )
    # A data loader that reads ahead waits for storage all the time, so that explains only a rank that is late.
    elif is_late and (share := process["children_waiting_for_storage"]) >= _CHILDRENS_STORAGE_SHARE:
        words = f"has child processes that wait for storage {share:.0%} of the time"
        yield RankCause("contention", "a wait for storage", words, delays_the_host=True)


def causes_of(rank: Rank, like: LikeGpus, verdicts: Mapping[str, Verdict], is_late: bool) -> list[RankCause]:
    """Return what may slow the rank, the likeliest first."""
    found = []
    if rank.gpu and rank.gpu["tested"] and (clock := _clock_cause(rank.gpu, like)):
        found.append(clock)
    if rank.host:
        found += _faults(rank, verdicts[rank.host], bool(rank.gpu and slowdown_of(rank.gpu)))
    return [*found, *_contention(rank, is_late)]


def much_busier_rank(ranks: list[Rank], like: LikeGpus) -> Rank | None:
    """Return the one rank whose GPU works far longer than the job's other GPUs, if there is just one.

    If the hosts wait for their GPUs at every step, a slow GPU launches its collectives on time, and only this shows it.
    """
    busier = []
    for rank in ranks:
        if rank.gpu and like.count(rank.gpu) >= _FEWEST_TO_COMPARE:
            own, usual = reading_of(rank.gpu, "sm_percent"), like.usual(rank.gpu, "sm_percent")
            if own and usual is not None and own >= max(_BUSIER_FACTOR * usual, usual + _BUSIER_POINTS):
                busier.append(rank)
    return busier[0] if len(busier) == 1 else None
