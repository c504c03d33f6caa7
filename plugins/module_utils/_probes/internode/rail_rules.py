"""Causes that slow many rails at once, and for which no cable or card is to blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._core.finding import Finding, Status
from ..._core.threshold import Limits
from ..._rules.gpu_direct import BestRate, gpu_direct_finding
from .checks import LINE_RATE, LINE_RATE_PERCENT, WARN_PERCENT
from .diagnosis import GradedTrial, RailDiagnoses, RailDiagnosis, floors_of, grade, rate_of
from .record import InternodePort

_ALL_RAILS_TOGETHER = 0.75  # of one rail's floor. Many ranks are further from their plateau.


def _is_only_slow(standing: RailDiagnosis) -> bool:
    is_held_against_it = bool(standing.proof) or standing.is_undecided
    return is_held_against_it and all(rate_of(leg.trial)[0] for leg in standing.bad)


def _best(standing: RailDiagnosis) -> GradedTrial:
    return max((*standing.good, *standing.bad), key=lambda leg: rate_of(leg.trial)[0] or 0)


def _share(leg: GradedTrial) -> float:
    return (leg.trial["gbs"] or 0) / (leg.trial["nominal_gbs"] or 1)


def slow_without_gpu_direct(found: RailDiagnoses, ports: Sequence[InternodePort]) -> set[int | None]:
    """The rails whose rate that explains. It does not if a partner does well without it."""
    lacking = {port["rail"] for port in ports if port["lacks_gpu_direct"]}
    return {
        rail
        for rail, standing in found.items()
        if (rail in lacking or (rail is None and lacking)) and _is_only_slow(standing)
        if all(leg.trial["partner_gpu_direct"] or not leg.partner_passed for leg in standing.bad)
    }


def _rate_without_gpu_direct(leg: GradedTrial, limits: Limits) -> BestRate:
    trial, bounds = leg.trial, floors_of(rate_of(leg.trial), False, limits)
    sentence = f"The rate is {trial['gbs']:,.1f} GB/s, where like pairs reach {trial['typical_gbs']:,.1f}"
    sentence += f" and the ports can carry {trial['nominal_gbs']:,.1f}." if trial["nominal_gbs"] else "."
    if leg.grade == "fail":
        return BestRate(sentence, trial["gbs"], "fail", bounds["fail"])
    return BestRate(sentence, trial["gbs"], "warn", bounds["warn"])


def lost_gpu_direct(found: RailDiagnoses, ports: Sequence[InternodePort], limits: Limits) -> Iterator[Finding]:
    if lacking := [port["id"] for port in ports if port["lacks_gpu_direct"]]:
        slow = [_best(found[rail]) for rail in slow_without_gpu_direct(found, ports)]
        rate = _rate_without_gpu_direct(max(slow, key=_share), limits) if slow else None
        yield gpu_direct_finding(lacking, sum(port["tested"] for port in ports), "Between nodes", rate)


def _is_as_fast_as_its_peers(leg: GradedTrial, limits: Limits) -> bool:
    gbs, _nominal, typical, wrong = rate_of(leg.trial)
    return grade([gbs, None, typical, wrong], False, limits) == "pass"


def slow_like_all_others(found: RailDiagnoses, limits: Limits) -> set[int | None]:
    """The rails that miss their port's floor with several partners, and yet keep up with like rails."""
    return {
        rail
        for rail, standing in found.items()
        if standing.is_undecided and _is_only_slow(standing) and _is_as_fast_as_its_peers(_best(standing), limits)
        if len({leg.pair["partner"] for leg in standing.bad}) > 1
    }


def is_slow_on_all_partners(standing: RailDiagnosis) -> bool:
    """Several partners were slow on this rail, and none of them did well on it with any other node."""
    are_all_slow = all(leg.partner_failed and not leg.partner_passed for leg in standing.bad)
    return _is_only_slow(standing) and are_all_slow and len({leg.pair["partner"] for leg in standing.bad}) > 1


def _line_rate_floor(leg: GradedTrial, limits: Limits) -> float:
    percent = limits[WARN_PERCENT]
    if leg.trial["gpu_direct"] and leg.trial["partner_gpu_direct"]:
        share = _ALL_RAILS_TOGETHER if leg.trial["rail"] is None else 1
        percent = max(percent, limits[LINE_RATE_PERCENT] * share)
    return round((leg.trial["nominal_gbs"] or 0) * percent / 100, 2)


def _is_below_line_rate(standing: RailDiagnosis, limits: Limits) -> bool:
    """For a rail that is otherwise sound. If like pairs in a rack are fast, it was only the way to another rack."""
    if standing.proof or not standing.good:
        return False
    trials = [leg.trial for leg in (*standing.good, *standing.bad)]
    fastest = max(max(trial["gbs"] or 0, trial["typical_gbs"] or 0) for trial in trials)
    return fastest < _line_rate_floor(_best(standing), limits)


def below_line_rate(found: RailDiagnoses, explained: set[int | None], limits: Limits) -> Iterator[Finding]:
    """One finding, in the same words on every node, so that the report gives it as one cause."""
    alike = slow_like_all_others(found, limits) - explained
    slow = [_best(each) for rail, each in found.items() if rail in alike or _is_below_line_rate(each, limits)]
    if not slow:
        return
    leg = min(slow, key=lambda each: (each.grade != "fail", each.trial["rail"] is None, _share(each)))
    what = "All rails together are" if leg.trial["rail"] is None else "The rails are"
    message = (
        f"{what} slow on like nodes too: they reach {leg.trial['typical_gbs']:,.1f} GB/s, "
        f"and their ports can carry {leg.trial['nominal_gbs']:,.1f}."
    )
    status: Status = "error" if leg.grade == "fail" else "warn"
    yield LINE_RATE.finding(status, message, measured=leg.trial["gbs"], limit=_line_rate_floor(leg, limits))
