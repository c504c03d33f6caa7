"""Weighs a host's decision against what the gate demanded when it held the node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast, get_args

from ...module_utils._core.status import Status
from ...module_utils._core.subject import NODE
from ...module_utils._core.units import utc_now
from ...module_utils._judging.history_checks import STANDING
from .._judge.past_findings import is_planned
from .._judge.waiving import waived
from .._runs.past import Fault, Past
from .._state.clearing import clears, covers, finding_here
from .._state.faults import faults_after, is_a_failure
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
    return "waived" in waived(stands, observation.host.plan["waivers"], observation.verdict["gpus"], utc_now()[:10])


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
    """With the unmet `demands`. Each is about the slot that it now concerns."""
    failures = [each for each in (*demands, *faults_after(observation)) if is_a_failure(each) and not each["ending"]]
    if assumed:
        failures = [each for each in failures if not is_planned(each, observation)]
    return [{**each, "finding": here} for each in failures if (here := finding_here(each, observation))]


def _joined(first: Reason, second: Reason) -> Reason:
    faults = dict.fromkeys([*first.faults.split(", "), *second.faults.split(", ")])
    return Reason("fail" if second.status == "fail" else first.status, ", ".join(faults))


def with_demands(
    host: str, decision: Decision, reason: Reason | None, observation_of: ObservationOf, is_new: bool = False
) -> Decision:
    """Adds what the node must pass. `reason` is the one that the node has from the gate now.

    If that `is_new`, this run's tests began before its fault was known, and so they meet none of its demands.
    """
    hold, failed = decision.hold, replace(decision, status="fail", assumed=False)
    try:
        failures = demanded(reason, host) if reason else []
    except Illegible:
        note = f"this run gave {hold.headline}" if hold else None
        return replace(failed, hold=reason, is_illegible=True, note=note)
    if reason and is_new:
        if not hold:
            status = cast(Status, reason.status) if reason.status in get_args(Status) else "fail"
            return replace(failed, status=status, hold=reason, note=_HELD_MEANWHILE)
        if observation := observation_of(host):
            failures += _open_failures(observation, [], decision.assumed)
        hold = _joined(reason, hold)
        decision = failed if hold.status == "fail" else decision
    elif (hold or failures) and (observation := observation_of(host)):
        failures = _open_failures(
            observation, _unmet(failures, reason, observation) if reason else [], decision.assumed
        )
        if not hold and (unmet := [each["finding"] for each in failures if not _is_waived(each, observation)]):
            hold, decision = Reason("fail", name_the_findings(unmet)), failed
    elif failures and not hold:
        hold = reason
    return replace(decision, hold=hold and replace(hold, must_pass=written(hold, failures)))
