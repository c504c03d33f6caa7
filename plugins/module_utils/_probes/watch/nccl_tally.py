"""Counts, over many of NCCL's replies, how often each rank is the last to launch a collective.

A sample is two replies, one straight after the other. NCCL reads the ranks' counts one by one, so in a single reply the
rank that it read first seems to be behind. A rank counts as behind only if the second reply shows that it still has
not launched what others had in the first.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..._hardware.nccl.status import Communicator, CountGroup, Shape, Status
from .record import LastRank, NcclWatch, UnevenCommunicator

_MOST_COMMUNICATORS = 4096
_NOTABLE_SHARE = 0.05  # A rank that is last more rarely than this is not saved.


@dataclass
class _Lag:
    """One rank's history as the last in one communicator."""

    first_lead: int  # the leaders' count when the rank was first seen behind them
    times: int = 0
    count: int = -1
    last_sample: int = 0
    still_since: float = 0
    leads: set[int] = field(default_factory=set)  # the leaders' counts, while the rank was below `first_lead`

    @property
    def is_waited_for(self) -> bool:
        """False if the others keep going although the rank never catches up. Their counts then differ by design."""
        return self.count >= self.first_lead or len(self.leads) <= max(self.times // 2, 2)


def _lowest(groups: list[CountGroup]) -> CountGroup:
    return min(groups, key=lambda group: group.count)


def _last_group(groups: list[CountGroup], lead: int) -> CountGroup | None:
    """Return the ranks furthest behind, if half of the communicator or more stands at one count beyond theirs."""
    lowest, size = _lowest(groups), sum(group.size for group in groups)
    others_agree = any(2 * group.size >= size for group in groups if group is not lowest)
    return lowest if others_agree and lowest.count < lead else None


class Tally:
    def __init__(self) -> None:
        self.samples = 0
        self.silent: list[str] = []
        self._latest = Status("", 0)
        self._latest_at = 0.0
        self._shapes: dict[str, Shape] = {}
        self._numbers: dict[str, int] = {}
        self._times_uneven: Counter[str] = Counter()
        self._times_in_trouble: Counter[str] = Counter()
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        self._lags: defaultdict[str, dict[str, _Lag]] = defaultdict(dict)

    def add(self, first: Status, second: Status, at: float) -> None:
        self.samples += 1
        self._latest, self._latest_at = second, at
        self.silent = sorted(set(first.silent).intersection(second.silent))
        self._shapes |= second.shapes
        self._numbers |= second.numbers
        self._times_in_trouble.update(second.troubles.keys())
        uneven = set()
        for (communicator, operation), groups in second.counts.items():
            if not (groups and (earlier := first.counts.get((communicator, operation)))):
                continue
            lead = max(group.count for group in earlier)
            if _lowest(groups).count < lead:
                uneven.add(communicator)
            self._named[communicator].update(rank for group in groups for rank in group.ranks)
            if last := _last_group(groups, lead):
                for rank in last.ranks:
                    self._note_last(self._lags[communicator].setdefault(rank, _Lag(lead)), last.count, lead, at)
        self._times_uneven.update(uneven)

    def _note_last(self, lag: _Lag, count: int, lead: int, at: float) -> None:
        if lag.last_sample == self.samples:  # The rank is last in two kinds of collective.
            return
        if (lag.last_sample, lag.count) != (self.samples - 1, count):
            lag.still_since = at
        if count < lag.first_lead:
            lag.leads.add(lead)
        lag.times, lag.count, lag.last_sample = lag.times + 1, count, self.samples

    def _last_ranks(self, communicator: str) -> list[LastRank]:
        return [
            {
                "rank": rank,
                "times": lag.times,
                "still_s": round(self._latest_at - lag.still_since, 1) if lag.last_sample == self.samples else 0,
            }
            for rank, lag in self._lags[communicator].items()
            if lag.times >= _NOTABLE_SHARE * self.samples and lag.is_waited_for
        ]

    def _uneven_communicators(self, members: dict[str, list[str]]) -> list[UnevenCommunicator]:
        uneven: list[UnevenCommunicator] = []
        for communicator, times in self._times_uneven.most_common(_MOST_COMMUNICATORS):
            if times >= _NOTABLE_SHARE * self.samples:
                shape = self._shapes[communicator]
                uneven.append(
                    {
                        "id": communicator,
                        "shape": list(shape),
                        "like_communicators": self._latest.shape_counts[shape],
                        "times_uneven": times,
                        "last": self._last_ranks(communicator),
                        "members": members.get(communicator) or sorted(self._named[communicator]),
                    }
                )
        return uneven

    def result(self, at_the_start: list[Communicator] | None, at_the_end: list[Communicator] | None) -> NcclWatch:
        """The arguments are the job's communicators from the JSON form, or None if NCCL has none."""
        latest, listed = self._latest, at_the_end or at_the_start or []
        world = next((each.ranks for each in listed if len(each.ranks) == latest.rank_count), {})
        has_progressed = None
        if at_the_start and at_the_end:
            launched = {each.id: each.launched for each in at_the_start}
            has_progressed = any(each.launched > launched.get(each.id, 0) for each in at_the_end)
        lasting = {rank for rank, times in self._times_in_trouble.items() if 2 * times > self.samples}
        return {
            "version": latest.version,
            "rank_count": latest.rank_count,
            "samples": self.samples,
            "communicators": self._uneven_communicators({each.id: list(each.ranks) for each in listed}),
            "silent": self.silent,
            "troubles": {rank: words for rank, words in latest.troubles.items() if rank in lasting},
            "numbers": self._numbers | world,
            "all_ranks": list(dict.fromkeys(rank for each in listed for rank in each.ranks)) or None,
            "has_progressed": has_progressed,
            "has_stages": any(len(each.ranks) > 1 and not each.launched for each in listed) if listed else None,
        }
