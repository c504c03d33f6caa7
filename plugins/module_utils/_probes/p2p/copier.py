"""Times and verifies all that passes between the pairs of one round."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from ..._rules.blame import Link
from .endpoint import TIMED_LOADS, Endpoint
from .record import LinkFailure, LinkMeasurements, Means, Pair, pair_of

POLL_S = 0.0001
_LEAST_WAIT_S, _SLOWEST_GBS = 2.0, 0.25  # What is slower than this has hung.
_SLOW_GBS = 2.0  # A link that is slower than this gets fewer copies, so that it leaves time for the others.

# Is told which links are worked on next, and how long their data may take.
Watch = Callable[[list[Link], float], AbstractContextManager[None]]


def _reverse(link: Link) -> Link:
    return link[1], link[0]


class PeerCopier:
    def __init__(
        self,
        ends: Mapping[str, Endpoint],
        sizes: Mapping[Link, int],
        watch: Watch,
        on_fault: Callable[[Link, LinkFailure], None],
    ) -> None:
        self._ends, self._sizes, self._watch, self._on_fault = ends, sizes, watch, on_fault
        self._broken: set[Link] = set()
        self.stuck: set[str] = set()  # the GPUs of hung pairs, which this process cannot use again

    def _usable(self, links: list[Link]) -> list[Link]:
        return [link for link in links if link not in self._broken and self.stuck.isdisjoint(link)]

    def _fault(self, link: Link, fault: LinkFailure) -> None:
        self._broken.add(link)
        self._on_fault(link, fault)

    def _start(self, link: Link, means: Means) -> Endpoint:
        """Gives the GPU that does the work, and times it."""
        source, target = self._ends[link[0]], self._ends[link[1]]
        if means == "kernel_loads":
            target.load_from(source)
            return target
        (source.copy_to if means == "copy_engine" else source.store_to)(target, self._sizes[link])
        return source

    def _await(self, clocks: dict[Link, Endpoint], wait_s: float) -> dict[Link, float]:
        """The seconds of those that ended in time."""
        seconds: dict[Link, float] = {}
        deadline = time.monotonic() + wait_s
        while True:
            late = time.monotonic() > deadline  # Taken first, so that a pause of this process is not taken for a hang.
            seconds |= {link: took for link in clocks if link not in seconds and (took := clocks[link].seconds())}
            if late or len(seconds) == len(clocks):
                return seconds
            time.sleep(POLL_S)

    def _what_went_wrong(self, link: Link, means: Means) -> LinkFailure | None:
        wrong, first_word = self._ends[link[1]].arrival()
        if not wrong:
            return None
        if means != "kernel_loads":
            for address, end in self._ends.items():
                if address != link[0] and end.first_word == first_word:
                    return {"kind": "wrong_sender", "means": means, "wrong_bytes": wrong, "sender": address}
            if wrong == self._sizes[link]:
                return {"kind": "nothing_arrived", "means": means, "wrong_bytes": wrong}
        return {"kind": "corrupt", "means": means, "wrong_bytes": wrong}

    def _move(self, links: list[Link], means: Means) -> dict[Link, float]:
        """Once on each link, all at the same time. Gives the seconds of those whose data arrived whole."""
        if not (links := self._usable(links)):
            return {}
        wait_s = _LEAST_WAIT_S + max(self._sizes[link] for link in links) / _SLOWEST_GBS / 1e9
        with self._watch(links, wait_s):
            seconds = self._await({link: self._start(link, means) for link in links}, wait_s)
            for link in links:
                if link not in seconds:
                    self.stuck.update(link)
                    self._fault(link, {"kind": "hung", "means": means})
            arrived = self._usable(links)
            for link in arrived if means != "kernel_loads" else ():
                self._ends[link[1]].check(self._ends[link[0]], self._sizes[link])
            for link in arrived:
                if fault := self._what_went_wrong(link, means):
                    self._fault(link, fault)
        return {link: seconds[link] for link in self._usable(links)}

    def _copy_seconds(self, links: list[Link], copies: int) -> dict[Link, float]:
        """The median of each link that stayed sound."""
        times: dict[Link, list[float]] = {link: [] for link in links}
        spent = dict.fromkeys(map(pair_of, links), 0.0)
        for _ in range(copies):
            in_time = [link for link in links if spent[pair_of(link)] < copies * self._sizes[link] / _SLOW_GBS / 1e9]
            for link, seconds in self._move(in_time, "copy_engine").items():
                times[link].append(seconds)
                spent[pair_of(link)] += seconds
        return {link: statistics.median_low(times[link]) for link in self._usable(links)}

    def _connect(self, links: list[Link]) -> None:
        with self._watch(links, 0):
            for own, peer in links:
                self._ends[own].connect(self._ends[peer], self._sizes[peer, own])
            for own, _peer in links:
                self._ends[own].settle()

    def _disconnect(self, links: list[Link]) -> None:
        with self._watch(links, 0):
            for own, peer in links:
                self._ends[own].disconnect(self._ends[peer])

    def measure(self, pairs: list[Pair], copies: int) -> dict[Link, LinkMeasurements]:
        """Each way, then both at once. A link's fault is told at once; a link that was never reached is left out."""
        out = [pair for pair in pairs if self.stuck.isdisjoint(pair)]
        back = [_reverse(link) for link in out]
        found: dict[Link, LinkMeasurements] = {}
        self._connect(out + back)
        for links in (out, back):
            # NCCL moves data by kernel stores, which take another way out of a GPU. They also wake a sleeping link.
            self._move(links, "kernel_stores")
            for link, seconds in self._copy_seconds(links, copies).items():
                found[link] = {"p2p_gbs": round(self._sizes[link] / seconds / 1e9, 2)}
            for link, seconds in self._move(links, "kernel_loads").items():
                found[link]["p2p_latency_us"] = round(seconds / TIMED_LOADS * 1e6, 2)
        sound = [link for link in out + back if link not in self._broken and _reverse(link) not in self._broken]
        both = self._copy_seconds(sound, copies)
        for link in both:
            if _reverse(link) in both:
                # Not the sum of the two rates, because the slower way is alone once the faster has ended.
                seconds = max(both[link], both[_reverse(link)])
                found[link]["p2p_both_ways_gbs"] = round(2 * self._sizes[link] / seconds / 1e9, 2)
        self._disconnect([link for link in out + back if self.stuck.isdisjoint(link)])
        return found
