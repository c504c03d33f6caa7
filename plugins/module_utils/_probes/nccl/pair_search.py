"""Finds the GPU or the link at fault when the collectives over all GPUs did badly, by trying the GPUs in pairs.

The test uses this file to choose the next pairs, and the rules use it to name the culprit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._core.threshold import Limits
from .metrics import collective_floors, highest_floor, is_broken, why_no_floor
from .record import NcclParameters, PairTrial

# A pair is bad if its rate is below this share of the best pair's on the same kind of NVLink route.
_SHARE_OF_THE_BEST_PAIR = 0.75


class GradedPairs(NamedTuple):
    good: list[PairTrial]
    bad: list[PairTrial]

    @property
    def proven_gpus(self) -> set[str]:
        """The GPUs that have been in a good pair."""
        return {gpu for trial in self.good for gpu in trial["gpus"]}

    def partners(self, gpu: str) -> set[str]:
        return {other for trial in self.good + self.bad if gpu in trial["gpus"] for other in trial["gpus"]} - {gpu}


class PairCulprits(NamedTuple):
    gpus: dict[str, list[PairTrial]]  # each faulty GPU, with the bad pairs that it was in
    links: list[PairTrial]  # bad pairs whose GPUs both did well with other partners


def _pair_floor(trial: PairTrial, trials: Sequence[PairTrial], parameters: NcclParameters, limits: Limits) -> float:
    if why_no_floor(parameters, trial["shared"]):
        return 0
    floor = highest_floor(collective_floors("all_reduce", trial, parameters["size_bytes"], limits))
    if trial["medium"] == "pcie":  # Pairs on PCIe slow each other down, so their rates cannot be compared.
        return floor
    route = trial["medium"], trial["line_rate_gbs"]
    like_rates = [
        other["all_reduce_gbs"] or 0 for other in trials if (other["medium"], other["line_rate_gbs"]) == route
    ]
    return max(floor, max(like_rates) * _SHARE_OF_THE_BEST_PAIR)


def grade_pairs(trials: Sequence[PairTrial], parameters: NcclParameters, limits: Limits) -> GradedPairs:
    graded = GradedPairs([], [])
    for trial in trials:
        if is_broken(trial) or (trial["all_reduce_gbs"] or 0) < _pair_floor(trial, trials, parameters, limits):
            graded.bad.append(trial)
        else:
            graded.good.append(trial)
    return graded


def _is_settled(gpu: str, graded: GradedPairs) -> bool:
    """Return whether enough pairs have been tried to tell if this GPU is good or bad.

    It is good ("proven") once it was in a good pair. It is bad once it failed with two partners. If any GPU is proven,
    one of those partners must be.
    """
    proven, partners = graded.proven_gpus, graded.partners(gpu)
    if gpu in proven:
        return True
    return len(partners) >= 2 and (bool(partners & proven) or not proven)


def next_pairs(gpus: Sequence[str], graded: GradedPairs) -> list[tuple[str, str]]:
    """Return the pairs to try next: a new partner for each GPU that is not yet known to be good or bad.

    If any GPUs have been in a good pair, the partner is one of them. No GPU is in two of the pairs.
    """
    free, proven = list(gpus), graded.proven_gpus
    pairs = []
    for gpu in gpus:
        if gpu not in free or _is_settled(gpu, graded):
            continue
        candidates = [other for other in free if other != gpu and other not in graded.partners(gpu)]
        if proven:
            candidates = [other for other in candidates if other in proven]
        if candidates:
            pairs.append((gpu, candidates[0]))
            free = [other for other in free if other not in pairs[-1]]
    return pairs


def find_culprits(graded: GradedPairs) -> PairCulprits:
    proven = graded.proven_gpus
    if not proven:  # If every pair is bad, no GPU stands out.
        return PairCulprits({}, [])
    suspects = sorted({gpu for trial in graded.bad for gpu in trial["gpus"]} - proven)
    faulty = [gpu for gpu in suspects if _is_settled(gpu, graded)]
    return PairCulprits(
        {gpu: [trial for trial in graded.bad if gpu in trial["gpus"]] for gpu in faulty},
        [trial for trial in graded.bad if proven.issuperset(trial["gpus"])],
    )
