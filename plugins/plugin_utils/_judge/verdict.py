"""One host's verdict. The play's result, the gate and the report all come from here.

Marks the findings that a waiver covers.

Findings for the parts of a saved run that only a later release knows.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from ...module_utils._core.finding import (
    WORST_FIRST,
    Finding,
    Status,
    WaiverNote,
    affects_verdict,
    headline,
    severity,
    with_subject,
    worst,
)
from ...module_utils._core.info import GpuIdentity
from ...module_utils._core.problem import DRIVER_NOT_LOADED, HUNG, LOST, problem_finding
from ...module_utils._core.subject import gpu_subject, subject_label
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import RESERVED, STANDING, UNKNOWN_PART
from ...module_utils._rules.shared_rules import COUNT, UNTESTED
from ...module_utils._rules.xids import findings_after_resets
from .._runs.run import GpuVerdict, Host, PartVerdict, Turn, Verdict
from .._settings.policy import Waiver
from .._state.thresholds import stated_value_findings
from .coverage import Coverage, SeenGpu, SeenPart, explains_a_gap


def _names(gpus: Sequence[GpuIdentity], address: str | None) -> set[str | None]:
    gpu = next((gpu for gpu in gpus if address and gpu["pci_address"] == address), None)
    return {None, address} | ({str(gpu["index"]), (gpu["uuid"] or "").lower().removeprefix("gpu-")} if gpu else set())


def with_waiver(finding: Finding, waivers: list[Waiver], gpus: Sequence[GpuIdentity], today: str) -> Finding:
    """A waiver holds through its last day, in UTC. None covers an error of this run, because that means untested."""
    is_earlier = "earlier" in finding or "from_run" in finding
    if finding["status"] not in ("fail", "warn") and not (is_earlier and finding["status"] == "error"):
        return finding
    checks = {finding["check"].lower(), finding["earlier"]["check"].lower() if "earlier" in finding else None}
    if is_earlier:  # A merge shows a standing failure as it was found, and a warning stands under its own check.
        checks.add(STANDING.name)
    matching = [
        waiver
        for waiver in waivers
        if waiver["check"] in checks
        and waiver["gpu"] in _names(gpus, finding["gpu"])
        and waiver["part"] in (None, finding["subject"])
    ]
    if not matching:
        return finding
    waiver = max(matching, key=lambda waiver: waiver["expires"] or "9999")
    note: WaiverNote = {"reason": waiver["reason"], "expires": waiver["expires"]}
    if waiver["expires"] and waiver["expires"] < today:
        return {**finding, "expired_waiver": note}
    return {**finding, "waived": note}


def _of_a_record(record: Json) -> Iterator[Finding]:
    probe = record["probe"]
    saved: list[Finding] = [{**finding, "probe": probe} for finding in record.get("findings", ())]  # type: ignore[typeddict-item]
    yield from saved
    # A status that none of its findings accounts for must not get lost.
    status = record.get("status")
    accounted_for = status in ("pass", "skip", *(finding["status"] for finding in saved))
    message = f"This release does not know the probe {probe}. Its record is kept, and counts as it was saved."
    note = UNKNOWN_PART.finding("skip" if accounted_for else status if status in WORST_FIRST else "error", message)
    yield {**note, "probe": probe}


def unknown_parts(host: Host) -> Iterator[Finding]:
    for record in host.unknown_records.values():
        yield from _of_a_record(record)
    yield from host.unknown_findings
    for kind in dict.fromkeys(event["event"] for event in host.unknown_events):
        yield UNKNOWN_PART.warn(f"This release does not know the event {kind}. It is kept, but was not judged.")


def _seen_by_the_survey(host: Host) -> Iterator[Finding]:
    """What holds of the node whichever GPUs were selected."""
    for gpu in host.info["gpus"] if host.info else ():
        if gpu["problem"] and gpu["problem"]["check"] in (LOST.name, HUNG.name):
            yield with_subject(gpu_subject(gpu["pci_address"]), problem_finding(gpu["problem"]))
    if host.info and host.info["reserved"]:
        yield RESERVED.skip(f"Reserved for guests, and not tested: {', '.join(host.info['reserved'])}.")


def _once_each(findings: list[Finding]) -> Iterable[Finding]:
    """Every probe reports a dead driver or a lost GPU, but the host's list needs it only once."""
    unique: dict[Hashable, Finding] = {}
    for finding in findings:
        key = (finding["check"], finding["status"], subject_label(finding["subject"]), finding["message"])
        unique.setdefault(key, {**finding, "probe": finding.get("probe")})
    return unique.values()


def _gpu_status(gpu: SeenGpu, coverage: Coverage, blocking: list[Finding]) -> Status:
    # A device with neither address nor UUID takes the node's findings as its own.
    named = gpu.address or not gpu.identity["uuid"]
    own = [finding for finding in blocking if named and subject_label(finding["subject"]) == gpu.address]
    excused = sum(finding["check"] == UNTESTED.name for finding in own)
    unexplained = len(coverage.gaps(gpu)) > excused or not (gpu.tested or excused)
    return worst(["error" if unexplained else "pass", *(finding["status"] for finding in own)])


def _part_verdict(part: SeenPart, blocking: list[Finding]) -> PartVerdict:
    own = [finding for finding in blocking if finding["subject"] == part.if_sound["subject"]]
    explained = {finding.get("probe") for finding in own if explains_a_gap(finding)}
    status = worst(["pass" if explained >= set(part.missed) else "error", *(found["status"] for found in own)])
    return {**part.if_sound, "status": status}


def _with_the_taint_as_its_cause(finding: Finding, turn: Turn | None) -> Finding:
    if finding["check"] != DRIVER_NOT_LOADED.name or not (turn and (cause := turn.get("driver_kept_off"))):
        return finding
    action = (
        "Let the GPU Operator's pods tolerate the taint (docs/gate-onboarding.md), wait for the driver, and retest."
    )
    return {**finding, "message": f"{finding['message']} {cause}", "action": action}


def _findings(host: Host, coverage: Coverage, fleet_findings: list[Finding], today: str) -> list[Finding]:
    findings = [problem_finding(problem) for problem in host.problems]
    loads = [record for record in host.own_records if PROBES[record["probe"]].loads]
    for record in host.records.values():
        own = record["findings"] if PROBES[record["probe"]].loads else findings_after_resets(record, loads)
        if "from_run" in record:  # How many GPUs the node has is for the latest validation to say.
            own = [{**found, "from_run": record["from_run"]} for found in own if found["check"] != COUNT.name]
        findings.extend({**found, "probe": record["probe"]} for found in own)
    findings += _seen_by_the_survey(host)
    findings += [*stated_value_findings(host), *coverage.findings(findings), *unknown_parts(host), *fleet_findings]
    findings = [_with_the_taint_as_its_cause(found, host.plan["turn"]) for found in findings]
    gpus = [gpu.identity for gpu in coverage.gpus]
    findings = [with_waiver(found, host.plan["waivers"], gpus, today) for found in _once_each(findings)]
    return sorted(findings, key=lambda finding: ("waived" in finding, severity(finding["status"])))


def judge_host(host: Host, fleet_findings: list[Finding], today: str) -> Verdict:
    coverage = Coverage(host)
    findings = _findings(host, coverage, fleet_findings, today)
    blocking = list(filter(affects_verdict, findings))
    statuses = [_gpu_status(gpu, coverage, blocking) for gpu in coverage.gpus]
    gpus: list[GpuVerdict] = [
        {**gpu.identity, "tested": gpu.tested, "status": status}
        for gpu, status in zip(coverage.gpus, statuses)
        if not gpu.is_cpu
    ]
    parts = [_part_verdict(part, blocking) if blocking or part.missed else part.if_sound for part in coverage.parts]
    waivers = sum("waived" in finding for finding in findings)
    good = plural(len(gpus), "GPU") + (f", {plural(waivers, 'finding')} waived." if waivers else ".")
    return {
        "status": worst({*statuses, *[part["status"] for part in parts], *[found["status"] for found in blocking]}),
        "msg": headline(blocking) if blocking else good,
        "findings": findings,
        "gpus": gpus,
        "parts": parts,
        "tested": coverage.complete_probes(),
    }
