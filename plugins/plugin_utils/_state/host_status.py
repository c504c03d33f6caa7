"""A host's last verdict, whether it is held, and when each probe last tested it.

The metrics and the notices read this for every host after every run, so it is kept small.
"""

from __future__ import annotations

from typing import TypedDict

from ...module_utils._core.event_order import Moment, is_after
from ...module_utils._core.finding import UNFIT, Finding, Status, affects_verdict, original_check
from ...module_utils._core.probe import BESIDE_JOBS
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.subject import subject_label
from ...module_utils._probes.catalog import PROBES
from .._runs.run import HOST_LIST, decision_of
from .observation import Observation


class OpenFault(TypedDict):
    """A finding of the verdict. The message is left out, because it may quote a site check's private output."""

    check: str
    status: Status
    part: str | None
    since: str


class HostStatus(TypedDict):
    verdict: Status | None  # None until a validation has given a verdict
    faults: list[OpenFault]
    validated_at: str  # empty if the date cannot be trusted
    first_validated_at: str
    measured_at: dict[str, str]  # by probe: when the probe last tested all of its subjects
    inventory: list[str]  # the inventory files and folders of the last validation

    held: bool | None  # whether the gate or a hook holds the node; None until a run has asked the scheduler
    held_for: str  # the faults in the scheduler's reason, when a run last read that reason
    not_gated: bool  # The gate could not carry out its decision.
    over_limit: bool  # The gate left the unfit node open because of gpu_gate_max_held.
    gated: tuple[Moment, str]  # the moment and the date of the gate's last decision

    last_out: int  # the state's sequence number when the host was last found unfit or held


def no_status() -> HostStatus:
    return {
        "verdict": None,
        "faults": [],
        "validated_at": "",
        "first_validated_at": "",
        "measured_at": {},
        "inventory": [],
        "held": None,
        "held_for": "",
        "not_gated": False,
        "over_limit": False,
        "gated": ({}, ""),
        "last_out": 0,
    }


def open_fault(finding: Finding, since: str) -> OpenFault:
    """Return the finding as an open fault. A standing failure gets its original check, and not history.standing."""
    check = original_check(finding)
    return {"check": check, "status": finding["status"], "part": subject_label(finding["subject"]), "since": since}


def fault_topic(fault: OpenFault) -> tuple[str, Status, str | None]:
    """Return a value that is equal for two open faults that differ only in their date."""
    return fault["check"], fault["status"], fault["part"]


def status_after(previous: HostStatus, observation: Observation, is_late: bool, sequence: int) -> HostStatus:
    """Return the host's status after a judged validation. A drill changes only whether the node is held."""
    status = previous
    if not observation.is_a_drill:
        status = {**status, "measured_at": _measured_at(previous["measured_at"], observation, is_late)}
        if not (is_late or _was_cancelled(observation)):
            status = _with_verdict(status, observation)
    held_for = observation.host.plan["held_for"]
    if held_for is not None and observation.began_after(*previous["gated"]):
        status = {**status, "held": bool(held_for), "held_for": held_for}
        if held_for:  # Note this now: a hook may have drained the node, and this run's gate may release it below.
            status["last_out"] = sequence
    status = _with_gate_result(status, observation)
    if status["verdict"] in UNFIT or status["held"]:
        status = {**status, "last_out": sequence}
    return status


def _was_cancelled(observation: Observation) -> bool:
    """Return whether the verdict is an error from a run that was stopped. Ctrl-C says nothing about the node."""
    verdict = observation.verdict
    is_incomplete = any(finding["check"] == CANCELLED.name for finding in verdict["findings"])
    return observation.run_is_partial and verdict["status"] == "error" and is_incomplete


def _with_verdict(previous: HostStatus, observation: Observation) -> HostStatus:
    open_since = {fault_topic(fault): fault["since"] for fault in previous["faults"]}
    faults: dict[object, OpenFault] = {}
    for finding in filter(affects_verdict, observation.verdict["findings"]):
        fault = open_fault(finding, finding["earlier"]["at"] if "earlier" in finding else observation.at)
        faults[fault_topic(fault)] = {**fault, "since": open_since.get(fault_topic(fault), fault["since"])}
    invocation = observation.host.plan["invocation"]
    return {
        **previous,
        "verdict": observation.verdict["status"],
        "faults": list(faults.values()),
        "over_limit": previous["over_limit"] and observation.verdict["status"] in UNFIT,
        "validated_at": observation.trusted_date,
        "first_validated_at": previous["first_validated_at"] or observation.trusted_date,
        "inventory": invocation["inventory"] if invocation and HOST_LIST not in invocation["inventory"] else [],
    }


def _measured_at(previous: dict[str, str], observation: Observation, is_late: bool) -> dict[str, str]:
    """Return, by probe, when the probe last tested all of its subjects on the host's present machine."""
    if observation.wrong_machine_answered or not observation.trusted_date:
        return previous
    is_new_machine = bool(observation.host.past and observation.host.past["replaces"])
    dates = {} if is_new_machine and not is_late else dict(previous)
    for probe in {record["probe"] for record in observation.records}.intersection(observation.verdict["tested"]):
        if PROBES[probe].loads and observation.host.plan["level"] in BESIDE_JOBS:
            continue  # A prolog's short load does not count as the full test.
        dates[probe] = max(dates.get(probe, ""), observation.at) if is_late else observation.at
    return dates


def _with_gate_result(previous: HostStatus, observation: Observation) -> HostStatus:
    host, gate = observation.host, observation.host.gate
    if not (gate and gate["scheduler"]):
        return previous
    # A long run can begin before a short run and reach the gate after it. So order them by when their tests ended.
    moment, at = host.arrived_moment, host.arrived or observation.at
    last_moment, last_at = previous["gated"]
    is_outdated = is_after(last_moment, moment)
    if is_outdated is None:
        is_outdated = last_at > at
    if is_outdated:
        return previous
    held = previous["held"]
    if not gate["trouble"]:
        # The gate also says "held" of a fit node that an administrator has drained. That does not count here.
        is_our_hold = gate["needs_retest"] or host.plan["held_for"] != ""
        held = decision_of(gate) == "held" and is_our_hold
    return {
        **previous,
        "held": held,
        "not_gated": bool(gate["trouble"]),
        "over_limit": gate["over_limit"],
        "gated": (moment, at if observation.date_is_trusted else ""),
    }
