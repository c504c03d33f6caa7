"""Weighs a host's decision against what the gate demanded when it held the node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast, get_args

from ...module_utils._core.status import Status
from ...module_utils._core.units import utc_now
from ...module_utils._judging.history_checks import STANDING
from .._judge.clearing import clears, finding_here
from .._judge.failures import failures_of
from .._judge.past_findings import is_planned
from .._judge.visit import Visit
from .._judge.waiving import waived
from .._runs.past import Failure
from .decision import Decision, name_the_findings
from .demands import Illegible, demanded, written
from .reason import Reason

VisitOf = Callable[[str], "Visit | None"]  # by the host's name; None if this run did not judge it
_HELD_MEANWHILE = "another run held it after this one's tests had begun"


def _is_waived(failure: Failure, visit: Visit) -> bool:
    finding = failure["finding"]
    stands = STANDING.fail(finding["message"], subject=finding["subject"])
    stands["earlier"] = {"check": finding["check"], "run": failure["run"], "at": failure["at"], "planned": False}
    return "waived" in waived(stands, visit.host.plan["waivers"], visit.verdict["gpus"], utc_now()[:10])


def _open_after(visit: Visit, demands: list[Failure], assumed: bool) -> list[Failure]:
    earlier = [*demands, *(visit.host.past["failures"] if visit.host.past else ())]
    left = [each for each in earlier if not (clears(visit, each) or (assumed and is_planned(each, visit)))]
    binding = (each for each in (*left, *failures_of(visit)) if each["weight"] == "binding")
    return [{**each, "finding": here} for each in binding if (here := finding_here(each, visit))]


def _joined(first: Reason, second: Reason) -> Reason:
    faults = dict.fromkeys([*first.faults.split(", "), *second.faults.split(", ")])
    return Reason("fail" if second.status == "fail" else first.status, ", ".join(faults))


def with_demands(
    host: str, decision: Decision, reason: Reason | None, visit_of: VisitOf, is_new: bool = False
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
        if visit := visit_of(host):
            failures += _open_after(visit, [], decision.assumed)
        hold = _joined(reason, hold)
        decision = failed if hold.status == "fail" else decision
    elif (hold or failures) and (visit := visit_of(host)):
        failures = _open_after(visit, failures, decision.assumed)
        if not hold and (unmet := [each["finding"] for each in failures if not _is_waived(each, visit)]):
            hold, decision = Reason("fail", name_the_findings(unmet)), failed
    elif failures and not hold:
        hold = reason
    return replace(decision, hold=hold and replace(hold, must_pass=written(hold, failures)))
