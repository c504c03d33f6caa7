"""The peer-to-peer probe's worker, which drives all GPUs.

Before each step it reports the links that it is about to use, so that the parent knows what to blame if it dies.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import TypedDict, cast

from ..._core.subject import link_ends, link_id
from ..._core.task import LoadRequest
from ..._core.threshold import Limits
from ..._core.untyped import Json
from ..._hardware.drivers import open_compute
from ..._rules.blame import Link
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .copier import PeerCopier
from .endpoint import Endpoint
from .error_watch import ErrorWatch
from .metrics import LINK_METRICS, LinkLimits
from .record import LinkFailure, LinkMeasurements, P2pLink, P2pParameters, Pair, copy_bytes, pair_of


class CopyAssignment(TypedDict):
    """The worker's arguments. Given a single GPU, the worker only starts it and runs the self-check."""

    requests: list[Json]  # the fields of each GPU's LoadRequest
    links: list[P2pLink]  # every link, with the results of earlier workers
    rounds: list[list[Pair]]  # the pairs that are still to be tested
    step_timeout_s: float  # how long a step may take, in addition to the time that its data needs


class CopyProgress(TypedDict, total=False):
    """The keys that the worker reports about its progress. It reports each GPU's and each link's results separately."""

    without_access: list[Pair]
    working_on: list[Link]


class _CopyWorker:
    def __init__(self, channel: Channel[CopyProgress], assignment: CopyAssignment) -> None:
        self._channel, self._step_timeout_s = channel, assignment["step_timeout_s"]
        requests: list[LoadRequest[P2pParameters]] = [LoadRequest(**fields) for fields in assignment["requests"]]
        self._requests = {request.gpu_address: request for request in requests}
        self._parameters = requests[0].parameters
        self._links = {link_ends(link["id"]): link for link in assignment["links"]}
        self._sizes = {ends: copy_bytes(self._parameters, link["nvlinks"]) for ends, link in self._links.items()}
        self._rounds = [[pair_of(pair) for pair in pairs] for pairs in assignment["rounds"]]

    def _step(self, what: str, wait_s: float = 0) -> contextlib.AbstractContextManager[None]:
        return self._channel.step(what, self._step_timeout_s + wait_s)

    @contextlib.contextmanager
    def _working_on(self, links: list[Link], wait_s: float) -> Iterator[None]:
        self._channel.report({"working_on": links})
        with self._step("a copy between GPUs", wait_s):
            yield

    def _report_link(self, link: Link, measured: LinkMeasurements) -> None:
        self._links[link].update(cast(P2pLink, measured))
        self._channel.about(link_id(*link)).report(measured)

    def _report_fault(self, link: Link, fault: LinkFailure) -> None:
        self._report_link(link, {"fault": fault})

    def _claim_gpus(self, claims: contextlib.ExitStack) -> None:
        """Check that every GPU is idle, and start to watch its error counters.

        Do this before starting CUDA on any GPU. In a container, the driver lists this process under another pid, so
        once it uses CUDA it would look like a user's job.
        """
        for address, request in self._requests.items():
            channel = self._channel.about(address)
            with self._step("reading the GPU's counters"):
                claim = claims.enter_context(claimed(channel, request))
                watch = ErrorWatch(request, claim.device)
            claims.callback(lambda channel, watch: channel.report(watch.new_errors()), channel, watch)
            for ends, link in self._links.items():
                if claim.shared and address in ends:
                    link["shared"] = True

    def _start_endpoints(self) -> dict[str, Endpoint]:
        """Set up each GPU that has a peer, in turn. Threads would not help, as CuPy holds the GIL during set-up."""
        with self._step("starting CUDA"):
            gpus = {address: open_compute(request.target, "nvrtc") for address, request in self._requests.items()}
            without_access = {
                pair_of((one, other))
                for one, other in itertools.permutations(gpus, 2)
                if not gpus[one].can_reach(gpus[other])
            }
        self._channel.report({"without_access": sorted(without_access)})
        self._rounds = [[pair for pair in pairs if pair not in without_access] for pairs in self._rounds]
        endpoints = {}
        for address, compute in gpus.items():
            sizes = [
                size for link, size in self._sizes.items() if address in link and pair_of(link) not in without_access
            ]
            if sizes or len(gpus) == 1:
                with self._step("setting the GPU up"):
                    endpoints[address] = Endpoint(compute, max(sizes or [self._parameters["size_bytes"]]))
                    endpoints[address].self_check()
        return endpoints

    def _slow_pairs(self) -> set[Pair]:
        """Return the pairs that work in both directions, but are slow in at least one."""
        request = next(iter(self._requests.values()))
        link_limits = LinkLimits(list(self._links.values()), self._parameters, request.confidential_computing)
        slow = set()
        for (source, target), link in self._links.items():
            if source not in self._requests or target not in self._requests:
                continue
            is_slow = link_limits.is_slow(link, Limits(self._requests[source].thresholds))
            if is_slow and not self._links[target, source].get("fault"):
                slow.add(pair_of((source, target)))
        return slow

    def _remeasure_slow_pairs(self, copier: PeerCopier) -> None:
        """Measure each slow pair again, alone, and keep the better readings.

        Links are compared with each other, so a better reading can make further pairs count as slow.
        """
        remeasured: set[Pair] = set()
        while slow := self._slow_pairs() - remeasured:
            remeasured |= slow
            for pair in sorted(slow):
                for link, again in copier.measure([pair], self._parameters["copies"]).items():
                    first, second = cast(Json, self._links[link]), cast(Json, again)
                    better = {
                        metric.key: second[metric.key]
                        for metric in LINK_METRICS
                        if metric.key in second and metric.is_worse(first[metric.key], second[metric.key])
                    }
                    self._report_link(link, cast(LinkMeasurements, better))

    def run(self) -> None:
        with contextlib.ExitStack() as claims:
            self._claim_gpus(claims)
            copier = PeerCopier(self._start_endpoints(), self._sizes, self._working_on, self._report_fault)
            for pairs in filter(None, self._rounds):
                for link, measured in copier.measure(pairs, self._parameters["copies"]).items():
                    self._report_link(link, measured)
            if not copier.stuck_gpus:
                self._remeasure_slow_pairs(copier)
            self._channel.report({"working_on": []})
            with self._step("reading the GPU's counters"):
                claims.close()


def copy_between_gpus(channel: Channel[CopyProgress], arguments: Json) -> None:
    _CopyWorker(channel, cast(CopyAssignment, arguments)).run()
