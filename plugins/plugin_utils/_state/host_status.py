"""A host's last verdict, whether it is held, and when each probe last tested it.

The metrics and the notices need this of every host after every run, so it is kept small.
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
    """A finding without its message, which may quote a site check."""

    check: str
    status: Status
    part: str | None
    since: str


class HostStatus(TypedDict):
    verdict: Status | None  # None until a validation has given one
    faults: list[OpenFault]  # those of the verdict
    validated_at: str  # empty if the date cannot be trusted
    first_validated_at: str
    measured_at: dict[str, str]  # by probe: when it last tested all of its subjects
    inventory: list[str]  # the files and folders that its last validation was run with

    held: bool | None  # by the gate or a hook. None until a run has asked its scheduler
    held_for: str  # the faults that its reason named when a run last found it held
    not_gated: bool  # The gate could not do what it had decided.
    over_limit: bool  # That was because of gpu_gate_max_held.
    gated: tuple[Moment, str]  # when the gate last decided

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
    """A failure that stands goes by the check that found it."""
    check = original_check(finding)
    return {"check": check, "status": finding["status"], "part": subject_label(finding["subject"]), "since": since}


def fault_topic(fault: OpenFault) -> tuple[str, Status, str | None]:
    return fault["check"], fault["status"], fault["part"]


def _was_cut_short(observation: Observation) -> bool:
    """Ctrl-C says nothing of a node. If it died under a load, that is a fault of the state's."""
    verdict = observation.verdict
    is_incomplete = any(finding["check"] == CANCELLED.name for finding in verdict["findings"])
    return observation.run_is_partial and verdict["status"] == "error" and is_incomplete


def _with_the_verdict(known: HostStatus, observation: Observation) -> HostStatus:
    since = {fault_topic(fault): fault["since"] for fault in known["faults"]}
    faults: dict[object, OpenFault] = {}
    for finding in filter(affects_verdict, observation.verdict["findings"]):
        fault = open_fault(finding, finding["earlier"]["at"] if "earlier" in finding else observation.at)
        faults[fault_topic(fault)] = {**fault, "since": since.get(fault_topic(fault), fault["since"])}
    invocation = observation.host.plan["invocation"]
    return {
        **known,
        "verdict": observation.verdict["status"],
        "faults": list(faults.values()),
        "over_limit": known["over_limit"] and observation.verdict["status"] in UNFIT,
        "validated_at": observation.trusted_date,
        "first_validated_at": known["first_validated_at"] or observation.trusted_date,
        "inventory": invocation["inventory"] if invocation and HOST_LIST not in invocation["inventory"] else [],
    }


def _measured_at(known: dict[str, str], observation: Observation, is_late: bool) -> dict[str, str]:
    if observation.wrong_machine_answered or not observation.trusted_date:
        return known
    is_another_machine = bool(observation.host.past and observation.host.past["replaces"])
    dates = {} if is_another_machine and not is_late else dict(known)
    for probe in {record["probe"] for record in observation.records}.intersection(observation.verdict["tested"]):
        if PROBES[probe].loads and observation.host.plan["level"] in BESIDE_JOBS:
            continue  # A prolog's short load does not stand for the test.
        dates[probe] = max(dates.get(probe, ""), observation.at) if is_late else observation.at
    return dates


def _with_the_gate(known: HostStatus, observation: Observation) -> HostStatus:
    host = observation.host
    if not ((gate := host.gate) and gate["scheduler"]):
        return known
    # A long run begins before a short one and reaches the gate after it, so the end of its tests counts.
    moment, at = host.arrived_moment, host.arrived or observation.at
    is_outdated = is_after(known["gated"][0], moment)
    if is_outdated or (is_outdated is None and known["gated"][1] > at):
        return known
    held = known["held"]
    if not gate["trouble"]:
        # The gate also calls a sound node held that someone has drained for work of their own.
        is_ours = gate["needs_retest"] or host.plan["held_for"] != ""
        held = decision_of(gate) == "held" and is_ours
    gated = moment, at if observation.date_is_trusted else ""
    return {**known, "held": held, "not_gated": bool(gate["trouble"]), "over_limit": gate["over_limit"], "gated": gated}


def status_after(known: HostStatus, observation: Observation, is_late: bool, sequence: int) -> HostStatus:
    """For a validation that has been judged. Of a drill only the hold is real."""
    status, held_for = known, observation.host.plan["held_for"]
    if not observation.is_a_drill:
        status = {**status, "measured_at": _measured_at(known["measured_at"], observation, is_late)}
        if not (is_late or _was_cut_short(observation)):
            status = _with_the_verdict(status, observation)
    if held_for is not None and observation.began_after(*known["gated"]):
        status = {**status, "held": bool(held_for), "held_for": held_for}
        if held_for:  # A hook may have drained it, and this very run may release it.
            status["last_out"] = sequence
    status = _with_the_gate(status, observation)
    if status["verdict"] in UNFIT or status["held"]:
        status = {**status, "last_out": sequence}
    return status
