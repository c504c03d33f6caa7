"""The peer probe's worker. It drives all GPUs, and says before each step which links it works on.

The growth of one GPU's NVLink and PCIe error counters.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, cast

from ..._core.subject import link_ends, link_id
from ..._core.task import LoadRequest
from ..._core.threshold import Limits
from ..._core.untyped import Json
from ..._hardware.device import Device, counter_growth
from ..._hardware.drivers import open_compute
from ..._hardware.pci.watch import PathWatch
from ..._rules.blame import Link
from ..._worker.child import Channel
from ..._worker.claim import claimed
from .copier import PeerCopier
from .endpoint import Endpoint
from .metrics import LINK_METRICS, LinkLimits
from .record import LinkFailure, LinkMeasurements, NewErrors, P2pLink, P2pParameters, Pair, copy_bytes, pair_of

_JUDGED_COUNTERS = ("replays", "correctable", "nonfatal", "fatal")


def _grown(counts: Mapping[str, int | None]) -> dict[str, int] | None:
    """None if no counter could be read."""
    if all(count is None for count in counts.values()):
        return None
    return {name: count for name, count in counts.items() if count}


class ErrorWatch:
    """Create it before the load."""

    def __init__(self, request: LoadRequest[Any], device: Device) -> None:
        self._device, self._uses_pcie = device, not request.gpu["c2c"]
        self._path = PathWatch(request.host_root, request.gpu, device)
        self._nvlinks = device.nvlink_numbers()
        self._before = device.nvlink_error_counts(self._nvlinks)

    def new_errors(self) -> NewErrors:
        now = self._device.nvlink_error_counts(self._nvlinks)
        errors: NewErrors = {
            "nvlink_errors": _grown({name: counter_growth(self._before[name], now[name]) for name in now}),
            "watched_s": self._path.watched_s,
        }
        if self._uses_pcie:
            counts = self._path.new_counts()
            errors["pcie_counters"] = own = _grown({name: counts[name] for name in _JUDGED_COUNTERS})
            # An idle link trains down, so no speed is given: it would set too strict a limit.
            hops = self._path.hop_errors([])
            errors["pcie_hops"] = [hop for hop in hops if any(hop["aer"].values()) or (own and hop is hops[0])]
        return errors


class CopyAssignment(TypedDict):
    requests: list[Json]  # the fields of each GPU's LoadRequest. A GPU that is alone is only started and checked.
    links: list[P2pLink]  # all, with what earlier workers found
    rounds: list[list[Pair]]  # what is left to do
    patience_s: float  # for a step, beyond the time that its data may take


class CopyProgress(TypedDict, total=False):
    """Each GPU's readings are reported under its address, and each link's under its id."""

    without_access: list[Pair]
    working_on: list[Link]


class _Job:
    def __init__(self, channel: Channel[CopyProgress], assignment: CopyAssignment) -> None:
        self._channel, self._patience_s = channel, assignment["patience_s"]
        requests: list[LoadRequest[P2pParameters]] = [LoadRequest(**fields) for fields in assignment["requests"]]
        self._requests, self._parameters = (
            {request.gpu_address: request for request in requests},
            requests[0].parameters,
        )
        self._links = {link_ends(link["id"]): link for link in assignment["links"]}
        self._sizes = {ends: copy_bytes(self._parameters, link["nvlinks"]) for ends, link in self._links.items()}
        self._rounds = [[pair_of(pair) for pair in pairs] for pairs in assignment["rounds"]]

    def _step(self, what: str, wait_s: float = 0) -> contextlib.AbstractContextManager[None]:
        return self._channel.step(what, self._patience_s + wait_s)

    @contextlib.contextmanager
    def _working_on(self, links: list[Link], wait_s: float) -> Iterator[None]:
        self._channel.report({"working_on": links})
        with self._step("a copy between GPUs", wait_s):
            yield

    def _note(self, link: Link, found: LinkMeasurements) -> None:
        self._links[link].update(cast(P2pLink, found))
        self._channel.about(link_id(*link)).report(found)

    def _note_fault(self, link: Link, fault: LinkFailure) -> None:
        self._note(link, {"fault": fault})

    def _claim(self, claims: contextlib.ExitStack) -> None:
        """All before any context exists: in a container, NVML would list this process as a stranger."""
        for address, request in self._requests.items():
            channel = self._channel.about(address)
            with self._step("reading the GPU's counters"):
                claim = claims.enter_context(claimed(channel, request))
                watch = ErrorWatch(request, claim.device)
            claims.callback(lambda channel, watch: channel.report(watch.new_errors()), channel, watch)
            for ends, link in self._links.items():
                link["shared"] |= claim.shared and address in ends

    def _start(self) -> dict[str, Endpoint]:
        """Contexts are made one by one: CuPy holds Python's lock meanwhile, so threads would gain nothing."""
        with self._step("starting CUDA"):
            gpus = {address: open_compute(request.target, "nvrtc") for address, request in self._requests.items()}
            apart = {
                pair_of((one, other))
                for one, other in itertools.permutations(gpus, 2)
                if not gpus[one].can_reach(gpus[other])
            }
        self._channel.report({"without_access": sorted(apart)})
        self._rounds = [[pair for pair in pairs if pair not in apart] for pairs in self._rounds]
        ends = {}
        for address, compute in gpus.items():
            sizes = [size for link, size in self._sizes.items() if address in link and pair_of(link) not in apart]
            if sizes or len(gpus) == 1:
                with self._step("setting the GPU up"):
                    ends[address] = Endpoint(compute, max(sizes or [self._parameters["size_bytes"]]))
                    ends[address].prove_the_check()
        return ends

    def _slow_pairs(self) -> set[Pair]:
        request = next(iter(self._requests.values()))
        yardstick = LinkLimits(list(self._links.values()), self._parameters, request.confidential_computing)
        return {
            pair_of(ends)
            for ends, link in self._links.items()
            if set(ends) <= set(self._requests) and yardstick.is_slow(link, Limits(self._requests[ends[0]].thresholds))
            if not self._links[ends[1], ends[0]].get("fault")
        }

    def _second_look(self, copier: PeerCopier) -> None:
        """A slow pair is measured again alone, and the better reading counts. That can raise the mark for others."""
        seen: set[Pair] = set()
        while slow := self._slow_pairs() - seen:
            seen |= slow
            for pair in sorted(slow):
                for link, again in copier.measure([pair], self._parameters["copies"]).items():
                    first, second = cast(Json, self._links[link]), cast(Json, again)
                    better = {
                        metric.key: second[metric.key]
                        for metric in LINK_METRICS
                        if metric.key in second and metric.is_worse(first[metric.key], second[metric.key])
                    }
                    self._note(link, cast(LinkMeasurements, better))

    def run(self) -> None:
        with contextlib.ExitStack() as claims:
            self._claim(claims)
            copier = PeerCopier(self._start(), self._sizes, self._working_on, self._note_fault)
            for pairs in filter(None, self._rounds):
                for link, found in copier.measure(pairs, self._parameters["copies"]).items():
                    self._note(link, found)
            if not copier.stuck_gpus:
                self._second_look(copier)
            self._channel.report({"working_on": []})
            with self._step("reading the GPU's counters"):
                claims.close()


def copy_between_gpus(channel: Channel[CopyProgress], arguments: Json) -> None:
    _Job(channel, cast(CopyAssignment, arguments)).run()
