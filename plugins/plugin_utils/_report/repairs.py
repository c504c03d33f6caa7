"""Repairs in the report: their form in report.json, the advice that follows from them, and the fleet's list."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypedDict, get_args

from ...module_utils._core.finding import Finding, makes_unfit, original_check
from ...module_utils._core.repair import STEPS, Step
from ...module_utils._core.subject import part_of
from .._judge.fleet import Fleet, observation_of
from .._runs.repair_wording import (
    AttemptResult,
    RepairState,
    faults_text,
    ladder_text,
    result_of,
    state_of_repair,
    steps_text,
    summary_text,
)
from .._runs.repairs import Need, Repair, RepairFault, cure_of, is_same_fault, seconds_out_of_service, taken_attempts
from .._runs.run import Run, Verdict
from .._settings.hostlists import natural_order
from .._state.repairs import open_repair, repairs_after


class StepReport(TypedDict):
    step: Step
    run: str
    started_at: str
    ended_at: str | None
    outcome: AttemptResult
    detail: str


class RepairReport(TypedDict):
    id: str
    state: RepairState
    faults: list[RepairFault]
    found_at: str
    started_at: str
    steps: list[StepReport]
    evidence: str | None
    needs: Need | None
    why: str | None
    cured_by: Step | None
    back_at: str | None
    out_of_service_s: float | None


def repairs_by_host(run: Run, fleet: Fleet) -> dict[str, list[Repair]]:
    """Return each host's repairs, oldest first. Hosts that have had none are left out."""
    return {
        name: repairs_after(observation_of(run, host, fleet.verdicts[name], {}))
        for name, host in run.hosts.items()
        if host.repairs or (host.past and host.past.get("repairs"))
    }


def repair_report(repair: Repair) -> RepairReport:
    steps = [
        StepReport(
            step=attempt["step"],
            run=attempt["run"],
            started_at=attempt["at"],
            ended_at=attempt["ended_at"],
            outcome=result_of(attempt),
            detail=attempt["detail"],
        )
        for attempt in repair["attempts"]
    ]
    return {
        "id": repair["id"],
        "state": state_of_repair(repair),
        "faults": repair["faults"],
        "found_at": repair["found_at"],
        "started_at": repair["at"],
        "steps": steps,
        "evidence": repair["evidence"],
        "needs": repair["needs"],
        "why": repair["why"] or None,
        "cured_by": cure_of(repair),
        "back_at": repair["back_at"],
        "out_of_service_s": seconds_out_of_service(repair),
    }


def is_repair_of(repair: Repair, finding: Finding, verdict: Verdict) -> bool:
    """Return whether the repair was for this finding's check on the same part. A GPU is followed by its UUID."""
    subject = part_of(finding["subject"])
    uuid = None
    if subject["kind"] == "gpu":
        uuid = next((gpu["uuid"] for gpu in verdict["gpus"] if gpu["pci_address"] == subject["id"]), None)
    found = RepairFault(check=original_check(finding), subject=subject, part=uuid, ladder=[])
    return any(is_same_fault(found, fault) for fault in repair["faults"])


def findings_after(repairs: list[Repair], verdict: Verdict) -> list[Finding]:
    """Return the verdict's findings. If a repair has ended in service, its faults no longer advise a repair step."""
    repair = open_repair(repairs)
    if not repair or repair["needs"] != "service":
        return verdict["findings"]
    tried = steps_text(taken_attempts(repair))
    reason = f"It is still unfit after {tried}." if tried else repair["why"]
    action = f"{reason} Have the node serviced, and send its ticket to the vendor. Then run onboard.".lstrip()
    findings = []
    for finding in verdict["findings"]:
        # A fault that no step can cure keeps its own action, which says what to replace.
        advises_a_step = any(remedy in STEPS for remedy in finding.get("repair", ()))
        if advises_a_step and makes_unfit(finding) and is_repair_of(repair, finding, verdict):
            finding = {**finding, "action": action, "repair": ["service"]}
        findings.append(finding)
    return findings


def ladder_note(finding: Finding) -> str | None:
    """Put the ladder of a finding that makes its node unfit into words."""
    return ladder_text(finding.get("repair", ())) if makes_unfit(finding) else None


class RepairRow(NamedTuple):
    """A line of the fleet's list of repairs."""

    host: str
    state: RepairState
    faults: str
    summary: str
    why: str


def _current_repairs(run: Run, repairs: dict[str, list[Repair]]) -> Iterator[tuple[str, Repair]]:
    for name, own in repairs.items():
        host, latest = run.hosts[name], own[-1]
        has_a_step_in_this_run = any(attempt["run"] == run.probed_by(host) for attempt in latest["attempts"])
        if not latest["back_at"] or latest["back_at"] >= run.began(host) or has_a_step_in_this_run:
            yield name, latest


def repair_rows(run: Run, repairs: dict[str, list[Repair]]) -> list[RepairRow]:
    """List the repairs that are open or that this run ended. The nodes that need a person come first."""
    rows = [
        RepairRow(name, state_of_repair(repair), faults_text(repair["faults"]), summary_text(repair), repair["why"])
        for name, repair in _current_repairs(run, repairs)
    ]
    return sorted(rows, key=lambda row: (get_args(RepairState).index(row.state), natural_order(row.host)))


def repairs_headline(rows: list[RepairRow]) -> str:
    words: dict[RepairState, str] = {
        "needs_person": "needing a person",
        "under_repair": "under repair",
        "cured": "cured but not yet back",
        "back": "back in service",
    }
    states = [row.state for row in rows]
    return ", ".join(f"{states.count(state):,} {text}" for state, text in words.items() if state in states) + "."
