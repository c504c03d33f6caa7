"""Grades a node's trials (NCCL measurements with a partner node), and decides for each rail who is to blame.

A bad trial has three possible causes: this node, its partner, or the path between them. They are told apart by how both
nodes did with other partners. The rules use this file, and so does the controller to plan the retests.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..._core.metric import floors
from ..._core.record import Bounds
from ..._core.threshold import Limits
from .checks import FAIL_PERCENT, PEER_PERCENT, WARN_PERCENT
from .record import InternodePair, Trial, TrialSummary

Grade = Literal["pass", "warn", "fail"]
# When a pair is compared with similar pairs, it fails below this share of the rate at which it gets a warning.
_PEER_FAIL_SHARE = 0.75
# Over TCP sockets, accept this share of the usual minimum rate, as the rate depends on the CPUs and varies more.
_SOCKETS_SHARE = 0.75


def sound_gbs(trial: Trial) -> float | None:
    """Return the trial's rate, or 0 if it did not finish or gave wrong data."""
    return 0 if trial["trouble"] or trial["wrong_elements"] else trial["gbs"]


def summarize(trial: Trial) -> TrialSummary:
    return [sound_gbs(trial), trial["nominal_gbs"], trial["typical_gbs"], trial["wrong_elements"]]


def trial_floors(summary: TrialSummary, over_sockets: bool, limits: Limits) -> Bounds:
    """Return the rates below which a trial warns and fails.

    Each is the higher of two limits: one from the ports' nominal rate, and one from the rate of similar pairs.
    """
    _gbs, nominal_gbs, typical_gbs, _wrong = summary
    warn_by_peers = (typical_gbs or 0) * limits[PEER_PERCENT] / 100
    if over_sockets:
        warn_by_peers *= _SOCKETS_SHARE
    warn = max((nominal_gbs or 0) * limits[WARN_PERCENT] / 100, warn_by_peers)
    fail = max((nominal_gbs or 0) * limits[FAIL_PERCENT] / 100, warn_by_peers * _PEER_FAIL_SHARE)
    return floors(warn=round(warn, 2), fail=round(fail, 2), nominal=nominal_gbs)


def grade(summary: TrialSummary, over_sockets: bool, limits: Limits) -> Grade:
    gbs, bounds = summary[0], trial_floors(summary, over_sockets, limits)
    if not gbs or gbs < (bounds["fail"] or 0):
        return "fail"
    return "warn" if gbs < (bounds["warn"] or 0) else "pass"


class GradedTrial(NamedTuple):
    """A trial, its grade, and how often its partner did well or badly on the same rail with other nodes."""

    pair: InternodePair
    trial: Trial
    grade: Grade
    partner_passed: int
    partner_failed: int

    @property
    def partner_mostly_fails(self) -> bool:
        """Whether the partner did badly more often than well, counting this trial as a bad one."""
        return self.partner_failed + 1 > self.partner_passed


def _grade_trial(pair: InternodePair, trial: Trial, limits: Limits) -> GradedTrial:
    elsewhere = trial["partner_elsewhere"]
    # To explain wrong data, count only the partner's trials with wrong data as failed, and not its slow ones.
    if trial["wrong_elements"]:
        passed = sum(bool(gbs) for gbs, *_ in elsewhere)
        failed = sum(bool(wrong_elements) for *_, wrong_elements in elsewhere)
    else:
        passed = sum(grade(summary, pair["over_sockets"], limits) == "pass" for summary in elsewhere)
        failed = len(elsewhere) - passed
    return GradedTrial(pair, trial, grade(summarize(trial), pair["over_sockets"], limits), passed, failed)


def graded_trials(pair: InternodePair, limits: Limits) -> list[GradedTrial]:
    """Grade a pair's trials.

    If a single rail did badly, leave out the trial of all rails together, which that rail also spoils. But keep it if
    it shows something new: wrong data or a failure to finish that no single rail had.
    """
    trials = [_grade_trial(pair, trial, limits) for trial in pair["trials"]]
    single_rails = [graded for graded in trials if graded.trial["rail"] is not None]

    def shows_only_together(symptom: Literal["wrong_elements", "trouble"]) -> bool:
        on_a_single_rail = any(graded.trial[symptom] for graded in single_rails)
        return not on_a_single_rail and any(graded.trial[symptom] for graded in trials)

    rails_are_good = all(graded.grade == "pass" for graded in single_rails)
    if rails_are_good or shows_only_together("wrong_elements") or shows_only_together("trouble"):
        return trials
    return single_rails


def _with_wrong_data(trials: list[GradedTrial]) -> list[GradedTrial]:
    return [graded for graded in trials if graded.trial["wrong_elements"]]


class RailDiagnosis(NamedTuple):
    """A node's trials with all its partners on one rail, or on all rails together."""

    good: list[GradedTrial]
    bad: list[GradedTrial]
    proof: list[GradedTrial]  # the bad trials that prove this node to be at fault. Empty if nothing proves that.

    @property
    def trials(self) -> list[GradedTrial]:
        return [*self.good, *self.bad]

    @property
    def is_undecided(self) -> bool:
        """Whether all trials on this rail were bad, but it is not known if this node or its partners are at fault."""
        return bool(self.bad) and not (self.good or self.proof)

    @property
    def is_cleared(self) -> bool:
        """Whether the rail did well at least once, and no bad trial is proven to be its fault."""
        return bool(self.good) and not self.proof

    @property
    def unexplained_wrong_data(self) -> list[GradedTrial]:
        """The trials with wrong data for which neither this node nor the partner is shown to be at fault."""
        if self.is_undecided or _with_wrong_data(self.proof):
            return []
        wrong = _with_wrong_data(self.bad)
        # A partner that also had wrong data with other nodes normally takes the blame. It does not if it had correct
        # trials too, while this node had wrong data in most of its trials.
        mostly_wrong = len(wrong) > max(len(self.good), 1)
        return [graded for graded in wrong if not graded.partner_failed or (mostly_wrong and graded.partner_passed)]


RailDiagnoses = dict["int | None", RailDiagnosis]  # by rail number. The key None is for all rails together.


def _proof_of_fault(good: list[GradedTrial], bad: list[GradedTrial], has_rack_mates: bool) -> list[GradedTrial]:
    """Return the bad trials that prove this node to be at fault.

    That takes bad trials with at least two partners, of which at least one did well with other nodes.
    """
    # If this node also had good trials on this rail, ignore partners that never did well: the fault may be theirs.
    partners = {graded.pair["partner"] for graded in bad if graded.partner_passed or not good}
    if len(partners) < 2:
        return []
    proof = [graded for graded in bad if graded.partner_passed]
    if good:  # This node also had good trials, so ask for stronger proof: a partner that never failed with other nodes.
        proof = [graded for graded in proof if not graded.partner_failed]
    # Between racks, a rack's uplink may be at fault, so count only partners in the same rack.
    if good or has_rack_mates:
        proof = [graded for graded in proof if not graded.pair["far"]]
    return proof


def _diagnose_rail(trials: list[GradedTrial], has_rack_mates: bool) -> RailDiagnosis:
    good = [graded for graded in trials if graded.grade == "pass"]
    bad = [graded for graded in trials if graded.grade != "pass"]
    # A node is blamed for wrong data only if the data was wrong with two partners. Slow trials do not count for that.
    proof = _proof_of_fault(good, _with_wrong_data(bad), has_rack_mates)
    if not proof:
        proof = [graded for graded in _proof_of_fault(good, bad, has_rack_mates) if not graded.trial["wrong_elements"]]
    return RailDiagnosis(good, bad, proof)


def diagnose_rails(pairs: Sequence[InternodePair], has_rack_mates: bool, limits: Limits) -> RailDiagnoses:
    by_rail: dict[int | None, list[GradedTrial]] = {}
    for pair in pairs:
        for graded in graded_trials(pair, limits):
            by_rail.setdefault(graded.trial["rail"], []).append(graded)
    return {rail: _diagnose_rail(trials, has_rack_mates) for rail, trials in by_rail.items()}


def is_finished(pair: InternodePair) -> bool:
    return bool(pair["trials"]) and not (pair["void"] or pair["unmet"])


def pair_showing_unreachable(pairs: Sequence[InternodePair]) -> InternodePair | None:
    """Return the latest pair that could not connect, if this node is the likely cause.

    That is so if the node finished no pair, or if it listened in vain twice and no partner ever connected to it.
    """
    unmet = [pair for pair in pairs if pair["unmet"]]
    unmet_here = [pair for pair in pairs if pair["unmet_here"]]
    never_reached = len(unmet_here) >= 2 and not any(pair["reached_here"] for pair in pairs)
    if unmet and (never_reached or not any(map(is_finished, pairs))):
        return (unmet_here or unmet)[-1]
    return None
