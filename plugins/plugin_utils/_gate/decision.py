"""Decides from a host's verdict and the gate's settings whether to admit, hold or defer the host."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ...module_utils._core.finding import (
    UNFIT,
    Finding,
    Status,
    affects_verdict,
    original_check,
    severity,
    shows_breakage,
    worst,
)
from ...module_utils._core.problem import BUSY, CANCELLED, LIBRARY, is_problem_finding
from ...module_utils._rules.controller_checks import DEFERRED, IDENTITY, NOTHING_TESTED, OVERDUE, STANDING
from ...module_utils._rules.shared_rules import UNTESTED
from .._runs.run import Turn, Verdict
from .reason import Reason
from .settings import GateSettings

_MAX_NAMED_CHECKS = 3
_CHECKS_OF_EVERY_DRY_RUN = (UNTESTED.name, NOTHING_TESTED.name)
_CHECKS_OF_EVERY_DEFERRAL = (DEFERRED.name, OVERDUE.name, UNTESTED.name)
_NOT_IN_A_NAME = re.compile(r"[^\w.:/>-]", re.ASCII)


class GateVerdict(Verdict):
    """A host's verdict from the present run. The gate never admits a host on an earlier run's verdict."""

    probes: list[str]  # the probes that were planned
    check_mode: bool
    turn: Turn | None
    sets_up: bool  # The workers' environment was built, or in check mode would have been.


@dataclass(frozen=True)
class Decision:
    """What the gate wants for one host: to admit, hold or defer it."""

    status: Status
    hold: Reason | None  # why the node must be closed to jobs, or None if the gate has no reason to close it
    assumed: bool = False  # Check mode ran no load probe, and the node is fit only if the load probes pass.
    deferred: str | None = None  # why this run could not test the node fully, such as a running job
    checks: tuple[str, ...] = ()  # the checks whose findings gave the status
    errors: tuple[str, ...] = ()  # the checks that gave `error`, even if a failure gave the status
    found_now: bool = False  # This run itself found a failure or an error, and did not only repeat earlier ones.
    rank: tuple[int, int] = (0, 0)  # a sort key that puts the worst nodes first
    note: str | None = None  # a remark that the result shows after the reason
    is_illegible: bool = False  # `hold` is the node's earlier reason, whose "must pass" text cannot be parsed.

    @property
    def all_checks(self) -> set[str]:
        """Every check that speaks against the node. A node may stay open only if all of them are excused."""
        return {*self.checks, *self.errors}


@dataclass(frozen=True)
class SchedulerReading:
    """What the scheduler said of a node at one moment."""

    reason: Reason | None  # None unless the gate or a hook held the node
    is_closed: bool = False  # The node took no new jobs, whoever had closed it.


@dataclass(frozen=True)
class GatedHost:
    """A host as it arrives at the gate, with its settings and the decision on it."""

    settings: GateSettings
    decision: Decision
    turn: Turn | None = None
    before_the_load: SchedulerReading | None = None  # None if the scheduler was not read before the load
    dropped: bool = False  # The host failed a task, and left the play before the gate.
    may_be_loaded: bool = False  # The run was stopped, but the tests on this host may still be running.

    def is_new(self, reason: Reason | None) -> bool:
        """Return whether another run has given the node this reason, or a repair step, since this run's tests began."""
        if not (reason and self.before_the_load):
            return False
        earlier = self.before_the_load.reason
        return not earlier or (earlier.with_demands, earlier.repair_steps) != (reason.with_demands, reason.repair_steps)


def name_the_findings(findings: list[Finding]) -> str:
    """Return the first few checks with their subjects, such as "pcie.width on 0000:3b:00.0, xid.fatal".

    The messages are left out, because their numbers vary and the same fault must always give the same reason.
    """
    names: dict[str, str] = {}
    for finding in findings:
        check, subject_id = original_check(finding), finding["gpu"] or finding["subject"]["id"]
        if check == BUSY.name:  # The node is resumed when this MIG instance is free, even if its GPU has other jobs.
            subject_id = finding["subject"]["id"]
        words = (check, "on", subject_id) if subject_id else (check,)
        longest = 47 if finding["subject"]["kind"] == "domain" else 40  # a UUID, a dot and a clique id
        names.setdefault(check, " ".join(_NOT_IN_A_NAME.sub("", str(word))[:longest] for word in words))
    return ", ".join(list(names.values())[:_MAX_NAMED_CHECKS]) or "not fully tested"


def _findings_of_missed_tests(verdict: Verdict) -> list[Finding]:
    """Return the findings that say that a probe could not start, or left a port or a link untested.

    A probe that left a GPU out is ignored here. The operator chose that, as with the option `gpus`, and
    gpu_gate_require_probes says whether it holds the node.
    """
    gaps = [each for each in verdict["findings"] if each["check"] == UNTESTED.name]
    short_of_gpus = {each.get("probe") for each in gaps if each["subject"]["kind"] in ("gpu", "instance")}
    not_started = [each for each in verdict["findings"] if each["status"] == "warn" and is_problem_finding(each)]
    return not_started + [each for each in gaps if each.get("probe") not in short_of_gpus]


def _why_not_fully_tested(verdict: Verdict, settings: GateSettings) -> str | None:
    if absent := [name for name in settings.require_probes if name not in verdict["tested"]]:
        return f"{', '.join(absent)} did not run on every GPU"
    not_run = _findings_of_missed_tests(verdict)
    return name_the_findings(not_run) if not_run else None


def _why_defer(verdict: GateVerdict, settings: GateSettings) -> str | None:
    """Return why the node was not fully loaded, if that is no reason to hold it, as with a job in a patrol."""
    if not (turn := verdict.get("turn")):
        return None
    if turn["obstacle"] == "interrupted":
        return f"its load was stopped: {turn['deferred']}"
    if turn["deferred"]:
        return f"not loaded: {turn['deferred']}"
    return _why_not_fully_tested(verdict, settings) if turn["purpose"] == "patrol" else None


def _why_hold(verdict: Verdict, settings: GateSettings, dropped: bool, deferred: bool) -> str | None:
    findings = [
        each
        for each in filter(affects_verdict, verdict["findings"])
        if not (deferred and each["check"] in _CHECKS_OF_EVERY_DEFERRAL)
    ]
    if verdict["status"] not in ("pass", "warn"):
        return name_the_findings(findings)
    if any(each["check"] == IDENTITY.name for each in verdict["findings"]):
        return f"another host name leads to this machine ({IDENTITY.name})"
    if not verdict["gpus"]:
        return "no GPU"
    if not deferred and (untested := _why_not_fully_tested(verdict, settings)):
        return untested
    warns_only_of_the_deferral = deferred and not findings
    if verdict["status"] == "warn" and not settings.admit_warn and not warns_only_of_the_deferral:
        return name_the_findings(findings)
    return "the host failed a task before the gate" if dropped else None


def _assuming_that_load_probes_pass(verdict: GateVerdict) -> GateVerdict:
    """Return a check-mode verdict without the findings that a passed load would remove."""
    # Check mode installs nothing, so a library that the real run would install is excused too.
    excused = (*_CHECKS_OF_EVERY_DRY_RUN, LIBRARY.name) if verdict["sets_up"] else _CHECKS_OF_EVERY_DRY_RUN
    findings = [
        finding for finding in verdict["findings"] if affects_verdict(finding) and finding["check"] not in excused
    ]
    findings = [finding for finding in findings if not ("earlier" in finding and finding["earlier"]["planned"])]
    status = worst(finding["status"] for finding in findings)
    return {**verdict, "status": status, "findings": findings, "tested": verdict["probes"]}


def _decision(status: Status, why_hold: str | None, findings: list[Finding], deferred: str | None) -> Decision:
    unfit = [each for each in findings if each["status"] in UNFIT and each["check"] not in _CHECKS_OF_EVERY_DEFERRAL]
    return Decision(
        status=status,
        hold=Reason(status, why_hold) if why_hold else None,
        deferred=deferred,
        checks=tuple(sorted({original_check(each) for each in findings if each["status"] == status})),
        errors=tuple(sorted({original_check(each) for each in unfit if each["status"] == "error"})),
        found_now=any("earlier" not in each for each in unfit),
        rank=(severity(status), -sum(each["status"] in UNFIT for each in findings)),
    )


def decide(
    verdict: GateVerdict | None, settings: GateSettings, *, check_mode: bool = False, dropped: bool = False
) -> Decision:
    """Return the decision for a host. `verdict` is None if this run has no result for the host.

    Check mode loads no GPU, so its verdicts would hold every node. The decision therefore assumes that the load probes
    pass, and has `assumed` set so that it never counts as an admission.
    """
    if verdict is None:
        return _decision("error", "no result from this run", [], None)
    assumed = check_mode and verdict["check_mode"]
    if assumed:
        verdict = _assuming_that_load_probes_pass(verdict)
    deferred = _why_defer(verdict, settings)
    why = _why_hold(verdict, settings, dropped, bool(deferred))
    decision = _decision(verdict["status"], why, list(filter(affects_verdict, verdict["findings"])), deferred)
    return replace(decision, assumed=assumed and not (why or deferred))


def decide_after_a_stop(verdict: Verdict | None, died_under_load: bool = False) -> Decision:
    """Return the decision for a host of a stopped run: hold it if a fault was found, and otherwise defer it."""

    def holds(finding: Finding) -> bool:
        check = finding["check"]
        return shows_breakage(finding) or check == STANDING.name or (died_under_load and check == CANCELLED.name)

    if verdict and (failed := [each for each in verdict["findings"] if affects_verdict(each) and holds(each)]):
        return _decision(worst(each["status"] for each in failed), name_the_findings(failed), failed, None)
    return _decision(verdict["status"] if verdict else "error", None, [], "the run was stopped")
