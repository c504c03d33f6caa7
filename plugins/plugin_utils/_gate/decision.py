"""Admit or hold: one host's verdict against the gate's settings."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ...module_utils._core.finding import (
    UNFIT,
    Finding,
    Status,
    affects_verdict,
    is_a_fault,
    original_check,
    severity,
    worst,
)
from ...module_utils._core.problem import CANCELLED, LIBRARY, is_problem_finding
from ...module_utils._rules.controller_checks import DEFERRED, IDENTITY, NOTHING_TESTED, OVERDUE, STANDING
from ...module_utils._rules.shared_rules import UNTESTED
from .._runs.run import Turn, Verdict
from .reason import Reason
from .settings import GateSettings

_MOST_CHECKS = 3
_OF_ANY_DRY_RUN = (UNTESTED.name, NOTHING_TESTED.name)
_OF_A_DEFERRAL = (DEFERRED.name, OVERDUE.name, UNTESTED.name)
_NOT_IN_A_NAME = re.compile(r"[^\w.:/>-]", re.ASCII)


class GateVerdict(Verdict):
    """What this very run found out about a host. Nothing else counts at the gate."""

    probes: list[str]  # those planned
    check_mode: bool
    turn: Turn | None
    sets_up: bool  # The workers' environment was built, or in check mode would have been.


@dataclass(frozen=True)
class Decision:
    status: Status
    hold: Reason | None  # None for a node that is fit, or deferred
    assumed: bool = False  # It is fit only if the load probes pass, which a preview did not run.
    deferred: str | None = None  # why this run cannot call it fit, though it need not hold it
    checks: tuple[str, ...] = ()  # those that gave the status
    rank: tuple[int, int] = (0, 0)  # The worst come first.
    note: str | None = None  # for a person, after the reason
    is_illegible: bool = False  # `hold` is the node's earlier reason, whose demands cannot be read.


@dataclass(frozen=True)
class SchedulerReading:
    """One reading of a node in its scheduler."""

    reason: Reason | None  # for which the gate held it then


@dataclass(frozen=True)
class GatedHost:
    settings: GateSettings
    decision: Decision
    turn: Turn | None = None
    before_the_load: SchedulerReading | None = None  # None if the scheduler was not read then
    dropped: bool = False  # It left the play before the gate.
    may_be_loaded: bool = False  # The run was stopped, and its job could not be.

    def is_new(self, reason: Reason | None) -> bool:
        """Whether another run has given the node this reason since this run's tests began."""
        if not (reason and self.before_the_load):
            return False
        earlier = self.before_the_load.reason
        return not earlier or earlier.with_demands != reason.with_demands


def name_the_findings(findings: list[Finding]) -> str:
    """Without their messages: measurements differ from run to run, and the same fault must give the same reason."""
    names: dict[str, str] = {}
    for finding in findings:
        check, subject_id = original_check(finding), finding["subject"]["id"]
        words = (check, "on", subject_id) if subject_id else (check,)
        names.setdefault(check, " ".join(_NOT_IN_A_NAME.sub("", str(word))[:40] for word in words))
    return ", ".join(list(names.values())[:_MOST_CHECKS]) or "not fully tested"


def _tests_that_did_not_run(verdict: Verdict) -> list[Finding]:
    """A probe that could not start, or that left a port or a link out.

    GPUs are left out by the operator's choice, under MIG or with `gpus`, so `require_probes` decides on those, and on
    whatever else their probe then could not test.
    """
    gaps = [each for each in verdict["findings"] if each["check"] == UNTESTED.name]
    short_of_gpus = {each.get("probe") for each in gaps if each["subject"]["kind"] == "gpu"}
    not_started = [each for each in verdict["findings"] if each["status"] == "warn" and is_problem_finding(each)]
    return not_started + [each for each in gaps if each.get("probe") not in short_of_gpus]


def _untested(verdict: Verdict, settings: GateSettings) -> str | None:
    if absent := [name for name in settings.require_probes if name not in verdict["tested"]]:
        return f"{', '.join(absent)} did not run on every GPU"
    not_run = _tests_that_did_not_run(verdict)
    return name_the_findings(not_run) if not_run else None


def _why_defer(verdict: GateVerdict, settings: GateSettings) -> str | None:
    """A patrol takes no node out of service for what it could not load, as under MIG."""
    if not (turn := verdict.get("turn")):
        return None
    if turn["obstacle"] == "interrupted":
        return f"its load was stopped: {turn['deferred']}"
    if turn["deferred"]:
        return f"not loaded: {turn['deferred']}"
    return _untested(verdict, settings) if turn["purpose"] == "patrol" else None


def _why_hold(verdict: Verdict, settings: GateSettings, dropped: bool, deferred: bool) -> str | None:
    findings = [
        each
        for each in filter(affects_verdict, verdict["findings"])
        if not (deferred and each["check"] in _OF_A_DEFERRAL)
    ]
    if verdict["status"] not in ("pass", "warn"):
        return name_the_findings(findings)
    if any(each["check"] == IDENTITY.name for each in verdict["findings"]):
        return f"another host name leads to this machine ({IDENTITY.name})"
    if not verdict["gpus"]:
        return "no GPU"
    if not deferred and (untested := _untested(verdict, settings)):
        return untested
    if verdict["status"] == "warn" and not settings.admit_warn and (findings or not deferred):
        return name_the_findings(findings)
    return "the host failed a task before the gate" if dropped else None


def _if_the_load_probes_pass(verdict: GateVerdict) -> GateVerdict:
    # A dry run installs nothing either, and a new node has no libraries yet.
    excused = (*_OF_ANY_DRY_RUN, LIBRARY.name) if verdict["sets_up"] else _OF_ANY_DRY_RUN
    findings = [
        finding for finding in verdict["findings"] if affects_verdict(finding) and finding["check"] not in excused
    ]
    findings = [finding for finding in findings if not ("earlier" in finding and finding["earlier"]["planned"])]
    status = worst(finding["status"] for finding in findings)
    return {**verdict, "status": status, "findings": findings, "tested": verdict["probes"]}


def _decision(status: Status, why_hold: str | None, findings: list[Finding], deferred: str | None) -> Decision:
    return Decision(
        status=status,
        hold=Reason(status, why_hold) if why_hold else None,
        deferred=deferred,
        checks=tuple(sorted({original_check(each) for each in findings if each["status"] == status})),
        rank=(severity(status), -sum(each["status"] in UNFIT for each in findings)),
    )


def decide(
    verdict: GateVerdict | None, settings: GateSettings, *, check_mode: bool = False, dropped: bool = False
) -> Decision:
    """A dry run loads no GPU, so its verdicts would hold every node.

    The preview assumes instead that the load probes pass, and sets `assumed` so that this never counts as an admission.
    """
    if verdict is None:
        return _decision("error", "no result from this run", [], None)
    assumed = check_mode and verdict["check_mode"]
    verdict = _if_the_load_probes_pass(verdict) if assumed else verdict
    deferred = _why_defer(verdict, settings)
    why = _why_hold(verdict, settings, dropped, bool(deferred))
    decision = _decision(verdict["status"], why, list(filter(affects_verdict, verdict["findings"])), deferred)
    return replace(decision, assumed=assumed and not (why or deferred))


def decide_after_a_stop(verdict: Verdict | None, died_under_load: bool = False) -> Decision:
    """Only a fault holds a node. A cancelled test says nothing of it, and none is admitted."""

    def holds(finding: Finding) -> bool:
        check = finding["check"]
        return is_a_fault(finding) or check == STANDING.name or (died_under_load and check == CANCELLED.name)

    if verdict and (failed := [each for each in verdict["findings"] if affects_verdict(each) and holds(each)]):
        return _decision(worst(each["status"] for each in failed), name_the_findings(failed), failed, None)
    return _decision(verdict["status"] if verdict else "error", None, [], "the run was stopped")
