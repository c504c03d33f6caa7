"""What the stress test does when."""

from __future__ import annotations

from typing import NamedTuple

from .precisions import share
from .record import StressParameters

SHORTEST_SPELL_S = 60.0  # of load and of rest. Faster changes would test the power supply, and not the card.


class Phase(NamedTuple):
    precision: str | None  # None is a rest
    seconds: float


def phases(parameters: StressParameters, names: list[str]) -> list[Phase]:
    """Each spell of load goes through all precisions, and the test ends with one."""
    left_s, rest_s, spell_s = parameters["duration_s"], parameters["rest_s"], parameters["rest_every_s"]
    planned = []

    def load(seconds: float) -> list[Phase]:
        return [Phase(name, seconds * share(names, name)) for name in names]

    while rest_s and spell_s and left_s >= spell_s + rest_s + min(SHORTEST_SPELL_S, spell_s):
        planned += [*load(spell_s), Phase(None, rest_s)]
        left_s -= spell_s + rest_s
    return planned + load(left_s)


def _longest_spell_s(parameters: StressParameters) -> float:
    return max(phase.seconds for phase in phases(parameters, ["fp16"]) if phase.precision)


def covers(newer: StressParameters, older: StressParameters) -> bool:
    """Each precision ran for at least as long, and the card heated up for as long, and cooled as often and as long."""

    def seconds(parameters: StressParameters, name: str | None) -> list[float]:
        return [phase.seconds for phase in phases(parameters, parameters["precisions"]) if phase.precision == name]

    rests, old_rests = seconds(newer, None), seconds(older, None)
    return (
        set(newer["precisions"]) >= set(older["precisions"])
        and all(sum(seconds(newer, name)) >= sum(seconds(older, name)) - 1e-6 for name in older["precisions"])
        and _longest_spell_s(newer) >= _longest_spell_s(older) - 1e-6
        and len(rests) >= len(old_rests)
        and rests[:1] >= old_rests[:1]
    )
