"""What became of each GPU over all the teams that it was in."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, cast

from .._core.info import GpuInfo
from .._core.probe_context import ProbeContext, gpu_entry
from .._core.problem import SavedProblem
from .._core.record import GpuEntry, UnderLoad
from .._core.task import WorkerOutcome
from .._core.telemetry import MemoryErrorsUnderLoad
from .._hardware.nvml.nvlinks import Bundles
from .._hardware.routes import Route, route_between
from .teams import Team, TeamResult, run_teams

_GROWING = ("new_corrected", "new_uncorrected", "new_corrected_rows", "new_uncorrected_rows")


def _added_up(
    earlier: MemoryErrorsUnderLoad | None, later: MemoryErrorsUnderLoad | None
) -> MemoryErrorsUnderLoad | None:
    if not (earlier and later):
        return later or earlier
    grown = {key: cast(int, later.get(key) or 0) + count for key in _GROWING if (count := cast(int, earlier.get(key)))}
    return cast(MemoryErrorsUnderLoad, {**later, **grown})


class Roster:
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
