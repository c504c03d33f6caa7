"""Maps each probe that spans nodes to its planner, the class that chooses which nodes to test together."""

from __future__ import annotations

from .internode.planner import InternodePlanner
from .protocol import RoundsPlanner

_PLANNERS: list[type[RoundsPlanner]] = [InternodePlanner]
PLANNERS = {planner.probe.name: planner for planner in _PLANNERS}
