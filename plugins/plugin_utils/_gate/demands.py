"""Writes and parses a reason's "must pass" text: the *demands*, or tests that a held node must pass to be released.

A reason is the text that says why a node is held. The scheduler stores it, so the gate works without the history:

    fail: stress.rate on 0000:3b:00.0; must pass: stress(duration=120s) for stress.rate@0000:3b:00.0; 8 GPUs

Each demand reads "probe(options) for check@subject". The subject is the faulty part, and is left out if the fault is
the whole node's. Under MIG, the subject is followed by the start of the GPU's UUID and of each instance's that must be
loaded: "0000:3b:00.0(GPU-1a2b3c4d=MIG-5e6f7a8b)". Square brackets may follow, with the limits that were missed or the
NVLink domain that a tray must rejoin.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote, unquote

from ...module_utils._core.finding import Finding, MissedLimit, ladder_of_check, with_subject
from ...module_utils._core.subject import NODE, PART_KINDS, Subject, gpu_subject
from ...module_utils._core.tray import domain_subject
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import STANDING
from ...module_utils._rules.domain_checks import WRONG_CLIQUE, domain_to_rejoin
from .._judge.retests import options_for
from .._runs.past import Fault, bare_fault
from .._state.faults import covers
from .migrate_reason import implied_demands
from .reason import Reason

_ANY_RETEST = "a retest"
_ANY_OPTIONS = "any"
# These two limits keep a node's drain reason short enough to read.
_MAX_NAMED_FAULTS = 4
_MAX_NAMED_LIMITS = 4
_UUID_START = len("GPU-1a2b3c4d")
_DEMAND = re.compile(r"(\w+)(?:\((\S*)\))? for (\S.*)")
_GPU_COUNT = re.compile(r"(?:(\d{1,4}) of )?(?:(\d{1,4})|\?) GPUs?")
_FAULT = re.compile(r"([\w.-]+)(?:@([^\s\[(]+))?(?:\(([\w-]*)=([\w+-]+)\))?(?:\[(\S+)\])?")


class IllegibleDemands(ValueError):
    """The "must pass" text cannot be parsed. A person has edited it, or a later release wrote it."""


def _subject_text(subject: Subject) -> str:
    name = quote(subject["id"] or "", safe=":/>")
    return f"{subject['kind']}:{name}" if subject["kind"] in PART_KINDS else name


def _parse_subject(text: str | None) -> Subject:
    kind, _, name = (text or "").partition(":")
    if kind in PART_KINDS:
        return {"kind": kind, "id": unquote(name)}
    return gpu_subject(unquote(text)) if text else NODE


def _fault_text(fault: Fault) -> str:
    """Return "check@subject(GPU=instance+...)[subject=metric=limit,...]", without the parts that the fault lacks."""
    finding = fault["finding"]
    text = finding["check"]
    if subject := _subject_text(finding["subject"]):
        text += f"@{subject}"
    if instances := fault.get("instances"):
        parent = fault["part"] or fault.get("parent", "")
        text += f"({parent[:_UUID_START]}={'+'.join(sorted(uuid[:_UUID_START] for uuid in instances))})"
    if missed := finding.get("bars", [])[:_MAX_NAMED_LIMITS]:
        limits = (f"{_subject_text(each['subject'])}={each['metric']}={each['limit']}" for each in missed)
        text += f"[{','.join(limits)}]"
    elif domain := domain_to_rejoin(finding):
        text += f"[{_subject_text(domain_subject(domain))}]"
    return text


def _standing_finding(check: str, subject: Subject) -> Finding:
    finding = STANDING.fail("The scheduler's reason says so.", subject=subject, repair=ladder_of_check(check))
    return {**finding, "check": check}


def _parse_fault(text: str, host: str, probe: str, parameters: Json | None) -> Fault:
    if not (match := _FAULT.fullmatch(text)):
        raise IllegibleDemands
    check, subject, parent, instances, limits = match.groups()
    finding = _standing_finding(check, _parse_subject(subject))
    if limits and check == WRONG_CLIQUE.name:
        return bare_fault(host, {**finding, "limit": _parse_subject(limits)["id"]}, probe, parameters)
    for missed_limit in limits.split(",") if limits else ():
        where, metric, limit = missed_limit.split("=")
        if (_parse_subject(where)["kind"], metric) not in METRICS:
            raise IllegibleDemands
        finding.setdefault("bars", []).append(
            MissedLimit(subject=_parse_subject(where), metric=metric, limit=float(limit))
        )
    fault = bare_fault(host, finding, probe, parameters)
    if instances:
        return {**fault, "parent": parent, "instances": instances.split("+")}
    return {**fault, "instances": []} if PROBES[probe].depends_on_the_layout else fault


def _test_text(failure: Fault) -> str:
    """Return the probe with its non-default options, such as "stress(duration=120s)"."""
    probe, parameters = str(failure["probe"]), failure["parameters"]
    if parameters is None or (probe in PROBES and not PROBES[probe].loads):
        return f"{probe}({_ANY_OPTIONS})"
    if probe not in PROBES:
        return probe
    options = options_for(PROBES[probe], parameters, failure["finding"]["check"]).items()
    words = [f"{name}={'+'.join(value) if isinstance(value, list) else value}" for name, value in options]
    return f"{probe}({','.join(words)})" if words else probe


def _parse_options(probe: str, text: str | None) -> Json | None:
    """Parse a demand's options, such as "duration=120s", into the probe's parameters. Return None for "any"."""
    options: Json = dict(option.split("=") for option in text.split(",")) if text and text != _ANY_OPTIONS else {}
    if probe not in PROBES or not options.keys() <= PROBES[probe].options.arguments.keys():
        raise IllegibleDemands
    lists = {
        name: value.split("+")
        for name, value in options.items()
        if PROBES[probe].options.arguments[name]["type"] == "list"
    }
    return None if text == _ANY_OPTIONS else PROBES[probe].parameters(options | lists)


def _hardest_failures(failures: list[Fault]) -> Iterator[Fault]:
    """Yield the failures, except where the same probe also found the same fault with harder options."""
    for failure in failures:
        same = (
            each for each in failures if each["probe"] == failure["probe"] and _fault_text(each) == _fault_text(failure)
        )
        name, own = failure["probe"], failure["parameters"]
        if not any(
            covers(name, each["parameters"], own) and not covers(name, own, each["parameters"]) for each in same
        ):
            yield failure


def _as_the_nodes(fault: Fault) -> Fault:
    """A fault under MIG keeps its GPU, since no other text would say which instances must be loaded."""
    if fault["finding"]["subject"]["kind"] not in ("gpu", "link") or fault.get("instances"):
        return fault
    return {**fault, "finding": with_subject(NODE, fault["finding"])}


def _fault_texts(faults: list[Fault]) -> list[str]:
    """Return each fault's text. If there are too many, name no GPU or link: all of the node's must then pass."""
    if len(set(map(_fault_text, faults))) > _MAX_NAMED_FAULTS:
        faults = list(map(_as_the_nodes, faults))
    return sorted(set(map(_fault_text, faults)))


def _is_from_a_load_probe(failure: Fault) -> bool:
    return failure["probe"] not in PROBES or PROBES[str(failure["probe"])].loads


def _gpus_text(failures: list[Fault]) -> str:
    """Return the GPUs that a retest must cover: "8 GPUs", or "7 of 8 GPUs" if the failed test had left one out."""
    if not all(counts := [failure["gpu_count"] or 0 for failure in failures]):
        return "? GPUs"
    of_loads = [failure for failure in failures if _is_from_a_load_probe(failure)] or failures
    loaded, gpus = max(failure["loaded"] or max(counts) for failure in of_loads), plural(max(counts), "GPU")
    return f"{loaded} of {gpus}" if loaded < max(counts) else gpus


def must_pass_text(hold: Reason, failures: list[Fault]) -> str | None:
    """Return the "must pass" text for these failures, or None if the reason needs no such text.

    If there are no failures but the reason names a load probe's check, the text is "a retest", which demands no
    particular test. With no text at all, `implied_demands` would later derive demands from the check's name.
    """
    if not failures:
        return _ANY_RETEST if any(implied_demands(hold)) else None
    by_test: dict[str, list[Fault]] = defaultdict(list)
    for failure in _hardest_failures(failures):
        by_test[_test_text(failure)].append(failure)
    demands = [f"{test} for {' '.join(_fault_texts(faults))}" for test, faults in sorted(by_test.items())]
    return "; ".join([*demands, _gpus_text(failures)])


def _parse_demand(text: str, host: str) -> list[Fault]:
    if not (match := _DEMAND.fullmatch(text)):
        raise IllegibleDemands
    probe, options, faults = match.groups()
    try:
        parameters = _parse_options(probe, options)
        return [_parse_fault(fault, host, probe, parameters) for fault in faults.split()]
    except ValueError:
        raise IllegibleDemands from None


def demanded_faults(reason: Reason, host: str) -> list[Fault]:
    """Return the faults that a held node's retest must clear, read from its reason. Raises IllegibleDemands."""
    if (text := reason.must_pass) is None:
        return [
            bare_fault(host, _standing_finding(each.check, _parse_subject(each.address)), each.probe, each.parameters)
            for each in implied_demands(reason)
        ]
    if text == _ANY_RETEST:
        return []
    *demands, last = text.split("; ")
    count = _GPU_COUNT.fullmatch(last)  # The GPU count is written last, so a text that was cut short has none.
    if not (demands and count):
        raise IllegibleDemands
    loaded, gpu_count = int(count[1] or 0), int(count[2] or 0) or None
    faults = [fault for demand in demands for fault in _parse_demand(demand, host)]
    return [{**fault, "gpu_count": gpu_count, "loaded": loaded} for fault in faults]


def demands_a_load(reason: Reason) -> bool:
    """Return whether the node must pass a load probe to be released. True also if the reason cannot be parsed."""
    try:
        return reason.must_pass == _ANY_RETEST or any(map(_is_from_a_load_probe, demanded_faults(reason, "")))
    except IllegibleDemands:
        return True
