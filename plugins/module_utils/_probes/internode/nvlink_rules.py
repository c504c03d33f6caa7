"""The rules for NVLink between trays. A tray is blamed as a rail is: by how its partners did with other trays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from ..._core.finding import Check, Finding
from ..._core.record import Record
from ..._core.threshold import Limits
from ..._core.tray import SEVERAL_TRAYS, domain_subject
from ..._core.units import plural
from ..._hardware.nccl.log import MULTI_NODE_NVLINK, is_a_network
from . import checks, nvlink_checks
from .diagnosis import GradedTrial, RailDiagnosis, diagnose_rails
from .rail_rules import describe_symptom, measured_and_limit, trial_to_quote, trials_that_blame_the_path
from .record import InternodeDomain, InternodePair, NvlinkParticipation, Trial

_SYMPTOMS = {
    nvlink_checks.WRONG: "gives wrong data",
    nvlink_checks.FALLBACK: "is not used by NCCL",
    nvlink_checks.UNFINISHED: "hangs or breaks off",
    nvlink_checks.BANDWIDTH: "is slow",
}


class TrayFault(NamedTuple):
    check: Check
    quoted: GradedTrial  # the trial for the finding's message
    is_proven: bool  # If not, the partner may be at fault.


def domain_of(record: Record) -> InternodeDomain | None:
    """Return the record's entry for the tray's domain. It has one only if the tray finished a pair over NVLink."""
    return next(iter(cast("list[InternodeDomain]", record.get("domains", []))), None)


def diagnose_tray(pairs: Sequence[InternodePair], limits: Limits) -> RailDiagnosis:
    """A pair of trays runs one trial, of all their GPUs. It is filed like a trial of all rails together."""
    return diagnose_rails(pairs, True, limits).get(None, RailDiagnosis([], [], []))


def _check_for(trial: Trial) -> Check:
    if trial["wrong_elements"]:
        return nvlink_checks.WRONG
    if is_a_network(trial["transport"]):
        return nvlink_checks.FALLBACK
    return nvlink_checks.UNFINISHED if trial["trouble"] else nvlink_checks.BANDWIDTH


def tray_fault(pairs: Sequence[InternodePair], limits: Limits) -> TrayFault | None:
    tray = diagnose_tray(pairs, limits)
    if not (tray.proof or tray.is_undecided):
        return None
    quoted = trial_to_quote(tray.proof or tray.bad)
    return TrayFault(_check_for(quoted.trial), quoted, bool(tray.proof))


def _symptom(trial: Trial) -> str:
    if _check_for(trial) is nvlink_checks.FALLBACK:
        return "NCCL sent the data over the network"
    return describe_symptom(trial, "NVLinks")


def _tray_finding(fault: TrayFault, domain: InternodeDomain, limits: Limits) -> Finding:
    check, quoted, is_proven = fault
    figures, partner = measured_and_limit(quoted, limits), quoted.pair["partner"]
    if len(alike := domain["trays_with_same_fault"]) >= SEVERAL_TRAYS:
        message = f"NVLink between trays {_SYMPTOMS[check]} on {len(alike)} trays: {', '.join(alike)}."
        subject, action = domain_subject(domain["id"]), nvlink_checks.CHECK_THE_DOMAIN
        return check.finding(quoted.grade, message, subject=subject, action=action, **figures)
    if is_proven:
        message = (
            f"The tray did badly over NVLink. With {partner}, which does well with others, {_symptom(quoted.trial)}."
        )
        return check.finding(quoted.grade, message, **figures)
    message = (
        f"Over NVLink with {partner}, {_symptom(quoted.trial)}. The rounds cannot tell which of the two is at fault."
    )
    return nvlink_checks.UNDECIDED.finding("error" if quoted.grade == "fail" else "warn", message, **figures)


def _finding_on_the_domain(check: Check, message: str, domain: InternodeDomain) -> Finding:
    """Report what no single tray is to blame for. A low rate or a hang only warns, as the trays do well otherwise."""
    is_certain = check in (nvlink_checks.WRONG, nvlink_checks.FALLBACK)
    subject, action = domain_subject(domain["id"]), nvlink_checks.CHECK_THE_DOMAIN
    return check.finding("fail" if is_certain else "warn", message, subject=subject, action=action)


def _bad_pairs(domain: InternodeDomain, limits: Limits) -> Iterator[Finding]:
    for graded in trials_that_blame_the_path({None: diagnose_tray(domain["pairs"], limits)}):
        message = f"In the pair {graded.pair['id']}, {_symptom(graded.trial)}. Neither tray is shown to be at fault."
        yield _finding_on_the_domain(_check_for(graded.trial), message, domain)


def _bad_collective(domain: InternodeDomain, limits: Limits) -> Finding | None:
    if not (whole := domain["collective"]):
        return None
    gbs, pairs_gbs = whole["internode_gbs"], whole["typical_gbs"]
    if whole["wrong_elements"]:
        check, symptom = nvlink_checks.WRONG, "gave wrong data"
    elif domain["collective_fell_back"]:
        check, symptom = nvlink_checks.FALLBACK, "went over the network"
    elif whole["void"]:
        check, symptom = nvlink_checks.UNFINISHED, f"did not finish: {whole['void'].rstrip('.')}"
    elif whole["trouble"]:
        check, symptom = nvlink_checks.UNFINISHED, f"did not finish: {whole['trouble']['message'].rstrip('.')}"
    elif gbs and pairs_gbs and gbs < pairs_gbs * limits[checks.GROUP_PERCENT] / 100:
        check, symptom = nvlink_checks.BANDWIDTH, f"reached {gbs:,.1f} GB/s, where their pairs reach {pairs_gbs:,.1f}"
    else:
        return None
    return _finding_on_the_domain(check, f"The collectives over NVLink among {whole['nodes']} trays {symptom}.", domain)


def _why_untested(nvlink: NvlinkParticipation, network_was_tested: bool) -> Iterator[Finding]:
    is_the_exception = 2 * nvlink["able_trays"] > nvlink["trays"]
    if names := nvlink["turned_off_by"]:
        message = f"NCCL does not use NVLink between trays here, because of {' and '.join(names)}."
        yield nvlink_checks.FALLBACK.finding("fail" if is_the_exception else "warn", message)
        why, is_an_error = "NCCL's settings turn it off", False
    elif nvlink["lacks_imex"]:
        why, is_an_error = nvlink["lacks_imex"], is_the_exception
    elif nvlink["able_trays"] < 2:
        why, is_an_error = "no other tray of its domain could take part", False
    else:  # If no pair finished on the network either, a finding says why.
        why, is_an_error = "no pair with this tray finished", network_was_tested
    message = f"NVLink between trays was not tested: {why}."
    yield nvlink_checks.UNTESTED.finding("error" if is_an_error else "skip", message)


def judge_nvlink(
    nvlink: NvlinkParticipation, record: Record, network_was_tested: bool, limits: Limits
) -> Iterator[Finding | None]:
    if not (domain := domain_of(record)):
        yield from _why_untested(nvlink, network_was_tested)
        return
    trials = [trial for pair in domain["pairs"] for trial in pair["trials"]]
    if fault := tray_fault(domain["pairs"], limits):
        yield _tray_finding(fault, domain, limits)
    elif not any(trial["transport"] == MULTI_NODE_NVLINK for trial in trials):
        yield nvlink_checks.UNTESTED.error(
            f"NCCL's log does not show that the data of {plural(len(trials), 'pair')} went over NVLink.",
            action="Retest with NCCL 2.21 or later.",
        )
    yield from _bad_pairs(domain, limits)
    yield _bad_collective(domain, limits)
    whole = domain["collective"]
    if not all(trial["self_check"] for trial in trials) or (whole and not whole["self_check"]):
        yield checks.SELF_CHECK.error("Over NVLink, an element that was spoiled on purpose was not noticed.")
    if not any(trial["typical_gbs"] or trial["trouble"] or trial["wrong_elements"] for trial in trials):
        why = "Rates over NVLink are not judged: a GPU was shared, or the size is under 256 MiB."
        yield nvlink_checks.BANDWIDTH.skip(why)
