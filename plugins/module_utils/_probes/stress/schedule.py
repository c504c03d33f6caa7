"""What the stress test does when.

The precisions of the stress test's products.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._vote.numbers import BF16, E4M3, FP16, FP32, FP64, Float
from .record import StressParameters


class Precision(NamedTuple):
    factors: Float
    result: Float
    tolerance_bits: int  # how many leading bits of a typical element must survive rounding
    weight: int  # its share of the time; tensor cores draw the most power
    since: int = 0  # the first architecture that has it


PRECISIONS = {
    "fp16": Precision(FP16, FP16, 5, weight=4),
    "bf16": Precision(BF16, BF16, 4, weight=2, since=80),
    "tf32": Precision(FP32, FP32, 6, weight=1, since=80),
    "fp8": Precision(E4M3, BF16, 4, weight=2, since=89),
    "fp32": Precision(FP32, FP32, 10, weight=1),
    "fp64": Precision(FP64, FP64, 30, weight=1),
}


def share(names: list[str], name: str) -> float:
    """One precision's part of the time of a test that runs all of `names`."""
    return PRECISIONS[name].weight / sum(PRECISIONS[each].weight for each in names)


SHORTEST_SPELL_S = 60.0  # of load and of rest. Faster changes would test the power supply, and not the card.


class StressPhase(NamedTuple):
    precision: str | None  # None is a rest
    seconds: float


def phases(parameters: StressParameters, names: list[str]) -> list[StressPhase]:
    """Each spell of load goes through all precisions, and the test ends with one."""
    left_s, rest_s, spell_s = parameters["duration_s"], parameters["rest_s"], parameters["rest_every_s"]
    planned = []

    def load(seconds: float) -> list[StressPhase]:
        return [StressPhase(name, seconds * share(names, name)) for name in names]

    while rest_s and spell_s and left_s >= spell_s + rest_s + min(SHORTEST_SPELL_S, spell_s):
        planned += [*load(spell_s), StressPhase(None, rest_s)]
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
