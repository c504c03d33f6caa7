"""One host's verdict: the worst of its findings that are not waived. The play, the gate and the report use it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from ...module_utils._core.finding import (
    WORST_FIRST,
    Finding,
    Status,
    WaiverNote,
    affects_verdict,
    headline,
    original_check,
    severity,
    with_subject,
    worst,
)
from ...module_utils._core.info import GpuIdentity
from ...module_utils._core.mig import layout_in_words, percent_left_out
from ...module_utils._core.problem import DRIVER_NOT_LOADED, HUNG, LOST, problem_finding
from ...module_utils._core.repair import CONFIGURE
from ...module_utils._core.subject import NODE, gpu_subject, subject_label
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.amd_advice import with_amd_advice
from ...module_utils._rules.controller_checks import OUTSIDE_INSTANCES, RESERVED, STANDING, UNKNOWN_PART
from ...module_utils._rules.shared_rules import COUNT, UNTESTED
from ...module_utils._rules.xids import findings_after_resets
from .._runs.run import GpuVerdict, Host, PartVerdict, Turn, Verdict
from .._settings.policy import Waiver
from .._state.thresholds import stated_value_findings
from .coverage import Coverage, SeenGpu, SeenPart, explains_a_gap

_DIGESTS_DIFFER = {
    name for probe in PROBES.values() for rules in probe.fleet_rules.digest_rules for name in rules.failures
}


def judge_host(host: Host, fleet_findings: list[Finding], today: str) -> Verdict:
    """Return the host's verdict. `fleet_findings` come from comparisons with other hosts and with earlier runs."""
    coverage = Coverage(host)
    findings = _all_findings(host, coverage, fleet_findings, today)
    counted = list(filter(affects_verdict, findings))
    gpu_statuses = [_gpu_status(gpu, coverage, counted) for gpu in coverage.gpus]
    gpus: list[GpuVerdict] = [
        {**gpu.identity, "tested": gpu.tested, "status": status}
        for gpu, status in zip(coverage.gpus, gpu_statuses)
        if not gpu.is_cpu
    ]
    parts = [_part_verdict(part, counted) if counted or part.missed else part.pass_verdict for part in coverage.parts]
    if counted:
        message = headline(counted)
    elif waived := sum("waived" in finding for finding in findings):
        message = f"{plural(len(gpus), 'GPU')}, {plural(waived, 'finding')} waived."
    else:
        message = f"{plural(len(gpus), 'GPU')}."
    statuses = {*gpu_statuses, *[part["status"] for part in parts], *[finding["status"] for finding in counted]}
    return {
        "status": worst(statuses),
        "msg": message,
        "findings": findings,
        "gpus": gpus,
        "parts": parts,
        "tested": coverage.complete_probes(),
    }


def _gpu_status(gpu: SeenGpu, coverage: Coverage, counted: list[Finding]) -> Status:
    """Return the worst status of the GPU's findings. A GPU that missed a test for no stated reason is an error."""
    findings = []
    # Findings name a GPU by its PCI address, so a device with only a UUID gets none. A device with neither an address
    # nor a UUID gets the findings about the whole node.
    if gpu.address or not gpu.identity["uuid"]:
        findings = [finding for finding in counted if subject_label(finding["subject"]) == gpu.address]
    explained = sum(finding["check"] == UNTESTED.name for finding in findings)
    has_unexplained_gap = len(coverage.gaps(gpu)) > explained or not (gpu.tested or explained)
    # If all of a node's GPUs give the same doubtful result, the finding is the node's. None of them has passed, though.
    is_in_doubt = any(
        finding["check"] in _DIGESTS_DIFFER and finding["subject"] == NODE and finding.get("probe") in gpu.tested
        for finding in counted
    )
    own: Status = "error" if has_unexplained_gap or is_in_doubt else "pass"
    return worst([own, *(finding["status"] for finding in findings)])


def _part_verdict(part: SeenPart, counted: list[Finding]) -> PartVerdict:
    findings = [finding for finding in counted if finding["subject"] == part.pass_verdict["subject"]]
    explained = {finding.get("probe") for finding in findings if explains_a_gap(finding)}
    status = worst(["pass" if explained >= set(part.missed) else "error", *(finding["status"] for finding in findings)])
    return {**part.pass_verdict, "status": status}


def _all_findings(host: Host, coverage: Coverage, fleet_findings: list[Finding], today: str) -> list[Finding]:
    """Return the host's findings from every source, once each, with the worst first and the waived last."""
    of_the_survey = with_amd_advice(_survey_findings(host), host.info["gpus"] if host.info else [])
    findings = [*map(problem_finding, host.problems), *_record_findings(host), *of_the_survey]
    findings += [*stated_value_findings(host), *coverage.findings(findings), *_unknown_findings(host), *fleet_findings]
    findings = [_with_taint_as_cause(finding, host.plan["turn"]) for finding in findings]
    gpus = [gpu.identity for gpu in coverage.gpus]
    findings = [with_waiver(finding, host.plan["waivers"], gpus, today) for finding in _without_repeats(findings)]
    return sorted(findings, key=lambda finding: ("waived" in finding, severity(finding["status"])))


def _record_findings(host: Host) -> Iterator[Finding]:
    loads = [record for record in host.own_records if PROBES[record["probe"]].loads]
    for record in host.records.values():
        findings = record["findings"] if PROBES[record["probe"]].loads else findings_after_resets(record, loads)
        if PROBES[record["probe"]].for_a_job and (job := host.plan["user_job"]):
            findings = [{**finding, "job": job["title"]} for finding in findings]
        for finding in findings:
            if "from_run" not in record:
                yield {**finding, "probe": record["probe"]}
            elif finding["check"] != COUNT.name:  # Only the latest validation can say how many GPUs the node has.
                yield {**finding, "from_run": record["from_run"], "probe": record["probe"]}


def _survey_findings(host: Host) -> Iterator[Finding]:
    """Yield findings for GPUs that gpu_info shows as lost, hung, reserved or partly outside MIG instances."""
    if not host.info:
        return
    for gpu in host.info["gpus"]:
        if gpu["problem"] and gpu["problem"]["check"] in (LOST.name, HUNG.name):
            yield with_subject(gpu_subject(gpu["pci_address"]), problem_finding(gpu["problem"]))
        if gpu["instances"] and any(left_out := percent_left_out(gpu["instances"])):
            message = (
                f"{left_out[0]}% of the SMs and {left_out[1]}% of the memory lie in no MIG instance, and are not "
                f"tested. The layout is {layout_in_words(gpu['instances'])}."
            )
            yield OUTSIDE_INSTANCES.skip(message, subject=gpu_subject(gpu["pci_address"]))
    if host.info["reserved"]:
        yield RESERVED.skip(f"Reserved for guests, and not tested: {', '.join(host.info['reserved'])}.")


def _unknown_findings(host: Host) -> Iterator[Finding]:
    """Yield findings for the records, checks and events that a later release saved and this release does not know."""
    for record in host.unknown_records.values():
        yield from _findings_of_unknown_record(record)
    yield from host.unknown_findings
    for kind in dict.fromkeys(event["event"] for event in host.unknown_events):
        yield UNKNOWN_PART.warn(f"This release does not know the event {kind}. It is kept, but was not judged.")


def _findings_of_unknown_record(record: Json) -> Iterator[Finding]:
    probe = record["probe"]
    saved: list[Finding] = [{**finding, "probe": probe} for finding in record.get("findings", ())]  # type: ignore[typeddict-item]
    yield from saved
    # The record's status must count even if none of its findings has it. The finding below then carries it.
    status: Any = record.get("status")
    if status in ("pass", "skip", *(finding["status"] for finding in saved)):
        status = "skip"
    elif status not in WORST_FIRST:
        status = "error"
    message = f"This release does not know the probe {probe}. Its record is kept, and counts as it was saved."
    yield {**UNKNOWN_PART.finding(status, message), "probe": probe}


def _with_taint_as_cause(finding: Finding, turn: Turn | None) -> Finding:
    """If the driver is missing because the gate's own taint keeps the driver's pods off the node, say so."""
    cause = turn.get("driver_kept_off") if turn else None
    if finding["check"] != DRIVER_NOT_LOADED.name or not cause:
        return finding
    action = (
        "Let the GPU Operator's pods tolerate the taint (docs/gate-onboarding.md), wait for the driver, and retest."
    )
    return {**finding, "message": f"{finding['message']} {cause}", "action": action, "repair": list(CONFIGURE)}


def _without_repeats(findings: list[Finding]) -> Iterable[Finding]:
    """Every probe reports a dead driver or a lost GPU, but the verdict needs to list that only once."""
    unique: dict[Hashable, Finding] = {}
    for finding in findings:
        key = (finding["check"], finding["status"], subject_label(finding["subject"]), finding["message"])
        unique.setdefault(key, {**finding, "probe": finding.get("probe")})
    return unique.values()


def with_waiver(finding: Finding, waivers: list[Waiver], gpus: Sequence[GpuIdentity], today: str) -> Finding:
    """Return the finding, marked `waived` or `expired_waiver` if a waiver matches.

    A waiver is valid through its `expires` day, in UTC. An error of this run cannot be waived, because an error means
    that something was not tested.
    """
    is_from_earlier_run = "earlier" in finding or "from_run" in finding
    if finding["status"] not in ("fail", "warn") and not (is_from_earlier_run and finding["status"] == "error"):
        return finding
    checks = {finding["check"].lower(), original_check(finding).lower()}
    # Some findings from earlier runs keep their original check's name. A waiver of history.standing covers them too.
    if is_from_earlier_run:
        checks.add(STANDING.name)
    matching = [
        waiver
        for waiver in waivers
        if waiver["check"] in checks
        and waiver["gpu"] in _waiver_names_of(gpus, finding["gpu"])
        and waiver["part"] in (None, finding["subject"])
    ]
    if not matching:
        return finding
    waiver = max(matching, key=lambda waiver: waiver["expires"] or "9999")
    note: WaiverNote = {"reason": waiver["reason"], "expires": waiver["expires"]}
    if waiver["expires"] and waiver["expires"] < today:
        return {**finding, "expired_waiver": note}
    return {**finding, "waived": note}


def _waiver_names_of(gpus: Sequence[GpuIdentity], address: str | None) -> set[str | None]:
    """Return the values of a waiver's `gpu` that match the GPU at this address: None, its address, index and UUID."""
    names = {None, address}
    if gpu := next((gpu for gpu in gpus if address and gpu["pci_address"] == address), None):
        names |= {str(gpu["index"]), (gpu["uuid"] or "").lower().removeprefix("gpu-")}
    return names
