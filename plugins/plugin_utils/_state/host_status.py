"""A host's last verdict, whether it is held, and when each probe last tested it.

The Prometheus metrics and the notifications read this for every host after every run, so it is kept small.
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
    """A short form of a finding that counts in the verdict.

    It has no message, because a message may quote the private output of one of the site's own check commands.
    """

    check: str
    status: Status
    part: str | None
    since: str


class HostStatus(TypedDict):
    verdict: Status | None  # None until a validation has given a verdict
    faults: list[OpenFault]
    validated_at: str  # empty if the date cannot be trusted
    first_validated_at: str
    measured_at: dict[str, str]  # by probe: when it last tested all of its GPUs, links or ports
    inventory: list[str]  # the inventory files and folders of the last validation

    held: bool | None  # whether the gate or a Slurm hook has closed the node; None until a run has asked the scheduler
    held_for: str  # the faults that the scheduler's reason (Slurm's drain reason) named when a run last read it
    not_gated: bool  # The gate could not carry out its decision.
    over_limit: bool  # The gate left the unfit node open because of gpu_gate_max_held.
    gated: tuple[Moment, str]  # when the gate last decided on the host, as counter readings and as a date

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
    """Return the finding as an `OpenFault`.

    A failure from an earlier run is named by the check that first failed, and not by the check history.standing.
    """
    check = original_check(finding)
    return {"check": check, "status": finding["status"], "part": subject_label(finding["subject"]), "since": since}


def fault_topic(fault: OpenFault) -> tuple[str, Status, str | None]:
    """Return a value that is equal for two open faults that differ only in their date."""
    return fault["check"], fault["status"], fault["part"]


def status_after(previous: HostStatus, observation: Observation, is_late: bool, sequence: int) -> HostStatus:
    """Return the host's status after a validation. A drill (a planted fault) can change only the gate's fields."""
    status = previous
    if not observation.is_a_drill:
        status = {**status, "measured_at": _measured_at(previous["measured_at"], observation, is_late)}
        if not (is_late or _was_cancelled(observation)):
            status = _with_verdict(status, observation)
    held_for = observation.host.plan["held_for"]
    if held_for is not None and observation.began_after(*previous["gated"]):
        status = {**status, "held": bool(held_for), "held_for": held_for}
        if held_for:  # The node was held when the run began. Note that now, as this run's gate may release it below.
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
    """Return, by probe, when it last tested all of its GPUs, links or ports on the host's present machine."""
    if observation.wrong_machine_answered or not observation.trusted_date:
        return previous
    is_new_machine = bool(observation.host.past and observation.host.past["replaces"])
    dates = {} if is_new_machine and not is_late else dict(previous)
    for probe in {record["probe"] for record in observation.records}.intersection(observation.verdict["tested"]):
        if PROBES[probe].loads and observation.host.plan["level"] in BESIDE_JOBS:
            continue  # The short load test in a Slurm prolog does not count as the full test.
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
        # The gate also reports "held" for a fit node that an administrator has drained. Count only our own holds,
        # which last until the node is open again, even if someone has replaced our reason.
        is_our_hold = gate["needs_retest"] or bool(host.plan["held_for"] or held)
        held = decision_of(gate) == "held" and is_our_hold
    return {
        **previous,
        "held": held,
        "not_gated": bool(gate["trouble"]),
        "over_limit": gate["over_limit"],
        "gated": (moment, at if observation.date_is_trusted else ""),
    }
