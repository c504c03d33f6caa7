"""What a node's pairs say of each of its rails. The rules use this, and so does the plan of the next round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..._core.metric import floors
from ..._core.record import Bounds
from ..._core.threshold import Limits
from .checks import FAIL_PERCENT, PEER_PERCENT, WARN_PERCENT
from .record import InternodePair, Trial, TrialRate

Grade = Literal["pass", "warn", "fail"]
_FAILS_BELOW_PEERS = 0.75  # of the share that warns
_OVER_SOCKETS = 0.75  # Their rate depends on the CPUs too, and varies far more.


def rate_of(trial: Trial) -> TrialRate:
    is_broken = trial["trouble"] or trial["wrong_elements"]
    return [0 if is_broken else trial["gbs"], trial["nominal_gbs"], trial["typical_gbs"], trial["wrong_elements"]]


def floors_of(rate: TrialRate, over_sockets: bool, limits: Limits) -> Bounds:
    _gbs, nominal, typical, _wrong = rate
    by_peers = (typical or 0) * limits[PEER_PERCENT] / 100 * (_OVER_SOCKETS if over_sockets else 1)
    warn = max((nominal or 0) * limits[WARN_PERCENT] / 100, by_peers)
    fail = max((nominal or 0) * limits[FAIL_PERCENT] / 100, by_peers * _FAILS_BELOW_PEERS)
    return floors(warn=round(warn, 2), fail=round(fail, 2), nominal=nominal)


def grade(rate: TrialRate, over_sockets: bool, limits: Limits) -> Grade:
    gbs, bounds = rate[0] or 0, floors_of(rate, over_sockets, limits)
    return "fail" if not gbs or gbs < (bounds["fail"] or 0) else "warn" if gbs < (bounds["warn"] or 0) else "pass"


class GradedTrial(NamedTuple):
    """A trial, graded, and how its partner did on that rail with other nodes.

    For wrong data only the partner's wrong data counts as failed: to be slow explains none.
    """

    pair: InternodePair
    trial: Trial
    grade: Grade
    partner_passed: int
    partner_failed: int

    @property
    def is_the_partners_fault(self) -> bool:
        """For a bad one: the partner did badly more often than well."""
        return self.partner_failed + 1 > self.partner_passed


def _leg(pair: InternodePair, trial: Trial, limits: Limits) -> GradedTrial:
    elsewhere = trial["partner_elsewhere"]
    own, *others = (grade(rate, pair["over_sockets"], limits) for rate in (rate_of(trial), *elsewhere))
    if trial["wrong_elements"]:
        return GradedTrial(
            pair, trial, own, sum(bool(rate[0]) for rate in elsewhere), sum(bool(rate[3]) for rate in elsewhere)
        )
    return GradedTrial(pair, trial, own, others.count("pass"), len(others) - others.count("pass"))


def legs_of(pair: InternodePair, limits: Limits) -> list[GradedTrial]:
    """Beside a bad rail, all rails together count only for a symptom that no rail had alone."""
    legs = [_leg(pair, trial, limits) for trial in pair["trials"]]
    alone = [leg for leg in legs if leg.trial["rail"] is not None]

    def is_new(symptom: Literal["wrong_elements", "trouble"]) -> bool:
        return any(leg.trial[symptom] for leg in legs) and not any(leg.trial[symptom] for leg in alone)

    return legs if all(leg.grade == "pass" for leg in alone) or is_new("wrong_elements") or is_new("trouble") else alone


def _wrong(legs: list[GradedTrial]) -> list[GradedTrial]:
    return [leg for leg in legs if leg.trial["wrong_elements"]]


class RailDiagnosis(NamedTuple):
    """Of one rail, or of all together."""

    good: list[GradedTrial]
    bad: list[GradedTrial]
    proof: list[GradedTrial]  # The bad ones for which this node is to blame. Empty if that is not shown.

    @property
    def is_undecided(self) -> bool:
        return bool(self.bad) and not (self.good or self.proof)

    @property
    def unexplained(self) -> list[GradedTrial]:
        """Those with wrong data for which neither end is shown to be at fault."""
        wrong = [] if self.is_undecided or _wrong(self.proof) else _wrong(self.bad)
        looks_guilty = len(wrong) > max(len(self.good), 1)
        return [leg for leg in wrong if not leg.partner_failed or (looks_guilty and leg.partner_passed)]


def _proof(good: list[GradedTrial], bad: list[GradedTrial], has_rack_mates: bool) -> list[GradedTrial]:
    # Between racks the uplink may be at fault. And a part that has also done well is blamed only by a spotless partner.
    near = [leg for leg in bad if not leg.pair["far"] or not (has_rack_mates or good)]
    proof = [leg for leg in near if leg.partner_passed and not (good and leg.partner_failed)]
    failed_again = len({leg.pair["partner"] for leg in bad if leg.partner_passed or not good}) >= 2
    return proof if failed_again else []


def _standing(legs: list[GradedTrial], has_rack_mates: bool) -> RailDiagnosis:
    """Only wrong data with two partners blames a part for wrong data."""
    good, bad = [leg for leg in legs if leg.grade == "pass"], [leg for leg in legs if leg.grade != "pass"]
    otherwise = [leg for leg in _proof(good, bad, has_rack_mates) if not leg.trial["wrong_elements"]]
    return RailDiagnosis(good, bad, _proof(good, _wrong(bad), has_rack_mates) or otherwise)


RailDiagnoses = dict["int | None", RailDiagnosis]


def standings(pairs: Sequence[InternodePair], has_rack_mates: bool, limits: Limits) -> RailDiagnoses:
    """By rail. None stands for all together."""
    by_rail: dict[int | None, list[GradedTrial]] = {}
    for pair in pairs:
        for leg in legs_of(pair, limits):
            by_rail.setdefault(leg.trial["rail"], []).append(leg)
    return {rail: _standing(legs, has_rack_mates) for rail, legs in by_rail.items()}


def is_finished(pair: InternodePair) -> bool:
    return bool(pair["trials"]) and not (pair["void"] or pair["unmet"])


def closed_meeting(pairs: Sequence[InternodePair]) -> InternodePair | None:
    """The pair that shows that this node cannot be met, if any does."""
    unmet, here = [pair for pair in pairs if pair["unmet"]], [pair for pair in pairs if pair["unmet_here"]]
    never_reached = len(here) >= 2 and not any(pair["reached_here"] for pair in pairs)
    return (here or unmet)[-1] if unmet and (never_reached or not any(map(is_finished, pairs))) else None
