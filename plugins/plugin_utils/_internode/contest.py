"""All that the rounds have found so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._core.problem import SavedProblem
from ...module_utils._probes.internode.agenda import Sitting
from .entrant import Entrant
from .meeting import Meeting


@dataclass
class Contest:
    entrants: dict[str, Entrant]  # in the inventory's order
    meetings: list[Meeting] = field(default_factory=list)
    sittings: dict[str, dict[str, Sitting]] = field(default_factory=dict)  # by host, then by trial
    lost: dict[str, SavedProblem] = field(default_factory=dict)  # the hosts that left, each with its own problem

    def sitting(self, host: str, trial: str) -> Sitting | None:
        return self.sittings.get(host, {}).get(trial)
