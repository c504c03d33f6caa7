"""Which pairs of GPUs copy at the same time.

Starts workers until every pair is tested, and finds out what ended each one that did not finish.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from ..._core.info import GpuInfo
from ..._core.probe_context import ProbeContext, default_timeout_s, part_entry, uuids_of
from ..._core.problem import BUSY, CANCELLED, HUNG, SavedProblem, problem
from ..._core.subject import link_id
from ..._core.task import Task, WorkerOutcome
from ..._core.units import plural
from ..._core.untyped import Json
from ..._hardware.device import Bundles
from ..._hardware.routes import Route, route_between
from ..._rules.blame import Link
from .culprits import find_culprits, path_kind, wholly_bad_kinds
from .record import STALLS, LinkFailure, P2pLink, P2pParameters, Pair, pair_of
from .rules import DEVICE_ERRORS, UNFINISHED
from .worker import CopyAssignment, CopyProgress, copy_between_gpus


def routes_among(host_root: str, gpus: Sequence[GpuInfo], bundles: Mapping[str, Bundles]) -> dict[Link, Route]:
    return {
        (source["pci_address"] or "", target["pci_address"] or ""): route_between(host_root, source, target, bundles)
        for source, target in itertools.permutations(gpus, 2)
    }


def _as_in_a_tournament(gpus: list[str]) -> Iterator[Pair]:
    """Every pair, in an order in which each GPU has one partner before any has its next."""
    seats: list[str | None] = [*gpus, None] if len(gpus) % 2 else [*gpus]
    for _ in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats))
        yield from (pair_of((one, other)) for one, other in facing if one and other)
        seats.insert(1, seats.pop())


def rounds(routes: Mapping[Link, Route]) -> list[list[Pair]]:
    """`routes` has both ways of each pair to test. The pairs of one round share no GPU and no link."""
    planned: list[tuple[list[Pair], set[str]]] = []
    for pair in _as_in_a_tournament(sorted({source for source, _target in routes})):
        if pair not in routes:
            continue
        needs = {*pair, *routes[pair].uses, *routes[pair[1], pair[0]].uses}
        if not any(needs.isdisjoint(taken) for _pairs, taken in planned):
            planned.append(([], set()))
        pairs, taken = next(each for each in planned if needs.isdisjoint(each[1]))
        pairs.append(pair)
        taken |= needs
    return [pairs for pairs, _taken in planned]


_MOST_WORKERS = 10
_PATIENCE_S = 60.0
_TIMEOUTS_IN_ALL = 2
_PAIRS_THAT_CONDEMN_A_KIND = 6  # When this many pairs on one kind of path stall, and none works, the rest would too.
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
    """A later worker's clean counters must not hide what an earlier one saw."""
    kept = {key: old[key] for key in _COUNTERS if old.get(key)}
    if kept:
        kept["watched_s"] = old["watched_s"]
    if any(count for key, count in old.get("ecc", {}).items() if key.startswith("new_")):
        kept["ecc"] = old["ecc"]
    return old | new | kept


def _stall(why: SavedProblem) -> LinkFailure:
    if why["check"] == HUNG.name:
        return {"kind": "hung"}
    return {"kind": "device_error" if why["check"] in DEVICE_ERRORS else "crashed", "message": why["message"]}


class CopyPlan:
    def __init__(
        self, context: ProbeContext[P2pParameters], gpus: dict[str, GpuInfo], routes: dict[Link, Route]
    ) -> None:
        self._context, self._gpus, self._routes = context, dict(gpus), routes
        self._links = {link: _new_link(link, route, gpus[link[0]]["name"]) for link, route in routes.items()}
        self._timeout_s = context.settings.timeout_s or default_timeout_s(context.work_s)
        self._deadline = time.monotonic() + _TIMEOUTS_IN_ALL * self._timeout_s
        self._one_at_a_time = False
        self.readings: dict[str, Json] = {address: {} for address in gpus}
        self.problems: dict[str, SavedProblem] = {}  # of GPUs that failed on their own
        self.without_access: set[Pair] = set()
        self.interruption: SavedProblem | None = None  # what ended a worker, while no part is known to cause it
        self.unfinished: SavedProblem | None = None

    def link(self, ends: Link) -> P2pLink:
        return self._links[ends]

    def tested(self) -> dict[Link, P2pLink]:
        return {ends: link for ends, link in self._links.items() if "p2p_gbs" in link or "fault" in link}

    def _stalled(self) -> list[Link]:
        return [ends for ends, link in self._links.items() if (fault := link.get("fault")) and fault["kind"] in STALLS]

    def culprit_gpus(self) -> set[str]:
        return set(find_culprits(self._stalled(), self.tested()).gpus)

    def untested_pairs(self) -> set[Pair]:
        """Among the GPUs that can be used."""
        done = {pair_of(link) for link in self.tested()} | self.without_access
        return {pair_of(link) for link in self._links if set(link) <= set(self._gpus)} - done

    def _pairs_to_test(self) -> set[Pair]:
        """Each stall costs a worker, so none is spent on a GPU or a kind of path that is known to be bad."""
        culprits, kinds = self.culprit_gpus(), wholly_bad_kinds(self._stalled(), self.tested())
        hopeless = [kind for kind, links in kinds.items() if len({*map(pair_of, links)}) >= _PAIRS_THAT_CONDEMN_A_KIND]
        return {
            pair
            for pair in self.untested_pairs()
            if culprits.isdisjoint(pair) and path_kind(self._links[pair]) not in hopeless
        }

    def _task(self, gpus: list[GpuInfo], links: list[P2pLink], planned: list[list[Pair]]) -> Task:
        assignment: CopyAssignment = {
            "requests": [vars(self._context.request(gpu)) for gpu in gpus],
            "links": links,
            "rounds": planned,
            "patience_s": min(_PATIENCE_S, self._timeout_s / 2),
        }
        return Task(
            copy_between_gpus,
            cast(Json, assignment),
            target_uuids=uuids_of(gpus),
            worker_kind=self._context.worker_kind,
        )

    def _run(self, tasks: list[Task]) -> tuple[list[WorkerOutcome], bool]:
        """Also says whether they ran out of time, which is no GPU's fault."""
        ends_at = min(time.monotonic() + self._timeout_s, self._deadline)
        outcomes = self._context.run_with_deadline(tasks, ends_at - time.monotonic())
        late = time.monotonic() >= ends_at
        for outcome in outcomes:
            for address in self.readings.keys() & outcome.data.keys():
                self.readings[address] = _with_errors_kept(self.readings[address], outcome.data[address])
            if outcome.problem and outcome.problem["check"] == CANCELLED.name:
                self.unfinished = outcome.problem
        return outcomes, late

    def _copy(self) -> tuple[WorkerOutcome, bool]:
        left = self._pairs_to_test()
        planned = rounds({link: route for link, route in self._routes.items() if pair_of(link) in left})
        if self._one_at_a_time:
            planned = [[pair] for pairs in planned for pair in pairs]
        (outcome,), late = self._run([self._task(list(self._gpus.values()), list(self._links.values()), planned)])
        self.without_access |= set(map(pair_of, cast(CopyProgress, outcome.data).get("without_access", ())))
        for ends, link in self._links.items():
            link.update(found := outcome.data.get(link["id"], {}))
            link["shared"] |= bool(found) and any(self.readings[address].get("shared") for address in ends)
        return outcome, late

    def _call_the_roll(self, why: SavedProblem) -> bool:
        """Start each GPU in a worker of its own, where it can fail only by its own fault. Says whether to go on."""
        outcomes, _late = self._run([self._task([gpu], [], []) for gpu in self._gpus.values()])
        sick = {address: outcome.problem for address, outcome in zip(self._gpus, outcomes) if outcome.problem}
        # A worker that is stuck in a copy keeps all the GPUs, and must not get them blamed.
        if self.unfinished or time.monotonic() >= self._deadline or (len(sick) > 1 and self._stalled()):
            return False
        if sick:
            self.problems |= sick
            self._gpus = {address: gpu for address, gpu in self._gpus.items() if address not in sick}
            if any(each["check"] != BUSY.name for each in sick.values()):
                self.interruption = None
            return True
        happened_before = self.interruption == why
        if why["check"] != BUSY.name:
            self.interruption = self.interruption or why
        return not happened_before

    def _learn_from(self, why: SavedProblem, working_on: list[Link]) -> bool:
        """Says whether to go on."""
        if not working_on:
            return self._call_the_roll(why)
        if len(set(map(pair_of, working_on))) > 1:  # An error can surface on any GPU of the process.
            self._one_at_a_time, self.interruption = True, self.interruption or why
            return True
        for source, target in working_on:
            self._links[source, target].setdefault("fault", _stall(why))
        self.interruption = None
        return True

    def run(self) -> None:
        why = None
        for _ in range(_MOST_WORKERS):
            if len(self._gpus) < 2 or self.unfinished or time.monotonic() >= self._deadline:
                break
            stalls = len(self._stalled())
            outcome, late = self._copy()
            why = outcome.problem
            if self.unfinished or len(self._stalled()) > stalls or (why and late):
                continue  # After a hung copy, whatever else ended the worker says nothing.
            if not why:
                return
            if not self._learn_from(why, cast(CopyProgress, outcome.data).get("working_on", [])):
                break
        if left := len(self._pairs_to_test()):
            message = f"{plural(left, 'pair')} of GPUs could not be tested. {why['message'] if why else ''}"
            self.unfinished = self.unfinished or problem(UNFINISHED, message.strip())
