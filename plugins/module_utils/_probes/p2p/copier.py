"""Times and verifies the transfers between the pairs of GPUs that copy at the same time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from ..._rules.blame import Link
from .endpoint import TIMED_LOADS, Endpoint
from .record import LinkFailure, LinkMeasurements, Means, Pair, pair_of

POLL_S = 0.0001
# A copy counts as hung once it has taken _MIN_WAIT_S longer than it would at _SLOWEST_GBS.
_MIN_WAIT_S, _SLOWEST_GBS = 2.0, 0.25
_SLOW_GBS = 2.0  # A link that is slower than this gets fewer copies, so that it leaves time for the others.

# Wraps each step of the test to give it a timeout. Its arguments are the links in use and the seconds that copying over
# them may take.
StepGuard = Callable[[list[Link], float], AbstractContextManager[None]]


def _reverse(link: Link) -> Link:
    return link[1], link[0]


class PeerCopier:
    def __init__(
        self,
        endpoints: Mapping[str, Endpoint],
        sizes: Mapping[Link, int],
        guard: StepGuard,
        on_failure: Callable[[Link, LinkFailure], None],
    ) -> None:
        self._endpoints, self._sizes, self._guard, self._on_failure = endpoints, sizes, guard, on_failure
        self._broken: set[Link] = set()
        self.stuck_gpus: set[str] = set()  # the GPUs of hung pairs, which this process cannot use again

    def _usable(self, links: list[Link]) -> list[Link]:
        return [link for link in links if link not in self._broken and self.stuck_gpus.isdisjoint(link)]

    def _fail(self, link: Link, failure: LinkFailure) -> None:
        self._broken.add(link)
        self._on_failure(link, failure)

    def _start(self, link: Link, means: Means) -> Endpoint:
        """Start a transfer, and return the endpoint that does the work and times it."""
        source, target = self._endpoints[link[0]], self._endpoints[link[1]]
        if means == "kernel_loads":
            target.load_from(source)
            return target
        if means == "copy_engine":
            source.copy_to(target, self._sizes[link])
        else:
            source.store_to(target, self._sizes[link])
        return source

    def _wait_for(self, timers: dict[Link, Endpoint], wait_s: float) -> dict[Link, float]:
        """Return the seconds of each transfer that ends within `wait_s`."""
        seconds: dict[Link, float] = {}
        deadline = time.monotonic() + wait_s
        while True:
            # Read the clock before polling, so that a pause of this process is not mistaken for a hung copy.
            late = time.monotonic() > deadline
            for link, timer in timers.items():
                if link not in seconds and (elapsed_s := timer.seconds()):
                    seconds[link] = elapsed_s
            if late or len(seconds) == len(timers):
                return seconds
            time.sleep(POLL_S)

    def _data_failure(self, link: Link, means: Means) -> LinkFailure | None:
        """Return what is wrong with the data that arrived over the link, or None if it is intact."""
        wrong, first_word = self._endpoints[link[1]].arrival()
        if not wrong:
            return None
        if means != "kernel_loads":
            for address, endpoint in self._endpoints.items():
                if address != link[0] and endpoint.first_word == first_word:
                    return {"kind": "wrong_sender", "means": means, "wrong_bytes": wrong, "sender": address}
            if wrong == self._sizes[link]:
                return {"kind": "nothing_arrived", "means": means, "wrong_bytes": wrong}
        return {"kind": "corrupt", "means": means, "wrong_bytes": wrong}

    def _transfer_once(self, links: list[Link], means: Means) -> dict[Link, float]:
        """Transfer once on all links at the same time, and return the seconds of each transfer that arrived intact."""
        if not (links := self._usable(links)):
            return {}
        wait_s = _MIN_WAIT_S + max(self._sizes[link] for link in links) / _SLOWEST_GBS / 1e9
        with self._guard(links, wait_s):
            seconds = self._wait_for({link: self._start(link, means) for link in links}, wait_s)
            for link in links:
                if link not in seconds:
                    self.stuck_gpus.update(link)
                    self._fail(link, {"kind": "hung", "means": means})
            arrived = self._usable(links)
            if means != "kernel_loads":  # With "kernel_loads", the kernel that reads the data has already checked it.
                for link in arrived:
                    self._endpoints[link[1]].check(self._endpoints[link[0]], self._sizes[link])
            for link in arrived:
                if failure := self._data_failure(link, means):
                    self._fail(link, failure)
        return {link: seconds[link] for link in self._usable(links)}

    def _median_copy_seconds(self, links: list[Link], copies: int) -> dict[Link, float]:
        """Copy `copies` times, and return the median time of each link that did not fail."""
        times: dict[Link, list[float]] = {link: [] for link in links}
        spent = dict.fromkeys(map(pair_of, links), 0.0)
        for _ in range(copies):
            in_time = [link for link in links if spent[pair_of(link)] < copies * self._sizes[link] / _SLOW_GBS / 1e9]
            for link, seconds in self._transfer_once(in_time, "copy_engine").items():
                times[link].append(seconds)
                spent[pair_of(link)] += seconds
        return {link: statistics.median_low(times[link]) for link in self._usable(links)}

    def _connect(self, links: list[Link]) -> None:
        with self._guard(links, 0):
            for gpu, peer in links:
                self._endpoints[gpu].connect(self._endpoints[peer], self._sizes[peer, gpu])
            for gpu, _peer in links:
                self._endpoints[gpu].synchronize()

    def _disconnect(self, links: list[Link]) -> None:
        with self._guard(links, 0):
            for gpu, peer in links:
                self._endpoints[gpu].disconnect(self._endpoints[peer])

    def measure(self, pairs: list[Pair], copies: int) -> dict[Link, LinkMeasurements]:
        """Measure each pair in one direction, then in the other, then in both at once.

        A link that fails is reported at once through `on_failure`. A link that could not be tested is left out.
        """
        out = [pair for pair in pairs if self.stuck_gpus.isdisjoint(pair)]
        back = [_reverse(link) for link in out]
        measurements: dict[Link, LinkMeasurements] = {}
        self._connect(out + back)
        for links in (out, back):
            # Also transfer with a kernel that writes to the peer's memory, as NCCL does. That bypasses the GPU's copy
            # engine, and wakes an idle link before the timed copies.
            self._transfer_once(links, "kernel_stores")
            for link, seconds in self._median_copy_seconds(links, copies).items():
                measurements[link] = {"p2p_gbs": round(self._sizes[link] / seconds / 1e9, 2)}
            for link, seconds in self._transfer_once(links, "kernel_loads").items():
                measurements[link]["p2p_latency_us"] = round(seconds / TIMED_LOADS * 1e6, 2)
        working_pairs = [link for link in out + back if link not in self._broken and _reverse(link) not in self._broken]
        both = self._median_copy_seconds(working_pairs, copies)
        for link in both:
            if _reverse(link) in both:
                # The total rate goes by the slower copy's time. The sum of both rates would be too high, because the
                # slower copy has the link to itself once the faster one ends.
                seconds = max(both[link], both[_reverse(link)])
                measurements[link]["p2p_both_ways_gbs"] = round(2 * self._sizes[link] / seconds / 1e9, 2)
        self._disconnect([link for link in out + back if self.stuck_gpus.isdisjoint(link)])
        return measurements
