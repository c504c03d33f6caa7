"""Runs teams on this node, and sums up the results for each team and for each GPU.

A team is a set of NCCL ranks, one on each GPU, that run collectives together.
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

from .._core.entries import gpu_entry
from .._core.info import GpuInfo
from .._core.probe_context import ProbeContext, uuids_of
from .._core.problem import CANCELLED, HUNG, NCCL_ERROR, NO_MEMORY, RANKS_UNREACHABLE, Problem, SavedProblem
from .._core.record import GpuEntry, UnderLoad
from .._core.task import Task, WorkerFunction, WorkerOutcome
from .._core.telemetry import MemoryErrorsUnderLoad
from .._hardware.device import Bundles
from .._hardware.nccl.log import SOCKETS, Connection, NcclLog, log_settings, read_log
from .._hardware.routes import Route, route_between
from .checked_collectives import CollectiveResult
from .definitions import Collective, Trouble
from .options import size_that_fits
from .rank import CONNECT_STEP, RENDEZVOUS_STEP, RankArguments, RankReport, run_rank
from .rendezvous import MultiNodeRanks

_SEED_BITS = 40
# These problems are not blamed on the GPU whose rank reports them, because any rank could be the cause.
_TEAM_PROBLEMS = (NCCL_ERROR.name, RANKS_UNREACHABLE.name)
_ERROR_COUNTS = ("new_corrected", "new_uncorrected", "new_corrected_rows", "new_uncorrected_rows")


@dataclass
class Team:
    """This node's ranks of one NCCL communicator, with one rank on each GPU."""

    gpus: Sequence[GpuInfo]  # in the order of their ranks
    collectives: Sequence[Collective]
    settings: Mapping[str, str] = field(default_factory=dict)  # NCCL variables, which override `nccl_environment`
    rank_settings: Sequence[Mapping[str, str]] = ()  # NCCL variables for each rank, which override `settings`
    multi_node: MultiNodeRanks | None = None  # None if all ranks are on this node
    wait_s: float = 0  # how long to wait for the other nodes
    worker: WorkerFunction = run_rank  # It is given RankArguments.


@dataclass
class TeamResult:
    """The worker's outcome and NCCL's log for each of a team's ranks on this node."""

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
        """Whether any of this node's ranks used GPUDirect RDMA. None if they used no network, or only sockets."""
        used = [
            connection.gpu_direct
            for connection in self.connections
            if connection.transport.startswith("NET/") and connection.transport != SOCKETS
        ]
        return any(used) if used else None

    def _results_of(self, collective: Collective) -> list[CollectiveResult]:
        return [report["results"][collective] for report in self.reports if collective in report.get("results", {})]

    def _all_results(self) -> list[CollectiveResult]:
        return [result for collective in self.team.collectives for result in self._results_of(collective)]

    def mean(self, collective: Collective, key: Literal["gbs", "latency_us"]) -> float | None:
        """Return the mean over the ranks, as nccl-tests does, or None unless every rank finished the collective."""
        results = self._results_of(collective)
        if len(results) != len(self.outcomes):
            return None
        return round(statistics.fmean(result[key] for result in results), 2)

    @property
    def size_bytes(self) -> int | None:
        """The smallest size at which any collective was timed."""
        return min((result["size_bytes"] for result in self._all_results()), default=None)

    @property
    def wrong_elements(self) -> int:
        return sum(result["wrong_elements"] for result in self._all_results())

    @property
    def self_check(self) -> bool:
        return all(result["self_check"] for result in self._all_results())

    def gpu_problems(self) -> dict[int, SavedProblem]:
        """Return the problems that are blamed on a rank's own GPU, keyed by rank.

        A problem that arises while a rank works alone is always blamed on its GPU. While the ranks work together, one
        bad GPU can crash them all, so a GPU is blamed only if no other is suspect. If the team spans nodes, all suspect
        GPUs here are blamed, because the cause is on this node either way.
        """
        suspects = {
            rank: (outcome.problem, outcome.step)
            for rank, outcome in enumerate(self.outcomes)
            if outcome.problem and not outcome.gave_up and outcome.problem["check"] not in _TEAM_PROBLEMS
        }
        all_count = len(suspects) == 1 or self.team.multi_node is not None
        return {rank: problem for rank, (problem, step) in suspects.items() if all_count or not step}

    @property
    def met(self) -> bool:
        """Whether the ranks got past the rendezvous, the step in which the nodes share NCCL's id over TCP."""
        return not any(outcome.step == RENDEZVOUS_STEP for outcome in self.outcomes)

    @property
    def connected(self) -> bool:
        """Whether the ranks got past both the sharing of NCCL's id and the creation of their NCCL communicator."""
        return not any(outcome.step in (RENDEZVOUS_STEP, CONNECT_STEP) for outcome in self.outcomes)

    @property
    def trouble(self) -> Trouble | None:
        """Why the team did not finish, taken from the rank with the most informative problem. None if it finished."""
        failed = [outcome for outcome in self.outcomes if outcome.problem]
        if not failed:
            return None
        outcome = min(failed, key=_vagueness)
        problem = cast(SavedProblem, outcome.problem)
        warning = next((warning for log in self.logs for warning in log.warnings), None)
        from_nccl = f" NCCL said: {warning}" if warning else ""
        if problem["check"] == HUNG.name:
            return {"kind": "hung", "message": problem["message"].replace("The worker", "The ranks") + from_nccl}
        during = "" if outcome.step in (None, RENDEZVOUS_STEP) else f" That was during {outcome.step}."
        return {"kind": "error", "message": problem["message"] + during + from_nccl}


def _vagueness(outcome: WorkerOutcome) -> tuple[bool, bool]:
    """A sort key that puts the most informative failure first.

    First comes a rank with an error, then a rank that timed out, and last a rank that was told to stop waiting.
    """
    problem = cast(SavedProblem, outcome.problem)
    return problem["check"] == HUNG.name, outcome.interrupted


def _rank_tasks(context: ProbeContext[Any], team: Team, team_name: str, log_paths: list[Path]) -> list[Task]:
    multi_node = team.multi_node
    if multi_node:
        first_rank, ranks, seed = multi_node["first_rank"], multi_node["ranks"], multi_node["seed"]
    else:
        first_rank, ranks, seed = 0, len(team.gpus), random.getrandbits(_SEED_BITS)
    size_bytes = size_that_fits(context.parameters["size_bytes"], (gpu["memory_total_bytes"] for gpu in team.gpus))
    context = replace(context, parameters={**context.parameters, "size_bytes": size_bytes})
    visible_uuids = list(dict.fromkeys(uuids_of(team.gpus)))
    tasks = []
    for index, gpu in enumerate(team.gpus):
        arguments: RankArguments = {
            "request": vars(context.request(gpu)),
            "rank": first_rank + index,
            "ranks": ranks,
            "seed": seed,
            "collectives": list(team.collectives),
            "rendezvous": multi_node["rendezvous"] if multi_node and index == 0 else None,
            "wait_s": team.wait_s,
        }
        environment = {**context.parameters["nccl_environment"], **team.settings}
        if team.rank_settings:
            environment.update(team.rank_settings[index])
        environment.update(log_settings(log_paths[index]))
        tasks.append(Task(team.worker, dict(arguments), environment, visible_uuids, team=team_name))
    return tasks


def run_teams(context: ProbeContext[Any], teams: Sequence[Team]) -> list[TeamResult]:
    """Run the teams at the same time. The context's parameters must include NcclOptions.

    Raises Problem if the run is cancelled.
    """
    try:
        scratch = tempfile.TemporaryDirectory(prefix="fleetcheck-nccl-")
    except OSError as error:
        raise Problem(NO_MEMORY, f"NCCL needs a temporary folder for its log: {error}.") from None
    with scratch as folder:
        tasks: list[Task] = []
        log_paths: list[list[Path]] = []  # by team, then by rank
        for number, team in enumerate(teams):
            log_paths.append([Path(folder, f"{number}-{rank}") for rank in range(len(team.gpus))])
            tasks += _rank_tasks(context, team, f"team {number}", log_paths[number])
        outcomes = context.run(tasks)
        for outcome in outcomes:
            if outcome.problem and outcome.problem["check"] == CANCELLED.name:
                raise Problem(CANCELLED, outcome.problem["message"])
        remaining = iter(outcomes)
        return [
            TeamResult(team, [next(remaining) for _ in team.gpus], [read_log(path) for path in paths])
            for team, paths in zip(teams, log_paths)
        ]


def _sum_of_memory_errors(
    earlier: MemoryErrorsUnderLoad | None, later: MemoryErrorsUnderLoad | None
) -> MemoryErrorsUnderLoad | None:
    if not (earlier and later):
        return later or earlier
    total: dict[str, Any] = dict(later)
    for key in _ERROR_COUNTS:
        if earlier_count := cast("int | None", earlier.get(key)):
            total[key] = (total.get(key) or 0) + earlier_count
    return cast(MemoryErrorsUnderLoad, total)


class TeamRunner:
    """Runs teams of NCCL ranks, and collects each GPU's problems and ECC errors over all teams, by PCI address."""

    def __init__(self, context: ProbeContext[Any]) -> None:
        self.context = context
        self.problems: dict[str | None, SavedProblem] = {}
        self.nvlinks: dict[str, Bundles] = {}
        self.nccl_version: str | None = None
        self._under_load: dict[str | None, UnderLoad] = {}
        self._tested: set[str | None] = set()

    @property
    def usable_gpus(self) -> list[GpuInfo]:
        """The GPUs that can be put under load, and have had no problem so far."""
        loadable = filter(self.context.loadable, self.context.gpus)
        return [gpu for gpu in loadable if gpu["pci_address"] not in self.problems]

    def run(self, teams: Sequence[Team]) -> list[TeamResult]:
        results = run_teams(self.context, teams)
        for result in results:
            gpu_problems = result.gpu_problems()
            for rank, (gpu, report) in enumerate(zip(result.team.gpus, result.reports)):
                address = gpu["pci_address"] or ""
                under_load = self._under_load.setdefault(address, {})
                under_load["shared"] = under_load.get("shared") or report.get("shared")
                under_load["ecc"] = _sum_of_memory_errors(under_load.get("ecc"), report.get("ecc"))
                self.nvlinks[address] = report.get("nvlinks") or self.nvlinks.get(address, {})
                self.nccl_version = report.get("nccl_version") or self.nccl_version
                if rank in gpu_problems:
                    self.problems[address] = gpu_problems[rank]
                elif not gpu_problems:
                    self._tested.add(address)
        return results

    def any_is_shared(self, gpus: Sequence[GpuInfo]) -> bool:
        """Return whether another process was using any of these GPUs during a test."""
        return any(self._under_load[gpu["pci_address"]]["shared"] for gpu in gpus)

    def route(self, source: GpuInfo, target: GpuInfo) -> Route:
        """Return the route between two GPUs. Both must have run in a team, which is when their NVLinks are read."""
        return route_between(self.context.settings.host_root, source, target, self.nvlinks)

    def weakest_route(self, gpus: Sequence[GpuInfo]) -> Route:
        """Return the slowest GPU-to-GPU route that NCCL's ring through these GPUs has to use.

        If NVLinks join all the GPUs, directly or through other GPUs, then PCIe routes are left out.
        """
        routes = {(a, b): self.route(gpus[a], gpus[b]) for a, b in itertools.combinations(range(len(gpus)), 2)}
        nvlink_routes = {ends: route for ends, route in routes.items() if route.nvlinks}
        reached = {0}
        for _ in gpus:
            reached |= {end for ends in nvlink_routes if reached.intersection(ends) for end in ends}
        needed = nvlink_routes if len(reached) == len(gpus) else routes
        return min(needed.values(), key=lambda route: (bool(route.nvlinks), route.line_rate_gbs or 0))

    def memory_errors(self) -> dict[str, MemoryErrorsUnderLoad]:
        """Return the ECC counts of the GPUs that had new memory errors."""
        counts = ((str(address), under_load["ecc"]) for address, under_load in self._under_load.items())
        return {address: ecc for address, ecc in counts if ecc and any(ecc.get(key) for key in _ERROR_COUNTS)}

    def gpu_entries(self) -> list[GpuEntry]:
        """Return each GPU's entry for the record. A GPU is tested if it ran in a team where no GPU had a problem."""

        def entry(gpu: GpuInfo) -> GpuEntry:
            address = gpu["pci_address"]
            if address not in self._tested and address not in self.problems:
                return self.context.left_out(gpu)
            return gpu_entry(gpu, WorkerOutcome(dict(self._under_load[address]), self.problems.get(address)))

        return [entry(gpu) for gpu in self.context.gpus]
