"""Runs teams of ranks on this node, all at once, and puts together what each team found.

What became of each GPU over all the teams that it was in.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import itertools
import random
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

from .._core.info import GpuInfo
from .._core.probe_context import ProbeContext, gpu_entry, uuids_of
from .._core.problem import CANCELLED, HUNG, NCCL_ERROR, NO_MEMORY, RANKS_UNREACHABLE, Problem, SavedProblem
from .._core.record import GpuEntry, UnderLoad
from .._core.task import Task, WorkerOutcome
from .._core.telemetry import MemoryErrorsUnderLoad
from .._hardware.nccl.log import SOCKETS, Connection, NcclLog, log_settings, read_log
from .._hardware.nvml.nvlinks import Bundles
from .._hardware.routes import Route, route_between
from .checked_collectives import CollectiveResult
from .definitions import Collective, MultiNodeRanks, Trouble
from .options import size_that_fits
from .rank import CONNECTING, MEETING, RankOrder, RankReport, be_a_rank

_SEED_BITS = 40
_OF_NO_RANK = (NCCL_ERROR.name, RANKS_UNREACHABLE.name)


def new_seed() -> int:
    return random.getrandbits(_SEED_BITS)


@dataclass
class Team:
    gpus: Sequence[GpuInfo]  # in the order of their ranks
    collectives: Sequence[Collective]
    settings: Mapping[str, str] = field(default_factory=dict)  # NCCL's, over those of the option `nccl_environment`
    own_settings: Sequence[Mapping[str, str]] = ()  # for each rank, over those
    abroad: MultiNodeRanks | None = None
    wait_s: float = 0  # for the other nodes


@dataclass
class TeamResult:
    team: Team
    outcomes: list[WorkerOutcome]
    logs: list[NcclLog]

    @property
    def reports(self) -> list[RankReport]:
        return [cast(RankReport, outcome.data) for outcome in self.outcomes]

    @property
    def finished(self) -> bool:
        return not any(outcome.problem for outcome in self.outcomes)

    @property
    def connections(self) -> set[Connection]:
        return {connection for log in self.logs for connection in log.connections}

    @property
    def transports(self) -> list[str]:
        return sorted({connection.transport for connection in self.connections})

    @property
    def gpu_direct(self) -> bool | None:
        """Whether any of this node's ranks used GPUDirect RDMA. None if the logs tell of no network but sockets."""
        over_the_network = (each for each in self.connections if each.transport.startswith("NET/"))
        return max((each.gpu_direct for each in over_the_network if each.transport != SOCKETS), default=None)

    def _timed(self, collective: Collective) -> list[CollectiveResult]:
        return [report["timed"][collective] for report in self.reports if collective in report.get("timed", {})]

    def mean(self, collective: Collective, key: Literal["gbs", "latency_us"]) -> float | None:
        """Over the ranks, as nccl-tests gives it. None unless all have finished that collective."""
        timed = self._timed(collective)
        return round(statistics.fmean(each[key] for each in timed), 2) if len(timed) == len(self.outcomes) else None

    @property
    def size_bytes(self) -> int | None:
        """The smallest that any collective was timed at."""
        return min((each["size_bytes"] for name in self.team.collectives for each in self._timed(name)), default=None)

    @property
    def wrong_elements(self) -> int:
        return sum(each["wrong"] for collective in self.team.collectives for each in self._timed(collective))

    @property
    def self_check(self) -> bool:
        return all(each["self_check"] for collective in self.team.collectives for each in self._timed(collective))

    def own_problems(self) -> dict[int, SavedProblem]:
        """By rank, those that no other rank can have caused.

        Before the ranks have met each answers for itself. Afterwards one fault can spread, so it must stand alone.
        It cannot spread from another node.
        """
        own = {
            rank: (outcome.problem, outcome.step)
            for rank, outcome in enumerate(self.outcomes)
            if outcome.problem and not outcome.gave_up and outcome.problem["check"] not in _OF_NO_RANK
        }
        return {rank: problem for rank, (problem, step) in own.items() if not step or len(own) == 1 or self.team.abroad}

    @property
    def met(self) -> bool:
        return not any(outcome.step == MEETING for outcome in self.outcomes)

    @property
    def connected(self) -> bool:
        """Whether the ranks got past meeting and connecting."""
        return not any(outcome.step in (MEETING, CONNECTING) for outcome in self.outcomes)

    @property
    def trouble(self) -> Trouble | None:
        ended = [(outcome.problem, outcome.step) for outcome in self.outcomes if outcome.problem]
        if not ended:
            return None
        # The first that did not just wait says most, and of those that waited the one whose deadline passed.
        problem, step = min(ended, key=lambda each: (each[0]["check"] == HUNG.name, "in time" in each[0]["message"]))
        warning = next((warning for log in self.logs for warning in log.warnings), None)
        words = f" NCCL said: {warning}" if warning else ""
        if problem["check"] == HUNG.name:
            return {"kind": "hung", "message": problem["message"].replace("The worker", "The ranks") + words}
        return {
            "kind": "error",
            "message": problem["message"]
            + (f" That was during {step}." if step not in (None, MEETING) else "")
            + words,
        }


def _tasks(context: ProbeContext[Any], team: Team, name: str, logs: list[Path]) -> list[Task]:
    abroad, visible = team.abroad, list(dict.fromkeys(uuids_of(team.gpus)))
    first, ranks, seed = (
        (abroad["first_rank"], abroad["ranks"], abroad["seed"]) if abroad else (0, len(team.gpus), new_seed())
    )
    size_bytes = size_that_fits(context.parameters["size_bytes"], (gpu["memory_total_bytes"] for gpu in team.gpus))
    context, tasks = replace(context, parameters={**context.parameters, "size_bytes": size_bytes}), []
    for rank, gpu in enumerate(team.gpus):
        order: RankOrder = {
            "order": vars(context.order(gpu)),
            "rank": first + rank,
            "ranks": ranks,
            "seed": seed,
            "collectives": list(team.collectives),
            "venue": abroad["venue"] if abroad and not rank else None,
            "wait_s": team.wait_s,
        }
        own = team.own_settings[rank] if team.own_settings else {}
        environment = {**context.parameters["nccl_environment"], **team.settings, **own, **log_settings(logs[rank])}
        tasks.append(Task(be_a_rank, dict(order), environment, visible, team=name))
    return tasks


def run_teams(context: ProbeContext[Any], teams: Sequence[Team]) -> list[TeamResult]:
    """The context's parameters must hold NcclOptions. Raises Problem if the run is cancelled."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="fleetcheck-nccl-")
    except OSError as error:
        raise Problem(NO_MEMORY, f"NCCL needs a temporary folder for its log: {error}.") from None
    with scratch as folder:
        logs = [[Path(folder, f"{place}-{rank}") for rank in range(len(team.gpus))] for place, team in enumerate(teams)]
        tasks = [
            task for place, team in enumerate(teams) for task in _tasks(context, team, f"team {place}", logs[place])
        ]
        outcomes = context.run(tasks)
        for outcome in outcomes:
            if outcome.problem and outcome.problem["check"] == CANCELLED.name:
                raise Problem(CANCELLED, outcome.problem["message"])
        in_order = iter(outcomes)
        return [
            TeamResult(team, [next(in_order) for _ in team.gpus], list(map(read_log, paths)))
            for team, paths in zip(teams, logs)
        ]


_GROWING = ("new_corrected", "new_uncorrected", "new_corrected_rows", "new_uncorrected_rows")


def _added_up(
    earlier: MemoryErrorsUnderLoad | None, later: MemoryErrorsUnderLoad | None
) -> MemoryErrorsUnderLoad | None:
    if not (earlier and later):
        return later or earlier
    grown = {key: cast(int, later.get(key) or 0) + count for key in _GROWING if (count := cast(int, earlier.get(key)))}
    return cast(MemoryErrorsUnderLoad, {**later, **grown})


class TeamRunner:
    def __init__(self, context: ProbeContext[Any]) -> None:
        self.context = context
        self.problems: dict[str | None, SavedProblem] = {}  # by PCI address, as are the others
        self.nvlinks: dict[str, Bundles] = {}
        self.nccl_version: str | None = None
        self._under_load: dict[str | None, UnderLoad] = {}
        self._tested: set[str | None] = set()

    @property
    def usable(self) -> list[GpuInfo]:
        return [
            gpu for gpu in self.context.gpus if self.context.loadable(gpu) and gpu["pci_address"] not in self.problems
        ]

    def is_shared(self, gpus: Sequence[GpuInfo]) -> bool:
        return any(self._under_load[gpu["pci_address"]]["shared"] for gpu in gpus)

    def route(self, source: GpuInfo, target: GpuInfo) -> Route:
        """Known once both have been in a team."""
        return route_between(self.context.settings.host_root, source, target, self.nvlinks)

    def weakest_route(self, gpus: Sequence[GpuInfo]) -> Route:
        """Of those that a ring needs. Where NVLinks lead from any GPU to any other, as in a mesh, it needs no PCIe."""
        routes = {
            pair: self.route(gpus[pair[0]], gpus[pair[1]]) for pair in itertools.combinations(range(len(gpus)), 2)
        }
        over_nvlink, reached = {pair: route for pair, route in routes.items() if route.nvlinks}, {0}
        for _ in gpus:
            reached |= {end for pair in over_nvlink if reached.intersection(pair) for end in pair}
        needed = over_nvlink if len(reached) == len(gpus) else routes
        return min(needed.values(), key=lambda route: (bool(route.nvlinks), route.line_rate_gbs or 0))

    def memory_errors(self) -> dict[str, MemoryErrorsUnderLoad]:
        """Of the GPUs whose counters grew."""
        counted = ((str(address), seen["ecc"]) for address, seen in self._under_load.items())
        return {address: ecc for address, ecc in counted if ecc and any(ecc.get(key) for key in _GROWING)}

    def run(self, teams: Sequence[Team]) -> list[TeamResult]:
        results = run_teams(self.context, teams)
        for result in results:
            own = result.own_problems()
            for rank, (gpu, report) in enumerate(zip(result.team.gpus, result.reports)):
                address = gpu["pci_address"] or ""
                seen = self._under_load.setdefault(address, {})
                seen["shared"] = seen.get("shared") or report.get("shared")
                seen["ecc"] = _added_up(seen.get("ecc"), report.get("ecc"))
                self.nvlinks[address] = report.get("nvlinks") or self.nvlinks.get(address, {})
                self.nccl_version = report.get("nccl_version") or self.nccl_version
                if rank in own:
                    self.problems[address] = own[rank]
                elif not own:
                    self._tested.add(address)
        return results

    def entries(self) -> list[GpuEntry]:
        """A GPU counts as tested once it was in a team that no rank's own problem cut short."""

        def entry(gpu: GpuInfo) -> GpuEntry:
            address = gpu["pci_address"]
            if address not in self._tested and address not in self.problems:
                return self.context.left_out(gpu)
            return gpu_entry(gpu, WorkerOutcome(dict(self._under_load[address]), self.problems.get(address)))

        return [entry(gpu) for gpu in self.context.gpus]
