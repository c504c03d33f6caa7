"""Works out, from NCCL's counts of launched collectives, which ranks the others wait for.

Counts are compared only within one communicator. Lateness spreads: a rank that waits for a slow one is itself late in
its other communicators. So this looks for the late ranks that wait for no other.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._hardware.nccl.status import parse_rank_key
from ...module_utils._probes.watch.record import NcclWatch

# In a healthy job whose hosts launch ahead, a rank has been seen last in a fifth of the samples.
LATE_SHARE = 0.3
FEWEST_SAMPLES = 20
_STUCK_SHARE_OF_WATCH = 0.75


@dataclass
class _Communicator:
    """One communicator, over the samples of all nodes that asked."""

    shape: tuple[int, ...] = ()
    like_count: int = 0  # how many of the job's communicators have this shape
    times_uneven: int = 0
    members: set[str] = field(default_factory=set)
    times_last: Counter[str] = field(default_factory=Counter)
    still_s: dict[str, float] = field(default_factory=dict)
    late: set[str] = field(default_factory=set)


class Lateness(NamedTuple):
    samples: int
    shares: dict[str, float]  # by rank: the highest share of the samples in which it was last in one communicator
    stuck_s: dict[str, float]  # by rank: for how long it has launched nothing, while others wait
    awaited: set[str]  # the late ranks that wait for no other late rank
    late: set[str]
    wait_for_each_other: bool  # Every stuck rank waits for another stuck rank.
    has_unnamed_stuck_ranks: bool  # NCCL's text form does not name half of a communicator or more.


def _merged(watches: list[NcclWatch]) -> list[_Communicator]:
    merged: dict[str, _Communicator] = defaultdict(_Communicator)
    for watch in watches:
        for seen in watch["communicators"]:
            communicator = merged[seen["id"]]
            communicator.shape, communicator.like_count = tuple(seen["shape"]), seen["like_communicators"]
            communicator.times_uneven += seen["times_uneven"]
            communicator.members.update(seen["members"])
            for last in seen["last"]:
                communicator.times_last[last["rank"]] += last["times"]
                communicator.still_s[last["rank"]] = max(communicator.still_s.get(last["rank"], 0), last["still_s"])
    return list(merged.values())


def _slow_ranks(communicator: _Communicator, samples: int) -> set[str]:
    """Return the ranks that are often last, and are so in most of the samples in which any rank is behind.

    The second condition clears a pipeline's first stage. The stages arrive one after another, so it is rarely alone.
    """
    if samples < FEWEST_SAMPLES:
        return set()
    least = max(LATE_SHARE * samples, communicator.times_uneven / 2)
    return {rank for rank, times in communicator.times_last.items() if times >= least}


def _node_count(ranks: Iterable[str]) -> int:
    return len({parse_rank_key(rank)[0] for rank in ranks})


def _without_whole_stages(communicators: list[_Communicator]) -> list[_Communicator]:
    """Leave out the communicators whose lateness is the job's design: half of their like have it, on several nodes."""
    by_shape = defaultdict(list)
    for communicator in communicators:
        by_shape[communicator.shape].append(communicator)
    kept = []
    for alike in by_shape.values():
        nodes = _node_count(rank for communicator in alike for rank in communicator.late)
        is_widespread = len(alike) > 1 and 2 * len(alike) >= alike[0].like_count and nodes > 1
        if not is_widespread:
            kept += alike
    return kept


def _first_causes(communicators: list[_Communicator]) -> set[str]:
    """Return the late ranks that wait for no other, and of those the ones that are late in the most communicators.

    The count matters because NCCL does not count sends and receives, so it hides who waits for whom in a pipeline.
    """
    times_late = Counter(rank for communicator in communicators for rank in communicator.late)
    waiting = {rank for communicator in communicators for rank in communicator.members - communicator.late}
    first = {rank: times for rank, times in times_late.items() if rank not in waiting}
    most = max(first.values(), default=0)
    return {rank for rank, times in first.items() if times == most}


def lateness_of(watches: list[NcclWatch], watched_s: float) -> Lateness:
    communicators, samples = _merged(watches), sum(watch["samples"] for watch in watches)
    shares: dict[str, float] = defaultdict(float)
    stuck_s: dict[str, float] = {}
    stuck_after_s = _STUCK_SHARE_OF_WATCH * watched_s
    for communicator in communicators:
        for rank, times in communicator.times_last.items():
            shares[rank] = max(shares[rank], round(times / samples, 2))
        stuck = {rank: still for rank, still in communicator.still_s.items() if still >= stuck_after_s}
        stuck_s |= stuck
        communicator.late = set(stuck)
    if not stuck_s:
        for communicator in communicators:
            communicator.late = _slow_ranks(communicator, samples)
    uneven = [communicator for communicator in communicators if communicator.late]
    awaited = _first_causes(uneven)
    if not stuck_s and _node_count(awaited) != 1:
        awaited = _first_causes(_without_whole_stages(uneven))
    return Lateness(
        samples,
        dict(shares),
        stuck_s,
        awaited,
        {rank for communicator in uneven for rank in communicator.late},
        wait_for_each_other=bool(stuck_s) and not awaited,
        has_unnamed_stuck_ranks=any(
            seen["still_s"] >= stuck_after_s and not seen["last"]
            for watch in watches
            for seen in watch["communicators"]
        ),
    )
