"""Weighs a host's decision against what the gate demanded when it held the node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast, get_args

from ...module_utils._core.finding import Status
from ...module_utils._core.subject import NODE
from ...module_utils._core.units import utc_now
from ...module_utils._rules.controller_checks import STANDING
from .._judge.past_findings import check_mode_skipped_retest
from .._judge.verdict import with_waiver
from .._runs.past import Fault, Past
from .._state.clearing import clears
from .._state.faults import covers, open_failures_here
from .._state.lifecycle import faults_after
from .._state.observation import Observation
from .decision import Decision, name_the_findings
from .demands import Illegible, demanded, written
from .reason import Reason

ObservationOf = Callable[[str], "Observation | None"]  # by the host's name; None if this run did not judge it
_HELD_MEANWHILE = "another run held it after this one's tests had begun"


def _is_waived(fault: Fault, observation: Observation) -> bool:
    finding = fault["finding"]
    stands = STANDING.fail(finding["message"], subject=finding["subject"])
    stands["earlier"] = {"check": finding["check"], "run": fault["run"], "at": fault["at"], "planned": False}
    return "waived" in with_waiver(
        stands, observation.host.plan["waivers"], observation.verdict["gpus"], utc_now()[:10]
    )


def _is_tracked(demand: Fault, reason: Reason, past: Past) -> bool:
    """Then the history's failure takes its place, which a run that does not gate can clear too."""
    hold, finding = past["hold"], demand["finding"]
    if past["replaces"] or not (hold and hold["must_pass"] == reason.must_pass):
        return False
    return any(
        (each["probe"], each["check"]) == (demand["probe"], finding["check"])
        and finding["subject"] in (each["subject"], NODE)
        and covers(each["probe"], each["parameters"], demand["parameters"])
        for each in hold["tracked"]
    )


def _unmet(demands: list[Fault], reason: Reason, observation: Observation) -> list[Fault]:
    past = observation.host.past
    if past and past["identity"]:  # The tests may have been another machine's.
        return demands
    return [each for each in demands if not (clears(observation, each) or (past and _is_tracked(each, reason, past)))]


def _open_failures(observation: Observation, demands: list[Fault], assumed: bool) -> list[Fault]:
    """With the unmet `demands`. If a pass is `assumed`, those that the planned tests could clear are left out."""
    failures = open_failures_here([*demands, *faults_after(observation)], observation)
    return [each for each in failures if not (assumed and check_mode_skipped_retest(each, observation))]


def _joined(first: Reason, second: Reason) -> Reason:
    return Reason("fail" if second.status == "fail" else first.status, first.faults_with(second))


def _held(decision: Decision, hold: Reason, status: Status = "fail") -> Decision:
    return replace(decision, status=status, assumed=False, hold=hold)


def _with_must_pass(decision: Decision, failures: list[Fault]) -> Decision:
    if not (hold := decision.hold):
        return decision
    return replace(decision, hold=replace(hold, must_pass=written(hold, failures)))


def _under_a_newer_hold(
    decision: Decision, reason: Reason, demands: list[Fault], observation: Observation | None
) -> Decision:
    """This run's tests began before that hold's fault was known, so they meet none of its demands."""
    if not decision.hold:
        status = cast(Status, reason.status) if reason.status in get_args(Status) else "fail"
        return replace(_held(decision, reason, status), note=_HELD_MEANWHILE)
    own = _open_failures(observation, [], decision.assumed) if observation else []
    hold = _joined(reason, decision.hold)
    decision = _held(decision, hold) if hold.status == "fail" else replace(decision, hold=hold)
    return _with_must_pass(decision, demands + own)


def _after_the_tests(
    decision: Decision, reason: Reason | None, demands: list[Fault], observation: Observation
) -> Decision:
    failures = _open_failures(observation, _unmet(demands, reason, observation) if reason else [], decision.assumed)
    if not decision.hold and (unmet := [each["finding"] for each in failures if not _is_waived(each, observation)]):
        decision = _held(decision, Reason("fail", name_the_findings(unmet)))
    return _with_must_pass(decision, failures)


def with_demands(
    host: str, decision: Decision, reason: Reason | None, observation_of: ObservationOf, is_new: bool = False
) -> Decision:
    """Adds what the node must pass. `reason` is the one that it has from the gate now, and `is_new` since the load."""
    try:
        demands = demanded(reason, host) if reason else []
    except Illegible:
        assert reason
        note = f"this run gave {decision.hold.headline}" if decision.hold else None
        return replace(_held(decision, reason), is_illegible=True, note=note)
    if reason and is_new:
        return _under_a_newer_hold(decision, reason, demands, observation_of(host))
    if not (decision.hold or demands):
        return decision
    if observation := observation_of(host):
        return _after_the_tests(decision, reason, demands, observation)
    return _with_must_pass(replace(decision, hold=decision.hold or reason), demands)
