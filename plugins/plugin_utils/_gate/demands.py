"""What a held node must pass before it is released. It is written into the reason, so the gate needs no history.

fail: stress.rate on 0000:3b:00.0; must pass: stress(duration=120s) for stress.rate@0000:3b:00.0; 8 GPUs
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote, unquote

from ...module_utils._core.finding import Finding, MissedLimit, with_subject
from ...module_utils._core.subject import NODE, PART_KINDS, Subject, gpu_subject
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import STANDING
from .._judge.retests import options_for
from .._runs.past import Fault, bare_fault
from .._state.faults import covers
from .reason import Reason
from .upgrade_reason import implied_demands

_NOTHING_SPECIAL = "a retest"
_ANY = "any"
_MOST_NAMED, _MOST_BARS = 4, 4  # A reason has to stay readable.
_DEMAND = re.compile(r"(\w+)(?:\((\S*)\))? for (\S.*)")
_FAULT = re.compile(r"([\w.-]+)(?:@([^\s\[]+))?(?:\[(\S+)\])?")


class Illegible(ValueError):
    """Someone has edited the reason, or a later release wrote it."""


def _subject_text(subject: Subject) -> str:
    name = quote(subject["id"] or "", safe=":/>")
    return f"{subject['kind']}:{name}" if subject["kind"] in PART_KINDS else name


def _subject(text: str | None) -> Subject:
    kind, _, name = (text or "").partition(":")
    if kind in PART_KINDS:
        return {"kind": kind, "id": unquote(name)}
    return gpu_subject(unquote(text)) if text else NODE


def _fault_text(finding: Finding) -> str:
    bars = (
        f"{_subject_text(bar['subject'])}={bar['metric']}={bar['limit']}"
        for bar in finding.get("bars", [])[:_MOST_BARS]
    )
    where, limits = _subject_text(finding["subject"]), ",".join(bars)
    text = f"{finding['check']}@{where}" if where else finding["check"]
    return f"{text}[{limits}]" if limits else text


def _finding(check: str, subject: Subject) -> Finding:
    return {**STANDING.fail("The scheduler's reason says so.", subject=subject), "check": check}


def _fault(text: str) -> Finding:
    if not (match := _FAULT.fullmatch(text)):
        raise Illegible
    finding = _finding(match[1], _subject(match[2]))
    for where, metric, limit in (bar.split("=") for bar in (match[3].split(",") if match[3] else ())):
        if (_subject(where)["kind"], metric) not in METRICS:
            raise Illegible
        finding.setdefault("bars", []).append(MissedLimit(subject=_subject(where), metric=metric, limit=float(limit)))
    return finding


def _test_text(probe: str, parameters: Json | None) -> str:
    if parameters is None or (probe in PROBES and not PROBES[probe].loads):
        return f"{probe}({_ANY})"
    options = options_for(PROBES[probe], parameters).items() if probe in PROBES else ()
    words = [f"{name}={'+'.join(value) if isinstance(value, list) else value}" for name, value in options]
    return f"{probe}({','.join(words)})" if words else probe


def _parameters(probe: str, text: str | None) -> Json | None:
    options: Json = dict(option.split("=") for option in text.split(",")) if text and text != _ANY else {}
    if probe not in PROBES or not options.keys() <= PROBES[probe].arguments.keys():
        raise Illegible
    lists = {
        name: value.split("+") for name, value in options.items() if PROBES[probe].arguments[name]["type"] == "list"
    }
    return None if text == _ANY else PROBES[probe].parameters(options | lists)


def _hardest(failures: list[Fault]) -> Iterator[Fault]:
    for failure in failures:
        same = (
            each
            for each in failures
            if each["probe"] == failure["probe"] and _fault_text(each["finding"]) == _fault_text(failure["finding"])
        )
        name, own = failure["probe"], failure["parameters"]
        if not any(
            covers(name, each["parameters"], own) and not covers(name, own, each["parameters"]) for each in same
        ):
            yield failure


def _fault_texts(findings: list[Finding]) -> list[str]:
    """Many GPUs or links are named as the node, which asks for all of them."""
    if len(set(map(_fault_text, findings))) > _MOST_NAMED:
        findings = [
            with_subject(NODE, each) if each["subject"]["kind"] in ("gpu", "link") else each for each in findings
        ]
    return sorted(set(map(_fault_text, findings)))


def _is_of_a_load(failure: Fault) -> bool:
    return failure["probe"] not in PROBES or PROBES[str(failure["probe"])].loads


def _gpus_text(failures: list[Fault]) -> str:
    """It reads "7 of 8 GPUs" where the failing test had left one out, as it does under MIG."""
    if not all(counts := [failure["gpu_count"] or 0 for failure in failures]):
        return "? GPUs"
    of_loads = [failure for failure in failures if _is_of_a_load(failure)] or failures
    loaded, gpus = max(failure["loaded"] or max(counts) for failure in of_loads), plural(max(counts), "GPU")
    return f"{loaded} of {gpus}" if loaded < max(counts) else gpus


def written(hold: Reason, failures: list[Fault]) -> str | None:
    """A reason's `must_pass`. A reason that names a load check always has it, or demands would be implied."""
    if not failures:
        return _NOTHING_SPECIAL if any(implied_demands(hold)) else None
    by_test: dict[str, list[Finding]] = defaultdict(list)
    for failure in _hardest(failures):
        by_test[_test_text(str(failure["probe"]), failure["parameters"])].append(failure["finding"])
    demands = [f"{test} for {' '.join(_fault_texts(findings))}" for test, findings in sorted(by_test.items())]
    return "; ".join([*demands, _gpus_text(failures)])


def demanded(reason: Reason, host: str) -> list[Fault]:
    """From a reason of the gate's. Raises Illegible."""
    if (text := reason.must_pass) is None:
        return [
            bare_fault(host, _finding(each.check, _subject(each.address)), each.probe, each.parameters)
            for each in implied_demands(reason)
        ]
    if text == _NOTHING_SPECIAL:
        return []
    *demands, last = text.split("; ")
    if not (
        demands and (count := re.fullmatch(r"(?:(\d{1,4}) of )?(?:(\d{1,4})|\?) GPUs?", last))
    ):  # It also shows that nothing was cut off.
        raise Illegible
    failures: list[Fault] = []
    try:
        for demand in map(_DEMAND.fullmatch, demands):
            if not demand:
                raise Illegible
            parameters = _parameters(demand[1], demand[2])
            bare = (bare_fault(host, _fault(each), demand[1], parameters) for each in demand[3].split())
            failures += [
                {**each, "gpu_count": int(count[2] or 0) or None, "loaded": int(count[1] or 0)} for each in bare
            ]
    except ValueError:
        raise Illegible from None
    return failures


def demands_a_load(reason: Reason) -> bool:
    """Also true where that cannot be read."""
    try:
        return reason.must_pass == _NOTHING_SPECIAL or any(map(_is_of_a_load, demanded(reason, "")))
    except Illegible:
        return True
