"""When the whole group is not sound: which pairs to try, and whom their results blame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._core.threshold import Limits
from .metrics import collective_floors, why_no_floor
from .record import NcclParameters, PairTrial

_OF_THE_BEST_PAIR = 0.75  # Sound pairs on like NVLinks agree far better than this.


class GradedPairs(NamedTuple):
    good: list[PairTrial]
    bad: list[PairTrial]

    @property
    def proven(self) -> set[str]:
        return {gpu for trial in self.good for gpu in trial["gpus"]}

    def partners(self, gpu: str) -> set[str]:
        return {other for trial in self.good + self.bad if gpu in trial["gpus"] for other in trial["gpus"]} - {gpu}


def pair_floor(trial: PairTrial, trials: Sequence[PairTrial], parameters: NcclParameters, limits: Limits) -> float:
    if why_no_floor(parameters, trial["shared"]):
        return 0
    bounds = collective_floors("all_reduce", trial, parameters["size_bytes"], limits)
    # Pairs on PCIe slow each other down, so only those on NVLink are compared.
    path = trial["medium"], trial["line_rate_gbs"]
    like = (
        each["all_reduce_gbs"] or 0
        for each in trials
        if (each["medium"], each["line_rate_gbs"]) == path and path[0] != "pcie"
    )
    return max(bounds["warn"] or 0, bounds["fail"] or 0, max(like, default=0) * _OF_THE_BEST_PAIR)


def sort_trials(trials: Sequence[PairTrial], parameters: NcclParameters, limits: Limits) -> GradedPairs:
    def is_good(trial: PairTrial) -> bool:
        sound = not (trial["trouble"] or trial["wrong_elements"])
        return sound and (trial["all_reduce_gbs"] or 0) >= pair_floor(trial, trials, parameters, limits)

    return GradedPairs([trial for trial in trials if is_good(trial)], [trial for trial in trials if not is_good(trial)])


def _is_settled(gpu: str, tried: GradedPairs) -> bool:
    partners = tried.partners(gpu)
    return gpu in tried.proven or (len(partners) >= 2 and bool(partners & tried.proven or not tried.proven))


def next_pairs(gpus: Sequence[str], tried: GradedPairs) -> list[tuple[str, str]]:
    """Disjoint pairs. A GPU is tried until it has passed once, or failed with two partners of which one is proven."""
    free, pairs = list(gpus), []
    for gpu in [gpu for gpu in gpus if not _is_settled(gpu, tried)]:
        others = [other for other in free if other != gpu and other not in tried.partners(gpu)]
        choices = [other for other in others if other in tried.proven or not tried.proven]
        if gpu in free and choices:
            pairs.append((gpu, choices[0]))
            free = [other for other in free if other not in pairs[-1]]
    return pairs


class PairCulprits(NamedTuple):
    gpus: dict[str, list[PairTrial]]  # each with the pairs that it spoiled
    links: list[PairTrial]  # bad pairs of GPUs that are both sound with others


def culprits(tried: GradedPairs) -> PairCulprits:
    proven, suspects = tried.proven, sorted({gpu for trial in tried.bad for gpu in trial["gpus"]})
    blamed = [gpu for gpu in suspects if gpu not in proven and proven and _is_settled(gpu, tried)]
    return PairCulprits(
        {gpu: [trial for trial in tried.bad if gpu in trial["gpus"]] for gpu in blamed},
        [trial for trial in tried.bad if proven >= set(trial["gpus"])],
    )
