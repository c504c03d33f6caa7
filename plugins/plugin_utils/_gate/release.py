"""Weighs a host's decision against what the gate demanded when it held the node."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._judging.history_checks import STANDING
from .._judge.clearing import clears, finding_here
from .._judge.failures import failures_of
from .._judge.past_findings import is_planned
from .._judge.visit import Visit
from .._judge.waiving import waived
from .._runs.past import Failure
from .decision import name_the_findings
from .demands import MARK, Illegible, demanded, written

VisitOf = Callable[[str], "Visit | None"]  # by the host's name; None if this run did not judge it
_ILLEGIBLE = "what the reason says, which this release cannot read. Release the node by hand"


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


def with_demands(wanted: Json, reason: str | None, visit_of: VisitOf) -> Json:
    """Adds `must_pass`, and the whole `reason`. `reason` is the one that the gate gave before, if the node has one."""
    hold, must_pass = wanted["hold"], None
    try:
        failures = demanded(reason, wanted["host"]) if reason else []
    except Illegible:
        hold = hold or str(reason).partition(MARK)[0]
        return wanted | {"hold": hold, "status": "fail", "assumed": False, "must_pass": _ILLEGIBLE, "reason": reason}
    if (hold or failures) and (visit := visit_of(wanted["host"])):
        failures = _open_after(visit, failures, wanted["assumed"])
        if not hold and (unmet := [each["finding"] for each in failures if not _is_waived(each, visit)]):
            hold = f"fail: {name_the_findings(unmet)}"
            wanted = wanted | {"status": "fail", "assumed": False}
    elif failures and not hold:
        hold = str(reason).partition(MARK)[0]
    must_pass = written(hold, failures) if hold else None
    return wanted | {
        "hold": hold,
        "must_pass": must_pass,
        "reason": hold and hold + (MARK + must_pass if must_pass else ""),
    }
