"""Keeps a node held until it has passed its *demands*: the tests listed after "must pass" in its drain reason.

New failures are added to that list.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import cast, get_args

from ...module_utils._core.finding import Status
from ...module_utils._core.subject import NODE
from ...module_utils._core.units import utc_now
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import STANDING
from .._judge.past_findings import check_mode_skipped_retest
from .._judge.verdict import with_waiver
from .._runs.past import Fault, Past
from .._state.clearing import clears
from .._state.faults import covers, instances_now, instances_to_load, open_failures_here
from .._state.lifecycle import faults_after
from .._state.observation import Observation
from .._state.opening import slot_contents
from .decision import Decision, name_the_findings
from .demands import IllegibleDemands, demanded_faults, must_pass_text
from .reason import Reason

# Takes a host's name. Returns what this run observed of the host, or None if this run did not judge the host.
ObservationOf = Callable[[str], "Observation | None"]
_HELD_MEANWHILE = "another run held it after this one's tests had begun"


def _is_waived(fault: Fault, observation: Observation) -> bool:
    finding = fault["finding"]
    standing = STANDING.fail(finding["message"], subject=finding["subject"])
    standing["earlier"] = {"check": finding["check"], "run": fault["run"], "at": fault["at"], "planned": False}
    return "waived" in with_waiver(
        standing, observation.host.plan["waivers"], observation.verdict["gpus"], utc_now()[:10]
    )


def _is_tracked(demand: Fault, reason: Reason, past: Past) -> bool:
    """Return whether the history also knows the failure for which the node's reason demands this retest.

    If so, the history decides whether the failure is cleared. It also knows of retests in runs that had no gate.
    """
    hold, finding = past["hold"], demand["finding"]
    if past["replaces"] or not (hold and hold["must_pass"] == reason.must_pass):
        return False
    return any(
        (each["probe"], each["check"]) == (demand["probe"], finding["check"])
        and finding["subject"] in (each["subject"], NODE)
        and covers(each["probe"], each["parameters"], demand["parameters"])
        for each in hold["tracked"]
    )


def _unmet_demands(demands: list[Fault], reason: Reason, observation: Observation) -> list[Fault]:
    past = observation.host.past
    if past and past["identity"]:
        # Another host's machine answered to this name, so this run's passes may not be this node's.
        return demands
    return [each for each in demands if not (clears(observation, each) or (past and _is_tracked(each, reason, past)))]


def _open_failures(observation: Observation, demands: list[Fault], assumed: bool) -> list[Fault]:
    """Return the host's uncleared failures, including the retests that its reason still `demands`.

    Check mode runs no load, and `assumed` is then true. Leave out the failures that the skipped loads could clear.
    """
    failures = open_failures_here([*demands, *faults_after(observation)], observation)
    return [each for each in failures if not (assumed and check_mode_skipped_retest(each, observation))]


def failures_to_clear(reason: Reason | None, observation: Observation) -> list[Fault]:
    """Return the unwaived failures that keep a node held. Those known only from its reason have no `validation`."""
    unmet: list[Fault] = []
    if reason:
        with contextlib.suppress(IllegibleDemands):
            unmet = _unmet_demands(demanded_faults(reason, observation.host.name), reason, observation)
    return [each for each in _open_failures(observation, unmet, False) if not _is_waived(each, observation)]


def _merged_reason(first: Reason, second: Reason) -> Reason:
    return Reason("fail" if second.status == "fail" else first.status, first.faults_with(second))


def _as_hold(decision: Decision, hold: Reason, status: Status = "fail") -> Decision:
    return replace(decision, status=status, assumed=False, hold=hold)


def _with_its_layout(failure: Fault, observation: Observation) -> Fault:
    """A demand that names no MIG instance needs the whole GPU. So if any layout would do, name the present one."""
    probe, finding = PROBES.get(failure["probe"] or ""), failure["finding"]
    instances = instances_now(observation, finding)
    if not (instances and probe and probe.depends_on_the_layout):
        return failure
    gpu = slot_contents(observation, finding["subject"])["identity"]
    if instances_to_load(failure) is None or failure["part"] not in (None, gpu):
        return {**failure, "part": gpu, "instances": instances}
    return failure


def _with_must_pass(decision: Decision, failures: list[Fault], observation: Observation | None) -> Decision:
    if not (hold := decision.hold):
        return decision
    if observation:
        failures = [_with_its_layout(failure, observation) for failure in failures]
    return replace(decision, hold=replace(hold, must_pass=must_pass_text(hold, failures)))


def _decision_under_a_newer_hold(
    decision: Decision, reason: Reason, demands: list[Fault], observation: Observation | None
) -> Decision:
    """Return the decision for a node that another run held after this run's tests had begun.

    This run's tests are older than the other run's fault, so they meet none of its demands.
    """
    if not decision.hold:
        status = cast(Status, reason.status) if reason.status in get_args(Status) else "fail"
        return replace(_as_hold(decision, reason, status), note=_HELD_MEANWHILE)
    own_failures = _open_failures(observation, [], decision.assumed) if observation else []
    hold = _merged_reason(reason, decision.hold)
    decision = _as_hold(decision, hold) if hold.status == "fail" else replace(decision, hold=hold)
    return _with_must_pass(decision, demands + own_failures, observation)


def _decision_after_the_tests(
    decision: Decision, reason: Reason | None, demands: list[Fault], observation: Observation
) -> Decision:
    """Hold even a node that passed this run's tests, if it has an open failure that is not waived."""
    unmet_demands = _unmet_demands(demands, reason, observation) if reason else []
    failures = _open_failures(observation, unmet_demands, decision.assumed)
    if not decision.hold and (unmet := [each["finding"] for each in failures if not _is_waived(each, observation)]):
        decision = _as_hold(decision, Reason("fail", name_the_findings(unmet)))
    return _with_must_pass(decision, failures, observation)


def apply_demands(
    host: str, decision: Decision, reason: Reason | None, observation_of: ObservationOf, is_new: bool = False
) -> Decision:
    """Return the decision with its "must pass" text, changed to a hold if the node has not met its earlier demands.

    `reason` is why the node is held now, if the gate or a Slurm hook holds it. `is_new` means that this reason was set
    after this run's tests began.
    """
    try:
        demands = demanded_faults(reason, host) if reason else []
    except IllegibleDemands:
        assert reason
        note = f"this run gave {decision.hold.headline}" if decision.hold else None
        return replace(_as_hold(decision, reason), is_illegible=True, note=note)
    if reason and is_new:
        return _decision_under_a_newer_hold(decision, reason, demands, observation_of(host))
    if not (decision.hold or demands):
        return decision
    if observation := observation_of(host):
        return _decision_after_the_tests(decision, reason, demands, observation)
    return _with_must_pass(replace(decision, hold=decision.hold or reason), demands, None)
