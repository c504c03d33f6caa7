"""Admit or hold: one host's verdict against the gate's settings."""

from __future__ import annotations

import re

from ...module_utils._core.finding import Finding, counts
from ...module_utils._core.problem import LIBRARY
from ...module_utils._core.status import UNFIT, severity, worst
from ...module_utils._core.untyped import Json
from ...module_utils._judging.fleet_checks import NOTHING_TESTED
from ...module_utils._judging.shared_rules import UNTESTED
from ...module_utils._judging.turn_checks import DEFERRED, OVERDUE
from .._runs.verdict import Verdict
from .evidence import Evidence

_MOST_CHECKS = 3
_OF_ANY_DRY_RUN = (UNTESTED.name, NOTHING_TESTED.name)
_OF_A_DEFERRAL = (DEFERRED.name, OVERDUE.name, UNTESTED.name)
_NOT_IN_A_NAME = re.compile(r"[^\w.:/>-]", re.ASCII)


def _check_of(finding: Finding) -> str:
    return finding["earlier"]["check"] if "earlier" in finding else finding["check"]


def name_the_findings(findings: list[Finding]) -> str:
    """Without their messages: measurements differ from run to run, and the same fault must give the same reason."""
    names: dict[str, str] = {}
    for finding in findings:
        check, subject_id = _check_of(finding), finding["subject"]["id"]
        words = (check, "on", subject_id) if subject_id else (check,)
        names.setdefault(check, " ".join(_NOT_IN_A_NAME.sub("", str(word))[:40] for word in words))
    return ", ".join(list(names.values())[:_MOST_CHECKS]) or "not fully tested"


def _untested(verdict: Verdict, settings: Json) -> str | None:
    absent = [name for name in settings["require_probes"] if name not in verdict["tested"]]
    return f"{', '.join(absent)} did not run on every GPU" if absent else None


def _why_defer(verdict: Evidence, settings: Json) -> str | None:
    """A patrol takes no node out of service for what it could not load, as under MIG."""
    if not (turn := verdict.get("turn")):
        return None
    if turn["deferred"]:
        return f"not loaded: {turn['deferred']}"
    return _untested(verdict, settings) if turn["purpose"] == "patrol" else None


def _why_hold(verdict: Verdict, settings: Json, dropped: bool, deferred: bool) -> str | None:
    findings = [
        each for each in filter(counts, verdict["findings"]) if not (deferred and each["check"] in _OF_A_DEFERRAL)
    ]
    if verdict["status"] not in ("pass", "warn"):
        return name_the_findings(findings)
    if not verdict["gpus"]:
        return "no GPU"
    if not deferred and (untested := _untested(verdict, settings)):
        return untested
    if verdict["status"] == "warn" and not settings["admit_warn"] and (findings or not deferred):
        return name_the_findings(findings)
    return "the host failed a task before the gate" if dropped else None


def _if_the_load_probes_pass(verdict: Evidence) -> Evidence:
    # A dry run installs nothing either, and a new node has no libraries yet.
    excused = (*_OF_ANY_DRY_RUN, LIBRARY.name) if verdict["sets_up"] else _OF_ANY_DRY_RUN
    findings = [finding for finding in verdict["findings"] if counts(finding) and finding["check"] not in excused]
    findings = [finding for finding in findings if not ("earlier" in finding and finding["earlier"]["planned"])]
    status = worst(finding["status"] for finding in findings)
    return {**verdict, "status": status, "findings": findings, "tested": verdict["probes"]}


def decide(verdict: Evidence | None, settings: Json, *, check_mode: bool = False, dropped: bool = False) -> Json:
    """`hold` is the reason, or None for a node that is fit.

    A dry run loads no GPU, so its verdicts would hold every node. The preview assumes instead that the load probes
    pass, and sets `assumed` so that this never counts as an admission.
    """
    if verdict is None:
        return {
            "status": "error",
            "hold": "error: no result from this run",
            "assumed": False,
            "rank": [severity("error"), 0],
        }
    assumed = check_mode and verdict["check_mode"]
    verdict = _if_the_load_probes_pass(verdict) if assumed else verdict
    deferred = _why_defer(verdict, settings)
    why = _why_hold(verdict, settings, dropped, bool(deferred))
    findings = list(filter(counts, verdict["findings"]))
    return {
        "status": verdict["status"],
        "hold": why and f"{verdict['status']}: {why}",
        "assumed": assumed and not (why or deferred),
        "deferred": deferred,
        "checks": sorted({_check_of(each) for each in findings if each["status"] == verdict["status"]}),
        "rank": [severity(verdict["status"]), -sum(each["status"] in UNFIT for each in findings)],  # the worst first
    }
