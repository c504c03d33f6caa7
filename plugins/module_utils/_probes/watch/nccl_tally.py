"""Counts, over many of NCCL's replies, how often each rank is the last to launch a collective.

A sample is two replies, one straight after the other. NCCL reads the ranks' counts one by one, so in a single reply the
rank that it read first seems to be behind. A rank counts as behind only if the second reply shows that it still has
not launched what others had in the first.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._hardware.nccl.status import Communicator, CountGroup, Shape, Status
from .record import LastRank, NcclWatch, UnevenCommunicator

_MOST_COMMUNICATORS = 4096
_SAMPLES_TO_BLOCK = 2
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
        # Hosts that launch ahead go on for a few samples before they block. Those that never block move in most.
        others_keep_going = len(self.leads) > max(self.times // 2, _SAMPLES_TO_BLOCK)
        return self.count >= self.first_lead or not others_keep_going


def _lowest(groups: list[CountGroup]) -> CountGroup:
    return min(groups, key=lambda group: group.count)


def _others_agree(groups: list[CountGroup]) -> bool:
    """Whether half of the communicator or more stands at one count beyond the lowest, as ranks that wait for it do."""
    lowest, size = _lowest(groups), sum(group.size for group in groups)
    return any(2 * group.size >= size for group in groups if group is not lowest)


@dataclass
class _Unevenness:
    """One communicator's samples in which some ranks were behind."""

    shape: Shape
    times: int = 0
    last_sample: int = 0
    counts: list[list[CountGroup]] = field(default_factory=list)  # in that sample, for each kind of collective
    still_since: float = 0
    named: set[str] = field(default_factory=set)
    lags: dict[str, _Lag] = field(default_factory=dict)


def _ranks_that_launched(start: list[Communicator], end: list[Communicator]) -> set[str]:
    before = {each.id: each.launched for each in start}
    return {
        rank for each in end for rank, count in each.launched.items() if count > before.get(each.id, {}).get(rank, 0)
    }


class Tally:
    def __init__(self) -> None:
        self.samples = 0
        self.silent: list[str] = []
        self.latest = Status("", 0)
        self._latest_at = 0.0
        self._numbers: dict[str, int] = {}
        self._times_in_trouble: Counter[str] = Counter()
        self._uneven: dict[str, _Unevenness] = {}
        self._has_progressed: bool | None = None

    def add(self, first: Status, second: Status, at: float) -> None:
        if self.samples and self.latest.counts != second.counts and not second.silent:
            self._has_progressed = True
        self.samples += 1
        self.latest, self._latest_at = second, at
        self.silent = sorted(set(first.silent).intersection(second.silent))
        self._numbers |= second.numbers
        self._times_in_trouble.update(second.troubles.keys())
        behind: dict[str, list[list[CountGroup]]] = defaultdict(list)
        for (communicator, operation), groups in second.counts.items():
            earlier = first.counts.get((communicator, operation))
            if not (groups and earlier) or _lowest(groups).count >= (lead := max(group.count for group in earlier)):
                continue
            behind[communicator].append(groups)
            uneven = self._uneven.setdefault(communicator, _Unevenness(second.shapes[communicator]))
            uneven.named.update(rank for group in groups for rank in group.ranks)
            if _others_agree(groups):
                for rank in _lowest(groups).ranks:
                    self._note_last(uneven.lags.setdefault(rank, _Lag(lead)), _lowest(groups).count, lead, at)
        for communicator, counts in behind.items():
            uneven = self._uneven[communicator]
            if (uneven.last_sample, uneven.counts) != (self.samples - 1, counts):
                uneven.still_since = at
            uneven.times, uneven.last_sample, uneven.counts = uneven.times + 1, self.samples, counts

    def _note_last(self, lag: _Lag, count: int, lead: int, at: float) -> None:
        if lag.last_sample == self.samples:  # The rank is last in two kinds of collective.
            return
        if (lag.last_sample, lag.count) != (self.samples - 1, count):
            lag.still_since = at
        if count < lag.first_lead:
            lag.leads.add(lead)
        lag.times, lag.count, lag.last_sample = lag.times + 1, count, self.samples

    def _still_s(self, seen: _Lag | _Unevenness) -> float:
        return round(self._latest_at - seen.still_since, 1) if seen.last_sample == self.samples else 0

    def _last_ranks(self, uneven: _Unevenness, listed: Communicator | None, moved: set[str]) -> list[LastRank]:
        """`moved` are the ranks that are known to have launched something in any communicator."""
        if listed and listed.launched and not uneven.lags and self._still_s(uneven):
            # The text form does not name half of a communicator or more. While they stand still, the JSON form can.
            lowest = min(listed.launched.values())
            behind = (rank for rank, count in listed.launched.items() if count == lowest and rank not in moved)
            return [{"rank": rank, "times": uneven.times, "still_s": self._still_s(uneven)} for rank in behind]
        return [
            {"rank": rank, "times": lag.times, "still_s": self._still_s(lag)}
            for rank, lag in uneven.lags.items()
            if lag.times >= _NOTABLE_SHARE * self.samples and lag.is_waited_for
        ]

    def _communicators(self, listed: dict[str, Communicator], moved: set[str]) -> Iterator[UnevenCommunicator]:
        most_often = sorted(self._uneven.items(), key=lambda item: -item[1].times)[:_MOST_COMMUNICATORS]
        for communicator, uneven in most_often:
            if uneven.times >= _NOTABLE_SHARE * self.samples:
                yield {
                    "id": communicator,
                    "shape": list(uneven.shape),
                    "like_communicators": self.latest.shape_counts[uneven.shape],
                    "times_uneven": uneven.times,
                    "still_s": self._still_s(uneven),
                    "last": self._last_ranks(uneven, listed.get(communicator), moved),
                    "members": list(listed[communicator].ranks) if communicator in listed else sorted(uneven.named),
                }

    def result(self, at_the_start: list[Communicator] | None, at_the_end: list[Communicator] | None) -> NcclWatch:
        """The arguments are the job's communicators from the JSON form, or None if that was not read."""
        latest, listed = self.latest, at_the_end or at_the_start or []
        world = next((each.ranks for each in listed if len(each.ranks) == latest.rank_count), {})
        has_progressed, moved = self._has_progressed, set[str]()
        if at_the_start and at_the_end:
            moved = _ranks_that_launched(at_the_start, at_the_end)
            has_progressed = bool(moved)
        lasting = {rank for rank, times in self._times_in_trouble.items() if 2 * times > self.samples}
        unused = (each for each in listed if len(each.ranks) > 1 and not any(each.launched.values()))
        return {
            "version": latest.version,
            "rank_count": latest.rank_count,
            "samples": self.samples,
            "communicators": list(self._communicators({each.id: each for each in listed}, moved)),
            "silent": self.silent,
            "troubles": {rank: words for rank, words in latest.troubles.items() if rank in lasting},
            "numbers": self._numbers | world,
            "has_progressed": has_progressed,
            "all_ranks": list(dict.fromkeys(rank for each in listed for rank in each.ranks)) or None,
            "has_stages": any(unused) if listed else None,
        }
