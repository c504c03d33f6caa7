"""Starts workers until every pair of GPUs is tested, and finds the cause whenever a worker ends early.

One worker drives all GPUs, so a hang or a device error on one link ends the whole worker. The next worker goes on
with the pairs that are left. A *stall* is a link's failure that ends a worker in this way.
"""

from __future__ import annotations

import time
from typing import cast

from ..._core.entries import part_entry
from ..._core.info import GpuInfo
from ..._core.probe_context import ProbeContext, default_timeout_s, uuids_of
from ..._core.problem import BUSY, CANCELLED, HUNG, SavedProblem, problem
from ..._core.subject import link_id
from ..._core.task import Task, WorkerOutcome
from ..._core.units import plural
from ..._core.untyped import Json
from ..._hardware.routes import Route
from ..._rules.blame import Link
from .culprits import find_culprits, path_kind, wholly_bad_kinds
from .record import STALLS, LinkFailure, P2pLink, P2pParameters, Pair, pair_of
from .rules import DEVICE_ERRORS, UNFINISHED
from .schedule import rounds
from .worker import CopyAssignment, CopyProgress, copy_between_gpus

_MAX_WORKERS = 10
_STEP_TIMEOUT_S = 60.0  # A worker's step may take this long, in addition to the time that its data needs.
_TOTAL_TIMEOUTS = 2  # All workers together may take this many times one worker's timeout.
# Give up on a kind of path (such as PCIe between CPU sockets) if this many of its pairs hang or crash and none works.
_STALLS_TO_GIVE_UP_A_KIND = 6
_COUNTERS = ("nvlink_errors", "pcie_counters", "pcie_hops")


def _new_link(link: Link, route: Route, model: str | None) -> P2pLink:
    path = {
        "medium": route.medium,
        "nvlinks": route.nvlinks,
        "distance": route.distance,
        "line_rate_gbs": route.line_rate_gbs and round(route.line_rate_gbs, 1),
        "shared": False,
    }
    return cast(P2pLink, {**part_entry(link_id(*link), model), **path})


def _with_errors_kept(old: Json, new: Json) -> Json:
    """Merge two workers' readings of a GPU, so that the later worker's clean counters hide no earlier error."""
    kept = {key: old[key] for key in _COUNTERS if old.get(key)}
    if kept:
        kept["watched_s"] = old["watched_s"]
    if any(count for key, count in old.get("ecc", {}).items() if key.startswith("new_")):
        kept["ecc"] = old["ecc"]
    return old | new | kept


def _stall_from(why: SavedProblem) -> LinkFailure:
    if why["check"] == HUNG.name:
        return {"kind": "hung"}
    return {"kind": "device_error" if why["check"] in DEVICE_ERRORS else "crashed", "message": why["message"]}


class CopyPlan:
    """The progress of the test on one node. Call `run`, and then read the results."""

    def __init__(
        self, context: ProbeContext[P2pParameters], gpus: dict[str, GpuInfo], routes: dict[Link, Route]
    ) -> None:
        self._context, self._gpus, self._routes = context, dict(gpus), routes
        self._links = {link: _new_link(link, route, gpus[link[0]]["name"]) for link, route in routes.items()}
        self._timeout_s = context.settings.timeout_s or default_timeout_s(context.work_s)
        self._deadline = time.monotonic() + _TOTAL_TIMEOUTS * self._timeout_s
        self._one_at_a_time = False
        self.readings: dict[str, Json] = {address: {} for address in gpus}
        self.problems: dict[str, SavedProblem] = {}  # the GPUs that failed even in a worker of their own
        self.without_access: set[Pair] = set()  # the pairs for which the driver offers no peer access
        self.interruption: SavedProblem | None = None  # why a worker ended early, if no GPU or link is to blame
        self.unfinished: SavedProblem | None = None  # why the test stopped before every pair was tested

    def link(self, ends: Link) -> P2pLink:
        return self._links[ends]

    def tested(self) -> dict[Link, P2pLink]:
        return {ends: link for ends, link in self._links.items() if "p2p_gbs" in link or "fault" in link}

    def _stalled_links(self) -> list[Link]:
        return [ends for ends, link in self._links.items() if (fault := link.get("fault")) and fault["kind"] in STALLS]

    def culprit_gpus(self) -> set[str]:
        return set(find_culprits(self._stalled_links(), self.tested()).gpus)

    def untested_pairs(self) -> set[Pair]:
        """Return the pairs that have no result yet, among the GPUs that can still be used."""
        done = {pair_of(link) for link in self.tested()} | self.without_access
        return {pair_of(link) for link in self._links if set(link) <= set(self._gpus)} - done

    def _pairs_to_test(self) -> set[Pair]:
        """Return the untested pairs, except those with a GPU or kind of path that keeps hanging or crashing workers."""
        culprits, kinds = self.culprit_gpus(), wholly_bad_kinds(self._stalled_links(), self.tested())
        bad_kinds = [kind for kind, links in kinds.items() if len({*map(pair_of, links)}) >= _STALLS_TO_GIVE_UP_A_KIND]
        return {
            pair
            for pair in self.untested_pairs()
            if culprits.isdisjoint(pair) and path_kind(self._links[pair]) not in bad_kinds
        }

    def _task(self, gpus: list[GpuInfo], links: list[P2pLink], planned: list[list[Pair]]) -> Task:
        assignment: CopyAssignment = {
            "requests": [vars(self._context.request(gpu)) for gpu in gpus],
            "links": links,
            "rounds": planned,
            "step_timeout_s": min(_STEP_TIMEOUT_S, self._timeout_s / 2),
        }
        return Task(
            copy_between_gpus,
            cast(Json, assignment),
            target_uuids=uuids_of(gpus),
            worker_kind=self._context.worker_kind,
        )

    def _run_workers(self, tasks: list[Task]) -> tuple[list[WorkerOutcome], bool]:
        """Return the workers' outcomes, and whether the time ran out. Running out of time is no GPU's fault."""
        ends_at = min(time.monotonic() + self._timeout_s, self._deadline)
        outcomes = self._context.run_with_deadline(tasks, ends_at - time.monotonic())
        timed_out = time.monotonic() >= ends_at
        for outcome in outcomes:
            for address in self.readings.keys() & outcome.data.keys():
                self.readings[address] = _with_errors_kept(self.readings[address], outcome.data[address])
            if outcome.problem and outcome.problem["check"] == CANCELLED.name:
                self.unfinished = outcome.problem
        return outcomes, timed_out

    def _copy_remaining_pairs(self) -> tuple[WorkerOutcome, bool]:
        """Run one worker on the remaining pairs. Return its outcome, and whether the time ran out."""
        left = self._pairs_to_test()
        planned = rounds({link: route for link, route in self._routes.items() if pair_of(link) in left})
        if self._one_at_a_time:
            planned = [[pair] for pairs in planned for pair in pairs]
        task = self._task(list(self._gpus.values()), list(self._links.values()), planned)
        (outcome,), timed_out = self._run_workers([task])
        self.without_access |= set(map(pair_of, cast(CopyProgress, outcome.data).get("without_access", ())))
        for ends, link in self._links.items():
            if measured := outcome.data.get(link["id"]):
                link.update(measured)
                if any(self.readings[address].get("shared") for address in ends):
                    link["shared"] = True
        return outcome, timed_out

    def _check_each_gpu_alone(self, why: SavedProblem) -> bool:
        """Start each GPU in a worker of its own, and drop the GPUs that fail there. Return whether to go on."""
        outcomes, _timed_out = self._run_workers([self._task([gpu], [], []) for gpu in self._gpus.values()])
        failed = {address: outcome.problem for address, outcome in zip(self._gpus, outcomes) if outcome.problem}
        # A worker that hung in an earlier copy still holds all GPUs. Healthy GPUs then fail here, so blame none.
        if self.unfinished or time.monotonic() >= self._deadline or (len(failed) > 1 and self._stalled_links()):
            return False
        if failed:
            self.problems |= failed
            self._gpus = {address: gpu for address, gpu in self._gpus.items() if address not in failed}
            if any(each["check"] != BUSY.name for each in failed.values()):
                self.interruption = None
            return True
        happened_before = self.interruption == why
        if why["check"] != BUSY.name:
            self.interruption = self.interruption or why
        return not happened_before

    def _find_cause(self, why: SavedProblem, working_on: list[Link]) -> bool:
        """Look for the cause of a worker's early end, from the links that it was using. Return whether to go on."""
        if not working_on:
            return self._check_each_gpu_alone(why)
        if len(set(map(pair_of, working_on))) > 1:
            # A CUDA error can show on any GPU of the worker. To find the bad link, go on with one pair at a time.
            self._one_at_a_time = True
            self.interruption = self.interruption or why
            return True
        for source, target in working_on:
            self._links[source, target].setdefault("fault", _stall_from(why))
        self.interruption = None
        return True

    def run(self) -> None:
        why = None
        for _ in range(_MAX_WORKERS):
            if len(self._gpus) < 2 or self.unfinished or time.monotonic() >= self._deadline:
                break
            stalls = len(self._stalled_links())
            outcome, timed_out = self._copy_remaining_pairs()
            why = outcome.problem
            if self.unfinished or len(self._stalled_links()) > stalls or (why and timed_out):
                continue  # A cancellation, a hung copy or the deadline already explains why the worker ended.
            if not why:
                return
            if not self._find_cause(why, cast(CopyProgress, outcome.data).get("working_on", [])):
                break
        if left := len(self._pairs_to_test()):
            message = f"{plural(left, 'pair')} of GPUs could not be tested. {why['message'] if why else ''}"
            self.unfinished = self.unfinished or problem(UNFINISHED, message.strip())
