"""The stress test's phases of load and rest, and whether one run is at least as hard as another."""

from __future__ import annotations

from typing import NamedTuple

from ..._loads.precisions import PRECISIONS
from .record import StressParameters


def _time_share(names: list[str], name: str) -> float:
    """Return the share of the time that the precision `name` gets in a test that runs all of `names`."""
    return PRECISIONS[name].weight / sum(PRECISIONS[other].weight for other in names)


SHORTEST_PERIOD_S = 60.0  # Switching between load and rest any faster would test the power supply, not the card.


class StressPhase(NamedTuple):
    precision: str | None  # None during a rest, in which the GPU is left idle
    seconds: float


def phases(parameters: StressParameters, names: list[str]) -> list[StressPhase]:
    """Return the test's phases in order. Each period of load runs every precision, and the test ends under load."""
    remaining_s, rest_s, load_s = parameters["duration_s"], parameters["rest_s"], parameters["rest_every_s"]
    planned = []

    def load(seconds: float) -> list[StressPhase]:
        return [StressPhase(name, seconds * _time_share(names, name)) for name in names]

    while rest_s and load_s and remaining_s >= load_s + rest_s + min(SHORTEST_PERIOD_S, load_s):
        planned += [*load(load_s), StressPhase(None, rest_s)]
        remaining_s -= load_s + rest_s
    return planned + load(remaining_s)


def _longest_load_s(parameters: StressParameters) -> float:
    """Return the longest time under load without a rest. Planning with one precision makes each such time one phase."""
    return max(phase.seconds for phase in phases(parameters, ["fp16"]) if phase.precision)


def covers(newer: StressParameters, older: StressParameters) -> bool:
    """Return whether the newer run was at least as hard as the older run.

    It must give each precision as much time, heat the card for as long at a stretch, and rest as often and as long.
    """

    def seconds(parameters: StressParameters, name: str | None) -> list[float]:
        return [phase.seconds for phase in phases(parameters, parameters["precisions"]) if phase.precision == name]

    rests, old_rests = seconds(newer, None), seconds(older, None)
    return (
        set(newer["precisions"]) >= set(older["precisions"])
        and all(sum(seconds(newer, name)) >= sum(seconds(older, name)) - 1e-6 for name in older["precisions"])
        and _longest_load_s(newer) >= _longest_load_s(older) - 1e-6
        and len(rests) >= len(old_rests)
        and rests[:1] >= old_rests[:1]
    )
